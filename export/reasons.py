"""The columns in which Score explains its scores."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treemill.device import CPU, Array, Device, to_host
from treemill.errors import ConfigError
from treemill.ingest.encoding.features import Unseen
from treemill.ingest.tables.buffers import arrow_numbers, arrow_texts
from treemill.ingest.tables.frames import Piece
from treemill.train.model.contents import ModelContents
from treemill.train.model.explanation import ShapEngine, explaining
from treemill.train.model.prediction import BatchPredictor, Predictor


class Reasons:
    """Gives each output's `count` strongest contributions, or all. Threads may share it."""

    def __init__(
        self, predictor: Predictor, count: int | None, unseen: Unseen, device: Device
    ) -> None:
        model, self._count = predictor.model, count
        names = model.schema.names
        self._rounds, self._names = range(model.rounds), arrow_texts([*names, None])
        self.schema = pa.schema(list(self._fields(model, names)))
        if twice := [name for name, uses in Counter(self.schema.names).items() if uses > 1]:
            raise ConfigError(
                f"explain='all' would write two columns named {twice[0]!r}. Rename a feature or "
                "a label, or give explain a number."
            )
        wanted = explaining(model, self._rounds)
        if self._count is not None:
            wanted = replace(wanted, work=self._strongest, width=len(self.schema))
        engine = predictor.engine(wanted.engine, device)
        self._job = BatchPredictor(wanted, predictor.encoder(unseen), engine, CPU)

    def columns(self, frame: Piece) -> Iterator[pa.Array]:
        """Yield the columns of `schema` for some rows."""
        lines = self._job.results(frame, None, None, None)
        for field, values in zip(self.schema, lines.T, strict=True):
            if field.type == pa.string():
                yield self._names.take(arrow_numbers(values.astype(np.int32)))
            else:
                yield arrow_numbers(values)

    def _fields(self, model: ModelContents, names: list[str]) -> Iterator[tuple[str, pa.DataType]]:
        for output in [f"_{name}" for name in model.output_names] if model.outputs > 1 else [""]:
            if self._count is None:
                yield from ((f"contribution{output}_{name}", pa.float32()) for name in names)
                yield f"bias{output}", pa.float32()
            for place in range(1, (self._count or 0) + 1):
                yield f"reason{output}_{place}", pa.string()
                yield f"contribution{output}_{place}", pa.float32()

    def _strongest(self, engine: ShapEngine, matrix: Array, _: Array | None) -> NDArray[np.float32]:
        """Return each reason's position and then its contribution, by size and then position.

        A feature that contributes nothing is no reason, and gets the position after the last.
        """
        values = to_host(engine.explain(matrix, self._rounds))[..., :-1]
        features = values.shape[-1]
        if (lacking := (self._count or 0) - features) > 0:  # A sparse matrix's unused columns.
            values = np.pad(values, [(0, 0), (0, 0), (0, lacking)])
        places = np.argsort(-np.abs(values), kind="stable")[..., : self._count]
        strongest = np.take_along_axis(values, places, -1)
        places[strongest == 0] = features
        return np.stack([places, strongest], -1, dtype=np.float32).reshape(len(values), -1)
