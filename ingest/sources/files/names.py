"""What the names of files and folders say: formats, hive keys, order, and matches of a glob."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal, TypeAlias
from urllib.parse import unquote

FileFormat: TypeAlias = Literal["parquet", "arrow", "csv"]

_FORMATS: dict[str, FileFormat] = {
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("arrow", "arrows", "feather", "ipc"), "arrow"),
    **dict.fromkeys(("csv", "tsv"), "csv"),
}
_COMPRESSION = re.compile(r"\.(gz|bz2|zst|lz4)$")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def named_format(path: str) -> FileFormat | None:
    """Return the format that a name's ending promises."""
    return _FORMATS.get(posixpath.splitext(_COMPRESSION.sub("", path.lower()))[1][1:])


def hive_keys(folders: str) -> dict[str, str | None]:
    """Return the keys of a path of folders such as 'month=1/day=2', as text."""
    pairs = (folder.split("=", 1) for folder in folders.split("/") if "=" in folder[1:])
    return {unquote(k): None if v in (_HIVE_NULL, "") else unquote(v) for k, v in pairs}


def is_hidden(name: str) -> bool:
    """Say whether a name is of those that writers give to what is not data."""
    marker = name.endswith((".crc", "_$folder$"))
    return marker or name.startswith(".") or (name.startswith("_") and "=" not in name)


def matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Say whether the pattern matches the file, or a folder above it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return matches(parts, pattern[1:]) or matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and matches(parts[1:], pattern[1:])


def may_match_within(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Say whether the pattern could match anything in the folder."""
    if not pattern or not parts or pattern[0] == "**":
        return True
    return fnmatchcase(parts[0], pattern[0]) and may_match_within(parts[1:], pattern[1:])


def natural_order(path: str) -> list[tuple[list[str | int], str]]:
    """Return a key that sorts 'part.2' before 'part.10'."""

    def key(name: str) -> list[str | int]:
        return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", name))]

    return [(key(name), name) for name in path.split("/")]
