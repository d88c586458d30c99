"""What `Read` gives: a schema, and rows that are read only when they are needed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import pyarrow as pa

from treemill.collective import Collective
from treemill.device import Device, to_host
from treemill.errors import ConfigError, DataError, suggestion, warn
from treemill.ingest.dataset.checks import leak_error
from treemill.ingest.dataset.column_tree import ColumnTree, Node, check_places
from treemill.ingest.dataset.features import draft_features
from treemill.ingest.dataset.matching import match_columns, typed_like
from treemill.ingest.dataset.queries import Queries
from treemill.ingest.dataset.roles import Roles, check_role_types
from treemill.ingest.dataset.stream import TRAINING, Batch, RowStream, SetName
from treemill.ingest.schema import Schema
from treemill.ingest.sources.mapped import BatchFunction, MappedSource
from treemill.ingest.sources.source import Source, own_rows
from treemill.ingest.tables.arrow_types import conform, require_columns, select, unify
from treemill.ingest.tables.frames import Column, WholeColumn, pieces, to_arrow


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Training rows and validation sets. On a cluster, each worker reads its own share."""

    schema: Schema
    """The features, as yet without their categories and time origins."""
    streams: tuple[RowStream, ...]
    """The training source, then those of the validation sets that have their own."""
    valid: tuple[str, ...]
    """The names of the validation sets."""
    declared: frozenset[str]
    """The columns that the user said are categorical."""
    derived_types: Mapping[str, pa.DataType]
    collective: Collective
    is_split: bool = False
    """Whether `Split` has made the validation set 'valid'."""
    listed: frozenset[str] = frozenset()
    """The features that the user named one by one."""
    label_inputs: frozenset[str] = frozenset()
    """The columns that a derived label is computed from, and that no feature may read."""

    def __repr__(self) -> str:
        source, kinds = self.streams[0].source, [feature.kind for feature in self.schema.features]
        categorical = f" ({kinds.count('category'):,} categorical)" * ("category" in kinds)
        return (
            f"<Dataset of {source.name}: {source.rows:,} rows, {len(kinds):,} features{categorical}"
            + "".join(f", label {name!r}" for name in self.schema.labels[:3])
            + "".join(f", validation set {name!r}" for name in self.valid)
            + f", {self.folds} folds" * bool(self.folds)
            + ">"
        )

    @property
    def parts(self) -> tuple[RowStream, ...]:
        """The first release's name for `streams`."""
        return self.streams

    @property
    def folds(self) -> int:
        """How many folds `Split` has made of the training rows; 0 for none."""
        return self.streams[0].folds.count if self.streams[0].folds else 0

    @property
    def source_device(self) -> Device:
        """Where the training rows lie."""
        return self.streams[0].source.device

    def tables(self, name: SetName = TRAINING) -> Iterator[pa.Table]:
        """Yield this worker's training rows, or those of a validation set, in small tables.

        The columns are the features, then the labels, weight, query, offsets and kept ones.
        """
        stream = replace(self._stream(name), keeps_lists=False)
        columns = self._columns(stream)
        for batch in stream.share(columns.names, self.collective):
            yield from _tables(batch, name, columns)

    def to_arrow(self, name: SetName = TRAINING) -> pa.Table:
        """Return what `tables` yields as one table."""
        tables = list(self.tables(name))
        return pa.concat_tables(tables or [self._columns(self._stream(name)).empty_table()])

    def map_batches(self, function: BatchFunction) -> Self:
        """Pass the training and validation rows through `function`, in tables like `tables`'s.

        It may drop or add rows and columns, and must keep the labels, weight, query and offsets;
        every other column of its result is a feature. It is called on all rows now, to count
        them, and again on each pass of `Bin`. So it must give the same rows each time, and treat
        a row the same in any batch. It does not travel with the model.
        """
        if self.folds:
            raise ConfigError(
                "map_batches may add or drop rows, so their folds would be lost. Put Split after "
                "the stage that calls it."
            )
        streams = tuple(self._mapped(name, function) for name in (TRAINING, *self.valid))
        source, roles = streams[0].source, streams[0].roles.names
        both = set(self.schema.kept).intersection(self.schema.names)
        names = [name for name in source.types if name not in roles or name in both]
        if not names:
            raise DataError("The function given to map_batches returned no features. Keep some.")
        select(source.schema, names)
        for stream in streams[1:]:
            require_columns(names, stream.types, "The feature", f"the mapped set {stream.name!r}")
        categorical = {f.name for f in self.schema.features if f.kind == "category"} & self.declared
        # A part that comes back keeps its place, so that the model takes the nested column.
        tree, places = ColumnTree(source), {f.name: f.place for f in self.schema.nested}
        leaves = (
            Node(leaf.name, leaf.dtype, leaf.place or places.get(leaf.name))
            for leaf in tree.leaves(tree.roots(names))
        )
        schema = replace(self.schema, features=draft_features(leaves, categorical))
        streams = tuple(replace(stream, nested=schema.nested) for stream in streams)
        return replace(self, schema=schema, streams=streams, derived_types={})

    def like(self, schema: Schema) -> Self:
        """Return the same rows with the features of `schema`, deriving those that it derives."""
        own, streams = self.schema, self.streams
        if own.derived and own.derived != schema.derived:
            recipes = [[(d.name, d.expression) for d in s.derived] for s in (own, schema)]
            if recipes[0] != recipes[1]:
                raise ConfigError(
                    f"Transform derives {dict(recipes[0])}, but the bins given in like were made "
                    f"with {dict(recipes[1])}. Derive the same columns, or leave Transform's out."
                )
        if own.derived:
            text = schema.text_columns.difference(name for d in own.derived for name, _ in d.inputs)
            streams = tuple(
                replace(stream, source=stream.source.with_text(text)) for stream in streams
            )
            for stream in streams:
                columns = stream.types | dict(self.derived_types)
                wanted = (
                    f.place.path[0] if f.place and f.name not in columns else f.name
                    for f in schema.features
                )
                require_columns(wanted, columns, "The feature", stream.source.name)
                check_places(((own.name, own.place) for own in schema.nested), stream.source)
        else:
            streams = tuple(
                replace(
                    p,
                    source=match_columns(schema, typed_like(schema, p.source)),
                    steps=p.steps + schema.derived,
                )
                for p in streams
            )
        streams = tuple(replace(stream, nested=schema.nested) for stream in streams)
        if taken := set(streams[0].roles.names).intersection(schema.inputs) & set(own.labels):
            raise DataError(f"The label {min(taken)!r} is a feature in like. Choose another label.")
        if leaked := self.label_inputs.intersection(schema.inputs):
            raise leak_error(min(leaked), "the bins given in like read")
        unused = set(own.names).difference(schema.names, schema.inputs)
        if unused and own.matrix_columns is None:
            warn(
                f"Leaving out {len(unused)} column(s) that the bins given in like do not have, "
                f"such as {min(unused)!r}. To learn from them, bin without like."
            )
        schema = replace(schema.with_roles_of(own), offsets=own.offsets)
        return replace(self, schema=schema, streams=streams)

    def _stream(self, name: SetName) -> RowStream:
        for stream in self.streams:
            if name in stream.sets:
                return stream
        raise ConfigError(
            f"There is no validation set {name!r}.{suggestion(str(name), self.valid)}"
        )

    def _columns(self, stream: RowStream) -> pa.Schema:
        types = stream.types | dict(self.derived_types)
        inner = [feature.name for feature in self.schema.nested if feature.name not in types]
        types |= {own.name: own.dtype for own in ColumnTree(stream.source).named(inner, "features")}
        names = dict.fromkeys(self.schema.names + stream.roles.names)
        return unify([("", pa.schema([(name, types[name]) for name in names]))])

    def _mapped(self, name: SetName, function: BatchFunction) -> RowStream:
        stream = replace(self._stream(name), keeps_lists=False)
        columns = self._columns(stream)

        def read(start: int, stop: int) -> Iterator[pa.Table]:
            for batch in stream.batches(columns.names, start, stop):
                yield from _tables(batch, name, columns)

        rows = own_rows(stream.source, self.collective)
        source = MappedSource(read, rows, columns, function, self.collective)
        require_columns(
            stream.roles.names, source.types, "The label, weight, query or offset", source.name
        )
        return make_stream(source, name, stream.roles, {}, {}, self.collective)


def require_features(dataset: Dataset) -> Dataset:
    """Return `dataset`, unless it has nothing to learn from."""
    if not dataset.schema.features:
        raise DataError(
            "No column is left to learn from. Name some in Read's features, or derive them with "
            "Transform(columns=...). The columns that a derived label reads count only if named."
        )
    return dataset


def make_stream(
    source: Source,
    name: SetName,
    roles: Roles,
    arrays: Mapping[str, WholeColumn],
    fractions: Mapping[str, float],
    collective: Collective,
    role_types: Mapping[str, pa.DataType] | None = None,
) -> RowStream:
    """Check the roles' types, and return a stream that numbers its queries if it has any."""
    stream = RowStream(source, name, roles, arrays, fractions, role_types=role_types or {})
    check_role_types(roles, stream.types)
    if roles.query is None:
        return stream
    read = partial(_read_column, RowStream(source, arrays=arrays), roles.query)
    queries = Queries(read, stream.types[roles.query], own_rows(source, collective), collective)
    return replace(stream, queries=queries)


def _read_column(stream: RowStream, name: str, start: int, stop: int) -> Iterator[Column]:
    return (batch.column(name) for batch in stream.batches([name], start, stop))


def _tables(batch: Batch, name: SetName, columns: pa.Schema) -> Iterator[pa.Table]:
    mask, first = batch.masks[name], 0
    whole = pa.table(batch.frame) if isinstance(batch.frame, pa.RecordBatch) else batch.frame
    for frame in pieces([whole], copied=len(columns)):
        piece = Batch(batch.first_row + first, frame, batch.arrays, {})
        table = pa.table([to_arrow(piece.column(n)) for n in columns.names], names=columns.names)
        table = conform(table, columns, "the data", exact=True)
        if mask is not None:
            table = table.filter(to_host(mask[first : first + frame.num_rows]))
        first += frame.num_rows
        if table.num_rows:
            yield table
