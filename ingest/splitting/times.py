"""Windows of time: each fold is validated on one, and trains on what ended a gap before it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from treemill.collective import Collective
from treemill.errors import ConfigError, DataError
from treemill.ingest.dataset.marks import Folds
from treemill.ingest.encoding.values import TICKS_PER_SECOND, time_ticks
from treemill.ingest.splitting.numbering import Numbered, Numbers
from treemill.ingest.tables.arrow_types import family

_SECONDS = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_SECONDS |= {"d": 86400, "day": 86400, "w": 604800, "week": 604800}
_DURATION = re.compile(rf"\s*([0-9]+(?:\.[0-9]+)?)\s*({'|'.join(_SECONDS)})s?\s*", re.IGNORECASE)


def seconds_in(duration: str) -> Fraction:
    """Read text such as '7 days' or '12h'. Anything else is a `ValueError`."""
    if not (match := _DURATION.fullmatch(duration)):
        raise ValueError(
            "give a number, or a duration in seconds, minutes, hours, days or weeks, as in '7 days'"
        )
    return Fraction(match[1]) * _SECONDS[match[2].lower()]


def check_gap(name: str, dtype: pa.DataType, gap: float | str) -> None:
    """Refuse a gap that is not in the column's terms."""
    is_number = not isinstance(gap, str)
    if family(dtype) == "number" and not is_number:
        raise ConfigError(
            f"gap is {gap!r}, but {name!r} holds plain numbers. Give the gap as a number of its "
            "units, or convert the column to dates with Transform."
        )
    if family(dtype) in ("time", "duration") and is_number and gap and not pa.types.is_date(dtype):
        raise ConfigError(
            f"gap is {gap}, and {name!r} holds times. Give a unit, as in '{gap:g} days'."
        )


@dataclass(frozen=True)
class Timeline:
    """The rows' times, as positions among the distinct ones."""

    name: str
    first: Numbers
    """When each row's group begins."""
    last: Numbers
    """When it ends."""
    earliest_kept: Numbers
    """For each time, the first that is no more than the gap before it."""

    @classmethod
    def of(
        cls,
        name: str,
        column: pa.ChunkedArray,
        gap: float | str,
        groups: Numbered | None,
        collective: Collective,
    ) -> "Timeline":
        """Place a column of numbers, times or text that has no missing values."""
        ticks, gap_ticks = _ticks(name, column, gap, collective)
        times = Numbered.of(ticks, collective)
        first = last = times.numbers
        if groups:
            first = groups.lowest(times.numbers, collective)[groups.numbers]
            last = groups.highest(times.numbers, collective)[groups.numbers]
        return cls(name, first, last, np.searchsorted(times.values, times.values - gap_ticks))

    def even_windows(self, count: int, share: float, collective: Collective) -> Numbers:
        """Return each row's window, from 1: the last `share` of the rows, in equal parts."""
        sizes = np.bincount(self.first, minlength=len(self.earliest_kept))
        collective.sum(sizes)
        times = np.flatnonzero(sizes)
        if len(times) <= count:
            raise DataError(
                f"The rows begin at {len(times)} different time(s) in {self.name!r}, and {count} "
                f"window(s) after the first take {count + 1}. Ask for fewer folds."
            )
        middles = np.cumsum(sizes[times]) - sizes[times] / 2
        wanted = sizes.sum() * (1 - share + share * np.arange(count) / count)
        # No two windows may begin together, and some rows must come before the first.
        steps = np.arange(count)
        nearest = np.maximum.accumulate(np.searchsorted(middles, wanted) - steps)
        starts = times[nearest.clip(1, len(times) - count) + steps]
        return np.searchsorted(starts, self.first, "right")

    def folds(self, windows: Numbers, count: int, collective: Collective) -> Folds:
        """Return the folds that are validated on `windows`, of which none is empty."""
        starts = Numbered(windows, range(count + 1)).lowest(self.first, collective)[1:]
        if (np.diff(starts) < 0).any():
            raise ConfigError(f"List the conditions in `where` in the order of {self.name!r}.")
        too_late = np.searchsorted(self.earliest_kept[starts], self.last, "right")
        return np.array([windows, too_late], np.int16)


def _ticks(
    name: str, column: pa.ChunkedArray, gap: float | str, collective: Collective
) -> tuple[NDArray[Any], float]:
    """Return the times as numbers, and the gap in their unit."""
    if family(column.type) == "text":
        texts = Numbered.of(column, collective)
        if (dates := _as_dates(texts.values)) is None:
            _check_eras(name, texts.values, gap)
            return texts.numbers, float(gap)
        column = pa.chunked_array([dates.take(texts.numbers)])
    check_gap(name, column.type, gap)
    if family(column.type) == "number":
        numbers = column.to_numpy()
        is_whole = numbers.dtype.kind in "iu" and float(gap).is_integer()
        return (
            (numbers.astype(np.int64), int(gap))
            if is_whole
            else (numbers.astype(float), float(gap))
        )
    times = time_ticks(column.combine_chunks())
    seconds = seconds_in(gap if isinstance(gap, str) else f"{gap:f} days")
    whole = times.view(pa.int64() if times.type.bit_width == 64 else pa.int32())
    return whole.to_numpy().astype(np.int64), int(seconds * TICKS_PER_SECOND[times.type.unit])


def _as_dates(texts: pa.Array) -> pa.Array | None:
    for dtype in (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            return texts.cast(dtype)
    return None


def _check_eras(name: str, texts: pa.Array, gap: float | str) -> None:
    """Only text that differs in one run of digits, or after a year, sorts as its times do.

    Six or eight bare digits are a date, which must begin with its year and month.
    """
    shapes = pc.replace_substring_regex(texts, "[0-9]", "0").unique().to_pylist()
    is_day_first = shapes[0] in ("0" * 6, "0" * 8) and (
        pc.match_substring_regex(texts, r"^[12]\d{3}(0[1-9]|1[012])").false_count
    )
    if (
        is_day_first
        or len(shapes) > 1
        or not re.fullmatch(r"[^0]*(0+|0000([^0]+0+)+)[^0]*", shapes[0])
    ):
        raise DataError(
            f"time is {name!r}, which is text such as {texts[-1].as_py()!r:.40}, and that may not "
            "sort as its times do. Use dates such as 2024-12-31, or numbers, or labels of one "
            "length such as 'era007'; Transform can convert it."
        )
    if isinstance(gap, str):
        raise ConfigError(
            f"gap is {gap!r}, but {name!r} holds no dates. Give how many of its values to skip."
        )
