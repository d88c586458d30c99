"""What `fit` is given: labels, weights, validation sets, and the options that LightGBM's has."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_array, column_or_1d

from treemill.device import CUDA, device_of, to_host
from treemill.errors import ConfigError, DataError, TreemillError
from treemill.ingest.sources.in_memory import DenseSource, SparseSource
from treemill.train.model.model import load

RowSet = dict[str, Any]
"""The source, label, weight, query and offset of a `Read`."""


class EstimatorError(TreemillError, ValueError):
    """Wrong settings or data, as the `ValueError` that scikit-learn expects."""


@contextmanager
def as_value_errors() -> Iterator[None]:
    """Turn our errors into an `EstimatorError`."""
    try:
        yield
    except (ConfigError, DataError) as error:
        advice = " An estimator has no exclude: drop the column from X."
        raise EstimatorError(str(error) + advice * ("exclude=" in str(error))) from error


def host_labels(y: Any, *, flat: bool = False) -> NDArray[Any]:
    """Return `y` on the host. With `flat`, a lone column is worth scikit-learn's warning."""
    if y is None:
        raise EstimatorError("fit requires y to be passed, but the target y is None.")
    y = to_host(y) if device_of(y) == CUDA else y
    labels: NDArray[Any] = check_array(
        y, dtype=None, ensure_2d=False, ensure_all_finite="allow-nan", input_name="y"
    )
    if labels.dtype == object and not isinstance(labels.flat[0], str):
        labels = np.array(labels.tolist())
    if labels.shape[1:] == (1,):
        labels = column_or_1d(labels, warn=flat)
    return labels


def per_row(columns: RowSet) -> RowSet:
    """Return the given ones as arrays, since `Read` takes a list for a list of names."""
    given = {name: v for name, v in columns.items() if v is not None and name != "source"}
    return {
        name: v if device_of(v) == CUDA or isinstance(v, pa.Array) else np.asarray(v)
        for name, v in given.items()
    }


def class_weighted(class_weight: Any, labels: NDArray[Any], weight: Any) -> Any:
    """Return the rows' weights times those of their classes."""
    if class_weight is None:
        return weight
    by_class = compute_sample_weight(class_weight, labels)
    if weight is not None and np.shape(weight) != by_class.shape:
        raise EstimatorError(f"sample_weight must have one value for each of {len(labels)} rows.")
    return by_class if weight is None else by_class * to_host(weight)


def evening_weights(labels: NDArray[Any]) -> dict[Any, float]:
    """Return the class weights of `is_unbalance`: the rarer class weighs as much as the other."""
    classes, counts = np.unique(labels, return_counts=True)
    if labels.ndim != 1 or len(classes) != 2:
        raise EstimatorError("is_unbalance is for two classes; use class_weight='balanced'.")
    return dict(zip(classes.tolist(), (counts.max() / counts).tolist(), strict=True))


def query_ids(sizes: Any, rows: int) -> NDArray[np.int64]:
    """Return each row's query, given the sizes of queries whose rows are together."""
    counts = np.asarray(sizes)
    if counts.ndim != 1 or (counts < 0).any() or (counts % 1).any() or counts.sum() != rows:
        raise EstimatorError(
            f"A group lists the sizes of its queries, which must add up to its {rows} rows. For "
            "an id in each row, use query."
        )
    return np.repeat(np.arange(len(counts)), counts.astype(np.int64))


def _are_same_rows(one: Any, other: Any) -> bool:
    """Say whether a matrix or a frame is another, or a copy of it."""
    if one is other:
        return True
    if type(one) is not type(other) or getattr(one, "shape", 0) != getattr(other, "shape", 1):
        return False
    if isinstance(one, np.ndarray):
        return bool(((one == other) | ((one != one) & (other != other))).all())
    return hasattr(one, "equals") and bool(one.equals(other))


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The options of `fit` that have LightGBM's names and meanings."""

    eval_set: Any = None
    eval_X: Any = None
    eval_y: Any = None
    eval_names: Any = None
    eval_sample_weight: Any = None
    eval_group: Any = None
    eval_metric: Any = None
    eval_at: Any = None
    feature_name: Any = "auto"
    categorical_feature: Any = "auto"
    init_model: Any = None
    callbacks: Any = None
    early_stopping_rounds: Any = None
    verbose: Any = None

    @classmethod
    def of(cls, options: dict[str, Any]) -> "FitOptions":
        """Take `fit`'s keywords, refusing others."""
        if unknown := options.keys() - cls.__dataclass_fields__.keys():
            raise TypeError(
                f"fit has no option {min(unknown)!r}. Besides its own it takes "
                f"{', '.join(cls.__dataclass_fields__)}; the stages can do more."
            )
        return cls(**options)

    def named(self, rows: Any) -> Any:
        """Return a matrix with its columns called `feature_name`. A frame must have those names."""
        if self.feature_name is None or isinstance(self.feature_name, str):
            if self.feature_name not in (None, "auto"):
                raise ConfigError("feature_name must be a list of names, or 'auto'.")
            return rows
        names = list(map(str, self.feature_name))
        if hasattr(rows, "columns"):
            if names != list(map(str, getattr(rows, "column_names", rows.columns))):
                raise ConfigError("feature_name differs from X's columns; rename those instead.")
            return rows
        if not len(set(names)) == len(names) == rows.shape[1]:
            raise ConfigError(f"feature_name needs {rows.shape[1]} names, all different.")
        return SparseSource(rows, names) if hasattr(rows, "tocsr") else DenseSource(rows, names)

    def initial_model(self) -> Any:
        """Return `init_model` as `Train` takes it, if it is an estimator or a booster."""
        booster = getattr(self.init_model, "booster_", self.init_model)
        if not hasattr(booster, "model_to_string"):
            return getattr(booster, "model_", booster)
        with TemporaryDirectory() as folder:
            booster.save_model(file := Path(folder, "init_model.txt"))
            return load(file)

    def validation_sets(self, training: Any) -> dict[str, RowSet]:
        """Return the sets by name, led by the last that is not `training`: stopping watches it."""
        pairs = self._pairs()
        is_trained = [_are_same_rows(x, training) for x, _ in pairs]
        extras = {
            "eval_names": self.eval_names,
            "eval_sample_weight": self.eval_sample_weight,
            "eval_group": self.eval_group,
        }
        for name, values in extras.items():
            if values is not None and len(values) != len(pairs):
                raise ConfigError(f"{name} needs one entry for each of {len(pairs)} eval_set.")
        names, weights, groups = ([None] * len(pairs) if v is None else v for v in extras.values())
        sets = {}
        for number in sorted(reversed(range(len(pairs))), key=is_trained.__getitem__):
            x, y = pairs[number]
            labels, sizes = host_labels(y), groups[number]
            query = None if sizes is None else query_ids(sizes, len(labels))
            name = names[number] or ("training" if is_trained[number] else f"valid_{number}")
            sets[name] = {"source": x, "label": labels, "weight": weights[number], "query": query}
        return sets

    def _pairs(self) -> list[Any]:
        pairs = self.eval_set
        if self.eval_X is not None or self.eval_y is not None:
            both = [v if isinstance(v, tuple) else (v,) for v in (self.eval_X, self.eval_y)]
            if pairs is not None or self.eval_X is None or len(both[0]) != len(both[1]):
                raise ConfigError("Give an eval_y for each eval_X, or else eval_set.")
            pairs = list(zip(*both, strict=True))
        if isinstance(pairs, tuple) and pairs and not isinstance(pairs[0], tuple):
            pairs = [pairs]
        if not isinstance(pairs, list | tuple | None) or not all(
            isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs or ()
        ):
            raise ConfigError("eval_set must be a list of (X, y) pairs.")
        return list(pairs or ())
