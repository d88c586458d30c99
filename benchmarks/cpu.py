#!/usr/bin/env python3
"""Binning plus training on the CPU against LightGBM, with the same threads: a JSON line each.

    cpu.py FOLDER [NAME...] --threads N [--repeats N]

FOLDER holds flights/train.parquet and fars/train.parquet, which get 200 rounds of 31 leaves.
The other names are workloads, cut to a million rows. Both libraries start from data in memory.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import lightgbm
import numpy as np
import pyarrow.parquet as pq
from workloads import BINS, L2, LEARNING_RATE, WORKLOADS, generate

import treemill as tm

PUBLIC = {"flights": "binary", "fars": "multiclass"}
ROWS = 1_000_000

Settings = dict[str, Any]


def job(folder: Path, name: str) -> tuple[Any, Any, Settings]:
    """Return the features, the labels and the settings that both libraries share."""
    shared = {"learning_rate": LEARNING_RATE, "lambda_l2": L2}
    if name in PUBLIC:
        x = pq.read_table(folder / name / "train.parquet").to_pandas(strings_to_categorical=True)
        y = x.pop("label").to_numpy()
        return x, y, shared | {"objective": PUBLIC[name], "num_iterations": 200, "num_leaves": 31}
    w = WORKLOADS[name]
    train, _ = generate(np, w, ROWS / w.rows)
    shape = {"num_iterations": w.rounds, "num_leaves": w.leaves, "max_depth": w.depth or -1}
    sampling = {"feature_fraction": w.column_fraction, "min_data_in_leaf": w.min_rows}
    return train.x, train.y, shared | shape | sampling | {"objective": w.task}


def treemill_steps(x: Any, y: Any, settings: Settings, threads: int) -> Callable[[], Any]:
    binned = tm.Bin(max_bin=BINS).run(tm.Read(x, label=y).run(), device="cpu", threads=threads)
    return lambda: tm.Train(**settings).run(binned, device="cpu", threads=threads)


def lightgbm_steps(x: Any, y: Any, settings: Settings, threads: int) -> Callable[[], Any]:
    settings = settings | {"max_bin": BINS, "num_threads": threads, "verbose": -1}
    if settings["objective"] == "multiclass":
        settings["num_class"] = int(y.max()) + 1
    binned = lightgbm.Dataset(x, y, params=settings).construct()
    return lambda: lightgbm.train(settings, binned)


def seconds(steps: Any, *arguments: Any) -> tuple[float, float]:
    start = time.perf_counter()
    train = steps(*arguments)
    binned = time.perf_counter()
    train()
    return binned - start, time.perf_counter() - binned


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*PUBLIC, "higgs-shallow", "numerai"])
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.names:
        given = (*job(arguments.folder, name), arguments.threads)
        record: dict[str, Any] = {"data": name, "threads": arguments.threads}
        for library, steps in (("treemill", treemill_steps), ("lightgbm", lightgbm_steps)):
            runs = [seconds(steps, *given) for _ in range(arguments.repeats)]
            binning, training = (round(median(times), 3) for times in zip(*runs, strict=True))
            record[library] = {"bin_s": binning, "train_s": training}
        print(json.dumps(record), flush=True)


if __name__ == "__main__":
    main()
