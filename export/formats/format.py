"""What a format tells `Export` and `verify`: its files, writers, checkers and limits."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from treemill.context import Context
from treemill.errors import ConfigError
from treemill.export.checking.check import Check, Checker
from treemill.ingest.schema import Schema
from treemill.train.model.model import Model


@dataclass(frozen=True)
class Draft:
    """What a file is written from."""

    model: Model
    context: Context
    checks: Callable[[], tuple[Check, ...]] = tuple
    """Waits for the checks of the model's files, which run while a format that `is_report` is
    written. Only such a format gets them and the notes."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ExportedFile:
    """One file of a format."""

    name: str
    """Its path within the export folder."""
    write: Callable[[Draft], Iterable[bytes]]
    """Gives the content in pieces. It raises an `ExportError` for a model that it cannot carry."""
    checkers: tuple[Checker, ...]


class Caveat(NamedTuple):
    """Something that users of a format must know about one model. It goes into the manifest."""

    text: str
    warns: bool = False


@dataclass(frozen=True, kw_only=True)
class Format:
    """One choice of `Export`'s `formats`."""

    name: str
    files: tuple[ExportedFile, ...]
    caveats: Callable[[Model], Iterable[Caveat]] = lambda model: ()
    check_ahead: Callable[[Schema | None], None] = lambda schema: None
    """Refuses before training what would fail after it: a missing library, or the model's columns
    once they are known. Their categories are not known yet."""
    takes_raw_rows: bool = False
    """Whether its files encode the rows and add their offsets, as otherwise a client must."""
    is_default: bool = False
    """Released programs rely on the defaults, so a new format leaves this False."""
    is_report: bool = False
    """Whether it describes the export in place of holding the model, and so is written last."""

    def __post_init__(self) -> None:
        if not self.is_report and not any(file.checkers for file in self.files):
            raise ValueError(f"The format {self.name!r} would be published unchecked.")


def check_is_model(model: object, function: str) -> None:
    """Refuse anything but a model."""
    if not isinstance(model, Model):
        raise ConfigError(
            f"{function} takes a Model, but was given a {type(model).__name__}; "
            "pass Train's result, bundle.model or tm.load(path)."
        )
    model.validate()
