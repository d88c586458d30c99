"""Packed bins equal a search of the cuts, in the layout that the grower reads."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import treemill as tm
from tests.ingest.engine import expected_bins, pack, stored_codes, survey, view_on, with_categories
from treemill.device import CPU, Device, to_host
from treemill.ingest.binning.packing import Packer, read_bins, take_rows, unpack
from treemill.ingest.encoding import upload as staging
from treemill.ingest.encoding.column_views import view_arrow, view_matrix


def table_of(rows, spreads, dtype="f4"):
    rng = np.random.default_rng(0)
    return np.column_stack([rng.integers(0, n, rows) - n // 2 for n in spreads]).astype(dtype)


def test_columns_take_the_fewest_bits_and_are_padded_with_zeros(device):
    table = np.column_stack([np.arange(1500) % n for n in (3, 4, 15, 16, 255, 256)])
    columns = view_on(device, table)
    matrix = pack(columns, survey(columns, 1000, device)[0], device)
    assert matrix.columns[:, 1].tolist() == [2, 4, 4, 8, 8, 16]
    assert matrix.data.size == 2048 * 42 // 8
    for column in range(6):
        assert_array_equal(stored_codes(matrix, column), np.r_[table[:, column] + 1, [0] * 548])


@pytest.mark.parametrize("dtype", ["i1", "i2", "f4", "f8"])
@pytest.mark.parametrize("order", "CF")
def test_batches_of_any_size_give_the_same_bytes(dtype, order, device, monkeypatch):
    monkeypatch.setattr(staging, "BLOCK_BYTES", 1 << 15)
    table = np.asarray(table_of(2100, [2, 5, 30, 250] * 9, dtype), order=order)
    if dtype[0] == "f":
        table[::11] = np.nan
    cuts, _ = survey(view_matrix(table))
    whole = pack(view_matrix(table), cuts, "cpu")
    assert_array_equal(unpack(whole), expected_bins(table, cuts))
    for columns in view_matrix(table), view_on(device, table):
        pieces = pack(columns, cuts, device, (0, 1, 2, 37, 37, 1024, 1031, 2100))
        assert_array_equal(to_host(pieces.data), whole.data)


@pytest.mark.parametrize("dtype", ["f2", "i2", "u2", "i1", "u1"])
@pytest.mark.parametrize("max_bin", [255, 65_535])
def test_every_bit_pattern_bins_as_its_float32(dtype, max_bin, device):
    size = np.dtype(dtype).itemsize
    values = np.arange(256**size).astype(f"u{size}").view(dtype)
    cuts, _ = survey(view_on(device, values), max_bin, device)
    assert_array_equal(cuts, survey(view_matrix(values.astype(np.float32)), max_bin)[0])
    for table in values, np.column_stack([values, values[::-1]]):
        all_cuts = cuts * table.ndim
        found = unpack(pack(view_on(device, table), all_cuts, device))
        assert_array_equal(found, expected_bins(table, all_cuts))


def test_hundreds_of_half_precision_columns_bin_alike(device):
    table = table_of(70, [50] * 200, "f2")
    cuts, _ = survey(view_matrix(table))
    assert_array_equal(
        unpack(pack(view_on(device, table), cuts, device)), expected_bins(table, cuts)
    )


def test_a_value_on_a_cut_goes_below_it(device):
    cuts = [np.array([-np.inf, 1, np.finfo(np.float32).max], np.float32)] * 2
    values = np.array([-np.inf, -5, 1, 1 + 1e-9, 1 + 1e-6, 1e300, np.inf, np.nan])
    found = unpack(pack(view_on(device, np.column_stack([values, values])), cuts, device))
    assert found[:, 1].tolist() == [1, 2, 2, 2, 3, 4, 4, 0]


def test_a_column_may_change_its_type_between_batches(device):
    packer = Packer([np.array([0.5, 200], np.float32)], {}, 8, Device(device))
    for values, kind in ([-1, None], "int8"), ([255, 1], "uint8"), ([300, 0], "int16"):
        packer.add(view_arrow(pa.record_batch({"x": pa.array(values, kind)})))
    packer.add(view_arrow(pa.record_batch({"x": [True, None]})))
    assert unpack(packer.finish())[:, 0].tolist() == [1, 0, 3, 2, 3, 1, 2, 0]


@pytest.mark.parametrize("count", [0, 1, 255, 256, 300])
def test_a_categorys_bin_is_its_code_plus_one(count, device):
    table = np.column_stack([np.arange(400)[::-1]] * 2) * 3
    columns = with_categories(view_on(device, table), 1, list(range(0, 3 * count, 3)))
    matrix = pack(columns, [np.zeros(0, np.float32)] * 2, device, categories={1: count})
    assert matrix.features[1, 1] == count + 1
    assert_array_equal(unpack(matrix)[::-1, 1], np.r_[1 : count + 1, [0] * (400 - count)])


@pytest.mark.parametrize("dtype", ["i1", "f4"])
def test_only_kept_rows_are_packed(dtype, device, monkeypatch):
    monkeypatch.setattr(staging, "BLOCK_BYTES", 2048)
    table, kept = table_of(3000, [2, 9, 99], dtype), np.r_[3:900:2, 2500:3000]
    cuts, _ = survey(view_matrix(table))
    for columns in view_matrix(table), view_on(device, table):
        found = unpack(pack(columns.keep(kept), cuts, device, (0, 501, 3000)))
        assert_array_equal(found, expected_bins(table[kept], cuts))


def test_rows_can_be_reordered(device):
    table = table_of(1100, [2, 9, 99, 999])
    cuts, _ = survey(view_matrix(table), 1000)
    order = np.random.default_rng(1).permutation(1100)[:1001]
    taken = take_rows(pack(view_matrix(table), cuts, device), order)
    assert_array_equal(to_host(taken.data), pack(view_matrix(table[order]), cuts, "cpu").data)


def test_no_rows_pack_to_nothing(device):
    matrix = pack(view_matrix(np.zeros((0, 2))), [np.ones(1, np.float32)] * 2, device)
    assert unpack(matrix).shape == (0, 2)


def test_a_source_that_grows_or_shrinks_is_refused():
    packer = Packer([np.ones(1, np.float32)], {}, 5, CPU)
    with pytest.raises(tm.DataError, match="changed"):
        packer.add(view_matrix(np.zeros(6)))
    with pytest.raises(tm.DataError, match="changed"):
        packer.finish()


@pytest.mark.gpu
def test_the_last_rows_of_more_than_two_billion_cells_are_binned():
    cupy = Device("cuda").xp
    if hasattr(cupy, "EMULATED"):
        pytest.skip("too large to emulate")
    table = cupy.zeros((4_400_000, 1000), np.int8)
    table[-2:, -1] = 7
    columns = view_matrix(table)
    matrix = pack(columns, survey(columns, 255, "cuda")[0], "cuda")
    last = read_bins(matrix, np.array([998, 999]), np.arange(4_399_997, 4_400_000))
    assert last.tolist() == [[1, 1, 1], [1, 2, 2]]
