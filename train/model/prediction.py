"""Taking any source through an engine, a piece at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar, cast

import numpy as np

from treemill.device import (
    CUDA,
    Array,
    Device,
    DeviceName,
    check_threads,
    choose_device,
    cupy,
    device_of,
)
from treemill.errors import warn
from treemill.ingest.encoding.encoder import Encoder, unseen_values
from treemill.ingest.encoding.features import Unseen
from treemill.ingest.encoding.float_matrix import (
    FloatMatrixEncoder,
    encodes_float_matrices,
    is_plain_matrix,
)
from treemill.ingest.encoding.presence import Presence
from treemill.ingest.schema import Schema
from treemill.ingest.sources.opening import open_source
from treemill.train.model.contents import ModelContents
from treemill.train.model.engines import Engine

T = TypeVar("T")
E = TypeVar("E", bound=Engine)

_collected: ContextVar[Presence | None] = ContextVar("collected", default=None)


@dataclass(frozen=True)
class Prediction(Generic[E]):
    """What is wanted of each row: the `width` values of `dtype` that `work` gets from an engine.

    `work` takes a piece of encoded rows, and their place among all.
    """

    engine: type[E]
    work: Callable[[E, Array, slice], Array]
    width: int
    dtype: type[np.generic]


class Predictor:
    """Runs one model's predictions, and keeps the encoders and engines that they build."""

    def __init__(self, model: ModelContents) -> None:
        self._model, self.takes_floats = model, encodes_float_matrices(model.schema)
        self._built: dict[tuple[type, object], object] = {}

    def encoder(self, unseen: Unseen) -> Encoder:
        """Return the encoder that treats unseen categories so."""
        return self._kept(Encoder, repr(unseen), lambda: Encoder(self._model.schema, unseen))

    def engine(self, kind: type[E], device: Device) -> E:
        """Return an engine for encoded matrices on `device`."""

        def build() -> E:
            model = self._model
            model.validate()
            choose_device(device.kind)  # Data can be on a GPU that this build cannot use.
            return kind(model.forest, model.base_scores, len(model.cuts), device)

        return self._kept(kind, _card(device), build)

    def run(
        self,
        wanted: Prediction[E],
        data: Any,
        unseen: Unseen,
        device: DeviceName | None,
        threads: int | None,
    ) -> Array:
        """Return the result for every row of `data`, on the device that holds it.

        It warns of columns that have lost their values, unless this is within `judging_later`.
        """
        check_threads(threads)
        schema, source = self._model.schema, None
        if not (
            unseen == "missing"
            and self.takes_floats
            and is_plain_matrix(data, len(schema.features))
        ):
            source = open_source(data, text=schema.text_columns, threads=threads)
        where = home = device_of(data) if source is None else source.device
        if device is None and home != CUDA:
            device = wanted.engine.default_device
        if device is not None and device != home.kind:
            where = choose_device(device)
        with where.active(threads):
            engine = self.engine(wanted.engine, where)
            if source is None and where == home:
                rows, pieces = len(data), self.float_encoder(where).pieces(data)
            else:
                source = source or open_source(data)
                rows, pieces = source.rows, self.encoder(unseen).pieces(source, where)
            presence = _collected.get()
            judged = presence is None and Presence.can_judge(rows)
            presence = Presence(schema.features) if judged else presence
            result, done = None, 0
            for matrix in pieces:
                if presence:
                    presence.add_encoded(matrix)
                piece = home.put(wanted.work(engine, matrix, slice(done, done + len(matrix))))
                if len(piece) == rows:
                    result = piece
                    break
                if result is None:
                    result = home.xp.empty((rows, wanted.width), wanted.dtype)
                result[done : done + len(piece)] = piece
                done += len(piece)
            if presence and judged:
                warn_of_loss(presence, schema, source or data)
            return home.xp.empty((0, wanted.width), wanted.dtype) if result is None else result

    def float_encoder(self, device: Device) -> FloatMatrixEncoder:
        """Return the quick encoder of float32 matrices, which works if `takes_floats`."""
        build = partial(FloatMatrixEncoder, self._model.schema, device)
        return self._kept(FloatMatrixEncoder, _card(device), build)

    def _kept(self, kind: type[T], variant: object, build: Callable[[], T]) -> T:
        if (kind, variant) not in self._built:
            # Threads that race here each build one, which needs no lock for a fork to inherit.
            self._built[kind, variant] = build()
        return cast(T, self._built[kind, variant])


@contextmanager
def judging_later(presence: Presence) -> Iterator[None]:
    """Have this thread's predictions add to `presence`, for a source that comes in many parts."""
    token = _collected.set(presence)
    try:
        yield
    finally:
        _collected.reset(token)


def warn_of_loss(presence: Presence, schema: Schema, data: Any) -> None:
    """Warn if the columns of `data`, which `presence` has seen, have lost their values."""
    if loss := presence.loss(
        "the rows to score", lambda feature: unseen_values(schema, open_source(data), feature)
    ):
        warn(loss)


def _card(device: Device) -> int | None:
    return cupy().cuda.Device().id if device == CUDA else None
