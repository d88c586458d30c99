"""What `treemill inspect` shows: each column's treatment, and the memory that training needs."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from rich.console import RenderableType
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text

from treemill.context import Context
from treemill.device import to_host
from treemill.errors import DataError, TreemillWarning
from treemill.ingest.binning.categories import ValueCounter, ValueCounts, most_frequent
from treemill.ingest.binning.packing import bits_for
from treemill.ingest.binning.text_checks import check_text
from treemill.ingest.dataset.features import draft_features, spell
from treemill.ingest.dataset.roles import ROLES, resolve_roles
from treemill.ingest.dataset.stream import RowStream
from treemill.ingest.encoding.floats import to_floats
from treemill.ingest.encoding.values import time_ticks, view_numbers
from treemill.ingest.read import Read, column_names
from treemill.ingest.schema import Feature
from treemill.ingest.sources.source import Source
from treemill.ingest.tables.arrow_types import has_conflict, select
from treemill.ingest.tables.frames import Piece, pieces, to_arrow

_SAMPLE_CELLS = 1 << 24
_MOST_SAMPLED = 1 << 18
_SAMPLE_RUNS = 8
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

    def __rich_console__(self, console: object, options: object) -> Iterator[RenderableType]:
        files = f" in {self.files:,} files" * (self.files > 1)
        yield Text(f"{self.source}: {self.rows:,} rows{files}, {len(self.columns):,} columns")
        names = (Column(title, overflow="fold") for title in ("Column", "Type", "Treated as"))
        numbers = (Column(title, justify="right") for title in ("Missing", "Bins", "Bits"))
        table = Table(*names, *numbers, box=None, pad_edge=False)
        for c in self.columns:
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


def inspect(read: Read, max_bin: int = 255, max_categories: int = 255) -> Inspection:
    """Describe `read`'s source. A column that training would refuse is reported, not raised."""
    source = read.open(Context())
    roles, arrays = resolve_roles({role: getattr(read, role) for role in ROLES}, source)
    played = dict.fromkeys(roles.offsets, "offset") | {roles.query: "query", roles.weight: "weight"}
    played |= dict.fromkeys(roles.labels, "label")
    declared = column_names(read.categorical, "categorical", source)
    reports = {}
    features: list[Feature] = []
    for name, dtype in source.types.items():
        spelled = "mixed" if source.file_schemas and has_conflict(source.schema.field(name)) else ""
        spelled = spelled or f"{spell(dtype):.24}"
        reports[name] = ColumnReport(name, spelled, played.get(name, "left out"))
    for name in read.feature_names(RowStream(source, roles=roles, arrays=arrays)):
        try:
            select(source.schema, [name])
            features += draft_features([name], source.types, declared)
        except DataError as error:
            reports[name] = replace(reports[name], treatment="refused", note=str(error))
    sample = list(_sample(source, [feature.name for feature in features])) if features else []
    for feature in features:
        report, checked = reports[feature.name], feature.name not in declared
        try:
            report = _judge(report, feature, sample, (max_bin, max_categories), checked)
        except DataError as error:
            report = replace(report, treatment="refused", note=str(error))
        lacking = sum(own.get_field_index(feature.name) < 0 for _, own in source.file_schemas)
        absence = f" Column {feature.name!r} is absent from {lacking} file(s)." * bool(lacking)
        reports[feature.name] = replace(report, note=(report.note + absence).strip())
    bins = source.rows * sum(report.bits for report in reports.values()) // 8
    held = bins + source.rows * 4 * max(1, len(set(roles.names) - {roles.query}))
    histograms = sum(report.bins for report in reports.values()) * _HISTOGRAM_BYTES_PER_BIN
    return Inspection(
        source=source.name,
        files=len(source.files),
        rows=source.rows,
        sampled=sum(frame.num_rows for frame in sample),
        columns=tuple(reports.values()),
        bin_bytes=held,
        training_bytes=held + bins + source.rows * _WORKING_BYTES_PER_ROW + histograms,
    )


def _sample(source: Source, names: Sequence[str]) -> Iterator[Piece]:
    """Yield a few runs of rows from all over the source."""
    wanted = min(_MOST_SAMPLED, max(_SAMPLE_CELLS // len(names), 4096))
    starts = [0]
    if source.rows > wanted:
        cheap = source.boundaries[:-1] or range(source.rows)
        starts = sorted({cheap[run * len(cheap) // _SAMPLE_RUNS] for run in range(_SAMPLE_RUNS)})
    for start, limit in zip(starts, [*starts[1:], source.rows], strict=True):
        frames = source.frames(start, min(start + wanted // len(starts), limit), names)
        yield from pieces(frames, copied=0)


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
