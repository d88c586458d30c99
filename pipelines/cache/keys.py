"""Cache keys: a digest of all that decides a stage's output."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from treemill.errors import TreemillError
from treemill.ingest import BinnedDataset, Dataset
from treemill.ingest.sources.files.lakes.formats import as_snapshot
from treemill.pipelines.branch import Branch
from treemill.pipelines.definition.plain_settings import plain_settings
from treemill.pipelines.steps import Step
from treemill.stage import Stage
from treemill.train.model.model import Model
from treemill.version import __version__


@dataclass(frozen=True)
class Key:
    """Names one stage's output."""

    digest: str
    obstacle: str | None
    """Why the digest holds within this run only, if it does."""


class RunKeys:
    """The keys of a run's steps by index. None follows a stage that may be there to write.

    The device and the number of workers never change a result, so they are no part of a key.
    Code and in-memory data cannot be seen to change: `user_key` stands for them.

    Files may be replaced while the run goes on. So a stage's key is made again as it starts, and
    is confirmed before anything is stored under it.
    """

    def __init__(self, steps: Sequence[Step], user_key: str | None, run_id: str | None) -> None:
        self._steps, self._user_key, self._run_id = steps, user_key, run_id
        self.keys: dict[int, Key] = {}
        for index, step in enumerate(steps):
            if _is_keyed(step.stage) and all(own in self.keys for own in step.after):
                self.keys[index] = self._make(index)

    def begin(self, index: int) -> Key | None:
        """Return the key for the files that the stage is about to find."""
        if index > 0 and index in self.keys:  # The first key has only just been made.
            self.keys[index] = self._make(index)
        return self.keys.get(index)

    def confirm(self, index: int) -> bool:
        """Say whether the files that the stage may have read are those of its key.

        If not, neither it nor any later stage has a key from then on.
        """
        try:
            holds = index in self.keys and self._holds(index)
        except TreemillError:
            holds = False
        if not holds:
            self.keys = {}
        return holds

    def _holds(self, index: int) -> bool:
        """A `Dataset` reads its files when it is used, so those of the steps that gave it count."""
        lazy = (own for own in self._steps[index].inputs if self._is_lazy(own))
        return self._make(index) == self.keys[index] and all(map(self._holds, lazy))

    def _is_lazy(self, index: int) -> bool:
        step = self._steps[index]
        if isinstance(step.stage, Branch):
            return any(map(self._is_lazy, step.inputs))
        return issubclass(step.stage.gives, Dataset)

    def _make(self, index: int) -> Key:
        step, unseen = self._steps[index], list[str]()
        before = [self.keys[own] for own in step.inputs] or [Key(__version__, None)]
        if isinstance(step.stage, Branch):
            settings: list[Any] = list(step.stage.branches)
        else:
            settings = _identity(step.stage.relative_to(Path.cwd()), unseen)
        identity: list[Any] = [
            [key.digest for key in before],
            settings,
            unseen and (self._user_key, self._run_id),
        ]
        if unseen and self._user_key is not None:
            identity[-1], unseen = self._user_key, []
        digest = hashlib.sha256(ascii(identity).encode()).hexdigest()
        return Key(digest, next(filter(None, [*(key.obstacle for key in before), *unseen]), None))


def _is_keyed(stage: Stage) -> bool:
    is_kept = isinstance(stage, Branch) or issubclass(stage.gives, Dataset | BinnedDataset | Model)
    return is_kept and not stage.replaced_folders()


def _identity(stage: Stage, unseen: list[str]) -> list[Any]:
    """Return plain values that decide the stage's output; add to `unseen` what they leave out."""
    kind = type(stage)

    def opaque(setting: str, value: Any) -> Any:
        if isinstance(value, Stage):
            return _identity(value, unseen)
        if table := as_snapshot(value):
            return table.version
        what = "your own code" if callable(value) else "data in memory"
        unseen.append(f"{kind.__name__}'s {setting} is {what}")
        return getattr(value, "__qualname__", type(value).__qualname__)

    if (code_version := vars(kind).get("code_version")) is None:
        unseen.append(f"{kind.__name__} is your own code")
    settings = plain_settings(stage, opaque, defaults=True)
    if (files := stage.cache_identity()) is None:
        unseen.append(f"{kind.__name__}'s data is in memory")
    return [kind.__module__, kind.__qualname__, code_version, settings, files]
