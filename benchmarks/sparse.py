#!/usr/bin/env python3
"""Time a sparse matrix like counts of words, on the CPU or the GPU.

    sparse.py treemill lightgbm --rows 200000 --columns 1000000 --entries 100 --threads 2
    sparse.py treemill-gpu xgboost-gpu lightgbm --threads 16

Each engine warms up in a process of its own, trains 30 trees of depth 6 and prints a JSON line.
One that runs out of time gives the steps that it finished, and the seconds spent in the next.
`peak_mb` is that process's peak above what it held with the matrix made.
"""

import argparse
import json
import multiprocessing
import re
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gpu_peak import peak_memory
from scipy import sparse

SETTINGS = {"objective": "binary", "num_iterations": 30, "num_leaves": 63, "max_depth": 6}
Steps = tuple[Callable[[Any, Any], Any], Callable[[Any], Any], Callable[[Any, Any], Any]]


def word_counts(rows: int, columns: int, entries: int) -> tuple[Any, np.ndarray]:
    """A column's frequency falls with its rank."""
    rng = np.random.default_rng(0)
    where = (columns ** rng.random(rows * entries)).astype(np.int32) - 1
    values = rng.random(rows * entries, np.float32) + 0.1
    x = sparse.csr_matrix((values, where, np.arange(rows + 1) * entries), (rows, columns))
    x.sum_duplicates()
    score = x @ rng.normal(size=columns) + rng.normal(size=rows)
    return x, (score > np.median(score)).astype(np.float32)


def treemill(threads: int, device: str = "cpu") -> Steps:
    import treemill as tm

    on, train = {"device": device, "threads": threads}, tm.Train(**SETTINGS, lambda_l2=1)
    return (
        lambda x, y: tm.Bin().run(tm.Read(x, label=y).run(**on), **on),
        lambda bins: train.run(bins, **on),
        lambda model, x: model.predict(x, threads=threads),
    )


def lightgbm(threads: int) -> Steps:
    import lightgbm as lgb

    settings = SETTINGS | {"lambda_l2": 1, "num_threads": threads, "verbose": -1}
    return (
        lambda x, y: lgb.Dataset(x, y, params=settings).construct(),
        lambda bins: lgb.train(settings, bins, keep_training_booster=True),
        lambda model, x: model.predict(x, num_threads=threads),
    )


def xgboost(threads: int) -> Steps:
    import xgboost as xgb

    settings = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.1, "max_bin": 255}
    settings |= {"device": "cuda", "nthread": threads, "verbosity": 0}
    return (
        lambda x, y: xgb.QuantileDMatrix(x, y, max_bin=255, nthread=threads),
        lambda bins: xgb.train(settings, bins, SETTINGS["num_iterations"]),
        lambda model, x: model.inplace_predict(x),
    )


ENGINES: dict[str, Callable[[int], Steps]] = {
    "treemill": treemill,
    "treemill-gpu": partial(treemill, device="cuda"),
    "lightgbm": lightgbm,
    "xgboost-gpu": xgboost,
}


def megabytes(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) // 1024


def measure(engine: str, case: dict[str, int], train_rows: Any, test_rows: Any, steps: Any) -> None:
    bin_rows, train, predict = ENGINES[engine](case["threads"])
    train(bin_rows(*word_counts(2000, 200, 5)))
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the generator's peak.
    before, record = megabytes("VmRSS"), {"engine": engine, **case}

    def timed(name: str, work: Callable[..., Any], *given: Any) -> Any:
        steps.put((record, name, time.time()))
        start, result = time.perf_counter(), work(*given)
        record[name] = round(time.perf_counter() - start, 2)
        return result

    with peak_memory(record) if engine.endswith("-gpu") else nullcontext():
        model = timed("train", train, timed("bin", bin_rows, *train_rows))
    record["peak_mb"] = megabytes("VmHWM") - before
    timed("predict", predict, model, train_rows[0])
    chances = predict(model, test_rows[0])
    loss = -np.log(np.where(test_rows[1], chances, 1 - chances)).mean()
    print(json.dumps(record | {"loss": round(float(loss), 4)}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="+", choices=ENGINES)
    parser.add_argument("--timeout", type=float, help="seconds for each engine")
    defaults = {"rows": 200_000, "columns": 20_000, "entries": 50, "threads": 2}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    case = {name: getattr(options, name) for name in defaults}
    x, y = word_counts(options.rows + 20_000, options.columns, options.entries)
    sets = [(x[part], y[part]) for part in (slice(options.rows), slice(options.rows, None))]
    for engine in options.engines:
        forking = multiprocessing.get_context("fork")
        steps = forking.SimpleQueue()
        child = forking.Process(target=measure, args=(engine, case, *sets, steps))
        child.start()
        child.join(options.timeout)
        if child.exitcode != 0:
            record, step, began = {"engine": engine, **case}, "the warm-up", time.time()
            while not steps.empty():
                record, step, began = steps.get()
            fault = "failed in" if child.exitcode else f"stopped {time.time() - began:.1f} s into"
            print(json.dumps(record | {"error": f"{fault} {step}"}), flush=True)
            child.kill()
            child.join()


if __name__ == "__main__":
    main()
