"""The pieces of HTML that the report's sections are made of. Each escapes the text it is given."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from treemill.markup import html_table


def paragraph(text: str, style: str = "") -> str:
    """Return a paragraph, of one of the page's classes if `style` names it."""
    return f'<p class="{style}">{escape(text)}</p>'


def notes(texts: Iterable[str]) -> str:
    """Return paragraphs that stand out."""
    return "".join(paragraph(text, "note") for text in texts)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a table of plain values."""
    return html_table(([*map(cell, row)] for row in rows), headings)


def cell(value: object) -> str:
    """Spell a plain value."""
    if isinstance(value, float):
        return "undefined" if math.isnan(value) else f"{value:.6g}"
    return f"{value:,}" if type(value) is int else "" if value is None else str(value)


def percent(share: float | None) -> str:
    """Spell a share so that a small one is not taken for none, nor a large one for all."""
    if share is None or share in (0, 1):
        return "" if share is None else f"{share:.0%}"
    return "<0.1%" if share < 0.0005 else ">99.9%" if share > 0.9995 else f"{share:.1%}"


def bars(values: Mapping[str, float], unit: str) -> str:
    """Return a bar for each name, the first on top."""
    return signed_bars([((name,), value) for name, value in values.items()], ("", unit))


def signed_bars(rows: Sequence[tuple[Sequence[str], float]], headings: Sequence[str]) -> str:
    """Return a table in which each row's cells are followed by its value, and by a bar from 0."""
    finite = [0.0, *(value for _, value in rows if math.isfinite(value))]
    low, span = min(finite), max(finite) - min(finite) or 1

    def line(cells: Sequence[str], value: float) -> str:
        size = value if math.isfinite(value) else 0
        place = f"margin-left:{(min(size, 0) - low) / span:.1%};width:{abs(size) / span:.1%}"
        bar = f'<div class="{"down" if size < 0 else "up"}" style="{place}"></div>'
        texts = "".join(f"<td>{escape(text)}</td>" for text in cells)
        return f'<tr>{texts}<td class="value">{value:.3g}</td><td class="bar">{bar}</td></tr>\n'

    *names, unit = map(escape, headings)
    head = "".join(f"<th>{name}</th>" for name in names) + f'<th colspan="2">{unit}</th>'
    return f'<table class="bars"><tr>{head}</tr>\n{"".join(line(*row) for row in rows)}</table>'


def side_by_side(figures: Iterable[tuple[str, str]]) -> str:
    """Return (caption, markup) pairs in as many columns as fit."""
    inner = "".join(
        f"<figure><figcaption>{escape(caption)}</figcaption>{markup}</figure>"
        for caption, markup in figures
    )
    return f'<div class="figures">{inner}</div>'
