"""A scheduler and three workers, each with a network of its own, which is cut and slowed."""

import json
from pathlib import Path

import pytest

import treemill as tm
from tests.pipelines import faults
from tests.pipelines.cluster.hosts import WORKERS, NoNamespaces, cluster_of_hosts

TIMEOUT = 6


@pytest.fixture
def hosts(tmp_path):
    try:
        with cluster_of_hosts(tmp_path) as hosts:
            yield hosts
    except NoNamespaces as error:
        pytest.skip(f"network namespaces cannot be made here: {error}")


def job(data, *between, **more):
    train = tm.Train(objective="binary", num_iterations=8, num_leaves=8, **more)
    return tm.Pipeline(tm.Read(data, label="y", valid=0.2), *between, tm.Bin(), train)


def when_paused(marker, act):
    faults.wait_until(Path(marker).exists)
    act()
    Path(f"{marker}.go").touch()


@pytest.mark.parametrize(("moment", "lost"), [("Bin", WORKERS[0]), ("Train", WORKERS[2])])
def test_the_job_outlives_a_host_that_is_cut_off(hosts, data, tmp_path, moment, lost):
    marker, record = str(tmp_path / "paused"), tmp_path / "run.json"
    pipeline = job(data, callbacks=[faults.PauseInRound(4, marker)])
    pipeline = job(data, faults.PauseWhileBinning(marker)) if moment == "Bin" else pipeline
    result = hosts.run(pipeline, timeout=TIMEOUT, record=record)
    when_paused(marker, lambda: hosts.isolate(lost))
    assert result().fingerprint == job(data).run(device="cpu").fingerprint
    assert json.loads(record.read_text())["restarts"] == 1


def test_a_slow_network_is_borne_and_a_cut_between_living_workers_is_an_error(
    hosts, data, tmp_path
):
    hosts.delay, marker = 0.02, str(tmp_path / "paused")
    model = hosts.run(job(data), timeout=TIMEOUT, restarts=0)()
    assert model.fingerprint == job(data).run(device="cpu").fingerprint
    pipeline = job(data, callbacks=[faults.PauseInRound(2, marker)])
    result = hosts.run(pipeline, timeout=TIMEOUT, restarts=1)
    when_paused(marker, lambda: hosts.cut.add(frozenset(WORKERS[:2])))
    with pytest.raises(tm.ClusterError, match=r"lost touch with each other.*started again 1 time"):
        result()
