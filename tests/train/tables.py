"""Small tables for the learner's tests, binned directly so that any share of rows can be cut."""

from dataclasses import dataclass, field, replace

import numpy as np

import treemill as tm
from tests.ingest.engine import on_workers, pack, survey
from treemill.collective import Collective
from treemill.device import CPU, Device, to_host
from treemill.ingest.binning.binned import BinnedDataset
from treemill.ingest.binning.exclusive_features import merge_exclusive
from treemill.ingest.binning.rows import BinnedRows
from treemill.ingest.encoding.column_views import view_matrix
from treemill.ingest.schema import Feature, Schema
from treemill.train.boosting.gradients import Gradients
from treemill.train.boosting.problem import Problem
from treemill.train.model.engines import NativeEngine
from treemill.train.sets.labels import Labels
from treemill.train.sets.worker import Worker


@dataclass(frozen=True)
class Table:
    x: np.ndarray  # Categories are given as codes.
    y: np.ndarray
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None
    query: np.ndarray | None = None  # 0, 1, 2... in order.
    categories: dict = field(default_factory=dict)  # How many each categorical column has.

    def __getitem__(self, rows):
        arrays = {name: a[rows] for name, a in vars(self).items() if isinstance(a, np.ndarray)}
        return replace(self, **arrays)

    def but(self, **changes):
        return replace(self, **changes)

    @property
    def query_starts(self):
        return np.append(np.unique(self.query, return_index=True)[1], len(self.x))


def features(rng, rows, columns=5, missing=0.1):
    """Column 1 has missing values, 2 few values, and 3 is mostly zero."""
    x = rng.standard_normal((rows, columns)).astype(np.float32)
    x[:, 2::5] = np.rint(x[:, 2::5])
    x[:, 3::5] *= rng.random(x[:, 3::5].shape) < 0.15
    x[:, 1::5] = np.where(rng.random(x[:, 1::5].shape) < missing, np.nan, x[:, 1::5])
    return x


def table(objective="regression", rows=600, *, outputs=1, categories=(), columns=5, seed=0):
    """Noisy labels that suit `objective`. The categorical columns come last."""
    rng = np.random.default_rng(seed)
    x = features(rng, rows, columns)
    filled = np.nan_to_num(x, nan=1.5)
    width = max(outputs, 3) if objective == "multiclass" else outputs
    signal = np.sin(filled) @ rng.standard_normal((columns, width)) / np.sqrt(columns) * 2
    signal += (filled[:, :1] > 0) * filled[:, -1:] * rng.standard_normal(width)
    for count in categories:
        codes = np.minimum(rng.random(rows) ** 1.5 * count, count - 1).astype(int)
        signal += rng.standard_normal((count, width))[codes]
        x = np.column_stack([x, np.where(rng.random(rows) < 0.03, np.nan, codes)])
    score, query = signal + 0.5 * rng.standard_normal(signal.shape), None
    if objective == "binary":
        score = score > 0.3
    elif objective == "multiclass":
        score = score.argmax(axis=1)[:, None]
        score[:width, 0] = np.arange(width)
    elif objective in ("poisson", "tweedie"):
        score = rng.poisson(np.exp(score / 2))
    elif objective == "gamma":
        score = np.exp(score / 2)
    elif objective == "cross_entropy":
        score = 1 / (1 + np.exp(-score))
    elif objective in ("cox", "aft"):
        time, last_seen = np.ceil(10 * np.exp(score[:, 0])), np.ceil(rng.exponential(30, rows))
        second = (
            time <= last_seen if objective == "cox" else np.where(time <= last_seen, time, np.inf)
        )
        score = np.column_stack([np.minimum(time, last_seen), second])
    elif objective == "lambdarank":
        score, query = np.floor(score + 0.7).clip(0, 4), np.cumsum(rng.random(rows) < 1 / 25)
        query -= query[0]
    y = score[:, 0] if score.shape[1] == 1 else score
    counts = dict(enumerate(categories, columns))
    return Table(x.astype(np.float32), y.astype(np.float32), query=query, categories=counts)


def binned(train, valid=None, *, device="cpu", max_bin=255, collective=None, shares=(1,)):
    """The collective's rank gets its part of `shares` of every set."""
    collective = collective or Collective()
    cuts = list(survey(view_matrix(train.x), max_bin)[0])
    described = [Feature(f"x{i}") for i in range(len(cuts))]
    for i, count in train.categories.items():
        cuts[i], described[i] = cuts[i][:0], Feature(f"x{i}", "category", tuple(range(count)))

    def share(whole):
        starts = np.arange(len(whole.x) + 1) if whole.query is None else whole.query_starts
        ends = np.cumsum([0, *shares]) * (len(starts) - 1) // sum(shares)
        first, last = ends[collective.rank : collective.rank + 2].tolist()
        own = whole[starts[first] : starts[last]]
        matrix = pack(view_matrix(own.x), tuple(cuts), "cpu", categories=train.categories)
        rows = BinnedRows(
            bins=merge_exclusive(matrix, collective),
            labels=_by_column(own.y),
            weights=None if own.weight is None else own.weight.astype(np.float32),
            offsets=None if own.offset is None else _by_column(own.offset),
            query_starts=None if own.query is None else own.query_starts,
            first_row=int(starts[first]),
            first_query=0 if own.query is None else first,
            total_rows=len(whole.x),
        )
        return rows if device == "cpu" else rows.on(Device(device))

    labels = ("y",) if train.y.ndim == 1 else tuple(f"y{k}" for k in range(train.y.shape[1]))
    valid = {"valid": valid} if isinstance(valid, Table) else valid or {}
    return BinnedDataset(
        schema=Schema(tuple(described), labels),
        cuts=tuple(cuts),
        train=share(train),
        valid={name: share(rows) for name, rows in valid.items()},
    )


def _by_column(values):
    return np.ascontiguousarray(np.atleast_2d(values.T), np.float32)


def fit(train, valid=None, *, device="cpu", max_bin=255, **settings):
    settings.setdefault("num_iterations", 5)
    return tm.Train(**settings).run(binned(train, valid, device=device, max_bin=max_bin))


def fit_on_workers(shares, train, valid=None, *, device="cpu", max_bin=255, **settings):
    """Every worker's model. `shares` are their relative numbers of rows."""
    settings.setdefault("num_iterations", 5)

    def work(collective):
        split = {"collective": collective, "shares": shares}
        data = binned(train, valid, device=device, max_bin=max_bin, **split)
        return tm.Train(**settings).run_in(tm.Context(collective=collective, threads=1), data)

    return on_workers(len(shares), work)


def raw_scores(model, x, rounds=None):
    """Shaped (rows,) or (rows, outputs), from the predictor and so not from training's scores."""
    engine = NativeEngine(model.forest, model.base_scores, x.shape[1], CPU)
    chosen = range(model.rounds if rounds is None else rounds)
    scores = engine.score(np.ascontiguousarray(x, np.float32), chosen).astype(np.float64)
    return scores[:, 0] if model.outputs == 1 else scores


def scored(rows, scores, device="cpu", **settings):
    """The problem, and its view of `rows` at the given scores, for tests that grow no tree."""
    data, train = binned(rows, device=device, max_bin=2), tm.Train(**settings)
    labels = Labels(None, data.train, data.schema, Worker(Device(device), Collective()))
    problem = Problem.pose(train, labels)
    view = problem.scored(labels)
    view.scores[...] = Device(device).put(_by_column(scores))
    return problem, view


def gradients_at(rows, scores, device="cpu", **settings):
    """The gradients and the hessians, each shaped as `scores`."""
    gradients = Gradients(*scored(rows, scores, device, **settings))
    gradients.fill(0)
    gradient, hessian = gradients.values.gradient, gradients.values.hessian
    pair = to_host(gradient), np.ones(gradient.shape) if hessian is None else to_host(hessian)
    return np.array([part.T.reshape(scores.shape) for part in pair])
