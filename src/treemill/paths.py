"""Paths as users give them: alone or in a list, local or a URL, relative or at home."""

import os
import re
from collections.abc import Sequence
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


def file_stamps(path: FilePath) -> list[tuple[str, int, int]]:
    """Return the name, size and time of the local file at `path`, or of those below it."""
    root = Path(path).expanduser().absolute()
    files = sorted(file for file in (root, *root.rglob("*")) if file.is_file())
    return [(str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
