"""One ONNX graph from raw columns to predictions."""

from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from treemill.export.checking.check import Answer, Checker, Probes
from treemill.export.checking.runtime import laid_open, load_runtime, run_graph
from treemill.export.formats.examples import EXAMPLES
from treemill.export.formats.format import Caveat, ExportedFile, Format, check_is_model
from treemill.export.graphs.assembly import whole_graph
from treemill.export.graphs.columns import GraphColumns
from treemill.export.graphs.inputs import raw_features
from treemill.export.graphs.libraries import PACKAGES, require_package
from treemill.export.graphs.proto import serialised
from treemill.ingest.schema import Schema
from treemill.markup import first_few
from treemill.train.model.model import Model


def to_onnx(model: Model) -> Any:
    """Return `model` as an `onnx.ModelProto` that takes raw columns and gives `prediction`.

    Each column, the offsets included, is an input of shape (n,) under its own name, or of shape
    (n, length) if it holds lists. docs/onnx.md gives their types, and the values that stand for
    nulls. What ONNX cannot carry is an `ExportError`.
    """
    check_is_model(model, "to_onnx")
    return whole_graph(model)


def check_graph_ahead(schema: Schema | None) -> None:
    """Refuse a missing library, and a column or an expression that no graph can have."""
    for package in PACKAGES:
        require_package(package)
    if schema is not None:
        GraphColumns(schema)


def graph_caveats(model: Model) -> Iterator[Caveat]:
    """Yield the note for times that a graph takes less finely than training did."""
    features = raw_features(model.schema).values()
    if fine := [own.name for own in features if own.dtype.startswith("timestamp[ns")]:
        yield Caveat(
            f"ONNX takes times in microseconds, though training read {first_few(fine)} in "
            "nanoseconds. Divide those by 1,000."
        )


def _in_onnxruntime(runtime: ModuleType, path: Path, probes: Probes) -> Answer:
    content, model = path.read_bytes(), probes.model
    (scores,) = run_graph(runtime, content, probes.feed)
    encoded, values = run_graph(runtime, laid_open(content, model.forest.width), probes.feed)
    return Answer(values, probes.values, scores, model.link, encoded)


_GRAPH = ExportedFile(
    "model.onnx",
    lambda draft: [serialised(whole_graph(draft.model))],
    (Checker("onnxruntime", _in_onnxruntime, takes_raw_rows=True, load=load_runtime),),
)
FORMAT = Format(
    name="onnx",
    files=(_GRAPH, EXAMPLES),
    caveats=graph_caveats,
    check_ahead=check_graph_ahead,
    takes_raw_rows=True,
)
