#!/usr/bin/env python3
"""Time one model on 16,000 rows, and sixteen such models as the folds of one Train.

    side_by_side.py [--device cpu|cuda] [--rounds N]

The folds' time includes their validation after every round, and the model on all rows.
"""

import argparse
import time
from statistics import median

import numpy as np

import treemill as tm

ROWS, FOLDS = 16_000, 16


def seconds(stage: tm.Train, bins: tm.BinnedDataset) -> float:
    times = []
    for _ in range(4):
        began = time.perf_counter()
        stage.run(bins)
        times.append(time.perf_counter() - began)
    return median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rounds", type=int, default=500)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROWS * FOLDS // (FOLDS - 1), 28), np.float32)
    y = np.sin(x[:, :8]).sum(axis=1) + x[:, 8] * x[:, 9] + rng.standard_normal(len(x)) > 0
    alone = tm.Pipeline(tm.Read(x[:ROWS], label=y[:ROWS]), tm.Bin()).run(device=options.device)
    folded = tm.Pipeline(tm.Read(x, label=y), tm.Split(folds=FOLDS), tm.Bin())
    folds = folded.run(device=options.device)
    for leaves in (8, 31, 127):
        stage = tm.Train(objective="binary", num_iterations=options.rounds, num_leaves=leaves)
        one, many = seconds(stage, alone), seconds(stage, folds)
        print(
            f"{leaves} leaves: one {one:.3f} s, {FOLDS} folds {many:.3f} s, {many / one:.2f} times"
        )


if __name__ == "__main__":
    main()
