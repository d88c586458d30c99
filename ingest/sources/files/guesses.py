"""The types of CSV columns and hive keys are guessed from text. This judges such guesses."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from treemill.ingest.tables.arrow_types import WHOLE_DECIMAL, ZERO_PADDED, family
from treemill.ingest.tables.buffers import arrow_texts

_KEY_TYPES = (
    *(pa.int64(), pa.uint64(), WHOLE_DECIMAL, pa.float64()),
    *(pa.date32(), pa.timestamp("us"), pa.bool_()),
)
_SPELLED_AS_CODE = re.compile(rf"{ZERO_PADDED.pattern}|\s*(\+|0[xX]|\d+[eE]\d)")
_PART_OF_A_DATE = re.compile(r"(?i)month|day|date|hour|minute|second|time|week|^(mm?|dd?|hh?)$")
_ROW_NAME = re.compile(r"(?i:(^|[\W_])(id|idx|index|key|row)$)|[a-z]I[dD]$")
_FEWEST_ROW_NAMES = 30
_NUMBER_OR_DATE = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|\d{4}-\d\d-\d\d.*|NA|NaN|")


def typed_keys(keys: Sequence[dict[str, str | None]], text: frozenset[str]) -> dict[str, pa.Array]:
    """Return each hive key's value for every file, in the first type that fits them all."""
    typed = {}
    for name in dict.fromkeys(name for own in keys for name in own):
        values = arrow_texts([own.get(name) for own in keys])
        typed[name] = values = pa.nulls(len(keys)) if values.null_count == len(keys) else values
        has_point = any("." in (own.get(name) or "") for own in keys)
        for dtype in () if name in text or pa.types.is_null(values.type) else _KEY_TYPES:
            with suppress(pa.ArrowInvalid):
                if not (has_point and dtype == WHOLE_DECIMAL):
                    typed[name] = values.cast(dtype)
                    break
    return typed


def are_codes(values: Collection[str], decimal: str) -> bool:
    """Say whether texts would lose something as numbers: 007 its zeros, or 1.1 and 1.10 a value."""
    numbers = []
    for value in values:
        with suppress(InvalidOperation):
            numbers.append(Decimal(value.replace(decimal, ".")))
    finite = [number for number in numbers if number.is_finite()]
    return len(set(finite)) < len(finite) or any(map(_SPELLED_AS_CODE.match, values))


def padding_doubt(name: str, values: Iterable[str], where: str) -> Iterator[tuple[str, str]]:
    """Yield the column with a warning, if it is read as numbers though they look like codes."""
    padded = next(filter(ZERO_PADDED.match, values), None)
    if padded and not _PART_OF_A_DATE.search(name):
        doubt = (
            f"Column {name!r} of {where} is read as numbers, though {padded!r:.40} has a leading "
            f"zero. If they are codes, use categorical=[{name!r}]."
        )
        yield name, doubt


def doubts_of(table: pa.Table, rows: list[list[str]], where: str) -> Iterator[tuple[str, str]]:
    """Yield a CSV file's doubtful columns with their warnings. `rows` are some as written."""
    written = zip(*rows, strict=False)
    for name, column, texts in zip(table.column_names, table.columns, written, strict=False):
        if family(column.type) != "number":
            continue
        yield from padding_doubt(name, texts, where)
        # A named index is written as any other column is.
        if (
            len(table) >= _FEWEST_ROW_NAMES
            and _ROW_NAME.search(name)
            and len(column.unique()) == len(table)
        ):
            doubt = (
                f"Column {name!r} of {where} looks like an index: no two rows share a value. Leave "
                f"it out with exclude=[{name!r}], or list it among the features."
            )
            yield name, doubt


def names_are_values(table: pa.Table, decimal: str) -> bool:
    """Say whether each column's name is like the values below it, as where there is no header."""
    numeric, recurring = [], []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if family(column.type) == "text":
            recurring.append((name, column))
        elif column.type != pa.bool_() or name.lower() not in ("true", "false"):
            if not _NUMBER_OR_DATE.fullmatch(name.replace(decimal, ".")):
                return False
            numeric += [name] * bool(name)
    if not len(table):
        return False
    recurs = [pc.any(pc.equal(column, name)).as_py() for name, column in recurring]
    if not numeric:
        return len(recurs) > 1 and all(recurs)
    # Columns that pandas numbered, or a column for each year.
    counts = [int(name) for name in numeric if name.isdecimal()]
    is_run = len(counts) == len(numeric) > 1 and all(b == a + 1 for a, b in pairwise(counts))
    return any(recurs) or not is_run
