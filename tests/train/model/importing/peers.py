"""Small models of LightGBM and XGBoost, trained on a frame with every kind of column."""

import lightgbm
import numpy as np
import pandas as pd
import xgboost

import treemill as tm

CITIES = ["Oslo", "a=b", "Lima", "Pune", "Kyiv", "", "Nice"]


def frame(rows=600, seed=0):
    random = np.random.default_rng(seed)

    def gaps(values):
        return pd.Series(values).mask(random.random(rows) < 0.15)

    return pd.DataFrame(
        {
            "x": gaps(random.normal(size=rows).astype("f4")),
            "price": random.integers(-40, 40, rows) / 10,
            "city": gaps(pd.Categorical(random.choice(CITIES, rows), CITIES)),
            "count": random.integers(-2, 3, rows),
            "shop": pd.Categorical(random.choice([300, -5, 10], rows), [300, -5, 10]),
            "flag": random.random(rows) < 0.5,
            "gap": gaps(random.random(rows)),
        }
    )


def signal(rows):
    city = rows["city"].isin(["Oslo", "Kyiv", ""]) - 0.7 * rows["city"].isna()
    own = rows["x"].fillna(1) + np.sin(3 * rows["price"]) + 0.5 * rows["count"].abs()
    return (own + 2 * city + (rows["shop"] == 10) + rows["gap"].isna() - 2).to_numpy(float)


def labels(kind, rows):
    score = signal(rows)
    return {
        "real": score,
        "positive": np.exp(score / 3),
        "binary": 1 * (score > 0),
        "classes": np.digitize(score, [-0.5, 1]),
        "targets": np.stack([score, rows["price"] * 0.5], axis=1),
        "labels": 1 * np.stack([score > 0, rows["price"] > 0], axis=1),
    }[kind]


def fit_lightgbm(x, y, rounds=8, dataset=(), **settings):
    fixed = {"verbosity": -1, "num_threads": 1, "num_leaves": 12, "learning_rate": 0.3}
    fixed |= {"min_data_per_group": 5, "min_data_in_leaf": 5}
    return lightgbm.train(fixed | settings, lightgbm.Dataset(x, y, **dict(dataset)), rounds)


def matrix(x, y=None, **options):
    return xgboost.DMatrix(x, y, enable_categorical=True, nthread=1, **options)


def fit_xgboost(x, y, rounds=8, dataset=(), **settings):
    fixed = {"nthread": 1, "max_depth": 4}
    return xgboost.train(fixed | settings, matrix(x, y, **dict(dataset)), rounds)


def loaded(booster, path, **hints):
    booster.save_model(path)
    return tm.load(path, **hints)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
