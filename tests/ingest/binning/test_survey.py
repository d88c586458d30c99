"""Cuts depend on values alone, use the whole budget, and follow the threshold rules."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from tests.ingest.engine import cuts_of, on_workers, survey, view_on
from treemill.collective import Collective
from treemill.device import CPU, Device, to_host
from treemill.ingest.binning import survey as survey_module
from treemill.ingest.binning.survey import Survey
from treemill.ingest.dataset.holdouts import held_out
from treemill.ingest.encoding.column_views import view_arrow, view_matrix

ZERO, LARGEST = np.float32(1e-35), np.finfo(np.float32).max


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(survey_module, "_MOST_SAMPLED", 700)
    monkeypatch.setattr(survey_module, "_RESERVE_ROWS", 350)


def sizes_of(values, cuts):
    return np.bincount(np.searchsorted(cuts, values.astype(np.float32)), minlength=len(cuts) + 1)


def assert_same_cuts(found, expected):
    assert [cuts.tobytes() for cuts in found] == [cuts.tobytes() for cuts in expected]


def mixed_table(rows=5000):
    rng = np.random.default_rng(0)
    spreads = [1, 2, 5, 16, 17, 100, 120]
    return np.column_stack([rng.integers(-spread, spread, rows) for spread in spreads])


def test_cuts_lie_halfway_between_values(device):
    assert cuts_of(np.array([10, np.nan, 20, 40, 10]), 255, device).tolist() == [15, 30]
    assert cuts_of(np.arange(1, 9), 4, device).tolist() == [2.5, 4.5, 6.5]


@pytest.mark.parametrize("values", [[], [np.nan, np.nan], [3.0, 3.0], [0.0, -0.0, 1e-36, -1e-40]])
def test_a_column_without_two_values_has_no_cuts(values, device):
    assert len(cuts_of(np.array(values), 255, device)) == 0


@pytest.mark.parametrize("dtype", ["i1", "u1", "f2", "f4", "i8"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.usefixtures("small_sample")
def test_rare_values_get_their_bins(dtype, order, device):
    matrix = np.zeros((20_000, 3), dtype, order)
    matrix[::2] = 4
    matrix[[13_001, 19_999], 1], matrix[17_777, 2] = [1, 100], 3
    cuts, _ = survey(view_on(device, matrix), 4, device)
    assert [c.tolist() for c in cuts] == [[2], [0.5, 2.5, 52], [1.5, 3.5]]


def test_no_cut_falls_where_lightgbm_sees_zero(device):
    above, below = np.nextafter(ZERO, 1), np.nextafter(-ZERO, -1)
    assert cuts_of(np.array([-1, 1]), 9, device).tolist() == [ZERO]
    assert cuts_of(np.array([below, -ZERO, 0, ZERO, above]), 9, device).tolist() == [below, ZERO]


def test_infinities_and_neighbouring_floats_are_parted(device):
    one = np.float32(1)
    steps = [one, np.nextafter(one, 2), np.nextafter(np.nextafter(one, 2), 2)]
    values = np.array([-np.inf, -LARGEST, *steps, LARGEST, np.inf], np.float32)
    cuts = cuts_of(values, 255, device)
    assert_array_equal(np.searchsorted(cuts, values), np.arange(7))
    assert cuts[-1] == LARGEST
    assert np.isfinite(cuts_of(np.array([-np.inf, 5, np.inf]), 255, device)).all()


@pytest.mark.parametrize("max_bin", [2, 15, 255, 1000])
def test_continuous_values_fill_every_bin_evenly(max_bin, device):
    values = np.random.default_rng(1).lognormal(size=20_000)
    sizes = sizes_of(values, cuts_of(values, max_bin, device))
    assert len(sizes) == max_bin
    assert sizes.max() - sizes.min() <= 2 or sizes[:-1].max() - sizes[:-1].min() <= 2


@pytest.mark.parametrize("heavy", [-9.0, 0.25, 9.0])
def test_a_heavy_value_has_a_bin_to_itself_and_wastes_no_others(heavy, device):
    values = np.r_[np.random.default_rng(2).normal(size=5000), np.full(45_000, heavy)]
    sizes = np.sort(sizes_of(values, cuts_of(values, 100, device)))
    assert sizes[-1] == 45_000
    assert len(sizes) == 100
    assert sizes[-2] <= 53


def test_a_long_tail_of_counts_uses_the_budget(device):
    values = np.random.default_rng(3).zipf(1.5, 50_000)
    cuts = cuts_of(values, 255, device)
    assert 250 <= len(cuts) <= 254
    assert_array_equal(cuts[:20], np.arange(20) + 1.5)


def test_the_largest_max_bin_is_honoured(device):
    assert_array_equal(cuts_of(np.arange(65_535), 65_535, device), np.arange(65_534) + 0.5)
    assert len(cuts_of(np.arange(100_000), 65_535, device)) > 65_000


@pytest.mark.usefixtures("small_sample")
def test_the_sample_spans_sorted_rows(device):
    values = np.arange(100_000)
    assert abs(sizes_of(values, cuts_of(values, 10, device)) - 10_000).max() < 500


@pytest.mark.usefixtures("small_sample")
def test_cuts_ignore_type_order_batches_and_device(device):
    table = mixed_table()
    expected, _ = survey(view_matrix(table), 32)
    for dtype in "i1", "i2", "f2", "f4", "f8":
        for order in "CF":
            stored = table.astype(dtype, order=order)
            for columns in view_matrix(stored), view_on(device, stored):
                assert_same_cuts(survey(columns, 32, device, (0, 1, 999, 999, 5000))[0], expected)


@pytest.mark.usefixtures("small_sample")
def test_batches_may_lie_on_different_devices(device):
    table = mixed_table()
    taken = Survey(7, 32, Device(device), 5000)
    taken.add(view_on(device, table[2000:]), 2000)
    taken.add(view_matrix(table[:2000]), 0)
    assert_same_cuts(on_workers(1, taken.finish)[0][0], survey(view_matrix(table), 32)[0])


@pytest.mark.usefixtures("small_sample")
def test_workers_find_the_cuts_of_one_process(device):
    # The last column has few values on each worker, but too many in all.
    table, edges = np.column_stack([mixed_table(), np.arange(5000) // 100]), (0, 0, 2301, 5000)

    def work(collective):
        start, stop = edges[collective.rank : collective.rank + 2]
        taken = Survey(8, 32, Device(device), 5000)
        if stop:
            taken.add(view_on(device, table[start:stop]), start)
        return taken.finish(collective)[0]

    for cuts in on_workers(3, work):
        assert_same_cuts(cuts, survey(view_matrix(table), 32)[0])


@pytest.mark.parametrize("dtype", ["i1", "f4"])
@pytest.mark.usefixtures("small_sample")
def test_rows_that_are_not_kept_never_shape_the_cuts(dtype, device):
    table, kept = mixed_table().astype(dtype), np.flatnonzero(np.arange(5000) % 3)
    table[::3] = 127
    blanked = np.where(table == 127, np.nan, table)
    found, _ = survey(view_on(device, table).keep(kept), 32, device)
    assert_same_cuts(found, survey(view_matrix(blanked), 32)[0])


def test_what_lies_under_a_null_is_not_a_value():
    column = pa.array(np.array([1, 7, 3], np.int8), mask=np.array([False, True, False]))
    assert survey(view_arrow(pa.record_batch({"x": column})))[0][0].tolist() == [2]


def test_merging_in_float32_is_reported_only_if_bins_are_lost(device):
    steps = np.arange(1000)
    floats = np.column_stack(
        [1e9 + steps % 5, steps % 5 / 10, 1e9 + steps * 30, 1e300 * (steps % 3)]
    )
    assert survey(view_on(device, floats), 255, device)[1] == [0, 3]
    whole = np.column_stack([2**60 + steps % 2, 2**60 * (steps % 2) + 1, 2**24 + steps % 2])
    assert survey(view_on(device, whole), 255, device)[1] == [0, 2]


def test_merging_across_workers_is_reported():
    def work(collective):
        taken = Survey(2, 255, CPU, 4)
        taken.add(view_matrix(np.array([[2**30 + collective.rank, 0.1]] * 2)), 2 * collective.rank)
        return taken.finish(collective)[1]

    assert on_workers(2, work) == [[0], [0]]


def test_a_validation_fraction_is_a_function_of_the_number(device):
    flags = held_out(CPU, range(20_000), 0.1)
    assert 1850 < flags.sum() < 2150
    assert_array_equal(to_host(held_out(Device(device), range(700, 900), 0.1)), flags[700:900])
    numbers = np.arange(20_000)[::-7]
    assert_array_equal(to_host(held_out(Device(device), numbers, 0.1)), flags[numbers])


@pytest.mark.parametrize("kept", [300, 20_000])
def test_a_narrow_filter_still_fills_every_bin(kept, device):
    rows, first = 10**9, 123_456_789
    values = np.random.default_rng(0).normal(size=(2 * kept, 2)).astype(np.float32)
    values[:, 0] = values[:, 0] > 0
    columns = view_on(device, values).keep(np.arange(0, 2 * kept, 2))

    def work(collective):
        edges = np.linspace(0, columns.span, collective.size**2 + 1).astype(int).tolist()
        taken = Survey(2, 50, Device(device), rows)
        for start, stop in list(pairwise(edges))[collective.rank :: collective.size]:
            taken.add(columns.slice(start, stop), first + start)
        return taken.finish(collective)[0][1]

    cuts = work(Collective())
    counts = np.bincount(np.searchsorted(cuts, values[::2, 1]))
    assert len(counts) == 50
    assert 0.6 < counts.min() / counts.mean() <= counts.max() / counts.mean() < 1.4
    assert_array_equal(on_workers(3, work), [cuts] * 3)


@pytest.mark.parametrize(("other", "merged"), [(1, []), (2, [0])])
def test_values_that_merge_in_float32_are_noticed_across_devices(other, merged, device):
    found, place = Survey(1, 255, Device(device), 2), Device(device)
    found.add(view_matrix(np.array([2**40 + 1])), 0)
    found.add(view_matrix(place.put(np.array([2**40 + other]))), 1)
    assert found.finish(Collective())[1] == merged
