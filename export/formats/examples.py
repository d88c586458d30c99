"""A few raw rows with their encodings and predictions, for clients to test against."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treemill.device import CPU
from treemill.export.checking.raw_rows import drawn_rows
from treemill.export.checking.runtime import feed_of, offsets_in
from treemill.export.formats.format import Draft, ExportedFile
from treemill.export.graphs.inputs import graph_inputs
from treemill.train.links import apply_link
from treemill.train.model.engines import NativeEngine
from treemill.train.model.model import Model

_ROWS, _CANDIDATES = 10, 200


@dataclass(frozen=True)
class Examples:
    """Made-up rows, and what the model itself makes of them."""

    feed: dict[str, NDArray[Any]]
    encoded: NDArray[np.float32]
    predictions: NDArray[np.float32]

    @classmethod
    def of(cls, model: Model) -> Self:
        """Return the same rows each time. None holds an infinity, which JSON lacks."""
        table = drawn_rows(model, _CANDIDATES)
        feed, encoded = feed_of(model.schema, table), model.encode(table)
        numbers = [encoded, *(own for own in feed.values() if own.dtype.kind == "f")]
        rows = np.flatnonzero(~np.isinf(np.column_stack(numbers)).any(axis=1))[:_ROWS]
        feed = {name: values[rows] for name, values in feed.items()}
        raw = model.engine(NativeEngine, CPU).score(encoded[rows], range(model.rounds))
        scores = apply_link(model.link, raw + offsets_in(model.schema, feed))
        return cls(feed, encoded[rows], scores[:, 0] if model.outputs == 1 else scores)


def _write(draft: Draft) -> Iterator[bytes]:
    model, examples = draft.model, Examples.of(draft.model)
    inputs = graph_inputs(model.schema)
    forms = {name: own.form for name, own in inputs.items()}
    columns = {name: _listed(examples.feed[name], form.null) for name, form in forms.items()}
    document = {
        "format": "treemill examples",
        "version": 1,
        "fingerprint": model.fingerprint,
        "inputs": [
            {
                "name": name,
                "type": "string" if form.dtype is object else form.dtype.__name__,
                "holds": form.meaning,
                "null_is": "NaN" if form.dtype is np.float64 else str(form.null),
                **({"length": inputs[name].widths[0]} if inputs[name].widths else {}),
            }
            for name, form in forms.items()
        ],
        "rows": [
            {
                "raw": {name: values[row] for name, values in columns.items()},
                "encoded": _listed(examples.encoded[row], math.nan),
                "prediction": prediction,
            }
            for row, prediction in enumerate(examples.predictions.tolist())
        ],
    }
    yield json.dumps(document, indent=2, allow_nan=False).encode() + b"\n"


def _listed(values: NDArray[Any], null: Any) -> list[Any]:
    if values.ndim > 1:
        return [_listed(row, null) for row in values]
    return [None if own == null or own != own else own for own in values.tolist()]


EXAMPLES = ExportedFile("examples.json", _write, ())
