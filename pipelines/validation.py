"""Finding a pipeline's faults before a night's training, through its stages' hooks."""

import os
from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path

from treemill.context import Context
from treemill.errors import ConfigError, TreemillError
from treemill.ingest import Dataset
from treemill.paths import FilePath
from treemill.pipelines.catalog import BUILT_IN
from treemill.stage import Stage, describe_types


def order_fault(stages: Sequence[Stage]) -> tuple[int, str] | None:
    """Return the position of the first stage that is out of place, and a message."""
    if not stages:
        return 0, "A pipeline needs at least one stage. Begin with Read."
    given: type = type(None)
    source = "it comes first"
    for index, stage in enumerate(stages):
        if not isinstance(stage, Stage):
            return index, (
                f"Stage {index + 1} is {stage!r:.80}, not a stage. Pass stages one by one, as in "
                "Pipeline(Read(...), Bin())."
            )
        name = type(stage).__name__
        if not issubclass(given, stage.takes):
            missing = _bridge(given, stage)
            remedy = f"Put {' and '.join(missing)} before it." if missing else "Reorder the stages."
            return index, f"{name} takes {describe_types(stage.takes)}, but {source}. {remedy}"
        if fault := stage.input_fault(given):
            return index, fault
        given, source = stage.gives, f"{name} before it gives {describe_types(stage.gives)}"
    return None


def _bridge(given: type, stage: Stage) -> list[str]:
    """Name the built-in stages that lead from `given` to what `stage` takes, if any do."""
    missing = []
    for kind in BUILT_IN.values():
        if issubclass(given, kind.takes) and kind.gives is not given:
            missing.append(kind.__name__)
            given = kind.gives
            if issubclass(given, stage.takes):
                return missing
    return []


def check_outputs(
    stages: Sequence[Stage], cache: FilePath | None = None, record: FilePath | None = None
) -> None:
    """Refuse to write into a folder that a later stage must find empty or as it left it."""
    written = [
        (name, path) for name, path in (("The record", record), ("The cache", cache)) if path
    ]
    first_folder = len(written)
    for stage in stages:
        folders = stage.replaced_folders().items()
        written += [(f"{type(stage).__name__}'s {setting}", path) for setting, path in folders]
    for (_, (name, early)), (index, (owner, late)) in combinations(enumerate(written), 2):
        if index >= first_folder and _real(early).is_relative_to(_real(late)):
            raise ConfigError(
                f"{name} {early} lies within {owner} {late}, which is replaced as a whole. "
                "Put them side by side."
            )


def check_ahead(stages: Sequence[Stage], dataset: Dataset, context: Context) -> None:
    """Let `stages`, the first of which takes `dataset`, look at the files that they will read.

    Every worker must call this.
    """
    schema = dataset.schema
    for stage in stages:
        # A subclass may do more than the class whose hook it inherits, such as write those files.
        if "check_ahead" not in vars(type(stage)):
            return
        schema = stage.check_ahead(schema, context)


def rehearse(stages: Sequence[Stage], locate: Callable[[int, str], str]) -> None:
    """Raise the first error that a run would, of those that take no rows to find.

    `locate` turns a stage's position and a message into the place to name, such as a file's line.
    """
    dataset, context = None, Context(requested_device="cpu")
    for index, stage in enumerate(stages):
        try:
            check_outputs(stages[: index + 1])
            stage.check_target()
            dataset = stage.rehearse(dataset, context)
        except TreemillError as error:
            raise type(error)(f"{locate(index, str(error))}: {error}") from error


def _real(path: FilePath) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))
