"""Walking a stage's settings, to make plain values of them or to change some."""

import enum
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from pydantic import BaseModel

from treemill.ingest.sources.foreign_columns import is_mapping
from treemill.stage import Stage

Opaque: TypeAlias = Callable[[str, Any], Any]
"""Given a setting's name and a value that is not plain, returns what to put in its place."""


def plain_settings(stage: BaseModel, opaque: Opaque, *, defaults: bool) -> dict[str, Any]:
    """Return the settings as values that JSON and YAML hold; all of them, or only those given."""
    return {
        name: _plain(value, name, opaque, stage)
        for name, value in stage
        if defaults or name in stage.model_fields_set
    }


def _plain(value: Any, name: str, opaque: Opaque, owner: BaseModel) -> Any:
    plain = partial(_plain, name=name, opaque=opaque, owner=owner)
    match value:
        case enum.Enum():
            return plain(value.value)
        case np.generic():
            return plain(value.item())
        case None | bool() | int() | float() | str():
            return value
        case os.PathLike():
            return os.fspath(value)
        case list() | tuple():
            return [plain(item) for item in value]
        case set() | frozenset():
            return sorted(map(plain, value), key=repr)
        case Mapping() if is_mapping(value):
            return {plain(key): plain(item) for key, item in value.items()}
        case BaseModel() if not isinstance(value, Stage) or isinstance(owner, type(value)):
            # A stage within its own kind, as a Read is in `valid`, needs no name. It may inherit
            # the settings that it was not given, so its defaults must stay unsaid.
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
