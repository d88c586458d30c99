#!/usr/bin/env python3
"""Time one row through 200 trees, against other libraries: one JSON line for each comparison.

    one_row.py DATA/flights [--threads N]

A raw row is a dict of Python's values, as JSON gives it. CatBoost gets the same row as a list,
and onnxruntime as ready-made arrays. The float32 row is for a model of the numeric columns, which
LightGBM scores with the same trees. Contestants take turns. A time is the best turn's mean over 200
different rows, in microseconds. `rows_per_second` is for one Python thread and for N that share a
model.
"""

import argparse
import json
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import catboost
import lightgbm
import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq

import treemill as tm

TREES, ROWS, TRAINING_ROWS, TURNS = 200, 200, 50_000, 15
Contestant = tuple[Callable[[Any], Any], Sequence[Any]]


def seconds(contestant: Contestant, repeats: int = 1) -> float:
    score, rows = contestant
    start = time.perf_counter()
    for _ in range(repeats):
        for row in rows:
            score(row)
    return time.perf_counter() - start


def throughput(contestant: Contestant, threads: int, repeats: int) -> int:
    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        list(pool.map(partial(seconds, repeats=repeats), [contestant] * threads))
        return round(threads * repeats * ROWS / (time.perf_counter() - start))


def race(name: str, contestants: dict[str, Contestant], threads: int) -> None:
    turns = [{who: seconds(own) for who, own in contestants.items()} for _ in range(TURNS)]
    best = {who: min(turn[who] for turn in turns) for who in contestants}
    result: dict[str, Any] = {
        "input": name,
        "microseconds": {who: round(1e6 * best[who] / ROWS, 1) for who in best},
    }
    if threads > 1:
        result["rows_per_second"] = {
            who: {
                count: max(throughput(own, count, 1 + int(0.2 / best[who])) for _ in range(3))
                for count in (1, threads)
            }
            for who, own in contestants.items()
        }
    print(json.dumps(result), flush=True)


def trained(table: pa.Table) -> tm.Model:
    data = tm.Bin(max_categories=5000).run(tm.Read(table, label="label").run(), device="cpu")
    return tm.Train(objective="binary", num_iterations=TREES).run(data)


def in_catboost(train: pa.Table, rows: list[dict[str, Any]], text: list[str]) -> Contestant:
    frame = train.to_pandas().fillna(dict.fromkeys(text, ""))
    labels = frame.pop("label")
    model = catboost.CatBoostClassifier(TREES, verbose=0, allow_writing_files=False)
    model.fit(frame, labels, cat_features=text)
    lists = [[(row[name] or "") if name in text else row[name] for name in frame] for row in rows]
    return partial(model.predict_proba, thread_count=1), lists


def in_onnxruntime(model: tm.Model, rows: list[dict[str, Any]]) -> Contestant:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(tm.to_onnx(model).SerializeToString(), options)
    types = {"string": object, "float": np.float32, "double": np.float64, "int64": np.int64}
    inputs = {own.name: types[own.type[len("tensor(") : -1]] for own in session.get_inputs()}
    whole = [row for row in rows if None not in row.values()]
    feeds = [{name: np.array([row[name]], own) for name, own in inputs.items()} for row in whole]
    score = partial(session.run, ["prediction"])
    theirs = [score(feed)[0].item() for feed in feeds]
    np.testing.assert_allclose(theirs, model.predict(whole), atol=1e-5)
    return score, (feeds * ROWS)[:ROWS]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("flights", type=Path)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    onnxruntime.disable_telemetry_events()
    train = pq.read_table(options.flights / "train.parquet").slice(0, TRAINING_ROWS)
    test = pq.read_table(options.flights / "test.parquet").drop_columns("label")
    test = test.take(np.linspace(0, len(test) - 1, ROWS, dtype=int))
    model, rows = trained(train), test.to_pylist()
    text = [feature.name for feature in model.schema.features if feature.is_text]

    raw = {"treemill": (model.predict, rows), "catboost": in_catboost(train, rows, text)}
    raw["onnxruntime"] = in_onnxruntime(model, rows)
    race("raw row", raw, options.threads)

    tables = [test.slice(row, 1) for row in range(ROWS)]
    frames = {"arrow": tables, "pandas": [table.to_pandas() for table in tables]}
    race("table of one row", {name: (model.predict, own) for name, own in frames.items()}, 1)

    numeric = trained(train.drop_columns(text))
    booster = lightgbm.Booster(model_str=tm.to_lightgbm(numeric))
    matrices = list(numeric.encode(test)[:, None])
    in_lightgbm = partial(booster.predict, num_threads=1)
    np.testing.assert_allclose(numeric.predict(matrices[0]), in_lightgbm(matrices[0]), atol=1e-5)
    floats = {"treemill": (numeric.predict, matrices), "lightgbm": (in_lightgbm, matrices)}
    race("float32 row", floats, options.threads)


if __name__ == "__main__":
    main()
