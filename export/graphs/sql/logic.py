"""Comparisons and choices, in SQL's logic of true, false and null."""

from dataclasses import replace
from functools import reduce

import numpy as np

from treemill.export.graphs.sql.terms import Term, Untranslatable, chosen, unified
from treemill.export.graphs.tensors import Tensor, apply


def is_true(term: Term) -> Tensor:
    """Say where a condition is true, and neither false nor null."""
    return _condition(term).values & ~term.null


def negation(term: Term) -> Term:
    """Return `NOT term`."""
    return Term("boolean", ~_condition(term).values, term.null)


def either(left: Term, right: Term) -> Term:
    """Return `left OR right`, which one true side decides."""
    holds = is_true(left) | is_true(right)
    return Term("boolean", holds, ~holds & (left.null | right.null))


def both(left: Term, right: Term) -> Term:
    """Return `left AND right`, which one false side decides."""
    return negation(either(negation(left), negation(right)))


def equal(left: Term, right: Term) -> Term:
    """Return `left = right`. In Polars NaN equals itself."""
    a, b = unified([left, right])
    same = a.values.equals(b.values)
    if a.sort == "float":
        same = same | (_is_nan(a) & _is_nan(b))
    return Term("boolean", same, a.null | b.null)


def less(left: Term, right: Term) -> Term:
    """Return `left < right`. In Polars NaN is above every number."""
    a, b = unified([left, right])
    if a.sort == "text":
        raise Untranslatable("the alphabetical order of text")
    if a.sort == "boolean":
        below = a.values.cast(np.int64) < b.values.cast(np.int64)
    elif a.sort == "float":
        below = (a.values < b.values) | (~_is_nan(a) & _is_nan(b))
    else:
        below = a.values < b.values
    return Term("boolean", below, a.null | b.null)


def not_distinct(left: Term, right: Term) -> Term:
    """Return `left IS NOT DISTINCT FROM right`, for which two nulls are equal."""
    return Term("boolean", is_true(equal(left, right)) | (left.null & right.null))


def null_if(term: Term, other: Term) -> Term:
    """Return `NULLIF(term, other)`."""
    return replace(term, null=term.null | is_true(equal(term, other)))


def coalesced(*terms: Term) -> Term:
    """Return the first of `terms` that is not null."""
    return reduce(lambda first, later: chosen(first.null, later, first), unified(terms))


def extreme(*terms: Term, is_greatest: bool) -> Term:
    """Return the greatest or the least of `terms`, passing over nulls and then over NaN."""

    def better(best: Term, other: Term) -> Term:
        wins = (less(best, other) if is_greatest else less(other, best)).values
        if best.sort == "float":
            wins = (wins & ~_is_nan(other)) | _is_nan(best)
        return chosen(best.null | (~other.null & wins), other, best)

    return reduce(better, unified(terms))


def _is_nan(term: Term) -> Tensor:
    return apply("IsNaN", term.values)


def _condition(term: Term) -> Term:
    if term.sort == "null":
        return Term("boolean", term.null, term.null)
    if term.sort != "boolean":
        raise Untranslatable(f"{term.sort} values as conditions")
    return term
