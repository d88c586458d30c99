"""Cache keys: a digest of all that decides a stage's output."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from treemill.ingest import BinnedDataset, Dataset
from treemill.pipelines.definition.plain_settings import plain_settings
from treemill.stage import Stage
from treemill.train.model.model import Model
from treemill.version import __version__


@dataclass(frozen=True)
class Key:
    """Names one stage's output."""

    digest: str
    obstacle: str | None
    """Why the digest holds within this run only, if it does."""


def stage_keys(stages: Sequence[Stage], user_key: str | None, run_id: str | None) -> dict[int, Key]:
    """Key the stages by position, up to the first that may be there to write something.

    The device and the number of workers never change a result, so they are no part of a key.
    Code and in-memory data cannot be seen to change: `user_key` stands for them.
    """
    keys, last = {}, Key(__version__, None)
    for index, stage in enumerate(stages):
        if not issubclass(stage.gives, Dataset | BinnedDataset | Model) or stage.replaced_folders():
            break
        unseen: list[str] = []
        settings = _identity(stage.relative_to(Path.cwd()), unseen)
        identity = [last.digest, settings, unseen and (user_key, run_id)]
        if unseen and user_key is not None:
            identity[-1], unseen = user_key, []
        digest = hashlib.sha256(ascii(identity).encode()).hexdigest()
        keys[index] = last = Key(digest, last.obstacle or next(iter(unseen), None))
    return keys


def _identity(stage: Stage, unseen: list[str]) -> list[Any]:
    """Return plain values that decide the stage's output; add to `unseen` what they leave out."""
    kind = type(stage)

    def opaque(setting: str, value: Any) -> Any:
        if isinstance(value, Stage):
            return _identity(value, unseen)
        what = "your own code" if callable(value) else "data in memory"
        unseen.append(f"{kind.__name__}'s {setting} is {what}")
        return getattr(value, "__qualname__", type(value).__qualname__)

    if (code_version := vars(kind).get("code_version")) is None:
        unseen.append(f"{kind.__name__} is your own code")
    settings = plain_settings(stage, opaque, defaults=True)
    if (files := stage.cache_identity()) is None:
        unseen.append(f"{kind.__name__}'s data is in memory")
    return [kind.__module__, kind.__qualname__, code_version, settings, files]
