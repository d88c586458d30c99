"""Worker processes give the model of one process."""

import json
import threading
from functools import cache
from typing import ClassVar

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster, Queue, Security

import treemill as tm
from tests.pipelines.faults import LOOPBACK
from treemill.pipelines.cluster import worker

ROUNDS = {"num_iterations": 4, "num_leaves": 12}
PUBLIC = {
    "flights": ({"label": "label"}, "binary"),
    "fars": ({"label": "label"}, "multiclass"),
    "xquad": ({"label": "label", "query": "query"}, "lambdarank"),
    "yeast": ({"label": [f"label_{n}" for n in range(14)]}, "binary"),
}


class CountRows(tm.Stage):
    takes: ClassVar[type] = tm.BinnedDataset
    gives: ClassVar[type] = list

    def apply(self, value, context):
        return context.collective.gather(value.train.bins.rows)


def pipeline(source, read=(), **train):
    read = tm.Read(source, **{"label": "y"} | dict(read))
    return tm.Pipeline(read, tm.Bin(), tm.Train(**{"objective": "binary"} | ROUNDS | train))


def assert_same(on_workers, alone):
    assert (on_workers.fingerprint, on_workers.history) == (alone.fingerprint, alone.history)
    assert len(alone.forest.feature) > alone.rounds * alone.outputs


def compare(client, pipeline, device="cpu"):
    model = pipeline.run(client=client, device=device)
    assert_same(model, pipeline.run(device="cpu"))
    return model


def public_pipeline(name, source):
    read, objective = PUBLIC[name]
    return pipeline(source, read | {"valid": 0.1}, objective=objective)


@cache
def public_model(name, file):
    return public_pipeline(name, file).run(device="cpu")


def squared_error(scores, data):
    return scores - data.labels, np.ones_like(scores)


@pytest.mark.parametrize("name", PUBLIC)
@pytest.mark.parametrize("workers", [1, 2, 3])
def test_public_data_gives_one_model_however_it_is_split(
    cluster, workers, name, shared, tmp_path, write_parts
):
    file = shared / "data" / name / "train.parquet"
    table = pq.read_table(file)
    starts = np.sort(np.random.default_rng(workers).integers(len(table), size=2 * workers))
    parts = write_parts(tmp_path, table, [0, *starts])
    model = public_pipeline(name, parts).run(client=cluster(workers), device="cpu")
    assert_same(model, public_model(name, file))


@pytest.fixture
def client(cluster):
    return cluster(3)


def test_six_small_files_train_and_each_worker_bins_a_share(client, data, device):
    compare(client, pipeline(data), device)
    rows = tm.Pipeline(tm.Read(data, label="y"), tm.Bin(), CountRows()).run(client=client)
    assert rows == [1000, 1000, 1000]


@pytest.mark.parametrize("label", ["by name", "as a series"])
@pytest.mark.filterwarnings("error:Computing mixed collections")
def test_six_small_files_train_as_a_dask_dataframe_that_is_not_persisted(
    client, data, label, device
):
    lazy = dd.read_parquet(data)
    assert lazy.npartitions == 6
    source, y = (lazy, "y") if label == "by name" else (lazy.drop(columns="y"), lazy["y"])
    model = pipeline(source, {"label": y}).run(client=client, device=device)
    assert_same(model, pipeline(data).run(device="cpu"))


def test_a_worker_without_rows_changes_nothing(client, data, device):
    read = tm.Read(data, label="y", valid=0.2)
    head = read, tm.Transform(filter="number < 700"), tm.Bin()
    pytest.importorskip("polars")
    for number, path in enumerate(sorted(data.iterdir())):
        part = pq.read_table(path)
        pq.write_table(part.append_column("number", [np.arange(500) + 500 * number]), path)
    assert tm.Pipeline(*head, CountRows()).run(client=client)[1:] == [0, 0]
    compare(client, tm.Pipeline(*head, tm.Train(objective="binary", **ROUNDS)), device)


def test_fewer_rows_than_workers_train(client, device):
    table = pa.table({"x": [1.0, 2.0], "y": [3.0, 5.0]})
    compare(client, pipeline(table, objective="regression", min_data_in_leaf=1), device)


def test_a_category_and_a_class_on_one_worker_only(client, table, tmp_path, write_parts, device):
    last = np.arange(len(table)) >= len(table) - 200
    table = table.set_column(2, "colour", [np.where(last, "amber", table["colour"])])
    table = table.set_column(3, "y", [np.where(last, "a", np.where(table["y"], "b", "c"))])
    parts = write_parts(tmp_path, table, [0, 1000, 2000])
    model = compare(client, pipeline(parts, objective="multiclass"), device)
    assert list(model.classes) == ["a", "b", "c"]
    assert model.predict(table[-1:]).argmax() == 0


def test_validation_shards_give_one_metric_and_one_stopping_round(
    client, data, table, tmp_path, write_parts, device
):
    # The last shard's labels are noise, so its loss worsens from the first round.
    labels = np.concatenate([table["y"][:2000], np.arange(1000) % 2])
    shards = write_parts(tmp_path / "valid", table.set_column(3, "y", [labels]), [0, 1000, 2000])
    train = {"num_iterations": 60, "early_stopping_round": 3, "metric": ["binary_logloss", "auc"]}
    model = compare(client, pipeline(data, {"valid": shards}, **train), device)
    noise = pipeline(data, {"valid": shards / "part.2.parquet"}, **train).run(device="cpu")
    assert noise.rounds < model.rounds < 50


@pytest.mark.parametrize("scattered", [False, True])
def test_queries_cut_by_files_or_scattered_stay_whole(
    client, table, tmp_path, write_parts, scattered, device
):
    rows = np.arange(len(table))
    table = table.append_column("q", [(rows % 70 if scattered else rows // 70).astype(str)])
    parts = write_parts(tmp_path, table, [0, 1000, 2000])
    read = {"query": "q", "valid": 0.2}
    compare(client, pipeline(parts, read, objective="lambdarank", bagging_fraction=0.7), device)


@pytest.mark.parametrize(
    "train",
    [
        {"objective": "regression", "gradient_bits": 4, "feature_fraction_bynode": 0.7},
        {"objective": "regression_l1", "bagging_fraction": 0.6},
        {"objective": "quantile", "alpha": 0.8, "gradient_bits": 32},
        {"objective": "huber", "monotone_constraints": {"x": 1}},
        {"objective": "poisson", "gain_precision": "float32"},
        {"objective": "gamma", "interaction_constraints": [["x"], ["z", "colour"]]},
        {"objective": "tweedie", "lambda_l1": 0.5, "max_depth": 3},
        {"objective": squared_error, "metric": "rmse"},
        {"objective": "regression", "split_outputs": 1, "label": ["y", "w"]},
    ],
    ids=lambda train: getattr(train["objective"], "__name__", train["objective"]),
)
def test_objectives_and_options_work_on_workers(client, table, train, device):
    rng = np.random.default_rng(1)
    table = table.set_column(3, "y", [np.asarray(table["y"]) + rng.random(len(table))])
    table = table.append_column("w", [rng.random(len(table))])
    train = dict(train)
    read = {"label": train.pop("label")} if "label" in train else {"weight": "w"}
    compare(client, pipeline(table, read | {"valid": 0.2}, **train), device)


def test_training_goes_on_from_a_saved_model(client, data, tmp_path):
    start = tmp_path / "start.treemill"
    pipeline(data).run(device="cpu").save(start)
    train = tm.Train(objective="binary", init_model=start, **ROUNDS)
    model = tm.Pipeline(tm.Read(data, label="y"), tm.Bin(like=start), train).run(client=client)
    assert model.fingerprint == pipeline(data, num_iterations=8).run().fingerprint


def test_a_dask_dataframe_is_a_source(client, table):
    frame = table.to_pandas()
    lazy = dd.from_pandas(frame, npartitions=5)
    model = pipeline(lazy, {"valid": lazy[lazy.x > 1]}).run(client=client)
    assert_same(model, pipeline(frame, {"valid": frame[frame.x > 1]}).run())
    assert client.list_datasets() == ()


def test_dask_arrays_are_a_source_and_its_labels(client):
    x = np.random.default_rng(0).standard_normal((900, 4), np.float32)
    y = x[:, 0] * x[:, 3] > 0
    lazy = pipeline(da.from_array(x, chunks=(200, 3)), {"label": da.from_array(y, chunks=350)})
    assert_same(lazy.run(client=client), pipeline(x, {"label": y}).run())


def test_workers_export_once_and_score_partition_by_partition(client, data, table, tmp_path):
    export = tm.Export(tmp_path / "out", formats=["treelite"])
    stages = *pipeline(data).stages, export, tm.Score(data, tmp_path / "scores", keep=["x"])
    folder = tm.Pipeline(*stages).run(client=client)
    scores = pq.read_table(folder)
    assert len(list(folder.glob("*.parquet"))) == 6
    assert scores["x"].equals(table["x"])
    assert np.array_equal(scores["prediction"], tm.load(export.path).predict(table))


def test_workers_share_a_cache_with_one_process(client, data, tmp_path):
    def ran(client, **train):
        record = tmp_path / "run.json"
        job = pipeline(data, {"valid": 0.2}, **train)
        assert_same(job.run(client=client, cache=tmp_path / "cache", record=record), job.run())
        return [s["name"] for s in json.loads(record.read_text())["stages"] if not s["cached"]]

    assert ran(client) == ["Read", "Bin", "Train"]
    assert ran(None) == []
    assert ran(client, seed=1) == ["Train"]
    next((tmp_path / "cache").glob("*.2-of-3.bins")).write_bytes(b"")
    assert ran(client, seed=2) == ["Read", "Bin", "Train"]


def test_relative_paths_start_at_the_clients_folder(client, data, monkeypatch):
    monkeypatch.chdir(data.parent)
    compare(client, pipeline(data.name))


def test_a_warning_on_the_workers_reaches_the_user_once_in_each_run(client, data, table):
    pq.write_table(table.append_column("late", table["x"]), data / "part.6.parquet")
    for _ in range(2):
        with pytest.warns(tm.TreemillWarning, match="'late'") as caught:
            pipeline(data).run(client=client)
        assert len(caught) == 1


def test_two_runs_share_the_workers(client, data):
    models = {}

    def run(seed):
        models[seed] = pipeline(data, seed=seed).run(client=client, device="cpu")

    other = threading.Thread(target=run, args=[1])
    other.start(), run(2), other.join()
    for seed in (1, 2):
        assert_same(models[seed], pipeline(data, seed=seed).run())


def test_what_cannot_run_on_workers_is_refused(client, data):
    with pytest.raises(tm.ConfigError, match="ends with Bin, whose rows would gather"):
        tm.Pipeline(tm.Read(data, label="y"), tm.Bin()).run(client=client)
    with pytest.raises(tm.ConfigError, match="cannot be sent to the workers"):
        pipeline(data, callbacks=[threading.Lock().acquire]).run(client=client)
    with pytest.raises(tm.ConfigError, match="client is LocalCluster"):
        pipeline(data).run(client=client.cluster)
    with pytest.raises(tm.ConfigError, match="timeout is '2m'"):
        pipeline(data).run(client=client, timeout="2m")
    with pytest.raises(tm.ConfigError, match="restarts is -1"):
        pipeline(data).run(client=client, restarts=-1)


def test_threads_of_the_clients_process_serve_as_workers_until_none_is_left(data):
    options = LOOPBACK | {"protocol": "tcp", "set_as_default": False}
    with Client(processes=False, n_workers=2, threads_per_worker=1, **options) as client:
        compare(client, pipeline(data))
        client.retire_workers(list(client.nthreads()))
        with pytest.raises(tm.ClusterError, match="no workers"):
            pipeline(data).run(client=client, timeout=1)


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_worker_whose_client_fails_says_so_without_a_traceback(data, monkeypatch, caplog):
    failed, put = threading.Event(), Queue.put

    def put_or_fail(queue, value):
        if threading.current_thread().name == "treemill-watcher" and not failed.is_set():
            failed.set()
            raise AttributeError("'NoneType' object has no attribute 'queue_put'")
        put(queue, value)

    monkeypatch.setattr(Queue, "put", put_or_fail)
    monkeypatch.setattr(worker, "POLL_SECONDS", 0.001)
    options = LOOPBACK | {"protocol": "tcp", "set_as_default": False}
    with Client(processes=False, n_workers=1, threads_per_worker=1, **options) as client:
        compare(client, pipeline(data, num_iterations=50))
    assert "The scheduler is out of reach: 'NoneType'" in caplog.text


def test_an_adaptive_cluster_with_no_workers_starts_some(data):
    options = LOOPBACK | {"protocol": "tcp", "processes": False, "threads_per_worker": 1}
    with LocalCluster(n_workers=0, **options) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=20)
        with Client(cluster, set_as_default=False) as client:
            compare(client, pipeline(data))


@pytest.mark.parametrize("protocol", ["tls", "wss"])
def test_an_encrypted_cluster_trains(data, protocol):
    pytest.importorskip("cryptography")
    security = Security.temporary()
    options = LOOPBACK | {"protocol": f"{protocol}://", "processes": False, "security": security}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, security=security, set_as_default=False) as client,
    ):
        compare(client, pipeline(data))


def test_a_delta_table_is_shared_out_by_its_path_or_as_an_object(client, table, tmp_path):
    deltalake = pytest.importorskip("deltalake")
    for rows in (table[:100], table):
        deltalake.write_deltalake(tmp_path, rows, partition_by=["colour"], mode="overwrite")
    for source in (tmp_path, deltalake.DeltaTable(tmp_path)):
        compare(client, pipeline(source))


def test_workers_evaluate_explain_and_reject_as_one_process_does(cluster, data, tmp_path):
    def run(name, client, least):
        return tm.Pipeline(
            tm.Read(data, label="y"),
            tm.Bin(),
            tm.Train(objective="binary", num_iterations=3),
            tm.Evaluate(
                data, metric=["ks", "average_precision"], by="colour", require={"auc": least}
            ),
            tm.Score(data, tmp_path / name, explain=2),
        ).run(client=client, device="cpu", record=tmp_path / f"{name}.json")

    assert pq.read_table(run("many", cluster(3), 0.5)) == pq.read_table(run("one", None, 0.5))
    many, one = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("many", "one"))
    assert (many["evaluation"], many["drift"]) == (one["evaluation"], one["drift"])
    with pytest.raises(tm.EvaluationError) as caught:
        run("none", cluster(3), 1)
    assert (
        tm.load(caught.value.path).evaluation
        == caught.value.evaluation
        == one["evaluation"]["metrics"]
    )
    assert not (tmp_path / "none").exists()
