"""Finding the blocks in which a filter can keep no row, from their hive keys and statistics.

A condition is taken apart at its ANDs and ORs. Polars itself then judges each comparison, on a
block's key or on the one extreme that is likeliest to pass. All else may be true anywhere.
"""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treemill.errors import TreemillError
from treemill.ingest.dataset.expression_text import tokens_of, unquoted
from treemill.ingest.dataset.expressions import evaluate
from treemill.ingest.schema import Derived
from treemill.ingest.sources.source import Extremes, Source
from treemill.ingest.tables.arrow_types import family

_CONSTANT = r"(?:-? ?[\d.]+|(?:date |timestamp )?'')"
"""Text goes by as '' here, and the column as @."""
_COMPARISON = re.compile(rf"@ (<=?|>=?|==?) {_CONSTANT}|{_CONSTANT} (<=?|>=?|==?) @")
_BETWEEN = re.compile(rf"@ between {_CONSTANT} and {_CONSTANT}")
_AMONG = re.compile(rf"@ in \( {_CONSTANT}( , {_CONSTANT}){{0,63}} \)")
_FITTING = {
    "number": re.compile(r"[^']*"),
    "text": re.compile(r"(?!.*(date|timestamp))\D*"),
    "time": re.compile(r"\D*"),
}
_NOTHING = re.compile("")
_OPENERS, _CLOSERS = {"(", "[", "case"}, {")", "]", "end"}

Tokens = Sequence[re.Match[str]]
Flags = NDArray[np.bool_]


def possible_rows(
    source: Source, conditions: Sequence[tuple[Derived, Collection[str]]]
) -> list[range]:
    """Return the runs of rows that may meet all the conditions.

    Each comes with the columns that it does not read as the source has them.
    """
    if not conditions or len(source.boundaries) <= 2:
        return [range(source.rows)]
    edges = np.array(source.boundaries)
    blocks = np.flatnonzero(np.diff(edges))
    # Statistics are in the files, so the keys first rule out all that they can.
    for reads_files in (False, True):
        for condition, changed in conditions:
            judge = _Judge(source, condition, changed, blocks, reads_files)
            blocks = blocks[judge.possible(tokens_of(condition.expression))]
    starts, stops = edges[blocks], edges[blocks + 1]
    firsts, lasts = np.setdiff1d(starts, stops), np.setdiff1d(stops, starts)
    return list(map(range, firsts.tolist(), lasts.tolist()))


class _Judge:
    """Says in which of some blocks the parts of one condition may be true."""

    def __init__(
        self,
        source: Source,
        condition: Derived,
        changed: Collection[str],
        blocks: NDArray[np.int64],
        reads_files: bool,
    ) -> None:
        self._source, self._changed, self._blocks = source, changed, blocks
        self._types, self._reads_files = dict(condition.inputs), reads_files
        self._extremes: dict[str, Extremes] = {}

    def possible(self, tokens: Tokens) -> Flags:
        if len(self._blocks):
            for word, joined in (("or", np.any), ("and", np.all)):
                if len(clauses := _clauses(tokens, word)) > 1:
                    return np.asarray(joined(list(map(self.possible, clauses)), axis=0))
            if _is_enclosed(tokens):
                return self.possible(tokens[1:-1])
            try:
                if (flags := self._clause(tokens)) is not None:
                    return flags
            except TreemillError:
                pass  # If it fails on rows that are read too, it is told there.
        return np.ones(len(self._blocks), bool)

    def _clause(self, tokens: Tokens) -> Flags | None:
        names = {unquoted(token[0]) for token in tokens}.intersection(self._types)
        if not names or not names.isdisjoint(self._changed):
            return None
        keys = {name: self._source.block_values(name) for name in names}
        if all(values is not None for values in keys.values()):
            own = {name: v.take(self._blocks) for name, v in keys.items() if v is not None}
            return self._holds(_text(tokens), own)
        if len(names) > 1 or not self._reads_files:
            return None
        (name,) = names
        shape, kind = _shape(tokens, name), family(self._source.types[name])
        # Beside another kind of constant, a column might be converted in a way that keeps no order.
        if not _FITTING.get(kind, _NOTHING).fullmatch(shape):
            return None
        if found := _COMPARISON.fullmatch(shape):
            at = 1 if found[1] else len(tokens) - 2
            column, constant = (tokens[0], tokens[2:]) if found[1] else (tokens[-1], tokens[:-2])
            sign = tokens[at][0] if found[1] else tokens[at][0].translate({60: ">", 62: "<"})
            return self._compare(column[0], sign, constant)
        if _BETWEEN.fullmatch(shape):
            low, high = _clauses(tokens[2:], "and")
            return self._compare(tokens[0][0], ">=", low) & self._compare(tokens[0][0], "<=", high)
        if _AMONG.fullmatch(shape):
            each = [self._compare(tokens[0][0], "=", own) for own in _clauses(tokens[3:-1], ",")]
            return np.asarray(np.any(each, axis=0))
        return None

    def _compare(self, column: str, sign: str, constant: Tokens) -> Flags:
        if sign[0] == "=":
            return self._compare(column, "<=", constant) & self._compare(column, ">=", constant)
        name = unquoted(column)
        if name not in self._extremes:
            self._extremes[name] = self._source.block_extremes(name, self._blocks.tolist())
        likeliest = self._extremes[name][sign[0] == ">"]
        return self._holds(f"COALESCE({column} {sign} {_text(constant)}, TRUE)", {name: likeliest})

    def _holds(self, expression: str, columns: dict[str, pa.Array]) -> Flags:
        inputs = tuple((name, self._types[name]) for name in columns)
        values = evaluate(Derived("", expression, inputs), columns, len(self._blocks))
        if values.type != pa.bool_():
            return np.ones(len(values), bool)
        return np.asarray(values.fill_null(False))


def _clauses(tokens: Tokens, word: str) -> list[Tokens]:
    """Split at a word, except within brackets, within CASE and at the AND of a BETWEEN."""
    cuts, depth, betweens = [-1], 0, 0
    for place, token in enumerate(tokens):
        own = token[0].lower()
        depth += (own in _OPENERS) - (own in _CLOSERS)
        # These two do not bind as in standard SQL: IS DISTINCT FROM takes all that follows it.
        if depth < 0 or (depth == 0 and own in ("xor", "distinct")):
            return [tokens]
        if depth == 0 and own == "and" and betweens:
            betweens -= 1
        elif depth == 0:
            betweens += own == "between"
            cuts += [place] * (own == word)
    return [tokens[a + 1 : b] for a, b in pairwise([*cuts, len(tokens)])]


def _is_enclosed(tokens: Tokens) -> bool:
    depths = np.cumsum([(token[0] == "(") - (token[0] == ")") for token in tokens])
    return len(tokens) > 2 and bool(depths[:-1].all())


def _text(tokens: Tokens) -> str:
    return tokens[0].string[tokens[0].start() : tokens[-1].end()]


def _shape(tokens: Tokens, name: str) -> str:
    words = ("''" if t[0][0] == "'" else "@" if unquoted(t[0]) == name else t[0] for t in tokens)
    return " ".join(words).lower().replace(" . ", ".")
