#!/usr/bin/env python3
"""Time a sparse matrix like counts of words, in treemill or in LightGBM, on the CPU.

    sparse.py treemill --rows 200000 --columns 1000000 --entries 100 --threads 2

It trains 30 trees of depth 6 and prints a JSON line. Run each case in a process of its own: the
memory is the process's peak above what it held with the matrix made.
"""

import argparse
import json
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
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


def treemill(threads: int) -> Steps:
    import treemill as tm

    on, train = {"device": "cpu", "threads": threads}, tm.Train(**SETTINGS, lambda_l2=1)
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


def megabytes(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["treemill", "lightgbm"])
    for name, default in {"rows": 200_000, "columns": 20_000, "entries": 50, "threads": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    bin_rows, train, predict = globals()[options.engine](options.threads)
    x, y = word_counts(options.rows + 20_000, options.columns, options.entries)
    (x, test_x), (y, test_y) = ((a[: options.rows], a[options.rows :]) for a in (x, y))
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the generator's peak.
    before, times = megabytes("VmRSS"), {}

    def timed(name: str, work: Callable[..., Any], *given: Any) -> Any:
        start, result = time.perf_counter(), work(*given)
        times[name] = round(time.perf_counter() - start, 2)
        return result

    model = timed("train", train, timed("bin", bin_rows, x, y))
    peak = megabytes("VmHWM") - before
    timed("predict", predict, model, x)
    chances = predict(model, test_x)
    loss = -np.log(np.where(test_y, chances, 1 - chances)).mean()
    print(json.dumps({**vars(options), **times, "peak_mb": peak, "loss": round(float(loss), 4)}))


if __name__ == "__main__":
    main()
