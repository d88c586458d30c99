"""The container of every file that treemill stores: plain values, arrays and a checksum.

treemill <kind> <version>\\n
mapped <size>\\n, only if the file ends with so many bytes of mapped arrays
one line of JSON: the document, and each array's name, type and shape
each array, in C order, starting at a multiple of 64 bytes
the SHA-256 of all the above
each mapped array: 32 zeros, its bytes, and the SHA-256 of the checksum above, the zeros and them

A reader maps the last into memory, and so need not read them to trust the rest.
"""

import hashlib
import io
import json
import math
import os
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from treemill.device import Array, to_host
from treemill.errors import DataError, ExportError, TreemillError
from treemill.mapped_bytes import CHUNK_BYTES, DIGEST_BYTES, REMEDY, MappedBytes, wrong_checksum
from treemill.paths import FilePath, local_path

T = TypeVar("T")
Arrays: TypeAlias = Mapping[str, NDArray[Any]]

_ALIGNMENT = 64
_GAP = bytes(_ALIGNMENT - DIGEST_BYTES)
_START = re.compile(rb"treemill ([a-z -]{1,32}) ([0-9]{1,6})\n(?:mapped ([0-9]{1,18})\n)?")
_ARRAY_TYPE = re.compile(r"[<|][biuf][1248]")
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


@dataclass(frozen=True)
class FileKind:
    """One kind of stored file, at the newest version that this release reads and writes."""

    kind: str
    version: int

    def write(
        self, file: BinaryIO, document: Any, arrays: Arrays, mapped: Collection[str] = ()
    ) -> None:
        """Write `document`, which JSON must be able to hold, and `arrays` of either device.

        Those named in `mapped` must be vectors of a multiple of 64 bytes. `load` gives each of
        them as `MappedBytes`.
        """
        inner = {name: array for name, array in arrays.items() if name not in mapped}
        listing = [[name, array.dtype.str, array.shape] for name, array in inner.items()]
        header, head = {"document": document, "arrays": listing}, f"{self.kind} {self.version}"
        if sizes := [(name, arrays[name].nbytes) for name in mapped]:
            header["mapped"] = sizes
            head += f"\nmapped {sum(size + len(_GAP) + DIGEST_BYTES for _, size in sizes)}"
        text = f"treemill {head}\n{json.dumps(header, separators=(',', ':'))}\n".encode()
        checksum = _write_summed(file, b"", [np.frombuffer(text, np.uint8), *inner.values()])
        for name in mapped:
            file.write(_GAP)
            _write_summed(file, checksum + _GAP, [arrays[name]])

    def dumps(self, document: Any, arrays: Arrays) -> bytes:
        """Return what `write` would write."""
        buffer = io.BytesIO()
        self.write(buffer, document, arrays)
        return buffer.getvalue()

    def save(
        self, path: FilePath, document: Any, arrays: Arrays, mapped: Collection[str] = ()
    ) -> None:
        """Write a file, which appears whole or not at all."""
        with replacing(path) as file:
            self.write(file, document, arrays, mapped)

    def loads(self, data: bytes, where: str, build: Callable[[Any, Arrays], T]) -> T:
        """Return `build(document, arrays)`. The arrays are read-only views of `data`.

        `where` names the data in messages. `build` may refuse its input with a `ValueError`.
        """
        return self._parse(data, None, where, build)

    def load(self, path: FilePath, build: Callable[[Any, Arrays], T]) -> T:
        """Read the file at `path`, as `loads` does."""
        try:
            with open(local_path(path), "rb") as file:
                start, mapped = self._check_start(file.peek(), str(path))
                size = max(os.fstat(file.fileno()).st_size - mapped, start) if mapped else -1
                return self._parse(file.read(size), file, str(path), build)
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error

    def _parse(
        self, data: bytes, file: BinaryIO | None, where: str, build: Callable[[Any, Arrays], T]
    ) -> T:
        """`data` is all of `file` up to its mapped arrays."""
        body, checksum = memoryview(data)[:-DIGEST_BYTES], data[-DIGEST_BYTES:]
        start, _ = self._check_start(data, where)
        if hashlib.sha256(body).digest() != checksum:
            raise wrong_checksum(where)
        try:
            end = data.index(b"\n", start) + 1
            header = json.loads(data[start:end])
            arrays = _read_arrays(body, end, header["arrays"])
            if file is not None:
                arrays |= _map_arrays(file, len(data), header.get("mapped", ()), checksum, where)
            return build(header["document"], arrays)
        except (*_MALFORMED, TreemillError) as error:
            raise DataError(f"{where} is damaged ({error!r:.200}). {REMEDY}") from error

    def is_kind_of(self, path: FilePath) -> bool:
        """Say whether `path` is a readable file that starts as this kind does."""
        start = f"treemill {self.kind} ".encode()
        try:
            with open(local_path(path), "rb") as file:
                return file.read(len(start)) == start
        except OSError:
            return False

    def _check_start(self, data: bytes, where: str) -> tuple[int, int]:
        """Return where the JSON starts, and how many bytes the mapped arrays take."""
        line = _START.match(data)
        if line is None or line[1].decode() != self.kind:
            found = f"holds treemill's {line[1].decode()}" if line else "starts unlike one"
            raise DataError(
                f"{where} is not a treemill {self.kind} file: it {found}. Check the path, and "
                "that the file was copied whole and as binary."
            )
        if int(line[2]) > self.version:
            raise DataError(
                f"{where} has {self.kind} format version {int(line[2])}, and this treemill reads "
                f"up to version {self.version}. Upgrade treemill."
            )
        return line.end(), int(line[3] or 0)


def _write_summed(file: BinaryIO, seed: bytes, arrays: Iterable[Array]) -> bytes:
    """Write padded arrays a chunk at a time, and then the SHA-256 of `seed` and them. Return it."""
    digest = hashlib.sha256(seed)
    for array in arrays:
        flat, step = array.reshape(-1), CHUNK_BYTES // array.itemsize
        chunks = (to_host(flat[first : first + step]) for first in range(0, len(flat), step))
        padding = np.zeros(-array.nbytes % _ALIGNMENT, np.uint8)
        for chunk in chain(chunks, [padding]):
            digest.update(content := np.ascontiguousarray(chunk).view(np.uint8).data)
            file.write(content)
    file.write(digest.digest())
    return digest.digest()


def _map_arrays(
    file: BinaryIO, offset: int, listing: Any, checksum: bytes, where: str
) -> dict[str, Any]:
    arrays = {}
    for name, size in listing:
        span = range(offset + len(_GAP), offset + len(_GAP) + size)
        if not span or (span.start | span.stop) % _ALIGNMENT:
            raise ValueError(f"array {name} has the size {size}")
        gap = os.pread(file.fileno(), len(_GAP), offset)
        arrays[name] = MappedBytes(file, span, checksum + gap, where)
        offset = span.stop + DIGEST_BYTES
    return arrays


def _read_arrays(body: memoryview, offset: int, listing: Any) -> dict[str, NDArray[Any]]:
    arrays = {}
    for name, dtype, shape in listing:
        if not _ARRAY_TYPE.fullmatch(dtype) or min(shape, default=0) < 0:
            raise ValueError(f"array {name} has type {dtype} and shape {shape}")
        offset += -offset % _ALIGNMENT
        arrays[name] = np.frombuffer(body, dtype, math.prod(shape), offset).reshape(shape)
        offset += arrays[name].nbytes
    return arrays


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once it is complete and on disk."""
    target = Path(os.path.realpath(local_path(path)))
    draft = target.parent / f".treemill-{secrets.token_hex(8)}.part"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(draft, "xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ExportError(
            f"Cannot write {path}: {error.strerror or error}. Check the path, its permissions "
            "and the free space."
        ) from error
