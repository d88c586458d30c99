"""From paths, globs, URLs and tables to an ordered list of files with their hive keys."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, TypeAlias

import pyarrow as pa
from pyarrow import fs

from treemill.errors import DataError, warn
from treemill.ingest.sources.files.lakes import iceberg
from treemill.ingest.sources.files.lakes.formats import as_snapshot, load_table
from treemill.ingest.sources.files.lakes.snapshot import Snapshot
from treemill.ingest.sources.files.names import FileFormat as FileFormat
from treemill.ingest.sources.files.names import hive_keys as hive_keys
from treemill.ingest.sources.files.names import named_format, natural_order
from treemill.ingest.sources.files.stores import Listed, Store, locate, store_of, without_secrets
from treemill.ingest.sources.files.walk import Found, Walk, check_reachable, whole_table
from treemill.paths import as_paths

_WILDCARD = re.compile(r"[*?[]")
_PARQUET_MAGIC = b"PAR1"
_REQUESTS = 16


@dataclass(frozen=True)
class File:
    """One data file."""

    store: Store = field(compare=False)
    entry: Listed
    format: FileFormat
    partition: str
    """The hive folders between the source's root and the file."""
    table: Snapshot | None = None
    """The table that it is a live file of."""
    values: Mapping[str, pa.Scalar] = field(default_factory=dict, compare=False)
    """The table's value for each column that the file may lack."""
    outer_keys: frozenset[str] = frozenset()
    """The table's partition columns that the source's own path fixes, and so leaves out."""
    keys: Mapping[str, pa.Scalar] = field(default_factory=dict, compare=False)
    """Those of `values` that are its partition's, and so hold for all its rows."""

    @property
    def filesystem(self) -> fs.FileSystem:
        """What opens `path`."""
        return self.store.system

    @property
    def path(self) -> str:
        """The file's path within its filesystem."""
        return self.entry.path

    @property
    def size(self) -> int:
        """The number of bytes when it was listed."""
        return self.entry.size

    def check_unchanged(self) -> None:
        """Refuse a file that was rewritten, replaced or removed after it was listed.

        The first call notes an ETag or samples of the bytes, which make the later ones surer.
        """
        try:
            if self.store.has_changed(self.entry):
                raise self.changed()
        except FileNotFoundError as error:
            raise self.changed() from error

    def changed(self) -> DataError:
        """Return the error for a file that is not what it was."""
        return DataError(f"{self.path} changed while it was being read. Run the job again.")


Choose: TypeAlias = Callable[[Sequence[File], str], list[File]]
"""Takes a source's files and its name, and returns those to read."""


def list_files(paths: Sequence[str], filesystem: Any = None, *, csv: bool = False) -> list[File]:
    """Return the data files of each path in turn; those of a folder or glob sort naturally.

    A name with no known ending is Parquet, as Hive's and Impala's are. With `csv` it is CSV,
    unless the file's bytes are Parquet's.
    """
    found, roots = [], []
    tables: dict[str, Snapshot] = {}
    for given in paths:
        if not (shown := without_secrets(given)):
            raise DataError("The source's path is empty. Give a file or a folder, such as '.'.")
        with _explained(given):
            root, own = _expand(*locate(given, filesystem), shown, tables)
            found += [(file, _format(file, csv)) for file in own]
        roots.append(root.split("/"))
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*roots, strict=False))))
    return [_file(file, format, depth) for file, format in found]


def name_of(paths: Sequence[str]) -> str:
    """Return what messages call a source of these paths."""
    return ", ".join(map(without_secrets, paths[:2])) + ", ..." * (len(paths) > 2)


def list_table(table: Snapshot) -> list[File]:
    """Return a table's live files, in the order that its folder would give."""
    with _explained(table.name):
        found = list(whole_table(table, store_of(table.filesystem), table.root))
    if not found:
        raise DataError(f"The {table.kind} table {table.name} has no rows. Check its version.")
    depth = len(table.root.split("/")) if table.root else 0
    return [_file(file, "parquet", depth) for file in sorted(found, key=_order)]


def source_stamps(
    source: Any, filesystem: Any = None, choose: Choose | None = None
) -> list[list[Any]] | None:
    """Return each file's path, size, and values that change with it or with its table.

    None says that a change could go unseen: the rows are in memory, or their store keeps no track.
    """
    if table := as_snapshot(source):
        files, name = list_table(table), table.name
    elif paths := as_paths(source):
        files, name = list_files(paths, filesystem), name_of(paths)
    else:
        return None
    files = choose(files, name) if choose else files

    def stamp(file: File) -> list[Any] | None:
        if file.table:
            return [file.table.version, file.entry.status and file.store.stamp(file.entry)]
        with _explained(file.path):
            return file.store.stamp(file.entry)

    with ThreadPoolExecutor(_REQUESTS) as pool:
        is_local = all(file.entry.status for file in files)
        stamps = list((map if is_local else pool.map)(stamp, files))
    if None in stamps:
        return None
    return [[file.path, file.size, own] for file, own in zip(files, stamps, strict=True)]


def _expand(
    store: Store, spellings: Sequence[str], shown: str, tables: dict[str, Snapshot]
) -> tuple[str, list[Found]]:
    """Return the folder below which hive keys count, and the files."""
    lack = f"There is no file or folder {shown}. Check the path."
    for path in spellings:
        entry = store.entry(path)
        if entry and not entry.is_folder:
            check_reachable(entry)
            if not iceberg.METADATA_FILE.fullmatch(entry.name):
                return posixpath.dirname(path), [Found(store, entry, entry.path)]
            table = load_table(iceberg.KIND, store, store.real_path(path))
            root, found = table.root, list(whole_table(table, store, table.root))
        else:
            root, pattern = (path.rstrip("/") or path, []) if entry else _split_glob(store, path)
            if not (entry or pattern):
                continue
            if top := entry or (store.entry(root) if root else Listed(root, is_folder=True)):
                check_reachable(top)
            found = Walk(store, pattern, tables).files(root) if top and top.is_folder else []
        if found:
            return root, sorted(_data_files(found, shown), key=_order)
        lack = f"There are no data files in {shown}. Check the path."
    raise DataError(lack)


def _split_glob(store: Store, path: str) -> tuple[str, list[str]]:
    """Return the folder at which a glob starts, and its pattern, which is empty if it is no glob.

    A folder that exists is meant as it is written, even if it is called 'run [1]'.
    """
    parts = path.rstrip("/").split("/")
    for depth, name in enumerate(parts):
        if _WILDCARD.search(name) and not store.entry("/".join(parts[: depth + 1])):
            return "/".join(parts[:depth]) or "/" * path.startswith("/"), parts[depth:]
    return path, []


def _data_files(found: Sequence[Found], shown: str) -> list[Found]:
    """Leave out the files with no known ending, with a warning, if others have one."""
    live = {file.entry.path for file in found if file.table}
    found = [file for file in found if file.table or file.entry.path not in live]
    named = [file for file in found if file.table or named_format(file.entry.path)]
    if named and len(named) < len(found):
        skipped = {file.entry.path for file in found} - {file.entry.path for file in named}
        warn(
            f"Skipping {len(skipped)} file(s) in {shown} that are not named as Parquet, Arrow or "
            f"CSV, such as {min(skipped)}. To read such files, list their paths."
        )
    return named or found


def _order(file: Found) -> Any:
    return natural_order(file.entry.path)


def _format(file: Found, csv: bool) -> FileFormat:
    named = "parquet" if file.table else named_format(file.entry.path)
    if named or not csv:
        return named or "parquet"
    with file.store.system.open_input_file(file.entry.path) as stream:
        start = stream.read(len(_PARQUET_MAGIC))
        stream.seek(max(file.entry.size - len(_PARQUET_MAGIC), 0))
        return "parquet" if start == stream.read() == _PARQUET_MAGIC else "csv"


def _file(found: Found, format: FileFormat, depth: int) -> File:
    folders, table = found.place.split("/")[:-1], found.table
    partition = [folder for folder in folders[depth:] if "=" in folder[1:]]
    if table is None or found.live is None:
        return File(found.store, found.entry, format, "/".join(partition))
    own = found.live.path.removeprefix(table.root).split("/")[:-1]
    outer: frozenset[str] = frozenset()
    if table.has_hive_folders:
        fixed = hive_keys("/".join(folder for folder in folders[:depth] if folder in own))
        outer = frozenset(fixed).intersection(found.live.values)
    else:
        partition = [folder for folder in partition if folder not in own]
    values = found.live.values
    keys = {name: value for name, value in values.items() if name not in found.live.defaulted}
    return File(found.store, found.entry, format, "/".join(partition), table, values, outer, keys)


@contextmanager
def _explained(given: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, OSError, ValueError) as error:
        shown = without_secrets(given)
        raise DataError(
            f"Cannot list {shown}: {str(error).replace(given, shown)}. Check the path, and the "
            "access to it."
        ) from error
