"""Where files lie: what a folder holds, and what shows that a file has changed."""

import os
import posixpath
import re
import stat
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote, unquote

from pyarrow import fs

from treemill.paths import URL_SCHEME, is_url, status_stamp

_ARROW_SCHEMES = ("s3", "gs", "gcs", "hdfs", "abfs", "abfss", "file")
_URL = re.compile(r"(?P<host>.*?://[^/?]*)(?P<path>[^?]*)(?P<query>.*)", re.DOTALL)
_TAG_KEYS = ("ETag", "etag", "generation", "md5Hash", "sha")
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "updated", "modificationTime")
_SECOND = 10**9
_SAMPLES, _SAMPLE_BYTES = 8, 1 << 14


@dataclass(frozen=True)
class Listed:
    """A file or a folder, as it was when it was listed."""

    path: str
    is_folder: bool = False
    size: int = 0
    modified: int | None = None
    """In nanoseconds."""
    tag: str | None = None
    """The store's own name for the contents, such as an ETag."""
    status: os.stat_result | None = None
    fault: str | None = None
    """Why it cannot be told whether this is a file or a folder."""

    @property
    def name(self) -> str:
        """The last part of the path."""
        return posixpath.basename(self.path)


class Store:
    """Any filesystem of pyarrow's, such as an object store."""

    def __init__(self, system: fs.FileSystem) -> None:
        self.system = system
        self._folders: dict[str, list[Listed]] = {}
        self._marks: dict[str, object] = {}

    def entry(self, path: str) -> Listed | None:
        """Return what is at `path` now, or None."""
        info = self.system.get_file_info(path)
        return None if info.type == fs.FileType.NotFound else _arrow_entry(info)

    def children(self, folder: str) -> list[Listed]:
        """Return what a folder holds. All below it is fetched at once, which saves requests."""
        top = folder.strip("/")
        if top not in self._folders:
            found: dict[str, dict[str, Listed]] = defaultdict(dict, {top: {}})
            for entry in self._below(folder):
                # An object store need not list the folders that its names imply.
                while len(entry.path.strip("/")) > len(top):
                    parent = posixpath.dirname(entry.path)
                    found[parent.strip("/")].setdefault(entry.name + "/" * entry.is_folder, entry)
                    if entry.is_folder:
                        found.setdefault(entry.path.strip("/"), {})
                    entry = Listed(parent, is_folder=True)
            self._folders |= {path: list(own.values()) for path, own in found.items()}
        return self._folders[top]

    def local_path(self, path: str) -> str | None:
        """Return the path of the same file on this machine, if it lies there."""
        return None

    def real_path(self, path: str) -> str:
        """Return the path with its links followed."""
        return path

    def stamp(self, entry: Listed) -> list[Any] | None:
        """Return plain values that change with a file; None if the store has none."""
        tag = entry.tag or self._tag(entry.path)
        return None if tag is None and entry.modified is None else [entry.modified, tag]

    def has_changed(self, listed: Listed) -> bool:
        """Say whether a file is other than it was when listed, or when this was first asked."""
        if mark := self._marks.get(listed.path):
            return self._tag(listed.path) != mark
        now = self.entry(listed.path)
        if now is None or now.size != listed.size:
            return True
        if now.tag and listed.tag:
            return now.tag != listed.tag
        if listed.path not in self._marks:
            self._marks[listed.path] = self._tag(listed.path)
        if not (now.modified and listed.modified):
            return False
        # A listing may give an object's time more finely than the object does, or less.
        is_coarse = now.modified % _SECOND == 0 or listed.modified % _SECOND == 0
        return abs(now.modified - listed.modified) >= (_SECOND if is_coarse else 1)

    def _below(self, folder: str) -> list[Listed]:
        selector = fs.FileSelector(folder, allow_not_found=True, recursive=True)
        return list(map(_arrow_entry, self.system.get_file_info(selector)))

    def _tag(self, path: str) -> str | None:
        """Ask for an object's ETag, which pyarrow leaves out of its listings."""
        with self.system.open_input_file(path) as file:
            details = file.metadata()
        return next((details[key].decode() for key in _TAG_KEYS if details.get(key)), None)


class FsspecStore(Store):
    """An fsspec filesystem. Its instances are shared and remember listings, which must go."""

    def __init__(self, system: fs.FileSystem) -> None:
        super().__init__(system)
        self._fsspec = layer = system.handler.fs
        while hasattr(layer, "dircache"):
            layer.invalidate_cache()
            layer.dircache.clear()
            layer = getattr(layer, "fs", None)

    def entry(self, path: str) -> Listed | None:
        self._fsspec.invalidate_cache(path)
        try:
            return self._entry(path, self._fsspec.info(path))
        except FileNotFoundError:
            return None

    def _below(self, folder: str) -> list[Listed]:
        found = self._fsspec.find(folder, withdirs=True, detail=True)
        return [self._entry(path.rstrip("/"), info) for path, info in found.items()]

    def _tag(self, path: str) -> None:
        return None

    def _entry(self, path: str, info: Mapping[str, Any]) -> Listed:
        if info["type"] == "directory":
            return Listed(path, is_folder=True)
        tag = next((str(info[key]).strip('"') for key in _TAG_KEYS if info.get(key)), None)
        # A file in memory is created anew whenever it is written.
        keys = ("created",) if self._fsspec.protocol == "memory" else _TIME_KEYS
        time = next((info[key] for key in keys if info.get(key)), None)
        time = time.timestamp() if isinstance(time, datetime) else time
        if isinstance(time, int | float):
            return Listed(path, False, info["size"], round(time * 10**6) * 1000, tag)
        return Listed(path, False, info["size"], None, tag or (time and str(time)))


class LocalStore(Store):
    """This machine's files, perhaps as seen from the folder `base`."""

    def __init__(self, system: fs.FileSystem, base: str = "") -> None:
        super().__init__(system)
        self._base = base

    def entry(self, path: str) -> Listed | None:
        local = self.local_path(path)
        try:
            status = os.stat(local)
        except OSError as error:
            if os.path.islink(local):
                fault = f"is a link to {os.readlink(local)}, which cannot be reached"
                return Listed(path, fault=f"{fault} ({error.strerror})")
            if isinstance(error, FileNotFoundError | NotADirectoryError):
                return None
            raise
        is_folder = stat.S_ISDIR(status.st_mode)
        return Listed(path, is_folder, status.st_size, status.st_mtime_ns, status=status)

    def children(self, folder: str) -> list[Listed]:
        names = os.listdir(self.local_path(folder))
        return [entry for name in names if (entry := self.entry(posixpath.join(folder, name)))]

    def local_path(self, path: str) -> str:
        return self._base + path or "."

    def real_path(self, path: str) -> str:
        real = os.path.realpath(self.local_path(path))
        return os.path.relpath(real, os.path.realpath(self._base)) if self._base else real

    def stamp(self, entry: Listed) -> list[Any] | None:
        assert entry.status
        return [os.path.realpath(self.local_path(entry.path)), *status_stamp(entry.status)]

    def has_changed(self, listed: Listed) -> bool:
        """A writer can put a file's size and time back, but not the time of its inode's change.

        `chmod` and `ln` move that too. So samples of the bytes, taken while the file was known to
        be unchanged, decide; without those, whether a new mode, owner or link explains it.
        """
        entry = self.entry(listed.path)
        now, then = entry and entry.status, listed.status
        if not (now and then) or any(
            getattr(now, name) != getattr(then, name)
            for name in ("st_size", "st_mtime_ns", "st_ino")
        ):
            return True
        if now.st_ctime_ns == then.st_ctime_ns:
            if listed.path not in self._marks:
                self._marks[listed.path] = self._sample(listed)
            return False
        if listed.path in self._marks:
            return self._sample(listed) != self._marks[listed.path]
        causes = ("st_mode", "st_uid", "st_gid", "st_nlink")
        return all(getattr(now, name) == getattr(then, name) for name in causes)

    def _sample(self, entry: Listed) -> int:
        is_small, last = entry.size <= _SAMPLES * _SAMPLE_BYTES, entry.size - _SAMPLE_BYTES
        starts = [0] if is_small else [last * n // (_SAMPLES - 1) for n in range(_SAMPLES)]
        size = entry.size if is_small else _SAMPLE_BYTES
        with open(self.local_path(entry.path), "rb", buffering=0) as file:
            return zlib.crc32(b"".join(os.pread(file.fileno(), size, start) for start in starts))


def store_of(system: fs.FileSystem) -> Store:
    """Return the store that knows the most about a filesystem's files."""
    inner, base = system, ""
    while isinstance(inner, fs.SubTreeFileSystem):
        inner, base = inner.base_fs, inner.base_path + base
    if isinstance(inner, fs.LocalFileSystem):
        return LocalStore(system, base)
    if isinstance(getattr(system, "handler", None), fs.FSSpecHandler):
        is_local = getattr(system.handler.fs, "protocol", None) == ("file", "local")
        return LocalStore(system) if is_local else FsspecStore(system)
    return Store(system)


def locate(path: str, filesystem: Any) -> tuple[Store, list[str]]:
    """Return the store of a path or a URL, and what it may be called there, the likeliest first.

    The '%20' in a URL may stand for a space, or be part of the name, as in a hive folder's.
    """
    scheme = URL_SCHEME.match(path)
    if isinstance(filesystem, fs.FileSystem):
        return store_of(filesystem), [path[scheme.end() :] if scheme else path]
    if filesystem is not None:
        inner = filesystem._strip_protocol(path)
    elif scheme is None:
        return store_of(fs.LocalFileSystem()), [os.path.abspath(os.path.expanduser(path))]
    elif scheme[1] in _ARROW_SCHEMES and (url := _URL.fullmatch(path)):
        system, inner = fs.FileSystem.from_uri(url["host"] + quote(url["path"]) + url["query"])
        return store_of(system), list(dict.fromkeys([unquote(inner), inner]))
    else:
        import fsspec

        filesystem, inner = fsspec.core.url_to_fs(path)
    return store_of(fs.PyFileSystem(fs.FSSpecHandler(filesystem))), [inner]


def without_secrets(path: str) -> str:
    """Return a path for a message, which must not repeat a URL's password or token."""
    return re.sub(r"(?<=://)[^?]*@|\?.*", "", path) if is_url(path) else path


def _arrow_entry(info: fs.FileInfo) -> Listed:
    is_folder = info.type == fs.FileType.Directory
    return Listed(info.path.rstrip("/") or "/", is_folder, info.size or 0, info.mtime_ns)
