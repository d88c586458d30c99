"""Making the `Profile` of a model's training rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from treemill.ingest.binning.binned import BinnedDataset
from treemill.ingest.binning.binning import Binning
from treemill.ingest.binning.samples import count_bins, encoded_rows, sampled_rows
from treemill.train.model.contents import ModelContents
from treemill.train.model.findings import Profile, SetFacts, TrainingFacts
from treemill.train.model.review.plots import Vector, plots_of
from treemill.train.sets.labels import Labels, Outputs
from treemill.train.sets.scored import ScoredSet, sum_labels
from treemill.train.sets.worker import Worker

_COUNTED_CELLS, _FEWEST_COUNTED, _MOST_COUNTED = 1 << 22, 4096, 1 << 15
_SAMPLE_CELLS, _FEWEST_SAMPLED, _MOST_SAMPLED = 1 << 15, 100, 1000
_MOST_SAMPLE_CELLS = 1 << 22


def profile_of(
    model: ModelContents,
    data: BinnedDataset,
    worker: Worker,
    plotted: str | None,
    scored: Sequence[tuple[ScoredSet, Vector]],
) -> Profile:
    """Describe `data`, and plot the `scored` sets under one name. Every worker must call this."""
    features, gather = len(data.cuts), worker.collective.gather
    outputs = Outputs(model.outputs, model.classes)
    train, *valid = (
        facts_of(Labels(name, rows, data.schema, worker), outputs)
        for name, rows in data.sets.items()
    )
    counted = min(max(_COUNTED_CELLS // features, _FEWEST_COUNTED), _MOST_COUNTED)
    counts = count_bins(data.train.bins, sampled_rows(data.train, counted))
    # Rows that were not trained on are better, since no statistic has seen their labels.
    rows = next(iter(data.valid.values()), data.train)
    sampled = min(max(_SAMPLE_CELLS // features, _FEWEST_SAMPLED), _MOST_SAMPLED)
    sampled = min(sampled, -(-_MOST_SAMPLE_CELLS // features))
    sample = encoded_rows(data.binning, rows, sampled_rows(rows, sampled))
    all_counts, samples = zip(*gather((counts, sample)), strict=True)
    facts = TrainingFacts(
        train=train,
        valid=dict(zip(data.valid, valid, strict=True)),
        plots=plots_of(model, scored) if scored else (),
        plotted=plotted,
    )
    return Profile(facts, reduce(np.add, all_counts), np.concatenate(samples))


def facts_of(labels: Labels, outputs: Outputs) -> SetFacts:
    """Count one set's rows over all workers."""
    rows, worker, starts = labels.binned, labels.worker, labels.binned.query_starts
    outputs = outputs if outputs.classes else Outputs(len(rows.labels))
    positions = labels.positions_in(outputs.classes) if outputs.classes else rows.labels
    unweighted = worker.native.LabelledRows(rows.bins.rows, outputs.count, None, positions, None, 1)
    sums = sum_labels(unweighted, outputs, worker)
    return SetFacts(
        rows=rows.total_rows,
        queries=None if starts is None else sum(worker.collective.gather(len(starts) - 1)),
        label_means=tuple(total / count if count else np.nan for total, count in sums),
    )


def blended_profile(members: Sequence[ModelContents], blend: Binning) -> Profile | None:
    """Return the first member's profile over a blend's bins, which divide every member's."""
    if not (leader := members[0].profile):
        return None
    facts = leader.facts.model_copy(update={"plots": (), "plotted": None})
    is_alike = blend.bins_like(members[0].binning)
    return replace(
        leader, facts=facts, counts=leader.counts if is_alike else _counts(members, blend)
    )


def _counts(members: Sequence[ModelContents], blend: Binning) -> NDArray[np.int64]:
    known = [(own, own.profile.counts) for own in members if own.profile]
    starts = [np.cumsum([0, *own.binning.bin_counts]) for own, _ in known]
    pieces = []
    for position, (feature, size) in enumerate(
        zip(blend.schema.features, blend.bin_counts, strict=True)
    ):
        sizes = [own[position + 1] - own[position] for own in starts]
        chosen = int(np.argmax(sizes)) if feature.kind == "category" else 0
        (member, counts), places = known[chosen], np.arange(sizes[chosen])
        if feature.kind != "category":  # A bin's rows go to the bin that ends where it does.
            places[1:] = np.append(
                blend.cuts[position].searchsorted(member.cuts[position]) + 1, size - 1
            )
        pieces.append(np.zeros(size, np.int64))
        pieces[-1][places] = counts[slice(*starts[chosen][position : position + 2])]
    return np.concatenate(pieces)
