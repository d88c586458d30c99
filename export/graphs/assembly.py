"""The graphs of a model: the whole of it, and the parts before and after its trees."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from treemill.export.graphs.columns import GraphColumns
from treemill.export.graphs.encoding import encoded_rows
from treemill.export.graphs.inputs import NULL_INTEGER, OUTPUT, graph_inputs, raw_inputs
from treemill.export.graphs.proto import model_proto, unused_name
from treemill.export.graphs.tensors import (
    Tensor,
    apply,
    as_column,
    constant,
    placeholder,
    unless,
    where,
)
from treemill.export.graphs.trees import raw_scores
from treemill.train.model.model import Model

LARGEST_EXPONENT = 88.0
"""Where our exp stops, so that a prediction stays finite."""


def whole_graph(model: Model) -> Any:
    """Return the graph from raw columns to predictions."""
    columns = GraphColumns(model.schema)
    scores = raw_scores(model, encoded_rows(model, columns))
    return _predicting(model, list(columns.inputs.values()), scores, columns.inputs)


def encoder_graph(model: Model) -> Any:
    """Return the graph from raw columns to the matrix that `model.encode` gives."""
    columns = GraphColumns(model.schema)
    inputs = [columns.inputs[name] for name in graph_inputs(model.schema, offsets=False)]
    name, widths = inner_name(model, "encoded"), (len(model.columns),)
    return model_proto(inputs, encoded_rows(model, columns), name, widths, _metadata(model))


def link_graph(model: Model) -> Any:
    """Return the graph from the trees' raw scores, and the offset columns, to predictions."""
    forms = raw_inputs(model.schema)
    offsets = {name: placeholder(name, forms[name].dtype) for name in model.schema.offsets}
    scores = placeholder(inner_name(model, "scores"), np.float32, model.outputs)
    return _predicting(model, [scores, *offsets.values()], scores, offsets)


def inner_name(model: Model, wanted: str) -> str:
    """Return a name for what one graph passes to another, which no column has."""
    return unused_name(wanted, graph_inputs(model.schema))


def prediction_widths(model: Model) -> tuple[int, ...]:
    """Return the shape of one row's prediction, as `predict` has it."""
    return (model.outputs,) if model.outputs > 1 else ()


def _predicting(
    model: Model, inputs: Sequence[Tensor], scores: Tensor, columns: Mapping[str, Tensor]
) -> Any:
    if model.schema.offsets:
        offsets = (_offset(name, columns[name]) for name in model.schema.offsets)
        scores = scores + apply("Concat", *map(as_column, offsets), axis=1)
    widths = prediction_widths(model)
    shaped = apply("Reshape", _linked(model, scores), constant([-1, *widths]))
    return model_proto(inputs, shaped, OUTPUT, widths, _metadata(model))


def _offset(name: str, column: Tensor) -> Tensor:
    """Return an offset as float32. Like `predict`, fail on one that is missing or infinite."""
    floats = column.cast(np.float32)
    is_wrong = ~(abs(floats) < constant(np.float32("inf")))
    if column.attributes["dtype"] == np.int64:
        is_wrong = is_wrong | column.equals(NULL_INTEGER)
    zeros = unless(is_wrong, f"the offset {name} is missing or infinite", constant(0))
    return floats + zeros.cast(np.float32)


def _linked(model: Model, scores: Tensor) -> Tensor:
    if model.link == "identity":
        return scores
    if model.link == "sort":
        return apply("TopK", scores, constant([model.outputs]), axis=1, largest=0)
    # In float32, onnxruntime's sigmoid loses every digit of a small probability.
    wide = scores.cast(np.float64)
    if model.link == "softmax":
        linked = apply("Softmax", wide, axis=1)
    elif model.link == "sigmoid":
        linked = apply("Reciprocal", apply("Exp", -wide) + 1.0)
    else:
        linked = apply("Exp", where(wide > LARGEST_EXPONENT, LARGEST_EXPONENT, wide))
    return linked.cast(np.float32)


def _metadata(model: Model) -> dict[str, str]:
    return {"fingerprint": model.fingerprint}
