"""Taking any source through an engine, a piece at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_args

import numpy as np

from treemill.device import CUDA, Array, DeviceName, choose_device, device_of
from treemill.errors import ConfigError
from treemill.ingest.encoding import encode_pieces
from treemill.ingest.sources import open_source
from treemill.ingest.views import Unseen
from treemill.train.engines import Engine

if TYPE_CHECKING:
    from treemill.train.model import Model

E = TypeVar("E", bound=Engine)

_UNSEEN = get_args(Unseen)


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
        if threads is not None and not (isinstance(threads, Integral) and 0 < threads <= 4096):
            raise ConfigError(f"threads is {threads!r}; choose 1 to 4096, or None for all cores.")
        # Opening a source takes longer than scoring a row, and a GPU would wait for it.
        source = None
        if not (unseen in _UNSEEN and _is_encoded(model, data)):
            source = open_source(data, text=model.schema.text_columns, threads=threads)
        where = home = device_of(data) if source is None else source.device
        if device is None and home != CUDA:
            device = self.engine.default_device
        if device not in (None, home.kind):
            where = choose_device(device)
        with where.active(threads):
            engine = model.engine(self.engine, where)
            if source is None and where == home:
                return self.work(engine, data)
            source = source or open_source(data)
            result, done = home.xp.empty((source.rows, self.width), self.dtype), 0
            for matrix in encode_pieces(model.schema, source, where, unseen=unseen):
                piece = home.put(self.work(engine, matrix))
                if len(piece) == len(result):
                    return piece
                result[done : done + len(piece)] = piece
                done += len(piece)
        return result


def _is_encoded(model: "Model", data: Any) -> bool:
    kind = type(data)
    return (
        (kind is np.ndarray or (kind.__module__ == "cupy" and kind.__name__ == "ndarray"))
        and data.dtype == np.float32
        and data.shape[1:] == (len(model.cuts),)
        and len(data) > 0
        and data.flags.c_contiguous
        and getattr(data.flags, "aligned", True)
        and model.takes_floats_as_they_are
    )
