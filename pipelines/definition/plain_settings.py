"""Walking a stage's settings: as plain values, and for the paths among them."""

import enum
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from pydantic import BaseModel

from treemill.ingest import Bin, Read
from treemill.stage import Stage
from treemill.train import Train

Opaque: TypeAlias = Callable[[str, Any], Any]
"""Given a setting's name and a value that is not plain, returns what to put in its place."""

_PATH_SETTINGS: dict[type[Stage], tuple[str, ...]] = {Bin: ("like",), Train: ("init_model",)}


def plain_settings(stage: BaseModel, opaque: Opaque, *, defaults: bool) -> dict[str, Any]:
    """Return the settings as values that JSON and YAML hold; all of them, or only those given."""
    return {
        name: _plain(value, name, opaque)
        for name, value in stage
        if defaults or name in stage.model_fields_set
    }


def _plain(value: Any, name: str, opaque: Opaque) -> Any:
    match value:
        case enum.Enum():
            return _plain(value.value, name, opaque)
        case np.generic():
            return _plain(value.item(), name, opaque)
        case None | bool() | int() | float() | str():
            return value
        case os.PathLike():
            return os.fspath(value)
        case list() | tuple():
            return [_plain(item, name, opaque) for item in value]
        case set() | frozenset():
            return sorted((_plain(item, name, opaque) for item in value), key=repr)
        case Mapping():
            return {_plain(k, name, opaque): _plain(v, name, opaque) for k, v in value.items()}
        case Read() if name == "valid":
            # It inherits the settings that it was not given, so its defaults must stay unsaid.
            return plain_settings(value, opaque, defaults=False)
        case BaseModel() if not isinstance(value, Stage):
            return plain_settings(value, opaque, defaults=False)
    return opaque(name, value)


def replace_values(value: Any, change: Callable[[Any], Any]) -> Any:
    """Rebuild stages and containers with `change` applied to each value that they hold."""
    if isinstance(value, Stage):
        return value.model_copy(
            update={
                name: replace_values(getattr(value, name), change)
                for name in value.model_fields_set
            }
        )
    if type(value) is dict:
        return {key: replace_values(item, change) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(replace_values(item, change) for item in value)
    return change(value)


def relative_to(stage: Stage, folder: Path) -> Stage:
    """Return `stage` with its relative paths taken from `folder`."""
    if hasattr(stage, "relative_to"):
        rebased: Stage = stage.relative_to(folder)
        return rebased

    def rebase(path: Any) -> Any:
        if isinstance(path, os.PathLike):
            return folder / Path(path).expanduser()
        if isinstance(path, str) and "://" not in path:
            return os.path.join(folder, os.path.expanduser(path))
        return path

    update = {name: replace_values(value, rebase) for name, value in path_settings(stage)}
    return stage.model_copy(update=update)


def path_settings(stage: Stage) -> Iterator[tuple[str, Any]]:
    """Yield the settings that may name files. In a user's stage, those are the `Path` objects."""
    declared = [
        n for kind, names in _PATH_SETTINGS.items() if isinstance(stage, kind) for n in names
    ]
    for name, value in stage:
        if value is not None and (name in declared or isinstance(value, os.PathLike)):
            yield name, value
