"""Folders whose files differ, and the ways of naming files."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from pyarrow import fs

import treemill as tm
from tests.ingest.reading import NAN, binned, contents, encoded, rows_of, trained, write


def column(values, dtype=None):
    return {"x": pa.array(values, dtype)}


def test_float16_then_float32_keeps_a_large_value(tmp_path):
    write(tmp_path, column(np.float16([1.5])), column([100000.5], pa.float32()))
    assert encoded(tmp_path).tolist() == [[1.5], [100000.5]]


def test_int8_then_int16_is_one_int16_column(tmp_path):
    write(tmp_path, column([-5], pa.int8()), column([300], pa.int16()))
    assert tm.Read(tmp_path).run().to_arrow() == pa.table(column([-5, 300], pa.int16()))


NUMBERS = [
    (pa.bool_(), True),
    *((pa.int8(), -128), (pa.uint8(), 255), (pa.int32(), 2**24 + 1), (pa.int64(), -(2**40) - 1)),
    *((pa.uint64(), 2**63), (pa.float16(), 0.5), (pa.float32(), 2.0**100), (pa.float64(), 0.1)),
    (pa.decimal128(5, 2), Decimal("123.25")),
]


@pytest.mark.parametrize("first", range(len(NUMBERS)))
def test_any_two_number_types_join_without_loss(tmp_path, first):
    for second in NUMBERS:
        pair = NUMBERS[first], second
        write(tmp_path, *(column([value], dtype) for dtype, value in pair))
        assert rows_of(tmp_path)["x"] == [value for _, value in pair], pair


def test_dates_and_timestamps_of_any_unit_join(tmp_path):
    day = dt.datetime(2024, 3, 1)
    later = [day + dt.timedelta(seconds=seconds) for seconds in (2, 4.5)]
    parts = [
        (day.date(), pa.date32()),
        (later[0], pa.timestamp("ms")),
        (later[1], pa.timestamp("ns")),
    ]
    write(tmp_path, *(column([value], dtype) for value, dtype in parts))
    assert encoded(tmp_path).ravel().tolist() == [-2, 0, 2.5]


def test_a_column_that_appears_later_is_missing_before_with_a_warning(tmp_path):
    write(tmp_path, {"x": [1]}, {"x": [2], "late": [7], "word": ["a"]})
    with pytest.warns(tm.TreemillWarning) as caught:
        assert_array_equal(encoded(tmp_path), [[1, NAN, NAN], [2, 7, 0]])
    assert "'late' is absent from 1 of 2 files" in str(caught[0].message)
    assert "'word'" in str(caught[1].message)


@pytest.mark.parametrize("dtype", [pa.null(), pa.string(), pa.float64(), pa.int32()])
def test_text_that_is_all_null_in_the_first_file_is_one_text_column(tmp_path, dtype):
    # pandas writes a column of NaN as doubles, and Spark one of NULL as integers.
    write(tmp_path, column([None], dtype), column(["b", "a", "b"]))
    assert_array_equal(encoded(tmp_path).ravel(), [NAN, 0, 1, 0])


def test_numbers_in_one_file_and_text_in_another_name_the_column_and_both_files(tmp_path):
    write(tmp_path, {"x": [1], "z": [1]}, {"x": [2], "z": [2]}, {"x": ["a"], "z": [3]})
    with pytest.raises(tm.DataError, match=r"'x' is int64 in .*part\.0.* string in .*part\.2"):
        tm.Read(tmp_path).run()
    assert rows_of(tmp_path, exclude="x") == {"z": [1, 2, 3]}


def test_reordered_columns_empty_files_and_markers_give_the_clean_data(tmp_path, recwarn):
    table = pa.table({"a": [1, 2, 3, 4], "b": list("xyxz"), "y": [0.0, 1, 0, 1]})
    guessed = pa.table({"a": pa.array([], pa.string())})
    write(tmp_path, guessed, table[:2], table[:0], table[2:].select(["y", "b", "a"]))
    for name in ("_SUCCESS", ".part.0.parquet.crc", "part.1.parquet.crc", "_temporary/0/a.parquet"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"crc")
    assert contents(binned(tmp_path)) == contents(binned(table))
    assert not recwarn


@pytest.mark.parametrize("kept", [0, 3, 100, -1])
def test_a_truncated_file_is_named_by_read(tmp_path, kept):
    path = write(tmp_path, column([1]), column([2])) / "part.1.parquet"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(tm.DataError, match=r"part\.1\.parquet.*truncated"):
        tm.Read(tmp_path).run()


def test_a_damaged_page_is_named(tmp_path):
    options = {"write_page_checksum": True, "compression": None, "use_dictionary": False}
    path = write(tmp_path, column(np.arange(1000)), **options) / "part.0.parquet"
    data = path.read_bytes()
    path.write_bytes(data[:4000] + b"\xff" + data[4001:])
    with pytest.raises(tm.DataError, match=r"part\.0\.parquet.*damaged"):
        rows_of(tmp_path)


def test_a_file_rewritten_after_read_is_refused(tmp_path):
    dataset = tm.Read(write(tmp_path, column([1, 2]))).run()
    write(tmp_path, column([3, 4, 5]))
    with pytest.raises(tm.DataError, match=r"part\.0\.parquet changed"):
        dataset.to_arrow()


def test_each_files_own_dictionary_becomes_one_by_value(tmp_path):
    parts = (["pear", "apple", "pear"], ["apple", "plum", "apple"])
    write(tmp_path, *({"x": pa.array(part).dictionary_encode(), "y": [1, 2, 3]} for part in parts))
    bins = binned(tmp_path)
    assert bins.schema.features[0].categories == ("apple", "pear", "plum")
    assert contents(bins)[2][None][0] == [[2], [1], [2], [1], [3], [1]]


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_text_is_read_in_every_encoding(tmp_path, encoding):
    write(tmp_path, column(["ab", None, "ac"]), use_dictionary=False, column_encoding=encoding)
    assert_array_equal(encoded(tmp_path).ravel(), [0, NAN, 1])


@pytest.mark.parametrize("piece_bytes", [2_000, 30_000, 1 << 24])
def test_a_wide_file_is_read_whole_in_pieces_of_any_size(tmp_path, monkeypatch, piece_bytes):
    monkeypatch.setattr("treemill.ingest.tables.frames.PIECE_BYTES", piece_bytes)
    values = np.random.default_rng(0).integers(0, 100, (150, 500), np.int8)
    table = pa.table({f"c{n}": own for n, own in enumerate(values)})
    table = table.add_column(70, "word", [np.char.add("w", values[0].astype(str))])
    write(tmp_path, table, row_group_size=170)
    assert tm.Read(tmp_path).run().to_arrow() == table


def test_wide_files_may_encode_their_text_differently(tmp_path):
    table = pa.table({f"c{n}": [n, -n] for n in range(150)} | {"word": ["a", "b"]})
    write(tmp_path, table, names=["1.parquet"])
    delta = {"use_dictionary": False, "column_encoding": {"word": "DELTA_BYTE_ARRAY"}}
    write(tmp_path, table, names=["2.parquet"], **delta)
    assert tm.Read(tmp_path).run().to_arrow() == pa.concat_tables([table, table])


def test_wide_files_are_read_by_name_whatever_the_order_of_their_columns(tmp_path):
    columns = {f"c{n}": [n, None, -n] for n in range(150)}
    columns |= {"a": [{"b": 1, "c": [2]}, None, {"b": None, "c": []}], "a.b": [7, 8, 9]}
    table, rng = pa.table(columns), np.random.default_rng(0)
    shuffled = [table.select(rng.permutation(len(columns)).tolist()) for _ in range(3)]
    write(tmp_path, table, *shuffled, *reversed(shuffled))
    source = tm.Read(tmp_path, exclude="a").run().streams[0].source
    for names in (list(columns)[::-1], [name for name in columns if name != "a"]):
        read = pa.concat_tables(source.tables(0, source.rows, names))
        assert read.to_pydict() == {name: columns[name] * 7 for name in names}


def test_hive_keys_are_typed_columns(tmp_path):
    folders = ["n=2/city=S%C3%A3o%20Paulo", "n=10/city=__HIVE_DEFAULT_PARTITION__"]
    names = [f"day=2024-01-02/{folder}/0.parquet" for folder in folders]
    write(tmp_path / "root=no", column([1]), column([2]), names=names)
    assert rows_of(tmp_path / "root=no") == {
        "x": [1, 2],
        "day": [dt.date(2024, 1, 2)] * 2,
        "n": [2, 10],
        "city": ["São Paulo", None],
    }


def test_one_partition_of_a_lake_is_new_data_with_its_own_key(tmp_path):
    parts = [{"x": [1, 2], "y": [n, n]} for n in (0, 8)]
    write(tmp_path, *parts, names=["shop=007/0.parquet", "shop=b/0.parquet"])
    with pytest.warns(tm.TreemillWarning, match="trained on too"):
        bins = binned(tmp_path, valid=tmp_path / "shop=007")
    assert contents(bins)[2]["valid"][0] == contents(bins)[2][None][0][:2]
    model = trained(bins)
    assert model.predict(tmp_path / "shop=b" / "0.parquet").tolist() == [8, 8]
    scores = tm.Score(tmp_path / "shop=007", tmp_path / "scores").run(model, device="cpu")
    assert rows_of(scores) == {"prediction": [0, 0]}


def test_scoring_warns_of_a_file_that_lacks_a_feature(tmp_path):
    model = trained(binned({"x": [1, 2], "y": [0, 1]}))
    lake = write(tmp_path / "lake", {"x": [1]}, {"renamed": [2]})
    with pytest.warns(tm.TreemillWarning, match=r"'x' is absent.*part\.1"):
        model.predict(lake)
    with pytest.warns(tm.TreemillWarning, match=r"'x' is absent.*part\.1"):
        tm.Score(lake, tmp_path / "scores").run(model, device="cpu")


def test_files_that_are_read_twice_get_a_warning(tmp_path, recwarn):
    last = write(tmp_path, column([1]), column([2])) / "part.1.parquet"
    tm.Read(tmp_path, valid={"train": tmp_path}).run()
    assert not recwarn
    with pytest.warns(tm.TreemillWarning, match=r"trained on too, such as .*part\.1"):
        tm.Read(tmp_path, valid=last).run()
    with pytest.warns(tm.TreemillWarning, match=r"twice, such as .*part\.1"):
        tm.Read([tmp_path, last]).run()


def test_many_absent_columns_get_few_warnings(tmp_path):
    write(tmp_path, {"x": [1]}, {f"c{n}": [1] for n in range(30)})
    with pytest.warns(tm.TreemillWarning) as caught:
        tm.Read(tmp_path).run()
    assert len(caught) == 10
    assert "21 more columns" in str(caught[-1].message)


def test_folders_globs_lists_and_urls_find_the_same_files_in_natural_order(tmp_path):
    write(tmp_path, *(column([n]) for n in range(12)))
    listed = [tmp_path / f"part.{n}.parquet" for n in range(12)]
    for source in (tmp_path, f"{tmp_path}/", f"{tmp_path}/part.*", listed, tmp_path.as_uri()):
        assert rows_of(source) == {"x": list(range(12))}
    assert rows_of(f"{tmp_path}/**/part.1?.parquet") == {"x": [10, 11]}
    subtree = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    assert rows_of("part.3.parquet", filesystem=subtree) == {"x": [3]}


def test_an_fsspec_url_is_read():
    memory = pytest.importorskip("fsspec").filesystem("memory")
    with memory.open("/treemill-lake/k=a/0.parquet", "wb") as file:
        pq.write_table(pa.table(column([5])), file)
    try:
        assert rows_of("memory://treemill-lake") == {"x": [5], "k": ["a"]}
        assert rows_of("/treemill-lake", filesystem=memory) == {"x": [5], "k": ["a"]}
    finally:
        memory.rm("/treemill-lake", recursive=True)


@pytest.mark.parametrize("opener", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_files_and_streams_are_read(tmp_path, opener):
    table = pa.table({"a": [1, None, 3], "b": pa.array(["u", "v", None]).dictionary_encode()})
    with opener(tmp_path / "t.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    assert rows_of(tmp_path) == table.to_pydict()
    assert rows_of(tmp_path, features=["b"]) == {"b": ["u", "v", None]}


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "no file or folder .*absent"), ("", "no data files"), ("*.csv", "no data files")],
)
def test_a_path_without_data_is_named(tmp_path, name, message):
    with pytest.raises(tm.DataError, match=message):
        tm.Read(tmp_path / name).run()


def test_an_empty_path_is_not_the_current_folder(tmp_path):
    with pytest.raises(tm.DataError, match="path is empty"):
        tm.Read("").relative_to(write(tmp_path, column([1]))).run()


def test_a_delta_table_is_not_taken_for_a_plain_folder(tmp_path):
    (write(tmp_path, column([1]), column([2])) / "_delta_log").mkdir()
    with pytest.raises(tm.DataError, match="Delta Lake"):
        tm.Read(tmp_path).run()
    assert rows_of([tmp_path / "part.1.parquet"]) == {"x": [2]}


def test_other_files_in_a_folder_are_skipped_with_a_warning(tmp_path):
    (write(tmp_path, column([1])) / "README.md").write_text("words")
    with pytest.warns(tm.TreemillWarning, match=r"README\.md"):
        assert rows_of(tmp_path) == {"x": [1]}


def test_a_pandas_index_is_no_feature(tmp_path):
    frame = pytest.importorskip("pandas").DataFrame({"x": [1, 2, 3]}, index=[7, 3, 9])
    frame.to_parquet(tmp_path / "t.parquet")
    assert rows_of(tmp_path) == rows_of(frame) == {"x": [1, 2, 3]}


def test_a_name_with_a_dot_is_not_taken_for_a_nested_field(tmp_path):
    write(tmp_path, {"a": [{"b": 1}], "a.b": [2], "c.d": ["u"]})
    assert rows_of(tmp_path, exclude="a") == {"a.b": [2], "c.d": ["u"]}


def test_files_that_differ_only_in_their_arrow_types_are_told_apart(tmp_path):
    """Parquet stores both as a plain int64."""
    write(tmp_path, *({"wait": pa.array([2], pa.duration(unit))} for unit in ("s", "ms")))
    assert tm.Read(tmp_path).run().to_arrow()["wait"].cast(pa.int64()).to_pylist() == [2000, 2]
