"""A model's metrics on labelled rows, by the code that measures validation sets in training."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from treemill.context import Context
from treemill.device import CPU
from treemill.errors import ConfigError, DataError, warn
from treemill.ingest.binning.subsets import subset
from treemill.ingest.encoding.features import Unseen
from treemill.ingest.sources.source import Source
from treemill.train.model.contents import ModelContents
from treemill.train.model.findings import GroupMetrics, Review
from treemill.train.model.prediction import Predictor, warn_of_absent_entries, warn_of_loss
from treemill.train.model.review.drift import drift_of
from treemill.train.model.review.effects import effects_of
from treemill.train.model.review.plots import Vector, plots_of
from treemill.train.model.review.profile import facts_of
from treemill.train.model.review.reading import ScoredRows, score_rows
from treemill.train.model.review.selection import Selection
from treemill.train.objectives.metric_kinds import DEFAULT_DEPTHS, STEADY_DEPTH, MetricScope
from treemill.train.objectives.table import (
    MetricChoice,
    built_metrics,
    fitting_kinds,
    named_metrics,
    objective_named,
)
from treemill.train.sets.labels import Labels, Outputs, listing
from treemill.train.sets.scored import ScoredSet
from treemill.train.sets.worker import Ledger


class Yardstick:
    """Some metrics, with the settings of the model that they were chosen for."""

    def __init__(self, model: ModelContents, metric: Any, also: Sequence[str] = ()) -> None:
        """`metric` is as in `Train`. Those in `also` follow it."""
        self._settings = model.metric_settings
        objective, depths = objective_named(model.objective), self._settings["eval_at"]
        if metric is None and tuple(depths) == DEFAULT_DEPTHS:
            depths = [STEADY_DEPTH]
        given = metric if metric is None or isinstance(metric, list | tuple) else [metric]
        try:
            if not all(isinstance(own, str) or callable(own) for own in given or ()):
                raise ValueError(f"metric is {metric!r:.80}; give names or functions")
            self.metrics: dict[str, MetricChoice] = named_metrics(given, objective, depths)
            self.metrics |= {name: name for name in also if name not in self.metrics}
            fitting_kinds(self.metrics, model.objective, model.link)
        except ValueError as error:
            raise ConfigError(f"Cannot evaluate the model: {error}.") from None
        if not self.metrics:
            raise ConfigError("There is no metric to evaluate the model by. Name one in metric.")
        self.higher_is_better: dict[str, bool] = {}
        """Known once rows have been measured."""

    def suits(self, name: str, model: ModelContents) -> bool:
        """Say whether one of the metrics can judge another model."""
        try:
            fitting_kinds({name: self.metrics[name]}, model.objective, model.link)
        except ValueError:
            return False
        return True

    def measure(
        self, model: ModelContents, rows: ScoredSet, names: Sequence[str]
    ) -> dict[str, float]:
        """Return some of the metrics at the rows' scores, which `model` gave."""
        scope = MetricScope(rows, model.link, self._settings | {"objective": model.objective})
        values = {}
        for name, metric in built_metrics({n: self.metrics[n] for n in names}, scope).items():
            ledger = Ledger(rows.worker, metric.slots)
            if task := metric.task(ledger.native):
                rows.worker.native.sum_losses([task], [0])
            else:
                metric.measure(ledger.native, 0)
            values[name] = metric.value(ledger.take())
            self.higher_is_better[name] = metric.higher_is_better
        return values


def review(
    predictor: Predictor,
    source: Source,
    selection: Selection,
    yardstick: Yardstick,
    context: Context,
    *,
    unseen: Unseen = "missing",
    baseline: ModelContents | None = None,
    for_report: bool = False,
) -> Review:
    """Measure a model on a source. Every worker must call this, and gets the same."""
    model, context = predictor.model, context.beside(source.device)
    found = _read(predictor, source, selection, unseen, context)
    sampled = predictor.for_source(source).model
    if context.collective.rank == 0:
        warn_of_absent_entries(model, source)
        warn_of_loss(found.sample.presence(sampled.schema), model.schema, source)
    before = None
    if baseline:
        same = _for_baseline(selection, model, baseline)
        before = _measure_baseline(baseline, model, source, same, found.chosen, yardstick, context)
    with CPU.active(context.threads):
        rows = _scored(model, found.labels, found.scores)
        return Review(
            source=source.name,
            facts=facts_of(found.labels, rows.outputs),
            metrics=yardstick.measure(model, rows, list(yardstick.metrics)),
            by=selection.by,
            groups=tuple(_group(model, found, value, yardstick) for value in found.groups),
            drift=drift_of(sampled, found.sample),
            baseline=before,
            baseline_fingerprint=baseline.fingerprint if baseline else None,
            plots=plots_of(model, [(rows, found.scores)]) if for_report else (),
            effects=effects_of(sampled, found.sample.values) if for_report else None,
        )


def _for_baseline(selection: Selection, model: ModelContents, baseline: ModelContents) -> Selection:
    """A baseline has its own derived columns, and offsets only if it was trained with some."""
    is_derived = selection.reads_derived(model.schema) or selection.reads_derived(baseline.schema)
    return replace(
        selection,
        by=None,
        filter=None if is_derived else selection.filter,
        offset=selection.offset if baseline.schema.offsets else False,
    )


def _measure_baseline(
    baseline: ModelContents,
    model: ModelContents,
    source: Source,
    selection: Selection,
    rows: Vector,
    yardstick: Yardstick,
    context: Context,
) -> dict[str, float]:
    """Return another model's metrics on the rows, labels and weights that `model` is judged on."""
    names = [name for name in yardstick.metrics if yardstick.suits(name, baseline)]
    if (first := next(iter(yardstick.metrics))) not in names:
        raise ConfigError(
            f"{first!r} cannot judge the baseline, whose objective is {baseline.objective!r}. "
            "List first a metric that suits both models."
        )
    try:
        baseline = _on_the_labels_of(model, baseline, quiet=context.collective.rank > 0)
        found = _read(Predictor(baseline), source, selection, "missing", context, rows)
        scores = found.scores
        if baseline.outputs == 1 and model.classes and baseline.classes == model.classes[::-1]:
            baseline, scores = replace(baseline, classes=model.classes), -scores
        with CPU.active(context.threads):
            return yardstick.measure(baseline, _scored(baseline, found.labels, scores), names)
    except DataError as error:
        raise DataError(
            f"The baseline cannot be measured on these rows. {error} To publish without the "
            "comparison, leave baseline out for one run."
        ) from error


def _on_the_labels_of(model: ModelContents, baseline: ModelContents, quiet: bool) -> ModelContents:
    ours, theirs, classes = model.schema, baseline.schema, baseline.classes
    if len(ours.labels) > 1 and set(ours.labels) == set(theirs.labels):
        ours = replace(ours, labels=theirs.labels)
    is_numbered = classes is None or classes == tuple(range(len(classes)))
    # Another library's classes are always numbered from 0. One of ours may lack a class.
    is_unnamed = "library" in baseline.parameters or isinstance((model.classes or [0])[0], str)
    if model.classes and is_numbered and is_unnamed and set(model.classes) != set(classes or ()):
        classes = tuple(sorted(model.classes))
        if baseline.outputs != model.outputs:
            raise DataError(f"It has {baseline.outputs} outputs, and the model {model.outputs}.")
        if not quiet:
            warn(f"The baseline has no names for its classes; taking them as {listing(classes)}.")
    if "sort" in (model.link, baseline.link) and baseline.output_names != model.output_names:
        raise DataError(f"Its outputs are not the model's, {listing(model.output_names)}.")
    if len(ours.labels) != len(theirs.labels):
        raise DataError(f"It has {len(theirs.labels)} label(s), and the model {len(ours.labels)}.")
    schema = theirs.with_roles_of(ours)
    return replace(baseline, schema=schema, classes=classes)


def _read(
    predictor: Predictor,
    source: Source,
    selection: Selection,
    unseen: Unseen,
    context: Context,
    only: Vector | None = None,
) -> ScoredRows:
    model = predictor.model
    if model.classes and isinstance(model.classes[0], str):  # A CSV file's "007" is a class.
        label = model.schema.labels[0] if selection.label is None else selection.label
        source = source.with_text([label] if isinstance(label, str) else [])
    stream = selection.stream(model.schema, source, context.collective)
    found = score_rows(predictor.for_source(source), stream, selection.by, unseen, context, only)
    labels, objective = found.labels, objective_named(model.objective)
    with CPU.active(context.threads):
        labels.require_finite(unless_bounds=objective.takes_bounds)
        if labels.schema.label_values and not model.classes:
            raise DataError(
                f"The label {labels.schema.labels[0]!r} holds text "
                f"({listing(labels.schema.label_values)}), and the model predicts numbers. "
                "Convert it, or name another."
            )
        objective.check_labels(labels)
    return found


def _scored(model: ModelContents, labels: Labels, scores: Vector) -> ScoredSet:
    rows = ScoredSet(labels, Outputs(model.outputs, model.classes))
    rows.scores[...] = scores
    return rows


def _group(
    model: ModelContents, found: ScoredRows, value: Any, yardstick: Yardstick
) -> GroupMetrics:
    labels, positions = found.labels, found.groups[value]
    labels = replace(labels, binned=subset(labels.binned, positions, labels.worker.collective))
    metrics: Mapping[str, float] = dict.fromkeys(yardstick.metrics, math.nan)
    # These rows passed every check as part of the whole, so an error says that they are too few.
    with suppress(DataError):
        rows = _scored(model, labels, found.scores[:, positions])
        for name in yardstick.metrics:
            with suppress(DataError):
                metrics = {**metrics, **yardstick.measure(model, rows, [name])}
    shown = value if value is None or isinstance(value, int | float | str) else str(value)
    return GroupMetrics(value=shown, rows=labels.binned.total_rows, metrics=dict(metrics))
