"""A typed column of values with nulls, and bringing several to one type."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias

import numpy as np

from treemill.export.graphs.tensors import Tensor, constant, unless, where

Sort: TypeAlias = Literal[
    "null", "boolean", "integer", "decimal", "float", "text", "date", "time", "duration"
]
NEVER = constant(False)
_NUMBERS: tuple[Sort, ...] = ("boolean", "integer", "decimal", "float")
_BLANKS: dict[Sort, bool | float | str] = {"boolean": False, "float": 0.0, "text": ""}
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{1,6})?)?")
_MOST_SCALE = 18


class Untranslatable(Exception):
    """ONNX cannot give what Polars does; the argument names the part at fault."""


@dataclass(frozen=True)
class Term:
    """The value of an expression in each row."""

    sort: Sort
    values: Tensor
    """Bool, float64 or text; and otherwise int64, with times and durations in microseconds."""
    null: Tensor = NEVER
    """Where this is true, `values` holds anything."""
    bits: int = 64
    """The width at which an integer wraps around."""
    scale: int = 0
    """A decimal's `values` count units of 10 ** -scale."""
    zone: str = "UTC"

    @property
    def is_constant(self) -> bool:
        """Whether it is the same in every row."""
        return self.values.is_scalar and self.null.is_scalar

    @property
    def known(self) -> Any:
        """The `values` of a constant as it was written, and None for any other term."""
        return self.values.known if self.null is NEVER else None


def whole_number(value: int) -> Term:
    """Return an integer constant, as narrow as Polars makes it."""
    if not -(2**63) <= value < 2**63:
        raise Untranslatable(f"the number {value}, which exceeds 64 bits")
    return Term("integer", constant(value), bits=32 if -(2**31) <= value < 2**31 else 64)


def time_constant(term: Term, sort: Sort) -> Term:
    """Return a text constant in ISO form as a date or a time."""
    text = term.known
    if text is None or not _ISO_TIME.fullmatch(text) or (sort == "date" and ":" in text):
        raise Untranslatable(f"text as a {sort}, other than a constant such as '2026-01-31'")
    try:
        since = datetime.fromisoformat(text) - datetime(1970, 1, 1)
    except ValueError as error:
        raise Untranslatable(f"the impossible {sort} {text!r}") from error
    return Term(sort, constant(since // timedelta(microseconds=1)))


def in_utc(term: Term) -> Term:
    """Return a date or a time whose calendar is UTC's. A graph holds no table of zones."""
    if term.sort not in ("date", "time"):
        raise Untranslatable(f"{term.sort} values as times")
    if term.zone not in ("UTC", "Etc/UTC", "+00:00"):
        raise Untranslatable(f"the calendar of the time zone {term.zone}")
    return term


def as_float(term: Term) -> Term:
    """Return any number as float64."""
    if term.sort == "float":
        return term
    if term.sort not in ("null", *_NUMBERS):
        raise Untranslatable(f"{term.sort} values as numbers")
    values = term.values.cast(np.float64)
    return Term("float", values / float(10**term.scale) if term.scale else values, term.null)


def as_decimal(term: Term, scale: int) -> Term:
    """Return an integer or a decimal with at least as many places as it has."""
    if scale > _MOST_SCALE:
        raise Untranslatable(f"decimals of more than {_MOST_SCALE} places")
    values = term.values
    if factor := 10 ** (scale - term.scale) if scale > term.scale else 0:
        values = within_range(values * factor, values.cast(np.float64) * float(factor), term.null)
    return Term("decimal", values, term.null, scale=scale)


def within_range(digits: Tensor, estimate: Tensor, null: Tensor) -> Tensor:
    """Return a decimal's digits, failing where they wrapped around. Polars has room for 38."""
    problem = "a decimal in an expression has more than 18 digits"
    return unless(~null & (abs(estimate) > 9.2e18), problem, digits)


def unified(terms: Sequence[Term]) -> list[Term]:
    """Return the terms in the one type to which Polars brings them."""
    sorts = {term.sort for term in terms} - {"null"}
    if sorts & {"date", "time"} and sorts <= {"date", "time", "text"}:
        sort: Sort = "time" if "time" in sorts else "date"
        terms = [time_constant(own, sort) if own.sort == "text" else own for own in terms]
        if len({own.zone for own in terms}) > 1:
            terms = [own if own.sort == "null" else in_utc(own) for own in terms]
    elif sorts and sorts <= set(_NUMBERS):
        sort = max(sorts, key=_NUMBERS.index)
    elif len(sorts) > 1:
        raise Untranslatable(f"a mixture of {' and '.join(sorted(sorts))} values")
    else:
        sort = next(iter(sorts), "null")
    bits = max((own.bits for own in terms if own.sort == "integer"), default=64)
    scale = max(own.scale for own in terms)
    return [_as_sort(own, sort, bits, scale) for own in terms]


def _as_sort(term: Term, sort: Sort, bits: int, scale: int) -> Term:
    if term.sort == "null":
        term = Term(sort, constant(_BLANKS.get(sort, 0)), term.null)
    if sort == "float":
        return as_float(term)
    if term.sort == "boolean" != sort:
        term = Term("integer", term.values.cast(np.int64), term.null)
    return as_decimal(term, scale) if sort == "decimal" else replace(term, sort=sort, bits=bits)


def chosen(condition: Tensor, first: Term, second: Term) -> Term:
    """Return `first` where `condition` holds, and otherwise `second`. They have one type."""

    def flags(one: Tensor, other: Tensor) -> Tensor:
        return NEVER if one is other is NEVER else (condition & one) | (~condition & other)

    values = (
        flags(first.values, second.values)
        if first.sort == "boolean"
        else where(condition, first.values, second.values)
    )
    return replace(first, values=values, null=flags(first.null, second.null))
