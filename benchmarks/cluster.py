"""Train on one local worker and on several, and print the bins, the time and the traffic of each.

python benchmarks/cluster.py [--workers 1 2] [--rows 5000000] [--device cpu]
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from workloads import WORKLOADS, Workload, features, signal

import treemill as tm
from treemill.collective import Collective
from treemill.pipelines.cluster.connection import local_client

FILES = 20


class Counting(Collective):
    """Passes calls on, and adds up their number, their arrays' sizes and their time."""

    def __init__(self, inner: Collective) -> None:
        self.rank, self.size, self.gather = inner.rank, inner.size, inner.gather
        self.sum, self.max = self._counted(inner.sum), self._counted(inner.max)
        self.calls = self.bytes = self.seconds = 0

    def _counted(self, combine: Any) -> Any:
        def call(array: Any) -> None:
            began = time.perf_counter()
            combine(array)
            self.calls, self.bytes = self.calls + 1, self.bytes + array.nbytes
            self.seconds += time.perf_counter() - began

        return call


class Measure(tm.Stage):
    """Trains, and gives the measurements in place of the model."""

    takes: ClassVar[type] = tm.BinnedDataset
    gives: ClassVar[type] = dict

    train: tm.Train

    def apply(self, value: tm.BinnedDataset, context: tm.Context) -> dict[str, Any]:
        sizes = context.collective.gather(value.train.bins.data.nbytes)
        counting, began = Counting(context.collective), time.perf_counter()
        model = self.train.apply(value, replace(context, collective=counting))
        return {
            "bins MB": "+".join(f"{size / 1e6:.0f}" for size in sizes),
            "bin s": round(context.timings["Bin"], 2),
            "train s": round(time.perf_counter() - began, 2),
            "sums/tree": round(counting.calls / model.rounds, 1),
            "kB/tree": round(counting.bytes / model.rounds / 1e3),
            "ms in sums/tree": round(counting.seconds / model.rounds * 1e3, 1),
            "fingerprint": model.fingerprint[:12],
        }


def write_file(workload: Workload, rows: int, path: Path, seed: int) -> None:
    rng = np.random.default_rng(seed)
    x = features(np, rng, rows, workload)
    label = signal(np, x, 0) + 0.7 * rng.standard_normal(rows) > 0
    columns = {f"x{index}": column for index, column in enumerate(x.T)} | {"label": label}
    pq.write_table(pa.table(columns), path, use_dictionary=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--device", default="cpu")
    shapes = [name for name in WORKLOADS if name.startswith("higgs")]
    parser.add_argument("--workload", choices=shapes, default="higgs-shallow")
    options = parser.parse_args()
    workload = WORKLOADS[options.workload]
    train = tm.Train(
        objective="binary",
        num_iterations=options.rounds,
        num_leaves=workload.leaves,
        max_depth=workload.depth,
    )
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"part.{number}.parquet") for number in range(FILES)]
        with ThreadPoolExecutor() as pool:
            write = partial(write_file, workload, options.rows // FILES)
            list(pool.map(write, paths, range(FILES)))
        pipeline = tm.Pipeline(tm.Read(folder, label="label"), tm.Bin(), Measure(train))
        for workers in options.workers:
            with local_client(workers, options.device, threads=1) as client:
                figures = pipeline.run(client=client, device=options.device, progress=False)
            print(
                f"{options.workload}, {workers} worker(s):",
                ", ".join(f"{k} {v}" for k, v in figures.items()),
                flush=True,
            )


if __name__ == "__main__":
    main()
