"""What training learns of its columns, and how new data is matched to it."""

import datetime as dt
import gc
import json
import threading
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import treemill as tm
from tests.ingest.reading import NAN, binned, contents, encoded, fitted, trained
from treemill.device import Device, to_host
from treemill.ingest.binning import categories
from treemill.ingest.encoding.encoder import Encoder
from treemill.ingest.schema import Schema


def schema_of(values, **settings):
    return binned({"x": values, "y": [0] * len(values)}, **settings).schema


def encode(schema, values, **options):
    return Encoder(schema, **options).encode({"x": values}).ravel()


def test_the_most_frequent_categories_are_kept_and_ties_go_by_value():
    schema = schema_of([*"dddcbaab", None, "é"], max_categories=4)
    assert schema.features[0].categories == ("d", "a", "b", "c")
    assert_array_equal(encode(schema, ["c", "é", None, "new", "d"]), [3, NAN, NAN, NAN, 0])


def test_counts_are_the_same_in_many_batches(monkeypatch):
    words = [f"w{n}" for n in np.random.default_rng(0).zipf(1.5, 3000) % 400]
    expected = schema_of(words)
    monkeypatch.setattr("treemill.ingest.tables.frames.PIECE_BYTES", 2000)
    assert schema_of(words) == expected


def test_number_categories_match_by_value_in_any_type():
    schema = schema_of([2**53 + 1, 2**53 + 1, -1, 7], categorical="x")
    assert schema.features[0].categories == (2**53 + 1, -1, 7)
    assert_array_equal(encode(schema, [2**53, 2**53 + 1]), [NAN, 0])
    assert_array_equal(encode(schema, np.float16([7, -1, 7.5, NAN])), [2, 1, NAN, NAN])
    assert_array_equal(encode(schema, np.uint8([255, 7])), [NAN, 2])
    assert_array_equal(encode(schema, pa.array([7, None]).dictionary_encode()), [2, NAN])
    assert_array_equal(encode(schema, [Decimal("7.0")]), [2])


def test_fractional_categories_match_as_float32():
    doubles = schema_of([0.1, 0.1, -0.0, np.inf], categorical="x")
    singles = schema_of(np.float32([0.1, 0.1, 0, np.inf]), categorical="x")
    assert doubles.identity() == singles.identity()
    assert encode(singles, [0.1, 0.0, np.inf]).tolist() == [0, 1, 2]


def test_a_pandas_category_of_numbers_is_categorical_whatever_its_codes():
    schema = schema_of(pd.Series(pd.Categorical([5, 9, 9], categories=[1, 5, 9])))
    assert schema.features[0].categories == (9, 5)
    assert encode(schema, pd.Series(pd.Categorical([9, 5], categories=[9, 5]))).tolist() == [0, 1]


def test_unseen_categories_are_an_error_on_request_but_unused_dictionary_entries_are_not():
    text, numbers = schema_of(["a", "b"]), schema_of([1, 2], categorical="x")
    unused = pa.DictionaryArray.from_arrays([1, None], ["zzz", "b"])
    assert_array_equal(encode(text, unused, unseen="error"), [1, NAN])
    assert_array_equal(encode(numbers, [2.0, NAN], unseen="error"), [1, NAN])
    for schema, values in ((text, ["a", "c"]), (numbers, [1, 3])):
        with pytest.raises(tm.DataError, match=f"'x' holds {values[1]!r}"):
            encode(schema, values, unseen="error")


@pytest.mark.parametrize(
    "values",
    [["1,5", "2,25"], [" 1", "2 "], ["1 234,5", "7"], ["1.5", "n/a"], ["5%", "7%"], ["€3", "(4)"]],
)
def test_text_that_is_numbers_is_refused_unless_declared(values):
    with pytest.raises(tm.DataError, match=r"'x'.*numbers.*categorical=\['x'\]"):
        schema_of(values)
    assert set(schema_of(values, categorical="x").features[0].categories) == set(values)


def test_whole_numbers_as_text_get_a_warning():
    with pytest.warns(tm.TreemillWarning, match=r"'x'.*categorical=\['x'\]"):
        assert schema_of(["007", "12"]).features[0].categories == ("007", "12")


@pytest.mark.parametrize("values", [["1", "2", "3+"], ["A1", "7"], ["1.2.3", "1.10"], ["?", "-"]])
def test_codes_that_merely_hold_digits_are_categories(values, recwarn):
    assert len(schema_of(values).features[0].categories) == len(values)
    assert not recwarn


def test_categories_that_differ_only_in_spaces_get_a_warning():
    with pytest.warns(tm.TreemillWarning, match="'x' holds both 'Oslo' and 'Oslo '"):
        schema_of(["Oslo", "Rome", "Oslo "])


def test_a_huge_id_is_refused_before_it_is_all_counted(monkeypatch):
    monkeypatch.setattr(categories, "_MANY_VALUES", 200)
    monkeypatch.setattr("treemill.ingest.tables.frames.PIECE_BYTES", 1000)
    with pytest.raises(tm.DataError, match=r"id: \d{3} of \d{3} values"):
        schema_of([f"user-{n}" for n in range(5000)])


@pytest.mark.parametrize("threads", [1, 2, 8])
@pytest.mark.filterwarnings("ignore:.*categories, of which")
def test_the_threads_do_not_decide_what_is_an_id_and_stop_with_the_error(
    threads, tmp_path, monkeypatch
):
    monkeypatch.setattr(categories, "_MANY_VALUES", 1000)
    monkeypatch.setattr("treemill.ingest.tables.frames.PIECE_BYTES", 1000)

    def run(customers, days):
        for day in range(days):
            table = pa.table({"x": [f"c{n}" for n in range(customers)], "y": [0] * customers})
            pq.write_table(table, tmp_path / f"{day}.parquet")
        where = {"device": "cpu", "threads": threads}
        return tm.Bin().run(tm.Read(tmp_path, label="y").run(**where), **where)

    assert run(1300, 3).train.bins.rows == 3900
    with pytest.raises(tm.DataError, match="3,000 of 3,000 values") as held:
        run(100_000, 1)
    assert held and not [t for t in threading.enumerate() if t.name.startswith("treemill-stream")]


def test_an_id_is_refused_unless_declared():
    ids = [f"user-{n}" for n in range(300)]
    with pytest.raises(tm.DataError, match=r"'x' looks like an id.*exclude=\['x'\]"):
        schema_of(ids)
    assert len(schema_of(ids, categorical="x").features[0].categories) == 255
    assert len(schema_of(ids * 2).features[0].categories) == 255


def test_timestamps_seconds_apart_stay_distinct_despite_a_placeholder():
    times = np.datetime64("2025-06-01T12:00:00") + np.arange(0, 600, 3)
    times[0] = "1970-01-01"
    bins = binned({"x": times, "y": np.zeros(200)})
    assert len(bins.cuts[0]) == 199
    assert set(np.diff(encode(bins.schema, times[1:]))) == {3}


def test_an_instant_encodes_alike_in_any_unit_and_zone():
    noon = dt.datetime(2024, 5, 1, 12)
    schema, later = schema_of([noon]), pa.array([noon + dt.timedelta(hours=12), None])
    types = (pa.timestamp("s"), pa.timestamp("ns"), pa.timestamp("us", "Asia/Tokyo"), pa.date32())
    for dtype in types:
        assert_array_equal(encode(schema, later.cast(dtype)), [43200, NAN])


def test_an_origin_beyond_the_nanosecond_range_still_serves():
    far, near = dt.datetime(9999, 1, 1), dt.datetime(2024, 1, 1)
    seconds = encode(schema_of([far]), pa.array([near], pa.timestamp("ns")))
    assert seconds == np.float32((near - far).total_seconds())


def test_durations_and_times_of_day_are_seconds():
    table = {
        "wait": [dt.timedelta(milliseconds=-1500), None],
        "clock": pa.array([dt.time(1, 0, 1), None], pa.time32("s")),
    }
    assert_array_equal(encoded(table), [[-1.5, 3601], [NAN, NAN]])


@pytest.mark.parametrize("values", [[7, 7, None], ["a", "a", None]])
def test_run_end_encoded_columns_are_read(values):
    table = pa.table({"x": pc.run_end_encode(pa.array(values))})
    assert_array_equal(encoded(table), encoded({"x": values}))


def test_values_that_merge_in_float32_get_a_warning_that_names_the_column():
    with pytest.warns(tm.TreemillWarning, match="'x'.*float32"):
        schema_of([2**40, 2**40 + 1])


@pytest.mark.parametrize("trained_on", [[1.5], ["a"], [dt.date(2024, 1, 1)]])
@pytest.mark.parametrize("given", [[None], [NAN], pa.array([None], pa.string())])
def test_a_column_with_no_values_is_missing_whatever_its_type(trained_on, given):
    assert np.isnan(encode(schema_of(trained_on), given)).all()


def test_a_column_that_had_no_values_in_training_takes_anything():
    assert np.isnan(encode(schema_of([None, None]), ["a"])).all()


@pytest.mark.parametrize(
    ("trained_on", "given", "message"),
    [
        ([1.5], ["1.5"], "'x' holds text here, but held numbers"),
        (["a"], [0], "'x' holds numbers here, but held text"),
        ([dt.date(2024, 1, 1)], [19723], "'x' holds numbers here, but held dates"),
        ([1.5], pa.array([[1.5]]), "'x' holds list"),
    ],
)
def test_a_column_of_another_kind_is_refused(trained_on, given, message):
    with pytest.raises(tm.DataError, match=message):
        encode(schema_of(trained_on), given)


def test_tables_match_by_name_and_matrices_by_position(device):
    model, xp = fitted({"a": [1, 2], "b": [3, 4], "y": [0, 1]}), Device(device).xp
    assert model.encode({"z": [[0]], "b": [5], "a": [6]}).tolist() == [[6, 5]]
    assert to_host(model.encode(xp.asarray([[6, 5]]))).tolist() == [[6, 5]]
    with pytest.raises(tm.DataError, match="'b' is not a column"):
        model.encode({"a": [1], "B": [2]})
    with pytest.raises(tm.DataError, match="3 columns, but training had 2"):
        model.encode(xp.zeros((1, 3)))


def test_a_matrix_keeps_the_columns_that_training_excluded():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    model = fitted(x, label=[0, 1], features=[2, 0])
    assert model.encode(x).tolist() == [[2, 0], [5, 3]]
    assert model.predict(x) == pytest.approx([0, 1])
    with pytest.raises(tm.DataError, match="2 columns, but training had 3"):
        model.encode(x[:, :2])


def test_no_rows_encode_to_no_rows():
    table = pa.table({"a": [1], "b": ["u"], "y": [0]})
    assert Encoder(binned(table).schema).encode(table[:0]).shape == (0, 2)


def test_odd_column_names_train_and_export(tmp_path):
    names = ["a b", "c[0]", "d,e", 'say "hi"', "it's", "größe", "{x}: y", "a_b", ""]
    table = pa.table({name: [1, 2, 3 + n] for n, name in enumerate([*names, "y"])})
    bundle = tm.Export(tmp_path / "out", formats=["lightgbm"]).run(fitted(table))
    assert tm.load(bundle.path).schema.names == names
    assert bundle.model.predict(table.select(names[::-1])) == pytest.approx([1, 2, 12], abs=1e-4)


def test_a_schema_survives_json():
    table = {"a": [1.5], "b": ["é"], "c": [dt.date(2024, 1, 1)], "d": [0.1], "y": ["yes"]}
    schema = binned(table, tm.Transform(columns={"e": "a * 2"}), categorical="d").schema
    assert Schema.from_json(json.loads(json.dumps(schema.to_json()))) == schema


def test_a_models_lookups_go_when_it_does():
    def encoders():
        return sum(type(thing) is Encoder for thing in gc.get_objects())

    gc.collect()
    before, model = encoders(), trained(binned({"x": ["a", "b"] * 30, "y": [0, 1] * 30}))
    assert [model.encode({"x": [word]}) for word in "ab"] == [0, 1]
    assert encoders() == before + 1
    del model
    gc.collect()
    assert encoders() == before


def test_like_matches_columns_by_name_and_warns_of_new_ones():
    table = pa.table({"a": [1, 2, 3], "b": list("uvv"), "y": [0, 1, 1]})
    first = binned(table)
    other = table.select(["b", "y", "a"]).append_column("new", [[1, 2, 3]])
    with pytest.warns(tm.TreemillWarning, match="'new'"):
        again = tm.Bin(like=first).run(tm.Read(other, label="y").run(), device="cpu")
    assert contents(again) == contents(first)
    with pytest.raises(tm.DataError, match="'a' is not a column"):
        tm.Bin(like=first).run(tm.Read(table.drop_columns("a"), label="y").run(), device="cpu")
