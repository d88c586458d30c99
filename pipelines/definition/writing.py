"""Stages as YAML: to be read back, or only to be shown."""

from collections.abc import Sequence
from typing import Any

from treemill.errors import ConfigError
from treemill.pipelines.catalog import name_of
from treemill.pipelines.definition.document import dump
from treemill.pipelines.definition.plain_settings import plain_settings
from treemill.stage import Stage


def to_yaml(stages: Sequence[Stage]) -> str:
    """Return the definition, or say which setting YAML cannot hold."""
    entries = []
    for stage in stages:
        kind = type(stage)

        def importable(setting: str, value: Any, kind: type[Stage] = kind) -> str:
            is_function = setting in kind.function_settings
            if is_function and (path := name_of(value)):
                return path
            remedy = (
                "Define a function at the top level of a module that can be imported."
                if is_function
                else "Save data to files and give their paths, or keep the pipeline in Python."
            )
            raise ConfigError(
                f"YAML cannot hold {kind.__name__}'s {setting}, which is {_describe(value)}. "
                f"{remedy}"
            )

        if not (name := name_of(kind)):
            raise ConfigError(
                f"YAML names a stage by its import path, and {kind.__qualname__} has none. "
                "Define it at the top level of a module that can be imported."
            )
        entries.append({name: plain_settings(stage, importable, defaults=False)})
    return dump({"stages": entries})


def outline(stages: Sequence[Stage]) -> str:
    """Return the definition for people to read, with a description of what YAML cannot hold."""

    def opaque(setting: str, value: Any) -> str:
        return name_of(value) or f"<{_describe(value)}>"

    entries = [
        {name_of(type(s)) or type(s).__name__: plain_settings(s, opaque, defaults=False)}
        for s in stages
    ]
    return dump({"stages": entries})


def _describe(value: Any) -> str:
    if callable(value) and hasattr(value, "__qualname__"):
        return (
            "a lambda" if "<lambda>" in value.__qualname__ else f"the function {value.__qualname__}"
        )
    kind = type(value).__name__
    return "an array in memory" if kind == "ndarray" else f"a {kind} in memory"
