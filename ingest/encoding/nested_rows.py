"""Single rows of Python's values, whose features lie in dicts and lists."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from treemill.ingest.schema import Feature, Place


def is_single(value: object) -> bool:
    """Say whether `value` is one number, text or time, or a null."""
    return isinstance(value, str | bytes) or not hasattr(value, "__len__")


class NestedRows:
    """Finds some nested features in rows that are dicts."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self._holders: dict[Place, dict[str, int]] = {}
        for feature in features:
            if place := feature.place:
                items = self._holders.setdefault(Place(place.path, None, place.length), {})
                items[feature.name] = place.item or 0
        self.columns = {place.path[0]: place for place in self._holders}
        """The columns that hold the features, each with one of its holders."""

    def is_one_value(self, name: str, value: Any) -> bool:
        """Say whether `value` is what one row has under `name`, and so is no whole column."""
        if is_single(value) or (place := self.columns.get(name)) is None:
            return is_single(value)
        if len(place.path) > 1:
            return isinstance(value, Mapping)
        if not isinstance(value, list | tuple):
            return isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype != object
        is_all_null = all(item is None for item in value)
        return len(value) == place.length if is_all_null else all(map(is_single, value))

    def flattened(self, row: Any) -> dict[str, Any] | None:
        """Return a row with each feature under its own name; None if anything is unusual."""
        if type(row) is not dict:
            return None
        flat = row.copy()
        for place, items in self._holders.items():
            if place.path[0] in row:
                values, size = _values_at(row, place), len(flat)
                if values is None:
                    return None
                flat.update(zip(items, map(values.__getitem__, items.values()), strict=True))
                if len(flat) < size + len(items):  # The row has a part's name too.
                    return None
        return flat


def _values_at(row: dict[str, Any], place: Place) -> Sequence[Any] | None:
    """Return the list that a holder has in a row, or its one value in a list."""
    value: Any = row
    for name in place.path:
        if type(value) is not dict or name not in value:
            return None
        if (value := value[name]) is None:
            return [None] * (place.length or 1)
    if place.length is None:
        return [value]
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        value = value.tolist()
    return value if type(value) in (list, tuple) and len(value) == place.length else None
