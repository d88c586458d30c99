#!/usr/bin/env python3
"""Time a tree when the bins do not fit on the GPU: one JSON line for each engine and workload.

    streaming.py treemill|xgboost [numerai] [tall] [--depth N]

treemill gets a quarter of its bins as `gpu_memory`. A tree's time is that of more rounds, without
the set-up. `crossing_ms` is the time that a pinned copy takes over the bytes that must cross: the
tree's columns, less the share of all bins that the limit could hold beside 22 bytes a row. They
cross once if they then fit, and otherwise once for each level. `gpu_mib` is the driver's figure for
binning and training, less the input. XGBoost's `held_on_gpu_mib`, after training, shows that its
pages are on the host.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import cupy
import cupyx
from gpu_peak import peak_memory
from workloads import WORKLOADS, Split, Workload, generate

CASES = {"numerai": WORKLOADS["numerai"], "tall": Workload(20_000_000, 200, "binary", 0, 6, 255)}
ROW_BYTES = 22
"""A label, a score, two derivatives, a bucket and half an entry."""
PAGES = 8


def seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    cupy.cuda.Device().synchronize()
    start, result = time.perf_counter(), work()
    cupy.cuda.Device().synchronize()
    return time.perf_counter() - start, result


def tree_ms(train: Callable[[int], Any], rounds: int) -> tuple[float, Any]:
    train(1)
    (short, _), (long, model) = (seconds(partial(train, count)) for count in (1, 1 + rounds))
    return round((long - short) / rounds * 1000, 2), model


def bandwidth() -> float:
    host = cupyx.zeros_pinned(1 << 28, "u1")
    card = cupy.empty(host.shape, host.dtype)
    return host.nbytes / min(seconds(partial(card.set, host))[0] for _ in range(5))


def treemill(w: Workload, data: Split) -> dict[str, Any]:
    import treemill as tm

    def train(bins: tm.BinnedDataset, limit: int | None, rounds: int) -> tm.Model:
        shape = {"max_depth": w.depth, "num_leaves": w.leaves, "num_iterations": rounds}
        stage = tm.Train(objective=w.task, feature_fraction=w.column_fraction, **shape)
        return stage.run(bins, gpu_memory=limit)

    rounds, dataset = 100 if w.column_fraction < 1 else 4, tm.Read(data.x, label=data.y).run()
    bins, record = tm.Bin().run(dataset, device="cuda"), {}
    size = bins.train.bins.data.nbytes
    record["in_core_ms"], expected = tree_ms(partial(train, bins, None), rounds)
    del bins
    cupy.get_default_memory_pool().free_all_blocks()
    limit = size // 4
    with peak_memory(record, 0.005):
        taken, bins = seconds(partial(tm.Bin().run, dataset, device="cuda", gpu_memory=limit))
        record["tree_ms"], model = tree_ms(partial(train, bins, limit), rounds)
    room, sampled = limit - ROW_BYTES * w.rows, size * w.column_fraction
    crossing = sampled * (1 - room / size) * (1 if sampled < room else w.depth)
    speed = bandwidth()
    return record | {
        "crossing_ms": round(crossing / speed * 1000, 2),
        "gb_per_s": round(speed / 1e9, 1),
        "bin_s": round(taken, 2),
        "limit_mib": limit >> 20,
        "same_model": model.fingerprint == expected.fingerprint,
    }


def xgboost(w: Workload, data: Split) -> dict[str, Any]:
    import xgboost as xgb

    class Pages(xgb.DataIter):
        page = 0

        def reset(self) -> None:
            self.page = 0

        def next(self, take: Callable[..., None]) -> bool:
            if self.page == PAGES:
                return False
            rows = slice(*(page * w.rows // PAGES for page in (self.page, self.page + 1)))
            take(data=data.x[rows], label=data.y[rows])
            self.page += 1
            return True

    objective = "binary:logistic" if w.task == "binary" else "reg:squarederror"
    settings = {"device": "cuda", "objective": objective, "max_depth": w.depth}
    settings |= {"colsample_bytree": w.column_fraction, "verbosity": 0}
    record: dict[str, Any] = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        xgb.config_context(use_cuda_async_pool=True),
        peak_memory(record),
    ):
        # By default it joins the pages into one, which then stays on the GPU.
        pages = Pages(f"{folder}/pages", on_host=True, min_cache_page_bytes=0)
        taken, bins = seconds(partial(xgb.ExtMemQuantileDMatrix, pages, cache_host_ratio=1.0))
        record["tree_ms"] = tree_ms(partial(xgb.train, settings, bins), 2)[0]
        pool = cupy.cuda.runtime.deviceGetMemPool(0)
        held = cupy.cuda.runtime.cudaMemPoolAttrUsedMemCurrent
        record["held_on_gpu_mib"] = cupy.cuda.runtime.memPoolGetAttribute(pool, held) >> 20
    return record | {"bin_s": round(taken, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["treemill", "xgboost"])
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--depth", type=int)
    options = parser.parse_args()
    for name in options.cases:
        w = replace(CASES[name], depth=options.depth or CASES[name].depth)
        data = generate(cupy, w)[0]
        cupy.get_default_memory_pool().free_all_blocks()
        figures = globals()[options.engine](w, data)
        print(json.dumps({"engine": options.engine, "workload": name, "depth": w.depth} | figures))
        del data


if __name__ == "__main__":
    main()
