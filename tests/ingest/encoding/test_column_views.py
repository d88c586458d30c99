"""Views read the caller's buffers as they lie, on either device and across the bus."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import treemill as tm
from tests.ingest.engine import view_on, with_categories
from treemill.device import CPU, CUDA, Device, to_host
from treemill.ingest.encoding import upload as staging
from treemill.ingest.encoding.column_views import Lookup, Lookups, join, view_arrow, view_matrix
from treemill.ingest.encoding.floats import to_floats
from treemill.ingest.tables.frames import adopt

NAN = np.nan
TYPES = ["?", "i1", "u1", "i2", "u2", "f2", "i4", "u4", "f4", "i8", "u8", "f8"]
LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.T.copy().T,
    "every second column": lambda x: x[:, ::2],
    "one column in twenty": lambda x: x[:, ::20],
    "every third row": lambda x: x[1::3],
    "reversed": lambda x: x[::-1, ::-1],
    "reversed columns": lambda x: x.T.copy().T[::-1],
    "no rows": lambda x: x[:0],
}


@pytest.fixture(autouse=True)
def small_slots(monkeypatch):
    """Makes a few hundred rows cross in several blocks."""
    monkeypatch.setattr(staging, "BLOCK_BYTES", 2048)


def floats(columns, device):
    return to_host(to_floats(columns, Device(device)))


def extremes(dtype, shape):
    """Random bit patterns, so every type's whole range."""
    raw = np.random.default_rng(0).bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    values = np.frombuffer(raw, dtype).reshape(shape)
    return values.view("u1") > 127 if dtype == "?" else values


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_type_and_layout_reads_as_numpy_casts_it(dtype, device):
    matrix = extremes(dtype, (131, 41))
    for name, layout in LAYOUTS.items():
        expected = layout(matrix).astype(np.float32)
        assert_array_equal(floats(view_matrix(layout(matrix)), device), expected, name)
        placed = layout(Device(device).put(matrix))
        assert_array_equal(floats(view_matrix(placed), device), expected, name)


@pytest.mark.parametrize("name", LAYOUTS)
def test_rows_may_straddle_the_buffers_that_they_cross_in(name, device, monkeypatch):
    monkeypatch.setattr(staging, "BLOCK_BYTES", 1 << 30)
    matrix = LAYOUTS[name](extremes("i4", (40_000, 41)))
    place = Device(device)
    sent = staging.uploaded(view_matrix(matrix), place, lambda size: place.xp.empty(size, np.uint8))
    rows = np.arange(0, len(matrix), 1 if device == "cpu" else 7)
    assert_array_equal(floats(sent.keep(rows), device), matrix[rows].astype(np.float32))


def test_odd_numpy_arrays_give_the_values_shown(device):
    records = np.zeros(300, [("pad", "u1"), ("x", "f8", 2)])
    records["x"] = np.arange(600).reshape(300, 2)
    for array in records["x"], records["x"].astype(">i4"), np.broadcast_to([1.5, 2], (300, 2)):
        assert_array_equal(floats(view_matrix(array), device), array)
    masked = np.ma.masked_greater(np.arange(600).reshape(300, 2) % 7, 4)
    assert_array_equal(floats(view_matrix(masked), device), masked.astype(float).filled(NAN))


def test_arrow_offsets_bitmaps_and_bits_are_honoured(device):
    rng = np.random.default_rng(1)
    values, absent = rng.integers(0, 100, (13, 700)), rng.random((13, 700)) < 0.3
    values[0] %= 2
    arrays = [pa.array(values[i].astype(t), mask=absent[i]) for i, t in enumerate(TYPES)]
    # Each column starts at another bit of its bitmap.
    arrays = [array[i : i + 650] for i, array in enumerate([*arrays, pa.nulls(700)])]
    absent[12] = True
    expected = np.column_stack(
        [np.where(absent[i], NAN, values[i])[i : i + 650] for i in range(13)]
    )
    columns = view_arrow(pa.record_batch(arrays, names=[*TYPES, "null"]).slice(3))
    assert_array_equal(floats(columns, device), expected[3:])
    kept = np.r_[0:5, 300:640:7]
    assert_array_equal(floats(columns.keep(kept).slice(2, 600), device), expected[3:][kept[2:-6]])


def test_dictionary_indices_read_through_a_lookup(device):
    indices = pa.array([2, None, 0, 1, 2], pa.int8())
    batch = pa.record_batch(
        {"x": [1.0] * 5, "c": pa.DictionaryArray.from_arrays(indices, list("abc"))}
    )
    columns = view_arrow(batch).with_lookups(Lookups({1: Lookup([7, NAN, 0])}))
    moved = join([view_matrix(np.zeros(5)), columns]).select([2, 1])
    assert_array_equal(floats(moved, device), [[0, 1], [NAN, 1], [7, 1], [NAN, 1], [0, 1]])


def test_categories_match_by_exact_value(device):
    big = 2**62
    for values, categories, codes in [
        (np.array([big + 1, big, -3, 5]), [big, -3, big + 1, 5.5, 2**70], [2, 0, 1, NAN]),
        (np.array([2**64 - 1, 1], "u8"), [-1, 1, 2**64 - 1], [2, 1]),
        (np.array([-0.0, 2.5, NAN, 3, 4], "f2"), [3, 0, 2.5], [1, 2, NAN, 0, NAN]),
        (np.array([True, False]), [True, False], [0, 1]),
        (np.array([1]), [], [NAN]),
    ]:
        for columns in view_matrix(values), view_on(device, values):
            assert_array_equal(floats(with_categories(columns, 0, categories), device)[:, 0], codes)


@pytest.mark.parametrize("distinct", [3, 5000])
@pytest.mark.parametrize("dtype", ["i8", "u2", "f4"])
def test_values_are_counted_exactly(distinct, dtype, device):
    values = np.random.default_rng(2).integers(0, distinct, (50_000, 2)).astype(dtype)
    found = view_on(device, values).keep(np.arange(0, 50_000, 2)).count_values(1)
    assert_array_equal(found, np.unique(values[::2, 1], return_counts=True))


def test_counts_leave_out_missing_values_and_unite_the_zeros(device):
    found = view_on(device, np.array([0.0, -0.0, NAN, -1.5])).count_values(0)
    assert_array_equal(found, [[-1.5, 0], [1, 2]])


def test_times_seconds_apart_stay_distinct(device):
    times = np.array(["2024-01-01T00:00:03", "NaT", "2023-12-31T23:59:59"], "M8[ns]")
    columns = view_matrix(times).with_origin(0, 1_704_067_200 * 10**9, 1e9)
    assert_array_equal(floats(columns, device)[:, 0], [3, NAN, -1])


def test_dlpack_is_read_without_a_copy():
    matrix = np.arange(6, dtype=np.int16).reshape(3, 2)
    only = SimpleNamespace(__dlpack__=matrix.__dlpack__, __dlpack_device__=matrix.__dlpack_device__)
    columns = view_matrix(adopt(only))
    matrix[0, 0] = 9
    assert_array_equal(to_floats(columns, CPU), matrix)


@pytest.mark.gpu
def test_a_producers_stream_is_waited_for():
    cupy, stream = CUDA.xp, CUDA.xp.cuda.Stream(non_blocking=True)
    with stream:
        matrix = cupy.zeros((100_000, 4), np.float32)
        for _ in range(200):
            matrix += 1
        producer = SimpleNamespace(__cuda_array_interface__=matrix.__cuda_array_interface__)
    assert (floats(view_matrix(producer), "cuda") == 200).all()


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.zeros((2, 2), complex), "complex128"), (np.zeros((2, 2, 2)), r"\(2, 2, 2\)")],
)
def test_unreadable_arrays_are_refused(array, message):
    with pytest.raises(tm.DataError, match=message):
        view_matrix(array)


def test_an_arrow_column_of_text_is_refused_by_name():
    with pytest.raises(tm.DataError, match="'city'"):
        view_arrow(pa.record_batch({"city": ["Oslo"]}))


def test_values_are_counted_over_many_rows(device):
    values = np.random.default_rng(0).integers(0, 5, 70_000).astype(np.int8)
    found, counts = view_matrix(Device(device).put(values)).count_values(0)
    assert (found.tolist(), counts.tolist()) == ([*range(5)], np.bincount(values).tolist())
