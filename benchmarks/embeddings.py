#!/usr/bin/env python3
"""Time an embedding column against the same numbers as flat columns, and then saved bins.

    embeddings.py --rows 200000 --length 384

It prints a JSON line for each layout of one fp16 Parquet file, and one for its bins' file. Times
are the least CPU seconds of three runs, on one thread. The model has 20 trees.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import treemill as tm


def cpu_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return round(min(times), 3)


def layouts(values: np.ndarray) -> dict[str, dict[str, pa.Array]]:
    fixed = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    return {
        "flat": {f"e[{i}]": pa.array(column) for i, column in enumerate(values.T.copy())},
        "fixed-size lists": {"e": fixed},
        "lists": {"e": fixed.cast(pa.list_(pa.float16()))},
    }


def binned(source: object) -> tm.BinnedDataset:
    return tm.Pipeline(tm.Read(source, label="y"), tm.Bin()).run(device="cpu", threads=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--length", type=int, default=384)
    options = parser.parse_args()
    shape = options.rows, options.length
    values = np.random.default_rng(0).standard_normal(shape, np.float32).astype(np.float16)
    label = values[:, :8].sum(axis=1, dtype=np.float32)
    with tempfile.TemporaryDirectory() as folder:
        path, saved = Path(folder, "rows.parquet"), Path(folder, "rows.bins")
        for name, columns in layouts(values).items():
            table = pa.table({**columns, "y": label})
            pq.write_table(table, path, row_group_size=50_000, use_dictionary=False)
            bins = binned(table)
            model = tm.Train(num_iterations=20).run(bins, device="cpu")
            times = {
                "decode": partial(pq.read_table, path, use_threads=False),
                "bin_parquet": partial(binned, path),
                "bin_table": partial(binned, table),
                "predict_parquet": partial(model.predict, path, threads=1),
                "predict_table": partial(model.predict, table, threads=1),
            }
            found = {key: cpu_seconds(work) for key, work in times.items()}
            print(json.dumps({"layout": name, **found, "model": model.fingerprint[:12]}))
        load = partial(tm.BinnedDataset.load, saved, "cpu")
        stored = {
            "save": cpu_seconds(partial(bins.save, saved)),
            "load": cpu_seconds(load),
            "load_and_check": cpu_seconds(lambda: load().check()),
        }
        print(json.dumps({"bins_megabytes": round(saved.stat().st_size / 1e6), **stored}))


if __name__ == "__main__":
    main()
