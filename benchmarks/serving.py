#!/usr/bin/env python3
"""Time exporting and predicting: one JSON line per measurement, in milliseconds.

    serving.py export                  a million nodes to LightGBM text and to Treelite
    serving.py cpu [WORKLOAD...]       predict, against LightGBM on the same model
    serving.py gpu [WORKLOAD...]       both engines of predict, against nvForest on its own

Models have each workload's shape and are trained on 30,000 of its rows. Contestants take turns
after a warm-up, and each figure is a median. Peers get the encoded float32 matrix ready-made;
`predict` gets the raw one, which it must encode if there are categories.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from workloads import CATEGORIES, WORKLOADS, Workload, features, generate

import treemill as tm
from treemill.train.model.forest import Forest

TRAINING_ROWS = 30_000
DEFAULT_WORKLOADS = ("higgs-shallow", "higgs-deep", "covtype", "airline", "multitarget")
Result = dict[str, Any]


def trained(w: Workload) -> tm.Model:
    data, _ = generate(np, replace(w, rows=TRAINING_ROWS))
    categorical = list(CATEGORIES) if w.kind == "categorical" else []
    read = tm.Read(data.x, label=data.y, query=data.query, categorical=categorical)
    train = tm.Train(
        objective={"ranking": "lambdarank", "multitarget": "regression"}.get(w.task, w.task),
        num_iterations=w.rounds,
        max_depth=w.depth or -1,
        num_leaves=w.leaves,
        min_data_in_leaf=5,
    )
    return train.run(tm.Bin().run(read.run()))


def race(contestants: dict[str, Callable[[], Any]], turns: int) -> dict[str, float]:
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(turns + 1):
        for name, run in contestants.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    return {name: round(1e3 * statistics.median(s[1:]), 4) for name, s in seconds.items()}


def time_export() -> Iterator[Result]:
    for name in ("higgs-deep", "airline"):
        model = trained(replace(WORKLOADS[name], rounds=20))
        copies = -(-1_000_000 // model.forest.nodes)
        model = replace(model, forest=Forest.concatenate([model.forest] * copies))
        writers = {
            "text": lambda model=model: tm.to_lightgbm(model),
            "treelite": lambda model=model: tm.to_treelite(model),
        }
        yield {"trees_of": name, "nodes": model.forest.nodes, **race(writers, 3)}


def time_cpu(w: Workload, rows: int, threads: int) -> Iterator[Result]:
    import lightgbm

    model = trained(w)
    booster = lightgbm.Booster(model_str=tm.to_lightgbm(model))
    for count, turns in ((1, 300), (100, 50), (rows, 3)):
        raw = features(np, np.random.default_rng(1), count, w)
        encoded = model.encode(raw)
        contestants = {
            "treemill": lambda x=raw: model.predict(x, threads=threads),
            "lightgbm": lambda x=encoded: booster.predict(x, num_threads=threads),
        }
        np.testing.assert_allclose(*(run() for run in contestants.values()), atol=1e-4)
        shape = {"nodes": model.forest.nodes, "rows": count, "threads": threads}
        yield shape | race(contestants, turns)


def time_gpu(w: Workload, rows: int) -> Iterator[Result]:
    import cupy

    def finished(result: Any, on_host: bool) -> Any:
        cupy.cuda.Device().synchronize()
        return cupy.asnumpy(result) if on_host else result

    model = trained(w)
    loaded = tm.to_fil(model, device="cuda")
    nvforest = getattr(loaded, "predict_proba", loaded.predict)
    on_gpu = features(cupy, cupy.random.default_rng(1), rows, w)
    for raw, on_host in ((on_gpu, False), (on_gpu.get(), True)):
        encoded = model.encode(raw)
        contestants = {
            "nvforest": lambda x=encoded: nvforest(x),
            "engine_fil": lambda x=raw: model.predict(x, engine="fil", device="cuda"),
            "engine_native": lambda x=raw: model.predict(x, device="cuda"),
        }
        theirs, *ours = (finished(run(), True).reshape(rows, -1) for run in contestants.values())
        for scores in ours:
            np.testing.assert_allclose(scores, theirs, atol=1e-4)
        timed = {
            name: lambda run=run, on_host=on_host: finished(run(), on_host)
            for name, run in contestants.items()
        }
        shape = {"nodes": model.forest.nodes, "rows": rows, "input": type(raw).__module__}
        yield shape | race(timed, 7)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["export", "cpu", "gpu"])
    parser.add_argument("workloads", nargs="*", default=DEFAULT_WORKLOADS)
    parser.add_argument("--rows", type=int, help="default: 50,000 on the CPU, a million on the GPU")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    if options.what == "export":
        for result in time_export():
            print(json.dumps(result), flush=True)
        return
    for name in options.workloads:
        if options.what == "cpu":
            results = time_cpu(WORKLOADS[name], options.rows or 50_000, options.threads)
        else:
            results = time_gpu(WORKLOADS[name], options.rows or 1_000_000)
        for result in results:
            print(json.dumps({"workload": name, **result}), flush=True)


if __name__ == "__main__":
    main()
