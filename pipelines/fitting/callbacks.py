"""LightGBM's three usual callbacks, for the estimators' `fit`. It takes LightGBM's own too."""

from dataclasses import dataclass
from typing import Any

from treemill.errors import ConfigError
from treemill.train.boosting.callbacks import Round


@dataclass(frozen=True)
class StoppingRequest:
    """Stands for `early_stopping_round` and `early_stopping_min_delta`."""

    stopping_rounds: int
    min_delta: float


@dataclass(frozen=True)
class MetricPrinter:
    """Prints the metrics after every `period` rounds."""

    period: int

    def __call__(self, ended: Round) -> None:
        if self.period > 0 and (ended.number + 1) % self.period == 0:
            sets = ended.metrics.items()
            values = [f"{name}'s {m}: {v:g}" for name, own in sets for m, v in own.items()]
            if values:
                print(f"[{ended.number + 1}]", *values, sep="\t")


@dataclass(frozen=True)
class HistoryRequest:
    """Stands for a dict that gets the model's history."""

    eval_result: dict[str, Any]


def early_stopping(
    stopping_rounds: int,
    first_metric_only: bool = True,
    verbose: bool = True,
    min_delta: float = 0.0,
) -> StoppingRequest:
    """Have an estimator's `fit` stop early. It always watches the first metric, in silence."""
    return StoppingRequest(stopping_rounds, min_delta)


def log_evaluation(period: int = 1, show_stdv: bool = True) -> MetricPrinter:
    """Return a callback, for `fit` or `Train`, that prints the metrics every `period` rounds."""
    return MetricPrinter(period)


def record_evaluation(eval_result: dict[str, Any]) -> HistoryRequest:
    """Have an estimator's `fit` put each validation set's metrics by round into `eval_result`."""
    return HistoryRequest(eval_result)


def read_callbacks(callbacks: Any) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the settings of `Train` that `fit`'s callbacks stand for, and the dicts to fill."""
    settings: dict[str, Any] = {}
    records = []
    for callback in callbacks or ():
        kind = type(callback).__module__
        is_theirs = getattr(callback, "__module__", kind).partition(".")[0] in (
            "lightgbm",
            "xgboost",
        )
        is_known = is_theirs or kind == __name__
        if is_known and hasattr(callback, "stopping_rounds"):
            settings["early_stopping_round"] = callback.stopping_rounds
            settings["early_stopping_min_delta"] = callback.min_delta
        elif is_known and hasattr(callback, "eval_result"):
            records.append(callback.eval_result)
        elif is_known and hasattr(callback, "period"):
            settings.setdefault("callbacks", []).append(MetricPrinter(callback.period))
        elif is_theirs:
            raise ConfigError(
                f"The callback {type(callback).__name__} works only in its own library. Use "
                "early_stopping, log_evaluation, record_evaluation or a function of a tm.Round."
            )
        else:
            settings.setdefault("callbacks", []).append(callback)
    return settings, records
