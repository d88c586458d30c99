"""A large run of a stored file's bytes, which is mapped at once and checked when first used."""

import hashlib
import mmap
import os
import weakref
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from treemill.errors import DataError

CHUNK_BYTES = 4 << 20
"""How much of an array is in memory at a time while it is written or checked."""
DIGEST_BYTES = 32
REMEDY = "Copy it again from its source, or write it again."


class MappedBytes:
    """The bytes at `span` of a file, which are followed by the SHA-256 of `seed` and of them.

    It keeps the file open, so deleting the file or renaming another onto it changes nothing.
    """

    def __init__(self, file: BinaryIO, span: range, seed: bytes, where: str) -> None:
        self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._span, self._seed, self._where = span, seed, where
        self._digest = os.pread(self._descriptor, DIGEST_BYTES, span.stop)
        self._checked_as: tuple[int, ...] | None = None
        whole = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
        self.unchecked = np.frombuffer(whole, np.uint8, len(span), span.start)
        """A read-only view, of which only the size and the address are safe to use."""
        self.is_sound: Callable[[NDArray[np.uint8], int], bool] = lambda chunk, start: True
        """A further check of each chunk, given where it starts among the bytes."""

    def checked(self) -> NDArray[np.uint8]:
        """Return the view, having read it all unless the file is as it was when that was done."""
        try:
            status = os.fstat(self._descriptor)
            if (stamp := (status.st_size, status.st_mtime_ns)) != self._checked_as:
                self._check()
                self._checked_as = stamp
        except OSError as error:
            raise DataError(f"Cannot read {self._where}: {error.strerror}. {REMEDY}") from error
        return self.unchecked

    def _check(self) -> None:
        # Plain reads fail with an error where the map of a shortened file would end the process.
        digest, span, is_sound = hashlib.sha256(self._seed), self._span, True
        for first in span[::CHUNK_BYTES]:
            size = min(CHUNK_BYTES, span.stop - first)
            digest.update(chunk := os.pread(self._descriptor, size, first))
            if len(chunk) == size and is_sound:
                is_sound = self.is_sound(np.frombuffer(chunk, np.uint8), first - span.start)
        stored = os.pread(self._descriptor, DIGEST_BYTES, span.stop)
        if not digest.digest() == self._digest == stored:
            raise wrong_checksum(self._where)
        if not is_sound:
            raise DataError(f"{self._where} is damaged (it holds impossible values). {REMEDY}")

    def __reduce__(self) -> tuple[Any, ...]:
        """Become a plain array in a pickle, whose reader may not have the file."""
        return np.asarray, (self.checked(),)


def wrong_checksum(where: str) -> DataError:
    """Return the error for a file that is not as it was written."""
    return DataError(f"{where} is truncated or altered: its checksum is wrong. {REMEDY}")
