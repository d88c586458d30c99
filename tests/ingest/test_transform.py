"""Transform: derived columns and filters."""

import datetime as dt
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import treemill as tm
from tests.ingest.reading import NAN, binned, contents, fitted
from treemill.device import Device, to_host

pytest.importorskip("polars")

TABLE = pa.table(
    {
        "a": pa.array([100, 2, None, 4], pa.int8()),
        "price (€)": ["1,5", "n/a", "3,0", "4,5"],
        "at": [dt.datetime(2020 + n, 1, 1, n) for n in range(4)],
        "year": [0, 1, 0, 1],
    }
)
PRICE = """CAST(REPLACE("price (€)", ',', '.') AS DOUBLE)"""
READ = {"label": "year", "features": ["a"]}


def transformed(source=TABLE, **settings):
    return tm.Transform(**settings).run(tm.Read(source, **READ).run()).to_arrow().to_pydict()


def test_derived_columns_read_excluded_and_earlier_ones_and_never_overflow_their_storage():
    columns = {"square": "a * a", "hour": "EXTRACT(hour FROM at)", "sum": "square + hour"}
    rows = transformed(columns=columns)
    assert (rows["square"], rows["sum"]) == ([10000, 4, None, 16], [10000, 5, None, 19])


def test_a_word_of_the_syntax_is_not_taken_for_the_label():
    assert transformed(columns={"n": "EXTRACT(year FROM at)"})["n"] == [2020, 2021, 2022, 2023]


def test_a_filter_drops_false_and_null_and_may_read_the_label_and_derived_columns():
    assert transformed(filter="a < 50")["a"] == [2, 4]
    assert transformed(filter="year = 0")["a"] == [100, None]
    assert transformed(filter="a > 5", columns={"a": "a * 2"})["a"] == [200, 8]


@pytest.mark.parametrize(
    "condition",
    [
        "a >= 2 AND a <> 100",
        "a BETWEEN 1 AND 5",
        "(a = 2) | (a=4)",
        "a & 96 = 0",
        "CASE WHEN a < 50 THEN 1 ELSE 0 END > 0",
        "'x' = CAST(a < 50 AS VARCHAR) || 'x' OR a < 50",
    ],
)
def test_conditions_may_be_joined_as_sql_does(condition):
    assert transformed(filter=condition)["a"] == [2, 4]


@pytest.mark.parametrize("clock", ["", " 10:00:00", "T10:00:00"])
def test_the_remedy_for_iso_dates_held_as_text_works(clock):
    table = {"the day": [f"2026-01-{day}{clock}" for day in (30, 31)], "y": [0, 1]}
    with pytest.raises(tm.DataError, match="dates") as caught:
        binned(table)
    remedy = re.search(r"CAST\(.*?\)", str(caught.value))[0]
    model = fitted(table, tm.Transform(columns={"the day": remedy}))
    assert model.encode(table).ravel().tolist() == [-86400, 0]


def test_a_filter_spares_the_expressions_the_rows_it_drops():
    with pytest.raises(tm.DataError, match="TRY_CAST"):
        transformed(columns={"p": PRICE})
    assert transformed(filter="\"price (€)\" <> 'n/a'", columns={"p": PRICE})["p"] == [1.5, 3, 4.5]


def test_a_filter_applies_to_validation_but_not_to_predict():
    bins = binned(TABLE, tm.Transform(filter="a < 50"), valid=TABLE[1:3], **READ)
    assert (bins.train.total_rows, bins.valid["valid"].total_rows) == (2, 1)
    assert len(fitted(TABLE, tm.Transform(filter="a > 3"), **READ).predict(TABLE)) == 4


def test_a_filter_leaves_the_validation_fraction_its_rows():
    dataset = tm.Read({"x": np.arange(200)}, valid=0.5).run()
    held = dataset.to_arrow("valid")["x"].to_pylist()
    filtered = tm.Transform(filter="x % 3 = 0").run(dataset).to_arrow("valid")
    assert filtered["x"].to_pylist() == [x for x in held if x % 3 == 0]


def test_derived_columns_travel_with_a_saved_model(tmp_path):
    columns = {"price (€)": "TRY_" + PRICE, "half": "CASE WHEN a > 3 THEN 'big' ELSE 'small' END"}
    fitted(TABLE, tm.Transform(columns=columns), label="year", exclude="at").save(tmp_path / "m")
    model, new = tm.load(tmp_path / "m"), pd.DataFrame({"price (€)": ["2,5", None], "a": [9, NAN]})
    assert_array_equal(model.encode(new), [[9, 2.5, 0], [NAN, NAN, 1]])
    with pytest.raises(tm.DataError, match="'a' is not a column"):
        model.predict(new.drop(columns="a"))
    with pytest.raises(tm.DataError, match="by name"):
        model.predict(np.zeros((1, 3)))


def test_nan_is_null_to_an_expression():
    for a in ([NAN, 1.0], [None, 1.0]):
        assert transformed({"a": pa.array(a), "year": [0, 1]}, filter="a IS NULL")["year"] == [0]


def test_a_matrix_is_filtered_and_derived_from_on_either_device(device):
    x = np.arange(40.0).reshape(10, 4)
    steps = tm.Transform(filter="label > 10"), tm.Transform(columns={"sum": "f0 + f3"})
    placed = Device(device).xp.asarray(x)
    expected = np.column_stack([x[:, :3], x[:, 0] + x[:, 3]])
    bins = binned(placed, *steps, label=placed[:, 1], exclude=[3], device=device)
    assert contents(bins) == contents(binned(expected[3:], label=x[3:, 1]))
    model = fitted(x, *steps, label=x[:, 1], exclude=[3])
    assert_array_equal(to_host(model.encode(placed)), expected)


def test_like_derives_the_models_columns_and_refuses_other_ones():
    step = tm.Transform(columns={"a": "a * 2", "hour": "EXTRACT(hour FROM at)"})
    first, dataset = binned(TABLE, step, **READ), tm.Read(TABLE, **READ).run()
    for given in (dataset, step.run(dataset)):
        assert contents(tm.Bin(like=first).run(given, device="cpu")) == contents(first)
    with pytest.raises(tm.ConfigError, match="same columns"):
        tm.Bin(like=first).run(tm.Transform(columns={"a": "a * 3"}).run(dataset), device="cpu")


def test_text_that_looks_like_syntax_stays_text():
    rows = transformed(columns={"select": "CASE WHEN a = 2 THEN 'it''s; -- over (' END"})
    assert rows["select"] == [None, "it's; -- over (", None, None]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("a + year", "reads 'year', which is the label"),
        ("a - AVG(a)", "many rows"),
        ("MAX(a)", "many rows"),
        ("COUNT(*)", "many rows"),
        ("LAG(a) OVER (ORDER BY a)", "window"),
        ("a IN (SELECT a FROM self)", "subquery"),
        ("a) AS b, (a", "out of place"),
        ("a -- note", "out of place"),
        ("'open", "out of place"),
        ("0 < a < 5", "AND, OR or BETWEEN"),
        ("a > 0 | a < -1", "AND, OR or BETWEEN"),
        ("NOW()", "changes"),
        ("a * RANDOM()", "changes"),
        ("a +", "cannot be used"),
        ("", "cannot be used"),
        ("NO_SUCH(a)", "cannot be used"),
    ],
)
def test_an_expression_must_be_of_one_row_and_not_of_the_label(expression, message):
    with pytest.raises(tm.ConfigError, match=message):
        transformed(columns={"new": expression})


def test_a_polars_that_would_let_an_aggregate_through_is_refused(monkeypatch):
    monkeypatch.setattr("polars.__version__", "2.0.0")
    dataset = tm.Read(pa.table({"a": [1, 2], "y": [0, 1]}), label="y").run()
    with pytest.raises(tm.ConfigError, match=r"Polars 2\.1 or newer, and this is 2\.0\.0"):
        tm.Transform(columns={"b": "a + 1"}).run(dataset)


def test_mistakes_are_named_before_any_row_is_read():
    dataset = tm.Read(TABLE, valid=TABLE.drop_columns("at"), **READ).run()
    for settings, error, message in [
        ({"columns": {"n": "aa + 1"}}, tm.DataError, "'aa' is not a column.*Did you mean 'a'"),
        ({"columns": {"n": "EXTRACT(day FROM at)"}}, tm.DataError, "'at' is not a column"),
        ({"columns": {"year": "a"}}, tm.ConfigError, "cannot derive 'year'"),
        ({"filter": "a + 1"}, tm.ConfigError, "condition"),
    ]:
        with pytest.raises(error, match=message):
            tm.Transform(**settings).run(dataset)


def test_a_filter_that_keeps_nothing_is_an_error():
    with pytest.raises(tm.DataError, match="no rows to train on"):
        binned(TABLE, tm.Transform(filter="a > 100"), **READ)


@pytest.mark.parametrize(
    "expression",
    [
        "TRY_CAST(total AS DOUBLE)",
        "CAST(NULLIF(TRIM(total), '') AS DOUBLE)",
        "NULLIF(total, ' ')::float8",
    ],
)
def test_a_column_that_is_only_cast_may_come_converted(expression):
    model = fitted(
        {"total": ["1.5", " ", "30"], "y": [1, 2, 3]}, tm.Transform(columns={"total": expression})
    )
    assert_array_equal(model.encode({"total": [1.5, None, 30]}).ravel(), [1.5, NAN, 30])


def test_so_may_a_date_but_not_text_that_is_used_as_text():
    table = {"day": ["2024-01-31", "2024-03-01"], "y": [1, 2]}
    model = fitted(table, tm.Transform(columns={"day": "CAST(day AS DATE)"}))
    assert_array_equal(model.encode({"day": np.array(table["day"], "M8[s]")}), model.encode(table))
    model = fitted(table, tm.Transform(columns={"day": "CAST(LEFT(day, 4) AS INT)"}))
    with pytest.raises(tm.DataError, match="'day' is int64"):
        model.predict({"day": [20240131]})


@pytest.mark.parametrize("dtype", [np.int64, np.float32, np.float64])
def test_a_row_alone_is_derived_as_it_is_among_others(dtype):
    rows = pa.table({"x": (49 * np.arange(1, 9)).astype(dtype), "y": np.arange(8.0)})
    stages = tm.Transform(columns={"q": "FLOOR(x / 49)"}), tm.Bin(), tm.Train(min_data_in_leaf=1)
    model = tm.Pipeline(tm.Read(rows, label="y"), *stages).run(device="cpu")
    alone = np.concatenate([model.encode(row) for row in rows.to_pylist()])
    np.testing.assert_array_equal(alone, model.encode(rows))


@pytest.mark.parametrize(
    "cast", ["TRY_CAST(w AS DATE)", "CAST(w AS DATE)", "TRY_CAST(w AS BIGINT)"]
)
def test_iso_text_is_cast_as_the_time_that_it_spells(cast):
    times = np.datetime64("2024-01-01T08:30", "us") + np.arange(40) * np.timedelta64(25, "h")
    stages = tm.Transform(columns={"w": cast}), tm.Bin(), tm.Train(min_data_in_leaf=1)
    model = tm.Pipeline(tm.Read({"w": times, "y": np.arange(40.0)}, label="y"), *stages).run()
    texts = [own.isoformat() + "+00:00" for own in times.tolist()]
    np.testing.assert_array_equal(model.encode({"w": texts}), model.encode({"w": times}))


SPELLINGS = ["2020-01-02", "03/01/2020", "2020-01-04T03:04:05Z", "2020-01-05 03:04", "n/a", None]
SPELLINGS += ["06.01.2020 03:04:05", " 2020-01-07", "03:04", "03:04:05", "2021-02-29", "2020/1/8"]


@pytest.mark.parametrize(
    "expression",
    [
        "TRY_CAST(w AS TIMESTAMP)",
        "TRY_CAST(w AS DATE)",
        "TRY_CAST(w AS TIME)",
        "CASE WHEN note LIKE 'a%' THEN TRY_CAST(TRIM(w) AS DATETIME) END",
    ],
)
def test_a_time_is_read_from_text_whatever_the_rows_before_it_spell(expression):
    rows = pa.table({"w": SPELLINGS, "note": [f"a {n}" for n in range(12)], "y": np.arange(12.0)})
    model = fitted(rows, tm.Transform(columns={"t": expression}))
    place = model.schema.names.index("t")
    alone = np.concatenate([model.encode(row) for row in rows.to_pylist()])[:, place]
    assert len(set(alone[~np.isnan(alone)])) > 1
    for first in range(len(rows)):
        order = np.roll(np.arange(len(rows)), -first)
        assert_array_equal(model.encode(rows.take(order))[:, place], alone[order])


def test_a_strict_cast_takes_several_spellings_and_refuses_what_is_no_time():
    table = {"w": ["2020-01-02", "none", "03/01/2020", None], "y": [1, 2, 3, 4]}
    model = fitted(table, tm.Transform(columns={"w": "CAST(NULLIF(w, 'none') AS DATE)"}))
    iso = {"w": ["2020-01-02", None, "2020-01-03", None]}
    assert_array_equal(model.encode(table), model.encode(iso))
    with pytest.raises(tm.DataError, match="TRY_CAST"):
        model.encode({"w": ["2020-01-02", "soon"]})
