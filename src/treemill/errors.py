"""The errors and the warning that treemill raises. Each message names its cause and a remedy."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from pathlib import Path
from typing import Any


class TreemillError(Exception):
    """The base of every error that treemill raises on purpose."""


class ConfigError(TreemillError):
    """A stage's settings, or a pipeline's definition, are wrong."""


class DataError(TreemillError):
    """A source, a column or a stored file cannot be used."""


class DeviceError(TreemillError):
    """The device is absent, out of memory or failing."""


class ExportError(TreemillError):
    """A model cannot be written, or what was written scores differently."""


class ClusterError(TreemillError):
    """Workers are absent, keep dying, or cannot reach each other."""


class EvaluationError(TreemillError):
    """A model has failed the gate of `Evaluate`."""

    evaluation: Any = None
    """The model's `Evaluation`."""
    path: Path | None = None
    """The model's file."""


class TreemillWarning(UserWarning):
    """The work goes on, but the result may not be what was meant."""


_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def warn(message: str) -> None:
    """Issue a `TreemillWarning`, and tell the run that this thread is part of, if there is one."""
    warnings.warn(message, TreemillWarning, stacklevel=3)
    if listener := _listener.get():
        listener(message)


@contextmanager
def hearing_warnings(listener: Callable[[str], None]) -> Iterator[None]:
    """Pass `listener` this thread's calls of `warn`, even those that Python's filters hide."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def suggestion(name: str, choices: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the nearest choice, or nothing if none is near."""
    nearest = get_close_matches(name, list(choices), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
