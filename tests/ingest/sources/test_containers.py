"""The same values give the same model, whatever holds them."""

import datetime as dt
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import treemill as tm
from tests.ingest.reading import NAN, binned, contents, encoded, fitted, trained, write
from treemill.device import Device, to_host
from treemill.ingest.binning.passes import Passes
from treemill.ingest.sources import streams
from treemill.ingest.sources.partitions import Partitions
from treemill.ingest.tables import frames

STORAGES = {
    "flag": [pa.bool_(), pa.uint8(), pa.int64(), pa.float32()],
    "small": [pa.int8(), pa.int16(), pa.int32(), pa.float64(), pa.decimal128(22, 2)],
    "count": [pa.uint16(), pa.uint32(), pa.uint64(), pa.int64(), pa.float32()],
    "half": [pa.float16(), pa.float32(), pa.float64()],
    "code": [pa.int16(), pa.uint64(), pa.float32(), pa.float64()],
    "word": [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), "dictionary"],
    "when": [pa.timestamp(unit) for unit in ("s", "ms", "us", "ns")],
    "day": [pa.date32(), pa.date64(), pa.timestamp("us")],
    "wait": [pa.duration(unit) for unit in ("s", "ms", "ns")],
    "y": [pa.int16(), pa.float32(), pa.float64()],
}
SETTINGS = {"categorical": ["code"], "valid": 0.2, "max_categories": 6}


def random_table(rng, rows=500):
    values = {
        "flag": rng.random(rows) < 0.3,
        "small": rng.integers(-128, 128, rows),
        "count": rng.integers(0, 60000, rows),
        "half": rng.standard_normal(rows).astype(np.float16).astype(np.float32),
        "code": rng.choice([3, 70, 71, 900, 901, 902, 30000], rows),
        "word": rng.choice(["ash", "béch", "a much longer name", "elm", "fir", "oak", "Oak"], rows),
        "when": rng.integers(1.6e9, 1.7e9, rows).astype("M8[s]"),
        "day": rng.integers(19000, 19030, rows).astype("M8[D]"),
        "wait": rng.integers(-50, 5000, rows).astype("m8[s]"),
    }
    columns = {name: pa.array(v, mask=rng.random(rows) < 0.1) for name, v in values.items()}
    return pa.table({**columns, "y": values["small"] // 9 + (values["word"] == "elm") * 20})


def retyped(table, rng):
    def stored(name):
        dtype = STORAGES[name][rng.integers(len(STORAGES[name]))]
        return (
            table[name].dictionary_encode() if isinstance(dtype, str) else table[name].cast(dtype)
        )

    return pa.table({name: stored(name) for name in table.column_names})


def parts_of(table, rng):
    edges = [0, *np.sort(rng.integers(0, len(table), 4)), len(table)]
    return [table[start:stop] for start, stop in pairwise(edges)]


def containers(table, rng, folder):
    def plain():
        return retyped(table, rng).set_column(5, "word", table["word"])

    chunked = pa.concat_tables(parts_of(retyped(table, rng), rng))
    yield "chunks", chunked
    yield "stream", chunked.to_reader(max_chunksize=77)
    yield "partitions", Partitions([lambda p=p: p for p in parts_of(retyped(table, rng), rng)])
    drifting = [retyped(part, rng) for part in parts_of(table, rng)]
    yield "parquet", write(folder / "drift", *drifting, row_group_size=int(rng.integers(20, 200)))
    yield "dataset", pyarrow.dataset.dataset(write(folder / "even", *parts_of(plain(), rng)))
    yield "pandas", table.to_pandas()
    yield "arrow-backed", plain().to_pandas(types_mapper=pd.ArrowDtype)
    yield "nullable", table.to_pandas().convert_dtypes().astype({"word": "category"})
    yield "records", table.to_pylist()
    if pl := sys.modules.get("polars"):
        frame = pl.concat([pl.from_arrow(part) for part in parts_of(plain(), rng)], rechunk=False)
        yield "polars", frame
        yield "lazy", frame.lazy().with_columns(pl.col("word").cast(pl.Categorical))


@pytest.mark.parametrize("seed", range(4))
def test_every_container_type_and_split_gives_one_fingerprint(seed, device, tmp_path, monkeypatch):
    if device == "cpu":
        pytest.importorskip("polars")
    rng = np.random.default_rng(seed)
    table = random_table(rng)
    expected = binned(table, **SETTINGS)
    model = trained(expected)
    if seed % 2:
        monkeypatch.setattr(frames, "PIECE_BYTES", 3000)
        monkeypatch.setattr(streams, "PIECE_BYTES", 8000)
        monkeypatch.setattr(streams, "_HELD_BYTES", 8000)
    for name, source in containers(table, rng, tmp_path):
        bins = binned(source, device=device, **SETTINGS)
        assert contents(bins) == contents(expected), name
        assert trained(bins).fingerprint == model.fingerprint, name
        if name != "stream":
            assert_array_equal(model.encode(source), model.encode(table), err_msg=name)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OnlyCudaInterface:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


def matrices(x, xp):
    placed = xp.asarray(x)
    yield from (placed.astype(dtype) for dtype in ("i1", "i2", "i8", "f2", "f4", "f8"))
    yield xp.asfortranarray(placed)
    yield xp.repeat(placed, 2, axis=1)[:, ::2]
    yield placed[::-1, ::-1].copy()[::-1, ::-1]
    yield OnlyDLPack(placed)
    if xp is not np:
        yield OnlyCudaInterface(placed)
        return
    yield np.broadcast_to(x, x.shape)  # Read-only.
    yield from (x.astype(">i4"), x.astype(object), x.tolist(), np.ma.masked_array(x))
    yield from (sparse.csr_matrix(x), sparse.csc_array(x), sparse.coo_matrix(x))
    yield pd.DataFrame(x, columns=["f0", "f1", "f2", "f3"])


def test_every_layout_of_a_matrix_gives_the_values_shown(device):
    rng, xp = np.random.default_rng(0), Device(device).xp
    x = rng.integers(-9, 9, (200, 4)) * (rng.random((200, 4)) < 0.6)
    y, settings = x[:, 0] * x[:, 2], {"categorical": [2], "valid": 0.25}
    expected = binned(x, label=y, **settings)
    model = trained(expected)
    assert_array_equal(model.encode(x)[:, [0, 1, 3]], x[:, [0, 1, 3]])
    for number, matrix in enumerate(matrices(x, xp)):
        bins = binned(matrix, label=xp.asarray(y), device=device, **settings)
        assert contents(bins) == contents(expected), number
        assert trained(bins).fingerprint == model.fingerprint, number
        assert_array_equal(to_host(model.encode(matrix)), model.encode(x), err_msg=str(number))


@pytest.mark.gpu
def test_a_matrix_from_another_stream_is_awaited():
    cupy = Device("cuda").xp
    x = np.arange(40_000, dtype=np.float32).reshape(-1, 4) % 97
    placed, stream = cupy.zeros(x.shape, np.float32), cupy.cuda.Stream(non_blocking=True)
    source = cupy.asarray(x)
    cupy.cuda.Stream.null.synchronize()
    with stream:
        for _ in range(200):
            placed += source
        given = OnlyCudaInterface(placed)
    expected = binned(x * 200, label=x[:, 0])
    assert contents(binned(given, label=x[:, 0], device="cuda")) == contents(expected)


def test_masked_entries_are_missing():
    x = np.ma.masked_array([[1, 2], [3, 4]], [[0, 1], [0, 0]])
    assert_array_equal(encoded(x), [[1, NAN], [3, 4]])


def test_a_wide_sparse_matrix_is_made_dense_a_few_rows_at_a_time():
    x = sparse.eye(50_000, 2_000, dtype=np.float32, format="csr")
    source = tm.Read(x).run().streams[0].source
    first = next(iter(source.frames(0, source.rows, list(source.types))))
    assert first.values.nbytes <= 64 << 20 < 4 * 50_000 * 2_000


def views_of(source):
    dataset = tm.Read(source, label=np.zeros(len(source))).run()
    seen = []
    Passes(dataset, tm.Context(requested_device="cpu"), max_categories=9).first_pass(
        lambda columns, first_row: seen.extend(columns.views)
    )
    return seen


def test_nullable_int8_is_read_in_the_callers_own_bytes():
    pl = pytest.importorskip("polars")
    values = np.arange(100, dtype=np.int8)
    column = pa.array(values, mask=values % 7 == 0)
    sources = [
        pa.table({"x": column}),
        pl.DataFrame({"x": column}),
        pd.DataFrame({"x": pd.arrays.IntegerArray(values, values % 7 == 0)}, copy=False),
        pd.DataFrame({"x": pd.arrays.ArrowExtensionArray(column)}),
    ]
    for source in sources:
        (view,) = views_of(source)
        assert (view["address"], view["stride"]) == (values.ctypes.data, 1)
        assert view["validity"]


@pytest.mark.parametrize("order", "CF")
def test_a_pandas_frame_over_a_matrix_is_read_in_place(order):
    x = np.asarray(np.arange(120_000).reshape(-1, 4) % 97, np.int8, order)
    frame = pd.DataFrame(x, copy=False)
    assert [view["address"] for view in views_of(frame)] == [c.ctypes.data for c in x.T]
    for columns in ([3, 2, 1, 0], [0, 1, 3], [2]):
        assert_array_equal(encoded(frame[columns]), x[:, columns])


def test_what_pandas_cut_makes_is_a_category():
    frame = pd.DataFrame({"x": pd.cut([1, 9, 9, NAN], [0, 5, 10]), "y": 0})
    assert binned(frame).schema.features[0].categories == ("(5, 10]", "(0, 5]")


def test_a_chunked_polars_frame_is_left_as_it_is():
    pl = pytest.importorskip("polars")
    frame = pl.concat([pl.DataFrame({"x": [n], "y": [n]}) for n in range(3)], rechunk=False)
    binned(frame)
    assert frame.n_chunks("all") == [3, 3]


def test_a_polars_categorical_with_huge_codes_keeps_three_values():
    pl = pytest.importorskip("polars")
    pool = pl.int_range(1_100_000, eager=True).cast(pl.String).cast(pl.Categorical)
    frame = pl.DataFrame({"x": pl.Series(list("cabb"), dtype=pl.Categorical), "y": [1, 2, 3, 4]})
    assert frame["x"].to_physical().min() >= len(pool)
    dataset = tm.Read(frame, label="y").run()
    assert max(batch.frame.nbytes for batch in dataset.streams[0].batches(["x"], 0, 4)) < 200
    bins = tm.Bin().run(dataset, device="cpu")
    assert bins.schema.features[0].categories == ("b", "a", "c")
    assert bins.train.bins.columns[0, 1] == 2


def test_128_bit_integers_are_numbers():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"x": pl.Series([2**100, None], dtype=pl.Int128)})
    for source in (frame, frame.lazy()):
        assert_array_equal(encoded(source).ravel(), [2.0**100, NAN])


def test_a_null_in_a_polars_enum_is_missing():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"x": pl.Series(["b", None, "b", "a"], dtype=pl.Enum(["z", "a", "b"]))})
    assert_array_equal(encoded(frame).ravel(), [0, NAN, 0, 1])


@pytest.mark.parametrize("library", ["arrow", "polars"])
@pytest.mark.parametrize(
    "column",
    [
        pa.array(["u", "v", None]),
        pa.array(["u", "v", None]).dictionary_encode(),
        pa.array([1.5, 2.5, None], pa.float16()),
        pa.array([dt.date(2024, 1, 1), dt.date(2024, 1, 2), None]),
        pa.array([dt.time(1), dt.time(2), None]),
        pa.array([1, 2, None], pa.timestamp("ms", "Europe/Oslo")),
    ],
    ids=lambda column: str(column.type),
)
def test_a_column_of_any_type_is_learned_from(library, column):
    table = pa.table({"x": column, "y": [1, 5, 9]})
    source = table if library == "arrow" else pytest.importorskip("polars").from_arrow(table)
    assert fitted(source).predict(source) == pytest.approx([1, 5, 9], abs=1e-4)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pa.table({"x": [[[1]]], "y": [1]}), r"'x' is a list.*exclude=\['x'\]"),
        (pd.DataFrame({"x": [1, "a"], "y": 1}), r"'x'.*exclude=\['x'\]"),
        (pd.DataFrame({"x": [1j], "y": 1}), r"'x'.*exclude=\['x'\]"),
        (pa.table({"x": [b"\xff"], "y": [1]}), "'x'.*UTF-8"),
        (pd.DataFrame([[1, 2, 3]], columns=["x", "x", "y"]), "more than one column named 'x'"),
        ({"x": [1, 2], "y": [1]}, "differ in length"),
        ([[1, 2], [3]], "rows differ in length"),
        ([np.eye(2), np.eye(2)], "Join them"),
        (np.zeros(3), "reshape"),
        (np.zeros((3, 1), complex), "complex"),
        (object(), "Cannot read a object"),
    ],
)
def test_what_is_no_table_of_features_is_refused(source, message):
    with pytest.raises(tm.DataError, match=message):
        binned(source)


def test_binning_a_matrix_imports_no_frame_library():
    program = (
        "import sys, numpy, treemill as tm; x = numpy.ones((3, 2));"
        "tm.Bin().run(tm.Read(x, label=x[:, 0]).run(), device='cpu');"
        "print(*{'polars', 'dask', 'cupy', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
