"""A graph's inputs as terms, and the columns that expressions derive from them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from treemill.errors import ExportError
from treemill.export.graphs import inputs
from treemill.export.graphs.inputs import InputForm, form_of_type, graph_inputs, raw_inputs
from treemill.export.graphs.libraries import require_package
from treemill.export.graphs.sql.terms import Sort, Term, Untranslatable, as_float
from treemill.export.graphs.sql.times import midnight
from treemill.export.graphs.tensors import Tensor, apply, constant, placeholder
from treemill.ingest.schema import Derived, Feature, Schema, inputs_of

_SORTS: dict[InputForm, Sort] = {
    inputs.INTEGER: "integer",
    inputs.BOOLEAN: "boolean",
    inputs.TEXT: "text",
    inputs.DIGITS: "text",
    inputs.TIME: "time",
    inputs.DATE: "date",
}


class GraphColumns:
    """A schema's inputs, and every column's term once the expressions have been applied.

    It needs no categories or trees, so it can refuse an expression before training.
    """

    def __init__(self, schema: Schema) -> None:
        self.forms = raw_inputs(schema)
        self.inputs: dict[str, Tensor] = {}
        self.terms: dict[str, Term] = {}
        for name, own in graph_inputs(schema).items():
            self.inputs[name] = values = placeholder(name, own.form.dtype, *own.widths)
            vectors = {n: _at(values, item) for item, n in own.items.items()} or {name: values}
            self.terms |= {n: _input_term(vector, own.form) for n, vector in vectors.items()}
        self.rows = next(iter(self.terms.values())).values
        """A vector with a value for each row."""
        for step, column in enumerate(schema.derived, 1):
            # A later expression may replace this column without reading it.
            if column.name in inputs_of(schema.derived[step:], schema.names):
                self.terms[column.name] = _derived_term(column, self.terms)

    def items_term(self, features: Sequence[Feature]) -> Term:
        """Return several items of one list together, shaped (n, items)."""
        places = [feature.place for feature in features if feature.place]
        items = _at(self.inputs[places[0].holder], [place.item for place in places])
        return _input_term(items, self.forms[features[0].name])


def _at(lists: Tensor, items: Any) -> Tensor:
    return apply("Gather", lists, constant(items), axis=1)


def _input_term(values: Tensor, form: InputForm) -> Term:
    if form.dtype is np.float64:
        return Term("float", values, apply("IsNaN", values))
    if form is inputs.UNSIGNED:  # onnxruntime 1.20 compares only signed integers.
        return Term("integer", values, values.cast(np.int64).equals(-1))
    null = values.equals(form.null)
    term = Term(_SORTS[form], ~values.equals(0) if form is inputs.BOOLEAN else values, null)
    return midnight(term) if form is inputs.DATE else term


def _derived_term(column: Derived, terms: Mapping[str, Term]) -> Term:
    require_package("sqlglot")
    from treemill.export.graphs.sql.translation import translate

    try:
        read = {name: _as_read(name, terms[name], dtype) for name, dtype in column.inputs}
        return translate(column.expression, read)
    except Untranslatable as error:
        raise ExportError(
            f"ONNX cannot carry the column {column.name!r}, whose expression "
            f"{column.expression!r} uses {error}. Write it with what docs/onnx.md lists, compute "
            "the column before training, or leave this format out."
        ) from error


def _as_read(name: str, term: Term, dtype: str) -> Term:
    """Return a column as an expression sees it: in the widest type, and with NaN as null."""
    form = form_of_type(dtype)
    if form is inputs.NUMBER and term.sort != "text":
        term = as_float(term)
        return replace(term, null=term.null | apply("IsNaN", term.values))
    if term.sort == "duration":
        return term
    if _SORTS.get(form) != term.sort:
        kind = "ids of more than 18 digits" if form is inputs.NUMBER else f"{dtype} values"
        raise Untranslatable(f"{name!r}, a column of {kind}")
    zone = re.fullmatch(r"timestamp\[.*, tz=(.+)\]", dtype)
    return replace(term, bits=64, zone=zone[1] if zone else "UTC")
