"""Saved bins: writing them, and checking what is read, since kernels trust every size."""

from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from treemill.archive import Arrays, FileKind
from treemill.device import Array
from treemill.ingest.binning.binning import Binning, require_fit
from treemill.ingest.binning.kept import KeptColumns
from treemill.ingest.binning.packing import bits_for, column_bytes
from treemill.ingest.binning.rows import ROW_ARRAYS, BinMatrix, BinnedRows
from treemill.ingest.dataset.stream import HELD_OUT, TRAINING, SetName
from treemill.ingest.schema import Schema
from treemill.limits import MOST_FOLDS
from treemill.paths import FilePath

BINS_FILE = FileKind("binned data", version=4)
LEAST_MAPPED = 16 << 20
"""A set's bins of so many bytes stay in the file when it is loaded. Fewer take no time to read."""
_COUNTS = ("first_row", "first_query", "total_rows")
_LAYOUT = ("columns", "features", "lists")


Sets: TypeAlias = dict[SetName, BinnedRows]


def save_bins(path: FilePath, binning: Binning, sets: Sets, folds: int, is_split: bool) -> None:
    """Write the sets in order, the training rows first."""
    arrays, entries = binning.cut_arrays(), []
    for number, (name, rows) in enumerate(sets.items()):
        counts = {key: int(getattr(rows, key)) for key in _COUNTS}
        kept = {"kept": rows.kept.forms} if rows.kept else {}
        entries.append({"name": name, "rows": int(rows.bins.rows), **counts, **kept})
        arrays |= {f"{number}.{key}": array for key, array in _stored(rows).items()}
    mapped = [n for n, a in arrays.items() if n.endswith(".bins") and a.nbytes >= LEAST_MAPPED]
    document = {"schema": binning.schema.to_json(brief=True), "sets": entries}
    BINS_FILE.save(path, document | {"folds": folds, "is_split": is_split}, arrays, mapped)


def load_bins(path: FilePath) -> tuple[Binning, Sets, int, bool]:
    """Return what `save_bins` was given, on the host, as read-only views of the file."""

    def build(document: Any, arrays: Arrays) -> tuple[Binning, Sets, int, bool]:
        binning = Binning.from_stored(document, arrays)
        sets = {
            entry["name"]: _restored(entry, _with_prefix(arrays, f"{number}."), binning)
            for number, entry in enumerate(document["sets"])
        }
        require_fit(TRAINING in sets and all(isinstance(n, str | None) for n in sets), "sets")
        folds, marks = document.get("folds", 0), sets[TRAINING].folds
        is_split = document.get("is_split") is True
        require_fit(type(folds) is int and 0 <= folds <= MOST_FOLDS, "folds")
        require_fit((marks is None) == (folds == 0) and (HELD_OUT in sets or not is_split), "folds")
        return binning, sets, folds, is_split

    return BINS_FILE.load(path, build)


def _stored(rows: BinnedRows) -> dict[str, Array]:
    bins = rows.bins
    queries = {} if rows.query_starts is None else {"query_starts": rows.query_starts}
    layout = {"bins": bins.data, "columns": bins.columns, "features": bins.features}
    layout |= {} if bins.lists is None else {"lists": bins.lists}
    kept = {"kept": rows.kept.cells} if rows.kept else {}
    return layout | rows.arrays() | rows.host_arrays() | queries | kept


def _with_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}


def _restored(entry: dict[str, Any], arrays: Arrays, binning: Binning) -> BinnedRows:
    """Return one set, as views of the file, having checked every size that kernels rely on."""
    schema, rows, starts = binning.schema, entry["rows"], arrays.get("query_starts")
    require_fit(all(type(entry[k]) is int and 0 <= entry[k] < 2**48 for k in _COUNTS), "row counts")
    require_fit(entry["first_row"] + rows <= entry["total_rows"], "row counts")
    layout = {name: arrays[name].copy() for name in _LAYOUT if name in arrays}
    bins = BinMatrix(rows, arrays["bins"], **layout)
    require_fit(all(table.dtype == np.int64 for table in layout.values()), "layout's types")
    require_fit(bins.unchecked.dtype == np.uint8 and bins.unchecked.ndim == 1, "bins")
    replace(bins, data=bins.unchecked).native()
    require_fit(np.array_equal(bins.features[:, 1], binning.bin_counts), "bins")
    checks = [partial(_codes_fit, bins.columns, rows)]
    if bins.lists is not None:
        checks.append(
            partial(_entries_fit, bins.lists, _list_bins(bins, schema), rows, bins.unchecked)
        )

    def codes_fit(chunk: Array, start: int) -> bool:
        return all(check(chunk, start) for check in checks)

    if bins.mapped:
        bins.mapped.is_sound = codes_fit
    else:
        require_fit(codes_fit(bins.data, 0), "codes")
    if starts is not None:
        starts = starts.astype(np.int64)
        require_fit(
            starts[0] == 0 and starts[-1] == rows and (np.diff(starts) > 0).all(), "queries"
        )
    values: dict[str, Any] = {name: arrays[name] for name in ROW_ARRAYS if name in arrays}
    for name, array in values.items():
        shaped = array.ndim == (1 if name == "weights" else 2) and array.shape[-1] == rows
        require_fit(shaped and array.dtype == np.float32, name)
        require_fit(name in ("labels", "codes") or np.isfinite(array).all(), name)
    require_fit(0 < len(values["labels"]) == len(schema.labels), "labels")
    require_fit("weights" not in values or (values["weights"] >= 0).all(), "weights")
    if schema.label_values is not None:
        named = np.isin(values["labels"], range(len(schema.label_values)))
        require_fit((named | np.isnan(values["labels"])).all(), "labels")
    codes = values.get("codes", ())
    require_fit(len(codes) == len(schema.partly_binned), "codes")
    for line, position in zip(codes, schema.partly_binned, strict=True):
        require_fit(not (line >= len(schema.features[position].categories)).any(), "codes")
    for name, dtype, shape in (("folds", np.int16, (2, rows)), ("source_rows", np.int64, (rows,))):
        if name in arrays:
            require_fit(arrays[name].dtype == dtype and arrays[name].shape == shape, name)
            values[name] = arrays[name].copy()
    if "kept" in entry:
        values["kept"] = KeptColumns.from_stored(entry["kept"], arrays["kept"], rows)
    counts = {key: entry[key] for key in _COUNTS}
    return BinnedRows(bins=bins, query_starts=starts, **values, **counts)


def _codes_fit(columns: NDArray[np.int64], rows: int, chunk: Array, start: int) -> bool:
    """Say whether the columns hold only their own codes, which kernels index with unchecked.

    It looks at the bytes of `chunk`, which lies at the even offset `start` among the bins.
    """
    offsets, bits, codes = columns.T
    firsts = np.clip(offsets - start, 0, len(chunk))
    lasts = np.clip(offsets + column_bytes(rows, bits) - start, 0, len(chunk))
    doubtful = np.column_stack([firsts, lasts, bits, codes])[(firsts < lasts) & (codes < 1 << bits)]
    return all(_is_below(chunk[a:b], width, count) for a, b, width, count in doubtful.tolist())


def _list_bins(bins: BinMatrix, schema: Schema) -> NDArray[np.int64]:
    """Return each list's number of bins, having checked that each is one numeric feature's."""
    assert bins.lists is not None
    numbers, counts = bins.features[bins.is_listed, :2].T
    require_fit(bins.lists.shape == (len(numbers) + 1,), "lists")
    require_fit(np.array_equal(~numbers, np.arange(len(numbers))), "lists")
    require_fit(not bins.is_listed[list(schema.category_counts)].any(), "lists")
    sizes = column_bytes(bins.rows, bits_for(bins.columns[:, 2]))
    require_fit(np.array_equal(bins.columns[:, 0], sizes.cumsum() - sizes), "columns")
    require_fit(sizes.sum() == 8 * bins.lists[0] and len(bins.unchecked) % 8 == 0, "lists")
    return np.asarray(counts)


def _entries_fit(
    lists: NDArray[np.int64],
    bins: NDArray[np.int64],
    rows: int,
    whole: Array,
    chunk: Array,
    start: int,
) -> bool:
    """Do as `_codes_fit` does for the bins in lists, and for their rows, which must rise."""
    edges = np.clip(lists, start // 8, (start + len(chunk)) // 8)
    words, first, end = whole.view(np.uint64), edges[0], edges[-1]
    entries, limits = words[first:end], np.repeat(bins, np.diff(edges))
    if not len(entries):
        return True
    rises = entries >> 16 > np.append(words[first - 1], entries[:-1]) >> 16
    rises[lists[(lists >= first) & (lists < end)] - first] = True
    return bool((rises & (entries >> 16 < rows) & (entries & 0xFFFF < limits)).all())


def _is_below(packed: Array, bits: int, codes: int) -> bool:
    if bits >= 8:
        return bool(packed.view(f"u{bits // 8}").max() < codes)
    mask = (1 << bits) - 1
    return all((packed & mask << at).max() >> at < codes for at in range(0, 8, bits))
