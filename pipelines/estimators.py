"""scikit-learn estimators: `Read`, `Bin` and `Train` behind `fit`. This imports scikit-learn."""

from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets

from treemill.device import Array, device_of, to_host
from treemill.errors import ConfigError
from treemill.ingest import Bin, Read
from treemill.pickling import PickledByExportedName
from treemill.pipelines.fitting.callbacks import read_callbacks
from treemill.pipelines.fitting.fitted import Fitted, asks_for_details
from treemill.pipelines.fitting.inputs import (
    EstimatorError,
    FitOptions,
    RowSet,
    as_value_errors,
    class_weighted,
    evening_weights,
    host_labels,
    per_row,
    query_ids,
)
from treemill.pipelines.fitting.parameters import signature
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
    **dict.fromkeys(("n_estimators", "random_state", "n_jobs", "class_weight")),
}

_TUNED_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(name for name in Tune.model_fields if name not in ("callbacks", "init_model")),
    **{name: value for name, value in _DEFAULTS.items() if name not in Train.model_fields},
}
"""None leaves a setting to `Tune`."""


class _Estimator(PickledByExportedName, Fitted):
    _defaults: ClassVar[dict[str, Any]] = _DEFAULTS

    def __init__(self, **settings: Any) -> None:
        """Take the settings of `Train` and `Bin`, and `categorical` as for `Read`.

        `validation_fraction` holds out rows for metrics and early stopping. `device` and `threads`
        are as for `Stage.run`. LightGBM's names for all of these work too.
        """
        self._hold(settings, Train)

    __init__.__signature__ = signature(_DEFAULTS)  # type: ignore[attr-defined]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _fit(self, objective: Any, train: RowSet, valid: RowSet, extra: dict[str, Any]) -> Self:
        options, given = FitOptions.of(extra), self._given_binning()
        with as_value_errors():
            by_class = self.class_weight is not None or getattr(self, "is_unbalance", False)
            if by_class and not isinstance(self, ClassifierMixin):
                raise ConfigError("Class weights are for classifiers; give fit a sample_weight.")
            binning, stage = self._stages(self._stage_settings(objective, options), given)
            source = self._features(train["source"], reset=True)
            read = Read(
                source=options.named(source),
                **per_row(train),
                categorical=self._categorical(options),
                valid=self._held_out(valid, options.validation_sets(train["source"])),
            )
            value, device = None, "cuda" if self.device == "gpu" else self.device
            for step in (read, binning, stage):
                value = step.run(value, device=device, threads=self._thread_cap())
        assert isinstance(value, Model)
        self.model_ = value
        for record in read_callbacks(options.callbacks)[1]:
            record.clear()
            record.update(value.history)
        return self

    def _given_binning(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in _BIN_SETTINGS}
        return {name: value for name, value in values.items() if value != _DEFAULTS[name]}

    def _held_out(self, valid: RowSet, sets: dict[str, RowSet]) -> Any:
        """Return `Read`'s valid, given `X_val` and its columns, and the sets of `eval_set`."""
        has_own = any(value is not None for value in valid.values())
        is_partial = has_own and (valid["source"] is None or valid["label"] is None)
        if is_partial or has_own + bool(sets) + (self.validation_fraction is not None) > 1:
            raise ConfigError("Give both X_val and y_val, or else eval_set or validation_fraction.")
        if has_own:
            sets = {"valid": valid | {"label": host_labels(valid["label"])}}
        reads = {n: Read(self._features(own["source"]), **per_row(own)) for n, own in sets.items()}
        return reads or self.validation_fraction

    def _stages(self, settings: dict[str, Any], binning: dict[str, Any]) -> tuple[Bin, Stage]:
        stage = Train(**settings)
        whole = bool(stage.category_statistics)
        return Bin(like=stage.initial_model(), all_categories=whole, **binning), stage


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
        **options: Any,
    ) -> Self:
        """Train, by default with the objective 'regression'."""
        train = {"source": X, "label": host_labels(y), "weight": sample_weight}
        valid = {"source": X_val, "label": y_val, "weight": sample_weight_val}
        return self._fit(self._own_objective() or "regression", train, valid, options)

    def predict(self, X: Any, **options: Any) -> Array:
        """Return (n,) predictions, or (n, K) for several targets, widened to float64."""
        result = self._predict(X, **options)
        return result if options.get("pred_leaf") else result.astype(np.float64)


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
        **options: Any,
    ) -> Self:
        """Train, by default with 'binary' or 'multiclass' as the labels require."""
        if self._own_objective() not in (None, "binary", "multiclass"):
            raise EstimatorError(
                f"objective is {self.objective!r}, which gives no probabilities; leave it out, or "
                "use the Train stage."
            )
        if self.positive_class is not None:
            raise EstimatorError(
                "scikit-learn's scorers take the later class for positive, so leave positive_class "
                "out. Give class_weight in place of scale_pos_weight, or use the Train stage."
            )
        labels = host_labels(y, flat=True)
        check_classification_targets(labels)
        values = np.unique(labels)
        if len(values) < 2:
            raise EstimatorError(f"y holds one class, {values[0]}; give rows of at least two.")
        many = labels.ndim == 1 and len(values) > 2
        # As categories, labels are known to be classes, which no fraction may take from training.
        is_numbers = labels.ndim == 1 and labels.dtype.kind in "iuf" and self.validation_fraction
        label = pa.array(labels).dictionary_encode() if is_numbers else labels
        weight = class_weighted(self.class_weight, labels, sample_weight)
        if getattr(self, "is_unbalance", False):
            weight = class_weighted(evening_weights(labels), labels, weight)
        train = {"source": X, "label": label, "weight": weight}
        valid = {"source": X_val, "label": y_val, "weight": sample_weight_val}
        self._fit(
            self._own_objective() or ("multiclass" if many else "binary"), train, valid, options
        )
        self._label_type = labels.dtype
        classes = self.model_.classes
        self.classes_ = np.array(classes, labels.dtype) if classes else np.arange(labels.shape[1])
        return self

    @property
    def n_classes_(self) -> int:
        """How many classes, or labels, there are."""
        return len(self.classes_)

    def decision_function(self, X: Any, **options: Any) -> Array:
        """Return raw scores: (n,) for two classes, otherwise (n, K)."""
        scores = self._predict(X, **options | {"raw_score": True})
        two_scores = self.model_.outputs == 2 and self.model_.classes
        with device_of(scores).current():
            return scores[:, 1] - scores[:, 0] if two_scores else scores

    def predict_proba(self, X: Any, **options: Any) -> Array:
        """Return the probability of each class, or of each label, as (n, K)."""
        chances = self._predict(X, **options)
        if chances.ndim == 2 or asks_for_details(options):
            return chances
        with (device := device_of(chances)).current():
            return device.xp.stack([1 - chances, chances], axis=1)

    def predict(self, X: Any, **options: Any) -> NDArray[Any]:
        """Return the likeliest class, or 0 or 1 for each label, on the host."""
        if asks_for_details(options):
            details = self._predict(X, **options)
            return details if issparse(details) else to_host(details)
        scores = to_host(self.decision_function(X, **options))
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
        query: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        query_val: Any = None,
        group: Any = None,
        **options: Any,
    ) -> Self:
        """Train, by default with 'lambdarank'. `query` holds each row's query id, in any order.

        Or `group` holds the sizes of queries whose rows are together.
        """
        labels = host_labels(y, flat=True)
        if (query is None) == (group is None):
            raise EstimatorError("Give fit either query, an id for each row, or group, the sizes.")
        query = query_ids(group, len(labels)) if query is None else query
        train = {"source": X, "label": labels, "weight": sample_weight, "query": query}
        valid = {"source": X_val, "label": y_val, "weight": sample_weight_val, "query": query_val}
        return self._fit(self._own_objective() or "lambdarank", train, valid, options)

    def predict(self, X: Any, **options: Any) -> Array:
        """Return scores, of which the highest in a query ranks first."""
        return self._predict(X, **options)


class _Tuned(_Estimator):
    _defaults: ClassVar[dict[str, Any]] = _TUNED_DEFAULTS

    def __init__(self, **settings: Any) -> None:
        """Take the settings of `Tune` in place of `Train`'s. Those left at None are searched."""
        self._hold(settings, Tune)

    __init__.__signature__ = signature(_TUNED_DEFAULTS)  # type: ignore[attr-defined]

    def _stages(self, settings: dict[str, Any], binning: dict[str, Any]) -> tuple[Bin, Stage]:
        own = {name: getattr(self, name) for name in Tune.model_fields.keys() - Train.model_fields}
        given = {name: value for name, value in own.items() if value is not None}
        return Bin(all_categories=True, **binning), Tune(**settings, **given)


class TreemillTunedRegressor(_Tuned, TreemillRegressor):
    """`TreemillRegressor` with `Tune` in place of `Train`. `model_.trials` lists the trials."""


class TreemillTunedClassifier(_Tuned, TreemillClassifier):
    """`TreemillClassifier` with `Tune` in place of `Train`. `model_.trials` lists the trials."""


class TreemillTunedRanker(_Tuned, TreemillRanker):
    """`TreemillRanker` with `Tune` in place of `Train`. `model_.trials` lists the trials."""
