"""Stored files that are wrong under a right checksum are refused, or else safe to use.

TREEMILL_FUZZ_CASES sets how many each test tries.
"""

import hashlib
import io
import json
import os
import warnings
from contextlib import suppress

import numpy as np
import pytest
from scipy import sparse

import treemill as tm
from tests.train.random_models import edge_rows, random_model
from tests.train.tables import binned, table
from treemill.archive import FileKind
from treemill.ingest.binning.binned import BinnedDataset
from treemill.ingest.binning.file import BINS_FILE

CASES = int(os.environ.get("TREEMILL_FUZZ_CASES", 150))
NONSENSE = [None, True, -1, 0, 1, 3, 2**31, 2**62, 2**70, 0.5, np.nan, "", "\ud800", [], {}, [[1]]]
WORDS = ["|O", "<f8", "<i4", "|u1", "softmax", "sigmoid", "category", "time", "binary", "x0"]

pytestmark = [
    pytest.mark.timeout(300 + CASES),
    pytest.mark.filterwarnings("ignore::treemill.TreemillWarning"),
]


def pick(choices, random):
    return choices[random.integers(len(choices))]


def mutate_json(value, random):
    """Replace, repeat or drop one part of `value`."""
    if not (isinstance(value, dict | list) and value and random.random() < 0.92):
        return pick(WORDS if isinstance(value, str) and random.random() < 0.7 else NONSENSE, random)
    key, chance = pick(list(value) if isinstance(value, dict) else range(len(value)), random), 0.08
    if random.random() < chance:
        return (
            {k: v for k, v in value.items() if k != key} if key in map(str, value) else value[:-1]
        )
    if isinstance(value, list) and random.random() < chance:
        return [*value, value[key]]
    changed = value.copy()
    changed[key] = mutate_json(value[key], random)
    return changed


def mutate_array(array, random):
    """Change one value, all of them, the shape or the type."""
    way = random.integers(10)
    if way == 0 or not array.size:
        shapes = [array[:-1], array[..., :-1], array[:0], array.T, array[None], array.ravel()]
        return pick([*shapes, np.concatenate([array, array]), np.zeros(1, array.dtype)], random)
    if way == 1:
        return array.astype(pick(["u1", "i4", "i8", "f4", "f8", "?"], random))
    flat = array.flatten().view("u1") if array.dtype == bool else array.flatten()
    at = slice(None) if way == 2 else random.integers(flat.size)
    if flat.dtype.kind == "f":
        flat[at] = pick([np.nan, np.inf, -np.inf, -1, 0, 1e-45, 1e30, -1e30, 2.5], random)
    else:
        ends = np.iinfo(flat.dtype)
        near = int(flat[at].max()) + pick([-64, -1, 1, 2, 64], random)
        value = pick([near, near, near, 0, -1, ends.min, ends.max, ends.max // 2], random)
        flat[at] = min(max(value, ends.min), ends.max)
    return flat.view(array.dtype).reshape(array.shape)


def mutants(data, seed=0):
    """Yield files that differ from `data` in the document, an array or the arrays' listing."""
    first, header, rest = data[:-32].split(b"\n", 2)
    _, *kind, version = first.decode().split()
    stored, random = FileKind(" ".join(kind), int(version)), np.random.default_rng(seed)
    document, arrays = stored.loads(data, "the original", lambda *parts: parts)
    for _ in range(CASES):
        way, name = random.random(), pick(list(arrays), random)
        if way < 0.35:
            yield stored.dumps(mutate_json(document, random), arrays)
        elif way < 0.9:
            with np.errstate(all="ignore"):
                changed = mutate_array(arrays[name], random)
            yield stored.dumps(document, {**arrays, name: changed})
        else:
            listing = mutate_json(json.loads(header)["arrays"], random)
            head = b"%s\n%s\n" % (
                first,
                json.dumps({"document": document, "arrays": listing}).encode(),
            )
            body = head + bytes(-len(head) % 64) + rest[-(len(first) + len(header) + 2) % 64 :]
            yield body + hashlib.sha256(body).digest()


def loadable(path, load, rewrite=bytes):
    """Yield what `load` accepts of the file's mutants, which must be some and not all."""
    accepted = 0
    for data in mutants(path.read_bytes()):
        path.write_bytes(rewrite(data))
        try:
            loaded = load(path)
        except tm.DataError as error:
            assert str(path) in str(error)
        else:
            accepted += 1
            yield loaded
    assert 0.05 < accepted / CASES < 0.7


@pytest.mark.parametrize("kind", ["binary", "multiclass", "targets-vector"])
def test_model_files(kind, tmp_path):
    history = {"valid": {"loss": [0.5, float("inf")]}}
    original = random_model(kind, numeric=2, categorical=2, rounds=2, leaves=6, history=history)
    original.save(tmp_path / "model")
    rows = edge_rows(original, 20)
    for model in loadable(tmp_path / "model", tm.load):
        assert model.fingerprint in str(model)
        with suppress(tm.DataError):  # The features may now be of another kind.
            assert np.isfinite(model.predict(rows)).all()
        assert tm.to_treelite(model).num_tree == model.forest.trees
        assert tm.to_lightgbm(model).count("\nTree=") == model.forest.trees * model.forest.width


@pytest.mark.parametrize("objective", ["regression", "multiclass", "lambdarank"])
def test_saved_bins(objective, tmp_path):
    rows = table(objective, 200, categories=(3, 20), columns=9)
    rows = rows.but(weight=np.ones(200), offset=None if objective == "multiclass" else rows.y / 9)
    binned(rows, rows[:60], max_bin=40).save(tmp_path / "bins")
    train = tm.Train(objective=objective, num_iterations=2, min_data_in_leaf=2, num_leaves=8)
    for data in loadable(tmp_path / "bins", lambda path: BinnedDataset.load(path, "cpu")):
        with suppress(tm.DataError, tm.ConfigError):  # The labels may no longer suit.
            train.run(data).validate()


def test_a_sparse_matrix_s_model(tmp_path):
    x = sparse.random_array((200, 6), density=0.3, rng=0, format="csr").ceil()
    read = tm.Read(x, label=x.sum(axis=1), categorical=[1, 4])
    train = tm.Train(num_iterations=2, num_leaves=6, min_data_in_leaf=2)
    tm.Pipeline(read, tm.Bin(), train).run(device="cpu").save(tmp_path / "model")
    for model in loadable(tmp_path / "model", tm.load):
        with suppress(tm.DataError):  # The features may now be of another kind.
            assert np.isfinite(model.predict(x)).all()
        assert tm.to_lightgbm(model).count("\nTree=") == model.forest.trees


def with_bins_mapped(data):
    """Return the same file as it would be written if its bins were large."""
    with suppress(tm.DataError):
        document, arrays = BINS_FILE.loads(data, "the mutant", lambda *parts: parts)
        mapped = [name for name in arrays if str(name).endswith(".bins")]
        BINS_FILE.write(file := io.BytesIO(), document, arrays, mapped)
        return file.getvalue()
    return data


def test_mapped_bins(tmp_path):
    rows = table("regression", 200, categories=(3, 20), columns=9)
    binned(rows, rows[:60], max_bin=40).save(path := tmp_path / "bins")
    train, mapped = tm.Train(num_iterations=2, min_data_in_leaf=2, num_leaves=8), 0
    for data in loadable(path, lambda at: BinnedDataset.load(at, "cpu"), with_bins_mapped):
        mapped += bool(data.train.bins.mapped)
        with suppress(tm.DataError, tm.ConfigError):  # Wrong codes are found only now.
            train.run(data).validate()
    assert mapped


class Kept:
    """Checkpoints that keep every state, and resume from a given one."""

    def __init__(self, start=None):
        self.start, self.states = start, []

    def load(self):
        return self.start

    def due(self):
        return True

    def save(self, state):
        self.states.append(state)


@pytest.mark.parametrize("outputs", [1, 3])
def test_checkpoints(outputs):
    rows = table(rows=200, outputs=outputs, categories=(4,))
    data, kept, refused = binned(rows, rows[:60]), Kept(), 0
    train = tm.Train(num_iterations=4, num_leaves=6, early_stopping_round=3)
    expected = train.run_in(tm.Context(checkpoints=kept), data).fingerprint
    for state in mutants(kept.states[1]):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = train.run_in(tm.Context(checkpoints=Kept(state)), data)
        model.validate()
        if any("starts afresh" in str(warning.message) for warning in caught):
            assert model.fingerprint == expected
            refused += 1
    assert 0.3 < refused / CASES < 0.95
