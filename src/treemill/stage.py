"""The base of every stage, with the hooks through which pipelines learn about one."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_core import core_schema

from treemill.context import Context
from treemill.device import DeviceName
from treemill.errors import ConfigError, suggestion
from treemill.gpu_memory import Size
from treemill.paths import as_paths, file_stamps, rebased
from treemill.pickling import PickledByExportedName


@dataclass_transform(field_specifiers=(Field,))  # Tells type checkers of positional settings.
class Stage(PickledByExportedName, BaseModel):
    """An immutable, validated step of a pipeline.

    A subclass declares its settings as fields, sets `takes` and `gives`, and implements `apply`.
    The class variables and methods after those are hooks: pipelines know nothing else of a stage,
    so yours is treated as the built-in ones are. Each has a default.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    takes: ClassVar[type | tuple[type, ...]] = type(None)
    gives: ClassVar[type] = type(None)
    positional: ClassVar[int] = 1
    """How many of the leading fields may be given without their names."""
    keeps_input: ClassVar[bool] = False
    """Whether a next stage that cannot take this one's output gets its input instead."""
    is_like_branches: ClassVar[bool] = False
    """Whether its output is of the sort that a `Branch`'s lists gave it, as a blend is."""
    advice: ClassVar[Mapping[str, str]] = {}
    """What to tell someone who gives a setting that other libraries have, by its name."""
    code_version: ClassVar[str | None] = None
    """Stands for the class's code in cache keys; change it whenever `apply` gives other results.
    Without one, the output is cached only under a run's `cache_key`. It is not inherited."""
    path_settings: ClassVar[tuple[str, ...]] = ()
    """Settings whose text names files. A value of type `Path` counts without being listed."""
    name_settings: ClassVar[tuple[str, ...]] = ()
    """Settings in which a whole number in YAML, such as 20260131, is a file's or column's name."""
    function_settings: ClassVar[tuple[str, ...]] = ()
    """Settings in which YAML names a function by its import path."""
    per_row_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that may hold a value for each row of a source. A worker gets them whole."""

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

    @field_validator("*", mode="before")
    @classmethod
    def _without_numpy(cls, value: Any, info: ValidationInfo) -> Any:
        """Take NumPy's numbers, as grids and samplers of settings give them, for Python's."""
        takes_anything = cls.model_fields[str(info.field_name)].annotation is Any
        if isinstance(value, np.generic) or not takes_anything:
            return _plain(value)
        return value

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        # A stage defined in a function would take all its locals along to a cluster's workers.
        if cls.__pydantic_complete__:
            cls.__pydantic_parent_namespace__ = None

    def apply(self, value: Any, context: Context) -> Any:
        """Do the stage's work on `value`, an instance of `takes`."""
        raise NotImplementedError(f"{type(self).__name__} must implement apply(value, context).")

    def run(
        self,
        value: Any = None,
        *,
        device: DeviceName = "auto",
        threads: int | None = None,
        gpu_memory: Size | None = None,
    ) -> Any:
        """Run this stage alone."""
        context = Context(requested_device=device, threads=threads, gpu_memory=gpu_memory)
        return self.run_in(context, value)

    def run_in(self, context: Context, value: Any) -> Any:
        """Check the type of `value`, then apply the stage."""
        if not isinstance(value, self.takes):
            raise ConfigError(
                f"{type(self).__name__} takes {describe_types(self.takes)}, "
                f"but was given {describe_types(type(value))}."
            )
        with context.within_gpu_memory():
            return self.apply(value, context)

    def paths_by_setting(self) -> dict[str, Any]:
        """Return the settings that name local files, each with its path or list of paths."""
        return {
            name: value
            for name, value in self
            if isinstance(value, os.PathLike) or (name in self.path_settings and as_paths(value))
        }

    def relative_to(self, folder: Path) -> Self:
        """Return this stage with its relative paths starting at `folder`."""
        paths = self.paths_by_setting().items()
        return self.model_copy(update={name: rebased(value, folder) for name, value in paths})

    def cache_identity(self) -> object | None:
        """Return plain values that change with the files that this stage reads.

        They join the settings in the cache key. None says that a change could go unseen.
        """
        values = self.paths_by_setting().values()
        return [file_stamps(path) for value in values for path in as_paths(value) or ()]

    def replaced_folders(self) -> Mapping[str, Path]:
        """Return the folders that `apply` replaces as a whole, by setting.

        Such a stage is never skipped by the cache, and nothing may be written into them before it.
        """
        return {}

    def is_gate(self) -> bool:
        """Say whether it may reject its input, of which nothing may then be written before it."""
        return False

    def input_fault(self, given: type) -> str | None:
        """Say what, if anything, is wrong with an input of type `given`, which `takes` allows."""
        return None

    def origin_fault(self, origin: "Stage") -> str | None:
        """Likewise, given the stage that makes the input, whichever others hand it on."""
        return None

    def branches_fault(self, gives: Mapping[str, type]) -> str | None:
        """Likewise after a `Branch`, given the type that each of its lists gives."""
        return None

    def check_target(self) -> None:
        """Refuse, before the first stage runs, a place that this one could not write to."""

    def check_ahead(self, schema: Any, context: Context) -> Any:
        """Refuse, before the rows are binned, files that this stage will not be able to use.

        `schema` describes the coming model's columns, or is None if they are not known. Return it
        for the next stage. Every worker calls this. The checks end at the first stage whose own
        class does not define it, since that may be there to write the files that later ones read.
        """
        return schema

    def rehearse(self, dataset: Any, context: Context) -> Any:
        """For `treemill check`: raise those errors of `apply` that take no rows to find.

        `dataset` is the latest `Dataset` of the pipeline, or None if its columns are not known.
        Return the one that later stages should be checked against.
        """
        return None if isinstance(dataset, self.gives) else dataset

    def __setstate__(self, state: dict[Any, Any]) -> None:
        # A stage that an earlier release pickled lacks the settings added since.
        fields, held = type(self).model_fields.items(), state["__dict__"]
        added = {n: f.get_default(call_default_factory=True) for n, f in fields if n not in held}
        super().__setstate__(state | {"__dict__": held | added})


def _plain(value: Any) -> Any:
    if isinstance(value, np.bool_ | np.integer | np.floating | np.str_):
        return value.item()
    if type(value) is dict:
        return {_plain(key): _plain(item) for key, item in value.items()}
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


def one_of(names: Iterable[str]) -> GetPydanticSchema:
    """Return an annotation that limits a text setting to `names`, as a `Literal` of them would."""
    choices = list(names)
    return GetPydanticSchema(lambda *_: core_schema.literal_schema(choices))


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
        start = "\n  " if len(problems) > 1 else " "
        super().__init__(f"{stage.__name__}:{start}{start.join(problems.values())}")
        self.setting = next(iter(problems))

    def __reduce__(self) -> tuple[Any, ...]:
        return ConfigError, self.args


def describe_types(types: type | tuple[type, ...]) -> str:
    """Name what a stage takes or gives, for a message."""
    options = types if isinstance(types, tuple) else (types,)
    special = {type(None): "nothing", object: "anything"}
    return " or ".join(special.get(t, f"a {t.__name__}") for t in options)
