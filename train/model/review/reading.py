"""One pass over a labelled source, which keeps each row's scores and labels but no features."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treemill.collective import Collective
from treemill.context import Context
from treemill.device import CPU, to_host
from treemill.errors import DataError
from treemill.ingest.binning.packing import empty_matrix
from treemill.ingest.binning.rows import BinnedRows
from treemill.ingest.binning.targets import TargetCollector
from treemill.ingest.dataset.stream import TRAINING, Batch, RowStream, positions_of
from treemill.ingest.encoding.features import Unseen
from treemill.ingest.encoding.sample import RowSample, RowSampler
from treemill.train.model.contents import ModelContents
from treemill.train.model.engines import NativeEngine
from treemill.train.model.prediction import BatchPredictor, Predictor, scoring
from treemill.train.model.review.groups import GroupCoder
from treemill.train.sets.labels import Labels
from treemill.train.sets.worker import Worker


@dataclass(frozen=True, kw_only=True)
class ScoredRows:
    """This worker's share, on the host, with each query's rows together."""

    labels: Labels
    scores: NDArray[np.float32]
    """Raw, with any offsets, and shaped (outputs, rows)."""
    groups: Mapping[Any, NDArray[np.int64]]
    """The positions of the rows with each value of `by` that any worker has, in rising order."""
    sample: RowSample
    chosen: NDArray[np.bool_]
    """Which rows of this worker's span of the source these are."""


def score_rows(
    predictor: Predictor,
    stream: RowStream,
    by: str | None,
    unseen: Unseen,
    context: Context,
    only: NDArray[np.bool_] | None = None,
) -> ScoredRows:
    """Read the stream of a `Selection`, or `only` the rows that another reading of it chose.

    Every worker must call this.
    """
    model, collective = predictor.model, context.collective
    engine = predictor.engine(NativeEngine, context.device)
    wanted = scoring(model, NativeEngine, range(model.rounds), raw=True)
    job = BatchPredictor(wanted, predictor.encoder(unseen), engine, CPU)
    collector, coder = TargetCollector(stream, TRAINING, CPU), GroupCoder(by or "")
    sampler = RowSampler(model.schema, stream.source.rows)
    first, end = stream.own_span(collective)
    chosen = np.zeros(end - first, np.bool_)
    computed = set(stream.role_types).intersection(stream.roles.names)

    def read(batch: Batch) -> tuple[Any, ...]:
        span = slice(batch.first_row - first, batch.stop - first)
        mask = batch.masks[TRAINING] if only is None else only[span]
        chosen[span] = True if mask is None else to_host(mask)
        kept, watcher = positions_of(mask), sampler.watch(batch, mask)
        own = slice(None) if kept is None else to_host(kept)
        scores = job.results(batch.frame, None, watcher, None)[own]
        codes = np.zeros(0, np.int32) if by is None else coder.codes(batch.column(by), own)
        targets = collector.read(batch.as_stored(but=computed), kept)
        return batch.stop, targets, scores, codes, sampler.part(batch, watcher)

    columns = [*model.schema.names, *stream.roles.names, *[by or ""] * (by is not None)]
    scores, codes, parts = [np.zeros((0, model.outputs), np.float32)], [np.zeros(0, np.int32)], []
    reached = first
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
    if model.link == "sort":  # The metrics know nothing of that link.
        raw.sort(axis=0)
    groups = {} if by is None else coder.groups(np.concatenate(codes)[order], collective)
    sample = sampler.joined(parts, collective)
    return ScoredRows(labels=labels, scores=raw, groups=groups, sample=sample, chosen=chosen)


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
