"""The container of every file that treemill stores: plain values, arrays and a checksum.

treemill <kind> <version>\\n
one line of JSON: the document, and each array's name, type and shape
each array, in C order, starting at a multiple of 64 bytes
the SHA-256 of all the above
"""

import hashlib
import io
import json
import math
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from treemill.errors import DataError, ExportError, TreemillError
from treemill.paths import FilePath, local_path

T = TypeVar("T")
Arrays: TypeAlias = Mapping[str, NDArray[Any]]

_ALIGNMENT = 64
_DIGEST_BYTES = 32
_FIRST_LINE = re.compile(rb"treemill ([a-z -]{1,32}) ([0-9]{1,6})\n")
_ARRAY_TYPE = re.compile(r"[<|][biuf][1248]")
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


@dataclass(frozen=True)
class FileKind:
    """One kind of stored file, at the newest version that this release reads and writes."""

    kind: str
    version: int

    def write(self, file: BinaryIO, document: Any, arrays: Arrays) -> None:
        """Write `document`, which JSON must be able to hold, and host `arrays`."""
        listing = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
        header = json.dumps({"document": document, "arrays": listing}, separators=(",", ":"))
        parts: list[Any] = [f"treemill {self.kind} {self.version}\n{header}\n".encode()]
        parts += [np.ascontiguousarray(a).reshape(-1).view(np.uint8) for a in arrays.values()]
        digest = hashlib.sha256()
        for part in parts:
            for chunk in (part, bytes(-len(part) % _ALIGNMENT)):
                digest.update(chunk)
                file.write(chunk)
        file.write(digest.digest())

    def dumps(self, document: Any, arrays: Arrays) -> bytes:
        """Return what `write` would write."""
        buffer = io.BytesIO()
        self.write(buffer, document, arrays)
        return buffer.getvalue()

    def save(self, path: FilePath, document: Any, arrays: Arrays) -> None:
        """Write a file, which appears whole or not at all."""
        with replacing(path) as file:
            self.write(file, document, arrays)

    def loads(self, data: bytes, where: str, build: Callable[[Any, Arrays], T]) -> T:
        """Return `build(document, arrays)`. The arrays are read-only views of `data`.

        `where` names the data in messages. `build` may refuse its input with a `ValueError`.
        """
        start = self._check_first_line(data, where)
        body = memoryview(data)[:-_DIGEST_BYTES]
        remedy = "Copy it again from its source, or write it again."
        if hashlib.sha256(body).digest() != data[-_DIGEST_BYTES:]:
            raise DataError(f"{where} is truncated or altered: its checksum is wrong. {remedy}")
        try:
            end = data.index(b"\n", start) + 1
            header = json.loads(data[start:end])
            return build(header["document"], _read_arrays(body, end, header["arrays"]))
        except (*_MALFORMED, TreemillError) as error:
            raise DataError(f"{where} is damaged ({error!r:.200}). {remedy}") from error

    def load(self, path: FilePath, build: Callable[[Any, Arrays], T]) -> T:
        """Read the file at `path`, as `loads` does."""
        try:
            with open(local_path(path), "rb") as file:
                self._check_first_line(file.peek(), str(path))
                data = file.read()
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        return self.loads(data, str(path), build)

    def is_kind_of(self, path: FilePath) -> bool:
        """Say whether `path` is a readable file that starts as this kind does."""
        start = f"treemill {self.kind} ".encode()
        try:
            with open(local_path(path), "rb") as file:
                return file.read(len(start)) == start
        except OSError:
            return False

    def _check_first_line(self, data: bytes, where: str) -> int:
        line = _FIRST_LINE.match(data)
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
        return line.end()


def _read_arrays(body: memoryview, offset: int, listing: Any) -> Arrays:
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
