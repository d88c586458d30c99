"""The Export stage."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import field_validator

from treemill.context import Context
from treemill.device import CPU
from treemill.errors import warn
from treemill.export import schema_json
from treemill.export.bundle import BUNDLE, Bundle, caveats_of, checking_folder
from treemill.export.formats.format import Draft, Format
from treemill.export.formats.table import FORMATS, formats_named
from treemill.export.publish import LocalPath
from treemill.ingest.dataset.dataset import Dataset
from treemill.ingest.schema import Schema
from treemill.model_format import MODEL_FILE_NAME
from treemill.stage import Stage, one_of
from treemill.train.model.cross_validation import CrossValidation
from treemill.train.model.model import Model, load

FormatName = Annotated[str, one_of(FORMATS)]


class Export(Stage):
    """Write a model for serving, check that it scores as trained, and publish it in one step."""

    takes: ClassVar[type] = Model
    gives: ClassVar[type] = Bundle
    keeps_input: ClassVar[bool] = True
    name_settings: ClassVar[tuple[str, ...]] = ("path",)

    path: LocalPath
    """The folder: a new one, an empty one, or an earlier export, which is replaced."""
    formats: tuple[FormatName, ...] = tuple(name for name, f in FORMATS.items() if f.is_default)
    """What to write besides model.treemill, schema.json and manifest.json."""

    @field_validator("formats", mode="before")
    @classmethod
    def _one_format(cls, formats: Any) -> Any:
        return (formats,) if isinstance(formats, str) else formats

    def replaced_folders(self) -> Mapping[str, Path]:
        return {"path": self.path}

    def check_ahead(self, schema: Schema | None, context: Context) -> Schema | None:
        self._check_formats(schema)
        return schema

    def rehearse(self, dataset: Dataset | None, context: Context) -> Dataset | None:
        self._check_formats(dataset.schema if dataset else None)
        return dataset

    def check_target(self) -> None:
        """Refuse now a `path` that could not be published to later, or a missing library."""
        BUNDLE.check_target(self.path)
        self._check_formats(None)

    def _check_formats(self, schema: Schema | None) -> None:
        for format in formats_named(self.formats):
            format.check_ahead(schema)

    def apply(self, value: Model, context: Context) -> Bundle:
        checks = self._publish(value, context).checks if context.collective.rank == 0 else ()
        checks = context.collective.gather(checks)[0]
        return Bundle(model=value, path=self.path, formats=self.formats, checks=checks)

    def _publish(self, model: Model, context: Context) -> Bundle:
        self._check_formats(model.schema)
        formats = formats_named(self.formats)
        caveats = caveats_of(model, self.formats)
        for caveat in caveats:
            if caveat.warns:
                warn(caveat.text)
        with (
            BUNDLE.publishing(self.path) as folder,
            context.progress("Export", 3) as advance,
            CPU.active(context.threads),
        ):
            model.validate()
            _without_rows(model).save(folder / MODEL_FILE_NAME)
            (folder / schema_json.NAME).write_bytes(schema_json.render(model).encode())
            _write([f for f in formats if not f.is_report], Draft(model, context), folder)
            advance(1, "checking")
            # What is checked is what a server will load, our own file included.
            with checking_folder(load(folder), folder, self.formats, context.device) as checks:
                draft = Draft(model, context, checks, tuple(caveat.text for caveat in caveats))
                _write([f for f in formats if f.is_report], draft, folder)
                bundle = Bundle(model=model, path=self.path, formats=self.formats, checks=checks())
            advance(1, "publishing")
            bundle.write_manifest(folder)
            advance(1, "")
        return bundle


def _without_rows(model: Model) -> Model:
    """An export travels widely, so it holds nothing about single training rows."""
    return replace(model, cv=CrossValidation(model.cv.metrics)) if model.cv else model


def _write(formats: list[Format], draft: Draft, folder: Path) -> None:
    """Write the formats' files. One that has the same writer as an earlier one is a copy of it."""
    written: dict[object, Path] = {}
    for file in dict.fromkeys(file for format in formats for file in format.files):
        path = folder / file.name
        path.parent.mkdir(parents=True, exist_ok=True)
        if written.setdefault(file.write, path) != path:
            shutil.copyfile(written[file.write], path)
            continue
        with path.open("wb") as stream:
            stream.writelines(file.write(draft))
