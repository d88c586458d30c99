"""An export folder: what it records about itself, and checking it again."""

import hashlib
import json
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from treemill.device import Device, DeviceName, choose_device
from treemill.errors import DataError, ExportError
from treemill.export import schema_json
from treemill.export.checking.check import Check, checking
from treemill.export.formats.format import Caveat
from treemill.export.formats.table import FORMATS, formats_named
from treemill.export.publish import FolderKind
from treemill.markup import first_few, html_table
from treemill.model_format import MODEL_FILE_NAME
from treemill.paths import FilePath, local_path
from treemill.pickling import PickledByExportedName
from treemill.train.model import summary
from treemill.train.model.model import Model, load
from treemill.version import __version__

BUNDLE = FolderKind("a treemill export", "manifest.json", version=1)


@dataclass(frozen=True, kw_only=True, repr=False)
class Bundle(PickledByExportedName):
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
        return [caveat.text for caveat in caveats_of(self.model, self.formats)]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"checks": [asdict(check) for check in self.checks]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The first release pickled the checks themselves.
        checks = (c if isinstance(c, Check) else Check(**c) for c in state["checks"])
        vars(self).update(state, checks=tuple(checks))

    def write_manifest(self, draft: Path) -> None:
        """Record the model, the checks and the checksums of the files in `draft`."""
        evaluation = self.model.evaluation
        BUNDLE.write_manifest(
            draft,
            {name: _checksum(draft / name) for name in self.files},
            treemill=__version__,
            formats=self.formats,
            **_summary(self.model),
            evaluation=None if evaluation is None else evaluation.plain(),
            notes=self.notes,
            checks=[asdict(check) for check in self.checks],
        )


def files_of(formats: Collection[str]) -> list[str]:
    """Return the files of an export in `formats`."""
    chosen = [file.name for format in formats_named(formats) for file in format.files]
    return [MODEL_FILE_NAME, schema_json.NAME, *dict.fromkeys(chosen)]


def caveats_of(model: Model, formats: Collection[str]) -> list[Caveat]:
    """Return what the formats have to say of `model`, each thing once."""
    chosen = formats_named(formats)
    caveats = [caveat for format in chosen for caveat in format.caveats(model)]
    if offsets := model.schema.offsets:
        adding = " and ".join(format.name for format in chosen if format.takes_raw_rows)
        exception = f" but those of {adding}" * bool(adding)
        caveats.append(
            Caveat(
                f"The model was trained with the offset {first_few(offsets)}, which no exported "
                f"file adds{exception}. schema.json says how a client does."
            )
        )
    return list(dict.fromkeys(caveats))


def checking_folder(
    model: Model, folder: Path, formats: Collection[str], device: Device
) -> AbstractContextManager[Callable[[], tuple[Check, ...]]]:
    """Do as `checking` does for the formats' files."""
    files = [file for format in formats_named(formats) for file in format.files if file.checkers]
    return checking(model, folder, {file.name: file.checkers for file in files}, device)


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
        formats = tuple(key for key in FORMATS if key in manifest["formats"])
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
    with checking_folder(model, path, formats, choose_device(device)) as checks:
        return Bundle(model=model, path=path, formats=formats, checks=checks())


def _summary(model: Model) -> dict[str, Any]:
    """Return what the manifest says of the model, with NaN and infinities as text."""
    keys = ("fingerprint", "objective", "rounds", "parameters", "metrics")
    text = json.dumps({key: getattr(model, key) for key in keys})
    return dict(json.loads(text, parse_constant=str))


def _checksum(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return {"sha256": hashlib.file_digest(file, "sha256").hexdigest(), "bytes": file.tell()}
