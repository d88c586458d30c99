"""The estimators' parameters: ours, and LightGBM's names for them."""

from collections.abc import Callable
from inspect import Parameter, Signature
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from treemill.errors import ConfigError, warn
from treemill.pipelines.fitting.callbacks import MetricPrinter, read_callbacks
from treemill.pipelines.fitting.inputs import FitOptions
from treemill.threads import default_threads
from treemill.train.foreign_params import KNOWN_NAMES, Translation, metric_names
from treemill.train.objectives.table import OBJECTIVES
from treemill.train.settings import TrainSettings

_THREAD_NAMES = ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads")
_READ_ELSEWHERE = (
    *_THREAD_NAMES,
    *("threads", "device", "max_bin", "max_categories"),
    *("class_weight", "is_unbalance", "categorical_feature"),
)
_TRANSLATED = KNOWN_NAMES.difference(_READ_ELSEWHERE, TrainSettings.model_fields)


def signature(defaults: dict[str, Any]) -> Signature:
    """scikit-learn, and help(), learn an estimator's parameters from this."""
    keywords = (Parameter(name, Parameter.KEYWORD_ONLY, default=v) for name, v in defaults.items())
    return Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *keywords])


class Parameterised(BaseEstimator):  # type: ignore[misc]
    """Holds its `_defaults`, and whichever of the other libraries' parameters it was given."""

    _defaults: ClassVar[dict[str, Any]]

    def _hold(self, settings: dict[str, Any], stage: Callable[..., object]) -> None:
        if unknown := settings.keys() - self._defaults.keys() - KNOWN_NAMES:
            stage(**{name: settings[name] for name in unknown})  # It refuses them, with advice.
        for name, value in (self._defaults | settings).items():
            setattr(self, name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An estimator that an earlier release pickled lacks the settings added since.
        super().__setstate__(self._defaults | state)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with those of other libraries that have been set."""
        foreign = {name: value for name, value in vars(self).items() if name in KNOWN_NAMES}
        return foreign | dict(super().get_params(deep))

    def set_params(self, **params: Any) -> Self:
        """Set parameters, by our names or by those of LightGBM and XGBoost."""
        for name in params.keys() & KNOWN_NAMES:
            setattr(self, name, params[name])
        super().set_params(**params)
        return self

    def _thread_cap(self) -> Any:
        """Return `threads`, or else what `n_jobs` means: -1 is every core, and -2 all but one."""
        counts = (getattr(self, name, None) for name in _THREAD_NAMES)
        jobs = next((count for count in counts if count is not None), None)
        if self.threads is not None or jobs in (None, 0, -1):
            return self.threads
        is_negative = isinstance(jobs, Integral) and int(jobs) < 0
        return max(default_threads() + 1 + jobs, 1) if is_negative else jobs

    def _categorical(self, options: FitOptions) -> Any:
        for listed in (options.categorical_feature, getattr(self, "categorical_feature", None)):
            if listed is not None and not (isinstance(listed, str) and listed == "auto"):
                return listed
        return self.categorical

    def _own_objective(self) -> Any:
        return Translation().take_objective(self.objective)

    def _stage_settings(self, objective: Any, options: FitOptions) -> dict[str, Any]:
        """Return the settings that differ from their defaults, and warn of what is not honoured."""
        given = {
            name: value
            for name, value in vars(self).items()
            if name in TrainSettings.model_fields
            and name not in _READ_ELSEWHERE
            and not _is_default(value, self._defaults.get(name))
        }
        foreign = {n: v for n, v in vars(self).items() if n in _TRANSLATED}
        if isinstance(state := foreign.get("random_state"), np.random.RandomState):
            foreign["random_state"] = state.randint(2**31)
        elif isinstance(state, np.random.Generator):
            foreign["random_state"] = state.integers(2**31)
        done = Translation(given | {"objective": objective})
        done.take_objective(self.objective)
        done.take(foreign)
        settings = done.settings
        if "metric" in settings:
            settings["metric"] = metric_names(settings["metric"])
        _add_options(done, options)
        if done.unmet:
            warn(done.warning(type(self).__name__))
        return settings


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (type(value) is type(default) and value == default)


def _add_options(done: Translation, options: FitOptions) -> None:
    """Let `fit`'s options take the place of the estimator's settings, or add to them."""
    settings, objective = done.settings, done.settings["objective"]
    if options.eval_metric is not None:
        asked = done.take_metrics(options.eval_metric, objective)
        if any(map(callable, asked)):
            raise ConfigError(
                "eval_metric takes names. Give the estimator your function as metric, with the "
                "arguments (scores, data)."
            )
        loss = OBJECTIVES[objective].loss if objective in OBJECTIVES else None
        own = settings.get("metric", [loss.name] if loss else [])
        settings["metric"] = list(dict.fromkeys([*asked, *own]))
    if options.init_model is not None:
        settings["init_model"] = options.initial_model()
    if options.eval_at is not None:
        settings["eval_at"] = options.eval_at
    if options.early_stopping_rounds is not None:
        settings["early_stopping_round"] = options.early_stopping_rounds
    asked_for, _ = read_callbacks(options.callbacks)
    more = asked_for.pop("callbacks", []) + [MetricPrinter(options.verbose)] * bool(options.verbose)
    if more:
        before = settings.get("callbacks", ())
        settings["callbacks"] = [*([before] if callable(before) else before), *more]
    settings.update(asked_for)
