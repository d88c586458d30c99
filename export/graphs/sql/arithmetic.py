"""Sums, products, quotients and rounding of integers, decimals and floats."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from treemill.export.graphs.sql.terms import (
    Term,
    Untranslatable,
    as_decimal,
    as_float,
    unified,
    whole_number,
    within_range,
)
from treemill.export.graphs.tensors import Tensor, apply, unless, where

Operator = Callable[[Any, Any], Any]
_QUOTIENT_PLACES, _MOST_QUOTIENT_PLACES = 6, 12


def combined(combine: Operator, left: Term, right: Term) -> Term:
    """Return a sum, a difference or a product."""
    null = left.null | right.null
    if combine is operator.sub and {left.sort, right.sort} <= {"date", "time"}:
        return Term("duration", left.values - right.values, null)
    a, b = _numbers(left, right)
    if a.sort == "integer" and a.known is not None and b.known is not None:
        return whole_number(combine(a.known, b.known))
    if a.sort != "decimal":
        return _wrapped(replace(a, values=combine(a.values, b.values), null=null))
    if combine is operator.mul:
        a, b = as_decimal(left, left.scale), as_decimal(right, right.scale)
    estimate = combine(a.values.cast(np.float64), b.values.cast(np.float64))
    digits = within_range(combine(a.values, b.values), estimate, null)
    scale = a.scale + b.scale if combine is operator.mul else a.scale
    return as_decimal(Term("decimal", digits, null, scale=scale), scale)


def divided(left: Term, right: Term) -> Term:
    """Return `left / right`, which is a float unless a decimal and no float takes part."""
    null = left.null | right.null
    if _numbers(left, right)[0].sort == "decimal":
        return _decimal_quotient(left, right)
    a, b = as_float(left).values, as_float(right).values
    # Polars multiplies a column by a constant's reciprocal, which rounds differently.
    is_by_constant = right.is_constant and not left.is_constant
    # onnxruntime would turn (1 / b) * c into c / b, which does too.
    is_reciprocal = left.known == 10**left.scale
    quotient = a * apply("Reciprocal", b) if is_by_constant or is_reciprocal else a / b
    return Term("float", quotient, null)


def whole_quotient(left: Term, right: Term) -> Term:
    """Return `left // right` of integers, which rounds towards zero and is null by zero."""
    a, b = _numbers(left, right)
    if a.sort != "integer":
        raise Untranslatable(f"// of {a.sort} values")
    null = a.null | b.null | b.values.equals(0)
    return _wrapped(replace(a, values=_truncated(a.values, b.values), null=null))


def remainder(left: Term, right: Term) -> Term:
    """Return `left % right`, which has the sign of `left`."""
    a, b = _numbers(left, right)
    null = a.null | b.null
    if a.sort == "float":
        return Term("float", apply("Mod", a.values, b.values, fmod=1), null)
    values = a.values - _truncated(a.values, b.values) * b.values
    if a.sort == "decimal":
        return replace(a, values=_unless_by_zero(b.values, null, values), null=null)
    return replace(a, values=values, null=null | b.values.equals(0))


def negated(term: Term) -> Term:
    """Return `-term`."""
    if _number(term).sort == "integer" and term.known is not None:
        return whole_number(-term.known)
    return _wrapped(replace(term, values=-term.values))


def absolute(term: Term) -> Term:
    """Return `ABS(term)`."""
    return _wrapped(replace(term, values=abs(_number(term).values)))


def square_root(term: Term) -> Term:
    """Return `SQRT(term)`. Unlike a logarithm, it has the same bits in every library."""
    return Term("float", apply("Sqrt", as_float(term).values), term.null)


def to_whole(op: str, term: Term) -> Term:
    """Return the 'Floor' or the 'Ceil' of a number, in its own type."""
    if _number(term).sort == "float":
        return replace(term, values=apply(op, term.values))
    unit, values = 10**term.scale, term.values
    return replace(
        term, values=values - values % unit if op == "Floor" else values + -values % unit
    )


def rounded(term: Term, places: Term | None = None) -> Term:
    """Return `ROUND(term, places)`. Halves go to even in a float, and from zero in a decimal."""
    count = 0 if places is None else places.known
    if not isinstance(count, int) or not 0 <= count <= 22:
        raise Untranslatable("ROUND to other than a constant of 0 to 22 places")
    if _number(term).sort == "float":
        unit = float(10**count)
        values = apply("Round", term.values * unit) / unit
        return replace(term, values=where(abs(values) < np.inf, values, term.values))
    step = 10 ** max(term.scale - count, 0)
    sizes = (abs(term.values) + step // 2) / step * step
    return replace(term, values=where(term.values < 0, -sizes, sizes))


def _nearest_quotient(a: Tensor, b: Tensor) -> Tensor:
    """Return the integer nearest to `a / b`, with halves going to even."""
    quotient = _truncated(a, b)
    rest = abs(a - quotient * b)
    beyond = rest - (abs(b) - rest)
    goes_on = (beyond > 0) | (beyond.equals(0) & (quotient % 2).equals(1))
    return quotient + where(goes_on, where(apply("Xor", a < 0, b < 0), -1, 1), 0)


def _decimal_quotient(left: Term, right: Term) -> Term:
    null, a, b = left.null | right.null, left.values, right.values
    scale = max(left.scale, min(left.scale + _QUOTIENT_PLACES, _MOST_QUOTIENT_PLACES))
    shift = scale - left.scale + right.scale
    # As in long division, so that only the result has to fit. Shifted, the first part is even.
    whole = _truncated(a, b) / 2 * 2
    first, rest = (as_decimal(Term("integer", v, null), shift) for v in (whole, a - whole * b))
    digits = first.values + _nearest_quotient(rest.values, b)
    return Term("decimal", _unless_by_zero(b, null, digits), null, scale=scale)


def _unless_by_zero(divisor: Tensor, null: Tensor, values: Tensor) -> Tensor:
    return unless(~null & divisor.equals(0), "an expression divides a decimal by zero", values)


def _truncated(a: Tensor, b: Tensor) -> Tensor:
    # A processor traps on a zero divisor, and on the least integer by -1, in null rows too.
    return where(b.equals(-1), -a, a / where(b.equals(0) | b.equals(-1), 1, b))


def _wrapped(term: Term) -> Term:
    if term.sort == "integer" and term.bits == 32:
        return replace(term, values=(term.values + 2**31) % 2**32 - 2**31)
    return term


def _number(term: Term) -> Term:
    if term.sort not in ("integer", "decimal", "float"):
        raise Untranslatable(f"arithmetic on {term.sort} values")
    return term


def _numbers(left: Term, right: Term) -> tuple[Term, Term]:
    a, b = unified([left, right])
    return _number(a), b
