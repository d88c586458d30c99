"""Keeping a validation fraction from taking every row of a class."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treemill.collective import Collective
from treemill.device import to_host
from treemill.ingest.binning.targets import TargetCollector
from treemill.ingest.dataset.stream import TRAINING, RowStream, SetName
from treemill.ingest.schema import Category
from treemill.ingest.tables.arrow_types import TEXT, convert, family
from treemill.ingest.tables.frames import to_arrow
from treemill.limits import MOST_OUTPUTS

_FEW_CLASSES, _FEWEST_ROWS_A_CLASS = 64, 4


def held_out_classes(
    stream: RowStream, collectors: Mapping[SetName, TargetCollector], collective: Collective
) -> list[Category]:
    """Return the classes that the fractions of the training stream hold, and training lacks.

    The objective is not known yet. Text, booleans and categories are taken for classes, and so are
    whole numbers that recur and are few or consecutive. Other numbers may well be outliers of a
    regression, which validation must be allowed to see.
    """
    label, *others = stream.roles.labels
    if others or not stream.fractions:
        return []
    found = collective.gather(
        {name: (collectors[name].rows, collectors[name].classes()) for name in stream.sets}
    )
    every: set[Category] = set()
    for _, classes in (own for share in found for own in share.values()):
        if classes is None:
            return []
        every |= classes
    lost = every.difference(*(share[TRAINING][1] or () for share in found))
    dtype = stream.types[label]
    is_named = family(dtype) == "text" or dtype == pa.bool_() or pa.types.is_dictionary(dtype)
    if lost and not is_named:
        rows, numbers = sum(n for share in found for n, _ in share.values()), np.array([*every])
        is_compact = len(every) <= _FEW_CLASSES or np.ptp(numbers) + 1 == len(every)
        if not is_compact or rows < _FEWEST_ROWS_A_CLASS * len(every):
            return []
    return sorted(lost) if len(every) <= MOST_OUTPUTS else []


def rows_to_spare(
    stream: RowStream, classes: list[Category], collective: Collective
) -> tuple[int, ...]:
    """Return the number of the first row of each class, or with queries of its first query."""
    (label,) = stream.roles.labels
    firsts: dict[int, int] = {}
    dtype = TEXT if family(stream.types[label]) == "text" else pa.float64()
    for batch in replace(stream, fractions={}).share([label], collective):
        column, mask = convert(to_arrow(batch.column(label)), dtype), batch.masks[TRAINING]
        which = pc.index_in(column, pa.array(classes, dtype)).fill_null(-1).to_numpy()
        rows = np.flatnonzero((which >= 0) & (True if mask is None else to_host(mask)))
        drawn = batch.runs.per_row(batch.runs.queries) if batch.runs else None
        for row in rows.tolist():
            number = batch.first_row + row if drawn is None else int(drawn[row])
            firsts[which[row]] = min(firsts.get(which[row], number), number)
    shares = collective.gather(firsts)
    spared = {min(own[k] for own in shares if k in own) for share in shares for k in share}
    return tuple(sorted(spared))
