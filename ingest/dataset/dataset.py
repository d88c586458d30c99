"""What `Read` gives: a schema, and rows that are read only when they are needed."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import pyarrow as pa

from treemill.collective import Collective
from treemill.device import Device, to_host
from treemill.errors import ConfigError, DataError, TreemillWarning, suggestion
from treemill.ingest.dataset.features import draft_features
from treemill.ingest.dataset.queries import Queries
from treemill.ingest.dataset.roles import check_role_types
from treemill.ingest.dataset.stream import TRAINING, Batch, Part, Roles, SetName, own_rows
from treemill.ingest.encoding.encoder import match_columns
from treemill.ingest.schema import Schema
from treemill.ingest.sources.mapped import BatchFunction, MappedSource
from treemill.ingest.sources.source import Source
from treemill.ingest.tables.arrow_types import conform, require_columns, select, unify
from treemill.ingest.tables.frames import Column, pieces, to_arrow


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Training rows and validation sets. On a cluster, each worker reads its own share."""

    schema: Schema
    """The features, as yet without their categories and time origins."""
    parts: tuple[Part, ...]
    """The training source, then those of the validation sets that have their own."""
    valid: tuple[str, ...]
    """The names of the validation sets."""
    declared: frozenset[str]
    """The columns that the user said are categorical."""
    derived_types: Mapping[str, pa.DataType]
    collective: Collective

    def __repr__(self) -> str:
        source, kinds = self.parts[0].source, [feature.kind for feature in self.schema.features]
        categorical = f" ({kinds.count('category'):,} categorical)" * ("category" in kinds)
        return (
            f"<Dataset of {source.name}: {source.rows:,} rows, {len(kinds):,} features{categorical}"
            + "".join(f", label {name!r}" for name in self.schema.labels[:3])
            + "".join(f", validation set {name!r}" for name in self.valid)
            + ">"
        )

    @property
    def source_device(self) -> Device:
        """Where the training rows lie."""
        return self.parts[0].source.device

    def tables(self, name: SetName = TRAINING) -> Iterator[pa.Table]:
        """Yield this worker's training rows, or those of a validation set, in small tables.

        The columns are the features, then the labels, weight, query and offsets.
        """
        part = self._part(name)
        columns = self._columns(part)
        for batch in part.share(columns.names, self.collective):
            yield from _tables(batch, name, columns)

    def to_arrow(self, name: SetName = TRAINING) -> pa.Table:
        """Return what `tables` yields as one table."""
        tables = list(self.tables(name))
        return pa.concat_tables(tables or [self._columns(self._part(name)).empty_table()])

    def map_batches(self, function: BatchFunction) -> Self:
        """Pass the training and validation rows through `function`, in tables like `tables`'s.

        It may drop or add rows and columns, and must keep the labels, weight, query and offsets;
        every other column of its result is a feature. It is called on all rows now, to count
        them, and again on each pass of `Bin`. So it must give the same rows each time, and treat
        a row the same in any batch. It does not travel with the model.
        """
        parts = tuple(self._mapped(name, function) for name in (TRAINING, *self.valid))
        source, roles = parts[0].source, parts[0].roles.names
        names = [name for name in source.types if name not in roles]
        if not names:
            raise DataError("The function given to map_batches returned no features. Keep some.")
        select(source.schema, names)
        for part in parts[1:]:
            require_columns(names, part.types, "The feature", f"the mapped set {part.name!r}")
        categorical = {f.name for f in self.schema.features if f.kind == "category"} & self.declared
        schema = replace(self.schema, features=draft_features(names, source.types, categorical))
        return replace(self, schema=schema, parts=parts, derived_types={})

    def like(self, schema: Schema) -> Self:
        """Return the same rows with the features of `schema`, deriving those that it derives."""
        own, parts = self.schema, self.parts
        if own.derived and own.derived != schema.derived:
            recipes = [[(d.name, d.expression) for d in s.derived] for s in (own, schema)]
            if recipes[0] != recipes[1]:
                raise ConfigError(
                    f"Transform derives {dict(recipes[0])}, but the bins given in like were made "
                    f"with {dict(recipes[1])}. Derive the same columns, or leave Transform's out."
                )
        if own.derived:
            text = schema.text_columns.difference(name for d in own.derived for name, _ in d.inputs)
            parts = tuple(replace(part, source=part.source.with_text(text)) for part in parts)
            for part in parts:
                columns = part.types | dict(self.derived_types)
                require_columns(schema.names, columns, "The feature", part.source.name)
        else:
            parts = tuple(
                replace(
                    p,
                    source=match_columns(schema, p.source.with_text(schema.text_columns)),
                    steps=p.steps + schema.derived,
                )
                for p in parts
            )
        if taken := set(parts[0].roles.names).intersection(schema.inputs) & set(own.labels):
            raise DataError(f"The label {min(taken)!r} is a feature in like. Choose another label.")
        unused = set(own.names).difference(schema.names, schema.inputs)
        if unused and own.matrix_columns is None:
            warnings.warn(
                f"Leaving out {len(unused)} column(s) that the bins given in like do not have, "
                f"such as {min(unused)!r}. To learn from them, bin without like.",
                TreemillWarning,
                stacklevel=2,
            )
        return replace(self, schema=replace(schema, labels=own.labels), parts=parts)

    def _part(self, name: SetName) -> Part:
        for part in self.parts:
            if name in part.sets:
                return part
        raise ConfigError(
            f"There is no validation set {name!r}.{suggestion(str(name), self.valid)}"
        )

    def _columns(self, part: Part) -> pa.Schema:
        types = part.types | dict(self.derived_types)
        names = dict.fromkeys(self.schema.names + part.roles.names)
        return unify([("", pa.schema([(name, types[name]) for name in names]))])

    def _mapped(self, name: SetName, function: BatchFunction) -> Part:
        part = self._part(name)
        columns = self._columns(part)

        def read(start: int, stop: int) -> Iterator[pa.Table]:
            for batch in part.batches(columns.names, start, stop):
                yield from _tables(batch, name, columns)

        rows = own_rows(part.source, self.collective)
        source = MappedSource(read, rows, columns, function, self.collective)
        require_columns(
            part.roles.names, source.types, "The label, weight, query or offset", source.name
        )
        return make_part(source, name, part.roles, {}, {}, self.collective)


def make_part(
    source: Source,
    name: SetName,
    roles: Roles,
    arrays: Mapping[str, Any],
    fractions: Mapping[str, float],
    collective: Collective,
) -> Part:
    """Return a part that can number its queries, if it has any."""
    part = Part(source, name, roles, arrays, fractions)
    check_role_types(roles, part.types)
    if roles.query is None:
        return part
    read = partial(_read_column, Part(source, arrays=arrays), roles.query)
    queries = Queries(read, part.types[roles.query], own_rows(source, collective), collective)
    return replace(part, queries=queries)


def _read_column(part: Part, name: str, start: int, stop: int) -> Iterator[Column]:
    return (batch.column(name) for batch in part.batches([name], start, stop))


def _tables(batch: Batch, name: SetName, columns: pa.Schema) -> Iterator[pa.Table]:
    mask, first = batch.masks[name], 0
    whole = pa.table(batch.frame) if isinstance(batch.frame, pa.RecordBatch) else batch.frame
    for frame in pieces([whole], converted=True):
        piece = Batch(batch.first_row + first, frame, batch.arrays, {})
        table = pa.table([to_arrow(piece.column(n)) for n in columns.names], names=columns.names)
        table = conform(table, columns, "the data", exact=True)
        if mask is not None:
            table = table.filter(to_host(mask[first : first + frame.num_rows]))
        first += frame.num_rows
        if table.num_rows:
            yield table
