"""Two NCCL ranks, which share one GPU by posing as two hosts."""

from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import numpy as np
import pytest
from distributed import Client, Nanny, Scheduler, SpecCluster

import treemill as tm
from tests.pipelines.cluster.test_cluster import (
    PUBLIC,
    assert_same,
    pipeline,
    public_model,
    public_pipeline,
)
from tests.pipelines.faults import DieInRound

pytestmark = pytest.mark.gpu


class SumRanks(tm.Stage):
    gives: ClassVar[type] = tuple

    def apply(self, value, context):
        rank = context.collective.rank
        total = context.device.put(np.array([2**40 + rank, -rank]))
        largest = context.device.put(np.array([rank, -rank - 1], np.int32))
        context.collective.sum(total)
        context.collective.max(largest)
        return context.collective.uses_nccl, total.tolist(), largest.tolist()


@pytest.fixture(scope="module")
def client():
    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}

    def worker(name):
        env = {"NCCL_HOSTID": name, "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
        return {"cls": Nanny, "options": private | {"nthreads": 1, "env": env}}

    workers, scheduler = (
        {name: worker(name) for name in "ab"},
        {"cls": Scheduler, "options": private},
    )
    with (
        SpecCluster(workers, scheduler) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.wait_for_workers(2)
        yield client


def test_nccl_carries_the_sums(client):
    result = tm.Pipeline(SumRanks()).run(client=client, device="cuda")
    assert result == (True, [2**41 + 1, -1], [1, -1])


@pytest.mark.parametrize("name", PUBLIC)
def test_two_ranks_give_the_model_of_one_cpu_process(client, name, shared):
    file = shared / "data" / name / "train.parquet"
    model = public_pipeline(name, file).run(client=client, device="cuda")
    assert_same(model, public_model(name, file))


def test_four_overlapping_runs_from_two_clients_give_one_model(client, data):
    job = pipeline(data, num_iterations=60)
    with (
        Client(client.scheduler.address, set_as_default=False) as other,
        ThreadPoolExecutor(4) as pool,
    ):
        models = pool.map(lambda own: job.run(client=own, device="cuda"), [client, other] * 2)
        assert {model.fingerprint for model in models} == {job.run(device="cpu").fingerprint}


def test_a_rank_that_dies_does_not_leave_the_other_waiting(client, data, tmp_path):
    dying = pipeline(data, num_iterations=25, callbacks=[DieInRound(20, tmp_path / "died")])
    model = dying.run(client=client, device="cuda")
    assert (tmp_path / "died").exists()
    assert_same(model, pipeline(data, num_iterations=25).run(device="cpu"))
