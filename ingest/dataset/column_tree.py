"""A source's columns as a tree, whose leaves may become features: `name.field` and `name[0]`."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from treemill.cached import cached_property
from treemill.errors import DataError
from treemill.ingest.schema import Place
from treemill.ingest.sources.source import Source, check_width
from treemill.ingest.tables.arrow_types import (
    is_plain,
    require_columns,
    value_type,
    warn_of_absent_columns,
)
from treemill.ingest.tables.frames import to_arrow
from treemill.ingest.tables.nested import (
    common_type,
    field_at,
    field_types,
    first_length,
    item_type,
)


class Node(NamedTuple):
    """A column, or something inside one."""

    name: str
    dtype: pa.DataType
    place: Place | None = None

    @property
    def path(self) -> tuple[str, ...]:
        """The source's column, and the fields that lead down from it."""
        return self.place.path if self.place else (self.name,)

    def is_among(self, names: Collection[str]) -> bool:
        """Say whether `names` has its name, or that of a struct or a list that holds it."""
        if self.place is None or not names:
            return self.name in names
        return any(own in names for own in (self.name, *self.place.outer_names))


def columns_of(leaves: Sequence[Node]) -> list[str]:
    """Return, once each, the source's columns in which some distinct nodes lie."""
    names = [place.path[0] if place else name for name, _, place in leaves]
    return list(dict.fromkeys(names)) if any(own.place for own in leaves) else names


def without(nodes: Iterable[Node], names: Collection[str]) -> list[Node]:
    """Return the nodes that are not among `names`."""
    return [own for own in nodes if not own.is_among(names)] if names else list(nodes)


class ColumnTree:
    """Looks inside a column only when asked to, since learning a list's length reads rows."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._children: dict[Place | str, list[Node]] = {}

    def named(self, columns: Sequence[str | int], setting: str) -> list[Node]:
        """Return what a setting lists, by name or by position. A column comes before a part."""
        names = column_names(columns, setting, self.source)
        known = self.within_reach(names) if names else {}
        require_columns(names, known, f"In {setting},", self.source.name)
        return [known[name] for name in names]

    def within_reach(self, names: Iterable[str]) -> dict[str, Node]:
        """Return the source's columns, and the parts of whatever one of `names` points into."""
        types = self.source.types
        inner: dict[str, Node] = {}
        # A name such as a.b[0] may lie in whatever is called a or a.b.
        wanted = {name for name in names if name not in types}
        outer = {own[:at] for own in wanted for at, sign in enumerate(own) if sign in ".["}
        pending = self.roots(name for name in types if name in outer)
        while pending:
            children = self._inside(pending.pop())
            inner |= {child.name: child for child in children if child.name not in types}
            pending += [child for child in children if child.name in outer]
        return self._columns | inner

    @cached_property
    def _columns(self) -> dict[str, Node]:
        return {own.name: own for own in self.roots(self.source.types)}

    def roots(self, names: Iterable[str]) -> list[Node]:
        """Return some of the source's own columns."""
        types, make = self.source.types, partial(tuple.__new__, Node)  # There may be millions.
        return [make((name, types[name], None)) for name in names]

    def leaves(self, nodes: Iterable[Node], left_out: Collection[str] = ()) -> list[Node]:
        """Return, in order and once each, all in `nodes` that has no parts and is not left out."""
        found: dict[str, Node] = {}
        for leaf in self._walk(nodes, left_out):
            if found.setdefault(leaf.name, leaf).place != leaf.place:
                part = leaf if leaf.place else found[leaf.name]
                raise _clash(leaf.name, part.path[0], self.source)
        if len(found) > len(self.source.types):
            check_width(len(found), "With its lists and structs opened, the source")
        check_places([(own.name, own.place) for own in found.values() if own.place], self.source)
        return list(found.values())

    def _walk(self, nodes: Iterable[Node], left_out: Collection[str]) -> Iterator[Node]:
        plain = None
        for node in without(nodes, left_out):
            if node.dtype is not plain and (children := self._inside(node)):
                yield from self._walk(children, left_out)
            else:
                plain = node.dtype
                yield node

    def _inside(self, node: Node) -> list[Node]:
        if is_plain(node.dtype):
            return []
        if (key := node.place or node.name) not in self._children:
            self._children[key] = self._items(node) or [
                Node(f"{node.name}.{name}", common_type(dtype), Place((*node.path, name)))
                for name, dtype in field_types(node.dtype)
            ]
        return self._children[key]

    def _items(self, node: Node) -> list[Node]:
        if (dtype := item_type(node.dtype)) is None:
            return []
        length = getattr(value_type(node.dtype), "list_size", None) or self._first_length(node)
        if not length:
            raise DataError(
                f"Column {node.name!r} holds lists, which become features if they have one length, "
                f"but {'no row has one' if length is None else 'the first is empty'}. Make empty "
                f"lists null, or leave it out with exclude=[{node.name!r}]."
            )
        check_width(length, f"The list {node.name!r}")
        dtype = common_type(dtype)
        return [
            Node(f"{node.name}[{item}]", dtype, Place(node.path, item, length))
            for item in range(length)
        ]

    def _first_length(self, node: Node) -> int | None:
        """Every worker reads the same first rows, and few of them unless they are null."""
        start, column = 0, node.path[0]
        while start < self.source.rows:
            stop = min(16 * start + 64, self.source.rows)
            for table in self.source.tables(start, stop, [column]):
                length = first_length(field_at(to_arrow(table[column]), node.path))
                if length is not None:
                    return length
            start = stop
        return None


def check_places(features: Iterable[tuple[str, Place | None]], source: Source) -> None:
    """Refuse a nested feature that shares a name, and warn of fields that some files lack."""
    holders: dict[str, tuple[str, ...]] = {}
    for name, place in features:
        if place is None or place.path[0] not in source.types:
            continue
        is_new = holders.get(place.holder) != place.path
        for own in (name, *place.outer_names[1:]) if is_new else (name,):
            if own in source.types:
                raise _clash(own, place.path[0], source)
        if holders.setdefault(place.holder, place.path) != place.path:
            raise _clash(place.holder, place.path[0], source)
    if fields := {name: path for name, path in holders.items() if len(path) > 1}:
        distinct = {id(schema): schema for _, schema in source.file_schemas}
        opened = {key: _fields_in(schema, fields) for key, schema in distinct.items()}
        schemas = [(where, opened[id(schema)]) for where, schema in source.file_schemas]
        warn_of_absent_columns(schemas, list(fields))


def _fields_in(schema: pa.Schema, fields: dict[str, tuple[str, ...]]) -> pa.Schema:
    """Return those of `fields` that a file has. If it lacks their struct, that has its warning."""

    def has(path: tuple[str, ...]) -> bool:
        dtype = schema.field(path[0]).type if path[0] in schema.names else pa.null()
        for name in path[1:]:
            if not (inner := dict(field_types(dtype))):
                break
            if name not in inner:
                return False
            dtype = inner[name]
        return True

    return pa.schema([(name, pa.null()) for name, path in fields.items() if has(path)])


def _clash(name: str, column: str, source: Source) -> DataError:
    return DataError(
        f"In {source.name}, {name!r} names both a part of the column {column!r} and another "
        f"column or part. Rename one of them, or train with exclude=[{column!r}]."
    )


def column_names(columns: Sequence[str | int], setting: str, source: Source) -> list[str]:
    """Return the names of columns that are given by name or by position."""
    known = list(source.types) if columns else []
    for column in columns:
        if isinstance(column, int) and not -len(known) <= column < len(known):
            raise DataError(
                f"{setting} has the position {column}, but {source.name} has {len(known)} "
                "columns. Count from 0."
            )
        if isinstance(column, int) and str(column) in source.types and known[column] != str(column):
            raise DataError(
                f"{setting} has the position {column}, which is the column {known[column]!r}, and "
                f"another is named {str(column)!r}. Give the name as text."
            )
    return [known[column] if isinstance(column, int) else column for column in columns]
