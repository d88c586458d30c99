"""Finding a model's input columns in new data."""

from treemill.errors import DataError
from treemill.ingest.dataset.column_tree import check_places
from treemill.ingest.schema import Schema
from treemill.ingest.sources.source import NamedMatrix, Source
from treemill.ingest.tables.arrow_types import require_columns


def match_columns(schema: Schema, source: Source) -> Source:
    """Return `source` with the schema's inputs: a table's by name, and a matrix's by position."""
    if not source.named:
        width = len(source.types)
        if width != schema.matrix_columns:
            source = _name_matrix(schema, source, width)
    # A struct or a list is absent only if none of its parts has come in its place.
    flat = {f.place.path[0] for f in schema.nested if f.place and f.name in source.types}
    inputs = schema.inputs
    if flat := flat.difference(source.types):
        inputs = schema.inputs_in(set(inputs) - flat)
    if absent := [name for name in inputs if name not in source.types]:
        source = source.with_hidden_columns(absent)
        require_columns(absent, source.types, "The feature", source.name)
    if source.file_schemas:
        source = source.with_exact_ids(schema.id_columns)
        source.check_columns(inputs)
    check_places(((feature.name, feature.place) for feature in schema.nested), source)
    return source


def typed_like(schema: Schema, source: Source) -> Source:
    """Return `source` with those of the schema's inputs as text that were text in training."""
    text = schema.text_columns
    return source.without_text(set(schema.inputs_in(source.types)) - text).with_text(text)


def _name_matrix(schema: Schema, source: Source, width: int) -> Source:
    expected = schema.matrix_columns or len(schema.features)
    if schema.derived and schema.matrix_columns is None:
        raise DataError("Derived columns need their inputs by name. Give a table, not a matrix.")
    if width != expected:
        raise DataError(
            f"The matrix has {width} columns, but training had {expected}. Give the same "
            "columns, in the same order."
        )
    return NamedMatrix(source, schema.names)
