"""Cache keys: a digest of all that decides a stage's output."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from treemill.errors import TreemillError
from treemill.ingest import BinnedDataset, Dataset
from treemill.ingest.sources.files.lakes.formats import as_snapshot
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


class RunKeys:
    """The keys of a run's stages by position, up to the first that may be there to write something.

    The device and the number of workers never change a result, so they are no part of a key.
    Code and in-memory data cannot be seen to change: `user_key` stands for them.

    Files may be replaced while the run goes on. So a stage's key is made again as it starts, and
    is confirmed before anything is stored under it.
    """

    def __init__(self, stages: Sequence[Stage], user_key: str | None, run_id: str | None) -> None:
        self._stages = list(takewhile(_is_keyed, stages))
        self._user_key, self._run_id = user_key, run_id
        self._settled = 0
        """How many stages are done with their files. A `Dataset` reads them when it is used."""
        self.keys: dict[int, Key] = {}
        for index in range(len(self._stages)):
            self.keys[index] = self._make(index)

    def begin(self, index: int, is_input_lazy: bool) -> Key | None:
        """Return the key for the files that the stage is about to find."""
        if not is_input_lazy:
            self._settled = index
        if 0 < index < len(self._stages):  # The first key has only just been made.
            self.keys[index] = self._make(index)
        return self.keys.get(index)

    def confirm(self, index: int) -> bool:
        """Say whether the files that the stage may have read are those of its key.

        If not, neither it nor any later stage has a key from then on.
        """
        try:
            holds = index in self.keys and all(
                self._make(own) == self.keys[own] for own in range(self._settled, index + 1)
            )
        except TreemillError:
            holds = False
        if not holds:
            self._stages, self.keys = [], {}
        return holds

    def _make(self, index: int) -> Key:
        last = self.keys[index - 1] if index else Key(__version__, None)
        unseen: list[str] = []
        settings = _identity(self._stages[index].relative_to(Path.cwd()), unseen)
        identity = [last.digest, settings, unseen and (self._user_key, self._run_id)]
        if unseen and self._user_key is not None:
            identity[-1], unseen = self._user_key, []
        digest = hashlib.sha256(ascii(identity).encode()).hexdigest()
        return Key(digest, last.obstacle or next(iter(unseen), None))


def _is_keyed(stage: Stage) -> bool:
    return issubclass(stage.gives, Dataset | BinnedDataset | Model) and not stage.replaced_folders()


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
