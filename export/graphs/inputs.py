"""The raw columns that a graph takes: each one's type, and the value that stands for a null."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treemill.errors import ExportError
from treemill.ingest.schema import Feature, Schema

OUTPUT = "prediction"
NULL_TEXT = "__null__"
NULL_INTEGER = -(2**63)
MICROSECONDS_A_SECOND = 10**6
MICROSECONDS_A_DAY = 86_400 * MICROSECONDS_A_SECOND
_INT64_DIGITS = 18


@dataclass(frozen=True)
class InputForm:
    """How one sort of column is given to a graph."""

    meaning: str
    dtype: type
    null: Any
    arrow: pa.DataType
    """A type in which `predict` reads the same values."""

    def tensor(self, column: pa.Array) -> NDArray[Any]:
        """Return a column of the type `arrow` as the graph takes it."""
        if self is SECONDS:
            column = column.cast(pa.int64())
            return np.asarray(column.to_numpy(zero_copy_only=False) / 1e9)
        if self is DATE:
            column = column.cast(TIME.arrow)
        plain = pa.string() if self.dtype is object else pa.from_numpy_dtype(self.dtype)
        filled = column.cast(plain).fill_null(pa.scalar(self.null, plain))
        return np.asarray(filled.to_numpy(zero_copy_only=False), self.dtype)


NUMBER = InputForm("a number", np.float64, math.nan, pa.float64())
INTEGER = InputForm("a whole number", np.int64, NULL_INTEGER, pa.int64())
UNSIGNED = InputForm("a whole number from 0", np.uint64, 2**64 - 1, pa.uint64())
BOOLEAN = InputForm("0 for false or 1 for true", np.int64, NULL_INTEGER, pa.bool_())
TEXT = InputForm("UTF-8 text", object, NULL_TEXT, pa.large_string())
DIGITS = InputForm("a whole number's decimal digits", object, NULL_TEXT, pa.decimal256(76, 0))
TIME = InputForm(
    "microseconds since 1970-01-01T00:00:00Z", np.int64, NULL_INTEGER, pa.timestamp("us")
)
DATE = InputForm(f"its midnight, in {TIME.meaning}", np.int64, NULL_INTEGER, pa.date32())
SECONDS = InputForm("seconds, with their fraction", np.float64, math.nan, pa.duration("ns"))

_FORMS = {
    "uint64": UNSIGNED,
    r"u?int\d+": INTEGER,
    "bool": BOOLEAN,
    r"(\w+_)?(string|binary).*": TEXT,
    r"date\d+.*": DATE,
    r"(timestamp|period)\[.*": TIME,
    r"(duration|time\d+)\[.*": SECONDS,
}


def form_of_type(dtype: str) -> InputForm:
    """Return the form for an Arrow type, as a schema spells it."""
    return next((own for spelled, own in _FORMS.items() if re.fullmatch(spelled, dtype)), NUMBER)


@dataclass(frozen=True)
class GraphInput:
    """One tensor that a graph takes: a column, a struct's field, or a column of lists."""

    form: InputForm
    widths: tuple[int, ...] = ()
    """For lists, their length."""
    items: dict[int, str] = field(default_factory=dict)
    """For lists, the features among their items."""


def graph_inputs(schema: Schema, *, offsets: bool = True) -> dict[str, GraphInput]:
    """Return a graph's inputs in order: what holds the features, and then the offsets."""
    places = {feature.name: feature.place for feature in schema.nested}
    inputs: dict[str, GraphInput] = {}
    for name, form in raw_inputs(schema, offsets=offsets).items():
        place = places.get(name)
        if place is None or place.item is None or place.length is None:
            inputs[name] = GraphInput(form)
            continue
        own = inputs.setdefault(place.holder, GraphInput(form, (place.length,)))
        own.items[place.item] = name
        if own.form is not form:
            raise ExportError(
                f"ONNX cannot carry the lists in {place.holder!r}, whose items would be inputs of "
                "different types. Make all or none of them categorical, or leave this format out."
            )
    for name in inputs.keys() & {"", OUTPUT}:
        raise ExportError(
            f"An ONNX input cannot be called {name!r}, since it needs a name that is not the "
            "output's. Rename the column, and train again."
        )
    return inputs


def raw_inputs(schema: Schema, *, offsets: bool = True) -> dict[str, InputForm]:
    """Return the single values of a raw row in order, with each item of a list by its own name."""
    forms = dict.fromkeys(schema.offsets, NUMBER)
    # An expression that reads a name before it is derived reads the raw column.
    for column in reversed(schema.derived):
        forms |= {name: form_of_type(dtype) for name, dtype in column.inputs}
    forms |= {feature.name: _form_of(feature) for feature in raw_features(schema).values()}
    return {name: forms[name] for name in (*schema.inputs_in(()), *schema.offsets * offsets)}


def raw_features(schema: Schema) -> dict[int, Feature]:
    """Return, by position, the features that are raw columns and no expression's results."""
    derived = {column.name for column in schema.derived}
    return {at: own for at, own in enumerate(schema.features) if own.name not in derived}


def _form_of(feature: Feature) -> InputForm:
    form, whole = form_of_type(feature.dtype), re.fullmatch(r"decimal.*\((\d+), 0\)", feature.dtype)
    if feature.is_text:
        return TEXT
    if feature.kind == "category" and feature.exact and whole:
        return INTEGER if int(whole[1]) <= _INT64_DIGITS else DIGITS
    if feature.kind == "time":
        return DATE if form is DATE else TIME
    if feature.kind == "duration":
        return SECONDS
    return INTEGER if form is TIME else form  # Models of format 1 read periods as their ordinals.
