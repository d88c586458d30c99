#!/usr/bin/env python3
"""Compare imported models with their own libraries: one JSON line for each set and library.

    importing.py DATA [SET...]     DATA holds a folder for each set, with train and test.parquet

LightGBM and XGBoost train on each set's frame, with text as pandas categories. `tm.load` reads
their files and scores the test rows as they lie. Differences are relative for scores above 1.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import xgboost

import treemill as tm

TASKS: dict[str, tuple[str | None, str, dict[str, int]]] = {
    "flights": ("binary", "binary:logistic", {}),
    "higgs": ("binary", "binary:logistic", {}),
    "bankruptcy": ("binary", "binary:logistic", {}),
    "protein": ("regression", "reg:squarederror", {}),
    "fars": ("multiclass", "multi:softprob", {"num_class": 5}),
    "xquad": ("lambdarank", "rank:ndcg", {}),
    "yeast": (None, "binary:logistic", {}),
}


def agreement(booster: Any, file: str, rows: pd.DataFrame, theirs: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        booster.save_model(path := Path(folder, file))
        start = time.process_time()
        model = tm.load(path)
        seconds = time.process_time() - start
    absolute = np.abs(model.predict(rows) - theirs).reshape(len(rows), -1)
    relative = absolute / np.maximum(np.abs(theirs), 1).reshape(absolute.shape)
    return {
        "file": file,
        "rows": len(rows),
        "rows_beyond_1e-5": int((relative > 1e-5).any(axis=1).sum()),
        "largest": float(f"{relative.max():.2g}"),
        "largest_absolute": float(f"{absolute.max():.2g}"),
        "load_seconds": round(seconds, 2),
    }


def compare(folder: Path, rounds: int) -> Iterator[dict[str, Any]]:
    train, test = (pd.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    y = train.filter(regex="^label").squeeze(axis=1)
    group = train.groupby("query", sort=False).size().to_numpy() if "query" in train else None
    names = [name for name in train if not name.startswith("label") and name != "query"]
    train, coded = train[names].copy(), test[names].copy()
    for name in train.select_dtypes(exclude=["number", "bool"]):
        train[name] = train[name].astype("category")
        seen = coded[name].isin(train[name].cat.categories)
        coded[name] = coded[name].where(seen).astype(train[name].dtype)
    in_lightgbm, in_xgboost, settings = TASKS[folder.name]
    if in_lightgbm:
        params = {"objective": in_lightgbm, "verbosity": -1, **settings}
        booster = lightgbm.train(params, lightgbm.Dataset(train, y, group=group), rounds)
        yield agreement(booster, "lightgbm.txt", test, booster.predict(coded))
    data = xgboost.DMatrix(train, y, group=group, enable_categorical=True)
    booster = xgboost.train({"objective": in_xgboost, "eta": 0.1, **settings}, data, rounds)
    theirs = booster.predict(xgboost.DMatrix(coded, enable_categorical=True))
    for file in ("xgboost.json", "xgboost.ubj"):
        yield agreement(booster, file, test, theirs)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", default=list(TASKS))
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()
    for name in options.sets:
        for result in compare(options.data / name, options.rounds):
            print(json.dumps({"set": name, **result}), flush=True)


if __name__ == "__main__":
    main()
