"""Parts of dates and times, by integer arithmetic on the Gregorian calendar."""

from collections.abc import Callable

import numpy as np

from treemill.export.graphs.inputs import MICROSECONDS_A_DAY, MICROSECONDS_A_SECOND
from treemill.export.graphs.sql.terms import Term, Untranslatable, in_utc
from treemill.export.graphs.tensors import Tensor, apply, constant, where

_DAYS_IN_400_YEARS = 146_097
_LAST_NANOSECOND_TIME = (2**63 - 1) // 1000
_DAYS = np.arange("2001-01-01", "2002-01-01", dtype="datetime64[D]")
_LEAP_DAYS = np.arange("2000-01-01", "2001-01-01", dtype="datetime64[D]")
_BOTH = np.concatenate([_DAYS, _LEAP_DAYS])
_MONTHS = _BOTH.astype("datetime64[M]")
_MONTH_STARTS = np.append(np.searchsorted(_DAYS, np.unique(_MONTHS[:365])), 365)


def _first_day(year: Tensor) -> Tensor:
    """Return the days from 1970-01-01 to a year's 1 January."""
    past = year - 1
    return past * 365 + past // 4 - past // 100 + past // 400 - 719_162


def day_number(year: Tensor, month: Tensor, day: Tensor) -> Tensor:
    """Return the days from 1970-01-01 to a date. Month 13 is the next January."""
    leap_day = _first_day(year + 1) - _first_day(year) - 365
    earlier = apply("Gather", constant(_MONTH_STARTS), month - 1) + where(month > 2, leap_day, 0)
    return _first_day(year) + earlier + day - 1


def _year(days: Tensor) -> Tensor:
    # Years never begin two days from where their mean length puts them.
    latest = ((days + 2) * 400) // _DAYS_IN_400_YEARS + 1970
    return latest - (days < _first_day(latest)).cast(np.int64)


def _day_of_year(days: Tensor) -> Tensor:
    return days - _first_day(_year(days)) + 1


def _by_day_of_year(table: Tensor, days: Tensor) -> Tensor:
    """Look a day up in a table of a common year's days, followed by a leap year's."""
    year = _year(days)
    first = _first_day(year)
    is_leap = (_first_day(year + 1) - first).equals(366)
    return apply("Gather", table, days - first + where(is_leap, 365, 0))


def _month(days: Tensor) -> Tensor:
    return _by_day_of_year(constant(_MONTHS.astype(np.int64) % 12 + 1), days)


def _day(days: Tensor) -> Tensor:
    return _by_day_of_year(constant((_BOTH - _MONTHS).astype(np.int64) + 1), days)


def _thursday(days: Tensor) -> Tensor:
    """An ISO week belongs to the year of its Thursday."""
    return days - (days + 3) % 7 + 3


_OF_DAYS: dict[str, Callable[[Tensor], Tensor]] = {
    "year": _year,
    "quarter": lambda days: (_month(days) + 2) / 3,
    "month": _month,
    "day": _day,
    **dict.fromkeys(("doy", "dayofyear"), _day_of_year),
    **dict.fromkeys(("dow", "dayofweek"), lambda days: (days + 4) % 7),
    "isodow": lambda days: (days + 3) % 7 + 1,
    **dict.fromkeys(("week", "isoweek"), lambda days: (_day_of_year(_thursday(days)) + 6) / 7),
    "isoyear": lambda days: _year(_thursday(days)),
}
_OF_SECONDS = {"hour": (3600, 24), "minute": (60, 60), "second": (1, 60)}


def date_part(part: str, term: Term) -> Term:
    """Return `EXTRACT(part FROM term)`."""
    part, values = part.lower(), where(term.null, 0, term.values)
    if part == "epoch":
        # Polars goes through nanoseconds, and gives null for the times that those cannot hold.
        nanoseconds = (values % MICROSECONDS_A_SECOND * 1000).cast(np.float64)
        seconds = (values // MICROSECONDS_A_SECOND).cast(np.float64) + nanoseconds * (1 / 1e9)
        return Term("float", seconds, term.null | (abs(values) > _LAST_NANOSECOND_TIME))
    in_utc(term)
    if part in _OF_SECONDS:
        length, count = _OF_SECONDS[part]
        return Term("integer", values // (length * MICROSECONDS_A_SECOND) % count, term.null)
    if part not in _OF_DAYS:
        raise Untranslatable(f"the date part {part!r}")
    return Term("integer", _OF_DAYS[part](values // MICROSECONDS_A_DAY), term.null)


def midnight(term: Term) -> Term:
    """Return the date of a time."""
    return Term("date", in_utc(term).values - term.values % MICROSECONDS_A_DAY, term.null)
