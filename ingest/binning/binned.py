"""What `Bin` gives: the training rows and the validation sets, under one binning."""

from dataclasses import dataclass, field, replace
from typing import Self

from treemill.device import CPU, Device, DeviceName, choose_device, device_of
from treemill.ingest.binning.binning import Binning, Cuts
from treemill.ingest.binning.file import Sets, load_bins, save_bins
from treemill.ingest.binning.rows import BinnedRows
from treemill.ingest.dataset.stream import TRAINING
from treemill.ingest.schema import Schema
from treemill.paths import FilePath


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BinnedDataset:
    """What `Bin` gives and `Train` takes."""

    schema: Schema
    cuts: Cuts
    train: BinnedRows
    valid: dict[str, BinnedRows] = field(default_factory=dict)

    @property
    def binning(self) -> Binning:
        """The schema and the cuts together."""
        return Binning(self.schema, self.cuts)

    @property
    def device(self) -> Device:
        """Where the bins are."""
        return device_of(self.train.bins.data)

    @property
    def nbytes(self) -> int:
        """The memory that this worker's bins, labels, weights and offsets take."""
        sets = (self.train, *self.valid.values())
        return sum(a.nbytes for rows in sets for a in (rows.bins.data, *rows.arrays().values()))

    def __repr__(self) -> str:
        valid = "".join(f", {rows.total_rows:,} in {name!r}" for name, rows in self.valid.items())
        return (
            f"<BinnedDataset of {len(self.cuts):,} features, {self.train.total_rows:,} training "
            f"rows{valid}; {self.nbytes / 2**20:,.1f} MiB on {self.device}>"
        )

    def to(self, device: DeviceName) -> Self:
        """Return the same data on `device`: itself if it is there, or else a copy."""
        target = choose_device(device)
        if target.is_at(self.device):
            return self
        # Two cards may have no way to each other.
        return (self._on(CPU) if target == self.device else self)._on(target)

    def _on(self, device: Device) -> Self:
        with self.device.active(), device.active():
            valid = {name: rows.on(device) for name, rows in self.valid.items()}
            return replace(self, train=self.train.on(device), valid=valid)

    def save(self, path: FilePath) -> None:
        """Write this worker's share to one file, which appears whole or not at all."""
        with self.device.active():
            save_bins(path, self.binning, dict([(TRAINING, self.train), *self.valid.items()]))

    @classmethod
    def load(cls, path: FilePath, device: DeviceName = "auto") -> "BinnedDataset":
        """Read what `save` wrote, on either device."""
        target = choose_device(device)
        with CPU.active():
            return cls.of_sets(*load_bins(path))._on(target)

    @classmethod
    def of_sets(cls, binning: Binning, sets: Sets) -> Self:
        """Return the data set whose training rows are `sets[TRAINING]`."""
        valid = {name: rows for name, rows in sets.items() if name is not None}
        return cls(schema=binning.schema, cuts=binning.cuts, train=sets[TRAINING], valid=valid)
