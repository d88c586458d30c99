"""A folder of stage outputs and checkpoints, one file each, named by key.

A file appears whole or not at all, and equal keys mean equal contents, so runs share the folder
without locks.
"""

import logging
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from treemill.archive import FileKind
from treemill.context import Context
from treemill.errors import ConfigError, DataError, ExportError
from treemill.ingest import BinnedDataset
from treemill.pipelines.events import Notice, Report
from treemill.train.model.file import save_model
from treemill.train.model.model import Model, load

T = TypeVar("T")

_CHECKPOINT = FileKind("cached checkpoint", version=1)
_ENTRY = re.compile(r"[0-9a-f]{64}\.(model|checkpoint|\d+-of-\d+\.bins)")
_DRAFT = re.compile(r"\.treemill-[0-9a-f]+\.part")
_ABANDONED_SECONDS = 3600


class Cache:
    """One worker's view. Each keeps its own bins; rank 0 keeps the rest and shares it out."""

    def __init__(self, folder: Path, context: Context, report: Report) -> None:
        self._folder, self._context, self._report = folder, context, report
        self._collective = context.collective
        try:
            folder.mkdir(parents=True, exist_ok=True)
            os.stat(os.path.join(folder, os.curdir))  # Fails if the folder cannot be entered.
        except OSError as error:
            raise ConfigError(
                f"Cannot use {folder} as the cache: {error.strerror}. Choose a folder that you "
                "may write to."
            ) from error

    def get(self, key: str, kind: type) -> Any:
        """Return the output of that kind under `key`, or None. Every worker must call this."""
        if issubclass(kind, Model):
            return self._read_for_all(self._model(key), load)
        if issubclass(kind, BinnedDataset):
            device = self._context.device.name
            bins = self._read(self._bins(key), lambda at: BinnedDataset.load(at, device).check())
            return bins if all(self._collective.gather(bins is not None)) else None
        return None

    def put(self, key: str, value: object) -> None:
        """Keep `value`, if it is of a kind that can be stored, in place of its checkpoint."""
        if isinstance(value, BinnedDataset):
            self._write(self._bins(key), value.save)
        elif self._collective.rank == 0:
            if isinstance(value, Model):
                write = partial(save_model, model=value, with_sample=True)
                if not self._write(self._model(key), write):
                    return
            with suppress(OSError):
                self._checkpoint(key).unlink()

    def get_checkpoint(self, key: str) -> bytes | None:
        """Return the state saved on the way to `key`. Every worker must call this."""
        return self._read_for_all(
            self._checkpoint(key),
            lambda path: _CHECKPOINT.load(path, lambda _, arrays: arrays["state"].tobytes()),
        )

    def put_checkpoint(self, key: str, state: bytes) -> None:
        """Replace the state saved on the way to `key`."""
        arrays = {"state": np.frombuffer(state, np.uint8)}
        self._write(self._checkpoint(key), lambda path: _CHECKPOINT.save(path, None, arrays))

    def _bins(self, key: str) -> Path:
        return self._folder / f"{key}.{self._collective.rank + 1}-of-{self._collective.size}.bins"

    def _model(self, key: str) -> Path:
        return self._folder / f"{key}.model"

    def _checkpoint(self, key: str) -> Path:
        return self._folder / f"{key}.checkpoint"

    def _read_for_all(self, path: Path, read: Callable[[Path], T]) -> T | None:
        """Rank 0 keeps what it read, since a model's sample does not travel."""
        own = None if self._collective.rank else self._read(path, read)
        shared = self._collective.gather(own)[0]
        return shared if self._collective.rank else own

    def _read(self, path: Path, read: Callable[[Path], T]) -> T | None:
        if not os.path.exists(path):
            return None
        with suppress(OSError):  # First, since mapped bins are checked again after any change.
            os.utime(path)
        try:
            value = read(path)
        except DataError:
            fault = "damaged" if os.access(path, os.R_OK) else "unreadable"
            self._report(Notice(f"Rebuilding the {fault} cache entry {path}.", logging.WARNING))
            return None
        return value

    def _write(self, path: Path, write: Callable[[Path], None]) -> bool:
        try:
            write(path)
        except ExportError as error:
            self._report(Notice(f"Going on without a cache entry. {error}", logging.WARNING))
            return False
        return True


def prune(folder: Path, *, days: float | None, max_bytes: int | None) -> tuple[list[int], int]:
    """Delete entries unused for `days`, then the least recently used beyond `max_bytes`.

    Returns the size of each file deleted and the bytes kept. Other files are left alone.
    """
    try:
        if not folder.is_dir():
            raise ConfigError(f"There is no cache at {folder}. Give the folder passed to --cache.")
        return _prune(folder, days, max_bytes)
    except OSError as error:
        raise ConfigError(
            f"Cannot prune the cache {folder}: {error}. Run this as a user who may read the "
            "folder and write to it."
        ) from error


def _prune(folder: Path, days: float | None, max_bytes: int | None) -> tuple[list[int], int]:
    files = []
    for path in folder.iterdir():
        if _ENTRY.fullmatch(path.name) or _DRAFT.fullmatch(path.name):
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((time.time() - status.st_mtime, status.st_size, path))
    deleted, kept, newer = [], 0, 0
    for age, size, path in sorted(files):
        if _DRAFT.fullmatch(path.name):
            unwanted = age > _ABANDONED_SECONDS
        else:
            newer += size
            too_old = days is not None and age > days * 86400
            unwanted = too_old or (max_bytes is not None and newer > max_bytes)
        if unwanted:
            path.unlink(missing_ok=True)
            deleted.append(size)
        else:
            kept += size
    return deleted, kept
