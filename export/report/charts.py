"""The report's charts, as inline SVG. Importing this module imports Matplotlib."""

import io
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator

from treemill.train.model.findings import Plot

_COLOURS = ["#1f6fb2", "#d9730d", "#2e8b57", "#8e5bb5", "#b8324b", "#6b7280"]
_STYLE: Any = {
    "axes.prop_cycle": cycler(color=_COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-3, 5),
    "axes.grid": True,
    "font.size": 9,
    "grid.color": "#e5e7eb",
    "svg.fonttype": "none",
    "svg.hashsalt": "treemill",
    "text.parse_math": False,  # A "$" in a column's name is only a character.
}
_REFERENCE: Any = {"color": "#6b7280", "linestyle": ":", "linewidth": 1}
_AXES = {
    "roc": ("false positive rate", "true positive rate"),
    "calibration": ("predicted chance", "observed share"),
    "residuals": ("prediction", "label - prediction"),
    "errors": ("label - prediction", "share of rows"),
    "ranks": ("position", "mean grade"),
    "coverage": ("quantile", "share of labels at or below it"),
    "survival": ("time", "share without the event"),
}
_LONGEST_LABEL = 32
_drawing = threading.Lock()  # Matplotlib's settings are global.


def curves(metric: str, by_set: Mapping[str, Sequence[float]], kept_rounds: int) -> str:
    """Draw one metric by round, for each validation set."""

    def draw(axes: Axes) -> None:
        lines = [
            axes.plot(range(1, len(values) + 1), values, marker="." * (len(values) < 30))[0]
            for values in by_set.values()
        ]
        labels = [_label(name) for name in by_set]
        if kept_rounds < max(map(len, by_set.values())):
            lines.append(axes.axvline(kept_rounds, **_REFERENCE))
            labels.append(f"kept: round {kept_rounds}")
        axes.legend(lines, labels, frameon=False)
        axes.set(xlabel="round", ylabel=_label(metric))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))

    return _svg(draw)


def plot(points: Plot, *, named: bool) -> str:
    """Draw predictions against labels. With `named`, the series are told apart by their outputs."""

    def draw(axes: Axes) -> None:
        marker, lines = "" if points.kind in ("roc", "errors") else ".", []
        for own in points.series:
            steps = "steps-mid" if points.kind == "errors" else "default"
            lines += axes.plot(own.x, own.y, marker=marker, drawstyle=steps)
            if own.low:
                colour = lines[-1].get_color()
                axes.fill_between(own.x, own.low, own.high, color=colour, alpha=0.15, linewidth=0)
        if points.kind in ("roc", "calibration", "coverage"):
            top = max(max(*own.x, *own.y) for own in points.series)
            axes.plot([0, top], [0, top], **_REFERENCE)
        elif points.kind == "ranks":
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        elif points.kind != "survival":
            (axes.axhline if points.kind == "residuals" else axes.axvline)(0, **_REFERENCE)
        if len(points.series) > 1 or (named and points.series[0].name):
            names = [_label(own.name) for own in points.series]
            axes.legend(lines, names, frameon=False)
        axes.set(xlabel=_AXES[points.kind][0], ylabel=_AXES[points.kind][1])

    return _svg(draw)


def _label(text: str) -> str:
    text = "".join(c if c.isprintable() else " " for c in text)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _svg(draw: Callable[[Axes], None]) -> str:
    text = io.StringIO()
    with _drawing, matplotlib.rc_context(), warnings.catch_warnings():
        # The browser draws the text, so glyphs that Matplotlib's own font lacks do no harm.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        figure = Figure((4.6, 3))
        draw(figure.add_axes((0.15, 0.16, 0.82, 0.78)))  # Fitting margins would draw it twice.
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", metadata=no_metadata)
    svg = text.getvalue()
    return svg[svg.index("<svg") :]
