"""Which columns of a source `Read`'s settings mean: by name, by position or by pattern."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from treemill.cached import cached_property
from treemill.errors import ConfigError, DataError, suggestion
from treemill.ingest.dataset.column_tree import ColumnTree, Node, column_names, without
from treemill.ingest.dataset.roles import Roles, is_names
from treemill.ingest.sources.source import Source
from treemill.ingest.tables.annotations import is_unnamed_index

Columns: TypeAlias = tuple[str | int, ...]


@dataclass(frozen=True)
class ColumnChoice:
    """The settings `features`, `exclude` and `categorical`, over an opened source."""

    tree: ColumnTree
    roles: Roles
    features: Columns | None
    exclude: Columns
    categorical: Columns

    def declared(self) -> frozenset[str]:
        """Return the names of what is said to be categorical."""
        nodes = self._nodes(self.categorical, "categorical", self._not_features)
        return frozenset(own.name for own in nodes)

    def listed(self) -> frozenset[str]:
        """Return the features that are asked for one by one, and so are certainly meant."""
        names = column_names(self.features or (), "features", self.tree.source)
        return frozenset(names).intersection(self.tree.within_reach(names) if names else ())

    def chosen(self) -> tuple[list[Node], set[str]]:
        """Return the columns to learn from, and the parts of them to leave out."""
        excluded = {own.name for own in self._nodes(self.exclude, "exclude")}
        others = self._not_features
        if self.features is None:
            chosen = self.tree.roots(name for name in self.tree.source.types if name not in others)
        else:
            chosen = self._nodes(self.features, "features", others)
        chosen = without(chosen, excluded)
        if leaked := set(self.roles.labels).intersection(own.name for own in chosen):
            raise ConfigError(f"features names the label {min(leaked)!r}. Leave it out.")
        self._require_some(chosen)
        return chosen, excluded

    def leaves(self) -> list[Node]:
        """Return the features, with lists and structs opened."""
        leaves = self.tree.leaves(*self.chosen())
        self._require_some(leaves)
        return leaves

    def _require_some(self, nodes: Sequence[Node]) -> None:
        if not nodes and self.features != ():
            raise DataError(
                f"No column of {self.tree.source.name} is left to learn from. Exclude fewer, or "
                "give features=[] if Transform derives them all."
            )

    @cached_property
    def _not_features(self) -> set[str]:
        source = self.tree.source
        index = {*source.index_columns, *filter(is_unnamed_index, source.types)}
        return {*self.roles.names, *index.difference(self.categorical)}

    def _nodes(self, columns: Columns, setting: str, skipped: Collection[str] = ()) -> list[Node]:
        return self.tree.named(expanded(columns, setting, self.tree, skipped), setting)


def expanded(
    columns: Sequence[str | int], setting: str, tree: ColumnTree, skipped: Collection[str] = ()
) -> list[str]:
    """Return the names that `columns` stand for. A pattern takes none of those in `skipped`."""
    names = column_names(columns, setting, tree.source)
    if not (starred := [name for name in names if "*" in name]):
        return names
    known = tree.within_reach(starred)
    found = []
    for name in names:
        if "*" not in name or name in known:
            found.append(name)
            continue
        matches = _matching(name, known)
        if not (free := [own for own in matches if own not in skipped]):
            fault = (
                f"only columns with other roles, such as {matches[0]!r},"
                if matches
                else "no column"
            )
            raise DataError(
                f"In {setting}, the pattern {name!r} matches {fault} in "
                f"{tree.source.name}.{suggestion(name, known) * (not matches)} Correct it, or "
                "leave it out."
            )
        found += free
    return found


def with_labels_expanded(given: Mapping[str, Any], source: Source) -> dict[str, Any]:
    """Return the roles with the label's patterns as names, of columns that have no other role."""
    named = {
        role: [own] if isinstance(own, str) else own
        for role, own in given.items()
        if is_names(own, source)
    }
    if "label" not in named:
        return dict(given)
    labels = named.pop("label")
    others = {name for own in named.values() for name in own}
    names = expanded(labels, "label", ColumnTree(source), others)
    return dict(given) if names == list(labels) else {**given, "label": list(dict.fromkeys(names))}


def _matching(pattern: str, names: Iterable[str]) -> list[str]:
    """Only the star is special, since names such as `emb[0]` and `paid?` are common."""
    literal = re.sub(r"[?\[]", r"[\g<0>]", pattern)
    return list(filter(re.compile(fnmatch.translate(literal)).match, names))
