import numpy as np
import pyarrow as pa
import pytest

import treemill as tm
from tests.ingest.engine import on_workers
from tests.ingest.reading import binned, write
from treemill.context import Context
from treemill.device import to_host

Y = np.arange(120)
ERAS = np.array([None, *(f"era {number}" for number in range(11))], object)[Y // 10]
DAYS = np.datetime64("2026-01-01") + Y
TABLE = pa.table(
    {
        "x": Y % 7,
        "y": Y,
        "q": Y % 5,
        "era": pa.array(ERAS).dictionary_encode(),
        "day": pa.array(DAYS, mask=Y == 3),
        "id": Y + 2**60,
        "gaps": pa.array(Y, mask=Y == 119),
    }
)
READ = {"label": "y", "keep": ["era", "day", "id", "gaps"]}


class Lined:
    """A metric that compares each kept value with what the row's label says it must be."""

    __name__ = "lined"

    def __init__(self):
        self.sizes = set()

    def __call__(self, scores, data):
        y, columns = to_host(data.labels).astype(int), data.columns
        assert columns["era"].tolist() == ERAS[y].tolist()
        assert columns["id"].tolist() == (y + 2**60).tolist()
        days = np.where(y == 3, np.datetime64("NaT"), DAYS[y])
        assert np.array_equal(columns["day"], days, equal_nan=True)
        assert np.array_equal(columns["gaps"], np.where(y == 119, np.nan, y), equal_nan=True)
        self.sizes.add(len(y))
        return float(((scores - data.labels) ** 2).mean())


def sizes_seen(bins):
    metric = Lined()
    tm.Train(num_iterations=1, metric=metric).run(bins)
    return metric.sizes


def test_kept_columns_are_no_features_and_change_no_draw():
    train = tm.Train(num_iterations=2, bagging_fraction=0.5, min_data_in_leaf=2)
    plain = binned(TABLE, exclude=READ["keep"], valid=0.3)
    assert train.run(binned(TABLE, **READ, valid=0.3)).fingerprint == train.run(plain).fingerprint
    both = tm.Read(TABLE, **READ, features=["x", "gaps"]).run()
    assert both.map_batches(lambda table: table).schema.names == both.schema.names == ["x", "gaps"]


@pytest.mark.parametrize("query", [None, "q"])
def test_they_follow_their_rows_into_sets_folds_and_files(query, tmp_path, device):
    source = write(tmp_path / "data", TABLE[:50], TABLE[50:])
    split = tm.Split(folds=5)
    binned(source, split, **READ, query=query, valid={"new": TABLE[90:]}).save(tmp_path / "bins")
    bins = tm.BinnedDataset.load(tmp_path / "bins", device)
    assert sizes_seen(bins) == {24, 30}
    assert sizes_seen(bins.take(Y[:60], valid=[119, 3, 64, 64])) == {4}


def test_the_first_worker_gets_the_rows_of_all():
    metric = Lined()

    def work(collective):
        value, context = None, Context(requested_device="cpu", collective=collective)
        read = tm.Read(TABLE, **READ, valid=TABLE)
        for stage in (read, tm.Bin(), tm.Train(num_iterations=1, metric=metric)):
            value = stage.apply(value, context)
        return tm.Evaluate(TABLE[5:], metric=metric).apply(value, context).fingerprint

    assert len(set(on_workers(3, work))) == 1
    assert metric.sizes == {120, 115}


def test_tune_and_evaluate_show_them():
    metric, dataset = Lined(), tm.Split(folds=2).run(tm.Read(TABLE, **READ).run())
    model = tm.Tune(metric=metric, trials=2, max_trees=4).run(dataset)
    assert metric.sizes == {60}
    model.evaluate(TABLE, metric=metric, by="q")
    assert metric.sizes == {60, 120, 24}


def test_a_column_that_was_not_kept_is_explained():
    model, metric = tm.Train(num_iterations=1).run(binned(TABLE, features="x")), Lined()
    with pytest.raises(tm.ConfigError, match=r"asked for the column 'era'.*Read's keep"):
        model.evaluate(TABLE, metric=metric)
    model.evaluate(TABLE, metric=metric, keep=READ["keep"])
    assert metric.sizes == {120}
    with pytest.raises(tm.DataError, match=r"In keep, 'era' is not a column.*set 'valid'"):
        binned(TABLE, **READ, valid=TABLE.drop_columns("era"))
    with pytest.raises(tm.DataError, match="kept column 'lists' is list"):
        tm.Read(pa.table({"x": [1], "lists": [[1]]}), keep="lists").run()
