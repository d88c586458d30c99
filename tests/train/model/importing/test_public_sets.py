"""Real tables: text of thousands of values, nulls, float64 and five classes."""

import pandas as pd
import pytest

from tests.train.model.importing.peers import (
    assert_close,
    fit_lightgbm,
    fit_xgboost,
    loaded,
    matrix,
)

TASKS = {
    "flights": ("binary", "binary:logistic", {}),
    "bankruptcy": ("binary", "binary:logistic", {}),
    "protein": ("regression", "reg:squarederror", {}),
    "fars": ("multiclass", "multi:softprob", {"num_class": 5}),
}


@pytest.mark.parametrize("name", TASKS)
def test_both_libraries_models_predict_as_they_do_there(name, shared, tmp_path):
    train, test = (
        pd.read_parquet(shared / "data" / name / f"{part}.parquet").sample(2000, random_state=0)
        for part in ("train", "test")
    )
    y, test = train.pop("label"), test.drop(columns="label")
    text = {c: train[c].astype("category").dtype for c in train.select_dtypes(exclude="number")}
    train, coded = train.astype(text), test.copy()
    for column, dtype in text.items():
        coded[column] = test[column].where(test[column].isin(dtype.categories)).astype(dtype)
    in_lightgbm, in_xgboost, settings = TASKS[name]
    booster = fit_lightgbm(train, y, objective=in_lightgbm, **settings)
    assert_close(loaded(booster, tmp_path / "model.txt").predict(test), booster.predict(coded))
    booster = fit_xgboost(train, y, objective=in_xgboost, **settings)
    model = loaded(booster, tmp_path / "model.ubj")
    assert_close(model.predict(test), booster.predict(matrix(coded)))
