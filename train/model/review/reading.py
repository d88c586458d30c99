"""One pass over a labelled source, which keeps each row's scores and labels but no features."""

import threading
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treemill.collective import Collective
from treemill.context import Context
from treemill.device import CPU, to_host
from treemill.errors import ConfigError, DataError, suggestion, warn
from treemill.ingest.binning.packing import empty_matrix
from treemill.ingest.binning.rows import BinnedRows
from treemill.ingest.binning.targets import TargetCollector
from treemill.ingest.dataset.dataset import make_stream
from treemill.ingest.dataset.expressions import define_among, words
from treemill.ingest.dataset.matching import match_columns, typed_like
from treemill.ingest.dataset.roles import resolve_roles
from treemill.ingest.dataset.stream import TRAINING, Batch, Filter, RowStream
from treemill.ingest.encoding.features import Unseen
from treemill.ingest.encoding.sample import RowSample, RowSampler
from treemill.ingest.encoding.values import value_dictionary
from treemill.ingest.schema import Schema
from treemill.ingest.sources.source import Source
from treemill.ingest.tables.arrow_types import family, require_columns
from treemill.ingest.tables.frames import Column, to_arrow
from treemill.limits import MOST_GROUPS
from treemill.train.model.contents import ModelContents
from treemill.train.model.engines import NativeEngine
from treemill.train.model.prediction import BatchPredictor, Predictor, scoring
from treemill.train.sets.labels import Labels
from treemill.train.sets.worker import Worker


@dataclass(frozen=True, kw_only=True)
class Selection:
    """What to read beside the features. A role is as in `Read`, or False for none, or None for
    the column that training had.
    """

    label: Any = None
    weight: Any = None
    query: Any = None
    offset: Any = None
    by: str | None = None
    filter: str | None = None

    def stream(self, schema: Schema, source: Source, collective: Collective) -> RowStream:
        """Check the columns, and return the rows that a model of this schema is judged on."""
        if not isinstance(self.by, str | None):
            raise ConfigError(f"by is {self.by!r:.80}. Name one column.")
        given = self._roles(schema)
        named = [
            name
            for own in given.values()
            if type(own) is list
            for name in own[:]
            if type(name) is str
        ]
        named += [own for own in (*given.values(), self.by) if isinstance(own, str)]
        source = typed_like(schema, source)
        source = source.with_hidden_columns([*schema.inputs, *named, *words(self.filter or "")])
        source = match_columns(schema, source)
        self._check_trained_roles(given, source, collective)
        ids = [own for own in (given["query"], self.by) if isinstance(own, str)]
        ids = [name for name in ids if name in source.types and name not in schema.inputs]
        source = source.with_codes(ids).with_exact_ids(ids)
        roles, arrays = resolve_roles(given, source)
        if len(roles.labels) != len(schema.labels):
            raise DataError(
                f"The model learned {len(schema.labels)} label(s), and {len(roles.labels)} are "
                "given. Give one for each, in the model's order."
            )
        stream = make_stream(source, TRAINING, roles, arrays, {}, collective)
        source.check_columns([name for name in roles.names if name not in arrays])
        if self.by is not None:
            known = [*source.types, *(column.name for column in schema.derived)]
            require_columns([self.by], known, "In by,", source.name)
        steps = (*self._filters(stream), *schema.derived)
        return replace(stream, steps=steps, nested=schema.nested)

    def _roles(self, schema: Schema) -> dict[str, Any]:
        trained = {
            "label": schema.labels[0] if len(schema.labels) == 1 else list(schema.labels),
            "weight": schema.weight,
            "query": schema.query,
            "offset": list(schema.offsets) or None,
        }
        given = {role: getattr(self, role) for role in trained}
        if given["label"] is False:
            raise ConfigError("label is False, but metrics need one. Leave it out, or name it.")
        return {
            role: trained[role]
            if own is None or own is True
            else None
            if own is False
            else list(own)
            if type(own) is tuple
            else own
            for role, own in given.items()
        }

    def _check_trained_roles(
        self, given: dict[str, Any], source: Source, collective: Collective
    ) -> None:
        """Refuse a source that lacks a column which training had, or drop it from `given`."""
        for role, own in given.items():
            if getattr(self, role) is not None:
                continue
            names = [own] if isinstance(own, str) else own or []
            if (absent := next((n for n in names if n not in source.types), None)) is None:
                continue
            fault = f"Training's {role} was {absent!r}, which {source.name} lacks."
            remedy = f"Give {role} a column's name or an array"
            if role in ("label", "offset"):
                remedy += ", or False to do without" * (role == "offset")
                raise DataError(f"{fault}{suggestion(absent, source.types)} {remedy}.")
            given[role] = None
            if role == "weight" and collective.rank == 0:
                warn(f"{fault} All rows weigh the same. {remedy}, or False if that is meant.")

    def _filters(self, stream: RowStream) -> list[Filter]:
        if self.filter is None:
            return []
        step, dtype = define_among("", self.filter, stream.types, stream.source.name)
        if dtype != pa.bool_():
            raise ConfigError(f"filter {self.filter!r} gives {dtype}. Write a condition.")
        return [Filter("", step.expression, step.inputs)]


@dataclass(frozen=True, kw_only=True)
class ScoredRows:
    """This worker's share, on the host, with each query's rows together."""

    labels: Labels
    scores: NDArray[np.float32]
    """Raw, with any offsets, and shaped (outputs, rows)."""
    groups: Mapping[Any, NDArray[np.int64]]
    """The positions of the rows with each value of `by` that any worker has, in rising order."""
    sample: RowSample


def score_rows(
    predictor: Predictor, stream: RowStream, by: str | None, unseen: Unseen, context: Context
) -> ScoredRows:
    """Read the stream of a `Selection`. Every worker must call this."""
    model, collective = predictor.model, context.collective
    engine = predictor.engine(NativeEngine, context.device)
    wanted = scoring(model, NativeEngine, range(model.rounds), raw=True)
    job = BatchPredictor(wanted, predictor.encoder(unseen), engine, CPU)
    collector, coder = TargetCollector(stream, TRAINING, CPU), _GroupCoder(by or "")
    sampler = RowSampler(model.schema, stream.source.rows)

    def read(batch: Batch) -> tuple[Any, ...]:
        kept, watcher = batch.kept(TRAINING), sampler.watch(batch, batch.masks[TRAINING])
        own = slice(None) if kept is None else to_host(kept)
        scores = job.results(batch.frame, None, watcher, None)[own]
        codes = np.zeros(0, np.int32) if by is None else coder.codes(batch.column(by), own)
        targets = collector.read(batch.as_stored(), kept)
        return batch.stop, targets, scores, codes, sampler.part(batch, watcher)

    columns = [*model.schema.names, *stream.roles.names, *[by or ""] * (by is not None)]
    scores, codes, parts = [np.zeros((0, model.outputs), np.float32)], [np.zeros(0, np.int32)], []
    reached, end = stream.own_span(collective)
    with (
        stream.source.device.current(),
        context.device.active(context.threads),
        context.progress("Evaluate", end - reached) as advance,
        closing(stream.map_share(read, columns, collective, lambda _: 0)) as results,
    ):
        for stop, targets, own_scores, own_codes, part in results:
            collector.add(targets)
            scores.append(own_scores)
            codes.append(own_codes)
            parts.append(part)
            advance(stop - reached, "")
            reached = stop
    labels, order = _labels(model, collector, collective)
    raw = np.array(np.concatenate(scores)[order].T, order="C")
    if (offsets := labels.binned.offsets) is not None:
        if len(offsets) not in (1, model.outputs):
            raise DataError(
                f"There are {len(offsets)} offsets a row, and the model has {model.outputs} "
                "output(s). Give one offset, or one for each output."
            )
        raw += offsets
    groups = {} if by is None else coder.groups(np.concatenate(codes)[order], collective)
    sample = sampler.joined(parts, collective)
    return ScoredRows(labels=labels, scores=raw, groups=groups, sample=sample)


def _labels(
    model: ModelContents, collector: TargetCollector, collective: Collective
) -> tuple[Labels, NDArray[np.int64] | slice]:
    """Return the labels, and the order in which they have the rows that were read."""
    names, texts = collector.stream.roles.labels, None
    if collector.is_text:
        texts = tuple(sorted(set().union(*collective.gather(collector.classes() or set()))))
    targets = collector.finish(texts, collective)
    no_bins = empty_matrix(CPU, targets.rows, np.zeros(0, np.int64), np.zeros((0, 4), np.int64))
    labels = Labels(
        "evaluation",
        BinnedRows(bins=no_bins, **targets.fields()),
        replace(model.schema, labels=names, label_values=texts),  # type: ignore[arg-type]
        Worker(CPU, collective),
        "the data to evaluate",
    )
    return labels, slice(None) if targets.order is None else targets.order


@dataclass
class _GroupCoder:
    """Numbers the values of the column `by` as any thread meets them."""

    name: str
    _codes: dict[Any, int] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def codes(self, column: Column, kept: NDArray[np.int64] | slice) -> NDArray[np.int32]:
        whole = to_arrow(column)
        if family(whole.type) not in ("number", "text", "time", "duration", "null"):
            raise DataError(f"by is {self.name!r}, a {whole.type!s:.80}. Name a plainer column.")
        indices, values = value_dictionary(self.name, whole)
        indices = indices.cast(pa.int64()).fill_null(len(values)).to_numpy()[kept]
        used, places = np.unique(indices, return_inverse=True)
        self._check(len(used))
        found = [values[index].as_py() if index < len(values) else None for index in used.tolist()]
        with self._lock:
            known = self._codes
            codes = [known.setdefault(own if own == own else None, len(known)) for own in found]
            self._check(len(known))
        return np.array(codes, np.int32)[places]

    def groups(self, codes: NDArray[np.int32], collective: Collective) -> dict[Any, Any]:
        values = set().union(*collective.gather(set(self._codes)))
        self._check(len(values))
        order = np.argsort(codes, kind="stable")
        edges = np.cumsum([0, *np.bincount(codes, minlength=len(self._codes) + 1)])
        ordered = [*sorted(values - {None}), *values & {None}]
        own = (self._codes.get(value, len(self._codes)) for value in ordered)
        return {
            v: order[edges[code] : edges[code + 1]] for v, code in zip(ordered, own, strict=True)
        }

    def _check(self, count: int) -> None:
        if count > MOST_GROUPS:
            raise DataError(
                f"by is {self.name!r}, which has over {MOST_GROUPS:,} values. Choose a coarser "
                "column, such as a month or a region."
            )
