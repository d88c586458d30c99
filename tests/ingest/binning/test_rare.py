"""A sparse matrix's rare columns become lists, which hold the dense matrix's bins."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import treemill as tm
from tests.ingest.engine import assert_same_bins, on_workers
from treemill.ingest.binning import file
from treemill.ingest.binning.gathering import gathered
from treemill.ingest.binning.packing import unpack, without_lists
from treemill.ingest.binning.samples import count_bins


def words(rows=3000, columns=120, dtype=np.float32, seed=0):
    """Columns from frequent to empty, of either sign, and of few or many values."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, columns)) * 50
    values[:, ::3] = np.sign(values[:, ::3])
    values[:, 1::4] = abs(values[:, 1::4])
    if np.dtype(dtype).kind == "f":
        odd = rng.choice([np.nan, np.inf, -np.inf, 1e-40, -0.0], values.shape)
        values = np.where(rng.random(values.shape) < 0.1, odd, values)
    values = np.where(rng.random(values.shape) < np.geomspace(0.5, 0.1 / rows, columns), values, 0)
    return (
        values.astype(np.int64).astype(dtype)
        if np.dtype(dtype).kind != "f"
        else values.astype(dtype)
    )


def bins_of(x, *stages, bin=None, context=None, **read):
    context = context or tm.Context(requested_device="cpu")
    value = tm.Read(x, **{"label": np.arange(x.shape[0]) % 7, **read}).run_in(context, None)
    for stage in (*stages, bin or tm.Bin()):
        value = stage.run_in(context, value)
    return value


def assert_as_dense(x, *stages, **settings):
    listed, dense = (bins_of(own, *stages, **settings) for own in (x, x.toarray()))
    assert listed.train.bins.is_listed.any() and not dense.train.bins.is_listed.any()
    assert_same_bins(listed, dense)
    assert listed.schema == dense.schema
    return listed


@pytest.mark.filterwarnings("ignore:Different values")
@pytest.mark.parametrize("max_bin", [2, 3, 15, 255, 1000])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u1", "i8", "bool"])
def test_every_type_gives_the_dense_bins(dtype, max_bin):
    x = sparse.csr_matrix(words(dtype=dtype))
    assert_as_dense(x, bin=tm.Bin(max_bin=max_bin), valid=0.2)


@pytest.mark.parametrize("kind", ["coo", "csc", "lil", "dok", "bsr"])
def test_every_format_gives_the_dense_bins(kind):
    assert_as_dense(sparse.csr_array(words(500, dtype="i4")).asformat(kind))


def test_repeated_unsorted_and_stored_zeros_count_as_scipy_counts_them():
    rng = np.random.default_rng(0)
    values = rng.integers(-2, 3, 6000).astype(np.float32)
    where = np.repeat(rng.integers(300, size=2000), 3).reshape(-1, 6)[:, [0, 3, 1, 4, 2, 5]]
    x = sparse.csr_matrix((values, where.ravel(), np.arange(1001) * 6), (1000, 300))
    x.indices, x.indptr = x.indices.astype(np.int64), x.indptr.astype(np.int64)
    assert_as_dense(x)
    assert_array_equal(x.data, values)
    assert_array_equal(x.indices, where.ravel())


@pytest.mark.parametrize(
    ("stages", "settings"),
    [
        ([], {"features": [90, 3, 60, 70]}),
        ([], {"exclude": [0, 80], "label": "f3"}),
        ([], {"categorical": [0, 60, 63]}),
        ([], {"query": np.arange(3000) % 101, "valid": 0.3}),
        ([tm.Transform(filter="f0 >= 0", columns={"f70": "f70 + 1", "sum": "f3 + f90"})], {}),
        ([tm.Split(folds=3)], {}),
        ([tm.Split(where="f0 > 0")], {}),
    ],
)
def test_choices_of_rows_and_columns_give_the_dense_bins(stages, settings):
    assert_as_dense(sparse.csr_array(words(dtype="i4")), *stages, **settings)


def test_rounding_is_noticed_in_a_rare_column():
    x = sparse.lil_array((1000, 3))
    x[:, 0], x[5, 2], x[9, 2] = 1, 2**30, 2**30 + 1
    with pytest.warns(tm.TreemillWarning, match="Different values of 'f2' are equal"):
        bins_of(x)


def test_like_reuses_the_cuts_of_named_columns_too():
    first = words(seed=1)
    like = bins_of(first)
    assert_as_dense(sparse.csr_array(words()), bin=tm.Bin(like=like))
    features = tuple(replace(own, name=f"n{i}") for i, own in enumerate(like.schema.features))
    named = replace(like, schema=replace(like.schema, features=features, matrix_columns=None))
    assert_as_dense(sparse.csr_array(words()), bin=tm.Bin(like=named))


def test_a_dense_validation_set_makes_all_dense():
    x = words()
    valid = tm.Read(x[:500], label=np.zeros(500))
    assert_same_bins(bins_of(sparse.csr_array(x), valid=valid), bins_of(x, valid=valid))


def tall(rows=600_000):
    """Column 1 has 21 values and column 2 has 3,000; the sample takes one row in three."""
    rng, x = np.random.default_rng(0), np.zeros((rows, 3), np.float32)
    x[:, 0] = rng.random(rows)
    x[rng.choice(rows, 21, replace=False), 1] = np.arange(21) - 4.5
    x[rng.choice(rows, 3000, replace=False), 2] = rng.normal(size=3000)
    return x


def test_a_column_that_the_sample_hardly_sees_is_cut_by_all_its_values(device):
    x = tall()
    cuts = tm.Bin(max_bin=20).run(tm.Read(x, label=x[:, 0]).run(), device=device).cuts
    bins = cuts[1].searchsorted(np.append(np.arange(21) - 4.5, 0))
    assert bins[-1] not in bins[:-1] and np.bincount(bins).max() <= 2
    listed = assert_as_dense(sparse.csr_array(x), bin=tm.Bin(max_bin=20))
    assert_array_equal(listed.cuts[1], cuts[1])


def test_a_filter_that_keeps_few_rows_samples_as_for_dense():
    assert_as_dense(
        sparse.csr_array(tall()), tm.Transform(filter="f0 < 0.019"), bin=tm.Bin(max_bin=20)
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_workers_find_the_same_cuts_and_gather_the_same_bins(container):
    x, stage = tall(), tm.Bin(max_bin=20)

    def work(collective):
        context = tm.Context(collective=collective, requested_device="cpu", threads=1)
        return gathered(bins_of(container(x), bin=stage, context=context, valid=0.1), collective)

    assert_same_bins(on_workers(3, work)[1], bins_of(x, bin=stage, valid=0.1))


@pytest.fixture(scope="module")
def listed():
    return bins_of(sparse.csr_array(words()), valid=0.2, bin=tm.Bin(max_bin=300))


def test_rows_can_be_taken_counted_and_packed(listed):
    whole, rows = unpack(listed.train.bins), np.random.default_rng(0).integers(2000, size=2500)
    assert_array_equal(unpack(listed.take(rows).train.bins), whole[rows])
    assert_array_equal(unpack(without_lists(listed.train.bins)), whole)
    sizes = listed.binning.bin_counts
    counts = [
        np.bincount(column, minlength=n) for column, n in zip(whole[rows].T, sizes, strict=True)
    ]
    assert_array_equal(count_bins(listed.train.bins, rows), np.concatenate(counts))


@pytest.mark.parametrize("least_mapped", [1, file.LEAST_MAPPED])
def test_saved_lists_load_on_either_device(listed, tmp_path, monkeypatch, least_mapped, device):
    monkeypatch.setattr(file, "LEAST_MAPPED", least_mapped)
    listed.save(tmp_path / "bins")
    loaded = tm.BinnedDataset.load(tmp_path / "bins", device)
    assert_same_bins(loaded, listed)
    assert loaded.train.bins.is_listed.any()


@pytest.mark.parametrize("least_mapped", [1, file.LEAST_MAPPED])
@pytest.mark.parametrize("fault", ["row", "bin", "start", "owner", "default", "order", "repeat"])
def test_unsound_lists_are_refused(listed, tmp_path, monkeypatch, least_mapped, fault):
    monkeypatch.setattr(file, "LEAST_MAPPED", least_mapped)
    bins = listed.train.bins
    data, lists, features = bins.data.copy(), bins.lists.copy(), bins.features.copy()
    if fault in ("row", "bin"):
        data.view(np.uint64)[lists[-1] - 1] = bins.rows << 16 if fault == "row" else 400
    if fault in ("order", "repeat"):
        pair = data.view(np.uint64)[lists[np.diff(lists).argmax()] :][:2]
        pair[:] = pair[[1, int(fault == "repeat")]]
    lists[-1] += 1000 * (fault == "start")
    features[-1, 0] += fault == "owner"
    features[-1, 3] += 500 * (fault == "default")
    damaged = replace(bins, data=data, lists=lists, features=features)
    replace(listed, train=replace(listed.train, bins=damaged)).save(tmp_path / "bins")
    with pytest.raises(tm.DataError, match="damaged"):
        tm.BinnedDataset.load(tmp_path / "bins", "cpu").check()


@pytest.mark.gpu
def test_lists_go_to_the_gpu_as_they_are(listed):
    moved = listed.to("cuda")
    assert moved.nbytes == listed.nbytes
    assert_array_equal(unpack(moved.train.bins), unpack(listed.train.bins))
    assert_array_equal(unpack(without_lists(moved.train.bins)), unpack(listed.train.bins))


def test_lists_too_large_to_expand_say_what_to_do(listed, monkeypatch):
    monkeypatch.setattr("treemill.ingest.binning.packing.free_bytes", lambda device: 1000)
    with pytest.raises(tm.DeviceError, match="Train in one process"):
        without_lists(listed.train.bins)


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "f8"])
@pytest.mark.parametrize("threads", [1, 3])
def test_entries_in_any_order_and_repeated_ones_are_binned_as_the_dense_matrix(dtype, threads):
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 9, 3000) * (np.arange(3000) % 1000 < 900)
    places = (300 ** rng.random(lengths.sum())).astype(np.int64) - 1
    values = (rng.random(len(places)) * 9).astype(dtype)
    x = sparse.csr_array((values, places, np.append(0, lengths.cumsum())), (3000, 300))
    found, expected = (
        tm.Bin().run(tm.Read(own, label=lengths).run(), device="cpu", threads=threads)
        for own in (x, x.toarray())
    )
    assert found.binning.bins_like(expected.binning) and not x.has_canonical_format
    assert_array_equal(unpack(found.train.bins), unpack(expected.train.bins))


@pytest.mark.parametrize(("name", "value"), [("indices", 50), ("indices", -1), ("indptr", 99)])
def test_a_matrix_with_unsound_indices_is_refused(name, value):
    x = sparse.eye_array(50, format="csr")
    getattr(x, name)[7] = value
    with pytest.raises(tm.DataError, match="indices do not fit its shape"):
        tm.Bin().run(tm.Read(x, label=np.arange(50)).run(), device="cpu")


def test_memory_follows_the_entries():
    rows, columns = 200_000, 20_000
    x = sparse.random_array((rows, columns), density=2 / columns, rng=0, dtype=np.float32).tocsr()
    tracemalloc.start()
    bins = bins_of(x)
    tm.Train(num_iterations=2, min_data_in_leaf=5).run(bins, device="cpu").predict(x[:1000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert bins.nbytes < 16 * x.nnz and peak < rows * columns / 32
