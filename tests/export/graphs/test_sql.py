"""A translated expression gives the values and the nulls that Polars does, or is refused."""

import re
from dataclasses import replace
from datetime import datetime
from itertools import product

import numpy as np
import pyarrow as pa
import pytest

import treemill as tm
from tests.export.graphs.client import run
from tests.train.random_models import leaf, model_of
from treemill.export.graphs.assembly import encoder_graph
from treemill.ingest.dataset.column_tree import Node
from treemill.ingest.dataset.expressions import define, evaluate
from treemill.ingest.dataset.features import draft_features
from treemill.ingest.schema import Schema

WHOLE = [0, 1, -1, 7, -7, 49, 98, 1500, 2**31 - 1, None]
REAL = [0.0, 0.5, -2.5, 49.0, 0.1, 2.675, 3e9, np.inf, np.nan, None]
TEXTS = ["12", " 3", "1.5", "+4", "é東", "", "1e3", "-inf", "12abc", None]


def grid():
    pairs = list(product(range(10), repeat=2))
    first, second = (pa.array(own) for own in zip(*pairs, strict=True))
    moments = np.random.default_rng(0).integers(-(10**16), 10**16, 100)
    t = pa.array(moments, pa.timestamp("us"), mask=np.arange(100) % 11 == 0)
    return pa.table(
        {
            "i": pa.array(WHOLE).take(first),
            "j": pa.array(WHOLE, pa.int32()).take(second),
            "x": pa.array(REAL).take(first),
            "y": pa.array(REAL).take(second),
            "s": pa.array(TEXTS).take(first),
            "u": pa.array(TEXTS).take(second),
            "b": pa.array([True, False, None] * 34)[:100],
            "t": t,
            "d": t[::-1].cast(pa.date32()),
            "z": t.cast(pa.timestamp("us", "Europe/Oslo")),
            "w": pa.array(moments, pa.duration("us")),
            "odd name": pa.array(np.arange(100)),
        }
    )


GRID = grid()


def deriving(table, *expressions):
    """Return a model whose features are the expressions, with all their texts as categories."""
    types, derived, features = (
        dict(zip(table.schema.names, table.schema.types, strict=True)),
        [],
        [],
    )
    for number, expression in enumerate(expressions):
        column, types[f"e{number}"] = define(f"e{number}", expression, types)
        (feature,) = draft_features([Node(column.name, types[column.name])], ())
        if feature.kind == "category":
            inputs = {name: table[name].combine_chunks() for name, _ in column.inputs}
            texts = evaluate(column, inputs, len(table)).drop_null().unique()
            feature = replace(feature, categories=tuple(texts.to_pylist()))
        derived.append(column)
        features.append(feature)
    model = model_of(features, [leaf(0.0)])
    return replace(model, schema=Schema(model.schema.features, derived=tuple(derived)))


def assert_same(table, *expressions):
    model = deriving(table, *expressions)
    (encoded,) = run(encoder_graph(model), table)
    for theirs, ours, expression in zip(encoded.T, model.encode(table).T, expressions, strict=True):
        np.testing.assert_array_equal(theirs, ours, expression)


EXPRESSIONS = {
    "integers": """
        i + j; i - j * 3; -i; i / j; i // j; i % j; 1 + i % 4 * 2; MOD(i, 7); ABS(i)
        i * i * i % 1000
        CAST(i AS INT) * 1000; CAST(i AS INT) * 3000000000; i + 2000000000 * 4; b + 1; b * x
        CASE WHEN b THEN 1 END * 2000000000 * 4; -NULLIF(7, i); i + NULL; `odd name` + "odd name"
    """,
    "floats": """
        x + y; x * 0.1; x / y; x % y; x / 0; 1 / x; FLOOR(i / 49); FLOOR(x / 49); CEIL(x); SQRT(x)
        ROUND(x); ROUND(x, 2); ROUND(i); i * 1e-1; 2 * PI() * i; (x / y - x * (1 / y)) * 1e15
    """,
    "decimals": """
        i / 60.0; i / 2000000.0; i * 0.5 * 0.25; i + 1.50; i * 0.5 / 3; i * 0.5 % 2; 1.0 / 3 + i
        ROUND(i * 0.5); ROUND(i * 0.25, 1); FLOOR(i * 0.5); CEIL(i * 0.5); CAST(i * 0.5 AS INT)
        COALESCE(i, 0.5); i > 1.5; i * 1.0 / NULLIF(j, 0); i * 1000 / -1000.0; ABS(-.5 * i)
        CASE WHEN COALESCE(j, 0) <> 0 THEN i * 1.0 / COALESCE(j, 0) ELSE 0 END
    """,
    "comparisons": """
        i = j; i == j; i <> j; i != 7; i < x; i <= j; x > y; x >= y; x / y > 1; x / y = y / x; s = u
        i IN (7, 0); i NOT IN (7, NULL); s IN ('12', 'é東'); i BETWEEN 0 AND j
        x NOT BETWEEN 0 AND y
        x IS NULL; x / y IS NOT NULL; b IS TRUE; b IS NOT FALSE; i IS DISTINCT FROM j; s <=> u
        b AND i > 0; b OR i > 0; NOT b; NOT i = j OR b AND x < 1; (i > 0) = b; (i > 0) > b
    """,
    "choices": """
        CASE WHEN b THEN i WHEN x > 1 THEN y END
        CASE i WHEN 7 THEN 'a' WHEN NULL THEN 'b' ELSE s END
        CASE WHEN i > 0 THEN b ELSE NULL END; IF(b, i, j); COALESCE(x, y, 0); COALESCE(x / y, 1)
        COALESCE(s, 'it''s \\'); IFNULL(b, FALSE); NULLIF(i, j); NULLIF(s, ''); GREATEST(i, j, 5)
        GREATEST(x / y, 0); LEAST(x / y, y); LEAST(x, 1); COALESCE(t, d); 'same'; 3
    """,
    "casts": """
        TRY_CAST(x AS INT); TRY_CAST(x AS BIGINT); TRY_CAST(i * 2 AS INTEGER); CAST(b AS INT)
        CAST(i AS FLOAT) / 3; i::int8 * 1000; i::float8; CAST(x AS BOOLEAN); CAST(b AS TEXT)
        CAST(i AS VARCHAR); TRY_CAST(s AS INT); TRY_CAST(s AS DOUBLE); CAST(t AS DATE)
        CAST(d AS TIMESTAMP); CAST(t AS BIGINT); CAST(d AS INT); CAST(t - d AS BIGINT)
        CASE WHEN x < 100 THEN CAST(x AS INT) END
    """,
    "text": """
        s || u; s || '-' || i; s || b; CONCAT(s, '//', i); CONCAT(s, u); CONCAT_WS('-', s, j, u)
    """,
    "times": """
        t - d; z - z; t > d; t > '2020-01-01'; d <= '1969-12-31'
        t >= TIMESTAMP '2020-01-01 10:00:00'
        d - DATE '2000-02-29'; EXTRACT(epoch FROM t); EXTRACT(epoch FROM z); DATE_PART('month', d)
        YEAR(t) * 100 + MONTH(t); DAY(t); QUARTER(d); DAYOFWEEK(d); DAYOFYEAR(d); HOUR(t) * 600
        MINUTE(t); SECOND(t); EXTRACT(HOUR FROM t) + EXTRACT(minute FROM t) / 60.0
    """,
    "earlier columns": """
        x / y; COALESCE(e0, 5); CAST(i AS INT); e2 * 1000; i / 3.0; e4 / 7; t - d; e6 IS NULL
    """,
}


@pytest.mark.parametrize("group", EXPRESSIONS)
def test_expressions_give_what_polars_does(group):
    assert_same(GRID, *(own.strip() for own in re.split("[;\n]", EXPRESSIONS[group].strip())))


def test_every_day_of_the_calendar_s_cycle_has_the_right_parts():
    days = pa.array(np.arange(-73_100, 73_100, dtype=np.int32), pa.date32())
    parts = ("year", "month", "day", "doy", "dow", "isodow", "week", "isoyear", "quarter")
    table = pa.table({"d": pa.concat_arrays([days, pa.array([datetime(9999, 12, 31).date()])])})
    assert_same(table, *(f"EXTRACT({part} FROM d)" for part in parts))


ISO = ["2020-02-29", "1969-12-31T23:59", "2021-12-31 10:11:12", "2020-01-01T00:00:00.1234567", None]


@pytest.mark.parametrize("function", ["CAST", "TRY_CAST"])
def test_iso_text_becomes_dates_and_times(function, tmp_path):
    others = ["2021-02-29", "n/a", "", "12"] * (function == "TRY_CAST")
    days = ["2020-02-29", "0001-01-01", "2100-03-01", "9999-12-31", None]
    table = pa.table({"s": ISO + others, "u": days + others})
    time, date = f"{function}(s AS TIMESTAMP)", f"{function}(u AS DATE)"
    expressions = time, f"CAST({time} AS BIGINT) % 1000003", f"CAST({date} AS INT)", f"DAY({date})"
    for rows in (table, table[:1], table[:0]):
        assert_same(rows, *expressions)
    model = deriving(table, *expressions)
    assert tm.Export(tmp_path / "out", formats="onnx").run(model, device="cpu").checks[0].rows > 20
    with pytest.raises(Exception, match="not written as 2026-01-31"):
        run(tm.to_onnx(model), pa.table({"s": ["31/01/2020"], "u": ["2020-01-31"]}))


def test_the_least_integer_does_not_crash_a_division():
    table = pa.table({"i": [None, -(2**62), 5], "j": [-1, -1, 0]})
    assert_same(table, "i // j", "i % j", "i * 2 % j")


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        ("UPPER(s)", "UPPER"),
        ("LN(x) + 1", "LN"),
        ("s LIKE '1%'", "LIKE"),
        ("s < u", "alphabetical order"),
        ("s || x", "float values as text"),
        ("s = 12", "mixture of integer and text"),
        ("CAST(x AS REAL)", "REAL"),
        ("CAST(i AS DECIMAL(20, 2))", "DECIMAL"),
        ("d > CAST('2020/01/31' AS DATE)", "text as a date"),
        ("HOUR(z)", "Europe/Oslo"),
        ("EXTRACT(century FROM t)", "century"),
        ("t + INTERVAL '1 day'", "INTERVAL"),
        ("w + w", "'w', a column of duration"),
        ("b + b", "boolean"),
        ("x // y", "//"),
        ("i = j IS NULL", "brackets"),
    ],
)
def test_any_other_expression_is_refused_by_name(expression, named):
    model = deriving(GRID, expression)
    with pytest.raises(tm.ExportError, match=f"column 'e0'.* uses .*{re.escape(named)}"):
        tm.to_onnx(model)


@pytest.mark.parametrize(
    ("expression", "problem"),
    [
        ("CAST(x AS INT)", "CAST to INT"),
        ("CAST(s AS DOUBLE)", "CAST to DOUBLE"),
        ("1.0 / i", "zero"),
    ],
)
def test_rows_that_predict_refuses_fail_in_the_graph_too(expression, problem, tmp_path):
    model = deriving(GRID, expression)
    with pytest.raises(tm.DataError):
        model.predict(GRID)
    with pytest.raises(Exception, match=problem):
        run(tm.to_onnx(model), GRID)
    assert tm.Export(tmp_path / "out", formats="onnx").run(model, device="cpu").checks[0].rows > 20


def test_a_decimal_that_outgrows_64_bits_is_an_error_and_no_wrong_number():
    with pytest.raises(Exception, match="more than 18 digits"):
        run(tm.to_onnx(deriving(GRID, "i * 1.5 * i")), GRID)
