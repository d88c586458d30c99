"""One row as a dict, times as text, and the same bits from cells as from columns."""

import datetime as dt
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import treemill as tm
from treemill.ingest.encoding.encoder import Encoder
from treemill.ingest.schema import Feature, Schema

NAN = np.nan
NOON = dt.datetime(2024, 3, 1, 12)
ORIGIN = int(NOON.replace(tzinfo=dt.UTC).timestamp())
FEATURES = {
    "number": Feature("x"),
    "text": Feature("x", "category", ("b", "", "日本", "a\0")),
    "id": Feature("x", "category", (2**53 + 1, -1, 0, float(np.float32(0.1)), 1), exact=True),
    "time": Feature("x", "time", origin=ORIGIN, dtype="timestamp[us]"),
    "duration": Feature("x", "duration", dtype="duration[us]"),
    "clock": Feature("x", "duration", dtype="time64[us]"),
    "unused": Feature("x", dtype="null"),
}
NUMBERS = [None, NAN, 0, -0.0, -1, True, 0.1, 1.0, 1e39, -np.inf, 2**53, 2**53 + 1]
NUMBERS += [2**60 + 2**36 + 1, np.float32(0.1), np.float16(-1), np.int8(-1), np.uint64(1)]
TIMES = [None, NAN, NOON, NOON.date(), pd.Timestamp("1700-01-01 00:00:01.5"), "2024-03-01"]
TIMES += [NOON.replace(tzinfo=dt.timezone(dt.timedelta(hours=-3))), "2024-03-01T12:00:00.25+01:00"]
COMMON = {
    "number": NUMBERS,
    "id": NUMBERS,
    "text": [None, NAN, "b", "", "日本", "a", "a\0", "B", np.str_("b")],
    "time": TIMES,
    "duration": [None, dt.timedelta(days=-3, microseconds=7), pd.Timedelta("1.5ms")],
    "clock": [None, dt.time(8, 30, 0, 5), "08:30"],
    "unused": [None, 1, 2.5, "text"],
}
OTHERS = [Decimal("0.1"), 2**64 - 1, 10**30, b"b", "\ud800", "1", pd.NA, pd.NaT, np.True_, 1j]
OTHERS += [np.datetime64(NOON, "ns"), np.timedelta64(5, "ns"), pd.Timedelta(1500), dt.time(1)]
OTHERS += [pd.Timestamp(NOON) + pd.Timedelta(1), pd.Period("2024-03"), NOON, 7, 2.5]


def encoder_of(kind, unseen="missing"):
    return Encoder(Schema((FEATURES[kind],)), unseen)


@pytest.mark.parametrize("unseen", ["missing", "error"])
@pytest.mark.parametrize("kind", FEATURES)
def test_a_cell_reads_as_its_column_does_or_is_left_to_it(kind, unseen):
    encoder = encoder_of(kind, unseen)
    for number, value in enumerate([*COMMON[kind], *OTHERS]):
        few = encoder.encode_few({"x": value})
        if few is not None:
            assert few.tobytes() == encoder.encode({"x": [value]}).tobytes(), value
        else:
            assert number >= len(COMMON[kind]) or unseen == "error", value


def test_iso_text_is_the_time_that_it_spells():
    texts = ["2024-03-01T12:00:05", "2024-03-01 13:00:05.5+01:00", "2024-03-01T12:01Z", None]
    for column in ([*texts, "2024-03-02"], pa.array([*texts, "20240302"]).dictionary_encode()):
        assert_array_equal(encoder_of("time").encode({"x": column}).T, [[5, 5.5, 60, NAN, 43200]])
    assert encoder_of("clock").encode({"x": ["00:01:02"]}).item() == 62
    for kind, text in (("time", "01/03/2024"), ("time", ""), ("clock", "08:30+01:00")):
        with pytest.raises(tm.DataError, match=r"'x' holds the text .* ISO 8601"):
            encoder_of(kind).encode({"x": [None, text]})


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    size, city = random.normal(size=400), random.choice([*"abcdefg", None], 400).tolist()
    days = [NOON + dt.timedelta(hours=7 * int(n)) for n in random.integers(0, 99, 400)]
    label = (size > 0) + 1 * np.isin(city, ["a", "c"]) * [day.day > 9 for day in days]
    return pa.table(
        {"size": size, "city": city, "shop": np.arange(400) % 3, "at": days, "y": label}
    )


def trained(table, *stages, read=(), **settings):
    first = tm.Read(table, label="y", categorical="shop", **dict(read))
    train = tm.Train(objective="multiclass", num_iterations=4, min_data_per_group=5, **settings)
    data = first.run()
    for stage in (*stages, tm.Bin(), train):
        data = stage.run(data, device="cpu")
    return data


def as_json(row):
    return row | {"at": row["at"].isoformat(), "tags": ["not", "read"]}


@pytest.mark.parametrize("kind", ["plain", "statistics", "derived"])
def test_a_row_gets_the_bits_that_it_does_in_a_table(kind, table):
    derived = [tm.Transform(columns={"day": 'EXTRACT(day FROM "at")'})] * (kind == "derived")
    model = trained(table, *derived, category_statistics=kind == "statistics")
    for call in (model.predict, model.explain, model.encode, model.leaf_indices):
        whole = call(table)
        for number, row in enumerate(table.slice(0, 4).to_pylist()):
            assert_array_equal(call(as_json(row)), whole[number : number + 1], strict=True)


def test_every_small_container_is_read_natively(table):
    model, head = trained(table, read={"exclude": "at"}), table.slice(0, 19)
    containers = [head, head.to_pylist(), head.to_pydict(), head.to_pandas(), pl.from_arrow(head)]
    for data in containers:
        assert_array_equal(model.encoder().encode_few(data), model.encode(table)[:19])
    numeric = trained(table, read={"features": ["shop", "size"]})
    matrix = np.array([[2, 0.1], [7, NAN], [1.5, 1e39], [NAN, -1]])
    for rows in (matrix, np.asfortranarray(matrix)[::-1], matrix[:2].astype("f4")):
        assert_array_equal(numeric.encoder().encode_few(rows), numeric.encoder().encode(rows))


def test_a_row_takes_its_offset_and_threads_share_a_model(table):
    offset = table.append_column("start", table["size"])
    model = tm.Train(num_iterations=3).run(
        tm.Bin().run(tm.Read(offset, label="y", offset="start").run())
    )
    rows = offset.slice(0, 40).to_pylist()
    with ThreadPoolExecutor(4) as pool:
        scores = list(pool.map(lambda row: model.predict(row, offset=True), rows))
    assert_array_equal(np.concatenate(scores), model.predict(offset, offset=True)[:40])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": "1.5"}, "'size' holds text here"),
        ({"city": 3}, "'city' holds numbers here"),
        ({"city": "z"}, "'city' holds 'z'"),
        ({"shop": 3}, "'shop' holds 3"),
        ({"at": 1709294400}, "'at' holds numbers here"),
        ({"at": "yesterday"}, "ISO 8601"),
        ({"size": [1.0]}, "single value"),
        ({"size": ...}, "'size' is not a column"),
    ],
)
def test_a_wrong_row_is_refused(change, message, table):
    row = table.slice(0, 1).to_pylist()[0] | change
    with pytest.raises(tm.DataError, match=message):
        trained(table).predict({k: v for k, v in row.items() if v is not ...}, unseen="error")
