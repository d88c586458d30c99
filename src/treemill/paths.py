"""Paths as users give them: alone or in a list, local or a URL, relative or at home."""

import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from treemill.errors import ConfigError

FilePath: TypeAlias = str | os.PathLike[str]

URL_SCHEME = re.compile(r"([A-Za-z][\w+.:-]*)://")


def as_paths(source: object) -> list[str] | None:
    """Return the paths that `source` consists of, or None if it is something else."""
    items: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return [os.fspath(item) for item in items]
    return None


def is_url(path: str) -> bool:
    """Say whether a path names its filesystem."""
    return URL_SCHEME.match(path) is not None


def rebased(source: Any, folder: os.PathLike[str]) -> Any:
    """Return a path or a list of paths with the relative ones starting at `folder`.

    URLs, and values that are no paths at all, come back as they are.
    """

    def rebase(path: Any) -> Any:
        if not isinstance(path, str):
            return Path(folder, Path(path).expanduser())
        return path if is_url(path) or not path else os.path.join(folder, os.path.expanduser(path))

    if as_paths(source) is None:
        return source
    return type(source)(map(rebase, source)) if isinstance(source, list | tuple) else rebase(source)


def local_path(path: FilePath) -> Path:
    """Expand "~", and refuse a URL, which would otherwise pass for a folder called "s3:"."""
    if "://" in os.fspath(path):
        raise ConfigError(
            "Stored files need a local or mounted path, not a URL. Copy to or from it separately."
        )
    return Path(os.path.expanduser(path))


def status_stamp(status: os.stat_result) -> tuple[int, ...]:
    """Return what tells a local file from one that takes its place, or from itself rewritten.

    Size and time can be set to any value, and an inode's number is used again once it is free.
    The time of the inode's last change cannot be set.
    """
    return status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns


def file_stamps(path: FilePath) -> list[tuple[str | int, ...]]:
    """Return the name, real path and stamp of the local file at `path`, or of those below it."""
    stamps: list[tuple[str | int, ...]] = []

    def visit(name: str, above: tuple[str, ...]) -> None:
        # Whoever reads a path that is absent or closed to us will say so.
        with suppress(OSError, ValueError):
            real, status = os.path.realpath(name), os.stat(name)
            if stat.S_ISREG(status.st_mode):
                stamps.append((name, real, *status_stamp(status)))
            elif stat.S_ISDIR(status.st_mode) and real not in above:
                for child in sorted(os.listdir(name)):
                    visit(os.path.join(name, child), (*above, real))

    visit(os.path.join(os.getcwd(), os.path.expanduser(path)), ())
    return stamps
