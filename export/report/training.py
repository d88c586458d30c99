"""The report's sections on what a model was trained on, and how that went."""

from collections.abc import Iterator

import numpy as np

from treemill.export.report import blocks, charts
from treemill.ingest.schema import Feature
from treemill.markup import first_few, literal
from treemill.train.model.findings import SetFacts
from treemill.train.model.model import Model
from treemill.train.model.review.drift import training_missing
from treemill.train.model.summary import counted, leading_features

_MOST_OUTPUTS, _MOST_TRIALS, _LONGEST_LIST = 30, 100, 60
_MOST_COLUMNS = 5000


def rows(model: Model) -> str:
    """Return each set's size, and its classes' shares or its mean labels."""
    sets: list[tuple[str, SetFacts]] = []
    if model.profile:
        sets += [("training", model.profile.facts.train), *model.profile.facts.valid.items()]
    if model.evaluation is not None:
        sets.append(("evaluation", model.evaluation.review.facts))
    if not sets:
        return ""
    lines: list[list[object]] = [["Rows", *(facts.rows for _, facts in sets)]]
    if any(facts.queries for _, facts in sets):
        lines.append(["Queries", *(facts.queries for _, facts in sets)])
    lines += _label_lines(model, [facts for _, facts in sets])
    return blocks.table(["", *(name for name, _ in sets)], lines)


def _label_lines(model: Model, sets: list[SetFacts]) -> Iterator[list[object]]:
    means = np.array([facts.label_means for facts in sets]).T
    if not model.classes:
        for label, own in zip(model.schema.labels[:_MOST_OUTPUTS], means, strict=False):
            yield [f"Mean of {literal(label)}", *own.tolist()]
    else:
        means = np.concatenate([1 - means, means]) if model.outputs == 1 else means
        for place in sorted(np.argsort(-means[:, 0], kind="stable")[:_MOST_OUTPUTS]):
            shares = zip(means[place].tolist(), sets, strict=True)
            cells = (f"{round(s * facts.rows):,} ({blocks.percent(s)})" for s, facts in shares)
            yield [f"Class {literal(model.classes[place])}", *cells]
    if len(means) > _MOST_OUTPUTS:
        yield [f"and {len(means) - _MOST_OUTPUTS:,} more"]


def folds(model: Model) -> str:
    """Return each fold's metrics."""
    if not model.cv or not model.cv.metrics:
        return ""
    values = np.array(list(model.cv.metrics.values())).T
    lines = [[f"fold {fold}", *own] for fold, own in enumerate(values.tolist())]
    with np.errstate(invalid="ignore"):
        lines.append(["mean", *values.mean(axis=0).tolist()])
        if len(values) > 1:
            error = values.std(axis=0, ddof=1) / len(values) ** 0.5
            lines.append(["standard error", *(f"{own:.2g}" for own in error)])
    caution = "These folds also chose the trials, so they flatter the model a little."
    return blocks.table(["", *model.cv.metrics], lines) + blocks.paragraph(caution, "aside") * bool(
        model.tuning
    )


def trials(model: Model) -> str:
    """Return the trials, those in the blend first."""
    numbered = list(enumerate(model.tuning.trials)) if model.tuning else []
    numbered.sort(key=lambda own: (-own[1].weight, own[1].dropped))
    lines = [
        [
            number,
            "dropped" if trial.dropped else f"{trial.weight:.2f}",
            trial.metric,
            trial.rounds,
            ", ".join(f"{name}={literal(value)}" for name, value in trial.settings.items()),
        ]
        for number, trial in numbered[:_MOST_TRIALS]
    ]
    if not lines:
        return ""
    table = blocks.table(("Trial", "Weight", "Metric", "Rounds", "Settings"), lines)
    rest = blocks.paragraph(f"model.trials has all {len(numbered):,}.", "aside")
    return f'<div class="trials">{table}</div>' + rest * (len(numbered) > len(lines))


def learning_curves(model: Model) -> str:
    """Return each metric by round. A blend has no rounds of its own to show."""
    if model.tuning or "members" in model.parameters:
        return ""
    history = model.history
    metrics = dict.fromkeys(metric for curves in history.values() for metric in curves)
    figures = [
        ("", charts.curves(m, {n: c[m] for n, c in history.items() if m in c}, model.rounds))
        for m in metrics
    ]
    return (
        blocks.side_by_side(figures)
        if figures
        else blocks.paragraph("There was no validation set.")
    )


def columns(model: Model) -> str:
    """Return how each feature was treated, how often it had no value, and how much it is used."""
    shares, splits = leading_features(model), model.feature_importance("split")
    derived = {c.name: f"; computed as {c.expression}" for c in model.schema.derived}
    shown = np.sort(
        np.argsort([-count for count in splits.values()], kind="stable")[:_MOST_COLUMNS]
    )
    distributions = model.distributions
    lines = (
        (
            f.name,
            f.dtype,
            _treatment(f, len(cuts) + 1) + derived.get(f.name, ""),
            blocks.percent(training_missing(f, counts)),
            blocks.percent(0 if f.binned else f.dropped) * (f.kind == "category"),
            f"{splits[f.name]:,.0f}",
            f"{shares.get(f.name, 0):.2f}%",
        )
        for f, cuts, counts in (
            (model.schema.features[i], model.cuts[i], distributions[i]) for i in shown.tolist()
        )
    )
    headings = ("Column", "Type", "Treated as", "Missing", "Dropped", "Splits", "Gain")
    legend = (
        "Missing and dropped are shares of the training rows. A dropped category was too rare to "
        "keep, and counts as missing."
    )
    if len(shown) < len(splits):
        legend += f" These are the {len(shown):,} most used of {len(splits):,} columns."
    return f'<div class="columns">{blocks.table(headings, lines)}</div>' + blocks.paragraph(
        legend, "aside"
    )


def _treatment(feature: Feature, bins: int) -> str:
    if feature.kind == "category":
        listed = first_few(feature.categories)
        listed = listed if len(listed) <= _LONGEST_LIST else listed[: _LONGEST_LIST - 1] + "…"
        return f"{counted(len(feature.categories), 'category')}: {listed}"
    what = {"number": "number", "duration": "seconds"}.get(feature.kind)
    if what is None:
        what = f"seconds since {np.datetime64(feature.origin, 's')} UTC"
    return f"{what}, {counted(bins, 'bin')}"
