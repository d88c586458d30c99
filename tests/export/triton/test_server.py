"""Triton loads the exported repositories as they are, and answers with `predict`'s scores."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import treemill as tm
from tests.export.graphs.client import as_input, mixed_model, mixed_table
from tests.export.triton.server import serving

ENVIRONMENT = os.environ.get("TREEMILL_TRITON")
pytestmark = [
    pytest.mark.skipif(not ENVIRONMENT, reason="needs a Triton server; run `make triton`"),
    pytest.mark.filterwarnings("ignore::treemill.TreemillWarning"),
]

RUNS = {
    "statistics": {"objective": "binary", "label": lambda y: y > 0, "category_statistics": "pairs"},
    "classes with an offset": {
        "objective": "multiclass",
        "label": lambda y: np.digitize(y, [-1, 1]),
        "offset": "exposure",
    },
}
TYPES = {"FP64": "double", "INT64": "int64", "UINT64": "uint64", "BYTES": "string"}
ROWS = mixed_table(300, seed=1)


@pytest.fixture(scope="module", params=RUNS)
def bundle(request, tmp_path_factory):
    export = tm.Export(tmp_path_factory.mktemp("triton") / "out", formats=["triton", "triton_raw"])
    return export.run(mixed_model(**RUNS[request.param]), device="cpu")


def body_of(*tensors):
    inputs = [
        {"name": name, "datatype": datatype, "shape": values.shape, "data": values.ravel().tolist()}
        for name, datatype, values in tensors
    ]
    return json.dumps({"inputs": inputs}, ensure_ascii=False).encode()


def assert_answers(output, expected):
    assert_allclose(np.reshape(output["data"], output["shape"]), expected, rtol=1e-5, atol=1e-6)


def test_raw_json_gets_the_scores_of_predict(bundle, tmp_path):
    model, repository = bundle.model, bundle.path / "triton_raw"
    with serving(Path(ENVIRONMENT), repository, tmp_path) as server:
        inputs = json.loads(server.ask("/v2/models/model")[1])["inputs"]
        for rows in (ROWS, ROWS[:1]):
            columns = (
                (own["name"], own["datatype"], as_input(rows[own["name"]], TYPES[own["datatype"]]))
                for own in inputs
            )
            output = server.infer(body_of(*columns))
            assert output["name"] == "prediction"
            assert_answers(output, model.predict(rows, offset=bool(model.schema.offsets)))
        examples = json.loads((bundle.path / "examples.json").read_text())["rows"]
        output = server.infer((repository / "model/1/request.json").read_bytes())
        assert_answers(output, [row["prediction"] for row in examples])
    assert tm.verify(bundle.path, device="cpu").checks == bundle.checks


def test_encoded_json_gets_the_scores_of_predict(bundle, tmp_path):
    model = bundle.model
    with serving(Path(ENVIRONMENT), bundle.path / "triton", tmp_path) as server:
        output = server.infer(body_of(("input__0", "FP32", model.encode(ROWS))))
    assert_answers(output, model.predict(ROWS, offset=False).reshape(len(ROWS), -1))
