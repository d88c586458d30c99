"""Finding a pipeline's faults before a night's training, through its stages' hooks."""

import os
from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path

from treemill.context import Context
from treemill.errors import ConfigError, TreemillError
from treemill.ingest import Dataset
from treemill.paths import FilePath
from treemill.pipelines.steps import Position, Step, steps_of
from treemill.stage import Stage


def check_outputs(
    stages: Sequence[Stage], cache: FilePath | None = None, record: FilePath | None = None
) -> None:
    """Refuse to write into a folder that a later stage must find empty or as it left it."""
    _check_folders(steps_of(stages), cache, record)


def _check_folders(steps: Sequence[Step], cache: FilePath | None, record: FilePath | None) -> None:
    written = [
        (name, path) for name, path in (("The record", record), ("The cache", cache)) if path
    ]
    first_folder = len(written)
    for stage in (step.stage for step in steps):
        folders = stage.replaced_folders().items()
        written += [(f"{type(stage).__name__}'s {setting}", path) for setting, path in folders]
    for (_, (name, early)), (index, (owner, late)) in combinations(enumerate(written), 2):
        if index >= first_folder and _real(early).is_relative_to(_real(late)):
            raise ConfigError(
                f"{name} {early} lies within {owner} {late}, which is replaced as a whole. "
                "Put them side by side."
            )


def check_ahead(steps: Sequence[Step], first: int, dataset: Dataset, context: Context) -> None:
    """Let the step that takes `dataset`, and those that follow from it, look at their files.

    Every worker must call this.
    """
    # Without features, they come from Bin's like, or else binning refuses the rows.
    schemas = dict.fromkeys(
        steps[first].inputs, dataset.schema if dataset.schema.features else None
    )
    for index, step in list(enumerate(steps))[first:]:
        # A subclass may do more than the class whose hook it inherits, such as write those files.
        if "check_ahead" not in vars(type(step.stage)):
            return
        if known := [
            own for own in step.inputs if own in schemas and (index == first or own >= first)
        ]:
            schemas[index] = step.stage.check_ahead(schemas[known[0]], context)


def rehearse(stages: Sequence[Stage], locate: Callable[[Position, str], str]) -> None:
    """Raise the first error that a run would, of those that take no rows to find.

    `locate` turns a stage's position and a message into the place to name, such as a file's line.
    """
    steps, context = steps_of(stages), Context(requested_device="cpu")
    datasets: list[Dataset | None] = []
    for index, step in enumerate(steps):
        try:
            _check_folders(steps[: index + 1], None, None)
            step.stage.check_target()
            datasets.append(
                step.stage.rehearse(datasets[step.inputs[0]] if step.inputs else None, context)
            )
        except TreemillError as error:
            raise type(error)(f"{locate(step.position, str(error))}: {error}") from error


def _real(path: FilePath) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))
