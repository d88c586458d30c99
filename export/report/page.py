"""report.html: one page about a run, which needs no network and runs no script.

Importing this module imports Matplotlib.
"""

from collections.abc import Callable, Sequence
from html import escape
from itertools import islice

from treemill.context import Context
from treemill.export.checking.check import Check
from treemill.export.report import blocks, judging, training
from treemill.markup import first_few, literal
from treemill.train.model.model import Model
from treemill.train.model.summary import facts, leading_features
from treemill.version import __version__

_MOST_BARS = 20
_HEAD = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1f2937; background: #fff;
       max-width: 60rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; }
h2 { font-size: 1.15rem; margin-top: 2.2rem; border-bottom: 1px solid #d1d5db; break-after: avoid; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { vertical-align: top; text-align: left; padding: .2rem 1.2rem .2rem 0; }
th { color: #6b7280; font-weight: 600; }
tr, figure, .bars { break-inside: avoid; }
tr + tr td { border-top: 1px solid #f0f1f3; }
.summary td:first-child { min-width: 9rem; color: #6b7280; }
.trials :is(th, td):not(:last-child), .columns :is(th, td):nth-child(n+4), .value
  { white-space: nowrap; }
.columns td:first-child { min-width: 10rem; }
.columns td:nth-child(2) { min-width: 5.5rem; }
:is(.columns, figure) :is(th, td) { padding-right: .6rem; }
.columns, .trials td:last-child, .parameters, figure table { font-size: .85em; }
.parameters { columns: 18rem; }
.parameters p { margin: 0; }
.bars { width: 100%; }
.bars td:first-child { width: 30%; }
.value { text-align: right; width: 3rem; }
.bar { vertical-align: middle; padding-right: 0; min-width: 5rem; }
figure .bars td:first-child { width: 45%; }
figure .bars td:nth-child(2) { white-space: nowrap; }
.up { border-top: .7rem solid #1f6fb2; }
.down { border-top: .7rem solid #d9730d; }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(19rem, 1fr));
           gap: 0 2.5rem; }
figure { margin: .8rem 0; }
figcaption { font-weight: 600; }
svg { width: 100%; height: auto; }
pre { background: #f3f4f6; padding: .8rem; white-space: pre-wrap; }
.aside { color: #6b7280; font-size: .9em; }
.note, .passed, .failed { border-left: 3px solid #d9730d; padding-left: .8rem; }
.passed { border-color: #2e8b57; }
.failed { border-color: #b8324b; font-weight: 600; }
@media (min-width: 50rem) { .figures { grid-template-columns: 1fr 1fr; } }
@media print { body { font-size: 10pt; margin: 0; max-width: none; } }
</style>
"""


def render(
    model: Model, checks: Callable[[], Sequence[Check]], notes: Sequence[str], context: Context
) -> str:
    """Return the page. All that a user wrote passes through `escape` or Matplotlib's own."""
    title = escape(f"{model.objective} model of {first_few(model.schema.labels)}")
    summary = blocks.table((), [*facts(model), ("Written by", f"treemill {__version__}")])
    review = None if model.evaluation is None else model.evaluation.review
    leading = dict(islice(leading_features(model).items(), _MOST_BARS))
    settings = (f"{name} = {literal(value)}" for name, value in model.parameters.items())
    sections = {
        "Evaluation": review and judging.evaluation(review),
        "Warnings": blocks.notes(dict.fromkeys([*model.schema.losses, *context.warnings])),
        "Rows": training.rows(model),
        "Predictions against labels": judging.predictions(model),
        "Metrics by group": review and judging.groups(review),
        "Drift": review and judging.drift(review),
        "SHAP values": judging.shap(model),
        "Feature importance": (
            blocks.bars(leading, "% of the total gain")
            if leading
            else blocks.paragraph("No tree has a split.")
        ),
        "Folds": training.folds(model),
        "Trials": training.trials(model),
        "Learning curves": training.learning_curves(model),
        "Columns": training.columns(model),
        "Time per stage": (
            blocks.bars(context.timings, "Seconds")
            if context.timings
            else blocks.paragraph("No stage ran before Export.")
        ),
        "Export checks": _checks(checks(), notes),  # After the charts, since it waits.
        "Pipeline": (
            f"<pre>{escape(context.definition)}</pre>"
            if context.definition
            else blocks.paragraph("Export ran alone.")
        ),
        "Training parameters": model.parameters
        and f'<div class="parameters">{"".join(map(blocks.paragraph, settings))}</div>',
    }
    body = "".join(f"<h2>{heading}</h2>\n{own}\n" for heading, own in sections.items() if own)
    head = f'{_HEAD}<title>{title}</title>\n<h1>{title}</h1>\n<div class="summary">{summary}</div>'
    return f"{head}\n{body}</html>\n"


def _checks(checks: Sequence[Check], notes: Sequence[str]) -> str:
    rows = [(check.file, check.library, check.outcome) for check in checks]
    table = blocks.table(("File", "Library", "Result"), rows)
    return (table if rows else blocks.paragraph("No format was chosen.")) + blocks.notes(notes)
