"""dask-cuda's own cluster, with and without an RMM pool."""

from typing import ClassVar

import pytest
from distributed import Client

import treemill as tm
from tests.pipelines.cluster.test_cluster import assert_same, pipeline
from tests.pipelines.faults import LOOPBACK
from treemill.threads import usable_cores

pytestmark = [pytest.mark.gpu, pytest.mark.hardware]


class CountThreads(tm.Stage):
    gives: ClassVar[type] = int

    def apply(self, value, context):
        return context.threads


@pytest.mark.parametrize("pool", [None, "2GB"])
def test_a_local_cuda_cluster_trains_with_all_its_cores(data, pool):
    dask_cuda = pytest.importorskip("dask_cuda")
    with (
        dask_cuda.LocalCUDACluster(n_workers=1, rmm_pool_size=pool, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        assert_same(pipeline(data).run(client=client), pipeline(data).run(device="cpu"))
        (cores,) = client.run(usable_cores).values()
        assert tm.Pipeline(CountThreads()).run(client=client, device="cuda") == cores
