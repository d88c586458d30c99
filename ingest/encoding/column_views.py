"""Views of a batch of rows, in the caller's own buffers and types."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from treemill import _cpu
from treemill.device import CPU, CUDA, Array, Device, address_of, cupy, device_of
from treemill.errors import DataError

VIEW, _LOOKUP = _cpu.column_view_type(), _cpu.lookup_entry_type()
"""The backend's `ColumnView` and `LookupEntry`, as NumPy records."""
STORAGES = _cpu.storage_names()

Number = int | float | bool


@dataclass(frozen=True)
class ColumnViews:
    """Equally long columns on one device. Each reads as float32, with NaN for a missing value.

    Methods return new views and copy no data.
    """

    device: Device
    span: int
    """The rows in view, kept or not."""
    views: NDArray[np.void]
    owners: tuple[Any, ...]
    """Whatever keeps the buffers alive, and the lookups, which are always on the host."""
    kept: Array | None = None
    is_borrowed: bool = True
    """Whether a buffer may be another library's, which could reuse it while kernels are queued."""

    @property
    def rows(self) -> int:
        """How many rows are kept."""
        return self.span if self.kept is None else len(self.kept)

    @property
    def width(self) -> int:
        """How many columns there are."""
        return len(self.views)

    def select(self, positions: ArrayLike) -> Self:
        """Return the columns at `positions`, in that order."""
        return replace(self, views=self.views[np.asarray(positions, np.int64)])

    def keep(self, rows: Array) -> Self:
        """Keep only `rows`, which are ascending positions in the span."""
        return replace(self, kept=self.device.put(rows, np.int64))

    def slice(self, start: int, stop: int) -> Self:
        """Return rows `start` to `stop` of the span."""
        stop, views, kept = min(stop, self.span), self.views.copy(), self.kept
        views["address"] += start * views["stride"]
        views["first_bit"] += start
        if kept is not None:
            first, last = kept.searchsorted(self.device.xp.asarray([start, stop])).tolist()
            kept = kept[first:last] - start
        return replace(self, span=stop - start, views=views, kept=kept)

    def with_origin(self, column: int, origin: int, unit: float = 1.0) -> Self:
        """Read an integer column as `(x - origin) / unit`. The least int64 is NumPy's NaT."""
        views = self.views.copy()
        views[["reading", "origin", "unit"]][column] = (_cpu.READ_TIME, origin, unit)
        return replace(self, views=views)

    def with_lookups(self, lookups: "Lookups") -> Self:
        """Read some columns through their lookups."""
        if not lookups.tables:
            return self
        views = self.views.copy()
        for name, values in lookups.fields.items():
            views[name][lookups.columns] = values
        return replace(self, views=views, owners=(self.owners, lookups))

    def count_values(self, column: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Return a column's distinct stored values, ascending, and how many kept rows hold each.

        Missing values are left out. The values are float64, uint64 or int64.
        """
        with self.select([column]).described() as batch:
            keys, counts = self.device.native.count_values(batch)
        values = keys.view(key_type(self.storage(column)))
        order = np.argsort(values)
        return values[order], counts[order]

    def storage(self, column: int) -> str:
        """Return the name of a column's stored type."""
        return STORAGES[int(self.views["storage"][column])]

    @contextmanager
    def described(self) -> Iterator[_cpu.Batch]:
        """Yield the backend's description of these columns."""
        native = self.device.native
        batch = native.Batch(self.views.view(np.uint8), self.span, self.rows, address_of(self.kept))
        if self.device == CUDA:
            if self.device.card not in (None, current := cupy().cuda.runtime.getDevice()):
                raise DataError(
                    f"An array is on GPU {self.device.card}, but the work is on GPU {current}. "
                    "Put all of a job's arrays on one card."
                )
            block = CUDA.xp.empty(batch.placed_bytes(), np.uint8)
            batch.place(address_of(block))
        yield batch
        if self.device == CUDA and self.is_borrowed:
            native.synchronize()


class Lookup:
    """How one column's stored values read as codes. Any other value reads as missing."""

    def __init__(self, values: ArrayLike, keys: ArrayLike | None = None) -> None:
        """`values` belong to the ascending `keys`, or else to the whole numbers from 0."""
        self.reading = _cpu.READ_INDEX if keys is None else _cpu.READ_CATEGORY
        self.entries = np.zeros(np.size(values), _LOOKUP)
        self.entries["key"], self.entries["value"] = 0 if keys is None else keys, values

    @classmethod
    def of_categories(cls, categories: Sequence[Number], storage: str) -> Self:
        """Return the lookup of each number's position in `categories`."""
        pairs = [(_key_of(value, storage), code) for code, value in enumerate(categories)]
        known = sorted(pair for pair in pairs if pair[0] is not None)
        keys, codes = np.array(known, np.int64).reshape(-1, 2).T
        return cls(codes, keys)


class Lookups:
    """Several columns' lookups, by position, made ready once for many batches."""

    def __init__(self, tables: Mapping[int, Lookup]) -> None:
        self.tables, self.columns = tables, np.array(list(tables), np.int64)
        self.fields = {
            "reading": np.array([own.reading for own in tables.values()]),
            "lookup": np.array([address_of(own.entries) for own in tables.values()]),
            "lookup_size": np.array([len(own.entries) for own in tables.values()]),
        }


def key_type(storage: str) -> str:
    """Return the NumPy type of what `exact_key` gives for a column of `storage`."""
    return "f8" if storage[0] == "f" else "u8" if storage == "u8" else "i8"


def _key_of(value: Number, storage: str) -> int | None:
    """Return what `exact_key` gives for `value` in a column of `storage`; None if it cannot."""
    if storage[0] == "f":
        return int(np.float64(value + 0.0).view(np.int64)) if float(value) == value else None
    low = 0 if storage == "u8" else -(2**63)
    if not low <= value < low + 2**64 or value != int(value):
        return None
    return (int(value) + 2**63) % 2**64 - 2**63


def join(groups: Sequence[ColumnViews]) -> ColumnViews:
    """Put views of the same rows, on one device, side by side."""
    if any((group.device, group.span) != (groups[0].device, groups[0].span) for group in groups):
        raise DataError("The columns differ in length or in device. Give them the same rows.")
    views = np.frombuffer(b"".join(group.views.tobytes() for group in groups), VIEW)
    return replace(groups[0], views=views, owners=tuple(group.owners for group in groups))


def view_arrow(batch: pa.RecordBatch, places: ArrayLike | None = None) -> ColumnViews:
    """View a record batch's columns, or those at `places`: numbers, booleans, times or nulls."""
    capsules = batch.__arrow_c_array__()
    chosen = np.arange(batch.num_columns) if places is None else places
    views = CPU.native.describe_arrow(capsules, chosen)
    return ColumnViews(CPU, batch.num_rows, views.view(VIEW), capsules)


def view_matrix(array: Array) -> ColumnViews:
    """View a matrix, or a vector as one column, from NumPy or CUDA's array interface."""
    if device_of(array) == CUDA:
        return _view_on_gpu(array)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    columns = _view_strided(CPU, array, array.__array_interface__)
    if not np.ma.is_masked(array):
        return columns
    present = ~np.ma.getmaskarray(array).reshape(len(array), -1).T
    bitmaps = np.ascontiguousarray(np.packbits(present, axis=1, bitorder="little"))
    columns.views["validity"] = bitmaps.ctypes.data + np.arange(len(bitmaps)) * bitmaps.shape[1]
    return replace(columns, owners=(array, bitmaps))


def _view_on_gpu(array: Any) -> ColumnViews:
    interface, runtime = array.__cuda_array_interface__, cupy().cuda.runtime
    columns = _view_strided(device_of(array), array, interface)
    places = columns.views["address"] | columns.views["stride"]
    if (
        interface.get("mask") is not None
        or (places % np.dtype(interface["typestr"]).itemsize).any()
    ):
        raise DataError("The GPU array is masked or misaligned. Pass a plain copy, with NaN.")
    if interface.get("stream") not in (None, 1):  # 1 is the stream that the kernels use.
        runtime.streamSynchronize(interface["stream"])
    return columns


def _view_strided(device: Device, owner: Any, interface: dict[str, Any]) -> ColumnViews:
    dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    storage = "i8" if dtype.kind in "mM" else dtype.str[1:]
    if storage not in STORAGES or not dtype.isnative:
        raise DataError(f"An array of {dtype} cannot be read. Use bool, integers or floats.")
    if len(shape) not in (1, 2):
        raise DataError(f"The array has shape {shape}. Give it as (rows, columns).")
    span, width = (*shape, 1)[:2]
    strides = interface.get("strides") or (width * dtype.itemsize, dtype.itemsize)
    views = np.zeros(width, VIEW)
    views["address"] = interface["data"][0] + np.arange(width) * strides[-1]
    views["stride"], views["storage"] = strides[0], STORAGES.index(storage)
    return ColumnViews(device, span, views, (owner,))
