"""An export folder: what it records about itself, and checking it again."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from treemill.archive import FilePath, local_path
from treemill.device import DeviceName, choose_device
from treemill.errors import DataError, ExportError
from treemill.export import schema_json
from treemill.export.checking.check import Check, check_files
from treemill.export.formats import triton
from treemill.export.formats.links import LOST_LINK, exported_link
from treemill.export.publish import FolderKind
from treemill.markup import html_table
from treemill.model_format import MODEL_FILE
from treemill.train.model import summary
from treemill.train.model.model import Model, load
from treemill.version import __version__

BUNDLE = FolderKind("a treemill export", "manifest.json", version=1)

TEXT, CHECKPOINT, REPORT = "model.txt", "checkpoint.tl", "report.html"
FORMAT_FILES = {
    "lightgbm": (TEXT,),
    "treelite": (CHECKPOINT,),
    "triton": (triton.CONFIG, triton.CHECKPOINT),
    "report": (REPORT,),
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Bundle:
    """A published model."""

    model: Model
    path: Path
    formats: tuple[str, ...]
    checks: tuple[Check, ...]

    def __repr__(self) -> str:
        return f"<Bundle at {self.path} of {self.model!r}>"

    def __str__(self) -> str:
        return summary.aligned(f"Bundle at {self.path}", self._facts())

    def _repr_html_(self) -> str:
        return html_table(self._facts(), ("Bundle", str(self.path)))

    def _facts(self) -> list[tuple[str, str]]:
        return [
            *summary.facts(self.model),
            ("Files", ", ".join(self.files)),
            *(("Check", f"{c.file} in {c.library}: {c.outcome}") for c in self.checks),
            *(("Note", note) for note in self.notes),
        ]

    @property
    def files(self) -> list[str]:
        """The files that the manifest lists, by their paths within the folder."""
        return files_of(self.formats)

    @property
    def notes(self) -> list[str]:
        """What a user of the exported files must know."""
        notes = []
        if exported_link(self.model) != self.model.link and set(self.formats) - {"report"}:
            notes.append(LOST_LINK)
        if "lightgbm" in self.formats and np.isnan(self.model.forest.threshold).any():
            notes.append(
                f"{TEXT} parts missing from present values by the threshold nan. LightGBM and "
                "Treelite predict it exactly, but LightGBM's dump_model shows it as 0."
            )
        return notes

    def write_manifest(self, draft: Path) -> None:
        """Record the model, the checks and the checksums of the files in `draft`."""
        BUNDLE.write_manifest(
            draft,
            {name: _checksum(draft / name) for name in self.files},
            treemill=__version__,
            formats=self.formats,
            **_summary(self.model),
            notes=self.notes,
            checks=[asdict(check) for check in self.checks],
        )


def files_of(formats: tuple[str, ...]) -> list[str]:
    """Return the files of an export in `formats`."""
    chosen = [name for key, names in FORMAT_FILES.items() if key in formats for name in names]
    return [MODEL_FILE, schema_json.NAME, *chosen]


def verify(folder: FilePath, *, device: DeviceName = "auto") -> Bundle:
    """Check an export folder's checksums, and its models in the libraries installed here.

    Returns the bundle with the new checks. Any fault is an `ExportError`.
    """
    path = local_path(folder)
    remedy = "Copy the folder again, whole and as binary, or export again."
    try:
        manifest = BUNDLE.read_manifest(path)
        if manifest is None or not isinstance(manifest.get("formats"), list):
            raise ExportError(
                f"{path} has no intact {BUNDLE.manifest}, so it is not {BUNDLE.name}. Check the "
                f"path. {remedy}"
            )
        formats = tuple(key for key in FORMAT_FILES if key in manifest["formats"])
        names = files_of(formats)
        if set(names) != set(manifest["files"]):
            raise ExportError(f"{path / BUNDLE.manifest} lists the wrong files. {remedy}")
        for name in names:
            if _checksum(path / name) != manifest["files"][name]:
                raise ExportError(f"{path / name} has changed since it was exported. {remedy}")
        model = load(path)
    except OSError as error:
        raise ExportError(f"Cannot read {error.filename}: {error.strerror}. {remedy}") from error
    except DataError as error:
        raise ExportError(str(error)) from error
    for key, value in _summary(model).items():
        if manifest.get(key) != value:
            raise ExportError(f"{path / BUNDLE.manifest} and the model differ in {key}. {remedy}")
    checks = check_files(model, path, names, choose_device(device))
    return Bundle(model=model, path=path, formats=formats, checks=tuple(checks))


def _summary(model: Model) -> dict[str, Any]:
    """Return what the manifest says of the model, with NaN and infinities as text."""
    keys = ("fingerprint", "objective", "rounds", "parameters", "metrics")
    text = json.dumps({key: getattr(model, key) for key in keys})
    return dict(json.loads(text, parse_constant=str))


def _checksum(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return {"sha256": hashlib.file_digest(file, "sha256").hexdigest(), "bytes": file.tell()}
