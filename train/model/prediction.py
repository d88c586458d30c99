"""Taking any source through an engine, a piece at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from treemill.device import CUDA, Array, DeviceName, check_threads, choose_device, device_of
from treemill.ingest.encoding.encoder import encode_pieces
from treemill.ingest.encoding.features import Unseen
from treemill.ingest.encoding.float_matrix import is_plain_matrix
from treemill.ingest.sources import open_source
from treemill.train.model.engines import Engine

if TYPE_CHECKING:
    from treemill.train.model.model import Model

E = TypeVar("E", bound=Engine)


@dataclass
class Job(Generic[E]):
    """What to make of encoded rows: `width` values of `dtype` for each."""

    engine: type[E]
    work: Callable[[E, Array], Array]
    width: int
    dtype: type

    def run(
        self,
        model: "Model",
        data: Any,
        unseen: Unseen,
        device: DeviceName | None,
        threads: int | None,
    ) -> Array:
        """Return the result for every row of `data`, on the device that holds it."""
        check_threads(threads)
        source = None
        if not (
            unseen == "missing" and model.has_shortcut and is_plain_matrix(data, len(model.cuts))
        ):
            source = open_source(data, text=model.schema.text_columns, threads=threads)
        where = home = device_of(data) if source is None else source.device
        if device is None and home != CUDA:
            device = self.engine.default_device
        if device not in (None, home.kind):
            where = choose_device(device)
        with where.active(threads):
            engine = model.engine(self.engine, where)
            if source is None and where == home:
                rows, pieces = len(data), model.shortcut(where).pieces(data)
            else:
                source = source or open_source(data)
                rows, pieces = (
                    source.rows,
                    encode_pieces(model.schema, source, where, unseen=unseen),
                )
            result, done = None, 0
            for matrix in pieces:
                piece = home.put(self.work(engine, matrix))
                if len(piece) == rows:
                    return piece
                if result is None:
                    result = home.xp.empty((rows, self.width), self.dtype)
                result[done : done + len(piece)] = piece
                done += len(piece)
            return home.xp.empty((0, self.width), self.dtype) if result is None else result
