"""An ordered category under a monotone constraint is split in its order."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import treemill as tm

SIZES = ["XS", "S", "M", "L", "XL"]


def frame(levels=SIZES, rows=600):
    rng = np.random.default_rng(0)
    rank = rng.permutation(len(levels))[(rng.random(rows) ** 2 * len(levels)).astype(int)]
    codes = np.where(rng.random(rows) < 0.05, -1, rank)
    size = pd.Categorical.from_codes(codes, levels, ordered=True)
    return pd.DataFrame({"size": size, "y": rank - 3 * (rank == 3) + rng.normal(size=rows)})


def trained(source, device="cpu", **settings):
    data = tm.Bin(max_categories=400).run(
        tm.Read(source, label="y", valid=0.2).run(), device=device
    )
    settings = {"num_iterations": 4, "learning_rate": 0.5, "num_leaves": 6} | settings
    return tm.Train(monotone_constraints={"size": 1}, **settings).run(data), data


def as_ranks(rows):
    return rows.assign(size=rows["size"].cat.codes.mask(rows["size"].isna()))


@pytest.mark.parametrize(
    "levels", [SIZES, SIZES[:3], [30, 10, 20, 5], [f"s{n}" for n in range(40)]]
)
def test_it_gives_the_scores_of_its_ranks(levels, device, tmp_path):
    rows = frame(levels)
    model, ranked = trained(rows, device)[0], trained(as_ranks(rows))[0]
    assert_array_equal(model.predict(rows), ranked.predict(as_ranks(rows)))
    assert model.metrics == ranked.metrics
    scores = tm.Export(tmp_path / "out").run(model, device="cpu").model.predict({"size": levels})
    assert (np.diff(scores) >= 0).all() and scores[0] < scores[-1]


def test_a_feature_in_a_merged_column_or_in_two_bytes_is_recoded():
    rows = frame()
    rare = np.arange(600) % 4 == 0
    rows = rows.assign(size=rows["size"].where(rare, "M"), other=np.arange(600) % 4 == 1)
    model, data = trained(rows)
    assert len(data.train.bins.columns) == 1
    assert_array_equal(model.predict(rows), trained(as_ranks(rows))[0].predict(as_ranks(rows)))
    rows = frame([f"s{n}" for n in range(300)], 20_000)
    scores = trained(rows)[0].predict({"size": rows["size"].cat.categories})
    assert (np.diff(scores) >= 0).all() and len(set(scores)) > 5


@pytest.mark.parametrize("levels", [SIZES, [5, 10, 20, 30]])
def test_files_keep_the_order(levels, tmp_path):
    rows = frame(levels)
    expected = trained(rows)[0].fingerprint
    rows[:300].to_parquet(tmp_path / "0.parquet", row_group_size=7)
    rows[300:].to_parquet(tmp_path / "1.parquet")
    assert trained(tmp_path)[0].fingerprint == expected


def test_a_polars_enum_is_ordered(tmp_path):
    rows = frame()
    enum = pl.from_pandas(rows.astype({"size": "str"})).cast({"size": pl.Enum(SIZES)})
    enum.write_parquet(tmp_path / "rows.parquet")
    for source in (enum, tmp_path):
        assert trained(source)[0].fingerprint == trained(rows)[0].fingerprint


def test_files_that_disagree_on_the_order_are_refused(tmp_path):
    frame().to_parquet(tmp_path / "0.parquet")
    frame(SIZES[::-1]).to_parquet(tmp_path / "1.parquet")
    with pytest.raises(tm.ConfigError, match="same order in every file"):
        trained(tmp_path)


def test_the_model_continues_on_the_same_bins_or_on_bins_like_its_own():
    (first, data), whole = trained(frame()), trained(frame(), num_iterations=8)[0]
    again = tm.Bin(like=first).run(tm.Read(frame(), label="y", valid=0.2).run())
    settings = {"num_iterations": 4, "learning_rate": 0.5, "num_leaves": 6, "init_model": first}
    for bins in (data, again):
        more = tm.Train(monotone_constraints={"size": 1}, **settings).run(bins)
        assert more.fingerprint == whole.fingerprint


def test_without_a_constraint_the_order_changes_nothing():
    def plain(rows):
        return tm.Pipeline(tm.Read(rows, label="y"), tm.Bin(), tm.Train(num_iterations=2)).run()

    assert plain(frame()).fingerprint == plain(frame().astype({"size": "str"})).fingerprint


def test_check_knows_from_the_types_alone_whether_there_is_an_order():
    stage, context = tm.Train(monotone_constraints={"size": 1}), tm.Context()
    ordered = tm.Read(frame(), label="y").run()
    assert stage.rehearse(ordered, context) is ordered
    with pytest.raises(tm.ConfigError, match="no order"):
        stage.rehearse(tm.Read(frame().astype({"size": "str"}), label="y").run(), context)
