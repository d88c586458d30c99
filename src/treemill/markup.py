"""HTML for notebooks and the report, in which all that a user wrote stays text."""

import json
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

_MOST_LISTED = 6


def html_table(rows: Iterable[Sequence[str]], headings: Sequence[str] = ()) -> str:
    """Return a table of plain text."""

    def line(tag: str, cells: Sequence[str]) -> str:
        start = f'<{tag} style="text-align:left">'  # Notebooks align to the right.
        return "<tr>" + "".join(f"{start}{escape(cell)}</{tag}>" for cell in cells) + "</tr>\n"

    lines = [line("th", headings)] * bool(headings) + [line("td", row) for row in rows]
    # The classes keep a notebook from typesetting what lies between two dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore">\n{"".join(lines)}</table>'


def literal(value: Any) -> str:
    """Write a plain value so that its type and its ends show."""
    return json.dumps(value, ensure_ascii=False)


def first_few(values: Sequence[Any]) -> str:
    """List the first plain values, and count the rest."""
    more = f" and {len(values) - _MOST_LISTED:,} more" * (len(values) > _MOST_LISTED)
    return ", ".join(map(literal, values[:_MOST_LISTED])) + more
