"""The names by which a definition refers to stages and functions."""

import pkgutil
import re
from collections.abc import Mapping
from typing import Any

from treemill.errors import ConfigError, suggestion
from treemill.export import Evaluate, Export, Score
from treemill.ingest import Bin, Read, Split, Transform
from treemill.pipelines.branch import Branch
from treemill.stage import Stage
from treemill.train import Blend, Train, Tune

BUILT_IN: dict[str, type[Stage]] = {
    stage.__name__.lower(): stage
    for stage in (Read, Transform, Split, Bin, Train, Tune, Branch, Blend, Evaluate, Export, Score)
}
IMPORT_PATH = re.compile(r"[^\W\d]\w*([.:][^\W\d]\w*)+")


def find_stage(name: str) -> type[Stage]:
    """Return a built-in stage by its name, or a user's by its import path."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    if not IMPORT_PATH.fullmatch(name):
        raise ConfigError(
            f"There is no stage {name!r}.{suggestion(name.lower(), BUILT_IN)} Choose from "
            f"{', '.join(BUILT_IN)}, or give your own as module:Class."
        )
    stage = find_object(name)
    if not (isinstance(stage, type) and issubclass(stage, Stage)):
        raise ConfigError(f"{name} is not a stage. Name a subclass of treemill.Stage.")
    return stage


def stages_between(given: type, stage: Stage) -> list[str]:
    """Name the built-in stages that lead from `given` to what `stage` takes, if any do."""
    if stage.takes is Mapping:
        return ["Branch"]
    if given is Branch.gives and issubclass(Train.gives, stage.takes):
        return ["Blend"]
    missing = []
    for kind in (Read, Bin, Train, Export):
        if issubclass(given, kind.takes):
            missing.append(kind.__name__)
            given = kind.gives
            if issubclass(given, stage.takes):
                return missing
    return []


def find_object(path: str) -> Any:
    """Import `package.module:name`."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(
            f"Cannot import {path}: {error}. Install the module, or put it beside the YAML file."
        ) from error


def name_of(thing: Any) -> str | None:
    """Return the name that finds this stage class or function in another process, if one does."""
    for name, stage in BUILT_IN.items():
        if stage is thing:
            return name
    path = f"{getattr(thing, '__module__', '')}:{getattr(thing, '__qualname__', '')}"
    try:
        return path if not path.startswith("__main__:") and find_object(path) is thing else None
    except ConfigError:
        return None
