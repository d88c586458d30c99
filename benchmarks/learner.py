#!/usr/bin/env python3
"""What validation and reduced gradients cost and save: one JSON line per measurement.

    learner.py validation [WORKLOAD...]   a set of a tenth the size, scored every round
    learner.py reduced                    128 correlated targets: split_outputs=8 against all

Times are medians of three runs of `Train`, after one to warm up.
"""

import argparse
import json
import time
from dataclasses import replace
from statistics import median
from typing import Any

from workloads import CATEGORIES, L2, LEARNING_RATE, WORKLOADS, Split, Workload, generate

import treemill as tm
from treemill.device import Device, choose_device


def prepared(w: Workload, device: Device, train: Split, valid: Split) -> tm.BinnedDataset:
    def read(rows: Split, **more: Any) -> tm.Read:
        return tm.Read(rows.x, label=rows.y, query=rows.query, **more)

    categorical = list(CATEGORIES) if w.kind == "categorical" else []
    dataset = read(train, categorical=categorical, valid=read(valid)).run()
    return tm.Bin().run(dataset, device=device.kind)


def timed(w: Workload, data: tm.BinnedDataset, **more: Any) -> tuple[float, tm.Model]:
    stage = tm.Train(
        objective={"ranking": "lambdarank", "multitarget": "regression"}.get(w.task, w.task),
        num_iterations=w.rounds, learning_rate=LEARNING_RATE, lambda_l2=L2, max_depth=w.depth or -1,
        num_leaves=w.leaves, feature_fraction=w.column_fraction, min_data_in_leaf=w.min_rows, **more
    )  # fmt: skip
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        model = stage.run(data)
        seconds.append(time.perf_counter() - start)
    return round(median(seconds[1:]), 4), model


def validation(name: str, device: Device, scale: float, **options: Any) -> dict[str, Any]:
    w = WORKLOADS[name]
    rows, _ = generate(device.xp, w, 1.1 * scale)
    cut = int(w.rows * scale)
    train, valid = (
        Split(rows.x[part], rows.y[part], None if rows.query is None else rows.query[part])
        for part in (slice(cut), slice(cut, None))
    )
    data = prepared(w, device, train, valid)
    scored, model = timed(w, data, **options)
    curves = model.history["valid"]
    rounds = len(next(iter(curves.values())))
    plain, _ = timed(replace(w, rounds=rounds), replace(data, valid={}))
    record = {"workload": name, **options, "metric": list(curves), "rounds": rounds}
    return record | {"plain_s": plain, "validated_s": scored, "added": round(scored / plain - 1, 3)}


def reduced(device: Device, scale: float) -> dict[str, Any]:
    w = replace(WORKLOADS["multitarget"], outputs=128)
    train, test = generate(device.xp, w, scale)
    data = replace(prepared(w, device, train, test), valid={})
    record: dict[str, Any] = {"rows": len(train.x), "targets": w.outputs, "rounds": w.rounds}
    for name, columns in (("full", None), ("reduced", 8)):
        seconds, model = timed(w, data, split_outputs=columns)
        error = float(((model.predict(test.x) - test.y) ** 2).mean(dtype="float64") ** 0.5)
        record |= {f"{name}_s": seconds, f"{name}_rmse": round(error, 5)}
    return record


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=["validation", "reduced"])
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows")
    parser.add_argument("--metric", help="in place of the objective's own loss")
    parser.add_argument("--early-stopping", type=int, metavar="ROUNDS")
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    if arguments.what == "reduced":
        print(json.dumps(reduced(device, arguments.scale)))
        return
    options = {"metric": arguments.metric, "early_stopping_round": arguments.early_stopping}
    for name in arguments.workloads:
        print(json.dumps(validation(name, device, arguments.scale, **options)), flush=True)


if __name__ == "__main__":
    main()
