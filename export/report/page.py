"""report.html: one page about a run, which needs no network and runs no script."""

from collections.abc import Callable, Iterable, Sequence
from html import escape
from itertools import islice

import numpy as np

from treemill.context import Context
from treemill.export.checking.check import Check
from treemill.ingest.schema import Feature
from treemill.markup import first_few, html_table, literal
from treemill.train.model.model import Model
from treemill.train.model.summary import counted, facts, leading_features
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
       max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin-top: 2.2rem; border-bottom: 1px solid #d1d5db; }
.table { max-height: 36rem; overflow: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { vertical-align: top; padding: .2rem 1.2rem .2rem 0;
         max-width: 42rem; overflow-wrap: break-word; }
th { position: sticky; top: 0; background: #fff; color: #6b7280; font-weight: 600; }
tr + tr td { border-top: 1px solid #f0f1f3; }
svg { max-width: 100%; height: auto; }
pre { background: #f3f4f6; padding: .8rem; overflow: auto; }
.note { border-left: 3px solid #d9730d; padding-left: .8rem; }
</style>
"""


def render(
    model: Model, checks: Callable[[], Sequence[Check]], notes: Sequence[str], context: Context
) -> str:
    """Return the page. All that a user wrote passes through `escape` or Matplotlib's own."""
    from treemill.export.report import charts

    title = escape(f"{model.objective} model of {first_few(model.schema.labels)}")
    metrics = dict.fromkeys(metric for curves in model.history.values() for metric in curves)
    curves = [
        charts.curves(m, {n: c[m] for n, c in model.history.items() if m in c}, model.rounds)
        for m in metrics
    ]
    leading = dict(islice(leading_features(model).items(), _MOST_BARS))
    summary = _table((), [*facts(model), ("Written by", f"treemill {__version__}")])
    warnings = dict.fromkeys([*model.schema.losses, *context.warnings])
    sections = {"Warnings": _notes(warnings)} if warnings else {}
    if (trials := model.trials) is not None:
        rows = ([_cell(value) for value in row.values()] for row in trials.to_pylist())
        sections["Trials"] = _table(trials.column_names, rows)
    elif "members" not in model.parameters:
        sections["Learning curves"] = "".join(curves) or "<p>There was no validation set.</p>"
    sections |= {
        "Feature importance": (
            charts.bars(leading, "% of the total gain")
            if leading
            else "<p>No tree has a split.</p>"
        ),
        "Columns": _columns(model),
        "Time per stage": (
            charts.bars(context.timings, "seconds")
            if context.timings
            else "<p>No stage ran before Export.</p>"
        ),
        "Export checks": _checks(checks(), notes),  # After the charts, since it waits.
        "Pipeline": (
            f"<pre>{escape(context.definition)}</pre>"
            if context.definition
            else "<p>Export ran alone.</p>"
        ),
        "Training parameters": "<details><summary>All, with defaults</summary>"
        + _table(("Name", "Value"), ((k, literal(v)) for k, v in model.parameters.items()))
        + "</details>",
    }
    body = "".join(f"<h2>{heading}</h2>\n{content}\n" for heading, content in sections.items())
    return f"{_HEAD}<title>{title}</title>\n<h1>{title}</h1>\n{summary}\n{body}</html>\n"


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def _columns(model: Model) -> str:
    shares, splits = leading_features(model), model.feature_importance("split")
    derived = {c.name: f"; computed as {c.expression}" for c in model.schema.derived}
    rows = (
        (
            f.name,
            f.dtype,
            _treatment(f, len(cuts) + 1) + derived.get(f.name, ""),
            f"{splits[f.name]:,.0f}",
            f"{shares.get(f.name, 0):.2f}%",
        )
        for f, cuts in zip(model.schema.features, model.cuts, strict=True)
    )
    return _table(("Column", "Type", "Treated as", "Splits", "Gain"), rows)


def _treatment(feature: Feature, bins: int) -> str:
    if feature.kind == "category":
        return f"{counted(len(feature.categories), 'category')}: {first_few(feature.categories)}"
    what = {"number": "number", "duration": "seconds"}.get(feature.kind)
    if what is None:
        what = f"seconds since {np.datetime64(feature.origin, 's')} UTC"
    return f"{what}, {counted(bins, 'bin')}"


def _checks(checks: Sequence[Check], notes: Sequence[str]) -> str:
    rows = [(check.file, check.library, check.outcome) for check in checks]
    table = _table(("File", "Library", "Result"), rows) if rows else "<p>No format was chosen.</p>"
    return table + _notes(notes)


def _notes(notes: Iterable[str]) -> str:
    return "".join(f'<p class="note">{escape(note)}</p>' for note in notes)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return f'<div class="table">{html_table(rows, headings)}</div>'
