"""The report's sections on how good a model is, and why it predicts as it does."""

from treemill.export.report import blocks, charts
from treemill.markup import literal
from treemill.train.model.cross_validation import CROSS_VALIDATED
from treemill.train.model.findings import LARGE_PSI, NOTABLE_PSI, Review, shift_of
from treemill.train.model.model import Model
from treemill.train.model.review.effects import effects_of

_MOST_GROUPS, _MOST_DRIFTED = 200, 20
_CAPTIONS = {
    "roc": "ROC curve",
    "calibration": "Calibration",
    "residuals": "Mean residual, with the 10th to 90th percentile",
    "errors": "Residuals, without the outermost 2%",
    "coverage": "Coverage",
    "survival": "Survival",
    "ranks": "Mean grade by position in the query",
}


def evaluation(review: Review) -> str:
    """Return the gate's verdicts, and the metrics beside the baseline's."""
    gate = "".join(
        blocks.paragraph(f"Passed: {own.text}", "passed")
        if own.passed
        else blocks.paragraph(f"FAILED: {own.text}", "failed")
        for own in review.verdicts
    )
    where = f"On {review.facts.rows:,} rows of {review.source}."
    if review.baseline is None:
        return (
            gate
            + blocks.table(("Metric", "This model"), review.metrics.items())
            + blocks.paragraph(where, "aside")
        )
    lines = []
    for name, value in review.metrics.items():
        before = review.baseline.get(name)
        change = f"{(value - before) / abs(before):+.2%}" if before else ""
        lines.append((name, value, before, change))
    where += f" The baseline's fingerprint is {review.baseline_fingerprint}."
    table = blocks.table(("Metric", "This model", "Baseline", "Change"), lines)
    return gate + table + blocks.paragraph(where, "aside")


def groups(review: Review) -> str:
    """Return the metrics for each value of the column `by`."""
    if review.by is None:
        return ""
    lines = [
        ["(missing)" if own.value is None else str(own.value), own.rows, *own.metrics.values()]
        for own in review.groups[:_MOST_GROUPS]
    ]
    rest = blocks.paragraph(f"manifest.json has all {len(review.groups):,} values.", "aside")
    table = blocks.table([review.by, "Rows", *review.metrics], lines)
    return table + rest * (len(review.groups) > len(lines))


def predictions(model: Model) -> str:
    """Return the plots of the evaluation, or else of the first validation set or the folds."""
    if model.evaluation is not None:
        plots, where = model.evaluation.review.plots, "the evaluation's rows"
    elif model.profile and (facts := model.profile.facts).plots:
        plots, where = facts.plots, f"the validation set {literal(facts.plotted)}"
        if model.cv and facts.plotted == CROSS_VALIDATED:
            where = "the folds' validation rows"
    else:
        return blocks.paragraph("To plot predictions against labels, put Evaluate before Export.")
    figures = [(_CAPTIONS[own.kind], charts.plot(own, named=model.outputs > 1)) for own in plots]
    legend = f"On {where}, or on an even sample of them if they are many."
    legend += " Each class stands against all others." * (model.link == "softmax")
    return blocks.side_by_side(figures) + blocks.paragraph(legend, "aside") if figures else ""


def shap(model: Model) -> str:
    """Return the features by their mean absolute SHAP value, and the leading ones' effects."""
    effects = None if model.evaluation is None else model.evaluation.review.effects
    where = "rows of the evaluation"
    if not effects and model.profile and model.profile.sample is not None:
        effects = effects_of(model, model.profile.sample)
        where = "validation rows" if model.profile.facts.valid else "training rows"
    if not effects:
        return blocks.paragraph(
            "A saved model has no rows to explain. For its SHAP values, put Evaluate before Export."
        )
    if not effects.sizes:
        return ""
    figures = (
        (
            own.feature + f", on the score of {own.output}" * (model.outputs > 1),
            blocks.signed_bars(
                [((name, blocks.percent(share)), mean) for name, share, mean in own.groups],
                ("Value", "Rows", "Mean SHAP value"),
            ),
        )
        for own in effects.leading
        if own.groups
    )
    unit = {"sigmoid": "log-odds", "softmax": "log-odds", "exp": "log of the prediction"}
    legend = (
        f"From {effects.rows:,} {where}. A SHAP value is how far a feature moves a row's "
        f"{unit.get(model.link, 'prediction')} from the mean."
    )
    sizes = blocks.bars(
        effects.sizes,
        "Mean absolute SHAP value" + ", summed over the outputs" * (model.outputs > 1),
    )
    return blocks.paragraph(legend, "aside") + sizes + blocks.side_by_side(figures)


def drift(review: Review) -> str:
    """Return the features that differ most between training and the evaluation."""
    columns = review.drift.columns
    lines = [
        (
            own.column,
            "" if own.psi is None else f"{own.psi:.3f}",
            shift_of(own.psi, review.drift.sampled_rows),
            *map(
                blocks.percent, (own.training_missing, own.missing, own.training_unseen, own.unseen)
            ),
        )
        for own in columns[:_MOST_DRIFTED]
    ]
    headings = (
        "Column",
        "PSI",
        "Shift",
        "Missing before",
        "Missing now",
        "Unseen before",
        "Unseen now",
    )
    legend = (
        f"The training rows against {review.drift.sampled_rows:,} rows of the evaluation. A "
        f"population stability index (PSI) counts as notable from {NOTABLE_PSI}, and as large from "
        f"{LARGE_PSI}, beyond what chance gives so many rows."
    )
    legend += f" The other {len(columns) - len(lines):,} columns moved less." * (
        len(columns) > len(lines)
    )
    return blocks.table(headings, lines) + blocks.paragraph(legend, "aside")
