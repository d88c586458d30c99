"""Lists and structs give the model of their parts as flat columns, from every container."""

import datetime as dt
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from pyarrow import feather
from rich.console import Console

import treemill as tm
from tests.ingest.engine import on_workers
from tests.ingest.reading import NAN, binned, contents
from tests.test_costs import python_steps
from treemill.ingest.binning.gathering import gathered
from treemill.ingest.encoding.encoder import Encoder
from treemill.ingest.inspection import inspect
from treemill.ingest.sources.partitions import Partitions

ROWS, LENGTH = 120, 6
RANDOM = np.random.default_rng(0)
VALUES = RANDOM.integers(-20, 20, (ROWS, LENGTH))
NO_LIST, NO_USER = np.arange(ROWS) % 7 == 0, np.arange(ROWS) % 11 == 3
Y = VALUES[:, 1] + 2.0 * VALUES[:, 4]
USER = {
    "age": pa.array(VALUES[:, 0] + 40),
    "city": pa.array(np.array(["Oslo", "Rome", "Bern"])[VALUES[:, 1] % 3]),
    "seen": pa.array((VALUES[:, 2] * 10**9).astype("M8[us]")),
}


def lists_of(values, nulls=None):
    mask = None if nulls is None else pa.array(nulls)
    return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1], mask=mask)


def nested(dtype="f2"):
    user = pa.StructArray.from_arrays([*USER.values()], [*USER], mask=pa.array(NO_USER))
    return pa.table({"e": lists_of(VALUES.astype(dtype), NO_LIST), "user": user, "y": Y})


@cache
def flat():
    items = {f"e[{i}]": pa.array(VALUES[:, i], mask=NO_LIST) for i in range(LENGTH)}
    present = pa.array(np.arange(ROWS), mask=NO_USER)
    return pa.table(items | {f"user.{n}": own.take(present) for n, own in USER.items()} | {"y": Y})


@cache
def trained():
    bins = tm.Bin().run(tm.Read(nested(), label="y").run(), device="cpu")
    return tm.Train(num_iterations=3, min_data_in_leaf=3).run(bins, device="cpu")


def with_lists(table, kind):
    rows = table["e"].cast(pa.list_(pa.float32(), LENGTH)).to_pylist()
    return table.set_column(0, "e", pa.array(rows, kind(pa.float32())))


def in_parquet(table, folder):
    pq.write_table(table[:50], folder / "a.parquet", row_group_size=20)
    pq.write_table(table[50:], folder / "b.parquet")
    if int(pa.__version__.split(".")[0]) < 26 and pa.types.is_fixed_size_list(table["e"].type):
        with pytest.raises(tm.DataError, match=r"a null among lists.*pyarrow 26"):
            binned(folder, label="y")
        pytest.skip("This pyarrow cannot read a null list of fixed size.")
    return folder


def in_ipc(table, folder):
    feather.write_feather(table, folder / "a.arrow", chunksize=50)
    return folder


def in_pandas(table):
    arrays = [None if absent else own for own, absent in zip(VALUES, NO_LIST, strict=True)]
    arrays = [own if own is None else own.astype("f2") for own in arrays]
    return pd.DataFrame({"e": arrays, "user": table["user"].to_pylist(), "y": Y})


CONTAINERS = {
    "fp16": lambda folder: nested(),
    "int8": lambda folder: nested("i1"),
    "slices": lambda folder: pa.concat_tables([nested()[:13], nested()[13:]]),
    "list": lambda folder: with_lists(nested(), pa.list_),
    "list view": lambda folder: with_lists(nested(), pa.large_list_view),
    "parquet": lambda folder: in_parquet(nested(), folder),
    "parquet lists": lambda folder: in_parquet(with_lists(nested(), pa.list_), folder),
    "ipc": lambda folder: in_ipc(nested("i1"), folder),
    "polars arrays": lambda folder: pl.from_arrow(nested("f4")),
    "polars lists": lambda folder: pl.from_arrow(with_lists(nested(), pa.list_)),
    "pandas": lambda folder: in_pandas(nested()),
    "rows": lambda folder: nested("i1").to_pylist(),
    "partitions": lambda folder: Partitions([lambda: nested()[:1], lambda: nested("f4")[1:]]),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_bins_and_scores_of_flat_columns(container, tmp_path, device):
    data = CONTAINERS[container](tmp_path)
    bins = tm.Bin().run(tm.Read(data, label="y", valid=0.2).run(), device=device)
    assert bins.schema.names == flat().column_names[:-1]
    assert contents(bins.to("cpu")) == contents(binned(flat(), label="y", valid=0.2))
    assert_array_equal(trained().encode(data), trained().encode(flat()))
    assert_array_equal(trained().predict(data, device=device), trained().predict(flat()))


def encoded(column, **settings):
    table = pa.table({"x": column, "y": np.arange(len(column))})
    return Encoder(binned(table, **settings).schema).encode(table)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[1, None], None, [3, 4]], [[1, NAN], [NAN, NAN], [3, 4]]),
        ([[True, False], None, [None, True]], [[1, 0], [NAN, NAN], [NAN, 1]]),
        ([[Decimal("1.5")], None, [Decimal(2)]], [[1.5], [NAN], [2]]),
        ([None, ["b", "a"], ["a", "a"], ["a", None]], [[NAN, NAN], [1, 0], [0, 0], [0, NAN]]),
        ([[dt.timedelta(seconds=2)], None], [[2], [NAN]]),
        ([[None, None], None], [[NAN, NAN], [NAN, NAN]]),
        ([{"a": {"v": [1, 2]}}, {"a": None}, None], [[1, 2], [NAN, NAN], [NAN, NAN]]),
    ],
)
def test_items_of_any_type_may_be_null(rows, expected):
    assert_array_equal(encoded(pa.array(rows)), expected)
    assert_array_equal(encoded(pa.array(rows[-1:] + rows)[1:]), expected)


def test_two_lists_with_null_items_cross_to_the_device(device, tmp_path):
    holed = pa.array(VALUES.ravel().astype("f4"), mask=VALUES.ravel() == 5)
    other = pa.FixedSizeListArray.from_arrays(holed, LENGTH, mask=pa.array(NO_USER))
    table = nested("f4").append_column("o", other)[3:]
    whole = flat()
    for i in range(LENGTH):
        item = pa.array(VALUES[:, i], mask=NO_USER | (VALUES[:, i] == 5))
        whole = whole.append_column(f"o[{i}]", item)
    for data in table, in_parquet(table, tmp_path):  # The rows of files wait on the device.
        bins = tm.Bin().run(tm.Read(data, label="y").run(), device=device)
        assert contents(bins.to("cpu")) == contents(binned(whole[3:], label="y"))


def test_a_tensor_and_a_named_matrix_are_lists():
    matrix = VALUES.astype("f2")
    assert_array_equal(encoded(pa.FixedShapeTensorArray.from_numpy_ndarray(matrix)), VALUES)
    model = tm.Train(num_iterations=1).run(binned({"x": matrix, "y": Y}, label="y"), device="cpu")
    for data in {"x": matrix[::-1]}, {"x": VALUES[::-1].tolist()}, matrix[::-1]:
        assert_array_equal(model.encode(data), VALUES[::-1])


def features(table=None, **settings):
    schema = tm.Read(nested() if table is None else table, label="y", **settings).run().schema
    return [own.name + "*" * (own.kind == "category") for own in schema.features]


def test_settings_name_a_whole_column_or_one_part():
    assert features(features=["user.age", "e[4]", "e[1]"]) == ["user.age", "e[4]", "e[1]"]
    assert features(exclude=["e", "user.seen"]) == ["user.age", "user.city*"]
    some = {"features": ["e", "e[0]"], "exclude": [f"e[{i}]" for i in range(2, LENGTH)]}
    assert features(**some, categorical="e[1]") == ["e[0]", "e[1]*"]
    assert features(**some, categorical=0) == ["e[0]*", "e[1]*"]
    with pytest.raises(tm.DataError, match=r"'user.aeg' is not a column.*'user.age'"):
        features(exclude="user.aeg")
    chosen = {"label": "y", "features": ["e[4]", "user.age", "e[1]", "e[2]"], "categorical": "e[1]"}
    assert contents(binned(nested(), **chosen)) == contents(binned(flat(), **chosen))


def test_what_is_left_out_may_hold_anything():
    odd = pa.array([{"n": 1, "tags": [], "grid": [[1]]}, {"n": 2, "tags": [1, 2], "grid": None}])
    table = pa.table({"s": odd, "y": [0, 1]})
    assert_array_equal(encoded(odd, exclude=["x.tags", "x.grid"]), [[1], [2]])
    with pytest.raises(tm.DataError, match=r"first is empty.*exclude=\['s.tags'\]"):
        features(table)
    with pytest.raises(tm.DataError, match=r"'s.grid' is a list.*exclude=\['s.grid'\]"):
        features(table, exclude="s.tags")


@pytest.mark.parametrize("name", ["e[0]", "user.age"])
def test_a_real_column_may_look_like_a_part_unless_they_clash(name):
    table = nested().append_column(name, [Y])
    assert features(table, exclude=["e", "user"]) == features(table, features=[name]) == [name]
    assert binned(table, label="y", features=[name]).schema.features[0].place is None
    for use in features, trained().predict:
        with pytest.raises(tm.DataError, match="names both a part of the column"):
            use(table)


def test_a_list_of_another_length_is_named_by_its_row(tmp_path):
    table = with_lists(nested(), pa.list_)
    rows = table["e"].to_pylist()
    rows[75] = rows[75][:-1]
    table = table.set_column(0, "e", pa.array(rows))
    folder = in_parquet(table, tmp_path)
    with pytest.raises(tm.DataError, match=r"'e' has a list of 5 values in row 25 .*b.parquet"):
        binned(folder, label="y")
    with pytest.raises(tm.DataError, match=r"list of 5 values in row 75 .* has 6"):
        trained().predict(table)
    with pytest.raises(tm.DataError, match=r"list of 5 values in row 1 "):
        trained().predict(table.set_column(0, "e", lists_of(VALUES[:, :5], NO_LIST)))
    report = inspect(tm.Read(folder, label="y")).columns[0]
    assert report.treatment == "refused" and "row 25" in report.note


@pytest.mark.parametrize(
    ("place", "column", "message"),
    [
        (0, Y, "'e' is double here, but held lists of 6"),
        (0, [["a"] * LENGTH] * ROWS, r"'e\[0\]' holds text here"),
        (1, Y, "'user' is double here, but held a struct"),
        (1, [{"Age": 1}] * ROWS, "'user' needs one field named 'age'"),
    ],
)
def test_new_rows_of_another_shape_are_refused(place, column, message):
    table = nested()
    with pytest.raises(tm.DataError, match=message):
        trained().predict(table.set_column(place, table.column_names[place], pa.array(column)))
    with pytest.raises(tm.DataError, match=f"'{table.column_names[place]}' is not a column"):
        trained().predict(table.remove_column(place))


def test_a_field_that_one_file_lacks_gets_a_warning(tmp_path):
    pq.write_table(pa.table({"s": [{"a": 1, "b": 2}], "y": [0]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"s": [{"a": 3.5}], "y": [1]}), tmp_path / "2.parquet")
    with pytest.warns(tm.TreemillWarning, match=r"'s.b' is absent from 1 of 2 files"):
        rows = tm.Read(tmp_path, label="y").run().to_arrow()
    assert rows.to_pydict() == {"s.a": [1, 3.5], "s.b": [2, None], "y": [0, 1]}


def test_a_stored_model_explains_evaluates_and_scores_the_same_columns(tmp_path):
    trained().save(tmp_path / "model")
    model, table = tm.load(tmp_path / "model"), nested()
    assert model.schema == trained().schema and model.schema.inputs == ["e", "user"]
    assert_array_equal(model.explain(table), model.explain(flat()))
    assert model.evaluate(table) == model.evaluate(flat())
    stage = tm.Score(table, tmp_path / "out", keep=["e", "user"], explain=1)
    # Before 26, pyarrow cannot read a null among lists of a fixed size, whoever wrote it.
    scores = (
        pytest.importorskip("polars")
        .read_parquet(stage.run(model, device="cpu") / "*.parquet")
        .to_arrow()
    )
    assert scores.select(["e", "user"]).to_pylist() == table.select(["e", "user"]).to_pylist()
    assert_array_equal(scores["prediction"], model.predict(flat()))


def test_one_row_may_be_a_dict_of_lists_and_dicts():
    encoder, expected = Encoder(trained().schema), trained().encode(flat())
    for number, row in enumerate(nested("f4")[:5].to_pylist()):
        vector = row["e"] and np.float16(row["e"])
        for own in row, row | {"e": vector}, {name: [value] for name, value in row.items()}:
            assert_array_equal(encoder.encode_few(own), expected[[number]])
            assert_array_equal(encoder.encode(own), expected[[number]])
            assert_array_equal(trained().predict(own), trained().predict(flat())[[number]])
    for change, message in (
        ({"e": [1, 2]}, "list of 2 values in row 0"),
        ({"e[0]": 1}, "names both"),
        ({"user": {"age": 1}}, "needs one field named 'city'"),
    ):
        with pytest.raises(tm.DataError, match=message):
            trained().predict(row | change)


def test_a_longer_list_takes_no_more_python_for_each_batch():
    def steps(length, batches):
        table = pa.table({"x": lists_of(np.ones((1100, length), "f2")), "y": np.arange(1100)})
        rows = pa.concat_tables([table] * batches)
        encoder = Encoder(tm.Read(rows, label="y").run().schema)
        return python_steps(lambda: encoder.encode(rows))

    short, long = (steps(length, 6) - steps(length, 2) for length in (2, 500))
    assert 0 < long < 1.2 * short


def test_workers_agree_on_the_length_and_the_bins():
    table = with_lists(nested(), pa.list_)

    def work(collective):
        context = tm.Context(requested_device="cpu", collective=collective)
        bins = tm.Bin().run_in(context, tm.Read(table, label="y").run_in(context, None))
        return contents(gathered(bins, collective))

    assert on_workers(3, work) == [contents(binned(flat()))] * 3


def test_later_stages_keep_the_places():
    read = tm.Read(nested(), label="y", valid=nested("i1")[:40]).run()
    mapped = read.map_batches(lambda table: table.drop_columns("e[3]"))
    derived = tm.Transform(columns={"e[0]": "1.5"}, filter="y > 0").run(read)
    for dataset in mapped, derived:
        bins = tm.Bin().run(dataset, device="cpu")
        model = tm.Train(num_iterations=1).run(bins, device="cpu")
        assert model.schema.inputs == ["e", "user"]
        assert_array_equal(model.encode(nested()), model.encode(flat()))
    again = tm.Bin(like=trained()).run(read, device="cpu")
    assert contents(again)[2][None] == contents(binned(flat(), label="y"))[2][None]
    with pytest.raises(tm.ConfigError, match=r"cannot derive 'e', which holds"):
        tm.Transform(columns={"e": "1"}).run(read)


def test_inspect_reports_each_part_and_prints_a_list_on_one_line():
    reads = (tm.Read(own, label="y") for own in (nested("i8"), flat()))
    report, expected = (inspect(own, gpu_memory="1GB") for own in reads)
    assert report == expected
    console = Console(width=100)
    with console.capture() as shown:
        console.print(report)
    assert "e[0] to e[5]" in shown.get() and "e[1]" not in shown.get()
