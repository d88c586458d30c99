"""The Read stage."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import pyarrow as pa
from pydantic import field_validator, model_validator

from treemill.context import Context
from treemill.errors import DataError, warn
from treemill.ingest.dataset.checks import (
    check_kinds,
    check_leaks,
    check_roles,
    warn_of_repeated_files,
)
from treemill.ingest.dataset.column_choice import ColumnChoice, expanded, with_labels_expanded
from treemill.ingest.dataset.column_tree import ColumnTree, columns_of, without
from treemill.ingest.dataset.dataset import Dataset, make_stream
from treemill.ingest.dataset.features import draft_features, numbered_drafts
from treemill.ingest.dataset.garbage import collector_paused
from treemill.ingest.dataset.matching import match_columns
from treemill.ingest.dataset.partition_choice import Condition, Latest, PartitionChoice
from treemill.ingest.dataset.roles import ROLES, Names, Roles, is_names, resolve_roles
from treemill.ingest.dataset.stream import TRAINING, RowStream
from treemill.ingest.schema import Feature, Schema
from treemill.ingest.sources.files.listing import source_stamps
from treemill.ingest.sources.foreign_columns import is_mapping
from treemill.ingest.sources.opening import open_source
from treemill.ingest.sources.options import Delimiter, Filesystem
from treemill.ingest.sources.source import Source
from treemill.ingest.tables.arrow_types import family
from treemill.ingest.tables.frames import WholeColumn
from treemill.paths import rebased
from treemill.stage import Stage
from treemill.version import __version__


class Read(Stage):
    """Open a source and say what its columns are for. No rows are read until `Bin` needs them."""

    gives: ClassVar[type] = Dataset
    code_version: ClassVar[str] = __version__
    name_settings: ClassVar[tuple[str, ...]] = ("source", *ROLES, "keep")
    per_row_settings: ClassVar[tuple[str, ...]] = ROLES
    advice: ClassVar[Mapping[str, str]] = {
        "group": "Use query, with an id for each row in place of the queries' sizes.",
        "qid": "Use query.",
        **dict.fromkeys(("init_score", "base_margin"), "Use offset."),
        **dict.fromkeys(("categorical_feature", "enable_categorical"), "Use categorical."),
    }

    source: Any
    """Paths, folders, globs or URLs of Parquet, Arrow or CSV; or a table, stream or matrix."""
    label: Any = None
    """A column's name or an array. Several names, a pattern or a 2-D array mean several targets."""
    weight: Any = None
    """Each row's weight: a column's name or an array."""
    query: Any = None
    """For ranking, each row's query id: a column's name or an array."""
    offset: Any = None
    """What each row's raw score starts from: a name or an array, or one for each output."""
    features: tuple[str | int, ...] | None = None
    """The columns to learn from, by name, position or a pattern such as `feature_*`. By default,
    all that have no other role. Give an empty list if `Transform` derives them all."""
    exclude: tuple[str | int, ...] = ()
    """Columns not to learn from, given in the same ways."""
    categorical: tuple[str | int, ...] = ()
    """Columns whose values name categories. Text and dictionary columns do so anyway."""
    valid: Any = None
    """A fraction of the rows, a source, a `Read`, or a mapping of names to those."""
    delimiter: Delimiter = None
    """What separates a CSV file's fields. By default what its header shows: , ; | or a tab."""
    decimal: Literal[".", ","] = "."
    """A CSV file's decimal mark."""
    filesystem: Filesystem = None
    """A pyarrow or fsspec filesystem in which to look the paths up."""
    partitions: Condition = None
    """A Polars SQL condition on the partitions' keys. The files of the others are not opened."""
    latest: Latest = None
    """For a partition key, how many of its last values to read, among those in `partitions`."""
    keep: tuple[str, ...] = ()
    """Columns, such as an era, that your own metric or objective gets in `data.columns`."""

    @field_validator("features", "exclude", "categorical", "keep", mode="before")
    @classmethod
    def _columns(cls, value: Any, info: Any) -> Any:
        if value is None:
            return None if info.field_name == "features" else ()
        items = [value] if isinstance(value, str | Integral) else value
        items = items.tolist() if hasattr(items, "tolist") else items
        if isinstance(items, list | tuple) and any(isinstance(item, bool) for item in items):
            raise ValueError("give names or positions, not booleans")
        return sorted(items, key=str) if isinstance(items, set | frozenset) else items

    @field_validator(*ROLES)
    @classmethod
    def _role(cls, value: Any) -> Any:
        if isinstance(value, Real | Mapping):
            raise ValueError("give a column's name, as text, or an array")
        return list(value) if isinstance(value, tuple) else value

    @field_validator("valid", mode="before")
    @classmethod
    def _validation(cls, valid: Any) -> Any:
        first = valid[0] if isinstance(valid, list) and valid else valid
        if isinstance(first, tuple) and len(first) == 2 and hasattr(first[0], "shape"):
            raise ValueError("give labels held in an array as valid=Read(x, label=y)")
        if is_mapping(valid) and "source" in valid:
            return cls(**valid)
        if is_mapping(valid):
            if not all(isinstance(name, str) and name for name in valid):
                raise ValueError("name each validation set with text")
            nested = {n: v for n, v in valid.items() if is_mapping(v) and "source" in v}
            return {**valid, **{name: cls(**settings) for name, settings in nested.items()}}
        return valid

    @model_validator(mode="after")
    def _check(self) -> Self:
        fractions = self._fractions()
        if any(not 0 < value < 1 for value in fractions.values()) or sum(fractions.values()) >= 1:
            raise ValueError("valid's fractions, and their sum, must be above 0 and below 1")
        for name, value in self._sets().items():
            if value is None or (isinstance(value, Read) and value.valid is not None):
                raise ValueError(f"valid {name!r} must be a fraction, a source or a plain Read")
        return self

    def relative_to(self, folder: Path) -> Self:
        """Return this stage with relative paths starting at `folder`."""

        def rebase(value: Any) -> Any:
            if isinstance(value, Read):
                return value.relative_to(folder)
            return rebased(value, folder)

        if self.filesystem is not None:
            return self
        update = {"source": rebase(self.source)}
        if is_mapping(self.valid):
            update["valid"] = {name: rebase(value) for name, value in self.valid.items()}
        elif self.valid is not None:
            update["valid"] = rebase(self.valid)
        return self.model_copy(update=update)

    def cache_identity(self) -> list[Any] | None:
        """Return values that change with every file read; None if any rows are in memory."""
        reads = (self, *self._validation_reads().values())
        stamps = [source_stamps(read.source, read.filesystem, read._choice()) for read in reads]
        return None if None in stamps else stamps

    identity = cache_identity  # Its name in the first release.

    def apply(self, value: None, context: Context) -> Dataset:
        source = self.open(context)
        choice, arrays = self.column_choice(source)
        roles, declared, listed = choice.roles, choice.declared(), choice.listed()
        stream = make_stream(source, TRAINING, roles, arrays, self._fractions(), context.collective)
        features, declared = self._features(choice, declared, listed, arrays, context)
        schema = Schema(
            features,
            roles.labels,
            matrix_columns=None if source.named else len(source.types),
            offsets=roles.offsets,
            weight=None if roles.weight in arrays else roles.weight,
            query=None if roles.query in arrays else roles.query,
            kept=roles.kept,
        )
        stream = replace(stream, nested=schema.nested)
        # A pattern means for every set the columns that it found for training.
        label = Names(roles.labels) if is_names(self.label, source) else self.label
        reads = self.model_copy(update={"label": label})._validation_reads()
        others = [read._validation_stream(n, schema, stream, context) for n, read in reads.items()]
        warn_of_repeated_files(source, others)
        streams, sets = (stream, *others), tuple(self._sets())
        return Dataset(schema, streams, sets, declared, {}, context.collective, listed=listed)

    @collector_paused()
    def _features(
        self,
        choice: ColumnChoice,
        declared: frozenset[str],
        listed: frozenset[str],
        arrays: Collection[str],
        context: Context,
    ) -> tuple[Sequence[Feature], frozenset[str]]:
        """Check the chosen columns. Return their features, and all that are categorical."""
        source, roles = choice.tree.source, choice.roles
        takes_all = self.features is None and not self.exclude and set(roles.names) <= set(arrays)
        if source.is_sparse and not source.named and source.types and takes_all:
            check_leaks({role: getattr(self, role) for role in ROLES}, source.types)
            return numbered_drafts(choice.tree, declared), declared
        leaves = choice.leaves()
        inner = [leaf for leaf in leaves if leaf.place]
        declared |= {leaf.name for leaf in inner if leaf.is_among(declared)}
        names = columns_of(leaves)
        source.check_columns(names + [name for name in roles.names if name not in arrays])
        columns = columns_of(without(leaves, listed)) if listed else names
        named = columns + [leaf.name for leaf in without(inner, listed)]
        check_leaks({role: getattr(self, role) for role in ROLES}, named if arrays else ())
        doubtful = source.guessed_columns([name for name in columns if name not in declared])
        for doubt in doubtful if context.collective.rank == 0 else ():
            warn(doubt)
        return draft_features(leaves, declared), declared

    def rehearse(self, dataset: Dataset | None, context: Context) -> Dataset:
        return self.apply(None, context)

    def open(self, context: Context, text: frozenset[str] = frozenset()) -> Source:
        """Open the source. CSV columns and hive keys named in `text` stay text."""
        source = open_source(
            self.source,
            text=text,
            filesystem=self.filesystem,
            delimiter=self.delimiter,
            decimal=self.decimal,
            collective=context.collective,
            threads=context.threads,
            choose=self._choice(),
        )
        roles = [getattr(self, role) for role in ROLES if _is_names(getattr(self, role))]
        played = [name for own in roles for name in ([own] if isinstance(own, str) else own)]
        named = [*played, *self.keep, *(self.features or ()), *self.exclude, *self.categorical]
        source = source.with_hidden_columns([name for name in named if isinstance(name, str)])
        codes = expanded(self.categorical, "categorical", ColumnTree(source), played)
        codes += [self.query] if isinstance(self.query, str) else []
        codes += [name for name, own in source.types.items() if isinstance(own, pa.DictionaryType)]
        return source.with_codes(codes).with_exact_ids(codes)

    def feature_names(self, stream: RowStream) -> list[str]:
        """Return the names of an opened source's features."""
        return [leaf.name for leaf in self._choose(stream.source, stream.roles).leaves()]

    def column_choice(self, source: Source) -> tuple[ColumnChoice, dict[str, WholeColumn]]:
        """Return what an opened source's columns are for, and the roles that came as arrays."""
        given = {role: getattr(self, role) for role in ROLES} | {"keep": Names(self.keep)}
        roles, arrays = resolve_roles(with_labels_expanded(given, source), source)
        return self._choose(source, roles), arrays

    def _choose(self, source: Source, roles: Roles) -> ColumnChoice:
        return ColumnChoice(
            ColumnTree(source), roles, self.features, self.exclude, self.categorical
        )

    def _choice(self) -> PartitionChoice:
        return PartitionChoice(self.partitions, self.latest)

    def _sets(self) -> dict[str, Any]:
        if is_mapping(self.valid):
            return dict(self.valid)
        return {} if self.valid is None else {"valid": self.valid}

    def _fractions(self) -> dict[str, float]:
        return {name: float(v) for name, v in self._sets().items() if isinstance(v, Real)}

    def _validation_reads(self) -> dict[str, "Read"]:
        """Return each validation source as a Read, with this one's column names and options."""
        shared = {name: getattr(self, name) for name in ("delimiter", "decimal", "filesystem")}
        shared |= {role: getattr(self, role) for role in ROLES if _is_names(getattr(self, role))}
        reads = {}
        for name, value in self._sets().items():
            if not isinstance(value, Real):
                read = value if isinstance(value, Read) else Read(source=value)
                own = read.model_fields_set
                update = {k: shared[k] for k in shared.keys() - own} | {"keep": self.keep}
                reads[name] = read.model_copy(update=update)
        return reads

    def _validation_stream(
        self, name: str, schema: Schema, train: RowStream, context: Context
    ) -> RowStream:
        text = frozenset(n for n, dtype in train.types.items() if family(dtype) == "text")
        try:
            source = match_columns(schema, self.open(context, text))
            choice, arrays = self.column_choice(source)
            stream = make_stream(source, name, choice.roles, arrays, {}, context.collective)
            source.check_columns([name for name in choice.roles.names if name not in arrays])
            check_roles(stream, train)
            check_kinds(source, train.source, [f.name for f in schema.features if not f.place])
        except DataError as error:
            raise DataError(f"{error} This is in the validation set {name!r}.") from error
        return replace(stream, nested=schema.nested)


def _is_names(value: Any) -> bool:
    return isinstance(value, str | Names) or (
        isinstance(value, list)
        and all(isinstance(item, str) for item in value)
        and len(set(value)) == len(value)
    )
