"""CSV files, parsed by Arrow. What it cannot parse is explained, never guessed at."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from treemill.errors import DataError, TreemillWarning
from treemill.ingest.sources.files.listing import File
from treemill.ingest.sources.files.reader import Map, Outline, Wanted

_HEADER = "The first line must name the columns: remove any title or comment above it."


@dataclass(frozen=True)
class CsvReader:
    """The whole file is one block, and all of its rows decide the types."""

    delimiter: str | None
    decimal: str
    text: frozenset[str]

    def scan(self, file: File) -> Outline:
        table = self._parse(file, self.text)
        names = table.column_names
        if len(names) == 1 and (other := set(names[0]) & set(",;\t|") - {self._delimiter(file)}):
            raise DataError(
                f"{file.path} has one column, named {names[0]!r:.60}. If its fields are separated "
                f"by {min(other)!r}, pass delimiter={min(other)!r}. {_HEADER}"
            )
        unnamed = [
            i for i, name in enumerate(names) if not name and table[i].null_count < len(table)
        ]
        if unnamed == [0]:
            message = f"Skipping the first column of {file.path}, which has no name."
            warnings.warn(f"{message} To use it, name it.", TreemillWarning, stacklevel=2)
        elif unnamed:
            raise DataError(f"Column {unnamed[-1] + 1} of {file.path} has no name. {_HEADER}")
        for field in table.schema:
            if pa.types.is_binary(field.type):
                raise DataError(f"Column {field.name!r} of {file.path} is not UTF-8. Save it so.")
        return Outline(pa.schema([field for field in table.schema if field.name]), [len(table)])

    def read(
        self, file: File, blocks: range, columns: Wanted, spread: Map = map
    ) -> Iterator[pa.Table]:
        yield self._parse(file, columns.text).select(columns.names)

    def _delimiter(self, file: File) -> str:
        return self.delimiter or ("\t" if ".tsv" in file.path.lower()[-8:] else ",")

    def _parse(self, file: File, text: frozenset[str]) -> pa.Table:
        parse = csv.ParseOptions(delimiter=self._delimiter(file), newlines_in_values=True)
        types = dict.fromkeys(text, pa.string())
        convert = csv.ConvertOptions(decimal_point=self.decimal, column_types=types)
        try:
            with file.filesystem.open_input_stream(file.path) as stream:
                table = csv.read_csv(stream, parse_options=parse, convert_options=convert)
            names = [name.strip() for name in table.column_names]
        except (pa.ArrowInvalid, UnicodeDecodeError) as error:
            raise DataError(
                f"Cannot read {file.path} as CSV: {str(error)!r:.200}. Every line must have the "
                f"same number of fields, separated by {parse.delimiter!r} (see delimiter), in "
                f"UTF-8. {_HEADER}"
            ) from error
        columns = [_blank_to_null(column) for column in table.columns]
        return pa.table(columns, names=names)[: _filled_rows(columns)]


def _filled_rows(columns: Sequence[pa.ChunkedArray]) -> int:
    """Count the rows, less the lines of bare delimiters with which a spreadsheet may end."""
    if not len(columns[0]) or any(column[-1].is_valid for column in columns):
        return len(columns[0])
    filled = np.flatnonzero(reduce(pc.or_, map(pc.is_valid, columns)))
    return int(filled[-1]) + 1 if len(filled) else 0


def _blank_to_null(column: pa.ChunkedArray) -> pa.ChunkedArray:
    # Arrow's own option would also take 'NA' for missing, and that is Namibia.
    is_text = pa.types.is_string(column.type)
    return pc.if_else(pc.equal(column, ""), None, column) if is_text else column
