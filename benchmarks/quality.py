#!/usr/bin/env python3
"""Compare treemill's test losses on public data with those recorded for LightGBM and XGBoost.

    quality.py FOLDER [NAME...] [--device cpu|cuda|auto] [--set NAME=VALUE]...

FOLDER holds reference.json and, for each data set, train.parquet and test.parquet. The losses are
computed here from predictions, as the peers' were, and averaged over the reference's seeds. For
ranking the loss is 1 - NDCG@10. The exit status is 1 if a loss is more than 1% above the worse
peer's (5% on bankruptcy, whose seeds differ by 2%), if the geometric mean is more than 1% above
LightGBM's, or if vector leaves lose to a tree for each label.
"""

import argparse
import json
import sys
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

import treemill as tm

SHARED_PARAMETERS = [
    "learning_rate",
    "num_leaves",
    "min_data_in_leaf",
    "lambda_l2",
    "feature_fraction",
]
ALLOWED_EXCESS = {"bankruptcy": 1.05}


def ndcg_at_10(grades: np.ndarray, scores: np.ndarray) -> float:
    gains, discounts = 2**grades - 1, 1 / np.log2(np.arange(min(10, len(grades))) + 2)
    ideal = np.sort(gains)[::-1][:10] @ discounts
    return gains[np.argsort(-scores, kind="stable")][:10] @ discounts / ideal if ideal else 1.0


def loss(task: str, model: tm.Model, test: pa.Table) -> float:
    raw = model.predict(test, raw=True).astype(float)
    y = np.column_stack([test[name] for name in model.schema.labels]).squeeze().astype(float)
    if task == "regression":
        return float(np.sqrt(np.mean((raw - y) ** 2)))
    if task == "multiclass":
        return float(np.mean(np.logaddexp.reduce(raw, axis=1) - raw[range(len(y)), y.astype(int)]))
    if task == "ranking":
        query = test["query"].to_numpy()
        starts = np.flatnonzero(query[1:] != query[:-1]) + 1
        return 1 - fmean(map(ndcg_at_10, np.split(y, starts), np.split(raw, starts)))
    return float(np.mean(np.logaddexp(0, raw) - y * raw))


def mean_loss(folder: Path, entry: Any, common: Any, device: Any, **changes: Any) -> float:
    test, task = pq.read_table(folder / "test.parquet"), entry["task"]
    labels = [name for name in test.column_names if name.startswith("label")]
    read = tm.Read(
        folder / "train.parquet",
        label=labels if task == "multilabel" else "label",
        query="query" if task == "ranking" else None,
    )
    binned = tm.Bin(max_bin=common["lightgbm"]["max_bin"]).run(read.run(), device=device)
    settings = {name: common["lightgbm"][name] for name in SHARED_PARAMETERS} | {
        "objective": entry["lightgbm"]["parameters"]["objective"],
        "num_iterations": common["rounds"],
        "multi_strategy": "one_output_per_tree",
    }
    models = (tm.Train(seed=seed, **settings | changes).run(binned) for seed in common["seeds"])
    return fmean(loss(task, model, test) for model in models)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--set", action="append", default=[], help="change a setting of Train")
    arguments = parser.parse_args()
    changes = {k: yaml.safe_load(v) for k, v in (item.split("=", 1) for item in arguments.set)}
    reference = json.loads((arguments.folder / "reference.json").read_text())

    ratios, passed = [], True
    print(
        "| Data | treemill | LightGBM | XGBoost | Against the worse peer |\n" + "| --- " * 5 + "|"
    )
    for name in arguments.names or reference["datasets"]:
        entry = reference["datasets"][name]
        job = (arguments.folder / name, entry, reference["parameters"], arguments.device)
        peers = [entry[peer]["mean"] for peer in ("lightgbm", "xgboost")]
        peers = [1 - score for score in peers] if entry["task"] == "ranking" else peers
        losses = {name: mean_loss(*job, **changes)}
        ratios.append(losses[name] / peers[0])
        passed &= losses[name] <= max(peers) * ALLOWED_EXCESS.get(name, 1.01)
        if entry["task"] == "multilabel":
            vector = mean_loss(*job, **changes | {"multi_strategy": "multi_output_tree"})
            losses[f"{name}, vector leaves"] = vector
            passed &= vector < losses[name]
        for title, ours in losses.items():
            figures = " | ".join(f"{value:.5f}" for value in (ours, *peers))
            print(f"| {title} | {figures} | {ours / max(peers) - 1:+.1%} |", flush=True)
    print(f"\nGeometric mean against LightGBM: {geometric_mean(ratios) - 1:+.2%}")
    return 0 if passed and geometric_mean(ratios) <= 1.01 else 1


if __name__ == "__main__":
    sys.exit(main())
