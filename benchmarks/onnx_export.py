#!/usr/bin/env python3
"""Time ONNX exports and compare them with `predict`: one JSON line for each model.

    onnx_export.py --flights ../shared/data/flights

The models have 200 trees. `flights` has text and nulls, and `flights-derived` adds expressions and
statistics of pairs. The other two have a column of 50,000 categories, which is split into sets of
up to 32 or up to 256. Times are CPU seconds on one thread. `other_leaves` counts the rows that
reach another leaf than in `predict` in any tree.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import treemill as tm
from treemill.export.checking.runtime import feed_of, laid_open, run_graph
from treemill.export.graphs.inputs import raw_inputs
from treemill.export.graphs.libraries import load_package

CATEGORIES, ROWS = 50_000, 20_000
DERIVED = {
    "hour": "sched_dep_time // 100",
    "route": "origin || '-' || dest",
    "spread": "COALESCE(temp - dewp, 0)",
}


def trained(table: pa.Table, *stages: tm.Stage, **settings: Any) -> tm.Model:
    train = tm.Train(num_iterations=200, objective="binary", **settings)
    return tm.Pipeline(tm.Read(table, label="label"), *stages, train).run(device="cpu")


def models(flights: Path) -> Iterator[tuple[str, tm.Model, pa.Table]]:
    table, test = (pq.read_table(flights / f"{part}.parquet") for part in ("train", "test"))
    yield "flights", trained(table, tm.Bin()), test
    stages = tm.Transform(columns=DERIVED), tm.Bin(all_categories=True)
    yield "flights-derived", trained(table, *stages, category_statistics="pairs"), test
    random = np.random.default_rng(0)
    codes, x = np.arange(10 * CATEGORIES) % CATEGORIES, random.normal(size=10 * CATEGORIES)
    label = random.normal(size=CATEGORIES)[codes] + x > random.normal(size=len(x))
    table = pa.table({"shop": [f"größe {code}" for code in codes], "x": x, "label": label})
    settings = {"cat_smooth": 1, "min_data_per_group": 10}
    for most in (32, 256):
        bins = tm.Bin(max_categories=CATEGORIES)
        yield f"sets-of-{most}", trained(table, bins, max_cat_threshold=most, **settings), table


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return work(), round(time.process_time() - start, 3)


def measure(model: tm.Model, table: pa.Table) -> dict[str, Any]:
    runtime, forms = load_package("onnxruntime"), raw_inputs(model.schema)
    table = pa.table({name: table[name][:ROWS].cast(form.arrow) for name, form in forms.items()})
    feed, options = feed_of(model.schema, table), runtime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        export = tm.Export(f"{folder}/out", formats="onnx")
        bundle, exporting = timed(partial(export.run, model, device="cpu", threads=1))
        content = (bundle.path / "model.onnx").read_bytes()
    session, loading = timed(partial(runtime.InferenceSession, content, options))
    (scores,), scoring = timed(partial(session.run, None, feed))
    forest = model.forest.with_base_scores(model.base_scores)
    first_leaves = (forest.tree_starts[:-1] + np.arange(forest.trees)) // 2
    ours = forest.value[forest.is_leaf, 0][first_leaves + model.leaf_indices(table)]
    theirs = run_graph(runtime, laid_open(content, 1), feed)[1]
    return {
        "categories": max(len(own.categories) for own in model.schema.features),
        "set_members": len(forest.categories),
        "megabytes": round(len(content) / 1e6, 1),
        "export_s": exporting,
        "load_s": loading,
        "rows": len(table),
        "score_s": scoring,
        "other_leaves": int((ours != theirs).any(axis=1).sum()),
        "largest_difference": float(np.abs(scores - model.predict(table)).max()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flights", type=Path, required=True)
    for name, model, table in models(parser.parse_args().flights):
        print(json.dumps({"model": name} | measure(model, table)), flush=True)


if __name__ == "__main__":
    main()
