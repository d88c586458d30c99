"""What a fitted estimator offers under LightGBM's names."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted, validate_data

from treemill.archive import replacing
from treemill.device import CUDA, Array, device_of
from treemill.errors import warn
from treemill.export.formats.lightgbm import to_lightgbm
from treemill.markup import first_few
from treemill.paths import FilePath
from treemill.pipelines.fitting.inputs import as_value_errors
from treemill.pipelines.fitting.parameters import Parameterised
from treemill.train.model.model import Model


class BoosterView:
    """The few members of `lightgbm.Booster` that scripts reach through an estimator."""

    def __init__(self, model: Model) -> None:
        self.model_, self.best_iteration = model, model.rounds

    def feature_name(self) -> list[str]:
        """Return the features' names."""
        return self.model_.schema.names

    def feature_importance(self, importance_type: Literal["split", "gain"] = "split") -> Any:
        """Return each feature's number of splits, or its total gain."""
        return np.array(list(self.model_.feature_importance(importance_type).values()))

    def predict(
        self, data: Any, *, raw_score: bool = False, num_iteration: int | None = None
    ) -> Array:
        """Return what `Model.predict` does."""
        return self.model_.predict(
            data, raw=raw_score, rounds=_rounds_within(self.model_, num_iteration)
        )

    def num_trees(self) -> int:
        """Return how many trees the model has."""
        return self.model_.forest.trees

    def save_model(self, filename: FilePath, num_iteration: int | None = None) -> None:
        """Write LightGBM's text, of all rounds or of the first."""
        model = self.model_.first_rounds(_rounds_within(self.model_, num_iteration))
        if recoded := _recoded_columns(model):
            warn(
                f"The file takes {first_few(recoded)} as treemill's codes, so LightGBM scores it "
                "rightly only on model_.encode(X), or on a frame in which every categorical "
                "column is a pandas category. To keep the model, use model_.save."
            )
        with replacing(filename) as file:
            file.write(to_lightgbm(model).encode())


def _recoded_columns(model: Model) -> list[str]:
    """Name the columns that LightGBM would take as they come, although the file holds others."""
    features = (f for f in model.schema.features if not f.is_text)
    coded = [f.name for f in features if f.categories != tuple(range(len(f.categories)))]
    return coded + [column.name for column in model.columns[len(model.cuts) :]]


def _rounds_within(model: Model, num_iteration: int | None) -> int:
    """Read `num_iteration` as LightGBM does: nothing, 0 and too many all mean every round."""
    is_all = num_iteration is None or num_iteration <= 0
    return model.rounds if is_all else min(num_iteration or 0, model.rounds)


class Fitted(Parameterised):
    """The predictions and the attributes that follow from `model_`."""

    model_: Model
    _by_name: bool

    def _model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    @property
    def feature_importances_(self) -> NDArray[Any]:
        """Each feature's share of the total gain, or else what `importance_type` names."""
        if kind := getattr(self, "importance_type", None):
            return np.asarray(self.booster_.feature_importance(kind))
        gains = np.array(list(self._model().feature_importance().values()))
        return gains / gains.sum() if gains.any() else gains

    @property
    def booster_(self) -> BoosterView:
        """The model, as far as it can stand in for LightGBM's."""
        return BoosterView(self._model())

    @property
    def best_iteration_(self) -> int:
        """The model's rounds, since early stopping cuts it at the best."""
        return self._model().rounds

    n_estimators_ = best_iteration_

    @property
    def evals_result_(self) -> dict[str, dict[str, list[float]]]:
        """Each validation set's metrics by round."""
        return self._model().history

    @property
    def best_score_(self) -> dict[str, dict[str, float]]:
        """Each validation set's metrics at the model's last round."""
        return self._model().metrics

    @property
    def feature_name_(self) -> list[str]:
        """The features' names."""
        return self._model().schema.names

    @property
    def objective_(self) -> str:
        """The objective's name."""
        return self._model().objective

    @property
    def n_features_(self) -> int:
        """How many features there are."""
        return len(self.feature_name_)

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

    def _predict(
        self,
        X: Any,
        *,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
    ) -> Array:
        """The options have LightGBM's names, and give its shapes."""
        model = self._model()
        with as_value_errors():
            rows, first = self._features(X), min(max(start_iteration, 0), model.rounds)
            rounds = first, min(first + _rounds_within(model, num_iteration), model.rounds)
            if pred_leaf:
                return model.leaf_indices(rows, rounds=rounds, threads=self._thread_cap())
            if pred_contrib:
                values: Array = model.explain(rows, rounds=rounds, threads=self._thread_cap())
                return values.reshape(values.shape[0], -1)
            return model.predict(rows, raw=raw_score, rounds=rounds, threads=self._thread_cap())


def asks_for_details(options: dict[str, Any]) -> bool:
    """Say whether `predict`'s options ask for something other than predictions."""
    return any(options.get(name) for name in ("raw_score", "pred_leaf", "pred_contrib"))
