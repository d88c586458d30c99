import os
import signal
import subprocess
import sys
from pathlib import Path

import dask.config
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster

from tests.pipelines.faults import LOOPBACK, wait_until
from treemill.pipelines.cluster.connection import KEEP_RESTARTING


@pytest.fixture(scope="session")
def table():
    """Numbers with nulls, a category and a noisy label."""
    rng = np.random.default_rng(0)
    x, z = rng.standard_normal((2, 3000))
    colour = rng.choice(["red", "green", "blue"], len(x))
    y = x * z + (colour == "red") + 0.5 * rng.standard_normal(len(x)) > 0.3
    return pa.table({"x": x, "z": pa.array(z, mask=z > 1.5), "colour": colour, "y": y.astype(int)})


@pytest.fixture(scope="session")
def write_parts():
    def write(folder, table, starts):
        """Write a file for each run of rows that begins at one of `starts`."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        for number, (start, stop) in enumerate(zip(starts, [*starts[1:], len(table)], strict=True)):
            pq.write_table(table[start:stop], Path(folder, f"part.{number}.parquet"))
        return Path(folder)

    return write


@pytest.fixture
def data(tmp_path, table, write_parts):
    """`table` as six small files."""
    return write_parts(tmp_path / "data", table, range(0, len(table), 500))


@pytest.fixture
def start_treemill(tmp_path):
    """Starts the command in a process of its own, which does not outlive the test."""
    processes = []

    def start(*arguments):
        process = subprocess.Popen(
            [sys.executable, "-m", "treemill", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A shell makes its background jobs ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        processes.append(process)
        return process

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture(scope="session")
def cluster():
    """Worker processes on loopback. They are slow to start, so the tests share them."""
    with (
        dask.config.set(KEEP_RESTARTING),
        LocalCluster(n_workers=0, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):

        def resize(workers):
            """Return the client, with that many workers."""
            cluster.scale(workers)
            wait_until(lambda: len(client.nthreads()) == workers)
            return client

        yield resize
