"""Stages as YAML: to be read back, or only to be shown."""

from collections.abc import Callable, Sequence
from typing import Any

from treemill.errors import ConfigError
from treemill.pipelines.branch import Branch
from treemill.pipelines.catalog import name_of
from treemill.pipelines.definition.document import dump
from treemill.pipelines.definition.plain_settings import plain_settings
from treemill.stage import Stage


def to_yaml(stages: Sequence[Stage]) -> str:
    """Return the definition, or say which setting YAML cannot hold."""
    return dump({"stages": _entries(stages, _exact_entry)})


def outline(stages: Sequence[Stage]) -> str:
    """Return the definition for people to read, with a description of what YAML cannot hold."""

    def opaque(setting: str, value: Any) -> str:
        return name_of(value) or f"<{_describe(value)}>"

    def entry(stage: Stage) -> dict[str, Any]:
        name = name_of(type(stage)) or type(stage).__name__
        return {name: plain_settings(stage, opaque, defaults=False)}

    return dump({"stages": _entries(stages, entry)})


def _entries(stages: Sequence[Stage], entry: Callable[[Stage], dict[str, Any]]) -> list[Any]:
    return [
        {"branch": {name: _entries(own, entry) for name, own in stage.branches.items()}}
        if isinstance(stage, Branch)
        else entry(stage)
        for stage in stages
    ]


def _exact_entry(stage: Stage) -> dict[str, Any]:
    kind = type(stage)

    def importable(setting: str, value: Any) -> str:
        is_function = setting in kind.function_settings
        if is_function and (path := name_of(value)):
            return path
        remedy = (
            "Define a function at the top level of a module that can be imported."
            if is_function
            else "Save data to files and give their paths, or keep the pipeline in Python."
        )
        raise ConfigError(
            f"YAML cannot hold {kind.__name__}'s {setting}, which is {_describe(value)}. {remedy}"
        )

    if not (name := name_of(kind)):
        raise ConfigError(
            f"YAML names a stage by its import path, and {kind.__qualname__} has none. "
            "Define it at the top level of a module that can be imported."
        )
    return {name: plain_settings(stage, importable, defaults=False)}


def _describe(value: Any) -> str:
    if callable(value) and hasattr(value, "__qualname__"):
        return (
            "a lambda" if "<lambda>" in value.__qualname__ else f"the function {value.__qualname__}"
        )
    kind = type(value).__name__
    return "an array in memory" if kind == "ndarray" else f"a {kind} in memory"
