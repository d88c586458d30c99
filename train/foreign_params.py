"""Turning LightGBM's or XGBoost's parameters into the settings of `Train`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from treemill.errors import ConfigError, suggestion
from treemill.limits import MOST_LEAVES
from treemill.train.foreign_names import ADVICE, ALIASES
from treemill.train.objectives.custom import CustomObjective
from treemill.train.objectives.table import METRICS, OBJECTIVES, can_judge, metric_kind, our_name
from treemill.train.settings import TrainSettings, optional_settings

Library: TypeAlias = Literal["lightgbm", "xgboost"]

_ONLY_XGBOOST = {
    *("gamma", "min_split_loss", "tree_method", "booster", "grow_policy", "colsample_bylevel"),
    *("base_score", "quantile_alpha", "huber_slope", "num_parallel_tree", "enable_categorical"),
}
_LIKELY_XGBOOST = {"eta", "eval_metric", "alpha"}
_ONLY_LIGHTGBM = {
    *("num_leaves", "min_data_in_leaf", "min_child_samples", "feature_fraction"),
    *("bagging_fraction", "bagging_freq", "subsample_freq", "lambda_l1", "lambda_l2", "boosting"),
    *("boosting_type", "metric"),
}
_XGBOOST_DEFAULTS = {
    "learning_rate": 0.3,
    "max_depth": 6,
    "lambda_l2": 1.0,
    "min_data_in_leaf": 1,
    "min_sum_hessian_in_leaf": 1.0,
}
_WITHOUT_EFFECT = {
    *("verbose", "verbosity", "silent", "deterministic", "force_col_wise", "force_row_wise"),
    *("importance_type", "histogram_pool_size", "feature_pre_filter", "validate_parameters"),
    *("use_label_encoder", "metric_freq", "enable_categorical", "first_metric_only"),
    *("subsample_for_bin", "bin_construct_sample_cnt"),
}
"""They change nothing that a model of ours learns, whatever their values."""
_BOOSTING = ("boosting", "boosting_type", "boost", "booster")
_AS_WE_DO: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(_BOOSTING, ("gbdt", "gbrt", "gbtree")),
    **dict.fromkeys(("bagging_freq", "subsample_freq"), (0, 1)),
    **dict.fromkeys(("is_unbalance", "linear_tree", "zero_as_missing", "reg_sqrt"), (False,)),
    **dict.fromkeys(("colsample_bylevel", "num_parallel_tree", "sigmoid", "use_missing"), (1,)),
    "tree_method": ("auto", "hist"),
    "grow_policy": ("lossguide", "depthwise"),
    "sampling_method": ("uniform",),
    "task": ("train",),
    "max_bin": (255,),
    "missing": (np.nan,),
}
"""The values at which a parameter that we lack asks for what we do anyway."""
_NEAR_OBJECTIVES = {
    "reg:pseudohubererror": "'huber' is the nearest, and is used.",
    "rank:pairwise": "'lambdarank' is the nearest, and is used.",
    "binary:logitraw": "'binary' is used; predict with raw=True.",
    "multi:softmax": "'multiclass' is used, which predicts each class's probability.",
}
_NO_METRIC = ("None", "none", "na", "null", "custom")
_BY_CLASS = {"binary_logloss": "multi_logloss", "binary_error": "multi_error"}
_LISTS = ("monotone_constraints", "interaction_constraints", "eval_at", "label_gain")

KNOWN_NAMES = frozenset({*ADVICE, *_WITHOUT_EFFECT, *_AS_WE_DO})
"""The other libraries' parameters that we know of, whether or not we can honour them."""


@dataclass
class Translation:
    """Settings of `Train`, and what could not become one."""

    settings: dict[str, Any] = field(default_factory=dict)
    unmet: list[str] = field(default_factory=list)

    def warning(self, subject: str) -> str:
        """Return the message that lists what is unmet."""
        return "\n  ".join([f"{subject} cannot honour these parameters:", *self.unmet])

    def decline(self, name: str, value: Any, advice: str) -> None:
        """Take note of a parameter that is left out or changed."""
        self.unmet.append(f"{name}={value!r:.60}: {advice}")

    def take(self, params: Mapping[str, Any]) -> None:
        """Add parameters by our names or their aliases. Of two for one setting, ours wins."""
        ours = TrainSettings.model_fields
        if boosting := next((n for n in _BOOSTING if str(params.get(n)) == "goss"), None):
            params = {**params, boosting: None, "data_sample_strategy": "goss"}
        for name in sorted(params, key=lambda name: name not in ours):
            value, setting = params[name], ALIASES.get(name, name)
            if value is None or name in _WITHOUT_EFFECT:
                continue
            if setting not in ours:
                if not any(str(value) == str(v) or value == v for v in _AS_WE_DO.get(name, ())):
                    hint = suggestion(str(name), [*ours, *ALIASES])
                    self.decline(name, value, ADVICE.get(name, f"treemill lacks it.{hint}"))
            elif setting not in self.settings:
                self.settings[setting] = _parsed(setting, value)
            elif not np.array_equal(self.settings[setting], _parsed(setting, value)):
                self.decline(name, value, f"{setting} is {self.settings[setting]!r:.60} already.")
        if 0 in (params.get("bagging_freq"), params.get("subsample_freq")):
            self.settings.pop("bagging_fraction", None)

    def take_objective(self, objective: Any) -> Any:
        """Return our name for another library's objective, and anything else as it is."""
        if not isinstance(objective, str):
            return objective
        if advice := _NEAR_OBJECTIVES.get(objective):
            self.decline("objective", objective, advice)
        return our_name(objective, OBJECTIVES.values())

    def take_metrics(self, metrics: Any, objective: Any) -> list[Any]:
        """Return those of some metrics that we have for `objective`, by our names."""
        link = OBJECTIVES[objective].link if objective in OBJECTIVES else None
        kept = []
        for metric in metric_names(metrics, by_class=link == "softmax"):
            try:
                fits = (
                    callable(metric) or not link or can_judge(metric_kind(metric), objective, link)
                )
            except ValueError:
                fits = False
            if fits:
                kept.append(metric)
            else:
                self.decline("metric", metric, f"treemill has none such for {objective!r}.")
        return kept


def metric_names(metrics: Any, *, by_class: bool = False) -> list[Any]:
    """List one or several metrics by our names, where we have them. 'None' stands for none."""
    if isinstance(metrics, str):
        metrics = [name.strip() for name in metrics.split(",")]
    listed = sorted(metrics) if isinstance(metrics, set) else metrics
    listed = listed if isinstance(listed, list | tuple | np.ndarray) else [listed]
    names = [our_name(m, METRICS.values()) for m in listed if m not in _NO_METRIC]
    return list(dict.fromkeys(_BY_CLASS.get(m, m) if by_class else m for m in names))


def translate_params(params: Mapping[str, Any], library: Library | None) -> Translation:
    """Do as `Train.from_params` describes."""
    if not isinstance(params, Mapping):
        raise ConfigError(f"params is a {type(params).__name__}; give a dict of names and values.")
    if library not in (None, "lightgbm", "xgboost"):
        raise ConfigError(f"library is {library!r}; choose 'lightgbm' or 'xgboost'.")
    given = {name: value for name, value in params.items() if value is not None}
    is_xgboost = (library or _library_of(given)) == "xgboost"
    if is_xgboost:
        renamed = {"alpha": "reg_alpha" if "reg_alpha" not in given else "lambda_l1"}
        given = {renamed.get(name, name): value for name, value in given.items()}
    done = Translation()
    done.take(given)
    settings = done.settings
    if "objective" in settings:
        settings["objective"] = done.take_objective(settings["objective"])
    objective = settings.get("objective", "regression")
    if not callable(objective) and not (isinstance(objective, str) and objective in OBJECTIVES):
        return done  # Train refuses it, since any other would learn something else.
    if "metric" in settings:
        asked = settings.pop("metric")
        metrics = done.take_metrics(asked, objective)
        if metrics or not metric_names(asked):
            # XGBoost stops early by its last metric, and we by our first.
            settings["metric"] = metrics[-1:] + metrics[:-1] if is_xgboost else metrics
    if is_xgboost:
        _add_xgboost_defaults(done, objective, given.get("grow_policy", "depthwise"))
    _drop_unread(done, objective)
    return done


def _library_of(params: Mapping[str, Any]) -> Library:
    if isinstance(objective := params.get("objective"), str):
        return "xgboost" if ":" in objective else "lightgbm"
    if _ONLY_LIGHTGBM & params.keys():
        return "lightgbm"
    if (_ONLY_XGBOOST | _LIKELY_XGBOOST) & params.keys():
        return "xgboost"
    return "lightgbm"


def _parsed(setting: str, value: Any) -> Any:
    """Read the lists that both libraries take as text, and their negative seeds."""
    if setting == "seed" and isinstance(value, int | np.integer):
        return int(value) % 2**64
    if setting == "early_stopping_round" and isinstance(value, int):
        return max(value, 0)
    if setting not in _LISTS or not isinstance(value, str):
        return value
    try:
        items = json.loads(f"[{value.strip().removeprefix('(').removesuffix(')').rstrip(',')}]")
    except ValueError:
        raise ConfigError(f"{setting} is {value!r:.80}; give it as a list.") from None
    is_wrapped = value.strip().startswith("[[" if setting == "interaction_constraints" else "[")
    return (items[0] if is_wrapped else items) or None


def _add_xgboost_defaults(done: Translation, objective: Any, grow_policy: str) -> None:
    settings = done.settings
    if objective == "poisson" and "max_delta_step" in settings:
        settings.setdefault("poisson_max_delta_step", settings["max_delta_step"])
    settings.update(_XGBOOST_DEFAULTS | settings)
    depth, leaves = settings["max_depth"], settings.get("num_leaves")
    if not isinstance(depth, int | np.integer):
        return
    whole = min(2 ** min(int(depth), 31), MOST_LEAVES) if depth > 0 else MOST_LEAVES
    if not leaves:
        settings["num_leaves"] = whole
    elif grow_policy == "depthwise" and leaves != whole:
        done.decline("grow_policy", grow_policy, "Within max_leaves, the best leaf splits first.")


def _drop_unread(done: Translation, objective: Any) -> None:
    """Leave out the settings of other objectives and metrics, which `Train` would refuse."""
    settings = done.settings
    kind = CustomObjective if callable(objective) else OBJECTIVES[objective]
    metrics = settings.get("metric", [kind.loss.name] if kind.loss else [])
    read = {"objective", *kind.settings()}
    read.update(metric_kind(m).setting or "" for m in metrics if isinstance(m, str))
    for name in optional_settings().keys() - read:
        value = settings.pop(name, 1)
        if name == "scale_pos_weight" and value != 1:
            done.decline(name, value, "Only 'binary' uses it.")
    for name in ("top_rate", "other_rate") * (settings.get("data_sample_strategy") != "goss"):
        settings.pop(name, None)
    if "ndcg" not in metrics:
        settings.pop("eval_at", None)
