"""Labels and their like stay with their rows, whatever Dask does to the order."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import treemill as tm
from tests.pipelines import faults

ROWS = 2400
X = np.random.default_rng(0).integers(0, 8, ROWS).astype(float)
TRAIN = tm.Train(num_iterations=1, learning_rate=1, min_data_in_leaf=1)
PROBE = pd.DataFrame({"x": np.arange(8.0)})


@pytest.fixture
def client(cluster):
    with dask.config.set({"dataframe.shuffle.method": "p2p"}), cluster(2).as_current():
        yield cluster(2)


@pytest.fixture
def sides(tmp_path):
    """Features and labels, to be joined on `id`. The label is `x` itself."""
    left = pd.DataFrame({"id": np.arange(ROWS), "x": X})
    right = pd.DataFrame({"id": np.arange(ROWS), "y": X, "z": -X, "w": 1.0 * (X < 7)})
    for name, frame, count in (("a", left, 12), ("b", right.sample(frac=1, random_state=0), 6)):
        (tmp_path / name).mkdir()
        for number in range(count):
            frame[number::count].to_parquet(tmp_path / name / f"{number}.parquet", index=False)
    return dd.read_parquet(tmp_path / "a"), dd.read_parquet(tmp_path / "b")


@pytest.fixture
def m(sides):
    return sides[0].merge(sides[1])


def fit(client, read, *own):
    return tm.Pipeline(read, tm.Bin(), *own, TRAIN).run(client=client, device="cpu")


def assert_learns(model, expected=PROBE.x, probe=PROBE):
    np.testing.assert_allclose(model.predict(probe), expected, atol=1e-3)


@pytest.mark.parametrize("method", ["p2p", "tasks", "disk", "broadcast"])
def test_a_label_from_a_join_stays_with_its_row(client, sides, method):
    with dask.config.set({"dataframe.shuffle.method": method.replace("broadcast", "p2p")}):
        m = sides[0].merge(sides[1], broadcast=method == "broadcast")
        assert_learns(fit(client, tm.Read(m[["x"]], label=m["y"])))


def test_expressions_and_several_labels_stay_with_their_rows(client, m):
    m = m[m["id"] > 5]
    assert_learns(fit(client, tm.Read(m[["x"]], label=m["y"] * 2)), 2 * PROBE.x)
    assert_learns(fit(client, tm.Read(m[["x"]], label=m[["y", "z"]])), np.c_[PROBE.x, -PROBE.x])


def test_the_other_roles_and_a_validation_set_stay_with_their_rows(client, m):
    def read(frame, **more):
        label = frame["y"] + frame["id"]
        return tm.Read(frame[["x"]], label=label, offset=frame["id"], weight=frame["w"], **more)

    model = fit(client, read(m, valid={"held": read(m.shuffle("z"))}))
    assert max(model.metrics["held"].values()) < 0.01
    assert model.predict(PROBE)[7] == pytest.approx(6, abs=0.01)


def test_a_step_that_draws_rows_at_random_runs_once(client, sides):
    drawn = sides[1].map_partitions(lambda part: part.sample(frac=1))
    source = drawn[["z"]].rename(columns={"z": "x"}) * -1
    assert_learns(fit(client, tm.Read(source, label=drawn["y"])))


def test_slices_of_one_shuffled_array_stay_together(client, m):
    array = m[["x", "y"]].values
    assert_learns(fit(client, tm.Read(array[:, :1], label=array[:, 1])), probe=PROBE.values)


def test_what_is_taken_from_a_persisted_frame_stays_together(client, m):
    m = client.persist(m)
    for label in (m["y"], m["y"].values, client.compute(m["y"]).result()):
        assert_learns(fit(client, tm.Read(m[["x"]], label=label)))


def test_a_scalar_from_a_shuffle_does_not_reorder_rows(client, sides):
    b = sides[1]
    source = (-b["z"]).to_frame("x")
    assert_learns(fit(client, tm.Read(source, label=b["y"] * b["y"].nunique())), 8 * PROBE.x)


def test_a_lost_worker_does_not_part_labels_from_their_rows(client, m, tmp_path):
    dying = faults.DieAfterBinning(str(tmp_path / "died"))
    assert_learns(fit(client, tm.Read(m[["x"]], label=m["y"]), dying))
    assert (tmp_path / "died").exists()


UNPAIRED = {
    "two arrays": lambda m, a: tm.Read(m[["x"]].values, label=m["y"].to_dask_array()),
    "an array": lambda m, a: tm.Read(m[["x"]], label=m["y"].values),
    "a label in memory": lambda m, a: tm.Read(m[["x"]], label=X),
    "a source in memory": lambda m, a: tm.Read(X[:, None], label=m["y"]),
    "files": lambda m, a: tm.Read("a/", label=m["y"]),
    "another order": lambda m, a: tm.Read(m[["x"]], label="x", weight=m.shuffle("z")["w"]),
    "validation": lambda m, a: tm.Read(a, label="x", valid=tm.Read(m[["x"]], label=X)),
}


@pytest.mark.parametrize("case", UNPAIRED)
def test_roles_that_may_be_in_another_order_are_refused(client, sides, m, case):
    with pytest.raises(tm.DataError, match=r"paired wrongly.*persist"):
        fit(client, UNPAIRED[case](m, sides[0]))


def test_columns_of_a_join_that_were_persisted_apart_are_refused(client, m):
    with pytest.raises(tm.DataError, match="paired wrongly"):
        fit(client, tm.Read(client.persist(m[["x"]]), label=client.persist(m["y"])))


def test_a_list_of_collections_is_refused(client, m):
    with pytest.raises(tm.DataError, match="list of Dask collections"):
        fit(client, tm.Read(m[["x"]], label=[m["y"], m["z"]]))


def test_without_a_cluster_a_shuffled_role_is_refused_too(sides, m):
    with pytest.raises(tm.DataError, match="paired wrongly"):
        tm.Read(X[:, None], label=m["y"]).run()
    rows = tm.Read(sides[1][["z"]].compute(), label=sides[1]["y"].values).run().to_arrow()
    assert np.array_equal(rows["label"], np.negative(rows["z"]))
