"""`partitions` and `latest` read the chosen partitions, and open no others."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import treemill as tm
from tests.ingest.engine import assert_same_bins, binned
from tests.train.random_models import leaf, model_of

DAYS = [f"day=2026-{day}" for day in ("09-29", "09-30", "10-01", "10-02")]


def lake_of(folder, partitions, damaged=()):
    """Column x is each partition's position."""
    for x, partition in enumerate(partitions):
        path = folder / partition / "part.parquet"
        path.parent.mkdir(parents=True)
        pq.write_table(pa.table({"x": [x], "y": [x % 2]}), path)
        if x in damaged:
            path.write_bytes(b"not Parquet")
    return folder


def read(source, **choice):
    return tm.Read(source, label="y", **choice).run().to_arrow()["x"].to_pylist()


@pytest.mark.parametrize(
    ("partitions", "choice", "expected"),
    [
        (DAYS, {"partitions": "day >= '2026-10-01'"}, [2, 3]),
        (DAYS, {"partitions": "EXTRACT(month FROM day) = 9"}, [0, 1]),
        (DAYS, {"latest": {"day": 3}}, [1, 2, 3]),
        (DAYS, {"latest": {"day": 30}}, [0, 1, 2, 3]),
        (DAYS, {"partitions": "day < '2026-10-02'", "latest": {"day": 2}}, [1, 2]),
        (["day=8", "day=9", "day=10"], {"partitions": "day > 8"}, [1, 2]),
        (["day=8", "day=9", "day=10"], {"latest": {"day": 1}}, [2]),
        (["dt=20260930", "dt=20261001"], {"partitions": "dt >= '20261001'"}, [1]),
        (["month=01", "month=02"], {"partitions": "month = '01'"}, [0]),
        (["month=01", "month=02"], {"partitions": "month = 1"}, [0]),
        (["run=v9", "run=v10"], {"latest": {"run": 1}}, [1]),
        (["city=New%20York", "city=Oslo"], {"partitions": "city = 'New York'"}, [0]),
        (["d=1", "d=__HIVE_DEFAULT_PARTITION__"], {"latest": {"d": 5}}, [0]),
        (["d=1", "d=__HIVE_DEFAULT_PARTITION__"], {"partitions": "d IS NULL"}, [1]),
        (["r=a/day=1", "r=a/day=2", "r=b/day=1", "r=b/day=2"], {"latest": {"day": 1}}, [1, 3]),
        (
            ["year=2025/month=12/day=30", "year=2025/month=12/day=31", "year=2026/month=1/day=1"],
            {"latest": {"day": 2}},
            [1, 2],
        ),
        (
            ["dt=2026-01-01/hour=22", "dt=2026-01-01/hour=23", "dt=2026-01-02/hour=00"],
            {"latest": {"hour": 2}},
            [1, 2],
        ),
    ],
)
def test_only_the_chosen_partitions_are_opened(tmp_path, partitions, choice, expected):
    others = set(range(len(partitions))).difference(expected)
    assert read(lake_of(tmp_path, partitions, damaged=others), **choice) == expected


@pytest.mark.parametrize(
    ("choice", "error", "message"),
    [
        ({"partitions": "dya > 1"}, tm.DataError, "'dya' is not a partition key.*mean 'day'"),
        ({"partitions": "x > 1"}, tm.DataError, "'x' is not a partition key.*Transform"),
        ({"latest": {"days": 1}}, tm.DataError, "In latest, 'days' is not a partition key"),
        ({"partitions": "day > 99"}, tm.DataError, "No partition.*from day=9 to day=10"),
        ({"partitions": "day + 1"}, tm.ConfigError, "Write a condition"),
        ({"partitions": "day > '9'"}, tm.TreemillError, "day > '9'"),
        ({"partitions": "1 < day < 5"}, tm.ConfigError, "AND"),
        ({"partitions": " "}, tm.ConfigError, "give a condition"),
        ({"latest": {"day": 0}}, tm.ConfigError, "latest"),
        ({"latest": 30}, tm.ConfigError, "latest"),
    ],
)
def test_a_wrong_choice_is_explained(tmp_path, choice, error, message):
    with pytest.raises(error, match=message):
        read(lake_of(tmp_path, ["day=9", "day=10"]), **choice)


def test_rows_in_memory_have_no_partitions():
    with pytest.raises(tm.ConfigError, match="this source has none"):
        read(pa.table({"x": [1], "y": [1]}), latest={"x": 1})


def test_the_bins_are_those_of_the_chosen_folders(tmp_path):
    lake = lake_of(tmp_path, DAYS)
    chosen = binned(lake, "cpu", label="y", latest={"day": 2})
    assert_same_bins(chosen, binned(lake / "day=2026-10-*", "cpu", label="y"))


def test_a_validation_set_makes_its_own_choice(tmp_path):
    lake = lake_of(tmp_path, DAYS)
    valid = tm.Read(lake, latest={"day": 1})
    rows = tm.Read(lake, label="y", partitions="day < '2026-10-02'", valid=valid).run()
    assert rows.to_arrow()["x"].to_pylist() == [0, 1, 2]
    assert rows.to_arrow("valid")["x"].to_pylist() == [3]


def test_only_the_chosen_files_are_in_the_cache_key(tmp_path):
    stage = tm.Read(lake_of(tmp_path, DAYS), label="y", latest={"day": 2})
    before = stage.cache_identity()
    (tmp_path / DAYS[0] / "part.parquet").write_bytes(b"other")
    assert stage.cache_identity() == before
    lake_of(tmp_path, ["day=2026-10-03"])
    assert stage.cache_identity() != before


def test_score_takes_both_in_yaml(tmp_path):
    lake_of(tmp_path / "lake", DAYS, damaged=[0, 3])
    model_of(["x"], [leaf(1)]).save(tmp_path / "model.treemill")
    (tmp_path / "job.yaml").write_text(
        "stages:\n- score:\n    source: lake\n    output: out\n    model: model.treemill\n"
        "    keep: x\n    partitions: day < '2026-10-02'\n    latest: {day: 2}\n"
    )
    tm.Pipeline.from_yaml(tmp_path / "job.yaml").run(device="cpu")
    assert sorted(path.name for path in (tmp_path / "out").glob("day=*")) == DAYS[1:3]
    assert pq.read_table(tmp_path / "out")["x"].to_pylist() == [1, 2]
