"""Universal Binary JSON, as XGBoost writes it. Treelite reads it too, but drops the names."""

from typing import Any

import numpy as np

_NUMBERS = dict(
    zip(b"iUIlLdD", map(np.dtype, ["i1", "u1", ">i2", ">i4", ">i8", ">f4", ">f8"]), strict=True)
)
_CONSTANTS = {ord("Z"): None, ord("T"): True, ord("F"): False}


def parse_ubjson(data: bytes) -> Any:
    """Return the document as `json.loads` would. A malformed one is a Value- or an IndexError."""
    return _Cursor(data).value()


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def value(self) -> Any:
        marker = self._byte()
        if marker in _NUMBERS:
            return self._numbers(marker, 1)[0]
        if marker == ord("S"):
            return self._text()
        if marker == ord("["):
            return self._array()
        if marker == ord("{"):
            members = {}
            while not self._skip("}"):
                key = self._text()
                members[key] = self.value()
            return members
        return _CONSTANTS[marker]

    def _array(self) -> list[Any]:
        marker = self._byte() if self._skip("$") else None
        if self._skip("#"):
            count = self._length()
            return self._numbers(marker, count) if marker else [self.value() for _ in range(count)]
        items = []
        while not self._skip("]"):
            items.append(self.value())
        return items

    def _numbers(self, marker: int, count: int) -> list[Any]:
        numbers = np.frombuffer(self._data, _NUMBERS[marker], count, self._at)
        self._at += numbers.nbytes
        return list(numbers.tolist())

    def _text(self) -> str:
        length = self._length()
        self._at += length
        return self._data[self._at - length : self._at].decode()

    def _length(self) -> int:
        length = self._numbers(self._byte(), 1)[0]
        if not isinstance(length, int) or not 0 <= length <= len(self._data) - self._at:
            raise ValueError("it ends too early")
        return length

    def _byte(self) -> int:
        self._at += 1
        return self._data[self._at - 1]

    def _skip(self, marker: str) -> bool:
        found = self._data[self._at] == ord(marker)
        self._at += found
        return found
