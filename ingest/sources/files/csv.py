"""CSV files, parsed by Arrow. Its result is checked, and its failures are explained."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from treemill.errors import DataError
from treemill.ingest.sources.files.csv_lines import (
    HEADER_RULE,
    Header,
    check_decimal_points,
    check_quotes,
    check_widths,
    first_rows,
    read_header,
    swallowed_rows,
)
from treemill.ingest.sources.files.guesses import doubts_of, names_are_values
from treemill.ingest.sources.files.listing import File
from treemill.ingest.sources.files.reader import Map, Outline, Wanted
from treemill.ingest.tables.arrow_types import WHOLE_DECIMAL

_MISSING = tuple(csv.ConvertOptions().null_values)
"""What counts as missing in a column that is not text."""
_BLOCK_BYTES = (1 << 20, 1 << 25, 2**31 - 1)
"""Arrow parses blocks side by side, and a row must fit into one."""


@dataclass(frozen=True)
class CsvReader:
    """The whole file is one block, and all of its rows decide the types."""

    delimiter: str | None
    decimal: str
    text: frozenset[str]
    whole: frozenset[str] = frozenset()
    """Columns of whole numbers that may be too large for int64."""
    spellings: frozenset[str] = frozenset()
    """Names that a header's take the place of, if they differ only in letter case."""

    def scan(self, file: File) -> Outline:
        header = read_header(file, self.delimiter)
        if (self.delimiter, header.delimiter, self.decimal) == (None, ";", "."):
            check_decimal_points(file, header)
        table, warnings = self._parse(file, header, self.text), []
        names = table.column_names
        for field in table.schema:
            if pa.types.is_binary(field.type):
                raise DataError(f"Column {field.name!r} of {file.path} is not UTF-8. Save it so.")
        if _has_line_breaks(table):
            check_quotes(file, header)
            warnings.append(swallowed_rows(file, header))
        if names_are_values(table, self.decimal):
            fault = (
                f"Line {header.line} of {file.path}, {header.delimiter.join(names)!r:.60}, looks "
                "like values, but is taken for the columns' names. Add a header line that has them."
            )
            if len(set(names)) < len(names) or not all(names[1:]):
                raise DataError(fault)
            warnings.append(fault)
        unnamed = [i for i, n in enumerate(names) if not n and table[i].null_count < len(table)]
        if unnamed == [0]:
            warnings.append(
                f"Skipping the first column of {file.path}, which has no name. To use it, name it."
            )
        elif unnamed:
            raise DataError(f"Column {unnamed[-1] + 1} of {file.path} has no name. {HEADER_RULE}")
        rows = self._filled_rows(file, header, table)
        if rows < len(table):
            warnings.append(
                f"Skipping the last {len(table) - rows:,} line(s) of {file.path}, in which every "
                "field is empty. If they are rows, write NA in a field of each."
            )
        return Outline(
            pa.schema([field for field in table.schema if field.name]),
            [rows],
            warnings=tuple(filter(None, warnings)),
            doubts=tuple(doubts_of(table, first_rows(file, header), file.path)),
        )

    def read(
        self, file: File, blocks: range, columns: Wanted, spread: Map = map
    ) -> Iterator[pa.Table]:
        header = read_header(file, self.delimiter)
        table = self._parse(file, header, columns.text | self.text)
        yield table.select(columns.names)[: self._filled_rows(file, header, table)]

    def _names(self, header: Header) -> list[str]:
        names = [name.strip() for name in header.names]
        counts = Counter(name.casefold() for name in names)
        wanted = {name.casefold(): name for name in sorted(self.spellings)}
        return [wanted.get(n.casefold(), n) if counts[n.casefold()] == 1 else n for n in names]

    def _parse(
        self, file: File, header: Header, text: frozenset[str], missing: Sequence[str] = _MISSING
    ) -> pa.Table:
        names = self._names(header)
        chosen = dict.fromkeys(self.whole, WHOLE_DECIMAL) | dict.fromkeys(text, pa.string())
        types = {own: chosen[n] for own, n in zip(header.names, names, strict=True) if n in chosen}
        table = self._read_csv(file, header, types, missing)
        guessed = (c for name, c in zip(names, table.columns, strict=True) if name not in text)
        if blanks := {field for column in guessed for field in _blank_fields(column)}:
            table = self._read_csv(file, header, types, [*missing, *blanks])
        return pa.table([_blank_to_null(column) for column in table.columns], names=names)

    def _read_csv(
        self, file: File, header: Header, types: Mapping[str, pa.DataType], missing: Sequence[str]
    ) -> pa.Table:
        parse = csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        )
        convert = csv.ConvertOptions(
            decimal_point=self.decimal, column_types=types, null_values=missing
        )
        for size in _BLOCK_BYTES:
            read = csv.ReadOptions(block_size=size, skip_rows=header.line - 1)
            try:
                with file.filesystem.open_input_stream(file.path) as stream:
                    table: pa.Table = csv.read_csv(stream, read, parse, convert)
                return table
            except pa.ArrowInvalid as error:
                failure = error
                if not re.search("straddl|Empty CSV", str(error)):
                    break
        check_quotes(file, header)
        check_widths(file, header)
        raise DataError(f"Cannot read {file.path} as CSV: {str(failure)!r:.200}.") from failure

    def _filled_rows(self, file: File, header: Header, table: pa.Table) -> int:
        """Count the rows, less the lines of bare delimiters with which a spreadsheet may end."""
        columns = table.columns
        if len(columns) < 2 or not len(table) or any(column[-1].is_valid for column in columns):
            return len(table)
        columns = self._parse(file, header, frozenset(), [""]).columns  # So that NA is a value.
        filled = np.flatnonzero(reduce(pc.or_, map(pc.is_valid, columns)))
        return int(filled[-1]) + 1 if len(filled) else 0


def _has_line_breaks(table: pa.Table) -> bool:
    texts = [column for column in table.columns if pa.types.is_string(column.type)]
    texts.append(pa.chunked_array([table.column_names], pa.string()))
    chunks = (chunk.buffers()[2] for column in texts for chunk in column.chunks)
    return any(b"\n" in data or b"\r" in data for data in (c.to_pybytes() for c in chunks if c))


def _blank_fields(column: pa.ChunkedArray) -> list[str]:
    """Return the values that are nothing but spaces, which alone may have made a column text."""
    if not pa.types.is_string(column.type):
        return []
    return list(column.filter(pc.ascii_is_space(column)).unique().to_pylist())


def _blank_to_null(column: pa.ChunkedArray) -> pa.ChunkedArray:
    # Arrow's own option would also take 'NA' for missing, and that is Namibia.
    is_text = pa.types.is_string(column.type)
    return pc.if_else(pc.equal(column, ""), None, column) if is_text else column
