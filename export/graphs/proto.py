"""Tensors as an `onnx.ModelProto`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from treemill.errors import ExportError
from treemill.export.graphs.libraries import require_package
from treemill.export.graphs.tensors import Tensor
from treemill.version import __version__

_OPSETS = {"": 20, "ai.onnx.ml": 4}
_ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")
_MOST_BYTES = 2**31 - 1


def unused_name(wanted: str, taken: Iterable[str]) -> str:
    """Return `wanted`, lengthened until none of the `taken` names begins with it."""
    names = list(taken)
    while any(name.startswith(wanted) for name in names):
        wanted += "_"
    return wanted


def model_proto(
    inputs: Sequence[Tensor],
    output: Tensor,
    name: str,
    widths: tuple[int, ...],
    metadata: Mapping[str, str],
) -> Any:
    """Return the graph that gives the float32 `output` under `name`, shaped (n, *widths)."""
    onnx = require_package("onnx")
    opsets = [onnx.helper.make_opsetid(*opset) for opset in _OPSETS.items()]
    proto = onnx.ModelProto(
        ir_version=onnx.helper.find_min_ir_version_for(opsets),
        opset_import=opsets,
        producer_name="treemill",
        producer_version=__version__,
    )
    onnx.helper.set_model_props(proto, dict(metadata))
    graph, names = proto.graph, {own: own.label for own in inputs} | {output: name}
    graph.name, prefix = "treemill", unused_name("_", names.values())
    graph.input.extend(_declared(onnx, own.label, **own.attributes) for own in inputs)
    graph.output.append(_declared(onnx, name, np.dtype(np.float32), widths))
    for tensor in _in_order(output):
        own = names.setdefault(tensor, f"{prefix}{len(names)}")
        if tensor.op == "Constant":
            graph.initializer.append(onnx.numpy_helper.from_array(tensor.attributes["value"], own))
        elif tensor.op != "Input":
            node = graph.node.add(
                op_type=tensor.op,
                domain="ai.onnx.ml" * (tensor.op in _ML_OPERATORS),
                name=f"{own} {tensor.label}".rstrip(),
                input=[names[source] for source in tensor.inputs],
                output=[own, *[f"{own} unused"] * (tensor.op in ("StringSplit", "TopK"))],
            )
            for key, value in tensor.attributes.items():
                _add_attribute(onnx, node, key, value)
    return proto


def serialised(proto: Any) -> bytes:
    """Return a graph's file, refusing one that no runtime could read."""
    from google.protobuf.message import EncodeError

    try:
        if len(content := proto.SerializeToString()) > _MOST_BYTES:
            raise EncodeError
    except EncodeError as error:
        raise ExportError(
            "The model needs more than the 2 GiB that an ONNX file holds. Train fewer or smaller "
            "trees, or leave this format out."
        ) from error
    return bytes(content)


def _declared(onnx: Any, name: str, dtype: np.dtype[Any], widths: tuple[int, ...]) -> Any:
    element = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return onnx.helper.make_tensor_value_info(name, element, ["rows", *widths])


def _in_order(output: Tensor) -> Iterator[Tensor]:
    """Yield all that `output` is computed from, each after its own inputs."""
    pending, done = [output], set()
    while pending:
        if waiting := [own for own in pending[-1].inputs if own not in done]:
            pending += reversed(waiting)
        elif (tensor := pending.pop()) not in done:
            done.add(tensor)
            yield tensor


def _add_attribute(onnx: Any, node: Any, name: str, value: Any) -> None:
    if isinstance(value, np.ndarray):
        # The helper would test the type of each of a forest's millions of entries.
        field = {"O": "strings", "f": "floats"}.get(value.dtype.kind, "ints")
        entries = [text.encode() for text in value] if field == "strings" else value.tolist()
        node.attribute.add(name=name, type=field.upper(), **{field: entries})
        return
    if isinstance(value, Tensor):
        value = onnx.numpy_helper.from_array(value.attributes["value"])
    elif isinstance(value, np.dtype):
        value = onnx.helper.np_dtype_to_tensor_dtype(value)
    node.attribute.append(onnx.helper.make_attribute(name, value))
