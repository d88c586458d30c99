import multiprocessing
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit, softmax

import treemill as tm
from tests.train.random_models import (
    KINDS,
    edge_rows,
    leaf,
    model_of,
    plain_leaves,
    plain_raw,
    random_model,
    split,
)
from treemill.device import Device, to_host
from treemill.ingest.schema import Feature
from treemill.train.model.engines import NativeEngine

LINKS = {"identity": np.array, "sigmoid": expit, "exp": np.exp, "softmax": lambda s: softmax(s, 1)}


@pytest.fixture
def fruit_model():
    """Pears and plums score 1 and the rest 0, plus 10 for a weight above 100."""
    fruit = Feature("fruit", "category", ("apple", "pear", "plum"), dtype="string")
    trees = [
        split(0, leaf(1), leaf(0), categories=[1, 2], gain=3),
        split(1, leaf(0), leaf(10), threshold=100, missing_left=True, gain=5),
        split(1, leaf(0), leaf(0), threshold=7, gain=1),
    ]
    return model_of([fruit, "weight", "unused"], trees)


def fruits(*names, weight=0):
    return pd.DataFrame({"fruit": names, "weight": weight, "unused": 0})


@pytest.mark.parametrize("kind", KINDS)
def test_predictions_are_those_of_a_plain_walk(kind, device):
    model = random_model(kind)
    rows = edge_rows(model, 150)
    raw = plain_raw(model, rows)
    shape = (150,) if model.outputs == 1 else (150, model.outputs)
    given = Device(device).put(rows)
    scores, predictions = model.predict(given, raw=True), model.predict(given)
    assert type(scores) is type(given)
    np.testing.assert_array_equal(to_host(scores), raw.reshape(shape), strict=True)
    np.testing.assert_allclose(to_host(predictions), LINKS[model.link](raw).reshape(shape), 2e-6)
    np.testing.assert_array_equal(to_host(predictions), model.predict(rows))
    leaves = model.leaf_indices(given)
    np.testing.assert_array_equal(to_host(leaves), plain_leaves(model.forest, rows))


@pytest.mark.parametrize(
    ("count", "changes"),
    [
        (1, {"rounds": 2100, "leaves": 2}),
        (70_000, {"rounds": 5, "categorical": 0}),
        (9_000, {"rounds": 5, "outputs": 7}),
        (600, {"rounds": 9, "outputs": 300, "width": 300}),
        (600, {"rounds": 2, "outputs": 70, "leaves": 3}),
        (600, {"numeric": 2500, "rounds": 5, "leaves": 5}),
        (3, {"numeric": 19_000, "rounds": 2, "leaves": 3, "outputs": 2}),
        (50, {"leaves": 700, "rounds": 2}),
    ],
)
def test_any_shape_gives_the_same_bits(count, changes, device):
    model = random_model(**changes)
    rows = edge_rows(model, count)
    scores = model.predict(rows, device=device, threads=3)
    assert isinstance(scores, np.ndarray)
    np.testing.assert_array_equal(scores.reshape(count, -1), plain_raw(model, rows))


@pytest.mark.parametrize("kind", ["regression", "multiclass", "targets-vector"])
def test_rounds_choose_trees_and_only_round_zero_holds_the_base(kind, device):
    model = random_model(kind)
    rows = edge_rows(model, 40)

    def raw(rounds):
        return model.predict(rows, raw=True, rounds=rounds, device=device).reshape(40, -1)

    np.testing.assert_array_equal(raw(3), plain_raw(model.first_rounds(3), rows))
    np.testing.assert_array_equal(raw(0), np.tile(model.base_scores, (40, 1)))
    np.testing.assert_array_equal(raw((2, 2)), 0)
    np.testing.assert_allclose(raw((0, 3)) + raw(range(3, 7)), raw(None), atol=1e-5)
    trees = slice(2 * model.trees_per_round, 5 * model.trees_per_round)
    leaves = model.leaf_indices(rows, rounds=(2, 5), device=device)
    np.testing.assert_array_equal(leaves, plain_leaves(model.forest, rows)[:, trees])


@pytest.mark.parametrize(
    "option",
    [
        *({"rounds": r} for r in (4, -1, (2, 1), 1.5, True, "2", range(0, 3, 2), (1, 2, 3))),
        {"engine": "gpu"},
        {"unseen": "ignore"},
        {"device": "gpu"},
        {"threads": -1},
    ],
)
def test_a_bad_option_is_named(fruit_model, option):
    with pytest.raises(tm.ConfigError, match=f"{next(iter(option))} is"):
        fruit_model.predict(fruits("pear"), **option)


@pytest.mark.parametrize("rounds", [4, -1, 1.5])
def test_only_rounds_that_exist_can_be_kept(fruit_model, rounds):
    with pytest.raises(tm.ConfigError, match="has 3 rounds"):
        fruit_model.first_rounds(rounds)


def test_a_category_scores_the_same_alone_and_in_company(fruit_model, device):
    assert fruit_model.predict(fruits("pear"), device=device).tolist() == [1]
    together = fruits("apple", "pear").astype({"fruit": "category"})
    assert fruit_model.predict(together, device=device).tolist() == [0, 1]


def test_an_unseen_category_is_missing_or_on_request_an_error(fruit_model):
    frame = fruits("quince", None, "plum")
    assert fruit_model.predict(frame).tolist() == [0, 0, 1]
    np.testing.assert_array_equal(fruit_model.encode(frame)[:, 0], [np.nan, np.nan, 2])
    assert fruit_model.predict(frame[1:], unseen="error").tolist() == [0, 1]
    with pytest.raises(tm.DataError, match=r"fruit.*quince|quince.*fruit"):
        fruit_model.predict(frame, unseen="error")


def test_columns_are_matched_by_name(fruit_model):
    frame = fruits("pear", "apple", weight=[5, 500])
    assert fruit_model.predict(frame[["unused", "weight", "fruit"]]).tolist() == [1, 10]
    with pytest.raises(tm.DataError, match="weight"):
        fruit_model.predict(frame.drop(columns="weight"))


def test_a_float32_matrix_is_read_as_training_read_its_own(device):
    tree = split(0, leaf(1), leaf(2), threshold=0.5)
    rows = Device(device).put(np.float32([[0, 1], [1, 0]]))
    plain, swapped = model_of(["f0", "f1"], [tree]), model_of(["f1", "f0"], [tree])
    swapped = replace(swapped, schema=replace(swapped.schema, matrix_columns=2))
    coded = model_of([Feature("c", "category", (1, 0)), "x"], [tree])
    assert plain.predict(rows).tolist() == [1, 2]
    assert plain.predict(rows[:, ::-1]).tolist() == [2, 1]
    assert swapped.predict(rows).tolist() == coded.predict(rows).tolist() == [2, 1]
    with pytest.raises(tm.ConfigError, match="unseen is"):
        plain.predict(rows, unseen="ignore")
    with pytest.raises(tm.DataError, match="3 columns"):
        plain.predict(Device(device).put(np.zeros((2, 3), np.float32)))


def test_files_are_scored_in_order(fruit_model, tmp_path, device):
    for number, frame in ((2, fruits("pear", "apple")), (10, fruits("plum", weight=200))):
        pq.write_table(pa.table(frame), tmp_path / f"part.{number}.parquet")
    assert fruit_model.predict(tmp_path, device=device).tolist() == [1, 0, 11]


@pytest.mark.parametrize(("kind", "shape"), [("binary", (0,)), ("multiclass", (0, 3))])
def test_no_rows_give_no_predictions(kind, shape, device):
    rows = np.zeros((0, 8), np.float32)
    assert random_model(kind).predict(rows, device=device).shape == shape


def test_feature_importance(fruit_model):
    assert fruit_model.feature_importance() == {"fruit": 3, "weight": 6, "unused": 0}
    assert fruit_model.feature_importance("split") == {"fruit": 1, "weight": 2, "unused": 0}


def test_metrics_are_those_of_the_last_kept_round(fruit_model):
    model = replace(fruit_model, history={"valid": {"rmse": [4.0, 3.0, 2.5, 2.75, 3.5]}})
    assert model.metrics == {"valid": {"rmse": 2.5}}
    assert repr(model) == (
        f"<Model {model.fingerprint[:12]}: regression, 3 features, 3 rounds, valid rmse 2.5>"
    )


def test_a_model_prints_its_facts(fruit_model):
    assert str(fruit_model).splitlines() == [
        "Model",
        "  Objective    regression",
        '  Predicts     "label"',
        "  Features     1 category, 2 numbers",
        "  Size         3 rounds, 3 trees, 6 leaves",
        '  Most gain    "weight" 67%, "fruit" 33%',
        f"  Fingerprint  {fruit_model.fingerprint}",
    ]


def test_names_stay_text_in_a_notebook():
    page = model_of(["<b>x"], [split(0, leaf(1), leaf(2))], labels=("<b>y",))._repr_html_()
    assert "<b>" not in page
    assert page.count("&lt;b&gt;") == 2


def test_the_fingerprint_follows_predictions_and_nothing_else(fruit_model):
    def with_feature(**changes):
        first, *rest = fruit_model.schema.features
        schema = replace(fruit_model.schema, features=(replace(first, **changes), *rest))
        return replace(fruit_model, schema=schema)

    def with_nodes(name, node, value):
        array = getattr(fruit_model.forest, name).copy()
        array[node] = value
        return replace(fruit_model, forest=replace(fruit_model.forest, **{name: array}))

    same = [
        with_feature(name="obst", dtype="large_string"),
        with_nodes("gain", 0, 9),
        replace(fruit_model, parameters={"seed": 1}, history={"valid": {"rmse": [1.0]}}),
    ]
    different = [
        fruit_model,
        fruit_model.first_rounds(2),
        with_feature(categories=("apple", "plum", "pear")),
        with_nodes("threshold", 3, 101),
        with_nodes("missing_left", 3, False),
        with_nodes("feature", 3, 2),
        with_nodes("categories", 0, 0),
        with_nodes("value", 1, 2),
        replace(fruit_model, base_scores=np.float32([1])),
        replace(fruit_model, link="exp"),
        replace(fruit_model, classes=(0, 1)),
    ]
    assert {model.fingerprint for model in same} == {fruit_model.fingerprint}
    assert len({model.fingerprint for model in different}) == len(different)


def test_a_model_pickles_after_predicting(device):
    model = random_model("multiclass")
    rows, before = edge_rows(model, 20), pickle.dumps(model)
    scores = model.predict(rows, device=device)
    assert pickle.dumps(model) == before
    np.testing.assert_array_equal(pickle.loads(before).predict(rows), scores)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_child_predicts_on_threads_of_its_own():
    model = random_model("multiclass")
    rows = edge_rows(model, 5000)
    expected = model.predict(rows, threads=3)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        scores = pool.apply_async(model.predict, [rows], {"threads": 3}).get(60)
    np.testing.assert_array_equal(scores, expected)


def test_a_dropped_model_frees_its_engines(device):
    model = random_model()
    model.predict(edge_rows(model), device=device)
    held = [
        weakref.ref(part) for part in (model.engine(NativeEngine, Device(device)), model.schema)
    ]
    del model
    assert [part() for part in held] == [None, None]


def test_threads_share_a_fresh_model(device):
    model = random_model("multiclass", rounds=10)
    batches = [edge_rows(model, 300, seed) for seed in range(16)]
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda rows: model.predict(rows, raw=True, device=device), batches)
    for rows, scores in zip(batches, results, strict=True):
        np.testing.assert_array_equal(scores, plain_raw(model, rows))
