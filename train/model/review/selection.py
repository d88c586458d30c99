"""Which rows of a source a model is judged on, and which of its columns have roles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from treemill.collective import Collective
from treemill.errors import ConfigError, DataError, suggestion, warn
from treemill.ingest.dataset.dataset import make_stream
from treemill.ingest.dataset.expression_text import words
from treemill.ingest.dataset.expressions import define_among, result_type
from treemill.ingest.dataset.matching import match_columns, typed_like
from treemill.ingest.dataset.roles import Names, resolve_roles
from treemill.ingest.dataset.stream import TRAINING, Filter, RowStream
from treemill.ingest.schema import Derived, Schema, inputs_of
from treemill.ingest.sources.source import Source
from treemill.ingest.tables.arrow_types import require_columns


@dataclass(frozen=True, kw_only=True)
class Selection:
    """What to read beside the features. A role is as in `Read`, or False for none, or None for
    the column that training had.
    """

    label: Any = None
    weight: Any = None
    query: Any = None
    offset: Any = None
    keep: str | Sequence[str] | None = None
    by: str | None = None
    filter: str | None = None

    def stream(self, schema: Schema, source: Source, collective: Collective) -> RowStream:
        """Check the columns, and return the rows that a model of this schema is judged on."""
        if not isinstance(self.by, str | None):
            raise ConfigError(f"by is {self.by!r:.80}. Name one column.")
        given = self._roles(schema)
        named = [
            name
            for own in given.values()
            if type(own) is list
            for name in own[:]
            if type(name) is str
        ]
        named += [own for own in (*given.values(), self.by) if isinstance(own, str)]
        keep = [self.keep] if isinstance(self.keep, str) else self.keep
        named += [*(schema.kept if keep is None else keep)]
        named += inputs_of(schema.derived_roles, [own.name for own in schema.derived_roles])
        source = typed_like(schema, source)
        source = source.with_hidden_columns([*schema.inputs, *named, *words(self.filter or "")])
        source = match_columns(schema, source)
        self._check_trained_roles(given, schema, source, collective)
        recipes = self._recipes(given, schema, source)
        read = {name: dtype for own in recipes for name, dtype in own.inputs}
        source = source.with_text([name for name, own in read.items() if own.endswith("string")])
        ids = [own for own in (given["query"], self.by) if isinstance(own, str)]
        ids = [name for name in ids if name in source.types and name not in schema.inputs]
        source = source.with_codes(ids).with_exact_ids(ids)
        computed = {step.name: result_type(step) for step in recipes}
        # Most metrics need no kept column, and one that does gets an error when it asks.
        keep = [name for name in schema.kept if name in source.types] if keep is None else keep
        roles, arrays = resolve_roles(
            _as_names(given, computed) | {"keep": Names(keep)}, source, computed
        )
        if len(roles.labels) != len(schema.labels):
            raise DataError(
                f"The model learned {len(schema.labels)} label(s), and {len(roles.labels)} are "
                "given. Give one for each, in the model's order."
            )
        stream = make_stream(source, TRAINING, roles, arrays, {}, collective, computed)
        stored = inputs_of(recipes, roles.names)
        source.check_columns([name for name in stored if name not in arrays])
        if self.by is not None:
            known = [*source.types, *(column.name for column in schema.derived)]
            require_columns([self.by], known, "In by,", source.name)
        return replace(stream, steps=self._steps(stream, schema, recipes), nested=schema.nested)

    def _roles(self, schema: Schema) -> dict[str, Any]:
        trained = {
            "label": schema.labels[0] if len(schema.labels) == 1 else list(schema.labels),
            "weight": schema.weight,
            "query": schema.query,
            "offset": list(schema.offsets) or None,
        }
        given = {role: getattr(self, role) for role in trained}
        if given["label"] is False:
            raise ConfigError("label is False, but metrics need one. Leave it out, or name it.")
        return {
            role: trained[role]
            if own is None or own is True
            else None
            if own is False
            else list(own)
            if type(own) is tuple
            else own
            for role, own in given.items()
        }

    def _check_trained_roles(
        self, given: dict[str, Any], schema: Schema, source: Source, collective: Collective
    ) -> None:
        """Refuse a source that lacks a column which training had, or drop it from `given`."""
        for role, own in given.items():
            if getattr(self, role) is not None:
                continue
            names = [own] if isinstance(own, str) else own or []
            inputs = inputs_of(schema.derived_roles, names)
            if (absent := next((n for n in inputs if n not in source.types), None)) is None:
                continue
            how = "computed from " * (absent not in names)
            fault = f"Training's {role} was {how}{absent!r}, which {source.name} lacks."
            remedy = f"Give {role} a column's name or an array"
            if role in ("label", "offset"):
                remedy += ", or False to do without" * (role == "offset")
                raise DataError(f"{fault}{suggestion(absent, source.types)} {remedy}.")
            given[role] = None
            if role == "weight" and collective.rank == 0:
                warn(f"{fault} All rows weigh the same. {remedy}, or False if that is meant.")

    def _recipes(self, given: Mapping[str, Any], schema: Schema, source: Source) -> list[Derived]:
        """Return the steps that compute roles as training did.

        A name that the caller gives means the source's column, if it has one.
        """
        wanted = set(words(self.filter or "")).difference(source.types)
        for role in ("label", "weight"):
            names = given[role] if isinstance(given[role], list) else [given[role]]
            own = {name for name in names if isinstance(name, str)}
            is_trained = getattr(self, role) is None or getattr(self, role) is True
            if is_trained or own <= {*source.types, *(step.name for step in schema.derived_roles)}:
                wanted |= own if is_trained else own.difference(source.types)
        recipes: list[Derived] = []
        for step in reversed(schema.derived_roles):
            if step.name in wanted:
                recipes.insert(0, step)
                wanted.update(name for name, _ in step.inputs)
        for name in inputs_of(recipes, [step.name for step in recipes]):
            require_columns([name], source.types, "The label's or weight's input", source.name)
        return recipes

    def reads_derived(self, schema: Schema) -> bool:
        """Say whether the filter may need the columns that a model derives."""
        return any(
            column.name in words(self.filter or "")
            for column in (*schema.derived_roles, *schema.derived)
        )

    def _steps(
        self, stream: RowStream, schema: Schema, recipes: Sequence[Derived]
    ) -> tuple[Derived, ...]:
        """As in `Transform`, the filter sees the derived columns, and goes first if it can."""
        steps = (*recipes, *schema.derived)
        if self.filter is None:
            return steps
        types, where, is_last = dict(stream.types), stream.source.name, self.reads_derived(schema)
        for column in schema.derived if is_last else ():
            types[column.name] = define_among(column.name, column.expression, types, where)[1]
        step, dtype = define_among("", self.filter, types, where)
        if dtype != pa.bool_():
            raise ConfigError(f"filter {self.filter!r} gives {dtype}. Write a condition.")
        condition = Filter("", step.expression, step.inputs)
        return (*steps, condition) if is_last else (condition, *steps)


def _as_names(given: Mapping[str, Any], computed: Mapping[str, pa.DataType]) -> dict[str, Any]:
    """Mark a list of computed labels as names, since it may be as long as the source."""
    label = given["label"]
    is_computed = type(label) is list and any(type(n) is str and n in computed for n in label)
    return {**given, "label": Names(label) if is_computed else label}
