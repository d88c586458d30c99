#!/usr/bin/env python3
"""Time a tree over a slow network, and the recovery from a cut link. It makes network namespaces.

python -m benchmarks.hosts [--timeout SECONDS]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import treemill as tm
from tests.pipelines import faults
from tests.pipelines.cluster.hosts import WORKERS, cluster_of_hosts

ROWS, COLUMNS, ROUNDS = 60_000, 28, 10


def job(file: Path, *between: tm.Stage, **more: Any) -> tm.Pipeline:
    train = tm.Train(objective="binary", num_iterations=ROUNDS, max_depth=6, num_leaves=63, **more)
    return tm.Pipeline(tm.Read(file, label="y"), *between, tm.Bin(), train)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timeout", type=float, default=5)
    timeout = parser.parse_args().timeout
    with tempfile.TemporaryDirectory() as scratch:
        file, record = Path(scratch, "rows.parquet"), Path(scratch, "run.json")
        x = np.random.default_rng(0).standard_normal((COLUMNS, ROWS), np.float32)
        columns = {f"x{n}": column for n, column in enumerate(x)}
        pq.write_table(pa.table(columns | {"y": x[0] * x[1] + x[2:9].sum(axis=0) > 0}), file)
        expected = job(file).run(device="cpu", progress=False).fingerprint
        for moment in "Bin", "Train":
            with cluster_of_hosts(scratch) as hosts:
                for hosts.delay in (0.02, 0) if moment == "Bin" else ():
                    same = hosts.run(job(file), record=record)().fingerprint == expected
                    seconds = json.loads(record.read_text())["stages"][-1]["seconds"] / ROUNDS
                    print(
                        f"{hosts.delay * 1e3:.0f} ms each way: {seconds:.3f} s a tree, same: {same}"
                    )
                marker = f"{scratch}/{moment}"
                pipeline = job(file, callbacks=[faults.PauseInRound(ROUNDS // 2, marker)])
                pipeline = (
                    job(file, faults.PauseWhileBinning(marker)) if moment == "Bin" else pipeline
                )
                result = hosts.run(pipeline, timeout=timeout)
                faults.wait_until(Path(marker).exists)
                hosts.isolate(WORKERS[-1])
                Path(f"{marker}.go").touch()
                began, same = time.monotonic(), result().fingerprint == expected
                print(f"cut in {moment}: {time.monotonic() - began:.1f} s to the end, same: {same}")


if __name__ == "__main__":
    main()
