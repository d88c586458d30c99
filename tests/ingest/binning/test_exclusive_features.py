"""Bundles lose nothing, in any row of any worker."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.ingest.engine import expected_bins, on_workers, pack, stored_codes, survey
from treemill.collective import Collective
from treemill.device import to_host
from treemill.ingest.binning import exclusive_features as bundles
from treemill.ingest.binning.exclusive_features import merge_exclusive
from treemill.ingest.binning.packing import unpack
from treemill.ingest.encoding.column_views import view_matrix


def one_hot(rows, levels, seed=0):
    hot = (np.random.default_rng(seed).random(rows) ** 2 * levels).astype(int)
    return (hot[:, None] == np.arange(levels)).astype(np.float32)


def bundled(table, device):
    cuts, _ = survey(view_matrix(table))
    matrix = merge_exclusive(pack(view_matrix(table), cuts, device), Collective())
    assert_array_equal(unpack(matrix), expected_bins(table, cuts))
    return matrix


def test_each_one_hot_group_becomes_one_column(device):
    dense = np.random.default_rng(0).normal(size=(3001, 2))
    table = np.hstack([dense[:, :1], one_hot(3001, 4, 1), dense[:, 1:], one_hot(3001, 40, 2)])
    matrix = bundled(table, device)
    assert matrix.features[:, 0].tolist() == [0, *[1] * 4, 2, *[3] * 40]
    assert matrix.columns[:, 1].tolist() == [8, 4, 8, 8]
    assert not any(stored_codes(matrix, column)[3001:].any() for column in range(4))
    assert_array_equal(to_host(matrix.data), bundled(table, "cpu").data)


def test_dense_data_is_left_as_it_is(device):
    table = np.random.default_rng(0).integers(0, [2, 2, 5, 5, 3, 2], (3000, 6))
    matrix = pack(view_matrix(table), survey(view_matrix(table))[0], device)
    assert merge_exclusive(matrix, Collective()) is matrix


def test_defaults_may_be_missing_or_lie_between_other_bins(device):
    rng = np.random.default_rng(1)
    table = one_hot(2000, 6) * rng.choice([-2, -1, 1, 2, np.nan], (2000, 1))
    table[np.isnan(table).all(axis=1), 1:] = 0
    table[table[:, 5] == 0, 5] = np.nan
    assert len(bundled(table, device).columns) == 1


def test_a_bundle_never_outgrows_a_byte(device):
    matrix = bundled(one_hot(4000, 300), device)
    assert len(matrix.columns) == 3
    assert matrix.columns[:, 2].max() <= 256


@pytest.mark.parametrize("seed", range(4))
def test_conflicts_outside_the_sample_lose_nothing(seed, device, monkeypatch):
    monkeypatch.setattr(bundles, "_SAMPLE_ROWS", 256)
    rng = np.random.default_rng(seed)
    table = (rng.random((5000, 60)) < 0.01) * rng.integers(1, 9, (5000, 60))
    assert len(bundled(table, device).columns) < 60


def test_one_workers_conflict_parts_the_features_on_all(device, monkeypatch):
    monkeypatch.setattr(bundles, "_SAMPLE_ROWS", 256)
    table, edges = one_hot(6000, 5), (0, 3000, 3000, 6000)
    table[5999] = [0, 1, 0, 1, 0]
    cuts, _ = survey(view_matrix(table))

    def work(collective):
        rows = table[edges[collective.rank] : edges[collective.rank + 1]]
        matrix = merge_exclusive(pack(view_matrix(rows), cuts, device), collective)
        return matrix.features, unpack(matrix)

    layouts, bins = zip(*on_workers(3, work), strict=True)
    assert_array_equal(np.vstack(bins), expected_bins(table, cuts))
    assert_array_equal(layouts, [layouts[0]] * 3)
    assert layouts[0][:, 0].max() == 1
    assert layouts[0][1, 0] != layouts[0][3, 0]
