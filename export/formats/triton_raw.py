"""A Triton repository that takes raw columns: an ensemble of an encoder, FIL and the link.

FIL gives raw scores, since offsets come before the link and it cannot apply every link.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from treemill.export.checking.check import Answer, Checker, Probes
from treemill.export.checking.runtime import load_runtime, run_graph
from treemill.export.formats import triton
from treemill.export.formats.examples import EXAMPLES, Examples
from treemill.export.formats.format import Draft, ExportedFile, Format
from treemill.export.formats.onnx import check_graph_ahead, graph_caveats
from treemill.export.formats.treelite import checkpoint_file
from treemill.export.graphs.assembly import encoder_graph, inner_name, link_graph, prediction_widths
from treemill.export.graphs.inputs import OUTPUT, graph_inputs
from treemill.export.graphs.proto import serialised
from treemill.train.model.model import Model
from treemill.train.model.treelite import load_checkpoint

_ENCODER, _TREES, _LINK = "encoder/1/model.onnx", "trees/1/checkpoint.tl", "link/1/model.onnx"
_TYPES: dict[type, str] = {
    np.float64: "FP64",
    np.int64: "INT64",
    np.uint64: "UINT64",
    object: "STRING",
}


def _quoted(name: str) -> str:
    """Return a column's name as a string of protobuf's text format."""
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in name.encode())
    return f'"{"".join(plain)}"'


def _tensor(side: str, name: str, dtype: str, widths: tuple[int, ...] = ()) -> str:
    return f"{side} {{ name: {_quoted(name)} data_type: TYPE_{dtype} dims: {[-1, *widths]} }}"


def _columns(model: Model, names: Iterable[str]) -> Iterator[str]:
    inputs = graph_inputs(model.schema)
    return (_tensor("input", n, _TYPES[inputs[n].form.dtype], inputs[n].widths) for n in names)


def _graph_config(model: Model, names: Iterable[str], *tensors: str) -> Iterator[str]:
    yield 'backend: "onnxruntime"'
    yield "max_batch_size: 0"
    yield from _columns(model, names)
    yield from tensors
    yield "instance_group { kind: KIND_CPU }"


def _encoder_config(model: Model) -> Iterator[str]:
    encoded = _tensor("output", inner_name(model, "encoded"), "FP32", (len(model.columns),))
    return _graph_config(model, graph_inputs(model.schema, offsets=False), encoded)


def _link_config(model: Model) -> Iterator[str]:
    scores = _tensor("input", inner_name(model, "scores"), "FP32", (model.outputs,))
    prediction = _tensor("output", OUTPUT, "FP32", prediction_widths(model))
    return _graph_config(model, model.schema.offsets, scores, prediction)


def _ensemble_config(model: Model) -> Iterator[str]:
    encoded, scores = inner_name(model, "encoded"), inner_name(model, "scores")

    def same(*names: str) -> dict[str, str]:
        return {name: name for name in names}

    yield "# Requests hold raw columns, as examples.json describes and 1/request.json shows."
    yield 'platform: "ensemble"'
    yield "max_batch_size: 0"
    yield from _columns(model, graph_inputs(model.schema))
    yield _tensor("output", OUTPUT, "FP32", prediction_widths(model))
    yield "ensemble_scheduling {"
    yield from _step("encoder", same(*graph_inputs(model.schema, offsets=False)), same(encoded))
    yield from _step("trees", {"input__0": encoded}, {"output__0": scores})
    yield from _step("link", same(scores, *model.schema.offsets), same(OUTPUT))
    yield "}"


def _step(name: str, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Iterator[str]:
    yield f'  step {{\n    model_name: "{name}"\n    model_version: -1'
    for side, names in (("input_map", inputs), ("output_map", outputs)):
        for inner, outer in names.items():
            yield f"    {side} {{ key: {_quoted(inner)} value: {_quoted(outer)} }}"
    yield "  }"


def _request(draft: Draft) -> Iterator[bytes]:
    """Yield the rows of examples.json as a request's body."""
    feed = Examples.of(draft.model).feed
    inputs = [
        {
            "name": name,
            "datatype": _TYPES[own.form.dtype].replace("STRING", "BYTES"),
            "shape": feed[name].shape,
            "data": feed[name].tolist(),
        }
        for name, own in graph_inputs(draft.model.schema).items()
    ]
    yield json.dumps({"inputs": inputs}).encode() + b"\n"


def _as_ensemble(runtime: ModuleType, encoder: Path, probes: Probes) -> Answer:
    """Pass raw rows through the three files, with Treelite's predictor in FIL's place."""
    model, root, gtil = probes.model, encoder.parents[2], import_module("treelite").gtil
    (encoded,) = run_graph(runtime, encoder.read_bytes(), probes.feed)
    trees = load_checkpoint((root / _TREES).read_bytes())
    raw = gtil.predict(trees, encoded, nthread=1).reshape(len(encoded), -1)
    feed = {**probes.feed, inner_name(model, "scores"): raw}
    (scores,) = run_graph(runtime, (root / _LINK).read_bytes(), feed)
    values = gtil.predict_per_tree(trees, encoded, nthread=1)
    return Answer(values, probes.values, scores, model.link, encoded)


def _config(name: str, lines: Callable[[Model], Iterable[str]]) -> ExportedFile:
    def write(draft: Draft) -> Iterator[bytes]:
        return (f"{line}\n".encode() for line in lines(draft.model))

    return ExportedFile(f"triton_raw/{name}/config.pbtxt", write, ())


def _graph(name: str, graph: Callable[[Model], Any], *checkers: Checker) -> ExportedFile:
    return ExportedFile(
        f"triton_raw/{name}", lambda draft: [serialised(graph(draft.model))], checkers
    )


def _load(name: str) -> ModuleType:
    import_module("treelite")
    return load_runtime(name)


FORMAT = Format(
    name="triton_raw",
    files=(
        _config("model", _ensemble_config),
        # Triton needs a folder for the ensemble's version, and copies lose an empty one.
        ExportedFile("triton_raw/model/1/request.json", _request, ()),
        _config("encoder", _encoder_config),
        _graph(
            _ENCODER,
            encoder_graph,
            Checker("onnxruntime", _as_ensemble, takes_raw_rows=True, load=_load),
        ),
        _config("trees", lambda model: triton.config(model).splitlines()),
        checkpoint_file(f"triton_raw/{_TREES}", is_linked=False),
        _config("link", _link_config),
        _graph(_LINK, link_graph),
        EXAMPLES,
    ),
    caveats=graph_caveats,
    check_ahead=check_graph_ahead,
    takes_raw_rows=True,
)
