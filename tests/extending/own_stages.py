"""Stages as a user would write them, for test_stage.py."""

from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

import treemill as tm


class DropListed(tm.Stage):
    """Leave out the rows whose `column` is on a line of the file `listed`."""

    takes: ClassVar[type] = tm.Dataset
    gives: ClassVar[type] = tm.Dataset
    code_version: ClassVar[str] = "1"
    path_settings: ClassVar[tuple[str, ...]] = ("listed",)
    name_settings: ClassVar[tuple[str, ...]] = ("listed",)

    listed: str
    column: str = "colour"

    def apply(self, value, context):
        listed = pa.array(Path(self.listed).read_text().split())
        return value.map_batches(lambda t: t.filter(pc.invert(pc.is_in(t[self.column], listed))))

    def rehearse(self, dataset, context):
        if dataset and self.column not in dataset.schema.names:
            raise tm.DataError(f"There is no feature {self.column!r}.")
        return dataset


class Unversioned(DropListed):
    pass


class WriteSummary(tm.Stage):
    """Write a line about the model into a folder, and pass the model on."""

    takes: ClassVar[type] = tm.Model
    gives: ClassVar[type] = tm.Model
    code_version: ClassVar[str] = "1"
    function_settings: ClassVar[tuple[str, ...]] = ("describe",)

    folder: Path
    describe: Callable = repr

    def apply(self, value, context):
        self.folder.mkdir(exist_ok=True)
        (self.folder / "summary.txt").write_text(self.describe(value))
        return value

    def replaced_folders(self):
        return {"folder": self.folder}

    def check_ahead(self, schema, context):
        if len(schema.features) < 2:
            raise tm.DataError("One feature needs no summary.")
        return schema


def rounds_of(model):
    return f"{model.rounds} rounds"
