"""Taking any source through an engine, a batch at a time."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import numpy as np

from treemill.cached import cached_property
from treemill.device import (
    CPU,
    CUDA,
    Array,
    Device,
    DeviceName,
    check_threads,
    choose_device,
    cupy,
    device_of,
    thread_limit,
)
from treemill.errors import warn
from treemill.ingest.dataset.stream import Batch
from treemill.ingest.encoding.encoder import Encoder, unseen_values
from treemill.ingest.encoding.features import Unseen
from treemill.ingest.encoding.presence import Onlooker, Presence
from treemill.ingest.schema import Schema
from treemill.ingest.sources.opening import open_source
from treemill.ingest.sources.source import Source
from treemill.ingest.tables.frames import Piece
from treemill.train.links import apply_link
from treemill.train.model.contents import ModelContents
from treemill.train.model.engines import Engine, NativeEngine
from treemill.train.model.narrowing import NarrowModel, is_sparse

T = TypeVar("T")
E = TypeVar("E", bound=Engine)


@dataclass(frozen=True)
class Prediction(Generic[E]):
    """What is wanted of each row: the `width` values of `dtype` that `work` gets from an engine.

    `work` takes a piece of encoded rows, of `most_rows` at most, and their offsets if any.
    """

    engine: type[E]
    work: Callable[[E, Array, Array | None], Array]
    width: int
    dtype: type[np.generic]
    most_rows: int | None = None


def scoring(model: ModelContents, engine: type[E], rounds: range, raw: bool) -> Prediction[E]:
    """Return the prediction of a model's scores."""

    def score(ready: Engine, matrix: Array, offsets: Array | None) -> Array:
        scores = ready.score(matrix, rounds)
        if offsets is not None:
            scores += ready.device.put(offsets)
        return scores if raw else apply_link(model.link, scores)

    return Prediction(engine, score, model.outputs, np.float32)


class BatchPredictor(Generic[E]):
    """One prediction, ready for the batches of a source. Threads may share it."""

    def __init__(self, wanted: Prediction[E], encoder: Encoder, engine: E, home: Device) -> None:
        self._wanted, self._encoder, self._engine, self._home = wanted, encoder, engine, home
        self._threads, self._caller = thread_limit(), threading.get_ident()
        self._lock = threading.Lock()

    def results(
        self, frame: Piece, offsets: Array | None, presence: Onlooker | None, out: Array | None
    ) -> Array:
        """Return the result for each row of a frame, in `out` if that is given."""
        wanted, done = self._wanted, 0
        for matrix in self._pieces(frame, presence):
            rows = slice(done, done := done + len(matrix))
            with self._turn():
                piece = wanted.work(
                    self._engine, matrix, offsets if offsets is None else offsets[rows]
                )
            if out is None and len(piece) == frame.num_rows:
                out = self._home.put(piece)
                continue
            if out is None:
                out = self._home.xp.empty((frame.num_rows, wanted.width), wanted.dtype)
            out[rows] = self._home.put(piece)
        assert out is not None
        return out

    def _pieces(self, frame: Piece, presence: Onlooker | None) -> Iterator[Array]:
        most = self._wanted.most_rows
        for matrix in self._encoder.pieces(frame, self._engine.device, presence):
            if most is None or len(matrix) <= most:
                yield matrix
            else:
                yield from (matrix[first : first + most] for first in range(0, len(matrix), most))

    def _turn(self) -> AbstractContextManager[None]:
        """On the CPU the trees are most of the work, so batches take turns at all the threads."""
        if self._engine.device == CUDA or threading.get_ident() == self._caller:
            return nullcontext()
        return self._with_all_threads()

    @contextmanager
    def _with_all_threads(self) -> Iterator[None]:
        with self._lock, CPU.active(self._threads):
            yield


class Predictor:
    """Runs one model's predictions, and keeps the encoders and engines that they build."""

    def __init__(self, model: ModelContents) -> None:
        self.model = model
        self._built: dict[tuple[type, object], object] = {}

    def encoder(self, unseen: Unseen) -> Encoder:
        """Return the encoder that treats unseen categories so."""
        model = self.model
        return self._kept(
            Encoder, repr(unseen), lambda: Encoder(model.schema, unseen, model.statistics)
        )

    def engine(self, kind: type[E], device: Device) -> E:
        """Return an engine for encoded matrices on `device`."""

        def build() -> E:
            model = self.model
            model.validate()
            choose_device(device.name)  # Data can be on a GPU that this build cannot use.
            with device.current():
                return kind.of(model, device)

        return self._kept(kind, _card(device), build)

    def suited_to(self, data: Any) -> tuple["Predictor", Any]:
        """Return the predictor and the data to run: narrower ones for a sparse matrix."""
        if not is_sparse(data) or (narrow := self.narrow) is None or data.shape[1] != narrow.width:
            return self, data
        with device_of(getattr(data, "data", None)).current():
            return self._narrower(narrow), data.tocsr()[:, narrow.columns]

    def for_source(self, source: Source) -> "Predictor":
        """Do likewise for a source whose columns are matched already, and so are read by name."""
        return self._narrower(self.narrow) if source.is_sparse and self.narrow else self

    def _narrower(self, narrow: NarrowModel) -> "Predictor":
        return self._kept(Predictor, None, lambda: Predictor(narrow.model))

    @cached_property
    def narrow(self) -> NarrowModel | None:
        """The model that scores sparse matrices."""
        return NarrowModel.of(self.model)

    def row_scorer(self, raw: bool, unseen: Unseen) -> Callable[[Any], Array | None]:
        """Return what scores one row with all rounds, and gives None for any other input.

        Threads can share a model only while they are outside Python, so all that does not depend
        on the row is settled here. One row starts no threads.
        """
        encoder, model = self.encoder(unseen), self.model
        if encoder.few_rows is None:
            return lambda _: None
        scorer = CPU.native.RowScorer(
            self.engine(NativeEngine, CPU).native,
            encoder.few_rows.reader,
            model.forest.trees,
            model.outputs,
            "identity" if raw else model.link,
        )

        def score_encoded(data: Any) -> Array | None:
            row = encoder.encode_few(data)
            return None if row is None or len(row) != 1 else scorer.score_encoded(row)

        return score_encoded if model.statistics or model.schema.nested else scorer.score_cells

    def run(
        self,
        wanted: Prediction[E],
        data: Any,
        unseen: Unseen,
        device: DeviceName | None,
        threads: int | None,
        offsets: Array | None = None,
    ) -> Array:
        """Return the result for every row of `data`, on the device that holds it.

        It warns of columns that have lost their values.
        """
        check_threads(threads)
        schema, encoder = self.model.schema, self.encoder(unseen)
        on_host = (wanted.engine.default_device if device is None else device) in (None, "cpu")
        if on_host and (few := encoder.encode_few(data)) is not None:
            with CPU.active(threads):
                return wanted.work(self.engine(wanted.engine, CPU), few, offsets)
        if (matrix := encoder.as_frame(data)) is None:
            data = encoder.open(data, threads)
            warn_of_absent_entries(self.model, data)
        home, rows = (device_of(data), len(data)) if matrix else (data.device, data.rows)
        if device is None and home != CUDA:
            device = wanted.engine.default_device
        where = home
        if device is not None and device != home.kind:
            where = choose_device(device).beside(home)
        with home.current(), where.active(threads):
            job = BatchPredictor(wanted, encoder, self.engine(wanted.engine, where), home)
            presence = Presence(schema.features) if Presence.can_judge(rows) else None
            if matrix:
                result = job.results(matrix, offsets, presence, None)
            else:
                result = home.xp.empty((rows, wanted.width), wanted.dtype)

                def fill(batch: Batch) -> Presence | None:
                    own, at = (
                        presence and Presence(schema.features),
                        slice(batch.first_row, batch.stop),
                    )
                    job.results(
                        batch.frame, offsets if offsets is None else offsets[at], own, result[at]
                    )
                    return own

                for seen in encoder.stream(data).map(fill, schema.names, range(rows), lambda _: 0):
                    if presence and seen:
                        presence.include(seen)
            if presence:
                warn_of_loss(presence, schema, data)
            if home == CUDA and not matrix:
                # Another library may refill its array on a stream that does not wait for ours.
                CUDA.native.synchronize()
            return result

    def _kept(self, kind: type[T], variant: object, build: Callable[[], T]) -> T:
        if (built := self._built.get((kind, variant))) is None:
            # Threads that race here each build one, which needs no lock for a fork to inherit.
            built = self._built[kind, variant] = build()
        return cast(T, built)


def warn_of_loss(presence: Presence, schema: Schema, data: Any) -> None:
    """Warn if the columns of `data`, which `presence` has seen, have lost their values."""
    if loss := presence.loss(
        "the rows to score", lambda feature: unseen_values(schema, open_source(data), feature)
    ):
        warn(loss)


def warn_of_absent_entries(model: ModelContents, source: Source) -> None:
    """Warn if the library that trained the model would read a sparse source in another way."""
    if model.parameters.get("library") == "XGBoost" and source.is_sparse:
        warn(
            "XGBoost takes a sparse matrix's absent entries for missing, and here they are zeros. "
            "If it trained this model on a sparse matrix, give a dense one with NaN in their place."
        )


def _card(device: Device) -> int | None:
    if device.kind != "cuda":
        return None
    return int(cupy().cuda.runtime.getDevice()) if device.card is None else device.card
