from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import treemill as tm
from tests.train.random_models import edge_rows, leaf, model_of, plain_raw, random_model
from treemill.device import Device, to_host
from treemill.ingest.encoding.encoder import ENCODED_BYTES
from treemill.ingest.schema import Feature

VALUES = [0, -0.0, 1, 2, 2.5, 7, 8, 65535, 65536, -1, -0.5, 1e-45, 2**32, np.inf, -np.inf, np.nan]


def test_a_matrix_is_encoded_as_a_table_is(device):
    features = [
        Feature("whole", "category", (7, 0, 2)),
        Feature("number"),
        Feature("real", "category", (65535.0, 1.0)),
        Feature("flag", "category", (True, False)),
        Feature("none", "category"),
        Feature("null", dtype="null"),
    ]
    model, rows = model_of(features, [leaf(0)]), np.float32([[value] * 6 for value in VALUES])
    assert model.has_shortcut
    (encoded,) = model.shortcut(Device(device)).pieces(Device(device).put(rows))
    table = pa.table(list(rows.T.astype(float)), names=model.schema.names)
    np.testing.assert_array_equal(to_host(encoded), model.encode(table))
    assert to_host(encoded)[[0, 3, 5], 0].tolist() == [1, 2, 0]


@pytest.mark.parametrize("value", [-1, 0.5, 65536, np.inf])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_any_number_may_be_a_category(value, dtype, device):
    model = model_of([Feature("c", "category", (3, value))], [leaf(0)])
    (encoded,) = model.shortcut(Device(device)).pieces(np.array([[value], [3], [4]], dtype))
    np.testing.assert_array_equal(to_host(encoded), [[1], [0], [np.nan]])


def test_text_cannot_come_in_a_matrix():
    assert not model_of([Feature("c", "category", ("1",))], [leaf(0)]).has_shortcut


@pytest.mark.parametrize(("width", "expected"), [(1, True), (2, False), (10**7, False)])
def test_features_chosen_from_a_wider_matrix_go_the_long_way(width, expected):
    model = model_of(["f0"], [leaf(0)])
    assert (
        replace(model, schema=replace(model.schema, matrix_columns=width)).has_shortcut == expected
    )


def test_a_large_matrix_is_encoded_in_pieces(device, monkeypatch):
    monkeypatch.setitem(ENCODED_BYTES, device, 1000)
    model = random_model("targets")
    rows = edge_rows(model, 100)
    given = Device(device).put(rows)
    assert [len(p) for p in model.shortcut(Device(device)).pieces(given)] == [31, 31, 31, 7]
    np.testing.assert_array_equal(to_host(model.predict(given)), plain_raw(model, rows))


def test_an_unseen_category_can_still_be_an_error():
    model = model_of([Feature("c", "category", (1,))], [leaf(0)])
    with pytest.raises(tm.DataError, match="'c' holds 2"):
        model.predict(np.float32([[2]]), unseen="error")
