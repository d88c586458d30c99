"""A table and the files that its own library writes from it are the same data."""

import os
import warnings
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import treemill as tm
from tests.ingest.reading import binned, contents, fitted, rows_of, write

pytestmark = pytest.mark.filterwarnings("error::treemill.TreemillWarning")

ROWS = 120


def sales():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": rng.normal(size=ROWS), "y": rng.normal(size=ROWS)})


def in_dask(frame):
    return dd.from_pandas(frame, npartitions=3, sort=False)


WRITERS = {
    "pandas": lambda frame, at: frame.to_parquet(at / "0.parquet") or at,
    "dask": lambda frame, at: in_dask(frame).to_parquet(at) or at,
    "feather": lambda frame, at: pa.feather.write_feather(frame, at / "0.feather") or at,
    "table": lambda frame, at: pa.Table.from_pandas(frame),
    "stream": lambda frame, at: pa.Table.from_pandas(frame).to_reader(50),
}
INDEXES = {
    "none": pd.RangeIndex(ROWS),
    "unnamed": pd.Index(np.arange(ROWS)[::-1] ** 2),
    "named": pd.Index(np.arange(ROWS) ** 2, name="row"),
    "text": pd.Index([f"key {n}" for n in range(ROWS)], name="key"),
    "times": pd.date_range("2024-01-01", periods=ROWS, name="day"),
}


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("writer", WRITERS)
def test_an_index_is_no_feature(writer, index, tmp_path):
    frame = sales().set_axis(INDEXES[index])
    assert fitted(WRITERS[writer](frame, tmp_path)).fingerprint == fitted(frame).fingerprint


@pytest.mark.parametrize("stored", [False, True])
def test_an_index_may_be_named_in_any_role(stored, tmp_path):
    flat = sales().assign(shop=np.arange(ROWS) // 10 + 1)
    source = flat.set_index(["shop", "y"])
    source = WRITERS["pandas"](source, tmp_path) if stored else source
    for settings in (
        {"query": "shop"},
        {"weight": "shop"},
        {"categorical": "shop"},
        {"exclude": "shop"},
    ):
        assert contents(binned(source, **settings)) == contents(binned(flat, **settings))
    derive = tm.Transform(columns={"twice": "shop * 2"})
    for model, same in [
        (fitted(source, features=["x", "shop"]), fitted(flat)),
        (fitted(source, derive), fitted(flat, derive, exclude="shop")),
    ]:
        assert_array_equal(model.predict(source), same.predict(flat))
    output = tm.Score(source, tmp_path.with_name(f"{tmp_path.name}-out"), keep="y").run(model)
    assert_array_equal(pq.read_table(output)["y"], flat.y)


@pytest.mark.parametrize("values", [[7, 3, 11], [0.5, 2.5, 9.0], [True, False, True]])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_category_of_numbers_is_one_in_its_files(writer, values, tmp_path):
    frame = sales().assign(shop=pd.Categorical(np.resize(values, ROWS)))
    model = fitted(WRITERS[writer](frame, tmp_path))
    assert model.schema.features[1].kind == "category"
    assert model.fingerprint == fitted(frame).fingerprint


def test_so_is_an_arrow_dictionary_and_a_hive_key(tmp_path):
    table = pa.table({"shop": pa.array([7, 3, 7]).dictionary_encode(), "y": [1, 9, 3]})
    assert fitted(write(tmp_path / "a", table)).fingerprint == fitted(table).fingerprint
    table.to_pandas().to_parquet(tmp_path / "b", partition_cols=["shop"])
    assert fitted(tmp_path / "b").schema.features[0].categories == (7, 3)


def test_a_model_that_learned_such_columns_as_numbers_still_scores_its_files(tmp_path):
    flat = sales().assign(shop=np.arange(ROWS) % 3, row=np.arange(ROWS) ** 2)
    flat.astype({"shop": "category"}).set_index("row").to_parquet(tmp_path / "0.parquet")
    assert_array_equal(fitted(flat).predict(tmp_path), fitted(flat).predict(flat))


@pytest.mark.parametrize("codes", [["02134", "10001"], ["+1", "+44"], ["1E5", "2E7"]])
def test_hive_keys_that_are_codes_stay_text(codes, tmp_path):
    table = pa.table({"y": [1, 2], "zip": codes})
    pq.write_to_dataset(table, tmp_path, partition_cols=["zip"])
    model = fitted(tmp_path, categorical="zip")
    assert_array_equal(model.predict(table), [1, 2])
    assert_array_equal(model.predict(tmp_path), [1, 2])


def test_padded_codes_match_the_numbers_that_other_readers_make_of_them(tmp_path):
    pq.write_to_dataset(pa.table({"y": [1, 2], "zip": ["02134", "10001"]}), tmp_path, ["zip"])
    assert_array_equal(fitted(tmp_path, categorical="zip").predict(pq.read_table(tmp_path)), [1, 2])


def test_a_model_that_learned_such_keys_as_numbers_scores_and_bins_them_still(tmp_path):
    pq.write_to_dataset(pa.table({"y": [1, 2], "zip": ["02134", "10001"]}), tmp_path, ["zip"])
    model = fitted({"y": [1, 2], "zip": [2134, 10001]}, categorical="zip")
    assert_array_equal(model.predict(tmp_path), [1, 2])
    data = tm.Bin(like=model).run(tm.Read(tmp_path, label="y", categorical="zip").run())
    assert contents(data)[2][None][0] == [[1], [2]]


def test_one_partition_has_the_keys_that_two_have(tmp_path):
    write(tmp_path, {"x": [1], "y": [2]}, names=["day=02/0.parquet"])
    one = [f"{tmp_path}/day=02/"]
    assert rows_of(one, exclude=["day"]) == {"x": [1], "y": [2]}
    assert rows_of(one, weight="day") == {"x": [1], "y": [2], "day": [2]}
    assert rows_of(one, features=["day"], categorical="day") == {"day": ["02"]}
    dataset = tm.Transform(filter="day = 2").run(tm.Read(one).run())
    assert dataset.to_arrow().num_rows == 1


def months(freq="M"):
    return pd.DataFrame(
        {"when": pd.period_range("2020-01", periods=48, freq="M").asfreq(freq, "S"), "y": range(48)}
    )


@pytest.mark.parametrize("writer", ["pandas", "feather", "table"])
def test_periods_are_the_times_at_which_they_start(writer, tmp_path):
    times = months().assign(when=lambda frame: frame.when.dt.to_timestamp())
    model = fitted(WRITERS[writer](months(), tmp_path))
    assert model.fingerprint == fitted(months()).fingerprint == fitted(times).fingerprint
    for freq in ("D", "h"):
        assert_array_equal(model.predict(months(freq)), model.predict(times))
    with pytest.raises(tm.DataError, match="'when' holds numbers"):
        model.predict({"when": [600]})


def test_files_of_other_periods_join_as_times_and_expressions_see_times(tmp_path):
    months()[:24].to_parquet(tmp_path / "0.parquet")
    months("D")[24:].to_parquet(tmp_path / "1.parquet")
    assert fitted(tmp_path).fingerprint == fitted(months()).fingerprint
    year = tm.Transform(columns={"when": 'EXTRACT(year FROM "when")'})
    assert fitted(months(), year).encode(months("D"))[[0, -1], 0].tolist() == [2020, 2023]


def test_a_model_that_learned_periods_as_ordinals_goes_on_reading_them_so():
    ordinals = months().assign(when=lambda frame: frame.when.array.asi8)
    model = fitted(ordinals)
    with pytest.raises(tm.DataError, match="'when' holds dates"):
        model.predict(months())
    features = (replace(model.schema.features[0], exact=False),)
    older = replace(model, schema=replace(model.schema, features=features))
    assert_array_equal(older.predict(months()), model.predict(ordinals))


def random_frame(rng):
    """Columns of the sorts that get lost on the way, sorted by the key `part` for hive folders."""

    def drawn(values):
        return np.array(values)[np.arange(ROWS) % len(values)][rng.permutation(ROWS)]

    def gappy(values):
        return pd.Series(values).mask(rng.random(ROWS) < rng.choice([0, 0.2]))

    top = [2**20, 2**53 + 9, 2**63 - 1, 2**64 - 1][rng.integers(4)]
    ids = np.array([top - step for step in range(6)], np.uint64 if top >= 2**63 else np.int64)
    columns = {
        "user": gappy(pd.array(drawn(ids))),
        "shop": pd.Categorical(drawn([7, 3, 11, 40])),
        "country": np.sort(drawn(["DE", "NA", "US"])),
        "zip": gappy(drawn(["02134", "10001", "00501"])),
        "size": pd.Categorical(drawn(["S", "M", "L"]), ["S", "M", "L"], ordered=True),
        "when": gappy(np.datetime64("2024-03-01", "us") + drawn(range(50)) * 3_600_000_001),
        "price": gappy(rng.normal(size=ROWS)),
        "paid": drawn([True, False]),
    }
    chosen = ["user", *rng.choice(list(columns)[1:], 4, replace=False)]
    keys = [
        [1, 2, 10],
        ["DE", "NA", "US"],
        ["007", "010", "200"],
        [2**64 - 3, 2**64 - 2, 2**64 - 1],
    ]
    frame = pd.DataFrame({name: columns[name] for name in chosen})
    frame = frame.assign(y=rng.normal(size=ROWS), part=np.repeat(keys[rng.integers(4)], ROWS // 3))
    return frame.set_axis(INDEXES[rng.choice(list(INDEXES))])


def by_pandas(frame, form, at):
    if form == "csv":
        return frame.to_csv(at / "0.csv")
    frame.to_parquet(
        *((at / "0.parquet",) if form == "parquet" else (at,)),
        partition_cols=["part"] if form == "hive" else None,
    )


def by_dask(frame, form, at):
    if form == "csv":
        return in_dask(frame).to_csv(f"{at}/*.csv")
    in_dask(frame).to_parquet(at, partition_on=["part"] if form == "hive" else None)


def by_polars(frame, form, at):
    if form == "csv":
        return frame.write_csv(at / "0.csv")
    frame.write_parquet(
        *((at,) if form == "hive" else (at / "0.parquet",)),
        partition_by="part" if form == "hive" else None,
    )


def by_pyarrow(table, form, at):
    if form == "csv":
        return pa.csv.write_csv(table, at / "0.csv")
    pq.write_to_dataset(table, at, ["part"] if form == "hive" else None, preserve_order=True)


LIBRARIES = {
    "pandas": (lambda frame: frame, by_pandas),
    "dask": (lambda frame: frame, by_dask),
    "polars": (pl.from_pandas, by_polars),
    "pyarrow": (pa.Table.from_pandas, by_pyarrow),
}


def outcome(source, categorical):
    """Return the model, or None, and all that was said on the way."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            model, error = fitted(source, categorical=categorical), ""
        except tm.DataError as refusal:
            model, error = None, str(refusal)
    return model, " ".join([error, *(str(warning.message) for warning in caught)])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("form", ["parquet", "hive", "csv"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_random_tables_give_the_frames_model_or_name_the_column_that_differs(
    library, form, seed, tmp_path
):
    rng, (convert, save) = np.random.default_rng(seed), LIBRARIES[library]
    frame = random_frame(rng)
    # A CSV file cannot say that numbers are categories, so its user does.
    declared = [n for n in ("user", "shop", "zip", "part") if n in frame]
    declared = [
        n for n in declared if (n, form) == ("shop", "csv") or n == "user" or rng.random() < 0.5
    ]
    table = convert(frame)
    save(table, form, tmp_path)
    (expected, _), (model, said) = outcome(table, declared), outcome(tmp_path, declared)
    if model is None:
        assert any(repr(name) in said for name in [*frame, frame.index.name]), said
    elif model.fingerprint != expected.fingerprint:
        ours, theirs = (
            dict(zip(m.schema.names, m.schema.identity(), strict=True)) for m in (model, expected)
        )
        differing = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
        assert differing and all(repr(name) in said for name in differing), (differing, said)
    else:
        with warnings.catch_warnings(action="ignore"):
            assert_array_equal(model.predict(tmp_path), expected.predict(table))


@pytest.mark.parametrize("moment", [0, 3, 9])
def test_a_file_rewritten_in_place_while_it_is_read_is_refused(moment, tmp_path, monkeypatch):
    for module in ("tables.frames", "sources.lanes"):
        monkeypatch.setattr(f"treemill.ingest.{module}.PIECE_BYTES", 1 << 14)
    rng, options = np.random.default_rng(0), {"compression": None, "use_dictionary": False}
    old, new = ({"x": rng.random(200_000), "y": rng.random(200_000)} for _ in range(2))
    path = write(tmp_path / "a", old, **options) / "part.0.parquet"
    content = (write(tmp_path / "b", new, **options) / "part.0.parquet").read_bytes()
    with pytest.raises(tm.DataError, match="changed while it was being read"):
        for number, _ in enumerate(tm.Read(path).run(threads=1).tables()):
            if number == moment:
                with path.open("r+b") as file:
                    file.write(content)
                os.utime(path, ns=(0, path.stat().st_mtime_ns + 1))
