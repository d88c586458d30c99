"""What `treemill inspect` shows: each column's treatment, and the memory that training needs."""

import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby

import numpy as np
import pyarrow as pa
from rich.console import RenderableType
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text

from treemill.context import Context
from treemill.device import CPU, choose_device, free_bytes, to_host
from treemill.errors import DataError, TreemillWarning
from treemill.gpu_memory import Size, bytes_of, usable_bytes
from treemill.ingest.binning.categories import ValueCounter, ValueCounts, most_frequent
from treemill.ingest.binning.packing import bits_for
from treemill.ingest.binning.placement import left_by_bins
from treemill.ingest.binning.rare import ENTRY_BYTES, rare_among
from treemill.ingest.binning.text_checks import check_text
from treemill.ingest.dataset.column_tree import Node
from treemill.ingest.dataset.features import draft_features, spell
from treemill.ingest.dataset.unnesting import Unnester
from treemill.ingest.encoding.floats import to_floats
from treemill.ingest.encoding.values import time_ticks, view_numbers
from treemill.ingest.read import Read
from treemill.ingest.schema import Feature
from treemill.ingest.sources.source import Source
from treemill.ingest.tables.arrow_types import has_conflict, select
from treemill.ingest.tables.frames import Piece, pieces, to_arrow, to_batch

_SAMPLE_CELLS = 1 << 24
_MOST_SAMPLED = 1 << 18
_SAMPLE_RUNS = 8
_MOST_ITEMS_SHOWN = 4
_WORKING_BYTES_PER_ROW = 32
"""A score, a gradient, a hessian and the grower's lists of rows, for one output."""
_HISTOGRAM_BYTES_PER_BIN = 31 * 24
"""Three sums in each of the default number of leaves."""


@dataclass(frozen=True)
class ColumnReport:
    """How one column will be treated."""

    name: str
    dtype: str
    treatment: str
    """A feature's kind, a role such as 'label', 'left out', or 'refused'."""
    missing: float | None = None
    bins: int = 0
    bits: int = 0
    note: str = ""


@dataclass(frozen=True)
class Inspection:
    """A source's columns, judged by a sample of its rows. Rich prints it."""

    source: str
    files: int
    rows: int
    sampled: int
    columns: tuple[ColumnReport, ...]
    bin_bytes: int
    """The bins, labels, weights and offsets, before exclusive features are merged."""
    training_bytes: int
    """Those, and what `Train` adds with its default settings and one output."""
    way: str = ""
    """In a sentence, where the bins will lie and how training will reach them."""

    def __rich_console__(self, console: object, options: object) -> Iterator[RenderableType]:
        files = f" in {self.files:,} files" * (self.files > 1)
        yield Text(f"{self.source}: {self.rows:,} rows{files}, {len(self.columns):,} columns")
        names = (Column(title, overflow="fold") for title in ("Column", "Type", "Treated as"))
        numbers = (Column(title, justify="right") for title in ("Missing", "Bins", "Bits"))
        table = Table(*names, *numbers, box=None, pad_edge=False)
        for c in _folded(self.columns):
            missing = "" if c.missing is None else f"{c.missing:.1%}"
            sizes = (str(c.bins), str(c.bits)) if c.bits else ("", "")
            name = c.name if c.name.isprintable() else repr(c.name)
            table.add_row(*map(Text, (name, c.dtype, c.treatment, missing, *sizes)))
        yield table
        yield from (Text(f"- {column.note}") for column in self.columns if column.note)
        basis = f", judged by {self.sampled:,} of the rows" * (self.sampled < self.rows)
        yield Text(
            f"Memory: {decimal(self.bin_bytes)} of bins and labels, and about "
            f"{decimal(self.training_bytes)} to train one output with 31 leaves{basis}."
        )
        yield Text(self.way)


def _folded(columns: Sequence[ColumnReport]) -> Iterator[ColumnReport]:
    """Yield one line for a list's items that are treated alike, with the largest of each figure."""

    def likeness(column: ColumnReport) -> tuple[object, ...]:
        stem = re.fullmatch(r"(.*\[)\d+\]", column.name)
        return stem[1] if stem else column.name, column.dtype, column.treatment, column.bits

    for _, group in groupby(columns, likeness):
        run = list(group)
        if len(run) <= _MOST_ITEMS_SHOWN:
            yield from run
        else:
            missing = max(own.missing or 0 for own in run)
            name, bins = f"{run[0].name} to {run[-1].name}", max(own.bins for own in run)
            yield replace(run[0], name=name, missing=missing, bins=bins)


def inspect(
    read: Read, max_bin: int = 255, max_categories: int = 255, *, gpu_memory: Size | None = None
) -> Inspection:
    """Describe `read`'s source. A column that training would refuse is reported, not raised.

    `gpu_memory` stands for the GPU that will train, in place of this machine's.
    """
    limit = bytes_of(gpu_memory)
    source = read.open(Context())
    choice, _ = read.column_choice(source)
    roles, tree, declared = choice.roles, choice.tree, choice.declared()
    played = dict.fromkeys(roles.kept, "kept") | dict.fromkeys(roles.offsets, "offset")
    played |= {name: role for role in ("query", "weight") if (name := getattr(roles, role))}
    played |= dict.fromkeys(roles.labels, "label")
    reports = {}
    for name, dtype in source.types.items():
        spelled = "mixed" if source.file_schemas and has_conflict(source.schema.field(name)) else ""
        spelled = spelled or f"{spell(dtype):.24}"
        reports[name] = ColumnReport(name, spelled, played.get(name, "left out"))
    chosen, left_out = choice.chosen()
    features: dict[str, dict[str, Feature]] = {}
    for node in chosen:
        name = node.path[0]
        try:
            select(source.schema, [name])
            drafts = draft_features(tree.leaves([node], left_out), declared)
            features.setdefault(name, {}).update((own.name, own) for own in drafts)
        except DataError as error:
            reports[name] = replace(reports[name], treatment="refused", note=str(error))
    width = sum(map(len, features.values()))
    sample = list(_sample(source, list(features), width)) if width else []
    lines = {name: [report] for name, report in reports.items()}
    for name, own in features.items():
        if own and reports[name].treatment != "refused":
            limits, parts = (max_bin, max_categories), list(own.values())
            first, *rest = _judge_column(reports[name], parts, sample, source, limits, declared)
            lacking = sum(schema.get_field_index(name) < 0 for _, schema in source.file_schemas)
            absence = f" Column {name!r} is absent from {lacking} file(s)." * bool(lacking)
            lines[name] = [replace(first, note=(first.note + absence).strip()), *rest]
    columns = tuple(chain(*lines.values()))
    listed = _listed_entries(source, [own.name for own in columns if own.treatment == "number"])
    packed = [own for own in columns if own.name not in listed]
    bins = source.rows * sum(own.bits for own in packed) // 8 + ENTRY_BYTES * sum(listed.values())
    held = bins + source.rows * 4 * max(1, len(set(roles.names) - {roles.query}))
    histograms = sum(own.bins for own in packed) * _HISTOGRAM_BYTES_PER_BIN
    training = held + bins + source.rows * _WORKING_BYTES_PER_ROW + histograms
    return Inspection(
        source=source.name,
        files=len(source.files),
        rows=source.rows,
        sampled=sum(frame.num_rows for _, frame in sample),
        columns=columns,
        bin_bytes=held,
        training_bytes=training,
        way=_way(limit, source.rows, held, training, len(listed)),
    )


def _listed_entries(source: Source, names: Sequence[str]) -> dict[str, int]:
    """Return the number of entries in each of the columns that will be lists."""
    if (compressed := source.compressed()) is None:
        return {}
    counts = np.bincount(compressed.matrix.indices, minlength=compressed.matrix.shape[1])
    counts = counts[[compressed.positions[name] for name in names]]
    rare = np.flatnonzero(rare_among(counts, source.rows)).tolist()
    return {names[i]: int(counts[i]) for i in rare}


def _way(limit: int | None, rows: int, held: int, training: int, lists: int) -> str:
    sparse = f"{lists:,} rare columns stay sparse. " * bool(lists)
    if limit:
        free = usable_bytes(limit)
    elif (device := choose_device("auto")) == CPU:
        return f"{sparse}No GPU can be used here, so the bins stay in host memory for the CPU."
    else:
        free = free_bytes(device)
    if left_by_bins(free, 0, rows) < 0:
        way = "even the rows' scores may not fit; use more workers, or the CPU"
    elif left_by_bins(free, held, rows) < 0:
        way = "the bins stay in host memory and stream to the GPU"
    elif training > free:
        way = "the bins fit on the GPU, which trains on a few columns at a time"
    else:
        way = "everything fits on the GPU"
    return f"{sparse}With {decimal(limit or free)} of GPU memory, {way}."


def _sample(source: Source, names: Sequence[str], width: int) -> Iterator[tuple[int, Piece]]:
    """Yield a few runs of rows from all over the source, each piece after its first row."""
    wanted = min(_MOST_SAMPLED, max(_SAMPLE_CELLS // width, 4096))
    starts = [0]
    if source.rows > wanted:
        cheap = source.boundaries[:-1] or range(source.rows)
        starts = sorted({cheap[run * len(cheap) // _SAMPLE_RUNS] for run in range(_SAMPLE_RUNS)})
    for start, limit in zip(starts, [*starts[1:], source.rows], strict=True):
        frames = source.frames(start, min(start + wanted // len(starts), limit), names)
        first = start
        for frame in pieces(frames, copied=0):
            yield first, frame
            first += frame.num_rows


def _judge_column(
    report: ColumnReport,
    features: Sequence[Feature],
    sample: Sequence[tuple[int, Piece]],
    source: Source,
    limits: tuple[int, int],
    declared: Collection[str],
) -> list[ColumnReport]:
    """Return the report of each of a column's features, or the one that refuses the column."""

    def opened(first: int, frame: Piece) -> Piece:
        if not features[0].place:
            return frame
        return unnester.apply(
            to_batch(frame, unnester.columns), lambda row: source.locate(first + row)
        )

    unnester = Unnester((own for own in features if own.place), keeps_lists=False)
    try:
        frames = [opened(*piece) for piece in sample]
    except DataError as error:
        return [replace(report, treatment="refused", note=str(error))]
    reports = []
    for feature in features:
        own = ColumnReport(feature.name, feature.dtype[:24], "") if feature.place else report
        checked = not Node(feature.name, pa.null(), feature.place).is_among(declared)
        try:
            reports.append(_judge(own, feature, frames, limits, checked))
        except DataError as error:
            reports.append(replace(own, treatment="refused", note=str(error)))
    return reports


def _judge(
    report: ColumnReport,
    feature: Feature,
    sample: Sequence[Piece],
    limits: tuple[int, int],
    checked: bool,
) -> ColumnReport:
    (max_bin, max_categories), notes = limits, []
    if feature.kind == "category":
        counts = ValueCounts(feature.name, checked)
        for frame in sample:
            ValueCounter([counts]).add(frame, None)
        table = counts.table()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", TreemillWarning)
            if table is not None and checked:
                check_text(feature.name, table)
        notes += [str(warning.message) for warning in caught]
        sizes = np.zeros(0) if table is None else np.sort(table["count"].to_numpy())[::-1]
        present, bins = sizes.sum(), len(most_frequent(table, max_categories))
        if len(sizes) > bins:
            notes.append(
                f"Column {feature.name!r} has {len(sizes):,} values. The {bins:,} most frequent "
                f"cover {sizes[:bins].sum() / present:.0%} of them, and the rest count as missing "
                "(see max_categories)."
            )
    else:
        values = np.concatenate([np.zeros(0, "f4"), *(_values(feature, f) for f in sample)])
        values = values[values == values]
        present, bins = len(values), min(len(np.unique(values)), max_bin)
    rows = sum(frame.num_rows for frame in sample)
    return replace(
        report,
        treatment=feature.kind,
        missing=float(1 - present / rows) if rows else None,
        bins=bins,
        bits=int(bits_for(np.array(bins + 1))),
        note=" ".join(notes),
    )


def _values(feature: Feature, frame: Piece) -> np.ndarray:
    if feature.kind == "number":
        view = view_numbers(frame.column(feature.name))
        return to_host(to_floats(view, view.device))[:, 0]
    ticks = time_ticks(to_arrow(frame.column(feature.name))).drop_null()
    return np.asarray(ticks.cast(pa.int64()), np.float64)
