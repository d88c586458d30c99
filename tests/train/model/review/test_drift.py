import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import treemill as tm
from treemill.ingest.binning.packing import unpack
from treemill.ingest.schema import Feature
from treemill.train.model.review.drift import stability_index

pytestmark = pytest.mark.filterwarnings("ignore::treemill.TreemillWarning")


def rows_of(seed, count=3000, **changes):
    random = np.random.default_rng(seed)
    columns = {name: random.normal(size=count) for name in "abc"}
    columns["rare"] = random.random(count) * (random.random(count) < 0.1)
    columns["flag"] = random.random(count) < 0.03
    columns["city"] = random.choice([*"pppqqrst", None], count).tolist()
    columns["code"] = random.integers(0, 5, count).astype(float)
    columns["y"] = columns["a"] + columns["b"]
    return pa.table(columns | {name: change(columns[name]) for name, change in changes.items()})


def trained(*stages, **bin_settings):
    stages = stages or (tm.Bin(**bin_settings), tm.Train(num_iterations=2))
    return tm.Pipeline(tm.Read(rows_of(0), label="y", categorical="code"), *stages).run(
        device="cpu"
    )


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("c", lambda x: x + 0.5),
        ("a", lambda x: x * 2),
        ("b", lambda x: np.where(x > 1, np.nan, x)),
        ("rare", lambda x: x * 1000),
        ("flag", lambda x: x | (np.arange(len(x)) % 5 == 0)),
        ("city", lambda x: ["t" if own == "p" else own for own in x]),
    ],
)
def test_a_shifted_column_is_the_first_that_is_named(column, change, tmp_path):
    model, rows = trained(), rows_of(1, **{column: change})
    first, *others = table = model.evaluate(rows).drift.to_pylist()
    assert first["column"] == column and first["psi"] > 0.2
    assert max(own["psi"] for own in others) < 0.02

    model.save(tmp_path / "model")
    pq.write_table(rows, tmp_path / "rows.parquet", row_group_size=700)
    score = tm.Score(tmp_path / "rows.parquet", tmp_path / "scores", model=tmp_path / "model")
    tm.Pipeline(score).run(record=tmp_path / "run.json")
    drift = {"sampled_rows": 3000, "columns": table}
    assert json.loads((tmp_path / "run.json").read_text())["drift"] == [{"stage": "Score", **drift}]
    assert json.loads(next((tmp_path / "scores").glob("*.json")).read_text())["drift"] == drift


def test_the_index_is_the_textbook_sum_over_deciles_and_the_missing():
    old, new = np.array([100, *[5] * 20]), np.array([20, *range(1, 21)])
    p, q = (np.append(own[0], own[1:].reshape(10, 2).sum(1)) / own.sum() for own in (old, new))
    index = stability_index(Feature("x"), np.stack([old, new]))
    assert index == pytest.approx(((q - p) * np.log(q / p)).sum())
    assert stability_index(Feature("x"), np.array([[9, 0], [9, 0]])) == 0


@pytest.mark.parametrize(
    "stored",
    [
        pa.array,
        lambda texts: texts.cast(pa.string_view()),
        pc.dictionary_encode,
        lambda texts: pc.dictionary_encode(texts, null_encoding="encode"),
        pc.run_end_encode,
        lambda texts: pa.concat_arrays([texts[:3], texts])[3:],
    ],
)
def test_missing_and_unseen_values_are_told_apart(stored):
    cities = stored(pa.array(["p", "new", "new", None] * 750))
    rows = rows_of(1, city=lambda _: cities, code=lambda _: [1, np.nan, None, 7.5, 2] * 600)
    drift = {own["column"]: own for own in trained().evaluate(rows).drift.to_pylist()}
    assert (drift["city"]["missing"], drift["city"]["unseen"]) == (0.25, 0.5)
    assert (drift["code"]["missing"], drift["code"]["unseen"]) == (0.4, 0.2)


@pytest.mark.parametrize("keeps_all", [False, True])
def test_dropped_categories_are_not_taken_for_missing_values(keeps_all):
    model = trained(max_categories=2, all_categories=keeps_all)
    cities = np.array(rows_of(0)["city"].to_pylist())
    (own,) = (d for d in model.evaluate(rows_of(0)).drift.to_pylist() if d["column"] == "city")
    dropped = 0 if keeps_all else np.isin(cities, [*"rst"]).mean()
    assert own["training_missing"] == own["missing"] == round(np.equal(cities, None).mean(), 5)
    assert own["training_unseen"] == own["unseen"] == round(dropped, 5)
    assert own["psi"] == 0


def test_the_model_keeps_each_features_rows_by_bin(device, tmp_path):
    bins = tm.Bin(max_bin=20).run(tm.Read(rows_of(0, 500), label="y").run(), device=device)
    tm.Train(num_iterations=1).run(bins).save(tmp_path / "model")
    for kept, column in zip(
        tm.load(tmp_path / "model").distributions, unpack(bins.train.bins).T, strict=True
    ):
        assert kept.tolist() == np.bincount(column, minlength=len(kept)).tolist()


def test_a_blend_of_different_bins_finds_no_drift_in_its_own_rows():
    branch = {str(n): [tm.Bin(max_bin=n), tm.Train(num_iterations=1)] for n in (7, 50)}
    model = trained(tm.Branch(**branch), tm.Blend())
    assert model.evaluate(rows_of(0)).drift["psi"].to_pylist() == [0] * 7


def test_a_model_without_a_profile_still_tells_of_unseen_values():
    model = replace(trained(), profile=None)
    first = model.evaluate(rows_of(1, city=lambda x: ["new", *x[1:]])).drift.to_pylist()[0]
    assert (first["column"], first["psi"], first["unseen"]) == ("city", None, 0.00033)


def test_chance_in_a_few_rows_is_not_pointed_out(tmp_path, capsys):
    trained().save(tmp_path / "model")
    for rows, is_named in ((rows_of(1, 50), False), (rows_of(1, 500, a=lambda x: x + 1), True)):
        tm.Pipeline(tm.Score(rows, tmp_path / "scores", model=tmp_path / "model")).run(
            progress=True
        )
        assert ("Drift " in capsys.readouterr().out) == is_named
