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

_COLOURS = ["#1f6fb2", "#d9730d", "#2e8b57", "#8e5bb5", "#b8324b", "#6b7280"]
_STYLE: Any = {
    "axes.prop_cycle": cycler(color=_COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.axisbelow": True,
    "font.size": 9,
    "grid.color": "#e5e7eb",
    "svg.fonttype": "none",
    "svg.hashsalt": "treemill",
    "text.parse_math": False,  # A "$" in a column's name is only a character.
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
            lines.append(axes.axvline(kept_rounds, color="#6b7280", linestyle=":"))
            labels.append(f"kept: round {kept_rounds}")
        axes.legend(lines, labels, frameon=False)
        axes.set(xlabel="round", ylabel=_label(metric))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid()

    return _svg(draw, 4.6, 3)


def bars(values: Mapping[str, float], unit: str) -> str:
    """Draw a bar for each name, the first on top."""

    def draw(axes: Axes) -> None:
        drawn = axes.barh(range(len(values)), list(values.values()))
        axes.bar_label(drawn, fmt="{:.3g}", padding=3)
        axes.set_yticks(range(len(values)), [_label(name) for name in values])
        axes.set(xlabel=unit, ylim=(len(values) - 0.4, -0.6))
        axes.margins(x=0.1)
        axes.grid(axis="x")

    return _svg(draw, 7.5, 0.7 + 0.24 * len(values))


def _label(text: str) -> str:
    text = "".join(c if c.isprintable() else " " for c in text)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _svg(draw: Callable[[Axes], None], width: float, height: float) -> str:
    text = io.StringIO()
    with _drawing, matplotlib.rc_context(), warnings.catch_warnings():
        # The browser draws the text, so glyphs that Matplotlib's own font lacks do no harm.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        figure = Figure((width, height), layout="constrained")
        draw(figure.add_subplot())
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", metadata=no_metadata)
    svg = text.getvalue()
    return svg[svg.index("<svg") :]
