"""Noticing text that would make a poor category: numbers, dates and ids."""

import pyarrow as pa
import pyarrow.compute as pc

from treemill.errors import DataError, warn
from treemill.ingest.tables.arrow_types import TEXT

_GAP = r"[\s\x{A0}\x{202F}]*"
_DIGIT = r"[0-9\x{FF10}-\x{FF19}]"  # Unicode's own classes take milliseconds to compile.
_GROUPED = r"\d{1,3}([,.' \x{A0}\x{202F}\x{2019}]\d{3})+|\d{1,2}(,\d\d)+,\d{3}"
_SIGN, _MONEY = r"[-+\x{2212}]?", rf"({_GAP}\p{{Sc}}{_GAP})?"
_SIZE = rf"(({_DIGIT}+|{_GROUPED})([.,\x{{FF0E}}]{_DIGIT}*)?|[.,]\d+)([eE][-+]?\d+)?"
_AMOUNT = rf"{_MONEY}{_SIGN}{_MONEY}{_SIZE}{_MONEY}({_GAP}%)?"
_NUMBER = rf"^{_GAP}({_AMOUNT}-?|\({_AMOUNT}\)){_GAP}$"
_PLAIN_NUMBER = r"^-?\d*\.?\d+$"
_WHOLE_NUMBER = r"^-?\d+$"
_NOTHING = r"[[:punct:]\x{2013}\x{2014}]*|n\.?/?[ad]\.?|nan|null|none|missing|\\N|#[a-z].*"
_PLACEHOLDER = rf"(?i)^{_GAP}({_NOTHING}){_GAP}$"

_MONTH = r"(?i:(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?)"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?",
    rf"\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?",
    rf"{_MONTH} \d\d?,? \d{{4}}",
)
_DATE = rf"^\s*({'|'.join(_DAYS)})([ T]\d\d?:\d\d.*)?\s*$"
_ISO_DATE = r"^\d{4}-\d\d-\d\d([ T].*)?$"

_MOSTLY = 0.95
"""The share of the distinct values that must match, so that a few typing errors hide nothing."""
_FEWEST_IDS, _ID_SHARE = 100, 0.9


def check_text(name: str, counts: pa.Table, *, is_label: bool = False) -> None:
    """Refuse text that is plainly numbers, dates or ids, given how often each value occurs."""
    values = counts["value"]
    if values.type != TEXT:
        return
    real = _without(values, _PLACEHOLDER)
    is_numbers = _is_mostly(real, _NUMBER)
    if is_numbers and len(fractional := _without(values, _WHOLE_NUMBER)):
        odd = (_without(real, _NUMBER), _without(values, _PLAIN_NUMBER), fractional)
        raise DataError(
            f"Column {name!r} is text that looks like numbers, and holds "
            f"{_example(next(filter(len, odd)))}. If a CSV file has decimal commas, pass "
            "decimal=','. Otherwise write plain numbers, with missing values empty, or convert "
            f"them with Transform. {_to_keep(name)}"
        )
    if _is_mostly(real, _DATE):
        quoted, unusual = '"' + name.replace('"', '""') + '"', _without(real, _ISO_DATE)
        remedy = f"Convert it with Transform, as in CAST({quoted} AS TIMESTAMP)."
        if len(unusual):
            remedy = (
                "Write them as 2024-12-31 or 2024-12-31 23:59:00 in a CSV file, or give their "
                f"format in Transform, as in STRPTIME({quoted}, '%d/%m/%Y')."
            )
        raise DataError(
            f"Column {name!r} is text that looks like dates, such as "
            f"{_example(unusual if len(unusual) else real)}. {remedy} {_to_keep(name)}"
        )
    check_not_id(name, counts, is_label=is_label)
    if is_numbers and not is_label:
        _warn(name, "is whole numbers held as text. If they are amounts, use CAST in Transform.")
    trimmed = pc.utf8_trim_whitespace(values)
    padded = values.filter(pc.and_(pc.not_equal(values, trimmed), pc.is_in(trimmed, values)))
    if len(padded):
        pair = f"{pc.min(padded).as_py().strip()!r:.40} and {_example(padded)}"
        _warn(name, f"holds both {pair}. If they mean the same, remove the spaces, as TRIM does.")


def check_not_id(name: str, counts: pa.Table, *, is_label: bool = False) -> None:
    """Refuse text whose values are nearly all distinct."""
    total = pc.sum(counts["count"]).as_py()
    if counts["value"].type == TEXT and len(counts) >= max(_FEWEST_IDS, _ID_SHARE * total):
        remedy = "Choose another label." if is_label else f"Leave it out with exclude=[{name!r}]."
        raise DataError(
            f"Column {name!r} looks like an id: {len(counts):,} of {total:,} values are "
            f"distinct. {remedy} {_to_keep(name)}"
        )


def _without(values: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return values.filter(pc.invert(pc.match_substring_regex(values, pattern)))


def _is_mostly(values: pa.ChunkedArray, pattern: str) -> bool:
    # Compiling these patterns takes longer than seeing that most text has no digit.
    return len(values) > 0 and all(
        pc.sum(pc.match_substring_regex(values, test)).as_py() >= _MOSTLY * len(values)
        for test in (_DIGIT, pattern)
    )


def _example(values: pa.ChunkedArray) -> str:
    return f"{pc.min(values).as_py()!r:.40}"


def _to_keep(name: str) -> str:
    return f"To take its values as they are, use categorical=[{name!r}]."


def _warn(name: str, problem: str) -> None:
    warn(f"Column {name!r} {problem} {_to_keep(name)}")
