"""Raw rows made up from a model's thresholds, dictionaries and expressions, never from its data."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treemill.errors import DataError, ExportError
from treemill.export.checking.edge_rows import probe_rows
from treemill.export.graphs import inputs
from treemill.export.graphs.inputs import InputForm, raw_features, raw_inputs
from treemill.ingest.dataset.expression_text import tokens_of
from treemill.ingest.schema import Feature, inputs_of
from treemill.train.model.model import Model

_FEWEST_DRAWN, _MOST_DRAWN = 200, 2000
_MOST_TRIED_APART = 500
_UNSEEN = ("unseen", "", " ", "größe 東京 🌲", "0", "12", "-7", "2.5", "1e3")
_ANY_CUTS = np.array([0, 1, 2.5], np.float32)
_TICKS = {inputs.TIME: 1e6, inputs.DATE: 1 / 86_400, inputs.SECONDS: 1e9}
"""How many of the Arrow type's ticks make a second."""
_FURTHEST = {inputs.TIME: 2e17, inputs.DATE: 2e6}
_SECONDS_IN_60_YEARS = 21_915 * 86_400
_TIME_UNITS: dict[str, Any] = {"DATE": "D", "DATETIME": "s", "TIMESTAMP": "us"}
"""How finely to write the text that an expression may cast to each type."""


def raw_probe_rows(model: Model) -> pa.Table:
    """Return rows at the edges of the splits, as near as their types allow, and then drawn ones."""
    edges = probe_rows(model)
    drawn = int(np.clip(len(edges), _FEWEST_DRAWN, _MOST_DRAWN))
    return _accepted(model, _RowMaker(model).table(edges, drawn))


def drawn_rows(model: Model, count: int) -> pa.Table:
    """Return up to `count` rows of known, unseen and missing values, in any combination."""
    no_edges = np.empty((0, len(model.columns)), np.float32)
    return _accepted(model, _RowMaker(model).table(no_edges, count))


class _RowMaker:
    def __init__(self, model: Model) -> None:
        self._model, self._random = model, np.random.default_rng(0)
        self._features = {own.name: (at, own) for at, own in raw_features(model.schema).items()}
        self._read = {name for column in model.schema.derived for name, _ in column.inputs}

    def table(self, edges: NDArray[np.float32], drawn: int) -> pa.Table:
        """Return a row for each of the encoded `edges`, and `drawn` more."""
        columns, codes = {}, self._drawn_codes(drawn)
        for name, form in raw_inputs(self._model.schema).items():
            if name not in self._features:
                columns[name] = self._free_column(name, form, len(edges) + drawn)
                continue
            position, feature = self._features[name]
            if feature.categories:
                column = self._categories(feature, form, np.append(edges[:, position], codes[name]))
            else:
                column = self._numbers(position, form, edges[:, position], drawn)
            # Half of the drawn rows are for what expressions make of the column.
            kept = len(column) - (drawn // 2) * (name in self._read)
            rest = self._free_column(name, form, len(column) - kept)
            columns[name] = pa.concat_arrays([column[:kept], rest])
        return pa.table(columns)

    def _drawn_codes(self, count: int) -> dict[str, NDArray[np.float64]]:
        """Draw from whole dictionaries, with -1 for a null and one more code for unseen values."""
        features, random = self._model.schema.features, self._random
        codes = {
            own.name: random.integers(0, max(len(own.categories), 1), count) for own in features
        }
        for feature in features:
            odd = random.random(count) < 0.15
            codes[feature.name][odd] = random.choice([-1, len(feature.categories)], odd.sum())
        # Few pairs drawn by chance have statistics of their own.
        for statistic in (own for own in self._model.statistics if len(own.keys)):
            rows = np.flatnonzero(random.random(count) < 0.3)
            keys = random.choice(statistic.keys, len(rows))
            for source, numbers in zip(statistic.sources, divmod(keys, 2**32), strict=True):
                codes[features[source].name][rows] = numbers - 1
        return {name: np.where(own < 0, np.nan, own) for name, own in codes.items()}

    def _categories(self, feature: Feature, form: InputForm, codes: NDArray[Any]) -> pa.Array:
        known = set(feature.categories)
        others = _UNSEEN if form is inputs.TEXT else range(len(known) + 1)
        unseen: list[Any] = [own for own in others if own not in known][: len(_UNSEEN)] or [None]
        values = _array(form, [*feature.categories, *unseen])
        picks = len(known) + self._random.integers(0, len(unseen), len(codes))
        # Splits on an ordered category have thresholds, so its edges need not be codes.
        places = np.where(codes < len(known), np.maximum(codes, 0), picks).astype(np.int64)
        return values.take(pa.array(places, mask=np.isnan(codes)))

    def _numbers(
        self, position: int, form: InputForm, edges: NDArray[np.float32], drawn: int
    ) -> pa.Array:
        feature, forest = self._model.schema.features[position], self._model.forest
        if form in (inputs.TEXT, inputs.DIGITS):  # A column that training found empty.
            return self._free_column(feature.name, form, len(edges) + drawn)
        thresholds = forest.threshold[forest.feature == position]
        cuts = np.concatenate([thresholds, self._model.cuts[position]])
        cuts = cuts[np.abs(cuts) < np.finfo(np.float32).max]
        lows = self._random.choice(cuts if len(cuts) else _ANY_CUTS, drawn)
        # Halfway to the next float32 is where rounding decides.
        steps = self._random.choice([0, 0.5, 0.51, np.nan], drawn, p=[0.3, 0.3, 0.3, 0.1])
        encoded = np.append(edges, lows + np.abs(np.spacing(lows)) * steps)
        if feature.name in self._read:
            encoded[np.isinf(encoded)] = np.nan  # Few expressions have a use for them.
        return _numbers_as(form, encoded, feature.origin, ~np.isin(encoded, thresholds))

    def _free_column(self, name: str, form: InputForm, count: int) -> pa.Array:
        """Draw an offset, or an expression's input: around its constants, and anywhere."""
        random, hints = self._random, list(self._hints(name)) if count else []
        if form in (inputs.TEXT, inputs.DIGITS):
            texts = [own for own in hints if isinstance(own, str)] + list(_UNSEEN)
            pool = _array(form, [*(texts if form is inputs.TEXT else range(9)), None])
            return pool.take(random.integers(0, len(pool), count))
        if name in self._model.schema.offsets:
            return _numbers_as(form, random.normal(size=count), 0, random.random(count) < 0.5)
        is_time = form in (inputs.TIME, inputs.DATE)
        values = random.normal(size=count) * 10.0 ** random.integers(0, 4, count)
        if is_time:
            values = random.uniform(-0.2, 1.2, count) * _SECONDS_IN_60_YEARS
        if near := [value for own in hints for value in _as_numbers(own, is_time)]:
            beside = random.choice(near, count) + random.integers(-1, 2, count)
            values = np.where(random.random(count) < 0.5, beside, values)
        values[random.random(count) < 0.1] = np.nan
        return _numbers_as(form, values, 0, random.random(count) < 0.5)

    def _hints(self, name: str) -> Iterator[str | float]:
        """Yield values that mean something to the expressions which read a column."""
        schema = self._model.schema
        for step, column in enumerate(schema.derived, 1):
            if name not in inputs_of(schema.derived[:step], [column.name]):
                continue
            tokens = [token[0] for token in tokens_of(column.expression)]
            texts = [own[1:-1].replace("''", "'") for own in tokens if own[0] == "'"]
            yield from (own for own in texts if own != inputs.NULL_TEXT)
            yield from map(float, re.findall(r"\b\d{1,9}\b(?:\.\d+)?", column.expression))
            for type_name in sorted(_TIME_UNITS.keys() & set(map(str.upper, tokens))):
                moments = self._random.integers(0, _SECONDS_IN_60_YEARS * 10**6, 100)
                yield from np.datetime_as_string(moments.astype("M8[us]"), _TIME_UNITS[type_name])
            # The parts of a category that was joined together are values of its columns.
            separator = re.compile("|".join(map(re.escape, filter(None, texts))) or "$^")
            for feature in schema.features:
                if feature.name == column.name and feature.is_text:
                    for category in feature.categories[:100]:
                        yield from separator.split(str(category))


def _as_numbers(hint: str | float, is_time: bool) -> Iterator[float]:
    with contextlib.suppress(ValueError):
        if is_time:
            moment = datetime.fromisoformat(str(hint)).replace(tzinfo=None)
            yield (moment - datetime(1970, 1, 1)).total_seconds()
        elif abs(float(hint)) < 1e9:
            yield float(hint)


def _numbers_as(
    form: InputForm, encoded: NDArray[np.float64], origin: int, upwards: NDArray[np.bool_]
) -> pa.Array:
    """Return raw values that encode as given, or the next that the type has, up or down."""
    missing = np.isnan(encoded)
    if form is inputs.NUMBER:
        return pa.array(encoded, mask=missing)
    furthest = _FURTHEST.get(form, 9e18)
    exact = np.clip(
        (np.where(missing, 0, encoded) + origin) * _TICKS.get(form, 1), -furthest, furthest
    )
    ticks = np.where(upwards, np.ceil(exact), np.floor(exact)).astype(np.int64)
    if form in (inputs.BOOLEAN, inputs.UNSIGNED):
        ticks = np.maximum(ticks, 0)
    stored = ticks.astype(np.int32) if form is inputs.DATE else ticks
    return pa.array(stored, mask=missing).cast(form.arrow)


def _array(form: InputForm, values: Sequence[Any]) -> pa.Array:
    """Return categories in a form's type, with nulls for those that it cannot hold."""
    if form is inputs.TEXT:
        return pa.array(values, form.arrow)
    convert = {inputs.NUMBER: float, inputs.DIGITS: Decimal, inputs.BOOLEAN: bool}.get(form, int)
    is_held = (own is not None and (convert is float or own % 1 == 0) for own in values)
    return pa.array(
        [convert(own) if held else None for own, held in zip(values, is_held, strict=True)],
        form.arrow,
    )


def _accepted(model: Model, table: pa.Table) -> pa.Table:
    """Leave out the rows on which an expression fails, as a strict CAST may."""
    if not model.schema.derived or _is_accepted(model, table):
        return table
    order = np.random.default_rng(0).permutation(len(table))
    pending, kept = [table.take(order[:_MOST_TRIED_APART])], []
    while pending:
        if _is_accepted(model, part := pending.pop()):
            kept.append(part)
        elif len(part) > 1:
            pending += [part[len(part) // 2 :], part[: len(part) // 2]]
    if not kept:
        raise ExportError(
            "The model's expressions fail on every row that was made up to check its raw formats. "
            "Write them with TRY_CAST, or leave those formats out."
        )
    accepted: pa.Table = pa.concat_tables(kept).combine_chunks()
    return accepted


def _is_accepted(model: Model, table: pa.Table) -> bool:
    try:
        model.encode(table)
    except DataError:
        return False
    return True
