"""The exports of a model whose features lie in lists and structs."""

import json
from functools import cache

import numpy as np
import onnxruntime
import pyarrow as pa
from numpy.testing import assert_allclose, assert_array_equal

import treemill as tm

RANDOM = np.random.default_rng(0)
E, CODES = RANDOM.normal(size=(200, 5)).astype("f2"), RANDOM.integers(0, 3, (200, 2), "i1")
CITIES = RANDOM.choice(["Oslo", "Rome"], 200).astype(object)
USERS = [{"city": city, "codes": codes} for city, codes in zip(CITIES, CODES, strict=True)]
TABLE = pa.table(
    {
        "e": pa.FixedSizeListArray.from_arrays(E.ravel(), 5),
        "user": USERS,
        "y": E[:, 4] + (CODES[:, 1] == 1) + (CITIES == "Rome") + CODES[:, 0] / 2,
    }
)


@cache
def trained():
    read = tm.Read(TABLE, label="y", exclude="e[2]", categorical="user.codes[1]")
    train = tm.Train(num_iterations=4, min_data_in_leaf=5)
    return tm.Pipeline(read, tm.Transform(columns={"one": "1"}), tm.Bin(), train).run(device="cpu")


def test_a_list_is_one_tensor_and_a_field_is_a_vector(tmp_path):
    model = trained()
    tm.Export(tmp_path / "out", formats=["onnx", "triton_raw", "lightgbm"]).run(model, device="cpu")
    session = onnxruntime.InferenceSession(tmp_path / "out/model.onnx")
    shapes = {own.name: own.shape[1:] for own in session.get_inputs()}
    assert shapes == {"e": [5], "user.city": [], "user.codes": [2]}
    feed = {"e": E.astype("f8"), "user.city": CITIES, "user.codes": CODES.astype("i8")}
    assert_allclose(session.run(None, feed)[0], model.predict(TABLE), atol=1e-6)
    config = (tmp_path / "out/triton_raw/model/config.pbtxt").read_text()
    assert 'name: "e" data_type: TYPE_FP64 dims: [-1, 5]' in config
    assert 'input_map { key: "user.codes" value: "user.codes" }' in config
    examples = json.loads((tmp_path / "out/examples.json").read_text())
    assert [own.get("length") for own in examples["inputs"]] == [5, None, 2]
    assert {len(row["raw"]["e"]) for row in examples["rows"]} == {5}


def test_a_client_of_schema_json_finds_each_feature(tmp_path):
    tm.Export(tmp_path / "out", formats=["treelite"]).run(trained(), device="cpu")
    schema = json.loads((tmp_path / "out/schema.json").read_text())
    assert schema["version"] == 3 and "nested" in schema["encoding"]

    def value(row, feature):
        for name in feature["path"]:
            row = row[name]
        if "item" in feature:
            assert len(row) == feature["length"]
            row = row[feature["item"]]
        return feature["categories"].index(row) if feature["kind"] == "category" else row

    rows = [[value(row, own) for own in schema["features"][:-1]] for row in TABLE.to_pylist()]
    assert_array_equal(rows, trained().encode(TABLE)[:, :-1])
