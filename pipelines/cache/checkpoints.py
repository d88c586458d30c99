"""When a long stage saves its state, and where that goes."""

import time
from collections.abc import Callable

from treemill.pipelines.cache.store import Cache
from treemill.pipelines.events import Checkpointed, Notice, Report

_LEAST_SECONDS = 0.5
_WORK_PER_SAVE = 25
"""The time between saves, as a multiple of the time that the last one took."""


class Checkpointer:
    """Keeps a stage's state in the cache, if there is one, and reports it to a cluster's client.

    `confirm` says whether `key` is still that of the files which the stage has read.
    """

    def __init__(
        self,
        key: str,
        confirm: Callable[[], bool],
        state: bytes | None,
        cache: Cache | None,
        report: Report,
    ) -> None:
        self._confirm = confirm
        self._key, self._state, self._cache, self._report = key, state, cache, report
        self._asked = time.monotonic()
        self._next = self._asked + _LEAST_SECONDS

    def load(self) -> bytes | None:
        """Return the latest state; every worker gets the same."""
        state = self._state
        if state is None and self._cache:
            state = self._cache.get_checkpoint(self._key)
        if state is not None:
            self._report(Notice("Resuming from a checkpoint."))
        return state

    def due(self) -> bool:
        """Say whether it is time to save."""
        self._asked = time.monotonic()
        return self._asked >= self._next

    def save(self, state: bytes) -> None:
        """Keep `state`. What it cost to build, since `due`, counts as part of the saving."""
        if self._confirm():
            if self._cache:
                self._cache.put_checkpoint(self._key, state)
            self._report(Checkpointed(self._key, state))
        now = time.monotonic()
        self._next = now + max(_LEAST_SECONDS, _WORK_PER_SAVE * (now - self._asked))
