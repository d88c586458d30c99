"""Replacing an output folder in one step, and deleting only what we wrote.

A folder of ours holds a manifest that lists our files. Its successor is drafted in a hidden
workspace beside it, and the two are then swapped. Whatever a kill leaves in the workspace, the
next run puts in order.
"""

import ctypes
import errno
import fcntl
import json
import os
import shutil
import stat
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from treemill.archive import replacing
from treemill.errors import ExportError

_SYNCS_AT_ONCE = 16
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def _local(path: Any) -> Any:
    if isinstance(path, str) and "://" in path:
        raise ValueError("only a local or mounted path will do; copy to or from the URL separately")
    if path == "":
        raise ValueError("give a path")
    return os.path.expanduser(path) if isinstance(path, str | Path) else path


LocalPath = Annotated[Path, BeforeValidator(_local)]


@dataclass(frozen=True)
class FolderKind:
    """A kind of output folder, known by its manifest."""

    name: str
    manifest: str
    version: int

    def write_manifest(self, folder: Path, files: dict[str, Any], **details: Any) -> None:
        """Claim `files`, by their paths within `folder`. This must be a draft's last file."""
        manifest = {"format": self.name, "version": self.version, **details, "files": files}
        with replacing(folder / self.manifest) as file:
            file.write(json.dumps(manifest, indent=2, allow_nan=False).encode() + b"\n")

    def read_manifest(self, folder: Path) -> dict[str, Any] | None:
        """Return the manifest, or None if `folder` has none of ours."""
        try:
            manifest = json.loads((folder / self.manifest).read_bytes())
        except (FileNotFoundError, NotADirectoryError, RecursionError, ValueError):
            return None
        match manifest:
            case {"format": self.name, "version": int(version), "files": dict()}:
                if version > self.version:
                    raise ExportError(
                        f"{folder} has format version {version}, and this treemill reads up to "
                        f"version {self.version}. Upgrade treemill."
                    )
                return dict(manifest)
        return None

    def check_target(self, path: Path) -> None:
        """Refuse a place that cannot be published to, without writing anything."""
        with write_errors_explained(path):
            target = Path(os.path.realpath(path))
            if target.is_symlink():
                raise ExportError(f"{path} is a link that leads back to itself; remove it.")
            if target.exists() and not target.is_dir():
                raise ExportError(f"{path} is a file; choose a folder.")
            if target.exists() and any(target.iterdir()) and not self.read_manifest(target):
                raise ExportError(
                    f"{path} holds files but no {self.manifest} of {self.name}, so it is not ours "
                    "to replace. Choose a new or empty folder."
                )
            if target.is_mount() or Path.cwd().is_relative_to(target):
                raise ExportError(
                    f"{path} is a mount point or holds the working directory, so it cannot be "
                    "replaced in one step. Choose a folder inside it."
                )
            nearest = next(parent for parent in target.parents if parent.exists())
            if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
                raise ExportError(f"Cannot write {path}: {nearest} is not a writable folder.")
            for folder in self._folders_to_change(target):
                if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
                    raise ExportError(
                        f"Cannot replace {path}: {folder} is read-only. Make it writable, or "
                        "choose another folder."
                    )

    @contextmanager
    def publishing(self, path: Path) -> Iterator[Path]:
        """Yield an empty folder that replaces `path` if the block succeeds.

        Files that others have added to the old folder move to the new one.
        """
        self.check_target(path)
        target = Path(os.path.realpath(path))
        with write_errors_explained(path), _workspace(target) as workspace:
            draft, previous = workspace / "draft", workspace / "previous"
            self._tidy(draft, previous, target)
            try:
                draft.mkdir()
                yield draft
                _flush(draft)
                self.check_target(path)
                self._check_clashes(draft, target)
                _swap(draft, target, previous)
                _sync(target.parent)
            finally:
                self._tidy(draft, previous, target)

    def _own_files(self, folder: Path) -> set[str]:
        manifest = self.read_manifest(folder)
        return {self.manifest, *manifest["files"]} if manifest else set()

    def _folders_to_change(self, target: Path) -> Iterator[Path]:
        """Yield our folders, which are emptied, and others' within them, which are moved.

        Moving a folder writes to it. `_retire` sees to that for those of this user.
        """
        ours = {target, *(target / p for n in self._own_files(target) for p in Path(n).parents)}
        for folder in filter(_is_folder, sorted(ours)):
            yield folder
            for entry in filter(_is_folder, folder.iterdir()):
                if entry.stat().st_uid != os.geteuid():
                    yield entry

    def _check_clashes(self, draft: Path, target: Path) -> None:
        for name in sorted(self._own_files(draft) - self._own_files(target)):
            if os.path.lexists(target / name):
                raise ExportError(f"{target / name} is not ours to replace; move it away.")

    def _tidy(self, draft: Path, previous: Path, target: Path) -> None:
        """Empty the workspace, after a publication or after a run that was killed during one.

        A previous folder without a successor is put back, and files that others added to it move to
        `target`.
        """
        if previous.exists() and not target.exists():
            previous.rename(target)
        for folder in filter(_is_folder, (draft, previous)):
            _unlock(folder)
            if own := self._own_files(folder):
                parents = {str(parent) for name in own for parent in Path(name).parents}
                self._retire(folder, Path(), own, parents, target)
            shutil.rmtree(folder)  # An unfinished draft, or nothing but the manifest.

    def _retire(self, old: Path, at: Path, own: set[str], parents: set[str], target: Path) -> None:
        """Delete our files below `old / at`, but for the manifest, and move the rest."""
        for name in [at / entry for entry in os.listdir(old / at)]:
            entry = old / name
            if str(name) in parents and _is_folder(entry):
                _unlock(entry)
                self._retire(old, name, own, parents, target)
                entry.rmdir()
            elif str(name) not in own:
                if os.path.lexists(target / name):
                    raise ExportError(f"{entry} cannot return to {target}; move it away.")
                (target / at).mkdir(parents=True, exist_ok=True)
                mode = _unlock(entry) if _is_folder(entry) else None
                entry.rename(target / name)
                if mode is not None:
                    (target / name).chmod(mode)
            elif str(name) != self.manifest:
                entry.unlink()


@contextmanager
def write_errors_explained(path: Path) -> Iterator[None]:
    """Turn the system's errors into an `ExportError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise ExportError(
            f"Cannot write {path}: {error}. Check the path, its permissions and the free space."
        ) from error


@contextmanager
def _workspace(target: Path) -> Iterator[Path]:
    """Hold the hidden folder beside `target`, after waiting for any other writer."""
    workspace = target.with_name(f".{target.name}.treemill")
    path = workspace / "lock"
    while True:
        # A writer that finishes removes the lock's file and folder from under those who wait.
        workspace.mkdir(parents=True, exist_ok=True)
        try:
            lock = path.open("a")
        except FileNotFoundError:
            continue
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_at(lock.fileno(), path):
                continue
            try:
                yield workspace
            finally:
                path.unlink()
                with suppress(OSError):  # The next writer may have moved in.
                    workspace.rmdir()
            return


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _unlock(folder: Path) -> int | None:
    """Let ourselves change a folder in the workspace. Return its old mode, if that forbade it."""
    if os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        return None
    mode = stat.S_IMODE(folder.stat().st_mode)
    folder.chmod(mode | stat.S_IRWXU)
    return mode


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _flush(folder: Path) -> None:
    paths = [*folder.rglob("*"), folder]
    # A disk commits together the files that wait for it together.
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
        list(pool.map(_sync, paths))


def _swap(draft: Path, target: Path, previous: Path) -> None:
    if target.exists():
        shutil.copymode(target, draft)
        if _exchange(draft, target):
            return
        target.rename(previous)
    draft.rename(target)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step; False where the system cannot, as on NFS."""
    rename = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if rename is None:
        return False
    if rename(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0:
        return True
    code = ctypes.get_errno()
    if code in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
        return False
    raise OSError(code, os.strerror(code), str(other))
