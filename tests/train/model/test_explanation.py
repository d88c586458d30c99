import math
from dataclasses import replace
from functools import reduce
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import treemill as tm
from tests.train.random_models import KINDS, edge_rows, leaf, model_of, random_model, split
from treemill.device import Device, to_host
from treemill.ingest.encoding.statistics import Statistic
from treemill.ingest.schema import Feature
from treemill.train.model import explanation


def expected_scores(model, rows, known):
    """Return the raw scores when splits on other columns than `known` divide as training did."""
    forest = model.forest

    def below(node, root):
        if forest.feature[node] < 0:
            return forest.value[node].astype(float)
        left, right = node + 1, root + forest.right[node]
        chance = forest.count[left] / forest.count[node]
        if forest.feature[node] in known:
            x = rows[:, [forest.feature[node]]]
            codes = forest.categories[slice(*forest.category_starts[node : node + 2])]
            chance = np.isin(x, codes) if len(codes) else x <= forest.threshold[node]
            chance = 1.0 * (chance | (np.isnan(x) & forest.missing_left[node]))
        return chance * below(left, root) + (1 - chance) * below(right, root)

    scores = np.tile(model.base_scores.astype(float), (len(rows), 1))
    for tree, root in enumerate(forest.tree_starts[:-1]):
        first = tree * forest.width % model.outputs
        scores[:, first : first + forest.width] += below(root, root)
    return scores


def brute_force(model, rows):
    """Return the values and the interactions by their definitions, over every set of columns."""
    n = rows.shape[1]
    sets = [frozenset(own) for size in range(n + 1) for own in combinations(range(n), size)]
    worth = {known: expected_scores(model, rows, known) for known in sets}
    values = np.zeros((len(rows), model.outputs, n + 1))
    pairs = np.zeros((*values.shape, n + 1))
    values[..., n] = worth[frozenset()]
    for known in sets:
        others = set(range(n)) - known
        for i in others:
            gain = worth[known | {i}] - worth[known]
            values[..., i] += gain / (n * math.comb(n - 1, len(known)))
            for j in others - {i}:
                beside = worth[known | {i, j}] - worth[known | {j}]
                pairs[..., i, j] += (beside - gain) / (2 * (n - 1) * math.comb(n - 2, len(known)))
    pairs[..., range(n + 1), range(n + 1)] = values - pairs.sum(-1)
    return (values[:, 0], pairs[:, 0]) if model.outputs == 1 else (values, pairs)


def chain(features, turns=1):
    """Return a model with one path through all its features, and rows that go far along it."""
    random = np.random.default_rng(features)
    tree = leaf(3.0, count=500)
    for step in range(features * turns):
        other = leaf(random.normal(), count=int(random.integers(1, 200)))
        tree = split(step % features, tree, other, 1.5 + step / 100, missing_left=step % 2)
    rows = random.normal(size=(37, features)).astype(np.float32)
    rows[random.random(rows.shape) < 0.02] = np.nan
    rows[0] = 0
    return model_of([f"x{i}" for i in range(features)], [tree]), rows


def assert_as_lightgbm(model, data):
    lightgbm = pytest.importorskip("lightgbm")
    booster = lightgbm.Booster(model_str=tm.to_lightgbm(model))
    ours, raw = model.explain(data), model.predict(data, raw=True)
    theirs = booster.predict(model.encode(data), pred_contrib=True, num_threads=1)
    np.testing.assert_allclose(ours, theirs.reshape(ours.shape), 0, 1e-5 * np.ptp(raw))
    np.testing.assert_allclose(ours.sum(-1), raw, 0, 1e-5 * np.ptp(raw))


def test_two_features_share_a_joint_effect():
    both = split(0, leaf(0, count=2), split(1, leaf(0), leaf(8)))
    model, row = model_of(["a", "b", "unused"], [both], [1]), np.ones((1, 3))
    assert model.explain(row)[0] == pytest.approx([3, 3, 0, 3])
    pairs = [[2, 1, 0, 0], [1, 2, 0, 0], [0, 0, 0, 0], [0, 0, 0, 3]]
    np.testing.assert_allclose(model.explain(row, interactions=True), [pairs], 1e-6)


@pytest.mark.parametrize(
    "kind", ["regression", "multiclass", "targets-vector", "single-vectors", "no-rounds"]
)
def test_values_and_interactions_are_those_of_brute_force(kind):
    model = random_model(kind, numeric=3, categorical=2, rounds=KINDS[kind].get("rounds", 3))
    rows = edge_rows(model, 45)
    values, pairs = brute_force(model, rows)
    np.testing.assert_allclose(model.explain(rows), values, 0, 1e-6)
    np.testing.assert_allclose(model.explain(rows, interactions=True), pairs, 0, 1e-6)


@pytest.mark.parametrize("features", [7, 9, 11])
def test_paths_that_take_more_points_or_passes_are_exact(features):
    model, rows = chain(features)
    values, pairs = brute_force(model, rows[:6])
    np.testing.assert_allclose(model.explain(rows[:6]), values, 0, 1e-6)
    np.testing.assert_allclose(model.explain(rows[:6], interactions=True), pairs, 0, 1e-6)


def test_a_path_of_forty_features_is_explained_as_by_lightgbm():
    assert_as_lightgbm(*chain(40))


def by_counting_sets(model, row):
    """Sum each leaf's Shapley weights by the size of the known set. No term is negative."""
    forest, values = model.forest, np.zeros(len(row))

    def visit(node, path):
        if (column := forest.feature[node]) < 0:
            for own, (share, follows) in path.items():
                sizes = reduce(np.convolve, (f for c, f in path.items() if c != own), [1.0])
                weights = [1 / (len(path) * math.comb(len(path) - 1, k)) for k in range(len(path))]
                values[own] += forest.value[node, 0] * (follows - share) * np.dot(sizes, weights)
            return
        x = row[column]
        left = forest.missing_left[node] if np.isnan(x) else x <= forest.threshold[node]
        for child, follows in ((node + 1, left), (forest.right[node], not left)):
            edge = np.array([forest.count[child] / forest.count[node], follows])
            visit(child, path | {column: path.get(column, 1) * edge})

    visit(0, {})
    return values


def test_a_path_of_eighty_splits_is_exact():
    """LightGBM is no judge here: its recursion divides, and its values no longer add up."""
    model, rows = chain(40, turns=2)
    expected = [by_counting_sets(model, row) for row in rows[:3]]
    np.testing.assert_allclose(model.explain(rows[:3])[:, :-1], expected, 0, 1e-6)


@pytest.mark.parametrize(
    ("name", "objective"),
    [("flights", "binary"), ("bankruptcy", "binary"), ("fars", "multiclass")],
)
def test_public_sets_are_explained_as_by_lightgbm(name, objective, shared):
    table = pq.read_table(shared / "data" / name / "test.parquet")
    table = table.take(np.arange(0, len(table), 1 + len(table) // 6000))
    train = tm.Train(objective=objective, num_iterations=10, num_leaves=63, min_data_in_leaf=3)
    model = train.run(tm.Bin().run(tm.Read(table, label="label").run()))
    assert_as_lightgbm(model, table.slice(0, 100))


@pytest.mark.parametrize("kind", KINDS)
def test_values_add_up_to_the_raw_score_and_interactions_to_the_values(kind):
    model = random_model(kind)
    rows = edge_rows(model, 70)
    for rounds in (None, (min(2, model.rounds), model.rounds), 0):
        values = model.explain(rows, rounds=rounds)
        pairs = model.explain(rows, rounds=rounds, interactions=True)
        raw = model.predict(rows, raw=True, rounds=rounds)
        assert values.dtype == pairs.dtype == np.float32
        np.testing.assert_allclose(values.sum(-1), raw, 0, 3e-6)
        np.testing.assert_allclose(pairs.sum(-1), values, 0, 1e-6)
        np.testing.assert_array_equal(pairs, pairs.swapaxes(-1, -2))


def test_outputs_of_very_different_sizes_each_keep_their_digits():
    model = model_of(["x"], [split(0, leaf(0, 0), leaf(2e30, 2e-30))], [0, 0], width=2)
    np.testing.assert_allclose(model.explain(np.ones((1, 1))), [[[1e30] * 2, [1e-30] * 2]], 1e-6)


def test_leaves_that_no_training_row_reached_are_explained():
    unreached = split(1, leaf(2, count=0), split(0, leaf(4, count=0), leaf(8, count=0), 2))
    model = model_of(["a", "b"], [split(0, leaf(1), unreached)])
    rows = np.array([[-1, 1], [1, -1], [1, 1], [3, 1]])
    values = model.explain(rows)
    np.testing.assert_allclose(values.sum(1), [1, 2, 4, 8], 1e-6)
    assert values[:, -1].tolist() == [1] * 4


def test_statistics_count_towards_their_features(device):
    features = [Feature(name, "category", (0, 1), dtype="int8") for name in "ab"] + ["x"]
    cuts = (np.float32([0]),)
    statistics = (
        Statistic((1,), ("mean",), np.int64([]), np.float32([[0], [-1], [1]]), cuts),
        Statistic((0, 1), ("mean",), np.int64([1 << 32 | 2]), np.float32([[1], [-1]]), cuts),
    )
    lower = split(2, leaf(1, count=3), split(0, leaf(-2), leaf(5, count=2), categories=[0]))
    trees = [split(3, leaf(0, count=4), split(4, leaf(7), lower))]
    model = model_of(features, trees, statistics=statistics)
    table = pa.table({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "x": [1.0, 2.0, -1.0, 1.0]})
    values, pairs = brute_force(model, model.encode(table))
    credit = np.insert(np.eye(4), 3, [[0, 1, 0, 0], [0.5, 0.5, 0, 0]], axis=0)
    np.testing.assert_allclose(model.explain(table, device=device), values @ credit, 0, 1e-6)
    ours = model.explain(table, interactions=True, device=device)
    np.testing.assert_allclose(ours, credit.T @ pairs @ credit, 0, 1e-6)


def test_pieces_threads_and_containers_change_no_bit(monkeypatch, tmp_path):
    model = random_model("targets", categorical=0)
    rows = edge_rows(model, 150)
    whole = model.explain(rows, threads=1)
    pq.write_table(pa.table(list(rows.T), model.schema.names), tmp_path / "rows.parquet", 60)
    np.testing.assert_array_equal(model.explain(rows, threads=3), whole)
    monkeypatch.setattr(explanation, "_PIECE_BYTES", 1000)
    np.testing.assert_array_equal(model.explain(rows), whole)
    np.testing.assert_array_equal(model.explain(tmp_path / "rows.parquet"), whole)
    assert model.explain(rows[:0], interactions=True).shape == (0, 3, 6, 6)


def test_bad_options_are_refused():
    fruit = Feature("fruit", "category", ("apple", "pear"), dtype="string")
    model = model_of([fruit], [split(0, leaf(1), leaf(0), categories=[1])])
    table = pa.table({"fruit": ["plum"]})
    assert model.explain(table)[0] == pytest.approx([-0.5, 0.5])
    with pytest.raises(tm.DataError, match="plum"):
        model.explain(table, unseen="error")
    with pytest.raises(tm.ConfigError, match="interactions is 'yes'"):
        model.explain(table, interactions="yes")
    with pytest.raises(tm.ConfigError, match="rounds is 2"):
        model.explain(table, rounds=2)


def assert_same_on_gpu(model, rows, **options):
    placed = Device("cuda").put(rows)
    for interactions in (False, True):
        found = model.explain(placed, interactions=interactions, **options)
        assert type(found) is type(placed)
        expected = model.explain(rows, interactions=interactions, **options)
        np.testing.assert_array_equal(to_host(found).view(np.uint32), expected.view(np.uint32))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "kind", ["regression", "multiclass", "targets-vector", "single-leaves", "no-rounds"]
)
def test_the_gpu_gives_the_same_bits(kind):
    model = random_model(kind)
    assert_same_on_gpu(model, edge_rows(model, 150))
    assert_same_on_gpu(model, edge_rows(model, 1), rounds=(model.rounds // 2, model.rounds))


@pytest.mark.gpu
@pytest.mark.parametrize("features", [7, 9, 11, 40])
def test_the_gpu_gives_the_same_bits_on_long_paths(features):
    assert_same_on_gpu(*chain(features))


@pytest.mark.gpu
def test_the_gpu_gives_the_same_bits_when_rows_come_in_batches():
    model = random_model(numeric=130, rounds=2)  # A batch of interactions is then 128 rows.
    assert_same_on_gpu(model, edge_rows(model, 131))


@pytest.mark.gpu
@pytest.mark.hardware
@pytest.mark.parametrize("features", [8, 40])
def test_the_gpu_gives_the_same_bits_when_many_blocks_add_at_once(features):
    small = random_model(numeric=features - 3, leaves=300, rounds=8)
    deep = chain(features)[0].forest  # With 40 features its frames leave shared memory.
    model = replace(small, forest=deep.concatenate([deep, *[small.forest] * 6]))
    assert_same_on_gpu(model, edge_rows(model, 20_000))
