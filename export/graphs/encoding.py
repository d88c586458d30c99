"""Columns as the float32 matrix that `model.encode` gives."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treemill.errors import ExportError
from treemill.export.graphs.columns import GraphColumns
from treemill.export.graphs.inputs import MICROSECONDS_A_SECOND, UNSIGNED, InputForm
from treemill.export.graphs.sql.terms import Term, as_float
from treemill.export.graphs.tensors import (
    Tensor,
    apply,
    as_column,
    constant,
    for_each_row,
    position_in,
    where,
)
from treemill.ingest.encoding.statistics import Statistic
from treemill.ingest.schema import Category, Feature
from treemill.ingest.tables.arrow_types import LEAST_INEXACT
from treemill.train.model.model import Model

_MISSING = constant(np.float32("nan"))


def encoded_rows(model: Model, columns: GraphColumns) -> Tensor:
    """Return the matrix of the features and then of the statistics."""
    derived = {column.name for column in model.schema.derived}
    rows, codes, blocks = columns.rows, {}, []
    for holder, group in groupby(enumerate(model.schema.features), _list_of_numbers):
        run = dict(group)
        if holder is not None:  # A few operations serve a whole embedding.
            first, *_ = features = list(run.values())
            blocks.append(_floats(first, columns.items_term(features), columns.forms[first.name]))
            continue
        for position, feature in run.items():
            term = columns.terms[feature.name]
            form = None if feature.name in derived else columns.forms[feature.name]
            if feature.kind == "category":
                codes[position] = for_each_row(_codes(feature, term, form), rows)
                vector = where(codes[position] < 0, _MISSING, codes[position].cast(np.float32))
            else:
                vector = for_each_row(_floats(feature, term, form), rows)
            blocks.append(as_column(vector))
    tables = (_statistic(own, [codes[at] for at in own.sources]) for own in model.statistics)
    return apply("Concat", *blocks, *tables, axis=1)


def _list_of_numbers(numbered: tuple[int, Feature]) -> str | None:
    """Return the name of the list that a feature is an item of, if it is a plain number there."""
    _, feature = numbered
    place, is_number = feature.place, feature.kind == "number" and feature.dtype != "null"
    return place.holder if place and place.item is not None and is_number else None


def _floats(feature: Feature, term: Term, form: InputForm | None) -> Tensor:
    if feature.dtype == "null":
        return _MISSING
    values = term.values
    if term.sort in ("date", "time", "duration"):
        ticks = values - feature.origin * MICROSECONDS_A_SECOND
        values = ticks.cast(np.float64) / float(MICROSECONDS_A_SECOND)
    elif term.sort == "decimal":
        values = as_float(term).values
    floats = values.cast(np.float32)
    return floats if form and term.sort == "float" else where(term.null, _MISSING, floats)


def _codes(feature: Feature, term: Term, form: InputForm | None) -> Tensor:
    """Return each row's position among the categories, or -1."""
    if not feature.categories or feature.dtype == "null":
        return constant(-1)
    if form and str(form.null) in map(str, feature.categories):
        raise ExportError(
            f"ONNX cannot carry the column {feature.name!r}, whose category {form.null!r} is what "
            "stands for a null there. Replace that value and train again, or leave this format out."
        )
    keys, values = _keys(feature, term, form)
    codes = position_in(keys, values, absent=-1)
    return codes if form and term.sort == "text" else where(term.null, -1, codes)


def _keys(feature: Feature, term: Term, form: InputForm | None) -> tuple[NDArray[Any], Tensor]:
    """Return the categories and the values in one type, in which they match as in `predict`."""
    categories: Sequence[Category] = feature.categories
    if term.sort == "text":
        return np.array(list(map(str, categories)), object), term.values
    low = 0 if form is UNSIGNED else -(2**63)
    if term.sort in ("integer", "boolean") and all(_is_within(own, low) for own in categories):
        wrapped = np.array([int(own) % 2**64 for own in categories], np.uint64).view(np.int64)
        return wrapped, term.values.cast(np.int64)
    largest = max(abs(float(own)) for own in categories)
    if any(float(own) != own for own in categories) or (
        term.sort != "float" and largest >= LEAST_INEXACT
    ):
        raise ExportError(
            f"ONNX cannot carry the column {feature.name!r}, which mixes fractions with ids too "
            "long for float64. Store it as integers or as text, or leave this format out."
        )
    values = as_float(term).values
    # Whole numbers match exactly, and others as float32.
    narrowed = values.cast(np.float32).cast(np.float64)
    return np.array(categories, np.float64), where(
        apply("Floor", values) < values, narrowed, values
    )


def _is_within(category: Category, low: int) -> bool:
    return not isinstance(category, str) and low <= category < low + 2**64 and category % 1 == 0


def _statistic(statistic: Statistic, codes: Sequence[Tensor]) -> Tensor:
    line = codes[0] + 1
    if len(codes) == 2:
        pairs = line * 2**32 + (codes[1] + 1)
        line = position_in(statistic.keys, pairs, absent=len(statistic.keys))
    return apply("Gather", constant(statistic.values), line)
