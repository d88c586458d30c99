"""Choosing among a lake's partitions by their keys, before any file is opened."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, takewhile
from typing import Annotated, Any

import pyarrow as pa
from pydantic import AfterValidator, Field

from treemill.errors import ConfigError, DataError, suggestion, warn
from treemill.ingest.dataset.expression_text import constants_beside, words
from treemill.ingest.dataset.expressions import UnknownColumn, define, evaluate
from treemill.ingest.sources.files.guesses import typed_keys
from treemill.ingest.sources.files.listing import File
from treemill.ingest.sources.files.names import hive_keys
from treemill.ingest.tables.arrow_types import family

_TIME_WORDS = re.compile(
    r"y|yr|year|y{2,4}(mm(dd)?)?|ym|quarter|mm?|mon|month|wk|week|dd?|day|date|dt|ds|hh?|hr|hour"
)
_LEAST_DATE = 100_000
"""A whole number from here on, such as 202601, needs no folder above it to tell its time."""
_YEAR_LAST = re.compile(r"(\d\d?\D)+\d{4}")


def _one_expression(expression: str | None) -> str | None:
    if expression is not None and not words(expression):
        raise ValueError("give a condition on the partitions' keys")
    return expression


Condition = Annotated[str | None, AfterValidator(_one_expression)]
Latest = Mapping[str, Annotated[int, Field(ge=1, strict=True)]] | None


@dataclass(frozen=True)
class PartitionChoice:
    """The `partitions` and `latest` of a stage."""

    condition: str | None
    latest: Mapping[str, int] | None

    def __bool__(self) -> bool:
        return self.condition is not None or bool(self.latest)

    def __call__(self, files: Sequence[File], source: str) -> list[File]:
        """Return the chosen files, of which there is at least one."""
        chosen = list(files)
        if self.condition is not None:
            chosen = list(compress(files, _meets(self.condition, files, source)))
            if not chosen:
                raise DataError(
                    f"No partition of {source} meets {self.condition!r}. They go from "
                    f"{_folder(files[0])} to {_folder(files[-1])}."
                )
        for key, count in (self.latest or {}).items():
            chosen = _latest(chosen, key, count, source)
        return chosen


def _meets(condition: str, files: Sequence[File], source: str) -> list[bool]:
    keys = _keys(files)
    spelled = typed_keys(list(map(_spelled, files)), frozenset(keys))
    for name in keys.keys() & spelled.keys() & set(words(condition)):
        constants = constants_beside(condition, name)
        if _compares_as_text(name, keys[name], spelled[name].drop_null().tolist(), constants):
            keys[name] = spelled[name]
    try:
        return _holds(condition, keys, len(files))
    except UnknownColumn as error:
        raise _unknown("partitions", error.args[0], keys, source) from error


def _compares_as_text(name: str, values: pa.Array, texts: list[str], constants: list[str]) -> bool:
    """Refuse a constant that is not written as the key is, which would compare in another order.

    Digits of one length, as in dt=20261001, sort alike as numbers and as text.
    """
    kind, lengths = family(values.type), set(map(len, texts))
    quoted = [constant for constant in constants if constant.endswith("'")]
    if kind == "number":
        digits = rf"like '.*|'\d{{{min(lengths)}}}'" if len(lengths) == 1 else "like '.*"
        odd = [constant for constant in quoted if not re.fullmatch(digits, constant)]
    else:
        odd = [constant for constant in constants if constant not in quoted] * (kind == "time")
    if odd:
        example = texts[-1] if kind == "number" else f"'{texts[-1]}'"
        raise ConfigError(
            f"partitions compares {name!r} with {odd[0]}, but its folders are like "
            f"{name}={texts[-1]}. Write the value as {example} is written."
        )
    return bool(quoted) and (kind == "number" or any(c.startswith("like") for c in quoted))


def _holds(condition: str, keys: Mapping[str, pa.Array], count: int) -> list[bool]:
    step, dtype = define("", condition, {name: values.type for name, values in keys.items()})
    if dtype != pa.bool_():
        raise ConfigError(f"partitions {condition!r} gives {dtype}. Write a condition.")
    return [bool(flag) for flag in evaluate(step, keys, count).to_pylist()]


def _latest(files: Sequence[File], key: str, count: int, source: str) -> list[File]:
    """The day of year=2026/month=1/day=2 is later than that of year=2025/month=12/day=31."""
    keys = _keys(files)
    if key not in keys:
        raise _unknown("latest", key, keys, source)
    first = keys[key].drop_null()[:1].to_pylist()
    stands_alone = family(keys[key].type) == "time" or (
        pa.types.is_integer(keys[key].type) and first[0] >= _LEAST_DATE
    )
    inner = dict.fromkeys(name for file in files for name in hive_keys(file.partition))
    above = list(takewhile(key.__ne__, inner)) if key in inner and not stands_alone else []
    names = [n for n in above if family(keys[n].type) == "time" or _names_a_time(n)] + [key]
    times = list(zip(*(_sortable(name, keys[name], source) for name in names), strict=True))
    last = set(sorted({time for time in times if None not in time})[-count:])
    if not last:
        raise DataError(f"No partition of {source} has a value for {key!r}. Check latest.")
    chosen = [file for file, time in zip(files, times, strict=True) if time in last]
    if not stands_alone and _names_a_time(key):
        _warn_of_uncounted(files, chosen, names, source)
    return chosen


def _names_a_time(key: str) -> bool:
    *_, word = re.split(r"[\W_]|(?<=[a-z])(?=[A-Z])", key)
    return bool(_TIME_WORDS.fullmatch(word.lower()))


def _sortable(key: str, values: pa.Array, source: str) -> list[Any]:
    """Return a key's values in a form that sorts, or refuse those that have no clear order."""
    own = values.to_pylist()
    if family(values.type) != "text" and not pa.types.is_floating(values.type):
        return list(own)
    by_shape = {re.sub(r"\d+", "0", str(value)): value for value in own if value is not None}
    examples = list(by_shape.values())[:2]
    if len(examples) > 1 or any(not isinstance(v, str) or _YEAR_LAST.match(v) for v in examples):
        raise DataError(
            f"latest cannot tell the order of the values of {key!r} in {source}, such as "
            f"{' and '.join(map(repr, examples))}. It takes whole numbers, dates such as "
            "2026-12-31, and texts that differ only in their numbers. Choose with partitions."
        )
    return [value and tuple(map(int, re.findall(r"\d+", value))) for value in own]


def _warn_of_uncounted(
    files: Sequence[File], chosen: Sequence[File], counted: Sequence[str], source: str
) -> None:
    """Warn if numbered folders above a day or an hour may be years or months by other names."""

    def numbered(file: File) -> tuple[str, ...]:
        above = takewhile(lambda f: not f.startswith(f"{counted[-1]}="), file.path.split("/")[:-1])
        pairs = ((folder, *folder.rpartition("=")[::2]) for folder in above)
        return tuple(f for f, name, value in pairs if value.isdecimal() and name not in counted)

    if (last := numbered(files[-1])) not in set(map(numbered, chosen)):
        warn(
            f"latest goes by {' and '.join(map(repr, counted))} alone, and so leaves out all of "
            f"{'/'.join(last)} in {source}. If such folders tell the time too, use partitions."
        )


def _keys(files: Sequence[File]) -> dict[str, pa.Array]:
    """Return each key's value for every file: a table's own, or else that of a folder above it."""
    keys = typed_keys(list(map(_spelled, files)), frozenset())
    for name in dict.fromkeys(name for file in files for name in file.keys):
        values = [file.keys.get(name) for file in files]
        dtype = next(value.type for value in values if value is not None)
        keys[name] = pa.array([None if v is None else v.as_py() for v in values], dtype)
    return keys


def _spelled(file: File) -> dict[str, str | None]:
    has_folders = file.table is None or file.table.has_hive_folders
    return hive_keys(posixpath.dirname(file.path) if has_folders else file.partition)


def _folder(file: File) -> str:
    return file.partition or posixpath.dirname(file.path)


def _unknown(setting: str, name: str, keys: Mapping[str, pa.Array], source: str) -> DataError:
    known = f"Its keys are: {', '.join(map(repr, keys))}." if keys else "It has no such folders."
    return DataError(
        f"In {setting}, {name!r} is not a partition key of {source}, as in a folder 'day=2'."
        f"{suggestion(name, keys)} {known} To choose rows by other columns, use Transform's filter."
    )
