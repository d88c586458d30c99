"""A stage of your own, which own_stage.yaml uses and test_own_stage.py tests."""

from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

import treemill as tm


class DropSparseRows(tm.Stage):
    """Train only on rows with at most `max_missing` nulls."""

    takes: ClassVar[type] = tm.Dataset
    gives: ClassVar[type] = tm.Dataset

    max_missing: int = Field(default=0, ge=0)

    def apply(self, value: tm.Dataset, context: tm.Context) -> tm.Dataset:
        # Working batch by batch keeps the stage lazy, and lets each worker handle its own rows.
        return value.map_batches(self._drop)

    def _drop(self, batch: pa.Table) -> pa.Table:
        missing = sum(pc.is_null(column).to_numpy().astype(int) for column in batch.columns)
        return batch.filter(missing <= self.max_missing)
