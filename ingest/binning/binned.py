"""Rows as training reads them: bins, labels and weights on one device."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treemill.archive import Arrays, FileKind, FilePath
from treemill.device import CPU, Array, Device, DeviceName, choose_device, device_of, to_host
from treemill.ingest.encoding.allocation import moved
from treemill.ingest.schema import Schema

Cuts = tuple[NDArray[np.float32], ...]
"""Ascending cuts for each feature, none for a category. `x <= cuts[i]` means a bin <= i + 1."""

FORMAT = FileKind("binned data", version=1)
_ROW_ARRAYS = ("labels", "weights", "offsets")
_COUNTS = ("first_row", "first_query", "total_rows")


@dataclass(frozen=True, eq=False)
class BinMatrix:
    """Bins packed by column, as csrc/common/binning/bin_matrix.hpp describes."""

    rows: int
    data: Array
    columns: NDArray[np.int64]
    """(offset, bits, codes) for each stored column; every worker has the same bits and codes."""
    features: NDArray[np.int64]
    """(column, bins, first_code, default_bin) for each feature; the same on every worker."""

    def native(self) -> Any:
        """Return the backend's view of these bins."""
        backend = device_of(self.data).native
        return backend.BinMatrix(self.rows, self.data, self.columns, self.features)


@dataclass(frozen=True, kw_only=True, eq=False)
class BinnedRows:
    """This worker's share of the training rows, or of one validation set."""

    bins: BinMatrix
    labels: Array
    """float32, shaped (targets, rows). NaN marks a missing label, if there are several targets."""
    weights: Array | None = None
    """float32, finite and not negative."""
    offsets: Array | None = None
    """float32, shaped (1 or outputs, rows)."""
    query_starts: NDArray[np.int64] | None = None
    """Where each query's contiguous rows start, then the row count. No query spans workers."""
    first_row: int = 0
    """How many rows the workers of lower rank hold."""
    first_query: int = 0
    total_rows: int
    """The rows of all workers."""

    def arrays(self) -> dict[str, Array]:
        """Return the labels, and the weights and offsets if there are any."""
        return {name: a for name in _ROW_ARRAYS if (a := getattr(self, name)) is not None}

    def on(self, device: Device) -> Self:
        """Return a copy on `device`."""
        arrays = {name: moved(array, device) for name, array in self.arrays().items()}
        return replace(self, bins=replace(self.bins, data=moved(self.bins.data, device)), **arrays)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BinnedDataset:
    """What `Bin` gives and `Train` takes."""

    schema: Schema
    cuts: Cuts
    train: BinnedRows
    valid: dict[str, BinnedRows] = field(default_factory=dict)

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
        return self if target == self.device else self._on(target)

    def _on(self, device: Device) -> Self:
        with self.device.active(), device.active():
            valid = {name: rows.on(device) for name, rows in self.valid.items()}
            return replace(self, train=self.train.on(device), valid=valid)

    def save(self, path: FilePath) -> None:
        """Write this worker's share to one file, which appears whole or not at all."""
        arrays: dict[str, Array] = cut_arrays(self.cuts)
        sets = []
        with self.device.active():
            for number, (name, rows) in enumerate([(None, self.train), *self.valid.items()]):
                counts = {key: int(getattr(rows, key)) for key in _COUNTS}
                sets.append({"name": name, "rows": int(rows.bins.rows), **counts})
                arrays |= {f"{number}.{key}": to_host(a) for key, a in _stored(rows).items()}
        FORMAT.save(path, {"schema": self.schema.to_json(), "sets": sets}, arrays)

    @classmethod
    def load(cls, path: FilePath, device: DeviceName = "auto") -> "BinnedDataset":
        """Read what `save` wrote, on either device."""
        target = choose_device(device)

        def build(document: Any, arrays: Arrays) -> BinnedDataset:
            schema, cuts = stored_binning(document, arrays)
            sets = {
                entry["name"]: _restored(entry, _with_prefix(arrays, f"{number}."), schema, cuts)
                for number, entry in enumerate(document["sets"])
            }
            return cls(schema=schema, cuts=cuts, train=sets.pop(None), valid=sets)

        with CPU.active():
            return FORMAT.load(path, build)._on(target)


def count_bins(schema: Schema, cuts: Cuts) -> NDArray[np.int64]:
    """Return each feature's number of bins, the one for missing values included."""
    counts = [
        len(feature.categories) + 1 if feature.kind == "category" else len(own) + 2
        for feature, own in zip(schema.features, cuts, strict=True)
    ]
    return np.array(counts, np.int64)


def cut_arrays(cuts: Cuts) -> dict[str, NDArray[Any]]:
    """Return the cuts as the arrays that `stored_binning` reads."""
    return {
        "cuts": np.concatenate(cuts, dtype=np.float32),
        "cut_counts": np.array([len(own) for own in cuts], np.int64),
    }


def stored_binning(document: Any, arrays: Arrays) -> tuple[Schema, Cuts]:
    """Return the schema and the cuts of a stored file."""
    schema, counts = Schema.from_json(document["schema"]), arrays["cut_counts"]
    joined = arrays["cuts"].copy()
    _require(0 < len(counts) == len(schema.features) and (counts >= 0).all(), "cut counts")
    _require(joined.dtype == np.float32 and joined.shape == (counts.sum(),), "cuts")
    cuts = tuple(joined[start:stop] for start, stop in pairwise([0, *counts.cumsum()]))
    _require(all((own[:-1] < own[1:]).all() for own in cuts), "cuts")
    return schema, cuts


def _stored(rows: BinnedRows) -> dict[str, Array]:
    bins = rows.bins
    queries = {} if rows.query_starts is None else {"query_starts": rows.query_starts}
    layout = {"bins": bins.data, "columns": bins.columns, "features": bins.features}
    return layout | rows.arrays() | queries


def _with_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}


def _restored(entry: dict[str, Any], arrays: Arrays, schema: Schema, cuts: Cuts) -> BinnedRows:
    """Return one set, as views of the file, having checked every size that kernels rely on."""
    rows, starts = entry["rows"], arrays.get("query_starts")
    _require(all(type(entry[k]) is int and 0 <= entry[k] < 2**48 for k in _COUNTS), "row counts")
    _require(entry["first_row"] + rows <= entry["total_rows"], "row counts")
    bins = BinMatrix(rows, arrays["bins"], arrays["columns"].copy(), arrays["features"].copy())
    _require(bins.columns.dtype == bins.features.dtype == np.int64, "layout's types")
    bins.native()
    _require(np.array_equal(bins.features[:, 1], count_bins(schema, cuts)), "bins")
    _require(all(_codes_fit(bins, *column) for column in bins.columns.tolist()), "codes")
    if starts is not None:
        starts = starts.astype(np.int64)
        _require(starts[0] == 0 and starts[-1] == rows and (np.diff(starts) > 0).all(), "queries")
    values: dict[str, Array] = {name: arrays[name] for name in _ROW_ARRAYS if name in arrays}
    for name, array in values.items():
        shaped = array.ndim == (1 if name == "weights" else 2) and array.shape[-1] == rows
        _require(shaped and array.dtype == np.float32, name)
        _require(name == "labels" or np.isfinite(array).all(), name)
    _require(0 < len(values["labels"]) == len(schema.labels), "labels")
    _require("weights" not in values or (values["weights"] >= 0).all(), "weights")
    if schema.label_values is not None:
        named = np.isin(values["labels"], range(len(schema.label_values)))
        _require((named | np.isnan(values["labels"])).all(), "labels")
    counts = {key: entry[key] for key in _COUNTS}
    return BinnedRows(bins=bins, query_starts=starts, **values, **counts)


def _codes_fit(bins: BinMatrix, offset: int, bits: int, codes: int) -> bool:
    """Say whether a column holds only its own codes, which kernels index with unchecked."""
    words = bins.data[offset : offset + -(-bins.rows * bits // 16) * 2]
    if bits >= 8:
        return bool(words.view(f"u{bits // 8}").max(initial=0) < codes)
    mask = (1 << bits) - 1
    return all((words & mask << at).max(initial=0) >> at < codes for at in range(0, 8, bits))


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"the {what} do not fit the rest")
