"""A client that knows nothing but schema.json encodes rows as the model does."""

import ctypes
import json
import math
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

import treemill as tm
from tests.train.random_models import leaf, model_of, random_model
from treemill.ingest.schema import Derived, Feature

TOKYO = timezone(timedelta(hours=9))
ORIGIN = 1_700_000_000
COLUMNS = [
    (Feature("real"), [0.1, 1e300, -math.inf, math.nan]),
    (Feature("whole"), [2**24 + 1, -3, 2**40 + 12345, None]),
    (Feature("flag"), [True, False, None, True]),
    (Feature("text", "category", ("pear", "é", "")), ["é", "Pear", "", None]),
    (Feature("code", "category", (7, 2**53 + 1, -1)), [2**53 + 1, 2**53, -1, None]),
    (Feature("yes", "category", (1, 0)), [False, True, None, True]),
    (Feature("size", "category", (0.5, float(np.float32(0.1)))), [0.1, 0.5, 0.2, math.nan]),
    (
        Feature("naive", "time", origin=ORIGIN),
        [datetime(2023, 11, 14, 22, 13, 21, 500_000), datetime(1960, 1, 1), None, None],
    ),
    (Feature("zoned", "time", origin=ORIGIN), [datetime(2023, 11, 15, tzinfo=TOKYO)] * 4),
    (Feature("day", "time", origin=ORIGIN), [date(2023, 11, 15), date(1, 1, 1), None, None]),
    (Feature("wait", "duration"), [timedelta(0, 90, 250), timedelta(-3), None, timedelta(0)]),
]


def float32(value):
    return ctypes.c_float(value).value


def encode(feature, value):
    """Follow the rules under 'encoding'."""
    if value is None or value != value:
        return math.nan
    if feature["kind"] == "category":
        if isinstance(value, float) and not value.is_integer():
            value = float32(value)
        return feature["categories"].index(value) if value in feature["categories"] else math.nan
    if feature["kind"] == "time":
        if not isinstance(value, datetime):
            value = datetime(value.year, value.month, value.day)
        return float32(value.replace(tzinfo=value.tzinfo or UTC).timestamp() - feature["origin"])
    return float32(value.total_seconds() if feature["kind"] == "duration" else value)


def document_of(model, tmp_path):
    path = tm.Export(tmp_path / "out", formats=[]).run(model).path / "schema.json"
    return json.loads(path.read_bytes(), parse_constant=pytest.fail)


def test_the_document_is_enough_to_encode_rows(tmp_path):
    model = model_of([feature for feature, _ in COLUMNS], [leaf(0)])
    columns = {feature.name: values for feature, values in reversed(COLUMNS)}
    document = document_of(model, tmp_path)
    theirs = [
        [encode(f, columns[f["name"]][row]) for f in document["features"]] for row in range(4)
    ]
    np.testing.assert_array_equal(model.encode(pa.table(columns)), theirs)
    assert {feature["kind"] for feature in document["features"]} <= set(document["encoding"])


def test_infinite_categories_leave_the_document_valid_json(tmp_path):
    model = model_of([Feature("c", "category", (-math.inf, 0.5, math.inf))], [leaf(0)])
    assert document_of(model, tmp_path)["features"][0]["categories"] == [-math.inf, 0.5, math.inf]


def test_derived_columns_are_inputs_for_the_client_to_compute(tmp_path):
    model = model_of(["km", "km per hour"], [leaf(0)])
    speed = Derived("km per hour", "km / hours", (("km", "double"), ("hours", "double")))
    document = document_of(replace(model, schema=replace(model.schema, derived=(speed,))), tmp_path)
    assert [f.get("expression") for f in document["features"]] == [None, "km / hours"]
    assert document["features"][1]["lightgbm_name"] == "km_per_hour"
    assert list(document["derived"][0]["inputs"]) == ["km", "hours"]


def test_outputs_are_named(tmp_path):
    output = document_of(random_model("multiclass", rounds=1), tmp_path)["output"]
    assert output["names"] == output["classes"] == ["class 0", "class 1", "class 2"]
    assert (output["link"], output["link_is_applied"]) == ("softmax", True)
