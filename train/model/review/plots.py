"""Predictions against labels, as the few points that a report draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from treemill.device import to_host
from treemill.ingest.binning.samples import sampled_rows
from treemill.ingest.encoding.presence import spread_rows
from treemill.train.links import apply_link
from treemill.train.model.contents import ModelContents
from treemill.train.model.findings import Plot, Series
from treemill.train.objectives.survival import bounds_of
from treemill.train.objectives.table import objective_named
from treemill.train.sets.scored import ScoredSet

Vector: TypeAlias = NDArray[Any]

_MOST_ROWS, _MOST_CELLS = 100_000, 1 << 20
_MOST_SERIES, _ROC_POINTS, _RANKS = 6, 80, 20
_GROUPS, _FEWEST_A_GROUP = 15, 20
"""A point is the mean of at least so many rows, unless there are fewer in all."""


@dataclass(frozen=True)
class _Outcomes:
    """One output's predictions, for the sampled rows that have a label and any weight."""

    name: str
    predicted: Vector
    labels: Vector
    weights: Vector

    def groups(self) -> list[Vector]:
        """Return the positions of about equally many rows each, by rising prediction."""
        order = np.argsort(self.predicted, kind="stable")
        count = min(max(len(order) // _FEWEST_A_GROUP, 1), _GROUPS)
        ranked = self.predicted[order]
        # Equal predictions stay together, or their group would depend on the rows' order.
        edges = np.unique(ranked.searchsorted(ranked[np.arange(1, count) * len(order) // count]))
        return np.split(order, edges[edges >= _FEWEST_A_GROUP])

    def means(self, values: Vector, groups: list[Vector]) -> tuple[float, ...]:
        """Return the weighted mean of `values` in each group."""
        return _short([np.average(values[own], weights=self.weights[own]) for own in groups])


def plots_of(model: ModelContents, sets: Sequence[tuple[ScoredSet, Vector]]) -> tuple[Plot, ...]:
    """Plot a sample of some sets as one. Each comes with its raw scores, shaped (outputs, rows).

    Every worker must call this.
    """
    if model.objective == "custom":  # What its scores mean is not known.
        return ()
    wanted = -(-min(_MOST_ROWS, _MOST_CELLS // model.outputs) // len(sets))
    by_query = objective_named(model.objective).ranks and sets[0][0].binned.query_starts is not None
    own = [_sample(rows, scores, wanted, by_query) for rows, scores in sets]
    shares = sets[0][0].worker.collective.gather(own)
    parts = [part for of_one_set in zip(*shares, strict=True) for part in of_one_set]
    scores, labels, weights, queries = (np.concatenate(a, -1) for a in zip(*parts, strict=True))
    if by_query:
        return (_ranks(scores[0], labels[0], queries),)
    predicted = apply_link(model.link, np.array(scores.T, order="C")).T
    if model.link == "sort":
        return (_coverage(model.metric_settings["alpha"], predicted, labels[0], weights),)
    if objective_named(model.objective).is_censored:
        return (_survival(*bounds_of(model.objective, labels), scores[0], weights),)
    outcomes = list(_leading_outputs(model, predicted, labels, weights))
    if model.link in ("sigmoid", "softmax"):
        both = [own for own in outcomes if own.labels.min() < own.labels.max()]
        plots = [
            Plot(kind="roc", series=tuple(map(_roc, both))),
            Plot(kind="calibration", series=tuple(map(_calibration, outcomes))),
        ]
    else:
        plots = [
            Plot(kind="residuals", series=tuple(map(_residuals, outcomes))),
            Plot(kind="errors", series=tuple(map(_errors, outcomes))),
        ]
    return tuple(plot for plot in plots if plot.series)


def _sample(rows: ScoredSet, scores: Vector, wanted: int, by_query: bool) -> tuple[Vector, ...]:
    """Return scores, labels, weights, and the sizes of the queries that the rows make up."""
    binned, sizes = rows.binned, np.zeros(0, np.int64)
    positions = sampled_rows(binned, wanted)
    if by_query and binned.query_starts is not None:
        sizes = np.diff(binned.query_starts)
        queries = sum(rows.worker.collective.gather(len(sizes)))
        chosen = spread_rows(queries, max(queries * wanted // binned.total_rows, 1))
        is_chosen = np.isin(np.arange(len(sizes)) + binned.first_query, chosen)
        positions, sizes = np.flatnonzero(np.repeat(is_chosen, sizes)), sizes[is_chosen]
    weights = np.ones(len(positions)) if rows.weights is None else to_host(rows.weights)[positions]
    return scores[:, positions], to_host(rows.labels)[:, positions], weights.astype(float), sizes


def _leading_outputs(
    model: ModelContents, predicted: Vector, labels: Vector, weights: Vector
) -> Iterator[_Outcomes]:
    """Yield the first labels, or the largest classes."""
    outputs, by_class = np.arange(model.outputs), len(labels) < model.outputs
    if by_class:
        outputs = np.argsort(
            -np.bincount(labels[0].astype(int), minlength=len(outputs)), stable=True
        )
    for output in sorted(outputs[:_MOST_SERIES]):
        own = labels[0] == output if by_class else labels[output]
        kept = (weights > 0) & ~np.isnan(own) & np.isfinite(predicted[output])
        if kept.any():
            chances, name = predicted[output, kept].astype(float), model.output_names[output]
            yield _Outcomes(name, chances, own[kept].astype(float), weights[kept])


def _roc(own: _Outcomes) -> Series:
    order = np.argsort(-own.predicted, kind="stable")
    ends = np.append(np.diff(own.predicted[order]) != 0, True)
    found = (own.weights * [1 - own.labels, own.labels])[:, order].cumsum(axis=1)[:, ends]
    x, y = np.insert(found / found[:, -1:], 0, 0, axis=1)
    shown = np.unique((x + y).searchsorted(np.linspace(0, 2, _ROC_POINTS)).clip(0, len(x) - 1))
    return Series(name=own.name, x=_short(x[shown]), y=_short(y[shown]))


def _calibration(own: _Outcomes) -> Series:
    groups = own.groups()
    return Series(
        name=own.name, x=own.means(own.predicted, groups), y=own.means(own.labels, groups)
    )


def _residuals(own: _Outcomes) -> Series:
    groups, left = own.groups(), own.labels - own.predicted
    low, high = zip(*(_quantiles(left[g], own.weights[g], [0.1, 0.9]) for g in groups), strict=True)
    x, y = own.means(own.predicted, groups), own.means(left, groups)
    return Series(name=own.name, x=x, y=y, low=_short(low), high=_short(high))


def _errors(own: _Outcomes) -> Series:
    """The outermost hundredths are left out, so that they do not set the scale."""
    left = own.labels - own.predicted
    low, high = _quantiles(left, own.weights, [0.01, 0.99])
    margin = max(abs(low), abs(high), 1e-30) / 1000
    sizes, edges = np.histogram(
        left, 2 * _GROUPS, (low - margin, high + margin), weights=own.weights
    )
    return Series(
        name=own.name, x=_short((edges[1:] + edges[:-1]) / 2), y=_short(sizes / own.weights.sum())
    )


def _ranks(scores: Vector, grades: Vector, sizes: Vector) -> Plot:
    query = np.repeat(np.arange(len(sizes)), sizes)
    rank = np.arange(len(query)) - (sizes.cumsum() - sizes)[query]
    reached = np.bincount(rank)[:_RANKS]
    # Rows that tie share their grades, so that a file sorted by grade gains nothing.
    order = np.lexsort((-scores, query))
    tie = np.cumsum(np.append(True, (np.diff(scores[order]) != 0) | (np.diff(query) != 0))) - 1
    lines = {
        "this model": (np.bincount(tie, grades[order]) / np.bincount(tie))[tie],
        "the best order": grades[np.lexsort((-grades, query))],
        "a random order": (np.bincount(query, grades) / sizes)[query],
    }
    x = _short(np.arange(len(reached)) + 1)
    series = (
        Series(name=name, x=x, y=_short(np.bincount(rank, own)[:_RANKS] / reached))
        for name, own in lines.items()
    )
    return Plot(kind="ranks", series=tuple(series))


def _coverage(wanted: Sequence[float], predicted: Vector, labels: Vector, weights: Vector) -> Plot:
    covered = (labels <= predicted) @ weights / max(weights.sum(), 1e-300)
    return Plot(kind="coverage", series=(Series(name="", x=_short(wanted), y=_short(covered)),))


def _survival(lower: Vector, upper: Vector, scores: Vector, weights: Vector) -> Plot:
    """A Kaplan-Meier curve for each third of the scores. An interval ends at its upper bound."""
    has_ended, series = upper < np.inf, []
    times = np.where(has_ended, upper, lower)
    shown = np.linspace(0, _quantiles(times, np.ones(len(times)), [0.95])[0], 2 * _GROUPS)
    thirds = np.searchsorted(np.quantile(scores, [1 / 3, 2 / 3]), scores)
    for third, name in enumerate(("lowest", "middle", "highest")):
        if (own := (thirds == third) & (weights > 0)).any():
            distinct, places = np.unique(times[own], return_inverse=True)
            at_risk = np.bincount(places, weights[own])[::-1].cumsum()[::-1]
            left = np.cumprod(1 - np.bincount(places, (weights * has_ended)[own]) / at_risk)
            y = np.append(1, left)[distinct.searchsorted(shown, "right")]
            series.append(Series(name=f"{name} third of predictions", x=_short(shown), y=_short(y)))
    return Plot(kind="survival", series=tuple(series))


def _quantiles(values: Vector, weights: Vector, shares: list[float]) -> Vector:
    return np.asarray(np.quantile(values, shares, weights=weights, method="inverted_cdf"))


def _short(values: Any) -> tuple[float, ...]:
    return tuple(float(f"{value:.6g}") for value in values)
