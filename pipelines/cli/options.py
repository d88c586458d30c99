"""The arguments and options that several commands have, and the reading of their values."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from treemill import errors
from treemill.pipelines.definition.definition import Definition
from treemill.pipelines.definition.document import Document

PipelineFile = Annotated[Path, Argument(help="The pipeline's YAML file.")]
SourcePath = Annotated[str, Argument(help="A file, a folder, a glob or a URL.")]
DeviceOption = Annotated[str, Option(metavar="[auto|cpu|cuda|cuda:N]", help="Where to compute.")]
Threads = Annotated[int | None, Option(min=1, help="CPU threads for each process.")]
GpuMemory = Annotated[str | None, Option(metavar="SIZE", help="For each process, such as 4GB.")]
Workers = Annotated[int | None, Option(min=1, help="Start this many local Dask workers.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Use this Dask cluster.")]
Timeout = Annotated[float, Option(metavar="SECONDS", help="Of silence, before a worker is lost.")]
RecordFile = Annotated[Path | None, Option(metavar="FILE", help="Write the run's record as JSON.")]
Variables = Annotated[
    list[str] | None, Option("--var", metavar="NAME=VALUE", help="The value of ${NAME}.")
]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="STAGE.SETTING=VALUE", help="Change a setting.")
]
ColumnNames = Annotated[list[str] | None, Option(metavar="COLUMN", help="May be repeated.")]
ModelPath = Annotated[Path, Argument(help="A model file or an export folder.")]
RoleColumn = Annotated[str | None, Option(metavar="COLUMN", help="By default, training's.")]
UnseenOption = Annotated[Literal["missing", "error"], Option(help="For new categories.")]
DelimiterOption = Annotated[str | None, Option(help="Of a CSV file.")]
DecimalMark = Annotated[Literal[".", ","], Option(help="A CSV file's decimal mark.")]
PartitionsOption = Annotated[
    str | None, Option(metavar="SQL", help="Only the partitions whose keys meet this.")
]
LatestOption = Annotated[
    list[str] | None, Option(metavar="KEY=COUNT", help="Only a partition key's last values.")
]


def pairs(option: str, items: list[str] | None) -> dict[str, str]:
    """Read the values of an option that is given as NAME=VALUE."""
    for item in items or []:
        if "=" not in item:
            raise errors.ConfigError(f"{option} {item} has no value. Write {option} {item}=VALUE.")
    return dict(item.split("=", 1) for item in items or [])


def latest_counts(items: list[str] | None) -> Any:
    """Read --latest. The stage itself explains a count that is no number."""
    return {k: int(n) if n.isdecimal() else n for k, n in pairs("--latest", items).items()} or None


def one_or_all(names: list[str] | None) -> str | list[str] | None:
    """Read --label."""
    return names[0] if names and len(names) == 1 else names or None


def defined(file: Path, variables: list[str] | None, overrides: list[str] | None) -> Definition:
    """Read a pipeline's file under --var and --set."""
    values = pairs("--var", variables)
    settings, unused = {}, set(values)
    for target, text in pairs("--set", overrides).items():
        document = Document(f"--set {target}", values)
        settings[target] = document.parse(text)
        unused -= document.used
    definition = Definition(file, values, settings)
    if name := min(unused - definition.variables, default=None):
        hint = errors.suggestion(name, definition.variables)
        raise errors.ConfigError(f"{file} has no ${{{name}}}.{hint} Correct or drop --var {name}.")
    return definition
