"""Real processes fail, and the job gives the same model or the real cause."""

import gc
import json
import logging
import os
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import dask
import dask.dataframe as dd
import numpy as np
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster, get_worker

import treemill as tm
from tests.pipelines import faults
from tests.pipelines.faults import wait_until
from treemill.pipelines.cluster.roll import Roll


def train(**more):
    return tm.Train(
        objective="binary", num_iterations=30, num_leaves=8, bagging_fraction=0.8, **more
    )


def is_idle(client):
    """Say whether no worker is running a task or holding bins."""

    def busy(dask_worker):
        bins = (type(thing) is tm.BinnedDataset for thing in gc.get_objects())
        return bool(dask_worker.active_threads) or any(bins)

    return not any(client.run(busy).values()) and not any(client.processing().values())


@pytest.fixture
def read(data):
    return tm.Read(data, label="y", valid=0.2)


@pytest.fixture
def expected(read):
    model = tm.Pipeline(read, tm.Bin(), train()).run(device="cpu")
    return model.fingerprint, model.history


@pytest.mark.parametrize("moment", ["binning", "between", "round 20"])
def test_the_job_outlives_a_worker(cluster, read, expected, moment, tmp_path, caplog):
    marker, record = str(tmp_path / "died"), tmp_path / "run.json"
    stages = {
        "binning": [faults.DieWhileBinning(marker), tm.Bin(), train()],
        "between": [tm.Bin(), faults.DieAfterBinning(marker), train()],
        "round 20": [tm.Bin(), train(callbacks=[faults.DieInRound(20, marker)])],
    }
    with caplog.at_level(logging.INFO, "treemill"):
        model = tm.Pipeline(read, *stages[moment]).run(client=cluster(3), record=record)
    assert (model.fingerprint, model.history) == expected
    assert json.loads(record.read_text())["restarts"] == 1
    assert ("Resuming from a checkpoint" in caplog.text) == (moment == "round 20")


@pytest.mark.filterwarnings("ignore:.*key is unknown")
def test_a_dask_dataframe_is_computed_again_or_said_to_be_gone(cluster, table, expected, tmp_path):
    client, frame = cluster(3), table.to_pandas()
    read = tm.Read(dd.from_pandas(frame, npartitions=6), label="y", valid=0.2)
    dying = faults.DieAfterBinning(str(tmp_path / "died"))
    model = tm.Pipeline(read, tm.Bin(), dying, train()).run(client=client)
    assert (model.fingerprint, model.history) == expected

    class Forget(tm.Stage):
        takes: ClassVar[type] = tm.Dataset
        gives: ClassVar[type] = tm.Dataset

        def apply(self, value, context):
            if any(hasattr(held, "columns") for held in get_worker().data.values()):
                os.kill(os.getpid(), signal.SIGKILL)
            return value

    holder = cluster(3).scatter(frame, hash=False)
    read = tm.Read(dd.from_delayed([holder], meta=frame[:0]), label="y")
    with pytest.raises(tm.ClusterError, match="cannot compute it again"):
        tm.Pipeline(read, Forget(), tm.Bin(), train()).run(client=client)


def test_restarts_are_bounded(cluster, read, tmp_path):
    pipeline = tm.Pipeline(read, tm.Bin(), faults.DieAfterBinning(str(tmp_path / "died")), train())
    client = cluster(3)
    with pytest.raises(tm.ClusterError, match=r"was lost.* started again 0 time"):
        pipeline.run(client=client, restarts=0)
    wait_until(lambda: is_idle(cluster(3)), seconds=60)


def test_an_error_on_one_worker_reaches_the_user_as_itself(cluster, read, data, table):
    client = cluster(3)
    with pytest.raises(ZeroDivisionError, match="the last worker's own error"):
        tm.Pipeline(read, tm.Bin(), faults.FailOnLastWorker(), train()).run(client=client)
    with pytest.raises(SystemExit, match="3"):
        tm.Pipeline(read, tm.Bin(), train(callbacks=[lambda _: sys.exit(3)])).run(client=client)
    pq.write_table(table[:2].set_column(3, "y", [[1.0, np.nan]]), data / "part.6.parquet")
    with pytest.raises(tm.DataError, match=r"'y'.*part\.6\.parquet"):
        tm.Pipeline(read, tm.Bin(), train()).run(client=client)
    wait_until(lambda: is_idle(client), seconds=30)


@pytest.mark.parametrize(
    ("stop", "code", "status"),
    [(signal.SIGINT, 130, "interrupted"), (signal.SIGKILL, -signal.SIGKILL, "running")],
)
def test_stopping_the_command_frees_the_cluster(
    cluster, read, start_treemill, tmp_path, stop, code, status
):
    client, marker = cluster(3), tmp_path / "busy"
    tm.Pipeline(read, tm.Bin(), faults.Dawdle(marker), train()).to_yaml(tmp_path / "job.yaml")
    address = client.scheduler.address
    process = start_treemill("run", "job.yaml", "--scheduler", address, "--record", "run.json")
    wait_until(marker.exists)
    assert not is_idle(client)
    process.send_signal(stop)
    assert process.wait(30) == code
    wait_until(lambda: is_idle(client), seconds=30)
    assert json.loads((tmp_path / "run.json").read_text())["status"] == status


def test_ctrl_c_in_a_terminal_ends_local_workers_quietly(read, start_treemill, tmp_path):
    marker = tmp_path / "busy"
    tm.Pipeline(read, tm.Bin(), faults.Dawdle(marker), train()).to_yaml(tmp_path / "job.yaml")
    process = start_treemill("run", "job.yaml", "--workers", 1)
    wait_until(marker.exists)
    os.killpg(process.pid, signal.SIGINT)
    # The pipes close only once the workers, which share them, are gone too.
    _, logs = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in logs) == (130, False)


def test_losing_the_scheduler_is_an_error_and_no_wait(read, tmp_path):
    marker = tmp_path / "busy"
    pipeline = tm.Pipeline(read, tm.Bin(), faults.Dawdle(marker), train())
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        LocalCluster(n_workers=1, processes=False, protocol="tcp", **faults.LOOPBACK) as cluster,
        Client(cluster.scheduler_address, set_as_default=False) as client,
        ThreadPoolExecutor() as pool,
    ):
        run = pool.submit(pipeline.run, client=client)
        wait_until(marker.exists)
        cluster.sync(cluster.scheduler.close)
        with pytest.raises(tm.ClusterError, match="lost its scheduler"):
            run.result()


def test_a_run_killed_at_random_moments_resumes_to_the_same_model(read, start_treemill, tmp_path):
    settings = {"objective": "binary", "num_iterations": 120, "bagging_fraction": 0.8}
    settings |= {"learning_rate": 0.02, "num_leaves": 8, "early_stopping_round": 50}
    slow = tm.Train(**settings, callbacks=[faults.dawdle])
    export = tm.Export(tmp_path / "out", formats=())
    tm.Pipeline(read, tm.Bin(), slow, export).to_yaml(tmp_path / "job.yaml")
    command = "run", "job.yaml", "--cache", "cache", "--cache-key", "v1"
    log, moments = tmp_path / "rounds.log", random.Random(0)
    log.touch()

    # The first kill comes before training, and the others at any point of a round.
    for rounds in (0, 25, 25):
        target = log.stat().st_size + rounds
        process = start_treemill(*command)
        wait_until(lambda: (tmp_path / "cache").exists() and log.stat().st_size >= target)  # noqa: B023
        time.sleep(moments.uniform(0, 0.1))
        os.kill(process.pid, signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL
    log.write_text("")
    assert start_treemill(*command).wait() == 0
    model, whole = tm.load(export.path), tm.Pipeline(read, tm.Bin(), tm.Train(**settings)).run()
    assert (model.fingerprint, model.history) == (whole.fingerprint, whole.history)
    assert 0 < log.stat().st_size < 120


@pytest.mark.parametrize("fate", ["frozen", "gone"])
def test_a_worker_lost_just_as_the_run_starts_is_done_without(
    cluster, read, expected, fate, monkeypatch
):
    client, gather, ship = cluster(2), Roll.gather, Client.scatter
    victim, pid = max(client.run(os.getpid).items())
    calls = iter([[victim if fate == "frozen" else "tcp://127.0.0.1:1"]])

    def scatter(self, job, workers, **options):
        return ship(self, job, workers=next(calls, workers), **options)

    def gather_then_freeze(self):
        workers = gather(self)
        if fate == "frozen":
            os.kill(pid, signal.SIGSTOP)
        return workers

    monkeypatch.setattr(Client, "scatter", scatter)
    monkeypatch.setattr(Roll, "gather", gather_then_freeze)
    try:
        model = tm.Pipeline(read, tm.Bin(), train()).run(client=client, timeout=4, restarts=1)
    finally:
        os.kill(pid, signal.SIGCONT)
    assert (model.fingerprint, model.history) == expected
