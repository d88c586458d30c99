"""The base of every stage, and the context that a stage runs in."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, dataclass_transform

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from treemill.cached import cached_property
from treemill.collective import Collective
from treemill.device import Device, DeviceName, check_device_name, check_threads, choose_device
from treemill.errors import ConfigError, suggestion

Advance = Callable[[int, str], None]
"""Takes how many more units are done, and a short status such as the latest metric."""


@contextmanager
def _no_progress(title: str, total: int | None) -> Iterator[Advance]:
    yield lambda done, status: None


class Checkpoints(Protocol):
    """Where a long stage keeps the state that it can resume from."""

    def load(self) -> bytes | None:
        """Return the latest state; every worker gets the same."""

    def due(self) -> bool:
        """Say whether it is time to save. Only rank 0's answer counts."""

    def save(self, state: bytes) -> None:
        """Keep `state`. Only rank 0 calls this."""


@dataclass(frozen=True, kw_only=True)
class Context:
    """What a stage may use besides its settings and its input."""

    requested_device: DeviceName = "auto"
    chosen_device: Device | None = None
    """What a pipeline, which says so itself, has made of the request."""
    threads: int | None = None
    collective: Collective = field(default_factory=Collective)
    progress: Callable[[str, int | None], AbstractContextManager[Advance]] = _no_progress
    checkpoints: Checkpoints | None = None
    definition: str = ""
    """The pipeline that the stage is part of, as YAML."""
    timings: Mapping[str, float] = field(default_factory=dict)
    """The seconds that the pipeline's earlier stages took, by name."""

    def __post_init__(self) -> None:
        check_device_name(self.requested_device)
        check_threads(self.threads)

    @cached_property
    def device(self) -> Device:
        """The device to work on, chosen on first use."""
        device = self.chosen_device or choose_device(self.requested_device)
        if self.requested_device == "auto" and not self.chosen_device:
            logging.getLogger("treemill").info("device 'auto' chose %s", device)
        return device


@dataclass_transform(field_specifiers=(Field,))  # Tells type checkers of positional settings.
class Stage(BaseModel):
    """An immutable, validated step of a pipeline.

    A subclass declares its settings as fields, sets `takes` and `gives`, and implements `apply`.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", arbitrary_types_allowed=True, use_attribute_docstrings=True
    )

    takes: ClassVar[type | tuple[type, ...]] = type(None)
    gives: ClassVar[type] = type(None)
    positional: ClassVar[int] = 1
    """How many of the leading fields may be given without their names."""
    advice: ClassVar[Mapping[str, str]] = {}
    """What to tell someone who gives a setting that other libraries have, by its name."""

    def __init__(self, /, *arguments: Any, **settings: Any) -> None:
        stage, fields = type(self).__name__, list(type(self).model_fields)
        leading = dict(zip(fields[: self.positional], arguments, strict=False))
        if len(leading) < len(arguments):
            raise ConfigError(
                f"{stage} takes {len(leading)} setting(s) by position; name the rest."
            )
        if twice := leading.keys() & settings.keys():
            raise ConfigError(f"{stage} got {twice.pop()!r} both by position and by name.")
        try:
            super().__init__(**leading, **settings)
        except ValidationError as error:
            raise SettingError(type(self), error) from None

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        # A stage defined in a function would take all its locals along to a cluster's workers.
        if cls.__pydantic_complete__:
            cls.__pydantic_parent_namespace__ = None

    def apply(self, value: Any, context: Context) -> Any:
        """Do the stage's work on `value`, an instance of `takes`."""
        raise NotImplementedError(f"{type(self).__name__} must implement apply(value, context).")

    def run(
        self, value: Any = None, *, device: DeviceName = "auto", threads: int | None = None
    ) -> Any:
        """Run this stage alone."""
        return self.run_in(Context(requested_device=device, threads=threads), value)

    def run_in(self, context: Context, value: Any) -> Any:
        """Check the type of `value`, then apply the stage."""
        if not isinstance(value, self.takes):
            raise ConfigError(
                f"{type(self).__name__} takes {describe_types(self.takes)}, "
                f"but was given {describe_types(type(value))}."
            )
        return self.apply(value, context)


class SettingError(ConfigError):
    """A stage's settings failed validation; `setting` names the first at fault, if one is."""

    def __init__(self, stage: type[Stage], error: ValidationError) -> None:
        problems: dict[str, str] = {}
        for problem in error.errors():
            name = str(problem["loc"][0]) if problem["loc"] else ""
            reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
            if problem["type"] == "extra_forbidden":
                advice = stage.advice.get(name)
                hint = f" {advice}" if advice else suggestion(name, stage.model_fields)
                text = f"there is no setting {name!r}.{hint}"
            elif problem["type"] == "missing":
                text = f"{name} is required."
            else:
                text = f"{name} is {problem['input']!r:.80}: {reason}." if name else f"{reason}."
            problems.setdefault(name, text)
        super().__init__(f"{stage.__name__}: {' '.join(problems.values())}")
        self.setting = next(iter(problems))

    def __reduce__(self) -> tuple[Any, ...]:
        return ConfigError, self.args


def describe_types(types: type | tuple[type, ...]) -> str:
    """Name what a stage takes or gives, for a message."""
    options = types if isinstance(types, tuple) else (types,)
    return " or ".join("nothing" if t is type(None) else f"a {t.__name__}" for t in options)
