"""Getting bins ready for a search: folds if they have none, and one worker if they are few."""

from dataclasses import dataclass, replace

import numpy as np

from treemill.collective import Collective
from treemill.context import Checkpoints, Context
from treemill.device import to_host
from treemill.errors import DataError
from treemill.ingest.binning.binned import BinnedDataset
from treemill.ingest.splitting.drawing import drawn_folds
from treemill.ingest.splitting.numbering import Numbered, classes_of

_FOLDS = 5
_MANY_ROWS = 100_000
"""Above this, one hold-out is a good enough judge."""
_HELD_OUT_ROWS, _LEAST_FRACTION, _GREATEST_FRACTION = 100_000, 0.1, 0.2
_FEW_CELLS = 1 << 24
"""Trees on fewer take less time than the sums between workers would."""


def with_folds(data: BinnedDataset, seed: int, collective: Collective) -> BinnedDataset:
    """Return `data` with drawn folds, unless `Split` has given it folds or a hold-out."""
    if data.folds or data.is_split:
        return data
    rows, classes, queries = data.train, None, None
    if rows.query_starts is not None:
        sizes = np.diff(rows.query_starts)
        numbers = np.repeat(np.arange(len(sizes)) + rows.first_query, sizes)
        queries = Numbered(numbers, range(sum(collective.gather(len(sizes)))))
    elif len(rows.labels) == 1:
        classes = classes_of(to_host(rows.labels)[0], collective)
    count, unit = (len(queries.values), "queries") if queries else (rows.total_rows, "rows")
    if count < _FOLDS:
        raise DataError(f"Tune makes {_FOLDS} folds, and there are {count} {unit}. Give it more.")
    fraction = min(max(_HELD_OUT_ROWS / rows.total_rows, _LEAST_FRACTION), _GREATEST_FRACTION)
    size, folds = (fraction, 1) if rows.total_rows > _MANY_ROWS else (_FOLDS, _FOLDS)
    marks = drawn_folds(rows.bins.rows, classes, queries, size, seed, collective)
    return replace(data, train=replace(rows, folds=marks), folds=folds)


def suits_one_worker(data: BinnedDataset) -> bool:
    """Say whether a cluster would only slow the search down."""
    return sum(rows.total_rows for rows in data.sets.values()) * len(data.cuts) <= _FEW_CELLS


def alone(context: Context) -> Context:
    """Return the context of a worker that goes on without the others. All must call this."""
    shared = context.checkpoints
    checkpoints = None if shared is None else _Loaded(shared, shared.load())
    return replace(context, collective=Collective(), checkpoints=checkpoints)


@dataclass(frozen=True)
class _Loaded:
    """Checkpoints whose loading, which takes all the workers, is done."""

    shared: Checkpoints
    state: bytes | None

    def load(self) -> bytes | None:
        return self.state

    def due(self) -> bool:
        return self.shared.due()

    def save(self, state: bytes) -> None:
        self.shared.save(state)
