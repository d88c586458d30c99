"""Folds or a hold-out drawn at random: of rows, or of whole groups."""

import numpy as np

from treemill.collective import Collective
from treemill.ingest.dataset.marks import Folds
from treemill.ingest.splitting.groups import deal_groups, draw_groups
from treemill.ingest.splitting.numbering import Numbered
from treemill.ingest.splitting.rows import deal_rows, draw_rows


def drawn_folds(
    rows: int,
    classes: Numbered | None,
    groups: Numbered | None,
    size: int | float,
    seed: int,
    collective: Collective,
) -> Folds:
    """Divide this worker's `rows` rows. `size` is a number of folds, or one fold's fraction."""
    classes = classes or Numbered(np.zeros(rows, np.int64), range(1))
    folds = np.zeros((2, rows), np.int16)
    if isinstance(size, float):
        folds[0] = (
            draw_groups(groups, classes, size, seed, collective)
            if groups
            else draw_rows(classes, size, seed, collective)
        )
    else:
        folds[0] = 1 + (
            deal_groups(groups, classes, size, seed, collective)
            if groups
            else deal_rows(classes, size, seed, collective)
        )
    return folds
