import datetime as dt
import json
import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import treemill as tm

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

ROWS = pd.DataFrame(
    {
        "size": np.linspace(0, 1, 120, dtype="f4"),
        "count": np.arange(120) % 7,
        "city": ["Oslo", "Köln", None] * 40,
        "at": pd.date_range("2024-01-01", periods=120, tz=dt.UTC),
        "start": np.arange(120) % 2 / 4,
    }
)
LABELS = (ROWS["city"] == "Köln") + (ROWS["count"] > 3) * 1


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    """Imported here, since it takes seconds that other test processes need not spend."""
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    monkeypatch.chdir(tmp_path)
    import mlflow

    return mlflow


def trained(read, **settings):
    train = tm.Train(num_iterations=3, min_data_in_leaf=5, **settings)
    return train.run(tm.Bin().run(read.run(), device="cpu"))


def test_a_logged_model_comes_back_whole_and_as_a_pyfunc(mlflow):
    model = trained(tm.Read(ROWS, label=LABELS, offset="start"))
    with mlflow.start_run():
        logged = tm.mlflow.log_model(model, registered_model_name="delays")
    assert tm.mlflow.load_model("models:/delays/1").fingerprint == model.fingerprint
    columns = {own["name"]: own["type"] for own in logged.signature.inputs.to_dict()}
    assert columns == {"size": "double", "city": "string"} | dict.fromkeys(
        ("count", "at", "start"), "any"
    )
    pyfunc = mlflow.pyfunc.load_model(logged.model_uri)
    for rows in (ROWS, ROWS[:9].assign(count=[np.nan, *range(8)])):
        assert_array_equal(pyfunc.predict(rows), model.predict(rows, offset=True))

    from mlflow.utils.proto_json_utils import dataframe_from_parsed_json

    records = json.loads(ROWS[:9].to_json(orient="records", date_format="iso"))
    served = dataframe_from_parsed_json(records, "records", logged.signature.inputs)
    assert_array_equal(pyfunc.predict(served), model.predict(ROWS[:9], offset=True))


def test_an_example_s_categories_and_a_matrix_pass_the_signature(mlflow, tmp_path):
    frame = ROWS[["city", "size"]].astype({"city": "category"})
    for name, rows in (("frame", frame), ("matrix", ROWS[["size", "count"]].to_numpy("f4"))):
        model = trained(tm.Read(rows, label=LABELS), objective="multiclass")
        tm.mlflow.save_model(model, tmp_path / name, input_example=rows[:2])
        pyfunc = mlflow.pyfunc.load_model(str(tmp_path / name))
        assert_array_equal(pyfunc.predict(rows), model.predict(rows))
        assert pyfunc.metadata.signature.outputs.inputs[0].shape == (-1, 3)
        needs = (tmp_path / name / "requirements.txt").read_text()
        assert f"treemill[mlflow]=={tm.__version__}" in needs


def test_what_is_no_model_of_ours_is_named(mlflow, tmp_path):
    with pytest.raises(tm.ConfigError, match="given a Train"):
        tm.mlflow.log_model(tm.Train())
    mlflow.models.Model().add_flavor("other").save(tmp_path / "MLmodel")
    with pytest.raises(tm.DataError, match="flavours other"):
        tm.mlflow.load_model(tmp_path)
