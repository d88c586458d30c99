"""scikit-learn estimators: `Read`, `Bin` and `Train` behind `fit`. This imports scikit-learn."""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import Parameter, Signature
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from treemill.device import CUDA, Array, device_of, to_host
from treemill.errors import ConfigError, DataError, TreemillError
from treemill.ingest import Bin, Read
from treemill.pickling import PickledByExportedName
from treemill.stage import Stage
from treemill.train.model.model import Model
from treemill.train.stage import Train
from treemill.train.tune import Tune

_BIN_SETTINGS = ("max_bin", "max_categories")
_DEFAULTS: dict[str, Any] = {
    **{name: field.default for name, field in Train.model_fields.items()},
    **{name: Bin.model_fields[name].default for name in _BIN_SETTINGS},
    "objective": None,
    "categorical": None,
    "validation_fraction": None,
    "device": "auto",
    "threads": None,
}


_TUNED_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(name for name in Tune.model_fields if name not in ("callbacks", "init_model")),
    **{name: value for name, value in _DEFAULTS.items() if name not in Train.model_fields},
}
"""None leaves a setting to `Tune`."""


def _signature(defaults: dict[str, Any]) -> Signature:
    """scikit-learn, and help(), learn an estimator's parameters from this."""
    keywords = (Parameter(name, Parameter.KEYWORD_ONLY, default=v) for name, v in defaults.items())
    return Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *keywords])


class EstimatorError(TreemillError, ValueError):
    """Wrong settings or data, as the `ValueError` that scikit-learn expects."""


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except (ConfigError, DataError) as error:
        advice = " An estimator has no exclude: drop the column from X."
        raise EstimatorError(str(error) + advice * ("exclude=" in str(error))) from error


class _Estimator(PickledByExportedName, BaseEstimator):  # type: ignore[misc]
    model_: Model
    _by_name: bool
    _defaults: ClassVar[dict[str, Any]] = _DEFAULTS

    def __init__(self, **settings: Any) -> None:
        """Take the settings of `Train` and `Bin`, and `categorical` as for `Read`.

        `validation_fraction` holds out rows for metrics and early stopping. `device` and `threads`
        are as for `Stage.run`.
        """
        if unknown := {name: settings[name] for name in settings if name not in _DEFAULTS}:
            Train(**unknown)  # It refuses them, and knows what other libraries' names mean here.
        for name, value in (_DEFAULTS | settings).items():
            setattr(self, name, value)

    __init__.__signature__ = _signature(_DEFAULTS)  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An estimator that an earlier release pickled lacks the settings added since.
        super().__setstate__(self._defaults | state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each feature's share of the total gain."""
        check_is_fitted(self)
        gains = np.array(list(self.model_.feature_importance().values()))
        return gains / gains.sum() if gains.any() else gains

    def _features(self, X: Any, *, reset: bool = False) -> Any:
        """Leave frames and GPU arrays as they are, and let scikit-learn check the rest."""
        is_frame = hasattr(X, "columns") and (reset or self._by_name)
        if reset:
            self._by_name = is_frame
        return validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=is_frame or device_of(X) == CUDA,
            accept_sparse=("csr", "csc"),
            ensure_all_finite=False,
        )

    def _labels(self, y: Any, *, flat: bool = False) -> NDArray[Any]:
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

    def _fit(self, objective: Any, train: dict[str, Any], valid: dict[str, Any]) -> Self:
        """`train` and `valid` hold the source, label, weight and query of a `Read`."""
        held_out = self.validation_fraction
        with _as_value_errors():
            given = [name for name in _BIN_SETTINGS if getattr(self, name) != _DEFAULTS[name]]
            binning, stage = self._stages(objective, {name: getattr(self, name) for name in given})
            source = self._features(train.pop("source"), reset=True)
            if any(value is not None for value in valid.values()):
                if held_out is not None or valid["source"] is None or valid["label"] is None:
                    raise ConfigError("Give both X_val and y_val, or else validation_fraction.")
                valid["label"] = self._labels(valid["label"])
                held_out = Read(source=self._features(valid.pop("source")), **_per_row(valid))
            read = Read(
                source=source, **_per_row(train), categorical=self.categorical, valid=held_out
            )
            value = None
            for step in (read, binning, stage):
                value = step.run(value, device=self.device, threads=self.threads)
        assert isinstance(value, Model)
        self.model_ = value
        return self

    def _stages(self, objective: Any, binning: dict[str, Any]) -> tuple[Bin, Stage]:
        settings = {name: getattr(self, name) for name in Train.model_fields}
        stage = Train(**settings | {"objective": objective})
        whole = bool(stage.category_statistics)
        return Bin(like=self.init_model, all_categories=whole, **binning), stage

    def _predict(self, X: Any, *, raw: bool = False) -> Array:
        check_is_fitted(self, "model_")
        with _as_value_errors():
            return self.model_.predict(self._features(X), raw=raw, threads=self.threads)


def _per_row(columns: dict[str, Any]) -> dict[str, Any]:
    """Return the given ones as arrays, since `Read` takes a list for a list of names."""
    given = {name: values for name, values in columns.items() if values is not None}
    return {
        name: v if device_of(v) == CUDA or isinstance(v, pa.Array) else np.asarray(v)
        for name, v in given.items()
    }


class TreemillRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Boosted trees for one or several targets. `model_` is the `Model`, ready for `Export`."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train, by default with the objective 'regression'."""
        train = {"source": X, "label": self._labels(y), "weight": sample_weight}
        valid = {"source": X_val, "label": y_val, "weight": sample_weight_val}
        return self._fit(self.objective or "regression", train, valid)

    def predict(self, X: Any) -> Array:
        """Return (n,) predictions, or (n, K) for several targets, widened to float64."""
        return self._predict(X).astype(np.float64)


class TreemillClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Boosted trees for classes, or for several 0/1 labels. `model_` is the `Model`."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train, by default with 'binary' or 'multiclass' as the labels require."""
        if self.objective not in (None, "binary", "multiclass"):
            raise EstimatorError(
                f"objective is {self.objective!r}, which gives no probabilities; leave it out, or "
                "use the Train stage."
            )
        labels = self._labels(y, flat=True)
        check_classification_targets(labels)
        values = np.unique(labels)
        if len(values) < 2:
            raise EstimatorError(f"y holds one class, {values[0]}; give rows of at least two.")
        many = labels.ndim == 1 and len(values) > 2
        # As categories, labels are known to be classes, which no fraction may take from training.
        is_numbers = labels.ndim == 1 and labels.dtype.kind in "iuf" and self.validation_fraction
        label = pa.array(labels).dictionary_encode() if is_numbers else labels
        train = {"source": X, "label": label, "weight": sample_weight}
        valid = {"source": X_val, "label": y_val, "weight": sample_weight_val}
        self._fit(self.objective or ("multiclass" if many else "binary"), train, valid)
        self._label_type = labels.dtype
        classes = self.model_.classes
        self.classes_ = np.array(classes, labels.dtype) if classes else np.arange(labels.shape[1])
        return self

    def decision_function(self, X: Any) -> Array:
        """Return raw scores: (n,) for two classes, otherwise (n, K)."""
        scores = self._predict(X, raw=True)
        two_scores = self.model_.outputs == 2 and self.model_.classes
        with device_of(scores).current():
            return scores[:, 1] - scores[:, 0] if two_scores else scores

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class, or of each label, as (n, K)."""
        chances = self._predict(X)
        if chances.ndim == 2:
            return chances
        with (device := device_of(chances)).current():
            return device.xp.stack([1 - chances, chances], axis=1)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the likeliest class, or 0 or 1 for each label, on the host."""
        scores = to_host(self.decision_function(X))
        if self.model_.classes is None:
            return (scores > 0).astype(self._label_type)
        return self.classes_.take(scores.argmax(axis=1) if scores.ndim == 2 else scores > 0)


class TreemillRanker(_Estimator):
    """Boosted trees that order the rows of each query. `model_` is the `Model`."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        query: Any,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        query_val: Any = None,
    ) -> Self:
        """Train, by default with 'lambdarank'. `query` holds each row's query id, in any order."""
        labels = self._labels(y, flat=True)
        train = {"source": X, "label": labels, "weight": sample_weight, "query": query}
        valid = {"source": X_val, "label": y_val, "weight": sample_weight_val, "query": query_val}
        return self._fit(self.objective or "lambdarank", train, valid)

    def predict(self, X: Any) -> Array:
        """Return scores, of which the highest in a query ranks first."""
        return self._predict(X)


class _Tuned(_Estimator):
    _defaults: ClassVar[dict[str, Any]] = _TUNED_DEFAULTS

    def __init__(self, **settings: Any) -> None:
        """Take the settings of `Tune` in place of `Train`'s. Those left at None are searched."""
        if unknown := {name: settings[name] for name in settings if name not in _TUNED_DEFAULTS}:
            Tune(**unknown)  # It refuses them.
        for name, value in (_TUNED_DEFAULTS | settings).items():
            setattr(self, name, value)

    __init__.__signature__ = _signature(_TUNED_DEFAULTS)  # type: ignore[attr-defined]

    def _stages(self, objective: Any, binning: dict[str, Any]) -> tuple[Bin, Stage]:
        settings = {name: getattr(self, name, None) for name in Tune.model_fields}
        given = {name: value for name, value in settings.items() if value is not None}
        return Bin(all_categories=True, **binning), Tune(**given | {"objective": objective})


class TreemillTunedRegressor(_Tuned, TreemillRegressor):
    """`TreemillRegressor` with `Tune` in place of `Train`. `model_.trials` lists the trials."""


class TreemillTunedClassifier(_Tuned, TreemillClassifier):
    """`TreemillClassifier` with `Tune` in place of `Train`. `model_.trials` lists the trials."""


class TreemillTunedRanker(_Tuned, TreemillRanker):
    """`TreemillRanker` with `Tune` in place of `Train`. `model_.trials` lists the trials."""
