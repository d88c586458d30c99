"""What the library that wrote a table noted about its columns, beyond their stored types."""

import base64
import json
import re
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from treemill.ingest.tables.arrow_types import is_plain
from treemill.ingest.tables.periods import period_type

_UNNAMED_INDEX = re.compile(r"__(index_level_\d+|null_dask_index)__")


def is_unnamed_index(name: str) -> bool:
    """Say whether pandas or Dask made this name up, which shows even where their notes are lost."""
    return name.startswith("__") and _UNNAMED_INDEX.fullmatch(name) is not None


@dataclass(frozen=True)
class Annotations:
    """Names of columns, some of which may be stored as hive folders and not in the file."""

    index: frozenset[str] = frozenset()
    text: frozenset[str] = frozenset()
    categories: frozenset[str] = frozenset()
    ordered: frozenset[str] = frozenset()

    @classmethod
    def of(cls, metadata: dict[bytes, bytes] | None) -> Self:
        """Read the metadata of an Arrow schema or of a Parquet footer."""
        metadata, categories = metadata or {}, {}
        if written := metadata.get(b"ARROW:schema"):
            # Parquet gives dictionaries back only for text.
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
            types = zip(schema.names, schema.types, strict=True)
            categories = {n: t.ordered for n, t in types if isinstance(t, pa.DictionaryType)}
            metadata = (schema.metadata or {}) | metadata
        notes: dict[str, Any] = json.loads(metadata.get(b"pandas", b"{}"))
        text = set()
        for column in notes.get("columns", ()):
            name = str(column.get("field_name", column["name"]))
            if column["pandas_type"] == "categorical":
                categories.setdefault(name, (column["metadata"] or {}).get("ordered"))
            elif column["pandas_type"] == "unicode" or column["numpy_type"] in ("str", "string"):
                text.add(name)
        return cls(
            frozenset(name for name in notes.get("index_columns", ()) if isinstance(name, str)),
            frozenset(text),
            frozenset(categories),
            frozenset(name for name, ordered in categories.items() if ordered),
        )

    def restore(self, schema: pa.Schema) -> pa.Schema:
        """Return the columns with the types that they had before they were written."""
        return pa.schema([(field.name, self.type_of(field)) for field in schema])

    def type_of(self, field: pa.Field) -> pa.DataType:
        """Do as `restore` does for one column."""
        dtype = period_type(field) or field.type
        is_number = is_plain(dtype) or pa.types.is_decimal(dtype)
        if is_number and field.name in self.categories:
            dtype = pa.dictionary(pa.int32(), dtype, field.name in self.ordered)
        return dtype
