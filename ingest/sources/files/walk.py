"""Finding the data below a folder: plain files, and the live files of any tables."""

import json
import posixpath
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from treemill.errors import DataError
from treemill.ingest.sources.files.lakes.formats import load_table, table_above, table_kind
from treemill.ingest.sources.files.lakes.snapshot import LiveFile, Snapshot
from treemill.ingest.sources.files.names import is_hidden, matches, may_match_within, named_format
from treemill.ingest.sources.files.stores import Listed, Store

SCORES_FORMAT, SCORES_MANIFEST = "treemill's scores", "_manifest.json"


@dataclass(frozen=True)
class Found:
    """A data file."""

    store: Store
    entry: Listed
    place: str
    """The path whose folders give its hive keys: its own, unless a table keeps it elsewhere."""
    table: Snapshot | None = None
    live: LiveFile | None = None
    is_score: bool = False


@dataclass(frozen=True)
class Walk:
    """One listing of the files that match a glob's `pattern`, or of all if it is empty."""

    store: Store
    pattern: Sequence[str]
    tables: dict[str, Snapshot]
    """The tables read so far, by root, so that all paths of a source see one version of each."""

    def files(self, root: str) -> list[Found]:
        """Return the files below `root`. Our own scores count only where there is nothing else."""
        found = list(self._visit(root, (), (), is_in_table=False))
        return [file for file in found if not file.is_score] or found

    def _visit(
        self, folder: str, parts: tuple[str, ...], above: tuple[str, ...], is_in_table: bool
    ) -> Iterator[Found]:
        """`parts` lead from the root to `folder`, through the folders really at `above`."""
        real = self.store.real_path(folder)
        if real in above:
            raise DataError(f"{folder} is a link to a folder above it. Remove the link.")
        entries = self.store.children(folder)
        names = {entry.name for entry in entries}
        table = None
        if kind := table_kind(self.store, folder, names):
            table = kind, real
        elif not above or real != posixpath.join(above[-1], parts[-1]):
            table = table_above(self.store, real)
        if table is None or is_in_table:
            files = self._plain(entries, parts, (*above, real), is_in_table)
            if parts and SCORES_MANIFEST in names and self._holds_scores(folder):
                files = (replace(file, is_score=True) for file in files)
            yield from files
        elif matches(parts, self.pattern):
            yield from self._live(*table, folder, real, parts)
        else:
            # A glob may be after other files that lie there, and then the log is of no concern.
            matched = list(self._plain(entries, parts, (*above, real), is_in_table=True))
            others = [f for f in matched if named_format(f.place) in ("csv", "arrow")]
            is_concerned = len(others) < len(matched)
            yield from self._live(*table, folder, real, parts) if is_concerned else others

    def _plain(
        self,
        entries: Sequence[Listed],
        parts: tuple[str, ...],
        above: tuple[str, ...],
        is_in_table: bool,
    ) -> Iterator[Found]:
        for entry in entries:
            own = (*parts, entry.name)
            if is_hidden(entry.name) or not may_match_within(own, self.pattern):
                continue
            if entry.is_folder:
                yield from self._visit(entry.path, own, above, is_in_table)
            elif matches(own, self.pattern) or (entry.fault and not named_format(entry.path)):
                check_reachable(entry)
                if entry.status is None or stat.S_ISREG(entry.status.st_mode):
                    yield Found(self.store, entry, entry.path)

    def _live(
        self, kind: str, root: str, folder: str, real: str, parts: tuple[str, ...]
    ) -> Iterator[Found]:
        """Yield the matching live files in `folder`, which is really `real`, of a table."""
        if root not in self.tables:
            self.tables[root] = load_table(kind, self.store, root)
        table = self.tables[root]
        if real == root and matches(parts, self.pattern):
            yield from whole_table(table, self.store, folder)
            return
        for live in table.files:
            if _within(live.path, root) is None:
                raise DataError(
                    f"The {kind} table {root} has files outside its folder, such as {live.path}, "
                    "so a part of that folder may lack rows. Give the table's own folder, and "
                    "choose rows with Transform's filter."
                )
            rest = _within(live.path, real)
            if rest is not None and matches((*parts, *rest.split("/")), self.pattern):
                path = posixpath.join(folder, rest)
                yield _found(table, live, self.store, path, path)

    def _holds_scores(self, folder: str) -> bool:
        with self.store.system.open_input_stream(posixpath.join(folder, SCORES_MANIFEST)) as stream:
            try:
                manifest = json.loads(stream.read())
            except (RecursionError, ValueError):
                return False
        return isinstance(manifest, dict) and manifest.get("format") == SCORES_FORMAT


def whole_table(table: Snapshot, store: Store, folder: str) -> Iterator[Found]:
    """Yield all live files of a table whose root the user calls `folder`."""
    for live in table.files:
        rest = _within(live.path, table.root)
        place = posixpath.join(folder, rest or posixpath.basename(live.path))
        yield _found(table, live, store, place if rest else live.path, place)


def check_reachable(entry: Listed) -> None:
    """Refuse a link that leads nowhere, since rows may have lain behind it."""
    if entry.fault:
        raise DataError(f"{entry.path} {entry.fault}. Restore its target, or remove the link.")


def _found(table: Snapshot, live: LiveFile, store: Store, path: str, place: str) -> Found:
    name = f"the {table.kind} table {table.name}"
    if live.obstacle:
        raise DataError(
            f"{path} of {name} {live.obstacle}, which treemill cannot honour. {table.remedy}"
        )
    # A table never rewrites a file, so an object store need not be asked about each.
    entry = store.entry(path) if store.local_path(path) else Listed(path, size=live.size)
    if entry is None:
        raise DataError(f"{path} is a live file of {name}, but is gone. Restore it or the table.")
    check_reachable(entry)
    return Found(store, entry, place, table, live)


def _within(path: str, folder: str) -> str | None:
    """Return the rest of a path that lies in `folder`, or None."""
    path, start = path.lstrip("/"), posixpath.join(folder.strip("/"), "")
    return path.removeprefix(start) if path.startswith(start) else None
