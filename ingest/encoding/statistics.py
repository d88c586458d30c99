"""Category statistics as a model holds them: tables that add columns to its encoded rows."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treemill.archive import Arrays
from treemill.cached import cached_property
from treemill.device import Array, Device, device_of
from treemill.ingest.schema import Schema


@dataclass(frozen=True, eq=False)
class Statistic:
    """Values for each category of one feature, or for some pairs of two features' categories.

    A category's number is its code plus 1, and 0 stands for a missing or unseen value.
    """

    sources: tuple[int, ...]
    """The positions of the one or two features."""
    columns: tuple[str, ...]
    """What each value is, such as 'mean' or 'count'."""
    keys: NDArray[np.int64]
    """For two features, the ascending pairs, as `first << 32 | second` of their numbers."""
    values: NDArray[np.float32]
    """A line for each number; or for each key, and then one for any other pair."""
    cuts: tuple[NDArray[np.float32], ...]
    """Each column's. They are the only thresholds that trees have on it."""

    def names(self, schema: Schema) -> list[str]:
        """Return its columns' names."""
        sources = " & ".join(schema.features[source].name for source in self.sources)
        return [f"{column} by {sources}" for column in self.columns]

    @cached_property
    def digest(self) -> bytes:
        """A SHA-256 of all that decides its columns."""
        shape = np.array([len(self.sources), *self.sources, *self.values.shape], "<i8")
        arrays = (shape, self.keys.astype("<i8"), self.values.astype("<f4"))
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()

    def validate(self, schema: Schema) -> None:
        """Raise a `ValueError` unless every encoded row finds a line, as kernels assume."""
        known = range(len(schema.features))
        if len(self.sources) not in (1, 2) or not all(source in known for source in self.sources):
            raise ValueError("a statistic is of no feature")
        features = [schema.features[source] for source in self.sources]
        lines = 1 + (len(self.keys) if len(features) == 2 else len(features[0].categories))
        fits = (
            all(feature.kind == "category" for feature in features)
            and self.keys.dtype == np.int64
            and self.keys.ndim == 1
            and self.values.dtype == np.float32
            and self.values.shape == (lines, len(self.columns))
            and len(self.cuts) == len(self.columns) > 0
            and all(own.dtype == np.float32 and own.ndim == 1 for own in self.cuts)
        )
        if not (fits and np.isfinite(self.values).all() and (self.keys[1:] > self.keys[:-1]).all()):
            raise ValueError("a statistic's table does not fit its features")

    def to_stored(self, prefix: str) -> tuple[dict[str, Any], Arrays]:
        """Return plain values, and arrays whose names begin with `prefix`."""
        arrays: Arrays = {
            "keys": self.keys,
            "values": self.values,
            "cuts": np.concatenate(self.cuts),
        }
        document = {
            "sources": self.sources,
            "columns": self.columns,
            "cuts": [*map(len, self.cuts)],
        }
        return document, {prefix + name: array for name, array in arrays.items()}

    @classmethod
    def from_stored(cls, document: Any, arrays: Arrays, prefix: str) -> Self:
        """Rebuild what `to_stored` gave. It still needs `validate`."""
        sources, columns = tuple(document["sources"]), tuple(document["columns"])
        if any(type(s) is not int for s in sources) or any(type(c) is not str for c in columns):
            raise ValueError("a statistic is described wrongly")
        cuts = np.split(arrays[f"{prefix}cuts"], np.cumsum(document["cuts"], dtype=np.int64)[:-1])
        return cls(
            sources, columns, arrays[f"{prefix}keys"], arrays[f"{prefix}values"], tuple(cuts)
        )


class StatisticsAppender:
    """Widens encoded rows by the statistics' columns. Threads may share it."""

    def __init__(self, features: int, statistics: Sequence[Statistic]) -> None:
        plans, keys, values, self.width = [], 0, 0, features
        for own in statistics:
            plans.append(
                [
                    *(*own.sources, -1)[:2],
                    keys,
                    len(own.values),
                    values,
                    len(own.columns),
                    self.width,
                ]
            )
            keys, values = keys + len(own.keys), values + own.values.size
            self.width += len(own.columns)
        self._tables = (
            np.array(plans, np.int64),
            np.concatenate([own.keys for own in statistics]),
            np.concatenate([own.values.ravel() for own in statistics]),
        )
        self._placed: dict[str, tuple[Array, ...]] = {}

    def append(self, encoded: Array, out: Array | None = None) -> Array:
        """Return the wider rows, in `out` if that is given."""
        device = device_of(encoded)
        wider = device.xp.empty((len(encoded), self.width), np.float32) if out is None else out
        plans, keys, values = self._on(device)
        device.native.append_statistics(plans, keys, values, len(encoded), encoded, wider)
        return wider

    def _on(self, device: Device) -> tuple[Array, ...]:
        if device.name not in self._placed:
            self._placed[device.name] = tuple(map(device.put, self._tables))
        return self._placed[device.name]
