"""From paths, globs and URLs to an ordered list of files with their hive keys."""

import os
import posixpath
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import Any, Literal, TypeAlias
from urllib.parse import unquote

from pyarrow import fs

from treemill.errors import DataError, TreemillWarning
from treemill.paths import URL_SCHEME, is_url

FileFormat: TypeAlias = Literal["parquet", "arrow", "csv"]

_FORMATS: dict[str, FileFormat] = {
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("arrow", "arrows", "feather", "ipc"), "arrow"),
    **dict.fromkeys(("csv", "tsv"), "csv"),
}
_COMPRESSION = re.compile(r"\.(gz|bz2|zst|lz4)$")
_ARROW_SCHEMES = ("s3", "gs", "gcs", "hdfs", "abfs", "abfss", "file")
_WILDCARD = re.compile(r"[*?[]")
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class File:
    """One data file."""

    filesystem: fs.FileSystem = field(compare=False)
    path: str
    size: int
    modified: int | None
    partition: str
    """The hive folders between the source's root and the file."""

    @property
    def format(self) -> FileFormat:
        """The format that the name promises. Hive and Impala give Parquet files no suffix."""
        return _named_format(self.path) or "parquet"

    def check_unchanged(self) -> None:
        """Refuse a file that was rewritten after it was listed."""
        now = self.filesystem.get_file_info(self.path)
        # An object store's listing may give an object's time more finely than the object does.
        is_local = isinstance(self.filesystem, fs.LocalFileSystem)
        if now.size != self.size or (is_local and now.mtime_ns != self.modified):
            raise self.changed()

    def changed(self) -> DataError:
        """Return the error for a file that is not what it was."""
        return DataError(f"{self.path} changed while it was being read. Run the job again.")


def hive_keys(folders: str) -> dict[str, str | None]:
    """Return the keys of a path of folders such as 'month=1/day=2', as text."""
    pairs = (folder.split("=", 1) for folder in folders.split("/") if "=" in folder[1:])
    return {unquote(k): None if v in (_HIVE_NULL, "") else unquote(v) for k, v in pairs}


def without_secrets(path: str) -> str:
    """Return a path for a message, which must not repeat a URL's password or token."""
    return re.sub(r"(?<=://)[^?]*@|\?.*", "", path) if is_url(path) else path


def list_files(paths: Sequence[str], filesystem: Any = None) -> list[File]:
    """Return the data files of each path in turn; those of a folder or glob sort naturally."""
    found, roots = [], []
    for given in paths:
        if not (shown := without_secrets(given)):
            raise DataError("The source's path is empty. Give a file or a folder, such as '.'.")
        try:
            system, path = _resolve(given, filesystem)
            root, infos = _expand(system, path, shown)
        except (ImportError, OSError, ValueError) as error:
            raise DataError(
                f"Cannot list {shown}: {str(error).replace(given, shown)}. Check the path, and "
                "the access to it."
            ) from error
        roots.append(root.split("/"))
        found += [(system, info) for info in infos]
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*roots, strict=False))))
    return [
        File(system, info.path, info.size, info.mtime_ns, _hive_folders(info.path, depth))
        for system, info in found
    ]


def _hive_folders(path: str, depth: int) -> str:
    return "/".join(folder for folder in path.split("/")[depth:-1] if "=" in folder[1:])


def _resolve(path: str, filesystem: Any) -> tuple[fs.FileSystem, str]:
    scheme = URL_SCHEME.match(path)
    if isinstance(filesystem, fs.FileSystem):
        return filesystem, path[scheme.end() :] if scheme else path
    if filesystem is not None:
        return fs.PyFileSystem(fs.FSSpecHandler(filesystem)), filesystem._strip_protocol(path)
    if scheme is None:
        return fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(path))
    if scheme[1] in _ARROW_SCHEMES:
        system, inner = fs.FileSystem.from_uri(path)
        return system, inner
    import fsspec

    system, inner = fsspec.core.url_to_fs(path)
    return fs.PyFileSystem(fs.FSSpecHandler(system)), inner


def _expand(system: fs.FileSystem, path: str, shown: str) -> tuple[str, list[fs.FileInfo]]:
    """Return the folder below which hive keys count, and the files."""
    info = system.get_file_info(path)
    if info.type == fs.FileType.File:
        return posixpath.dirname(path), [info]
    root, pattern = path.rstrip("/"), []
    if info.type != fs.FileType.Directory:
        if not (wildcard := _WILDCARD.search(path)):
            raise DataError(f"There is no file or folder {shown}. Check the path.")
        root = path[: wildcard.start()].rpartition("/")[0]
        pattern = path[len(root) :].strip("/").split("/")
    files = {}
    for info in system.get_file_info(fs.FileSelector(root, allow_not_found=True, recursive=True)):
        parts = info.path[len(root) :].strip("/").split("/")
        if not pattern and parts[0] in _TABLE_LOGS:
            raise DataError(
                f"{shown} is a {_TABLE_LOGS[parts[0]]} table, whose files may include deleted "
                "rows. Give the list of its current files, or an Arrow dataset of it."
            )
        if info.is_file and not any(map(_is_hidden, parts)) and _matches(parts, pattern):
            files[info.path] = info
    if not files:
        raise DataError(f"There are no data files in {shown}. Check the path.")
    named = [path for path in files if _named_format(path)]
    if named and len(named) < len(files):
        skipped = sorted(files.keys() - named)
        warnings.warn(
            f"Skipping {len(skipped)} file(s) in {shown} that are not named as Parquet, Arrow or "
            f"CSV, such as {skipped[0]}. To read such files, list their paths.",
            TreemillWarning,
            stacklevel=2,
        )
    return root, [files[path] for path in sorted(named or files, key=_natural_order)]


def _is_hidden(name: str) -> bool:
    marker = name.endswith((".crc", "_$folder$"))
    return marker or name.startswith(".") or (name.startswith("_") and "=" not in name)


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Say whether the pattern matches the file, or a folder above it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _named_format(path: str) -> FileFormat | None:
    return _FORMATS.get(posixpath.splitext(_COMPRESSION.sub("", path.lower()))[1][1:])


def _natural_order(path: str) -> list[tuple[list[str | int], str]]:
    def key(name: str) -> list[str | int]:
        return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", name))]

    return [(key(name), name) for name in path.split("/")]
