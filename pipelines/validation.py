"""Finding out before a night's training that its result could not be used."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from treemill.archive import FilePath
from treemill.errors import ConfigError
from treemill.export import Export, Score
from treemill.ingest import Bin, Dataset
from treemill.ingest.sources.files.listing import as_paths
from treemill.pipelines.catalog import BUILT_IN
from treemill.stage import Context, Stage


def check_target(stage: Stage) -> None:
    """Let a stage that writes refuse its folder."""
    if hasattr(stage, "check_target"):
        stage.check_target()


def check_outputs(
    stages: Sequence[Stage], cache: FilePath | None = None, record: FilePath | None = None
) -> None:
    """Refuse to write into a folder that a later stage must find empty or as it left it."""
    written = [
        (name, path) for name, path in (("The record", record), ("The cache", cache)) if path
    ]
    first_folder = len(written)
    for stage in stages:
        if isinstance(stage, Export):
            written.append(("Export's path", stage.path))
        elif isinstance(stage, Score):
            written.append(("Score's output", stage.output))
    for (_, (name, early)), (index, (owner, late)) in combinations(enumerate(written), 2):
        if index >= first_folder and _real(early).is_relative_to(_real(late)):
            raise ConfigError(
                f"{name} {early} lies within {owner} {late}, which is replaced as a whole. "
                "Put them side by side."
            )


def check_scoring(stages: Sequence[Stage], dataset: Dataset, context: Context) -> None:
    """Open the files that `stages`, from Bin on, will score. Every worker must call this."""
    own_columns = True
    for stage in stages:
        if type(stage) not in BUILT_IN.values():
            return  # It may be there to write those files.
        if isinstance(stage, Bin):
            own_columns = stage.like is None
        elif isinstance(stage, Score) and as_paths(stage.source):
            stage.open(dataset.schema if own_columns else None, context)


def _real(path: FilePath) -> Path:
    return Path(path).expanduser().resolve()
