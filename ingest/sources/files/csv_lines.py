"""A CSV file as numbered lines: for its header, and to say where Arrow's parser went wrong."""

import csv
import io
import re
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from treemill.errors import DataError
from treemill.ingest.sources.files.listing import File

HEADER_RULE = "The first line must name the columns: remove any title or comment above it."

_DELIMITERS = ",;\t|"
_FIRST_FIELDS = 1 << 15
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*')
_DECIMAL_COMMA = re.compile(r"\s*-?[\d.]+,\d+\s*")
_QUOTED = re.compile(r'"[^"]*"')


class Line(NamedTuple):
    """One row, which takes several lines where a quoted field holds line breaks."""

    first: int
    last: int
    fields: list[str] | None
    """None if its quotes do not pair up."""


@dataclass(frozen=True)
class Header:
    """How a file begins."""

    delimiter: str
    line: int
    """The number of the line that names the columns, from 1."""
    names: list[str]
    """As written, spaces and all."""


def read_header(file: File, given: str | None) -> Header:
    """Find the names, and unless it is `given` the delimiter, if they leave no doubt of it."""
    with closing(_text(file)) as text:
        filled = ((number, line) for number, line in enumerate(text, 1) if line.strip())
        number, line = next(filled, (1, ""))
        if hint := _EXCEL_HINT.fullmatch(line):
            if hint[1] != given:
                raise DataError(
                    f"Line {number} of {file.path} is {line.strip()!r}, a hint for Excel. Pass "
                    f"delimiter={hint[1]!r}, and it is skipped."
                )
            number, line = next(filled, (number + 1, ""))
    usual = given or ("\t" if ".tsv" in file.path.lower()[-8:] else ",")
    found = [mark for mark in _DELIMITERS if mark in _QUOTED.sub("", line)]
    delimiter = found[0] if len(found) == 1 and not given else usual
    if found and delimiter not in found and delimiter not in line:
        raise DataError(
            f"Line {number} of {file.path} is {line.strip()!r:.60}, which has no {delimiter!r}. If "
            f"its fields are separated by {found[0]!r}, pass delimiter={found[0]!r}. {HEADER_RULE}"
        )
    with closing(_lines(file, delimiter, number, strict=False)) as lines:
        names = next(lines, Line(number, number, [])).fields
    return Header(delimiter, number, names or [])


def first_rows(file: File, header: Header) -> list[list[str]]:
    """Return the fields of some rows as they are written."""
    wanted = max(_FIRST_FIELDS // max(len(header.names), 1), 1)
    with closing(_lines(file, header.delimiter, header.line, strict=False)) as lines:
        return [line.fields or [] for line in islice(lines, 1, 1 + wanted)]


def check_decimal_points(file: File, header: Header) -> None:
    """Refuse decimal commas in the first rows of a file for which no options were given."""
    with closing(_lines(file, header.delimiter, header.line, strict=False)) as lines:
        for number, _, fields in islice(lines, 1, 1 + _FIRST_FIELDS // len(header.names)):
            for field in filter(_DECIMAL_COMMA.fullmatch, fields or ()):
                given = f"delimiter={header.delimiter!r}"
                raise DataError(
                    f"Line {number} of {file.path} holds {field!r}. If that is a decimal comma, "
                    f"pass {given} and decimal=','. If not, pass {given} alone."
                )


def check_quotes(file: File, header: Header) -> None:
    """Refuse a quote that takes in the lines after it, whose rows would be lost."""
    for line in _lines(file, header.delimiter, header.line):
        if line.fields is None and line.first < line.last:
            raise DataError(
                f"Line {line.first} of {file.path} opens a quote that is not closed where its "
                "field ends, so the lines after it would be lost. Close it, and write a quote "
                'within a quoted field as "".'
            )


def swallowed_rows(file: File, header: Header) -> str | None:
    """Return a warning if a quoted field spans several lines that each look like a row."""
    for line in _lines(file, header.delimiter, header.line):
        inner = [part for field in line.fields or () for part in field.splitlines()[1:-1]]
        marks = {part.count(header.delimiter) + 1 for part in inner}
        if marks == {len(header.names)} != {1}:
            return (
                f"Lines {line.first} to {line.last} of {file.path} lie between two quotes, and so "
                "are one row, though each looks like one. If they are, remove the stray quotes."
            )
    return None


def check_widths(file: File, header: Header) -> None:
    """Refuse the first row that has more or fewer fields than the header."""
    width, delimiter = len(header.names), header.delimiter
    lines = _lines(file, delimiter, header.line, strict=False)
    for count, (number, _, fields) in enumerate(islice(lines, 1, None)):
        if fields is None or len(fields) == width:
            continue
        remedy = f"Complete or remove it, and quote any field that holds {delimiter!r}."
        others = [
            mark for mark in _DELIMITERS if mark != delimiter and mark in "".join(header.names)
        ]
        if others:
            remedy = f"If the fields are separated by {others[0]!r}, pass delimiter={others[0]!r}."
        elif count == 0 and len(fields) > width:
            remedy = HEADER_RULE
        raise DataError(
            f"Line {number} of {file.path} has {len(fields)} field(s), and line {header.line}, "
            f"{delimiter.join(header.names)!r:.60}, has {width}. Every line must have the same "
            f"number of fields. {remedy}"
        )


def _text(file: File) -> Generator[str, None, None]:
    with file.filesystem.open_input_stream(file.path) as stream:
        for number, line in enumerate(
            io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape", ""), 1
        ):
            if "\0" in line or (not line.isascii() and re.search("[\udc80-\udcff]", line)):
                raise DataError(f"Line {number} of {file.path} is not UTF-8 text. Save it so.")
            yield line


def _lines(
    file: File, delimiter: str, first: int, *, strict: bool = True
) -> Generator[Line, None, None]:
    """Yield the rows that are not blank, from the line numbered `first`."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        with closing(_text(file)) as text:
            reader = csv.reader(islice(text, first - 1, None), delimiter=delimiter, strict=strict)
            while True:
                start = first + reader.line_num
                try:
                    fields = next(reader)
                except StopIteration:
                    return
                except csv.Error:
                    yield Line(start, first + reader.line_num - 1, None)
                    continue
                if len(fields) > 1 or "".join(fields).strip():
                    yield Line(start, first + reader.line_num - 1, fields)
    finally:
        csv.field_size_limit(limit)
