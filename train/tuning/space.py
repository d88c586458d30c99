"""The user's own ranges of settings, and Optuna's sampler over them."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from numbers import Real
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, StrictBool, model_validator

from treemill.errors import ConfigError

_LEAST_LOG_SPAN = 10
_RANDOM_TRIALS = 4


class Range(BaseModel):
    """From `low` to `high`, or one of `choices`. A pair of numbers or a list stands for these."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    low: int | float | None = None
    high: int | float | None = None
    log: StrictBool | None = None
    """Whether to draw evenly in the logarithm. By default, if `high` is ten times `low` or more."""
    choices: tuple[Any, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, given: Any) -> Any:
        if not isinstance(given, list | tuple | range):
            return given
        if len(given) == 2 and all(isinstance(v, Real) and not isinstance(v, bool) for v in given):
            return {"low": given[0], "high": given[1]}
        return {"choices": tuple(given)}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.choices and (self.low, self.high, self.log) == (None, None, None):
            return self
        if self.choices or self.low is None or self.high is None or not self.low < self.high:
            raise ValueError("give [low, high] with low below high, or a list of choices")
        if self.log and self.low <= 0:
            raise ValueError("a range with log must lie above 0")
        return self

    @property
    def ends(self) -> tuple[Any, ...]:
        """The values which, if they are valid, show that all are."""
        return self.choices or (self.low, self.high)

    def nearest(self, value: Any) -> Any:
        """Return the allowed value that is most like `value`."""
        if value in self.choices:
            return value
        if self.low is not None and self.high is not None:
            return self.low if value is None else min(max(value, self.low), self.high)
        if all(isinstance(own, Real) for own in (value, *self.choices)):
            return min(self.choices, key=lambda own: abs(own - value))
        return self.choices[0]


def require_optuna() -> Any:
    """Import Optuna, or say how to get it."""
    try:
        return import_module("optuna")
    except ImportError as error:
        raise ConfigError(
            "Tune's space needs Optuna. Install treemill's 'optuna' extra."
        ) from error


class Sampler:
    """Proposes settings, by the losses of its earlier ones."""

    def __init__(self, space: Mapping[str, Range], whole: set[str], seed: int) -> None:
        """`whole` names the settings that take only whole numbers."""
        optuna = require_optuna()
        self._space, kinds = space, optuna.distributions
        self._asked: list[Any] = []
        self._distributions = {}
        for name, own in space.items():
            if own.low is None or own.high is None:
                self._distributions[name] = kinds.CategoricalDistribution(range(len(own.choices)))
                continue
            log = 0 < own.low * _LEAST_LOG_SPAN <= own.high if own.log is None else own.log
            kind = kinds.IntDistribution if name in whole else kinds.FloatDistribution
            self._distributions[name] = kind(own.low, own.high, log=log)
        sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=_RANDOM_TRIALS)
        with _quietly():
            self._study = optuna.create_study(sampler=sampler)

    def ask(self, count: int) -> list[dict[str, Any]]:
        """Return the settings of so many trials."""
        self._asked = [self._study.ask(self._distributions) for _ in range(count)]
        return [
            {name: self._value(name, drawn) for name, drawn in trial.params.items()}
            for trial in self._asked
        ]

    def tell(self, losses: list[float]) -> None:
        """Take the losses of the trials last asked for."""
        with _quietly():
            for trial, loss in zip(self._asked, losses, strict=True):
                self._study.tell(trial, loss)

    def _value(self, name: str, drawn: Any) -> Any:
        own = self._space[name]
        if own.choices:
            return own.choices[drawn]
        # Optuna's last digits vary with the processor, and would change the model.
        return own.nearest(float(f"{drawn:.4g}")) if isinstance(drawn, float) else drawn


@contextmanager
def _quietly() -> Iterator[None]:
    logger = logging.getLogger("optuna")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
