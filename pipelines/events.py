"""What a running pipeline says about itself, whether it runs here or on workers."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias


@dataclass(frozen=True)
class Started:
    """The stages are about to run: once, and again after each loss of a worker."""

    device: str
    reason: str
    workers: int


@dataclass(frozen=True)
class StageStarted:
    """A stage has begun."""

    name: str


@dataclass(frozen=True)
class StageFinished:
    """A stage has run, or the cache has made it needless."""

    name: str
    seconds: float
    cached: bool
    results: dict[str, Any] = field(default_factory=dict)
    """Plain values for the run's record: a model's metrics, or the files written."""


@dataclass(frozen=True)
class Progress:
    """How far one task within a stage has come."""

    title: str
    done: int
    total: int | None
    status: str


@dataclass(frozen=True)
class Notice:
    """Something that the user should read."""

    text: str
    level: int = logging.INFO


@dataclass(frozen=True)
class Warned:
    """A stage has issued a `TreemillWarning`, which Python shows by itself."""

    text: str


@dataclass(frozen=True)
class Checkpointed:
    """The stage whose output has this key can resume from `state`."""

    key: str
    state: bytes


Event: TypeAlias = (
    Started | StageStarted | StageFinished | Progress | Notice | Warned | Checkpointed
)
Report: TypeAlias = Callable[[Event], None]
