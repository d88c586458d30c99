"""The columns that are not features: labels, weight, query, offsets and kept columns."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from treemill.errors import DataError
from treemill.ingest.sources.in_memory import check_outputs, open_columns
from treemill.ingest.sources.source import Source
from treemill.ingest.tables.arrow_types import family, require_columns
from treemill.ingest.tables.frames import WholeColumn

ROLES = ("label", "weight", "query", "offset")


class Names(tuple[str, ...]):
    """Columns' names, which cannot be mistaken for a value for each row as a list can."""


@dataclass(frozen=True)
class Roles:
    """The columns that are not features."""

    labels: tuple[str, ...] = ()
    weight: str | None = None
    query: str | None = None
    offsets: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """All of them."""
        every = (*self.labels, self.weight, self.query, *self.offsets, *self.kept)
        return [name for name in dict.fromkeys(every) if name is not None]


def resolve_roles(
    given: Mapping[str, Any], source: Source, computed: Collection[str] = ()
) -> tuple[Roles, dict[str, WholeColumn]]:
    """Return the roles' column names, and the arrays that some of those names stand for.

    A name may be a column of the source, or one of those in `computed`.
    """
    known = {**source.types, **dict.fromkeys(computed)}
    names: dict[str, tuple[str, ...]] = {}
    arrays: dict[str, WholeColumn] = {}
    for role, value in given.items():
        if value is None:
            names[role] = ()
        elif is_names(value, source):
            names[role] = (value,) if isinstance(value, str) else tuple(value)
            what = "In keep," if role == "keep" else f"The {role}"
            require_columns(names[role], known, what, source.name)
            check_outputs(len(names[role]), role)
            if len(set(names[role])) < len(names[role]):
                raise DataError(f"{role} names a column twice. Name each once.")
        else:
            columns = _name_arrays(role, value, source, taken=arrays)
            names[role] = tuple(columns)
            arrays |= columns
        if role in ("weight", "query") and len(names[role]) > 1:
            raise DataError(f"{role} has {len(names[role])} columns. Give one value for each row.")
    weight, query = (next(iter(names[role]), None) for role in ("weight", "query"))
    return Roles(names["label"], weight, query, names["offset"], names.get("keep", ())), arrays


def array_names(role: str, count: int) -> list[str]:
    """Return the names that a role's columns go by when they are given as an array."""
    return [role] if count == 1 else [f"{role}_{k}" for k in range(count)]


def is_names(value: Any, source: Source) -> bool:
    """A list of text is column names, unless it has a value for each row and names none."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return len(value) != source.rows or any(item in source.types for item in value)
    return isinstance(value, str | Names)


def _name_arrays(
    role: str, value: Any, source: Source, taken: Mapping[str, WholeColumn]
) -> dict[str, WholeColumn]:
    columns = open_columns(value, role)
    for column in columns:
        if len(column) != source.rows:
            hint = "each row's query id, not the queries' sizes" if role == "query" else "one a row"
            raise DataError(
                f"{role} has {len(column):,} values, but {source.name} has {source.rows:,} rows. "
                f"Give {hint}."
            )
    names = array_names(role, len(columns))
    own = getattr(value, "column_names", None) or getattr(value, "columns", None)
    if own is not None and len(set(map(str, own))) == len(columns):
        names = list(map(str, own))
    while any(name in source.types or name in taken for name in names):
        names = [f"{name}_" for name in names]
    return dict(zip(names, columns, strict=True))


def check_role_types(roles: Roles, types: Mapping[str, pa.DataType]) -> None:
    """Refuse a column whose type cannot play its role."""
    numbers = ("number", "null")
    single = len(roles.labels) == 1
    for role, names, allowed, wanted in (
        ("label", roles.labels, (*numbers, "text") if single else numbers, "numbers"),
        ("weight", [roles.weight], numbers, "numbers"),
        ("query", [roles.query], (*numbers, "text", "time"), "numbers, text or times"),
        ("offset", roles.offsets, numbers, "numbers"),
        ("kept column", roles.kept, (*numbers, "text", "time", "duration"), "single values"),
    ):
        for name in names:
            if name is not None and family(types[name]) not in allowed:
                raise DataError(
                    f"The {role} {name!r} is {types[name]!s:.80}. Give it as {wanted}; in a CSV "
                    "file with decimal commas, pass decimal=','."
                )
