#!/usr/bin/env python3
"""Time reading and scoring lakes of several shapes: one JSON line per result.

    lakes.py DAY.parquet [LAKE...] [--engines ...] [--days N] [--device cpu --threads 2]

DAY.parquet is as for nightly.py. The lakes hold it once a day:

    nightly   a file a day
    small     fifty files a day
    ids       one file of four row groups, with a million distinct ids in a categorical column
    derived   the nightly lake behind a Transform that derives two columns

The job bins the lake, trains trees of depth 8 and scores the lake. `lightgbm` does that through
pandas, and `floor` is pyarrow's second decoding of the lake. Every run has a new process, and
`total` includes its imports. Figures are medians, in seconds and megabytes.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

TEXT = ["carrier", "tailnum", "origin", "dest", "manufacturer", "model", "engine"]
DERIVED = {"per_seat": "distance / seats", "spread": "temp - dewp"}
DEPTH, FILES_A_DAY, IDS = 8, 50, 1_000_000
figures: dict[str, Any] = {}


@contextmanager
def timed(name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    figures[name] = time.perf_counter() - start


def treemill(kind: str, lake: Path, out: Path, options: argparse.Namespace) -> None:
    with timed("import"):
        import treemill as tm

    if options.device == "cuda":
        import_module("cupy").empty(1)  # Starting CUDA is in the total and in no stage.
    where = {"device": options.device, "threads": options.threads}
    with timed("ingest"):
        rows = tm.Read(lake, label="label", categorical=["id"] * (kind == "ids")).run(**where)
        rows = tm.Transform(columns=DERIVED).run(rows) if kind == "derived" else rows
        binned = tm.Bin().run(rows, **where)
    with timed("train"):
        shape = {"num_iterations": options.rounds, "max_depth": DEPTH, "num_leaves": 2**DEPTH}
        model = tm.Train(objective="binary", **shape).run(binned, **where)
    with timed("score"):
        tm.Score(lake, out / "scores").run(model, **where)
    figures["fingerprint"] = model.fingerprint[:12]


def lightgbm(kind: str, lake: Path, out: Path, options: argparse.Namespace) -> None:
    with timed("import"):
        import lightgbm as lgb
        import pandas as pd

    settings = {"objective": "binary", "max_depth": DEPTH, "num_leaves": 2**DEPTH}
    settings |= {"num_threads": options.threads or 0, "verbosity": -1}
    with timed("ingest"):
        frame = pd.read_parquet(lake, read_dictionary=TEXT)
        labels = frame.pop("label")
        binned = lgb.Dataset(frame, labels, params=settings).construct()
    with timed("train"):
        booster = lgb.train(settings, binned, options.rounds)
    with timed("score"):
        frame = pd.read_parquet(lake, read_dictionary=TEXT).drop(columns="label")
        scores = booster.predict(frame, num_threads=options.threads or 0)
        pd.DataFrame({"prediction": scores}).to_parquet(out / "scores.parquet")


def floor(kind: str, lake: Path, out: Path, options: argparse.Namespace) -> None:
    import pyarrow.parquet as pq

    for _ in range(2):
        with timed("ingest"):
            pq.read_table(lake, read_dictionary=TEXT + ["id"] * (kind == "ids"))


ENGINES: dict[str, Callable[..., None]] = {
    engine.__name__: engine for engine in (treemill, lightgbm, floor)
}


def make_lake(kind: str, day: Path, days: int, lake: Path) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    table, first = pq.read_table(day), lake / "day=0"
    if kind == "ids":
        table = pa.concat_tables([table] * days)
        names = pa.array([f"user-{number:07}" for number in range(IDS)])
        ids = names.take(np.random.default_rng(0).integers(0, IDS, len(table)))
        lake.mkdir()
        table, group = table.append_column("id", ids), -(-len(table) // 4)
        pq.write_table(table, lake / "all.parquet", row_group_size=group, compression="zstd")
        return
    first.mkdir(parents=True)
    if kind == "small":
        step = -(-len(table) // FILES_A_DAY)
        for part in range(FILES_A_DAY):
            rows = table.slice(part * step, step)
            pq.write_table(rows, first / f"part.{part}.parquet", compression="zstd")
    else:
        shutil.copyfile(day, first / "part.0.parquet")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda n: shutil.copytree(first, lake / f"day={n}"), range(1, days)))


def in_new_process(engine: str, kind: str, lake: Path, options: argparse.Namespace) -> Any:
    limit = {"OMP_NUM_THREADS": str(options.threads)} if options.threads else {}
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, *sys.argv, "--run", engine, kind, str(lake), out]
        output = subprocess.check_output(command, env=os.environ | limit)
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("day", type=Path)
    parser.add_argument("lakes", nargs="*", default=["nightly"])
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=["treemill", "floor"])
    parser.add_argument("--days", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--threads", type=int)
    parser.add_argument("--run", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        engine, kind, lake, out = options.run
        with timed("total"):
            ENGINES[engine](kind, Path(lake), Path(out), options)
        figures["host_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        print(json.dumps(figures))
        return
    for kind in options.lakes:
        with tempfile.TemporaryDirectory() as scratch:
            lake = Path(scratch, "lake")
            # A child's peak memory counts from its parent's, so another process makes the lake.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(make_lake, kind, options.day, options.days, lake).result()
            for engine in options.engines:
                runs = [in_new_process(engine, kind, lake, options) for _ in range(options.repeats)]
                medians = {key: statistics.median_low(r[key] for r in runs) for key in runs[0]}
                shown = {k: round(v, 2) if isinstance(v, float) else v for k, v in medians.items()}
                where = {"engine": engine, "lake": kind, "days": options.days}
                print(json.dumps(where | shown), flush=True)


if __name__ == "__main__":
    main()
