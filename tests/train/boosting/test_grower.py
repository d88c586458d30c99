"""The backends' growers on given gradients: one forest, on any device and any number of workers."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treemill as tm
from tests.ingest.engine import on_workers, pack
from treemill.collective import Collective
from treemill.device import Device, to_host
from treemill.errors import DataError
from treemill.ingest.binning.exclusive_features import merge_exclusive
from treemill.ingest.encoding.column_views import view_matrix
from treemill.train.sets.worker import Worker

LONG, SHORT = [255] * 3, [2, 3, 5, 5, 5, 7, 14]


@dataclass(frozen=True)
class Case:
    rows: int = 3000
    numbers: list = field(default_factory=lambda: LONG + SHORT)
    """How many values each numeric feature takes."""
    categories: list = field(default_factory=list)
    one_hot: int = 0
    outputs: int = 1
    split_outputs: int = 0
    unit_hessian: bool = False
    outlier: float = 1.0
    refit: bool = False
    monotone: bool = False
    interactions: tuple = ()
    rules: dict = field(default_factory=dict)


def case(**settings):
    shape = {key: settings.pop(key) for key in list(settings) if key in Case.__dataclass_fields__}
    return Case(**shape, rules=settings)


CASES = {
    "default": case(),
    "by depth": case(max_depth=4, num_leaves=16),
    "one leaf short": case(max_depth=4, num_leaves=15, unit_hessian=True),
    "stump": case(num_leaves=2),
    "no split": case(min_gain_to_split=1e9, bagging_fraction=0.5),
    "few rows": case(rows=9, min_data_in_leaf=1),
    "out of room": case(rows=900, num_leaves=60, min_data_in_leaf=1, numbers=[255], outlier=0),
    "tiles": case(numbers=[200] * 37, rows=1500, num_leaves=6),
    "joint slots": case(numbers=[5] * 50 + [2] * 9, rows=1500, num_leaves=8, unit_hessian=True),
    "woven by tree": case(numbers=[5, 40, 3] * 40, rows=1100, num_leaves=6, feature_fraction=0.1),
    "sampled": case(feature_fraction=0.7, feature_fraction_bynode=0.6, bagging_fraction=0.6),
    "bundled": case(one_hot=12, num_leaves=12),
    "categories": case(categories=[3, 40], min_data_per_group=5, cat_smooth=2.0, num_leaves=12),
    "long features": case(numbers=[700, 9], categories=[6000], cat_smooth=1.0, num_leaves=5),
    "only long features": case(numbers=[300], num_leaves=5, bagging_fraction=0.8),
    "long, vector": case(numbers=[300, 5000], outputs=3, vector_leaves=True, num_leaves=4),
    "long, 32 bits": case(numbers=[300, 5000], gradient_bits=32, num_leaves=4),
    "4 bits": case(gradient_bits=4, num_leaves=8),
    "32 bits": case(gradient_bits=32, num_leaves=8, unit_hessian=True),
    "outlier": case(outlier=1e7, num_leaves=8),
    "wide sums": case(rows=140_000, numbers=[255, 4], num_leaves=5),
    "float32": case(float32_gain=True, categories=[20], num_leaves=8, lambda_l1=0.5),
    "clipped": case(monotone=True, max_delta_step=0.4, lambda_l2=2.0, num_leaves=12),
    "interactions": case(interactions=((0, 1, 4), (1, 2, 5)), num_leaves=12),
    "a tree each": case(outputs=3, num_leaves=6),
    "vector": case(outputs=2, vector_leaves=True, categories=[12], num_leaves=5),
    "vector, odd": case(outputs=3, vector_leaves=True, unit_hessian=True, num_leaves=5),
    "reduced": case(outputs=4, split_outputs=1, vector_leaves=True, num_leaves=6),
    "refit": case(refit=True, bagging_fraction=0.7, num_leaves=6),
}
LARGE = {
    "deep": case(rows=300_000, numbers=[255] * 20, num_leaves=1023, max_depth=10),
    "wide": case(rows=20_000, numbers=[255] * 300 + [5] * 90, num_leaves=255, max_depth=8),
    "most leaves": case(rows=400_000, numbers=LONG, num_leaves=32768, min_data_in_leaf=2),
    "unbounded": case(rows=1_200_000, categories=[250], num_leaves=255, bagging_fraction=0.9),
    "long": case(rows=300_000, numbers=[1000] * 5 + [9000, 20], num_leaves=100, max_depth=8),
    "many outputs": case(rows=9000, outputs=40, vector_leaves=True, categories=[30]),
    "many trees": case(rows=50_000, outputs=11, one_hot=30, num_leaves=200, max_depth=9),
}


def table(case):
    """Features, gradients and hessians; the last tenth of the rows are for validation."""
    rng = np.random.default_rng(0)
    rows, sizes = case.rows + case.rows // 10, case.numbers + case.categories
    x = np.floor(rng.random((rows, len(sizes))) ** 1.5 * sizes).astype(np.float32)
    signal = np.sin(x[:, rng.integers(len(sizes), size=(case.outputs, 6))] * 0.3).sum(axis=2).T
    signal += np.sin(x[:, -1])
    x[:, ::2][rng.random(x[:, ::2].shape) < 0.1] = np.nan
    hot = rng.integers(case.one_hot + 1, size=(rows, 1)) == np.arange(case.one_hot)
    signal += hot @ rng.normal(size=case.one_hot)
    signal -= signal.mean()
    gradient = (signal * bool(case.outlier) + rng.normal(size=signal.shape)).astype(np.float32)
    gradient[:, 0] *= case.outlier
    return np.hstack([x, hot]), gradient, rng.uniform(0.1, 1, signal.shape).astype(np.float32)


def grow(case, device, collective=None, share=slice(None), spoil=None):
    """Two rounds' trees, then the scores of this worker's training rows and of validation."""
    device, collective = Device(device), collective or Collective()
    x, gradient, hessian = table(case)
    sizes = case.numbers + case.categories + [2] * case.one_hot
    cuts = [np.arange(size - 1, dtype=np.float32) for size in sizes]
    categories = dict(enumerate(case.categories, len(case.numbers)))
    first, last, _ = share.indices(case.rows)

    def scored(rows):
        bins = merge_exclusive(
            pack(view_matrix(rows), cuts, device.kind, None, categories), collective
        )
        return bins.native(), device.xp.zeros((case.outputs, len(rows)), np.float32)

    def pair(columns):
        arrays = [device.put(a[:columns, first:last].copy()) for a in (gradient, hessian)]
        return arrays[0], None if case.unit_hessian else arrays[1]

    def set_leaves(tree, leaves):
        counts = np.bincount(to_host(leaf_of_row) + 1, minlength=leaves + 1)[1:]
        refitted[:leaves] = device.put(np.sum(collective.gather(counts), axis=0) / 100)

    rules = device.native.GrowthRules()
    for name, value in case.rules.items():
        setattr(rules, name, value)
    train, valid, values = scored(x[first:last]), scored(x[case.rows :]), pair(case.outputs)
    leaf_of_row = device.xp.zeros(last - first, np.int32)
    refitted = device.xp.zeros(rules.num_leaves, np.float64)
    grower = device.native.Grower(
        rules,
        categorical=[feature in categories for feature in range(len(sizes))],
        monotone=[feature % 3 - 1 for feature in range(len(sizes) * case.monotone)],
        interactions=case.interactions,
        train=train,
        valid=[valid],
        values=values,
        splits=pair(case.split_outputs) if case.split_outputs else None,
        first_row=first,
        total_rows=case.rows,
        all_reduce=Worker(device, collective).reduce_in_place if collective.size > 1 else None,
        refit=(leaf_of_row, refitted, set_leaves) if case.refit else None,
    )
    crew = device.native.Crew([grower])
    crew.grow(0)
    values[0][...] += 5 * train[1]
    if spoil:
        values[spoil[0]][0, 7] = spoil[1]
    crew.grow(1)
    return grower.take(), to_host(train[1]), to_host(valid[1])


def assert_same(grown, expected, share=slice(None)):
    for name, array in expected[0].items():
        assert_array_equal(grown[0][name], array, err_msg=name)
    assert_array_equal(grown[1], expected[1][:, share])
    assert_array_equal(grown[2], expected[2])


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_the_gpu_grows_the_cpus_trees(name):
    expected = grow(CASES[name], "cpu")
    assert (expected[0]["feature"] >= 0).any() == (name != "no split")
    assert_same(grow(CASES[name], "cuda"), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("name", LARGE)
@pytest.mark.hardware
def test_the_gpu_grows_large_trees_alike(name):
    assert_same(grow(LARGE[name], "cuda"), grow(LARGE[name], "cpu"))


@pytest.mark.parametrize("name", CASES)
def test_workers_grow_one_processs_trees(name, device):
    case = CASES[name]
    shares = [slice(*ends) for ends in pairwise([0, case.rows // 3, case.rows // 3, case.rows])]
    results = on_workers(3, lambda workers: grow(case, device, workers, shares[workers.rank]))
    expected = grow(case, "cpu")
    for grown, share in zip(results, shares, strict=True):
        assert_same(grown, expected, share)


@pytest.mark.parametrize("spoil", [(0, np.nan), (0, -np.inf), (1, np.inf), (1, -1.0)])
def test_an_unusable_gradient_names_its_round(spoil, device):
    with pytest.raises(DataError, match="In round 1 a gradient or hessian is not finite"):
        grow(case(num_leaves=4), device, spoil=spoil)


@pytest.mark.gpu
@pytest.mark.hardware
def test_large_numbers_of_trees_side_by_side_always_come_out_alike():
    x, scores, _ = table(case(rows=45_000, outputs=7, one_hot=40))
    data = tm.Bin().run(tm.Read(x, label=scores.argmax(axis=0)).run(), device="cuda")
    train = tm.Train(objective="multiclass", num_iterations=400, num_leaves=1023, max_depth=10)
    assert len({train.run(data).fingerprint for _ in range(4)}) == 1
