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
        (["dt=20260930", "dt=20261001"], {"partitions": "dt LIKE '202610%'"}, [1]),
        (DAYS, {"partitions": "day LIKE '%-09-%'"}, [0, 1]),
        (["eventDate=2026-01-01/h=23", "eventDate=2026-01-02/h=00"], {"latest": {"h": 1}}, [1]),
        (["at=2026-01-01/hour=23", "at=2026-01-02/hour=00"], {"latest": {"hour": 1}}, [1]),
        (["yyyymm=202512/dd=31", "yyyymm=202601/dd=01"], {"latest": {"dd": 1}}, [1]),
        (["month=2025-12", "month=2026-01"], {"latest": {"month": 1}}, [1]),
        (
            [
                "cohort_month=1/dt=20260101",
                "cohort_month=1/dt=20260102",
                "cohort_month=2/dt=20260102",
            ],
            {"latest": {"dt": 1}},
            [1, 2],
        ),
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
        ({"partitions": "day > '9'"}, tm.ConfigError, "compares 'day' with '9'.*like day=10"),
        ({"partitions": "1 < day < 5"}, tm.ConfigError, "AND"),
        ({"partitions": " "}, tm.ConfigError, "give a condition"),
        ({"latest": {"day": 0}}, tm.ConfigError, "latest"),
        ({"latest": 30}, tm.ConfigError, "latest"),
    ],
)
def test_a_wrong_choice_is_explained(tmp_path, choice, error, message):
    with pytest.raises(error, match=message):
        read(lake_of(tmp_path, ["day=9", "day=10"]), **choice)


@pytest.mark.parametrize(
    ("partitions", "condition"),
    [
        (["dt=20260101", "dt=20261002"], "dt >= '2026-10-01'"),
        (["dt=20260101", "dt=20261002"], "dt >= DATE '2026-10-01'"),
        (["dt=20260101", "dt=20261002"], "dt BETWEEN '20260101' AND '202609'"),
        (["month=01", "month=12"], "'6' >= month"),
        (["month=01", "month=12"], "month NOT IN ('01', '6')"),
        (DAYS, "day < 20261001"),
        (DAYS, "day > 2026-10-01"),
    ],
)
def test_a_value_written_otherwise_than_the_folders_is_refused(tmp_path, partitions, condition):
    with pytest.raises(tm.ConfigError, match=f"its folders are like {partitions[-1]}"):
        read(lake_of(tmp_path, partitions), partitions=condition)


def test_a_filters_date_without_quotes_is_refused(tmp_path):
    rows = tm.Read(lake_of(tmp_path, DAYS), label="y").run()
    with pytest.raises(tm.ConfigError, match="2026 - 10 - 01 is a subtraction"):
        tm.Transform(filter="day > 2026-10-01").run(rows)


@pytest.mark.parametrize(
    "partitions",
    [
        ["month=Jan/day=31", "month=Feb/day=1"],
        ["day=31-12-2025", "day=01-01-2026"],
        ["day=2026-01-01", "day=unknown"],
        ["day=1.9", "day=1.10"],
    ],
)
def test_latest_refuses_values_of_no_clear_order(tmp_path, partitions):
    with pytest.raises(tm.DataError, match="cannot tell the order"):
        read(lake_of(tmp_path, partitions), latest={"day": 1})


@pytest.mark.parametrize("above", [("2025/12", "2026/01"), ("period=12", "period=13")])
def test_latest_warns_of_numbered_folders_that_it_does_not_go_by(tmp_path, above):
    lake = lake_of(tmp_path, [f"{above[0]}/day=31", f"{above[1]}/day=01"])
    with pytest.warns(tm.TreemillWarning, match=f"leaves out all of {above[1]}"):
        read(lake, latest={"day": 1})


@pytest.mark.filterwarnings("ignore:.*whole numbers held as text")
def test_a_key_has_the_type_that_the_whole_lake_gives_it(tmp_path):
    lake = lake_of(
        tmp_path, ["day=1/store=11", "day=1/store=12", "day=2/store=11", "day=2/store=A1"]
    )
    valid = tm.Read(lake, latest={"day": 1})
    bins = binned(lake, "cpu", label="y", partitions="day = 1", valid=valid)
    assert bins.schema.features[-1].categories == ("11", "12")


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
