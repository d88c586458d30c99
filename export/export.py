"""The Export stage."""

from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import field_validator

from treemill.export import schema_json
from treemill.export.bundle import BUNDLE, CHECKPOINT, REPORT, TEXT, Bundle, files_of
from treemill.export.checking.check import check_files
from treemill.export.formats import lightgbm, treelite, triton
from treemill.export.formats.links import warn_of_lost_link
from treemill.export.publish import LocalPath
from treemill.export.report import page as report
from treemill.model_format import MODEL_FILE
from treemill.stage import Context, Stage
from treemill.train.model.model import Model, load

Format = Literal["lightgbm", "treelite", "triton", "report"]


class Export(Stage):
    """Write a model for serving, check that it scores as trained, and publish it in one step."""

    takes: ClassVar[type] = Model
    gives: ClassVar[type] = Bundle

    path: LocalPath
    """The folder: a new one, an empty one, or an earlier export, which is replaced."""
    formats: tuple[Format, ...] = ("lightgbm", "treelite", "triton", "report")
    """What to write besides model.treemill, schema.json and manifest.json."""

    @field_validator("formats", mode="before")
    @classmethod
    def _one_format(cls, formats: Any) -> Any:
        return (formats,) if isinstance(formats, str) else formats

    def relative_to(self, folder: Path) -> Self:
        """Return this stage with a relative path starting at `folder`."""
        return self.model_copy(update={"path": folder / self.path})

    def check_target(self) -> None:
        """Refuse now a `path` that could not be published to later."""
        BUNDLE.check_target(self.path)

    def apply(self, value: Model, context: Context) -> Bundle:
        checks = self._publish(value, context).checks if context.collective.rank == 0 else ()
        checks = context.collective.gather(checks)[0]
        return Bundle(model=value, path=self.path, formats=self.formats, checks=checks)

    def _publish(self, model: Model, context: Context) -> Bundle:
        names = files_of(self.formats)
        if set(self.formats) - {"report"}:
            warn_of_lost_link(model)
        with BUNDLE.publishing(self.path) as draft, context.progress("Export", 3) as advance:
            _write_models(model, draft, names)
            advance(1, "checking")
            # What is checked is what a server will load, our own file included.
            checks = check_files(load(draft), draft, names, context.device)
            bundle = Bundle(model=model, path=self.path, formats=self.formats, checks=tuple(checks))
            advance(1, "publishing")
            if REPORT in names:
                (draft / REPORT).write_bytes(report.render(bundle, context).encode())
            bundle.write_manifest(draft)
            advance(1, "")
        return bundle


def _write_models(model: Model, draft: Path, names: list[str]) -> None:
    for name in names:
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
    model.validate()
    model.save(draft / MODEL_FILE)
    (draft / schema_json.NAME).write_bytes(schema_json.render(model).encode())
    if TEXT in names:
        with (draft / TEXT).open("wb") as file:
            file.writelines(piece.encode() for piece in lightgbm.text_pieces(model))
    if checkpoints := {CHECKPOINT, triton.CHECKPOINT}.intersection(names):
        data = treelite.model_checkpoint(model)
        for name in checkpoints:
            (draft / name).write_bytes(data)
    if triton.CONFIG in names:
        (draft / triton.CONFIG).write_bytes(triton.config(model).encode())
