"""A sparse matrix gives its dense form's model."""

import json
import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import treemill as tm
from tests.ingest.engine import on_workers
from tests.train.sweep import OBJECTIVES, assert_same_model, combination
from treemill.export.reasons import Reasons
from treemill.ingest.binning.cuts import JoinedCuts
from treemill.ingest.schema import Feature
from treemill.ingest.tables import frames

pytestmark = pytest.mark.filterwarnings(
    "ignore:No tree has a split", "ignore:Column .* categories", "ignore:Values are missing"
)


def with_rare_columns(rows, seed):
    """Most numbers become zeros, and 60 more columns repeat a number or a label in a few rows."""
    rng, x = np.random.default_rng(seed), rows.x.copy()
    numbers = x[:, : x.shape[1] - len(rows.categories)]
    copied = np.column_stack([numbers, np.reshape(rows.y, (len(x), -1))])
    copied = copied[:, rng.integers(-1, copied.shape[1], 60) * (np.arange(60) % 2) - 1]
    numbers[:, 1:][rng.random(numbers[:, 1:].shape) > 0.02] = 0
    return np.column_stack([x, np.where(rng.random(copied.shape) < 0.025, copied, 0)])


def model_of(run, container, seed, context=None, device="cpu"):
    def read(rows, **more):
        x = container(with_rare_columns(rows, seed))
        roles = {"weight": rows.weight, "offset": rows.offset, "query": rows.query}
        return tm.Read(x, label=rows.y, categorical=list(rows.categories), **roles, **more)

    settings = dict(run.settings, num_leaves=min(run.settings["num_leaves"], 40))
    settings["min_data_in_leaf"] = min(settings["min_data_in_leaf"], 5)
    if "interaction_constraints" in settings:
        settings["interaction_constraints"] = [range(0, 60, 2), range(1, 40)]
    if "monotone_constraints" in settings:
        first = run.train.x.shape[1]
        settings["monotone_constraints"] = {first + i: i % 3 - 1 for i in range(60)}
    context = context or tm.Context(requested_device="cpu", threads=1 + seed % 3)
    valid = {name: read(rows) for name, rows in run.valid.items()}
    dataset = read(run.train, valid=valid).run_in(context, None)
    bins = tm.Bin(max_bin=settings.pop("max_bin")).run_in(context, dataset).to(device)
    return tm.Train(**settings).run_in(
        tm.Context(collective=context.collective, threads=context.threads), bins
    ), bins


@pytest.mark.parametrize("seed", range(4 * len(OBJECTIVES)))
def test_sparse_equals_dense_with_random_options(seed):
    run = combination(seed, most_rows=12_000)
    model, bins = model_of(run, sparse.csr_array, seed)
    assert_same_model(model, model_of(run, np.asarray, seed)[0])
    assert bins.train.bins.is_listed.sum() >= 30


def test_the_sweep_splits_on_lists():
    shares = []
    for seed in range(len(OBJECTIVES)):
        model, bins = model_of(combination(seed, most_rows=3000), sparse.csr_array, seed)
        listed = np.flatnonzero(bins.train.bins.is_listed)
        shares += np.isin(model.forest.feature[~model.forest.is_leaf], listed).tolist()
    assert np.mean(shares) > 0.2


@pytest.mark.parametrize("seed", range(len(OBJECTIVES)))
def test_workers_change_nothing(seed):
    run = combination(seed, most_rows=2000)

    def work(collective):
        context = tm.Context(
            collective=collective, requested_device="cpu", threads=1 + collective.rank
        )
        return model_of(run, sparse.csr_array, seed, context)[0]

    expected = model_of(run, np.asarray, seed)[0]
    for model in on_workers(3, work):
        assert_same_model(model, expected)


@pytest.mark.gpu
@pytest.mark.hardware
@pytest.mark.parametrize("seed", range(4 * len(OBJECTIVES)))
def test_sparse_on_the_gpu_equals_dense_with_random_options(seed):
    from cupyx.scipy.sparse import csr_matrix

    run, on_gpu = combination(seed, most_rows=12_000), tm.Context(requested_device="cuda")
    container = (lambda x: csr_matrix(sparse.csr_matrix(x))) if seed % 3 else sparse.csr_array
    model, bins = model_of(run, container, seed, on_gpu, "cuda")
    assert_same_model(model, model_of(run, np.asarray, seed)[0])
    assert bins.train.bins.is_listed.sum() >= 30


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(1000, 1000 + len(OBJECTIVES)))
def test_sparse_on_the_gpu_equals_dense_on_rounds_that_suit_the_emulator(seed):
    run = combination(seed, most_rows=900)
    run.settings |= {"num_iterations": 2, "num_leaves": 6, "min_data_in_leaf": 1 + seed % 3}
    run.settings["gain_precision"] = "float32" if seed % 4 == 0 else "float64"
    context = tm.Context(requested_device="cuda" if seed % 2 else "cpu")
    model, bins = model_of(run, sparse.csr_array, seed, context, "cuda")
    assert_same_model(model, model_of(run, np.asarray, seed)[0])
    assert bins.train.bins.is_listed.sum() >= 30


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("rows", "outputs", "leaves"),
    [(1500, 40, 12), pytest.param(60_000, 1, 3000, marks=pytest.mark.hardware)],
)
def test_lists_of_many_bins_and_steps_of_many_nodes_on_the_gpu(rows, outputs, leaves):
    rng = np.random.default_rng(0)
    x = np.where(rng.random((rows, 12)) < [1, 1, *[0.03] * 10], rng.normal(size=(rows, 12)), 0)
    read = tm.Read(sparse.csr_array(x), label=np.tile((x @ [1, 1, *[5] * 10])[:, None], outputs))
    train = tm.Train(num_iterations=2, num_leaves=leaves, min_data_in_leaf=1)
    on_gpu, on_cpu = (
        tm.Pipeline(read, tm.Bin(max_bin=1000), train).run(device=on) for on in ("cuda", "cpu")
    )
    assert_same_model(on_gpu, on_cpu)
    assert (on_gpu.forest.feature >= 2).any()


@pytest.mark.gpu
def test_folds_of_lists_on_the_gpu_are_the_dense_ones(words):
    x, y = words[0][:700, ::3], words[1][:700]
    stages = (
        tm.Split(folds=2),
        tm.Bin(),
        tm.Train(num_iterations=2, num_leaves=5, min_data_in_leaf=2),
    )
    model = tm.Pipeline(tm.Read(sparse.csr_array(x), label=y), *stages).run(device="cuda")
    expected = tm.Pipeline(tm.Read(x, label=y), *stages).run(device="cpu")
    assert_same_model(model, expected)
    assert_array_equal(model.cv.predictions, expected.cv.predictions)
    assert_array_equal(model.profile.counts, expected.profile.counts)


@pytest.mark.gpu
@pytest.mark.hardware
def test_a_cupy_matrix_is_scored_and_explained_as_its_dense_form(words):
    from cupyx.scipy.sparse import csr_matrix

    x, y = words[0].astype(np.float32), words[1]
    model, given = trained(x, y), csr_matrix(sparse.csr_matrix(x))
    assert_array_equal(model.predict(given).get(), model.predict(x))
    assert_array_equal(model.predict(given.tocoo()).get(), model.predict(x))
    assert_array_equal(model.explain(given).toarray(), model.explain(x))


@pytest.fixture(scope="module")
def words():
    rng = np.random.default_rng(0)
    x = np.where(
        rng.random((2000, 150)) < np.geomspace(0.4, 0.001, 150), rng.integers(1, 9, (2000, 150)), 0
    )
    return x, (x @ rng.normal(size=150) / 9).astype(np.float32)


def trained(x, y, read=(), **settings):
    stages = tm.Read(x, label=y, **dict(read)), tm.Bin()
    train = tm.Train(num_iterations=5, num_leaves=12, min_data_in_leaf=5, **settings)
    return tm.Pipeline(*stages, train).run(device="cpu")


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize(
    ("read", "settings"),
    [
        ({}, {}),
        ({"features": list(range(140, 1, -1)), "categorical": [5, 139]}, {}),
        ({"categorical": [1]}, {"category_statistics": True}),
    ],
)
def test_predictions_and_shap_values_are_the_dense_ones(words, classes, read, settings):
    x, y = words
    kind = {"objective": "multiclass"} if classes else {}
    model = trained(
        sparse.csr_array(x), y.round().clip(-1, 1) if classes else y, read, **settings, **kind
    )
    for rows in (x[:300], x[:1], x[:0]):
        given = sparse.coo_matrix(rows)
        assert_array_equal(model.predict(given), model.predict(rows))
        assert_array_equal(model.leaf_indices(given), model.leaf_indices(rows))
        assert_array_equal(model.explain(given).toarray(), model.explain(rows))
    pairs = model.explain(sparse.csr_array(x[:9]), interactions=True)
    assert_array_equal(pairs.toarray(), model.explain(x[:9], interactions=True))


def test_scoring_keeps_its_offsets_and_its_errors(words):
    x, y = words
    model = trained(x, y, {"categorical": [149]})
    given = sparse.lil_array(x)
    assert_array_equal(model.predict(given, offset=y), model.predict(x, offset=y))
    assert_array_equal(model.predict(given, offset="f9"), model.predict(x, offset="f9"))
    with pytest.raises(tm.DataError, match="has 149 columns, but training had 150"):
        model.predict(given[:, 1:])
    given[0, 149] = 77
    with pytest.raises(tm.DataError, match="'f149' holds 77"):
        model.predict(given, unseen="error")


def test_a_model_of_named_columns_takes_a_sparse_matrix_by_position(words):
    x, y = words
    model = trained({f"f{149 - i}": column for i, column in enumerate(x.T)}, y)
    assert_array_equal(model.predict(sparse.csr_array(x)), model.predict(x))


def test_folds_continuing_and_tune_give_the_dense_models(words):
    x, y = words

    def models(rows):
        read, train = tm.Read(rows, label=y), tm.Train(num_iterations=4, min_data_in_leaf=5)
        folded = tm.Pipeline(read, tm.Split(folds=3), tm.Bin(), train).run(device="cpu")
        more = tm.Train(init_model=folded, num_iterations=2)
        longer = tm.Pipeline(read, tm.Bin(like=folded), more).run(device="cpu")
        tuned = tm.Pipeline(read, tm.Tune(trials=3, num_iterations=10)).run(device="cpu")
        return folded, longer, tuned

    for model, expected in zip(models(sparse.csr_array(x)), models(x), strict=True):
        assert_same_model(model, expected)
        assert_array_equal(model.profile.counts, expected.profile.counts)


def test_a_matrix_without_entries_gives_a_constant():
    model = trained(sparse.csr_array((100, 50)), np.arange(100))
    assert_array_equal(model.predict(sparse.csr_array((2, 50))), [49.5, 49.5])


@pytest.mark.parametrize("classes", [2, 3])
def test_an_estimator_gives_sparse_contributions(words, classes):
    x, y = words
    fitted = tm.TreemillClassifier(n_estimators=3).fit(sparse.csc_array(x), y.round() % classes)
    values = fitted.predict(sparse.csr_array(x), pred_contrib=True)
    assert_array_equal(values.toarray(), fitted.predict(x, pred_contrib=True))


@pytest.mark.parametrize(
    "container", [sparse.dok_array, sparse.dok_matrix, lambda x: sparse.csr_array(x, dtype="g")]
)
def test_dicts_of_keys_and_long_doubles_are_matrices_like_any_other(words, container, tmp_path):
    x, y = words[0][:300, :40], words[1][:300]

    def model_on(rows):
        read = tm.Read(rows, label=y, valid=tm.Read(rows, label=y))
        pipeline = tm.Pipeline(read, tm.Bin(), tm.Train(num_iterations=3))
        return pipeline.run(device="cpu", record=tmp_path / "run.json")

    model = model_on(container(x))
    assert_same_model(model, model_on(x))
    assert_array_equal(model.encode(container(x)), model.encode(x))
    assert_array_equal(model.predict(container(x)), model.predict(x))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_rows_that_cannot_be_scored_are_refused_as_dense_ones_are(container):
    y = np.arange(50.0)
    x = np.column_stack([y, y])
    with pytest.raises(tm.DataError, match="complex numbers"):
        trained(x, y).predict(container(x.astype(complex)))
    with pytest.raises(tm.DataError, match=r"reshape\(1, -1\)"):
        trained(x, y).predict(container(x)[1])
    with pytest.raises(tm.DataError, match="held dates or times"):
        trained({"a": y, "never split": np.zeros(50, "M8[s]")}, y).predict(container(x))


def test_a_sparse_matrix_s_features_act_as_the_dense_one_s_tuple(words):
    x, y = words[0].astype(np.float32), words[1]
    x[::50, 140] = np.nan
    own, expected = (
        trained(rows, y, {"categorical": [149]}).schema for rows in (sparse.csr_array(x), x)
    )
    assert own.features[140].present == 0.98 and own.features[-1].kind == "category"
    assert own == expected and expected == own and hash(own) == hash(expected)
    assert own.features[np.int64(3) : -1 : 7] == expected.features[3:-1:7]
    assert (None,) + own.features + (None,) == (None, *expected.features, None)  # noqa: RUF005
    assert pickle.loads(pickle.dumps(own.features)) == expected.features
    assert own.to_json() == expected.to_json() and repr(own) == repr(expected)
    with pytest.raises(IndexError):
        own.features[150]


def test_no_step_before_export_makes_an_object_for_each_column(monkeypatch, tmp_path):
    x = sparse.random_array((500, 5000), density=0.01, rng=0, format="csr")
    made, real = [], Feature.but
    monkeypatch.setattr(Feature, "but", lambda own, **new: made.append(own) or real(own, **new))
    monkeypatch.setattr(JoinedCuts, "__iter__", lambda cuts: pytest.fail("an array for each"))
    y = x.sum(axis=1)
    tm.Bin().run(tm.Read(x, label=y, valid=0.2).run(), device="cpu").save(tmp_path / "bins")
    bins = tm.BinnedDataset.load(tmp_path / "bins", "cpu")
    train = tm.Train(num_iterations=5, min_data_in_leaf=5)
    members = {"trained": train.run(bins), "tuned": tm.Tune(trials=2, max_trees=9).run(bins)}
    tm.Blend().run(members).save(tmp_path / "model")
    model = tm.load(tmp_path / "model")
    model.predict(x), model.evaluate(x, label=y)
    tm.Score(x, tmp_path / "scores", explain=3).run(model, device="cpu")
    assert len(made) < 500 and (tmp_path / "model").read_bytes().count(b'"name"') < 500


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32, np.float64])
def test_a_sparse_matrix_s_model_and_bins_come_back_whole(words, dtype, tmp_path):
    x, y = words[0].astype(dtype), words[1]
    if x.dtype.kind == "f":
        x[::50, 140] = np.nan
    read = tm.Read(sparse.csr_array(x), label=y, categorical=[0, 149])
    tm.Bin().run(read.run(), device="cpu").save(tmp_path / "bins")
    bins = tm.BinnedDataset.load(tmp_path / "bins", "cpu")
    tm.Train(num_iterations=5, num_leaves=12, min_data_in_leaf=5).run(bins).save(tmp_path / "model")
    model, expected = tm.load(tmp_path / "model"), trained(x, y, {"categorical": [0, 149]})
    assert model.schema == expected.schema and model.fingerprint == expected.fingerprint
    for cuts in (model.cuts, bins.cuts, pickle.loads(pickle.dumps(bins.cuts))):
        np.testing.assert_equal(() + cuts + (), expected.cuts)  # noqa: RUF005
        np.testing.assert_equal(
            (cuts[-2], cuts[3:-1:7]), (expected.cuts[-2], expected.cuts[3:-1:7])
        )
        assert repr(cuts) == repr(expected.cuts)


@pytest.mark.parametrize(
    ("values", "counts", "ascend"),
    [
        ([1, 2, 0, 5], [0, 2, 0, 2, 0], True),
        ([1, 2, 0, 5], [1, 3], False),
        ([1, 2, 5, 5], [2, 2], False),
        ([1, np.nan], [2], False),
        ([], [0], True),
    ],
)
def test_joined_cuts_must_rise_only_within_a_feature(values, counts, ascend):
    assert JoinedCuts(np.float32(values), np.array(counts)).ascend() == ascend


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("explain", [None, 2, 140, "all"])
def test_score_writes_the_dense_matrix_s_file(words, named, explain, device, tmp_path):
    x, y = words
    table = {f"f{149 - i}": column for i, column in enumerate(x.T)}
    model = trained(table if named else x, y.round().clip(-1, 1), objective="multiclass")
    for name, rows in (("sparse", sparse.csr_array(x)), ("dense", x)):
        tm.Score(rows, tmp_path / name, keep=["f148"], explain=explain).run(model, device=device)
    assert pq.read_table(tmp_path / "sparse") == pq.read_table(tmp_path / "dense")
    drift = json.loads((tmp_path / "sparse/_manifest.json").read_text())["drift"]
    assert (len(drift["columns"]) == 150) == (explain == "all")


def test_many_reasons_for_few_split_columns_come_in_short_batches(words, monkeypatch, tmp_path):
    x, y = words
    model, sizes, real = trained(x, y), [], Reasons.columns
    monkeypatch.setattr(Reasons, "columns", lambda own, f: sizes.append(f.num_rows) or real(own, f))
    monkeypatch.setattr(frames, "PIECE_BYTES", 1 << 18)
    tm.Score(sparse.csr_array(x), tmp_path / "scores", explain=150).run(model, device="cpu")
    assert sum(sizes) == len(x) and max(sizes) * 300 * 4 <= 1 << 18


def test_evaluate_gives_the_dense_figures_and_drift_for_the_columns_that_count(words, device):
    x, y = words
    model, shifted = trained(x, y, {"categorical": [149]}), x.copy()
    shifted[:, root := model.forest.feature[0]] += 3
    options = {"label": y, "by": "f148", "weight": "f0", "filter": "f147 < 1", "device": device}
    own, expected = (model.evaluate(r, **options) for r in (sparse.csr_array(shifted), shifted))
    assert own == expected and own.review.groups == expected.review.groups
    used = {"f149", *(name for name, count in model.feature_importance("split").items() if count)}
    columns = own.review.drift.columns
    assert columns == tuple(c for c in expected.review.drift.columns if c.column in used)
    assert columns[0].column == f"f{root}" and len(columns) == len(used) < 60


def test_a_report_lists_the_most_used_of_very_many_columns(words, tmp_path):
    x, y = words
    wide = sparse.hstack([sparse.csr_array((len(x), 6000)), sparse.csr_array(x)])
    model = tm.Evaluate(wide, label=y, baseline=trained(wide, y / 2)).run(trained(wide, y))
    assert model.evaluation.review.effects.leading[0].feature.startswith("f60")
    page = (
        tm.Export(tmp_path / "out", formats=["report"]).run(model).path / "report.html"
    ).read_text()
    assert "the 5,000 most used of 6,150 columns" in page and ">f5999<" not in page
    assert all(f">{name}<" in page for name, n in model.feature_importance("split").items() if n)
