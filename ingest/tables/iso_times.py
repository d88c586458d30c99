"""Times as ISO 8601 text or as Python's objects, in microseconds. One without a zone is UTC."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import pyarrow as pa

from treemill.errors import DataError
from treemill.ingest.tables.arrow_types import TEXT, convert
from treemill.ingest.tables.buffers import arrow_numbers

_EPOCH = datetime(1970, 1, 1)
_EPOCH_IN_UTC = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def microseconds_reader(dtype: str, *, is_time: bool) -> Callable[[object], int | None]:
    """Return what reads one value of a time or a duration, of which training saw `dtype`.

    It gives None for a value of another kind, and for one that microseconds cannot hold.
    """
    if is_time:
        return _since_1970
    return _since_midnight if is_clock(dtype) else _length


def is_clock(dtype: str) -> bool:
    """Say whether an Arrow type's name is that of a time of day."""
    return dtype.startswith(("time32", "time64"))


def read_iso_column(name: str, column: pa.Array, *, is_time: bool) -> pa.Array:
    """Return text as timestamps, or else as times of day. Each distinct value is read once."""
    read, coded = _since_1970 if is_time else _since_midnight, convert(column, TEXT)
    coded = coded.dictionary_encode()
    texts = coded.dictionary.to_pylist()
    ticks = list(map(read, texts))
    if None in ticks:
        example = "'2026-01-31' or '2026-01-31T08:30:00+01:00'" if is_time else "'08:30:00'"
        raise DataError(
            f"Column {name!r} holds the text {texts[ticks.index(None)]!r:.80}, but held times in "
            f"training. Write them as ISO 8601 does, like {example}, and a missing one as null."
        )
    values = arrow_numbers(np.array(ticks, np.int64)).take(coded.indices)
    return values.cast(pa.timestamp("us") if is_time else pa.time64("us"))


def _since_1970(value: object) -> int | None:
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            return None
    if not isinstance(value, date) or value != value or getattr(value, "nanosecond", False):
        return None
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    epoch = _EPOCH if moment.utcoffset() is None else _EPOCH_IN_UTC
    return datetime.__sub__(moment, epoch) // _MICROSECOND


def _since_midnight(value: object) -> int | None:
    if isinstance(value, str):
        try:
            value = time.fromisoformat(value)
        except ValueError:
            return None
    if not isinstance(value, time) or value.tzinfo:
        return None
    return _since_1970(datetime.combine(_EPOCH, value))


def _length(value: object) -> int | None:
    if not isinstance(value, timedelta) or getattr(value, "nanoseconds", False):
        return None
    return value // _MICROSECOND
