"""Choosing among a lake's partitions by their keys, before any file is opened."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, takewhile
from typing import Annotated, Any

import pyarrow as pa
from pydantic import AfterValidator, Field

from treemill.errors import ConfigError, DataError, TreemillError, suggestion
from treemill.ingest.dataset.expressions import UnknownColumn, define, evaluate, words
from treemill.ingest.sources.files.guesses import typed_keys
from treemill.ingest.sources.files.listing import File
from treemill.ingest.sources.files.names import hive_keys, natural_order

_PART_OF_A_TIME = re.compile(
    r"(?i)(.*[\W_])?(year|yr|y{1,4}|quarter|month|mm?|week|day|dd?|date|dt|ds|hour|hr|hh?)"
)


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
    try:
        return _holds(condition, keys, len(files))
    except UnknownColumn as error:
        raise _unknown("partitions", error.args[0], keys, source) from error
    except TreemillError:
        # Digits that all have one length, as in dt=20261001, may as well be compared with text.
        spelled = typed_keys(list(map(_spelled, files)), frozenset(keys))
        even = {k: v for k, v in spelled.items() if len(set(map(len, v.drop_null().tolist()))) == 1}
        if not even:
            raise
        return _holds(condition, keys | even, len(files))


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
    inner = dict.fromkeys(name for file in files for name in hive_keys(file.partition))
    above = takewhile(key.__ne__, inner) if key in inner else ()
    is_date = pa.types.is_temporal(keys[key].type)
    names = [name for name in above if _PART_OF_A_TIME.fullmatch(name) and not is_date] + [key]
    times = list(zip(*(map(_sortable, keys[n].to_pylist()) for n in names), strict=True))
    last = set(sorted({time for time in times if None not in time})[-count:])
    if not last:
        raise DataError(f"No partition of {source} has a value for {key!r}. Check latest.")
    return [file for file, time in zip(files, times, strict=True) if time in last]


def _sortable(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return tuple((tuple(runs), name) for runs, name in natural_order(value))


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
