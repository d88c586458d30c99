#!/usr/bin/env python3
"""Time SHAP values against XGBoost's and LightGBM's: one JSON line per measurement.

    explain.py --device cuda                  values and interactions at depths 6 and 10
    explain.py --device cpu --threads 1 --cpu-time --rows 500

XGBoost trains the trees, and they are copied into a treemill model and from there into LightGBM.
So all explain the same trees, and `difference` is the largest gap between their values and ours,
as a share of the scores' range. Rows start on the device, and in each library's own container.
`first_ms` is our first call, which builds the tables; other times are the best of the later ones.
"""

import argparse
import json
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import xgboost

import treemill as tm
from treemill.device import Device, to_host
from treemill.ingest.schema import Feature, Schema
from treemill.train.model.forest import Forest

FEATURES, TRAINING_ROWS = 28, 50_000
ROWS = {"cpu": 2_000, "cuda": 50_000}
FEWER_FOR_INTERACTIONS = {"cpu": 30, "cuda": 5}  # XGBoost would take minutes.
PATIENCE = 1.0  # Seconds, after which a contestant gets no further turn.


def made_rows(count: int, seed: int) -> tuple[Any, Any]:
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, FEATURES)).astype(np.float32)
    y = (np.sin(x) * np.roll(x, 1, axis=1) + x / 2).sum(axis=1) + random.normal(size=count)
    return x, y - y.mean()


def copied_tree(tree: dict[str, Any]) -> Forest:
    """Return one of XGBoost's trees depth first. Its hessians are counts, under squared error."""
    order, pending = [], [0]
    while pending:
        order.append(node := pending.pop())
        if tree["left_children"][node] >= 0:
            pending += [tree["right_children"][node], tree["left_children"][node]]
    place = np.zeros(len(tree["left_children"]), np.int32)
    place[order] = range(len(order))

    def field(name: str) -> Any:
        return np.array(tree[name])[order]

    splits, numbers = field("left_children") >= 0, field("split_conditions").astype(np.float32)
    loose = Forest(
        tree_starts=np.array([0, len(order)]),
        feature=np.where(splits, field("split_indices"), -1),
        right=place[field("right_children")] * splits,
        threshold=np.nextafter(numbers, np.float32(-np.inf)) * splits,
        missing_left=splits & (field("default_left") == 1),
        category_starts=np.zeros(len(order) + 1, np.int64),
        categories=np.zeros(0, np.int32),
        value=(numbers * ~splits)[:, None],
        count=field("sum_hessian").round(),
        hessian=field("sum_hessian"),
        gain=field("loss_changes"),
    )
    return Forest.from_arrays(loose.to_arrays())


def trained(depth: int, options: argparse.Namespace) -> tuple[xgboost.Booster, tm.Model]:
    settings = {"max_depth": depth, "eta": 0.1, "base_score": 0}
    settings |= {"device": options.device, "nthread": options.threads}
    booster = xgboost.train(settings, xgboost.DMatrix(*made_rows(TRAINING_ROWS, 0)), options.trees)
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    return booster, tm.Model(
        schema=Schema(tuple(Feature(f"x{i}") for i in range(FEATURES)), ("label",)),
        cuts=(np.zeros(0, np.float32),) * FEATURES,
        forest=Forest.concatenate([copied_tree(tree) for tree in trees]),
        base_scores=np.zeros(1, np.float32),
        objective="regression",
        link="identity",
    )


def timed(run: Callable[[], Any], options: argparse.Namespace) -> tuple[Any, list[float]]:
    """Return the result, and the milliseconds of two to five calls."""
    clock = time.process_time if options.cpu_time else time.perf_counter
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) < 5 and sum(seconds) < PATIENCE):
        start = clock()
        result = run()
        if options.device == "cuda":
            Device("cuda").native.synchronize()
        seconds.append(clock() - start)
    return to_host(result), [round(1e3 * own, 2) for own in seconds]


def measure(depth: int, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    booster, model = trained(depth, options)
    host = made_rows(options.rows or ROWS[options.device], 1)[0]
    span = float(np.ptp(model.predict(host, raw=True)))
    count = max(32, len(host) // FEWER_FOR_INTERACTIONS[options.device])
    for interactions in (False, True):
        rows = Device(options.device).put(host[: count if interactions else None])
        asked = {"pred_interactions" if interactions else "pred_contribs": True}
        peers = {"xgboost": partial(booster.predict, xgboost.DMatrix(rows), **asked)}
        if options.device == "cpu" and not interactions:
            import lightgbm

            twin = lightgbm.Booster(model_str=tm.to_lightgbm(model))
            peers["lightgbm"] = partial(
                twin.predict, rows, pred_contrib=True, num_threads=options.threads
            )
        explain = partial(model.explain, rows, interactions=interactions, threads=options.threads)
        ours, (first, *later) = timed(explain, options)
        line = {"depth": depth, "trees": model.rounds, "leaves": int(model.forest.is_leaf.sum())}
        line |= {"interactions": interactions, "rows": len(rows)}
        for name, run in peers.items():
            theirs, times = timed(run, options)
            yield line | {
                "first_ms": first,
                "treemill_ms": min(later),
                f"{name}_ms": min(times),
                "speedup": round(min(times) / min(later), 1),
                "difference": float(f"{np.abs(ours - theirs).max() / span:.1e}"),
            }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=list(ROWS), default="cpu")
    parser.add_argument("--depths", type=int, nargs="+", default=[6, 10])
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    options = parser.parse_args()
    for depth in options.depths:
        for line in measure(depth, options):
            print(json.dumps({"xgboost": xgboost.__version__} | line), flush=True)


if __name__ == "__main__":
    main()
