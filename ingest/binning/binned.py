"""What `Bin` gives: the training rows and the validation sets, under one binning."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from treemill.collective import Collective
from treemill.device import CPU, Device, DeviceName, choose_device, device_of
from treemill.errors import ConfigError
from treemill.ingest.binning.binning import Binning
from treemill.ingest.binning.cuts import Cuts
from treemill.ingest.binning.file import Sets, load_bins, save_bins
from treemill.ingest.binning.placement import lacks_room
from treemill.ingest.binning.rows import BinnedRows
from treemill.ingest.binning.subsets import choose_labels, own_positions, subset
from treemill.ingest.dataset.marks import is_trained, is_validated
from treemill.ingest.dataset.stream import HELD_OUT, TRAINING
from treemill.ingest.encoding.allocation import is_spilled
from treemill.ingest.schema import Schema
from treemill.paths import FilePath


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BinnedDataset:
    """What `Bin` gives and `Train` takes."""

    schema: Schema
    cuts: Cuts
    train: BinnedRows
    valid: dict[str, BinnedRows] = field(default_factory=dict)
    folds: int = 0
    """How many folds `Split` has made of the training rows."""
    is_split: bool = False
    """Whether `Split` has made the validation set 'valid'."""

    @property
    def binning(self) -> Binning:
        """The schema and the cuts together."""
        return Binning(self.schema, self.cuts)

    @property
    def sets(self) -> Sets:
        """The training rows, then the validation sets."""
        return dict([(TRAINING, self.train), *self.valid.items()])

    @property
    def device(self) -> Device:
        """Where the bins are."""
        return device_of(self.train.bins.unchecked)

    @property
    def nbytes(self) -> int:
        """The memory that this worker's bins, labels, weights and offsets take."""
        sets = self.sets.values()
        return sum(
            a.nbytes for rows in sets for a in (rows.bins.unchecked, *rows.arrays().values())
        )

    @property
    def spilled_bytes(self) -> int:
        """How much of this worker's bins did not fit on the GPU, and lies in the host's memory."""
        arrays = [rows.bins.unchecked for rows in self.sets.values()]
        return sum(own.nbytes for own in arrays if is_spilled(own))

    def __repr__(self) -> str:
        valid = "".join(f", {rows.total_rows:,} in {name!r}" for name, rows in self.valid.items())
        folds = f" in {self.folds} folds" * bool(self.folds)
        return (
            f"<BinnedDataset of {len(self.cuts):,} features, {self.train.total_rows:,} training "
            f"rows{folds}{valid}; {self.nbytes / 2**20:,.1f} MiB on {self.device}>"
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
            train = self.train.on(device)
            valid = {name: rows.on(device, train.bins.rows) for name, rows in self.valid.items()}
            return replace(self, train=train, valid=valid)

    def take(
        self,
        rows: ArrayLike,
        valid: ArrayLike | None = None,
        *,
        collective: Collective | None = None,
    ) -> Self:
        """Return some of the training rows in the same bins, without folds.

        Args:
            rows: Positions in the source's order, which may repeat, or a mask.
            valid: Likewise, the rows of the set 'valid', which replaces all validation sets.
            collective: In your own stage on a cluster, `context.collective`. Positions count
                over all workers, and each keeps its rows in the order given.
        """
        workers = self._workers(collective)

        def taken(chosen: ArrayLike) -> BinnedRows:
            return subset(self.train, own_positions(self.train, chosen, workers), workers)

        with self.device.active():
            sets = self.valid if valid is None else {HELD_OUT: taken(valid)}
            is_split = self.is_split or valid is not None
            return replace(self, train=taken(rows), valid=sets, folds=0, is_split=is_split)

    def fold(self, number: int, *, collective: Collective | None = None) -> Self:
        """Return the rows that a fold, counted from 0, trains on, with its own as 'valid'."""
        marks, workers = self.train.folds, self._workers(collective)
        if marks is None or not isinstance(number, Integral) or not 0 <= number < self.folds:
            raise ConfigError(
                f"There is no fold {number!r}: these bins have {self.folds}, counted from 0. "
                "Split(folds=...) makes them."
            )
        with self.device.active():
            train, valid = (
                subset(self.train, np.flatnonzero(chosen(marks, number)), workers)
                for chosen in (is_trained, is_validated)
            )
        return replace(self, train=train, valid={HELD_OUT: valid}, folds=0, is_split=True)

    def with_labels(
        self, labels: str | Sequence[str], *, collective: Collective | None = None
    ) -> Self:
        """Return the same bins with some of the labels. Rows that lack a lone one are left out."""
        names = (labels,) if isinstance(labels, str) else tuple(labels)
        with self.device.active():
            schema, sets = choose_labels(self.schema, self.sets, names, self._workers(collective))
        return self.of_sets(Binning(schema, self.cuts), sets, self.folds, self.is_split)

    def _workers(self, collective: Collective | None) -> Collective:
        if collective is None and self.train.bins.rows < self.train.total_rows:
            raise ConfigError(
                "These bins are one worker's share. Pass collective=context.collective."
            )
        return collective or Collective()

    def save(self, path: FilePath) -> None:
        """Write this worker's share to one file, which appears whole or not at all."""
        with self.device.active():
            save_bins(path, self.binning, self.sets, self.folds, self.is_split)

    @classmethod
    def load(cls, path: FilePath, device: DeviceName = "auto") -> "BinnedDataset":
        """Read what `save` wrote, on either device.

        On the CPU large bins stay in the file, and are checked when they are first used.
        """
        target = choose_device(device)
        with CPU.active():
            return cls.of_sets(*load_bins(path))._on(target)

    def make_room(self, outputs: int, *, beside_a_copy: bool = False) -> None:
        """Spill the bins if the GPU could not otherwise train so many outputs."""
        every = [rows.bins for rows in self.sets.values()]
        copied = self.train.bins.unchecked.nbytes * beside_a_copy
        if lacks_room(self.device, copied, sum(bins.rows for bins in every), outputs):
            for bins in every:
                bins.spill()

    def check(self) -> Self:
        """Check now the bins that lie in a file, which would otherwise wait until they are used."""
        for rows in self.sets.values():
            if rows.bins.mapped:
                rows.bins.mapped.checked()
        return self

    @classmethod
    def of_sets(cls, binning: Binning, sets: Sets, folds: int = 0, is_split: bool = False) -> Self:
        """Return the data set whose training rows are `sets[TRAINING]`."""
        valid = {name: rows for name, rows in sets.items() if name is not None}
        return cls(
            schema=binning.schema,
            cuts=binning.cuts,
            train=sets[TRAINING],
            valid=valid,
            folds=folds,
            is_split=is_split,
        )
