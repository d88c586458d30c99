"""Running exported graphs in onnxruntime."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treemill.export.graphs.inputs import GraphInput, graph_inputs
from treemill.export.graphs.libraries import load_package
from treemill.ingest.schema import Schema

Feed = Mapping[str, NDArray[Any]]
_ONLY_FATAL = 4


def load_runtime(name: str) -> ModuleType:
    """Import onnxruntime, and onnx, with which a check looks inside a graph."""
    load_package("onnx")
    return load_package(name)


def feed_of(schema: Schema, table: pa.Table) -> dict[str, NDArray[Any]]:
    """Return probe rows, which have a column for each item of a list, as a graph takes them."""

    def tensor(name: str, own: GraphInput) -> NDArray[Any]:
        if not own.widths:
            return own.form.tensor(table[name].combine_chunks())
        lists: NDArray[Any] = np.full((len(table), *own.widths), own.form.null, own.form.dtype)
        for item, column in own.items.items():
            lists[:, item] = own.form.tensor(table[column].combine_chunks())
        return lists

    return {name: tensor(name, own) for name, own in graph_inputs(schema).items()}


def offsets_in(schema: Schema, feed: Feed) -> NDArray[np.float32]:
    """Return what to add to the raw scores of a feed's rows."""
    columns = [feed[name].astype(np.float32) for name in schema.offsets]
    return np.column_stack(columns) if columns else np.zeros((1, 1), np.float32)


def run_graph(runtime: ModuleType, content: bytes, feed: Feed) -> list[NDArray[Any]]:
    """Return a graph's outputs, given those of `feed` that are its inputs."""
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, _ONLY_FATAL
    session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return list(session.run(None, {own.name: feed[own.name] for own in session.get_inputs()}))


def laid_open(content: bytes, width: int) -> bytes:
    """Return a whole graph with other outputs: its encoded rows, and each tree's leaf values.

    `width` is the number of values in a leaf.
    """
    onnx = load_package("onnx")
    proto = onnx.load_model_from_string(content)
    (trees,) = (node for node in proto.graph.node if node.op_type == "TreeEnsembleRegressor")
    attributes = {own.name: own for own in trees.attribute}
    owners, targets = np.array(attributes["target_treeids"].ints), attributes["target_ids"].ints
    targets[:] = (owners * width + np.array(targets) % width).tolist()
    attributes["n_targets"].i = int(owners.max() + 1) * width
    del proto.graph.node[list(proto.graph.node).index(trees) + 1 :]
    del proto.graph.output[:]
    for name in (*trees.input, *trees.output):
        proto.graph.output.append(onnx.helper.make_empty_tensor_value_info(name))
    return bytes(proto.SerializeToString())
