"""The offsets that a model's raw scores are meant to be added to."""

from functools import partial
from typing import Any

import numpy as np

from treemill.device import Array, to_host
from treemill.errors import ConfigError, DataError, warn
from treemill.ingest.dataset.roles import check_role_types, resolve_roles
from treemill.ingest.dataset.stream import Batch, RowStream
from treemill.ingest.encoding.floats import to_floats
from treemill.ingest.encoding.values import view_numbers
from treemill.ingest.sources.source import Source
from treemill.train.model.contents import ModelContents


def chosen_offsets(model: ModelContents, offset: Any, *, quiet: bool = False) -> Any:
    """Turn a user's `offset` into a list of names, an array, or None for no offsets."""
    own = model.schema.offsets
    if offset is None and own and not quiet:
        warn(
            f"The model was trained with the offset {', '.join(map(repr, own[:3]))}, which these "
            "scores leave out. Pass offset=True to add it, or offset=False if that is meant."
        )
    if isinstance(offset, bool | np.bool_):
        if offset and not own:
            raise ConfigError(
                "offset is True, but the model names no offset column. Give the column's name."
            )
        return list(own) if offset else None
    return (
        [offset] if isinstance(offset, str) else list(offset) if type(offset) is tuple else offset
    )


def offset_stream(source: Source, offsets: Any, outputs: int) -> RowStream:
    """Return the stream whose offsets those are, having checked all but their values."""
    given = dict.fromkeys(("label", "weight", "query")) | {"offset": offsets}
    if isinstance(offsets, list):
        source = source.with_hidden_columns([name for name in offsets if isinstance(name, str)])
    roles, arrays = resolve_roles(given, source)
    if len(roles.offsets) not in (1, outputs):
        raise DataError(
            f"There are {len(roles.offsets)} offsets a row, and the model has {outputs} "
            "output(s). Give one offset, or one for each output."
        )
    stream = RowStream(source, roles=roles, arrays=arrays)
    check_role_types(roles, stream.types)
    return stream


def read_offsets(stream: RowStream) -> Array:
    """Return the offsets on the source's device, as float32 shaped (rows, 1 or outputs)."""
    source, names = stream.source, stream.roles.offsets
    pieces = stream.map(partial(batch_offsets, stream), names, range(source.rows), lambda _: 0)
    xp = source.device.xp
    return xp.concatenate([xp.empty((0, len(names)), np.float32), *pieces], axis=0)


def batch_offsets(stream: RowStream, batch: Batch) -> Array:
    """Do as `read_offsets` does for one batch."""
    names, device = stream.roles.offsets, stream.source.device
    columns = [to_floats(view_numbers(batch.column(name)), device) for name in names]
    values = device.xp.concatenate(columns, axis=1)
    if (wrong := ~device.xp.isfinite(values)).any():
        row, column = np.argwhere(to_host(wrong))[0].tolist()
        raise DataError(
            f"The offset {names[column]!r} is missing or infinite in "
            f"{stream.source.locate(batch.first_row + row)}. Correct such rows."
        )
    return values
