#!/usr/bin/env python3
"""Measure Read plus Bin against the peers: one JSON line per result.

    binning.py cupy [WORKLOAD...]      on a GPU, from a CuPy array
    binning.py numpy [WORKLOAD...]     on a GPU, from a NumPy array
    binning.py parquet [WORKLOAD...]   on a GPU, from 16 Parquet files; XGBoost goes through
                                       pandas and CuPy
    binning.py memory                  the rise of peak host memory, on Linux

Times are medians of --repeats runs, after a warm-up on small data.
"""

import argparse
import json
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from workloads import BINS, WORKLOADS, Split, Workload, features

import treemill as tm

Record = dict[str, Any]
FILES = 16
WARM_UP_ROWS = 20_000
MEMORY_COLUMNS = 500


def made(xp: Any, workload: Workload, rows: int) -> Split:
    """The workload's features. Binning's time does not depend on the labels' values."""
    rng = xp.random.default_rng(0)
    shape = (rows, workload.outputs) if workload.task == "multitarget" else rows
    query = (xp.arange(rows) // 120).astype(xp.int32) if workload.task == "ranking" else None
    labels = xp.rint(rng.random(shape, dtype=xp.float32))
    return Split(features(xp, rng, rows, workload), labels, query)


def median_seconds(work: Callable[[], Any], repeats: int, wait: Callable[[], Any]) -> float:
    times = []
    for _ in range(repeats):
        wait()
        start = time.perf_counter()
        result = work()
        wait()
        times.append(time.perf_counter() - start)
        del result
    return round(statistics.median(times), 4)


def from_array(name: str, options: argparse.Namespace) -> Iterator[Record]:
    import cupy
    from peers import ENGINES

    workload = WORKLOADS[name]
    small, data = (made(cupy, workload, n) for n in (WARM_UP_ROWS, rows_of(workload, options)))
    if options.mode == "numpy":
        small, data = (Split(split.x.get(), split.y.get(), split.query) for split in (small, data))
    cupy.get_default_memory_pool().free_all_blocks()
    for engine in options.engines or ("treemill", "xgboost", "falcata-fixed"):
        ENGINES[engine](workload, small)
        work = partial(ENGINES[engine], workload, data)
        seconds = median_seconds(work, options.repeats, cupy.cuda.Device().synchronize)
        yield {"engine": engine, "rows": len(data.x), "seconds": seconds}


def write_folder(folder: Path, data: Split, files: int) -> None:
    def write(part: int) -> None:
        rows = slice(part * len(data.x) // files, (part + 1) * len(data.x) // files)
        pq.write_table(table_of(data.x[rows], data.y[rows]), folder / f"part.{part}.parquet")

    folder.mkdir()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write, range(files)))


def table_of(x: Any, y: Any) -> pa.Table:
    columns = x.T.copy().get() if hasattr(x, "get") else np.ascontiguousarray(x.T)
    labels = y.get() if hasattr(y, "get") else y
    return pa.table({f"x{i}": column for i, column in enumerate(columns)} | {"label": labels})


def from_parquet(name: str, options: argparse.Namespace) -> Iterator[Record]:
    import cupy

    def treemill(folder: Path) -> Any:
        return tm.Bin(BINS).run(tm.Read(folder, label="label").run(), device="cuda")

    def xgboost(folder: Path) -> Any:
        frame = import_module("pandas").read_parquet(folder)
        labels = cupy.asarray(frame.pop("label").to_numpy())
        matrix = cupy.asarray(frame.to_numpy())
        return import_module("xgboost").QuantileDMatrix(matrix, labels, max_bin=BINS)

    workload = WORKLOADS[name]
    rows = rows_of(workload, options)
    engines = {"treemill": treemill, "xgboost": xgboost, "decoding-only": pq.read_table}
    with tempfile.TemporaryDirectory() as scratch:
        small, large = Path(scratch, "small"), Path(scratch, "large")
        write_folder(small, made(cupy, workload, WARM_UP_ROWS), 1)
        write_folder(large, made(cupy, workload, rows), FILES)
        for engine in options.engines or engines:
            engines[engine](small)
            work = partial(engines[engine], large)
            seconds = median_seconds(work, options.repeats, cupy.cuda.Device().synchronize)
            yield {"engine": engine, "rows": rows, "seconds": seconds}


def rows_of(workload: Workload, options: argparse.Namespace) -> int:
    return int(workload.rows * options.scale)


def int8_source(container: str, rows: int) -> Any:
    """Five-valued columns, made without a temporary copy that would hide a later peak."""
    shape = (rows, MEMORY_COLUMNS) if container == "numpy" else (MEMORY_COLUMNS, rows)
    values = np.random.default_rng(0).integers(0, 5, shape, np.int8)
    if container == "numpy":
        return values
    if container == "pandas":
        return import_module("pandas").DataFrame(values.T, copy=False)
    table = pa.table({f"x{i}": column for i, column in enumerate(values)})
    return import_module("polars").from_arrow(table) if container == "polars" else table


def host_memory(source: str | Path, rows: int, device: Any) -> Record:
    """Bin in this process, which must be fresh, and report how far its peak memory rose."""
    small = int8_source("arrow", 1000)
    tm.Bin().run(tm.Read(small, label="x0").run(), device=device)
    if isinstance(source, Path):
        read = tm.Read(source, label="label")
    else:
        read = tm.Read(int8_source(source, rows), label=np.ones(rows, np.float32))
    before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    start, cpu_start = time.perf_counter(), time.process_time()
    binned = tm.Bin().run(read.run(), device=device)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return {
        "source": "parquet" if isinstance(source, Path) else source,
        "raw_mb": rows * MEMORY_COLUMNS // 10**6,
        "binned_mb": binned.nbytes // 10**6,
        "rise_mb": (int(peak) * 1024 - before) // 10**6,
        "seconds": round(seconds, 2),
        "cpu_seconds": round(cpu_seconds, 2),
    }


def memory(options: argparse.Namespace) -> Iterator[Record]:
    def in_fresh_process(source: str | Path, rows: int) -> Record:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(host_memory, source, rows, options.device).result()

    rows = int(2e9 * options.scale) // MEMORY_COLUMNS
    for container in ("numpy", "arrow", "polars", "pandas"):
        yield in_fresh_process(container, rows)
    each = rows // 40
    part = table_of(int8_source("numpy", each), np.ones(each, np.float32))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        pq.write_table(part, folder / "part.0.parquet")
        for first, files in ((1, 4), (4, 40)):
            for number in range(first, files):
                os.link(folder / "part.0.parquet", folder / f"part.{number}.parquet")
            yield in_fresh_process(folder, files * each)


MODES = {"cupy": from_array, "numpy": from_array, "parquet": from_parquet}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("mode", choices=[*MODES, "memory"])
    parser.add_argument("workloads", nargs="*", default=["higgs-deep", "epsilon", "numerai"])
    parser.add_argument("--engines", nargs="+", help="by default, all that the mode compares")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"], help="for memory")
    options = parser.parse_args()
    if options.mode == "memory":
        for record in memory(options):
            print(json.dumps({"device": options.device} | record), flush=True)
        return
    for name in options.workloads:
        for record in MODES[options.mode](name, options):
            print(json.dumps({"from": options.mode, "workload": name} | record), flush=True)


if __name__ == "__main__":
    main()
