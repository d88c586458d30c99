"""Ids are exact in every type, container and role."""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import treemill as tm
from tests.ingest.reading import binned, fitted, write
from treemill.ingest.sources.partitions import Partitions

pytestmark = pytest.mark.filterwarnings("error::treemill.TreemillWarning")

Y = [0, 1, 2, 3, 4]


def csv_of(ids, folder):
    (folder / "rows.csv").write_text("id,y\n" + "".join(f"{i},{y}\n" for y, i in enumerate(ids)))
    return folder


def hive_of(ids, folder):
    return write(folder, *({"y": [y]} for y in Y), names=[f"id={i}/0.parquet" for i in ids])


CONTAINERS = {
    "decimal": lambda ids, _: pa.table({"id": pa.array(ids, pa.decimal128(38, 0)), "y": Y}),
    "scaled": lambda ids, _: pa.table({"id": pa.array(ids, pa.decimal256(50, 9)), "y": Y}),
    "parquet": lambda ids, at: write(at, {"id": pa.array(ids, pa.decimal128(38, 0)), "y": Y}),
    "Decimal": lambda ids, _: pd.DataFrame({"id": list(map(Decimal, ids)), "y": Y}),
    "objects": lambda ids, _: pd.DataFrame({"id": np.array(ids, object), "y": Y}),
    "records": lambda ids, _: [{"id": i, "y": y} for y, i in enumerate(ids)],
    "Int128": lambda ids, _: pl.DataFrame({"id": pl.Series(ids, dtype=pl.Int128), "y": Y}),
    "lazy": lambda ids, _: pl.LazyFrame({"id": pl.Series(ids, dtype=pl.Int128), "y": Y}),
    "csv": csv_of,
    "hive": hive_of,
}


@pytest.mark.parametrize("first", [2**60, 2**64 - 5, 10**30])
@pytest.mark.parametrize("container", CONTAINERS)
def test_large_ids_stay_apart_as_categories_and_as_queries(container, first, tmp_path):
    ids = [first + step for step in range(5)]
    source = CONTAINERS[container](ids, tmp_path)
    model = fitted(source, categorical="id")
    assert model.schema.features[0].categories == tuple(ids)
    assert_array_equal(model.encode(source).ravel(), Y)
    assert_array_equal(model.encode({"id": [first + 3, first - 1]}).ravel(), [3, np.nan])
    with pytest.raises(tm.DataError, match=str(first - 1)):
        model.predict({"id": [Decimal(first - 1)]}, unseen="error")
    assert len(binned(source, label=Y, query="id", features="y").train.query_starts) == 6


def test_decimals_with_fractions_match_their_floats():
    prices = [Decimal("0.10"), Decimal("2.00"), Decimal("0.10"), None, Decimal("7.25")]
    as_floats = {"id": [0.1, 2, 0.1, None, 7.25], "y": Y}
    model = fitted({"id": pa.array(prices, pa.decimal64(9, 2)), "y": Y}, categorical="id")
    assert model.fingerprint == fitted(as_floats, categorical="id").fingerprint
    assert_array_equal(model.encode({"id": prices}), model.encode(as_floats))


IDS = [2**60 + 1, 2**60 + 2, 2**60 + 3]
OTHERS = {
    "all NaN": (np.full(2, np.nan), [None, None]),
    "whole floats": (np.array([7.0, np.nan]), [7, None]),
    "unsigned": (np.array([2**64 - 1, 2**64 - 2], np.uint64), [2**64 - 1, 2**64 - 2]),
}


@pytest.mark.parametrize("as_files", [True, False])
@pytest.mark.parametrize("other", OTHERS)
def test_ids_survive_a_file_that_has_them_in_another_type(other, as_files, tmp_path):
    stored, expected = OTHERS[other]
    tables = [pa.table({"id": IDS, "y": Y[:3]}), pa.table({"id": stored, "y": Y[3:]})]
    source = write(tmp_path / "in", *tables) if as_files else Partitions([t.slice for t in tables])
    model = fitted(source, categorical="id")
    assert set(model.schema.features[0].categories) == {*IDS, *expected} - {None}
    assert len(set(model.predict(source)[:3])) == 3
    for scorer in (model, fitted({"y": Y}, label=Y, features="y")):
        output = tm.Score(source, tmp_path / "out", keep="id").run(scorer)
        assert pq.read_table(output)["id"].to_pylist() == IDS + expected


def test_fractions_beside_large_ids_get_a_warning(tmp_path):
    write(tmp_path, {"id": IDS, "y": Y[:3]}, {"id": [0.5], "y": [1]})
    with pytest.warns(tm.TreemillWarning, match="'id'.*float64"):
        binned(tmp_path, categorical="id")


def test_an_expression_over_large_decimals_gets_a_warning():
    table = CONTAINERS["decimal"]([2**60 + y for y in Y], None)
    with pytest.warns(tm.TreemillWarning, match="'id' as float64"):
        binned(table, tm.Transform(columns={"id": "id % 10"}))


@pytest.mark.parametrize("container", ["decimal", "Int128", "csv"])
def test_a_model_that_learned_rounded_ids_goes_on_rounding_them(container, tmp_path):
    ids = [2**63 + 4096 * y + 1 for y in Y]
    model = fitted({"id": np.array(ids, float), "y": Y}, categorical="id")
    features = (replace(model.schema.features[0], exact=False),)
    older = replace(model, schema=replace(model.schema, features=features))
    assert_array_equal(older.encode(CONTAINERS[container](ids, tmp_path)).ravel(), Y)
