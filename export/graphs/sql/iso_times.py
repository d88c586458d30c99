"""Dates and times from ISO text."""

import numpy as np

from treemill.export.graphs.inputs import MICROSECONDS_A_DAY, MICROSECONDS_A_SECOND
from treemill.export.graphs.sql.terms import Sort, Term
from treemill.export.graphs.sql.times import day_number
from treemill.export.graphs.tensors import Tensor, apply, constant, unless, where

_DATE = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_TIME = rf"{_DATE}([T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{{1,9}})?)?)?"
_LIKE_A_TIME = r"(?s).*(\d[-/.]\d+[-/.]\d|\d{8}.).*"


def parsed_time(term: Term, sort: Sort) -> tuple[Term, Tensor]:
    """Return text as dates or times, and where it is none.

    Polars also guesses at other forms. Those fail the run.
    """
    is_iso = _matches(term.values, _TIME)
    text = where(is_iso, term.values, "1970-01-01")
    before_t, after_t = _cut(text, "T", "")
    date, after_space = _cut(before_t, " ", "")
    year, rest = _cut(date, "-", "")
    month, day = (own.cast(np.int64) for own in _cut(rest, "-", ""))
    days = day_number(year.cast(np.int64), month, day)
    is_lost = ~is_iso | ~(days < day_number(year.cast(np.int64), month + 1, constant(1)))
    values = days * MICROSECONDS_A_DAY
    if sort == "date":
        is_lost = is_lost | ~_matches(text, _DATE)
    else:
        clock = apply("StringConcat", after_t, after_space)
        values = values + _since_midnight(where(clock.equals(""), "0", clock))
    is_unclear = ~term.null & ~is_iso & _matches(term.values, _LIKE_A_TIME)
    problem = "an expression casts a time that is not written as 2026-01-31 or 2026-01-31 23:59:00"
    return Term(sort, unless(is_unclear, problem, values), term.null), is_lost & ~is_unclear


def _since_midnight(clock: Tensor) -> Tensor:
    hour, rest = _cut(clock, ":", "0")
    minute, rest = _cut(rest, ":", "0")
    second, places = _cut(rest, ".", "0")
    seconds = (hour.cast(np.int64) * 60 + minute.cast(np.int64)) * 60 + second.cast(np.int64)
    fraction = apply("StringConcat", "0.", places).cast(np.float64)
    nanoseconds = apply("Round", fraction * 1e9).cast(np.int64)
    return seconds * MICROSECONDS_A_SECOND + nanoseconds / 1000


def _matches(text: Tensor, pattern: str) -> Tensor:
    return apply("RegexFullMatch", text, pattern=pattern)


def _cut(text: Tensor, mark: str, otherwise: str) -> tuple[Tensor, Tensor]:
    """Return what precedes the first `mark`, and what follows it or else `otherwise`."""
    # A split is as wide as its longest row, so one more row makes sure of both columns.
    padded = apply("Concat", constant(np.array([f"0{mark}0"], object)), text, axis=0)
    parts = apply("StringSplit", padded, delimiter=mark, maxsplit=1)
    rows = apply("Slice", parts, constant([1]), constant([2**62]))
    head, tail = (apply("Gather", rows, column, axis=1) for column in (0, 1))
    return head, where(tail.equals(""), otherwise, tail)
