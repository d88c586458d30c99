"""Split: which rows each fold trains on and is judged on."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import treemill as tm
from tests.ingest.engine import on_workers
from treemill.ingest.dataset.marks import is_trained, is_validated

ROWS = 600
RNG = np.random.default_rng(0)
DAY = RNG.integers(30, size=ROWS)
COLUMNS = {
    "row": np.arange(ROWS),
    "y": RNG.choice(["common", "rare", "usual"], ROWS, p=[0.6, 0.05, 0.35]),
    "shop": np.array([f"shop {n}" for n in (RNG.random(ROWS) ** 2 * 40).astype(int)]),
    "day": DAY,
    "date": np.datetime64("2026-01-01") + DAY,
    "moment": np.datetime64("2026-01-01T06", "s") + DAY * 86400,
    "iso": (np.datetime64("2026-01-01") + DAY).astype(str),
    "era": np.array([f"era{n:03}" for n in DAY]),
    "unpadded": np.array([f"era{n}" for n in DAY]),
    "week": DAY // 7,
    "grade": RNG.integers(3, size=ROWS),
}
TABLE = pa.table(COLUMNS)


def dataset(split, source=TABLE, context=None, **read):
    context = context or tm.Context(requested_device="cpu")
    rows = tm.Read(source, **{"label": "y", "features": ["row"], **read}).run_in(context, None)
    return split.run_in(context, rows)


def folds(split, **read):
    """The numbers of each fold's training rows and validation rows."""
    bins = tm.Bin().run(dataset(split, offset="row", **read), device="cpu")
    each = [bins.fold(k) for k in range(bins.folds)] or [bins]
    return [[rows.offsets[0].astype(int) for rows in own.sets.values()] for own in each]


def test_folds_share_out_the_rows_and_every_class_evenly():
    found = folds(tm.Split(folds=7))
    assert sorted(np.concatenate([valid for _, valid in found])) == list(range(ROWS))
    assert all(sorted([*train, *valid]) == list(range(ROWS)) for train, valid in found)
    assert np.ptp([len(valid) for _, valid in found]) <= 1
    for name in ("common", "rare", "usual"):
        assert np.ptp([(COLUMNS["y"][valid] == name).sum() for _, valid in found]) <= 1
    assert set(found[0][1]) != set(folds(tm.Split(folds=7, seed=1))[0][1])


def test_a_fraction_takes_its_share_of_every_class():
    ((train, valid),) = folds(tm.Split(fraction=0.3))
    assert (len(train), len(valid)) == (420, 180)
    for name in ("common", "rare", "usual"):
        assert abs((COLUMNS["y"][valid] == name).sum() - 0.3 * (COLUMNS["y"] == name).sum()) <= 1


@pytest.mark.parametrize(("size", "share"), [({"folds": 4}, 0.25), ({"fraction": 0.2}, 0.2)])
def test_groups_stay_whole(size, share):
    for train, valid in folds(tm.Split(by="shop", **size)):
        assert not set(COLUMNS["shop"][train]) & set(COLUMNS["shop"][valid])
        assert len(train) + len(valid) == ROWS and abs(len(valid) / ROWS - share) < 0.08
        assert "rare" in COLUMNS["y"][train]


@pytest.mark.parametrize(
    ("time", "gap"),
    [
        ("day", 2),
        ("date", 2),
        ("date", "2 days"),
        ("moment", "48h"),
        ("iso", timedelta(2)),
        ("era", 2),
    ],
)
def test_each_fold_trains_on_all_that_ends_a_gap_before_its_window(time, gap):
    found, end = folds(tm.Split(folds=3, time=time, gap=gap)), None
    for train, valid in found:
        start = DAY[valid].min()
        assert list(train) == list(np.flatnonzero(start - 2 > DAY))
        assert list(valid) == list(np.flatnonzero((start <= DAY) & (DAY[valid].max() >= DAY)))
        assert end in (None, start - 1) and abs(len(valid) - ROWS / 4) < 30
        end = DAY[valid].max()
    assert end == DAY.max()


def test_a_hold_out_by_time_leaves_the_gap_in_no_set():
    ((train, valid),) = folds(tm.Split(fraction=0.2, time="date", gap="1 week"))
    assert (DAY[train].max(), DAY[valid].max()) == (DAY[valid].min() - 8, 29)
    assert abs(len(valid) - 120) < 20


def test_a_group_that_reaches_into_a_window_is_not_trained_on():
    for train, valid in folds(tm.Split(folds=2, time="day", by="week")):
        assert DAY[valid].min() % 7 == 0 and DAY[train].max() == DAY[valid].min() - 1


def test_conditions_choose_the_rows_and_a_null_is_trained_on():
    table = TABLE.append_column("x", pa.array(DAY, mask=DAY == 29))
    rows = dataset(tm.Split("x >= 20"), table)
    assert rows.to_arrow("valid")["row"].to_pylist() == list(
        np.flatnonzero((DAY >= 20) & (DAY < 29))
    )
    assert len(rows.to_arrow()) + len(rows.to_arrow("valid")) == ROWS
    (_, first), (train, second) = folds(tm.Split(["week = 2", "week = 3"], time="day", gap=1))
    assert (set(DAY[first] // 7), set(DAY[second] // 7), DAY[train].max()) == ({2}, {3}, 19)


def test_a_hold_out_and_folds_and_a_filter_combine():
    stages = tm.Transform(filter="day > 3"), tm.Split("week = 4"), tm.Split(folds=3, by="shop")
    read = tm.Read(TABLE, label="y", features="row", offset="day", valid={"test": 0.1})
    bins = tm.Pipeline(read, *stages, tm.Bin()).run(device="cpu")
    assert list(bins.valid) == ["valid", "test"] and bins.folds == 3
    assert sum(rows.total_rows for rows in bins.sets.values()) == (DAY > 3).sum()
    assert (bins.train.offsets.max(), bins.valid["valid"].offsets.min()) == (27, 28)
    assert sum(bins.fold(k).valid["valid"].total_rows for k in range(3)) == bins.train.total_rows


def test_queries_stay_whole_wherever_their_rows_lie():
    for train, valid in folds(tm.Split(folds=3), label="grade", query="shop"):
        assert not set(COLUMNS["shop"][train]) & set(COLUMNS["shop"][valid])


def test_a_key_in_the_folders_names_is_a_time(tmp_path):
    pq.write_to_dataset(TABLE.select(["row", "y", "iso"]), tmp_path, partition_cols=["iso"])
    valid = dataset(tm.Split(f"iso > '{date(2026, 1, 28)}'", time="iso"), tmp_path).to_arrow(
        "valid"
    )
    assert sorted(valid["row"].to_pylist()) == list(np.flatnonzero(DAY > 27))


@pytest.mark.parametrize(
    ("split", "read"),
    [
        (tm.Split(folds=3), {}),
        (tm.Split(folds=3, by="shop"), {}),
        (tm.Split(folds=3, time="moment", gap="1d", by="era"), {}),
        (tm.Split(folds=2), {"label": "grade", "query": "shop"}),
    ],
)
def test_workers_and_devices_change_no_fold(device, split, read):
    def marks(collective):
        context = tm.Context(collective=collective, requested_device=device, threads=1)
        rows = dataset(split, context=context, **read)
        return tm.Bin().run_in(context, rows).train.folds

    whole = tm.Bin().run(dataset(split, **read), device="cpu").train.folds
    np.testing.assert_array_equal(np.concatenate(on_workers(3, marks), axis=1), whole)
    assert is_trained(whole, 0).any() and is_validated(whole, 1).any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "give where, fraction or folds"),
        ({"folds": 1}, "folds is 1"),
        ({"where": "a > 1", "by": "shop"}, "where chooses the rows itself"),
        ({"folds": 2, "fraction": 0.1}, "give fraction or folds"),
        ({"folds": 2, "gap": 1}, "gap needs time"),
        ({"folds": 2, "time": "day", "gap": "1 month"}, "as in '7 days'"),
        ({"folds": 2, "time": "day", "seed": 1}, "seed would have no effect"),
        ({"n_splits": 2}, "Use folds"),
        ({"folds": 2, "by": "shops"}, "Did you mean 'shop'"),
        ({"folds": 2, "time": "day", "gap": "1d"}, "holds plain numbers"),
        ({"folds": 2, "time": "moment", "gap": 1}, "Give a unit"),
        ({"folds": 2, "time": "unpadded"}, "may not sort as its times do"),
        ({"folds": 2, "time": "day", "gap": 20}, "Fold 0 of Split has no rows to train on"),
        ({"folds": 5, "time": "week"}, "5 different time"),
        ({"folds": 6, "by": "week"}, "Fold 5 of Split has no rows to validate on"),
        ({"where": "day > 99"}, "no rows to validate on. Check the condition 'day > 99'"),
        ({"where": ["day > 20"]}, "give one condition without a list"),
        ({"where": "day + 1"}, "Write a condition"),
        ({"where": ["day > 20", "day > 25"]}, "earlier condition are true of row"),
        ({"where": ["week = 3", "week = 2"], "time": "day"}, "in the order of 'day'"),
        ({"folds": 2, "by": "gappy"}, "by, 'gappy', is missing in row 7"),
    ],
)
def test_a_split_that_cannot_be_made_says_why(settings, message):
    table = TABLE.append_column("gappy", pa.array(DAY, mask=COLUMNS["row"] == 7))
    with pytest.raises(tm.TreemillError, match=message):
        dataset(tm.Split(**settings), table)


def test_what_would_spoil_a_split_is_refused():
    with pytest.raises(tm.DataError, match="would divide the query of row"):
        dataset(tm.Split("day > 20"), label="grade", query="shop")
    with pytest.raises(tm.ConfigError, match="a validation set 'valid' already"):
        dataset(tm.Split(fraction=0.1), valid=0.1)
    with pytest.raises(tm.ConfigError, match="Put Split after"):
        dataset(tm.Split(folds=2)).map_batches(lambda table: table)


@pytest.mark.parametrize("spelling", ["%d%m%Y", "%m%d%Y", "%m%Y"])
def test_digits_that_do_not_begin_with_the_year_are_no_time(spelling):
    def split(spelling):
        days = (np.datetime64("2025-11-20") + np.arange(90)).tolist()
        rows = {
            "x": np.arange(90),
            "y": np.arange(90) / 2,
            "day": [f"{d:{spelling}}" for d in days],
        }
        return tm.Split(fraction=0.1, time="day").run(tm.Read(rows, label="y", exclude="day").run())

    assert split("%Y%m%d").to_arrow("valid")["x"].to_pylist() == list(range(81, 90))
    with pytest.raises(tm.DataError, match="may not sort as its times do"):
        split(spelling)
