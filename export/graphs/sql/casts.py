"""`CAST` and `TRY_CAST`, and joining text."""

from dataclasses import replace
from functools import reduce

import numpy as np

from treemill.export.graphs.inputs import MICROSECONDS_A_DAY
from treemill.export.graphs.sql.iso_times import parsed_time
from treemill.export.graphs.sql.terms import (
    NEVER,
    Sort,
    Term,
    Untranslatable,
    as_float,
    in_utc,
    time_constant,
)
from treemill.export.graphs.sql.times import midnight
from treemill.export.graphs.tensors import Tensor, apply, constant, unless, where

_BITS = {"INT": 32, "BIGINT": 64}
# A runtime reads the start of any text as a number, so these say what Polars accepts.
_WHOLE = r"[+-]?0*[0-9]{1,19}"
_REAL = r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|(?i:inf|infinity|nan))"


def cast(term: Term, target: str, *, is_strict: bool) -> Term:
    """Convert to the SQL type `target`. What does not convert fails the run, or becomes null."""
    result, is_lost = _converted(term, target)
    if is_lost is NEVER or not is_strict:
        return replace(result, null=result.null | is_lost)
    problem = f"a value does not survive an expression's CAST to {target}"
    zeros = unless(is_lost & ~term.null, problem, constant(0))
    return replace(
        result, values=result.values + (zeros.cast(np.float64) if target == "DOUBLE" else zeros)
    )


def _converted(term: Term, target: str) -> tuple[Term, Tensor]:
    """Return the converted values, and where they are of no use."""
    if target in _BITS:
        return _to_integer(term, _BITS[target])
    if target == "DOUBLE" and term.sort == "text":
        values, is_lost = _parsed(term, _REAL, np.float64)
        return Term("float", values, term.null), is_lost
    if target == "DOUBLE":
        return as_float(term), NEVER
    if target in ("TEXT", "VARCHAR", "CHAR"):
        return as_text(term), NEVER
    if target == "BOOLEAN":
        return Term("boolean", ~as_float(term).values.equals(0.0), term.null), NEVER
    if target not in ("DATE", "TIMESTAMP", "DATETIME"):
        raise Untranslatable(f"a cast to {target}")
    sort: Sort = "date" if target == "DATE" else "time"
    if term.sort != "text":
        return midnight(term) if sort == "date" else replace(in_utc(term), sort=sort), NEVER
    return (time_constant(term, sort), NEVER) if term.values.is_scalar else parsed_time(term, sort)


def _to_integer(term: Term, bits: int) -> tuple[Term, Tensor]:
    values, is_lost = term.values, NEVER
    if term.sort == "text":
        values, is_lost = _parsed(term, _WHOLE, np.int64)
    elif term.sort == "float":
        is_lost = (values < -(2.0**63)) | ~(values < 2.0**63)
        values = where(is_lost, 0.0, values).cast(np.int64)
    elif term.sort == "decimal":
        values = values / 10**term.scale
    elif term.sort == "date":
        values = values // MICROSECONDS_A_DAY
    elif term.sort == "boolean":
        values = values.cast(np.int64)
    if bits < 64:
        is_lost = is_lost | (values < -(2 ** (bits - 1))) | (values > 2 ** (bits - 1) - 1)
    return Term("integer", values, term.null, bits=bits), is_lost


def _parsed(term: Term, pattern: str, dtype: type) -> tuple[Tensor, Tensor]:
    fits = apply("RegexFullMatch", term.values, pattern=pattern)
    return where(fits, term.values, "0").cast(dtype), ~fits


def as_text(term: Term) -> Term:
    """Spell a value as Polars does."""
    if term.sort == "text":
        return term
    if term.sort == "boolean":
        return Term("text", where(term.values, "true", "false"), term.null)
    if term.sort not in ("integer", "null"):
        raise Untranslatable(f"{term.sort} values as text")
    return Term("text", term.values.cast(object), term.null)


def joined(left: Term, right: Term) -> Term:
    """Return `left || right`, which is null if either is."""
    values = _concatenated(as_text(left).values, as_text(right).values)
    return Term("text", values, left.null | right.null)


def joined_with(separator: Term, *terms: Term) -> Term:
    """Return `CONCAT_WS(separator, ...)`, which passes over nulls."""
    text, is_first = constant(""), constant(True)
    for term in map(as_text, terms):
        longer = _concatenated(text, where(is_first, "", separator.values), term.values)
        text, is_first = where(term.null, text, longer), is_first & term.null
    return Term("text", text)


def _concatenated(*texts: Tensor) -> Tensor:
    return reduce(lambda first, second: apply("StringConcat", first, second), texts)
