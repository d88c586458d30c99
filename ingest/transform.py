"""The Transform stage."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, ClassVar

import pyarrow as pa
from pydantic import Field

from treemill.context import Context
from treemill.errors import ConfigError, DataError
from treemill.ingest.dataset.checks import leak_error
from treemill.ingest.dataset.column_tree import Node
from treemill.ingest.dataset.dataset import Dataset
from treemill.ingest.dataset.derived_roles import derive_roles
from treemill.ingest.dataset.expression_text import words
from treemill.ingest.dataset.expressions import define_among
from treemill.ingest.dataset.features import draft_features
from treemill.ingest.dataset.stream import Filter
from treemill.ingest.schema import Derived
from treemill.stage import Stage
from treemill.version import __version__


class Transform(Stage):
    """Derive columns, labels and weights, and choose rows, with row-wise Polars SQL on the host."""

    takes: ClassVar[type] = Dataset
    gives: ClassVar[type] = Dataset
    code_version: ClassVar[str] = __version__

    filter: str | None = None
    """Keeps the training and validation rows where it is true. It sees the derived columns."""
    columns: Mapping[str, str] = {}
    """Features to add or replace, in order. They travel with the model, which derives them too."""
    label: str | Annotated[Mapping[str, str], Field(min_length=1)] | None = None
    """The label's expression, or one for each target by name, in place of `Read`'s label. The
    columns that it reads are no longer features, unless `Read` names them in `features`."""
    weight: str | None = None
    """The expression of each row's weight, in place of `Read`'s. It may read the label."""

    def apply(self, value: Dataset, context: Context) -> Dataset:
        try:
            return self._extend(value)
        except DataError:
            # An index or an outer hive key is a column only once it is asked for.
            roles = [*self._labels().values(), self.weight]
            expressions = filter(None, [*self.columns.values(), self.filter, *roles])
            wider = _with_inputs(value, {word for own in expressions for word in words(own)})
        return self._extend(wider)

    def _labels(self) -> Mapping[str, str]:
        """A lone expression is its own name."""
        return {self.label: self.label} if isinstance(self.label, str) else self.label or {}

    def _extend(self, value: Dataset) -> Dataset:
        value, roles = derive_roles(value, self._labels(), self.weight, self.columns)
        train, schema = value.streams[0], value.schema
        derived_types = dict(value.derived_types)
        steps: list[Derived] = []
        for name, expression in self.columns.items():
            step, dtype = define_among(
                name, expression, train.types | derived_types, train.source.name
            )
            _check_derived(step, value)
            steps.append(step)
            derived_types[name] = dtype
        derived = [Node(name, derived_types[name]) for name in self.columns]
        features = {feature.name: feature for feature in schema.features}
        features |= {f.name: f for f in draft_features(derived, value.declared)}
        schema = replace(schema, features=(*features.values(),), derived=(*schema.derived, *steps))
        steps = [*roles, *steps]
        if self.filter is not None:
            step, dtype = define_among(
                "", self.filter, train.types | derived_types, train.source.name
            )
            if dtype != pa.bool_():
                raise ConfigError(f"filter {self.filter!r} gives {dtype}. Write a condition.")
            # Where it can go first, it spares the other expressions the rows that it drops.
            read = {name for name, _ in step.inputs}
            at = len(steps) if any(own.name in read for own in steps) else 0
            steps.insert(at, Filter("", step.expression, step.inputs))
        for stream in value.streams:
            stream.require_inputs(steps, value.derived_types)
        streams = tuple(replace(stream, steps=(*stream.steps, *steps)) for stream in value.streams)
        return replace(value, schema=schema, streams=streams, derived_types=derived_types)

    def rehearse(self, dataset: Dataset | None, context: Context) -> Dataset | None:
        return dataset and self.apply(dataset, context)


def _with_inputs(dataset: Dataset, names: set[str]) -> Dataset:
    streams = (
        replace(s, source=s.source.with_hidden_columns([*names, *s.types])) for s in dataset.streams
    )
    return replace(dataset, streams=tuple(streams))


def _check_derived(step: Derived, dataset: Dataset) -> None:
    for feature in dataset.schema.nested:
        place = feature.place
        if place and step.name != feature.name and step.name in (place.path[0], place.holder):
            raise ConfigError(
                f"Transform cannot derive {step.name!r}, which holds the feature "
                f"{feature.name!r}. Choose another name."
            )
    for stream in dataset.streams:
        if not step.name or step.name in (*stream.roles.names, *stream.role_types):
            raise ConfigError(
                f"Transform cannot derive {step.name!r}, which is a label, weight, query, offset "
                "or kept column, or is no name. Give features other names, and derive a label or "
                "a weight with Transform(label=..., weight=...)."
            )
        for name, _ in step.inputs:
            if name in dataset.label_inputs:
                raise leak_error(name, f"the derived column {step.name!r} reads")
            if name in (*stream.roles.labels, *stream.arrays, *stream.role_types):
                raise ConfigError(
                    f"The derived column {step.name!r} reads {name!r}, which is the label or is "
                    "not in the source, so new data will not have it. Derive it from other columns."
                )
