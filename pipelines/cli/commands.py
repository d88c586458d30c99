"""The `treemill` command."""

import json
import logging
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from pydantic import ByteSize, TypeAdapter, ValidationError
from rich.console import Console
from rich.filesize import decimal
from typer import Argument, Option

from treemill import errors
from treemill.device import DeviceName
from treemill.export import Score, verify
from treemill.ingest import Bin, Read
from treemill.ingest.inspection import inspect
from treemill.pipelines.cache.store import prune
from treemill.pipelines.cli.info import describe_installation
from treemill.pipelines.definition.definition import Definition
from treemill.pipelines.definition.document import Document
from treemill.pipelines.definition.json_schema import pipeline_schema
from treemill.pipelines.events import Notice, Report
from treemill.pipelines.pipeline import RESTARTS, plan, require_dask, run_job
from treemill.pipelines.run.display import is_interactive, observing, print_rows
from treemill.pipelines.run.execution import TIMEOUT
from treemill.pipelines.validation import check_outputs, rehearse
from treemill.version import __version__

EXIT_CODES = {
    errors.ConfigError: 2,
    errors.DataError: 3,
    errors.DeviceError: 4,
    errors.ExportError: 5,
    errors.ClusterError: 6,
}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
cache_app = typer.Typer(no_args_is_help=True, help="Look after a cache folder.")
app.add_typer(cache_app, name="cache")

PipelineFile = Annotated[Path, Argument(help="The pipeline's YAML file.")]
SourcePath = Annotated[str, Argument(help="A file, a folder, a glob or a URL.")]
DeviceOption = Annotated[str, Option(metavar="[auto|cpu|cuda|cuda:N]", help="Where to compute.")]
Threads = Annotated[int | None, Option(min=1, help="CPU threads for each process.")]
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


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"treemill {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_show_version, is_eager=True)] = False,
) -> None:
    """Gradient-boosted trees, from partitioned Parquet to FIL."""


@app.command("run")
def _run(
    file: PipelineFile,
    device: DeviceOption = "auto",
    threads: Threads = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    restarts: Annotated[int, Option(min=0, help="Losses of workers to survive.")] = RESTARTS,
    cache: Annotated[Path | None, Option(metavar="FOLDER", help="Skip and resume work.")] = None,
    cache_key: Annotated[str | None, Option(help="Cache your own code under this key.")] = None,
    variables: Variables = None,
    overrides: Overrides = None,
    record: RecordFile = None,
    timeout: Timeout = TIMEOUT,
) -> None:
    """Run a pipeline."""
    try:
        stages = _define(file, variables, overrides).stages
    except Exception:
        with _observing(record):
            raise
    check_outputs(stages, cache, record)
    with _observing(record) as report:
        job = plan(stages, device, threads, cache, cache_key, timeout)
        with _client(workers, scheduler, device, threads) as client:
            run_job(job, client, restarts, report)


@app.command("check")
def _check(file: PipelineFile, variables: Variables = None, overrides: Overrides = None) -> None:
    """Check a pipeline's settings, stage order and columns, without training."""
    definition = _define(file, variables, overrides)
    rehearse(definition.stages, definition.locate)
    print(f"{file} is valid: {', '.join(type(stage).__name__ for stage in definition.stages)}.")


@app.command("schema")
def _schema() -> None:
    """Print the JSON Schema of pipeline files, for editors."""
    print(json.dumps(pipeline_schema(), indent=2))


@app.command("inspect")
def _inspect(
    source: SourcePath,
    label: ColumnNames = None,
    exclude: ColumnNames = None,
    categorical: ColumnNames = None,
    delimiter: Annotated[str | None, Option(help="Of a CSV file.")] = None,
    decimal: Annotated[str | None, Option(help="A CSV file's decimal mark.")] = None,
    max_bin: Annotated[int, Option(help="As in Bin.")] = Bin().max_bin,
) -> None:
    """Show a source's columns, how each will be treated, and the memory that training needs."""
    settings: dict[str, Any] = {
        "label": label[0] if label and len(label) == 1 else label,
        "exclude": exclude,
        "categorical": categorical,
        "delimiter": delimiter,
        "decimal": decimal,
    }
    read = Read(source, **{name: value for name, value in settings.items() if value})
    Console().print(inspect(read, max_bin))


@app.command("predict")
def _predict(
    model: Annotated[Path, Argument(help="A model file or an export folder.")],
    source: SourcePath,
    output: Annotated[Path, Option(metavar="FOLDER", help="Where to write Parquet.")],
    keep: Annotated[list[str] | None, Option(metavar="COLUMN", help="Copy to the output.")] = None,
    raw: Annotated[bool, Option("--raw", help="Leave out the link, such as the sigmoid.")] = False,
    engine: Annotated[Literal["native", "fil"], Option(help="Ours, or nvForest.")] = "native",
    unseen: Annotated[Literal["missing", "error"], Option(help="For new categories.")] = "missing",
    delimiter: Annotated[str | None, Option(help="Of a CSV file.")] = None,
    decimal: Annotated[Literal[".", ","], Option(help="A CSV file's decimal mark.")] = ".",
    device: DeviceOption = "auto",
    threads: Threads = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    record: RecordFile = None,
    offset: Annotated[bool | None, Option(help="Add the model's offset columns.")] = None,
    partitions: Annotated[
        str | None, Option(metavar="SQL", help="Only the partitions whose keys meet this.")
    ] = None,
    latest: Annotated[
        list[str] | None, Option(metavar="KEY=COUNT", help="Only a partition key's last values.")
    ] = None,
    explain: Annotated[
        str | None, Option(metavar="COUNT|all", help="Write each row's strongest SHAP values.")
    ] = None,
    timeout: Timeout = TIMEOUT,
) -> None:
    """Score a source, keeping its row order and partitions."""
    # Score itself explains a count that is no number.
    counts: Any = {k: int(n) if n.isdecimal() else n for k, n in _pairs("--latest", latest).items()}
    reasons: Any = int(explain) if explain and explain.isdecimal() else explain
    score = Score(
        source,
        output,
        keep=tuple(keep or ()),
        model=model,
        raw=raw,
        engine=engine,
        unseen=unseen,
        delimiter=delimiter,
        decimal=decimal,
        offset=offset,
        partitions=partitions,
        latest=counts or None,
        explain=reasons,
    )
    check_outputs([score], record=record)
    with _observing(record) as report:
        job = plan((score,), device, threads, None, None, timeout)
        with _client(workers, scheduler, device, threads) as client:
            run_job(job, client, RESTARTS, report)


@app.command("verify")
def _verify(folder: Annotated[Path, Argument(help="An export folder.")]) -> None:
    """Check an export's checksums, and its models in this machine's engines."""
    print(verify(folder))


@app.command("info")
def _info() -> None:
    """Show the build, the devices and the optional packages."""
    print_rows(describe_installation())


@cache_app.command("prune")
def _prune(
    folder: Annotated[Path, Argument(help="The cache's folder.")],
    older_than: Annotated[
        float | None, Option(min=0, metavar="DAYS", help="Delete what was not used for so long.")
    ] = None,
    max_size: Annotated[
        str | None, Option(metavar="SIZE", help="Keep this much, such as 20GB, of the latest used.")
    ] = None,
) -> None:
    """Delete old entries; by default, those unused for 30 days."""
    try:
        max_bytes = None if max_size is None else TypeAdapter(ByteSize).validate_python(max_size)
    except ValidationError:
        raise errors.ConfigError(f"--max-size is {max_size!r}; write it like 20GB.") from None
    days = 30 if older_than is None and max_size is None else older_than
    deleted, kept = prune(folder, days=days, max_bytes=max_bytes)
    print(f"Deleted {len(deleted)} file(s), {decimal(sum(deleted))}. Kept {decimal(kept)}.")


def _define(file: Path, variables: list[str] | None, overrides: list[str] | None) -> Definition:
    values = _pairs("--var", variables)
    settings, unused = {}, set(values)
    for target, text in _pairs("--set", overrides).items():
        document = Document(f"--set {target}", values)
        settings[target] = document.parse(text)
        unused -= document.used
    definition = Definition(file, values, settings)
    if name := min(unused - definition.variables, default=None):
        hint = errors.suggestion(name, definition.variables)
        raise errors.ConfigError(f"{file} has no ${{{name}}}.{hint} Correct or drop --var {name}.")
    return definition


def _pairs(option: str, items: list[str] | None) -> dict[str, str]:
    for item in items or []:
        if "=" not in item:
            raise errors.ConfigError(f"{option} {item} has no value. Write {option} {item}=VALUE.")
    return dict(item.split("=", 1) for item in items or [])


def _client(
    workers: int | None, scheduler: str | None, device: DeviceName, threads: int | None
) -> AbstractContextManager[Any]:
    if workers is None and scheduler is None:
        return nullcontext()
    if workers and scheduler is not None:
        raise errors.ConfigError("Give --workers for a local cluster or --scheduler, not both.")
    if workers and ":" in device:
        raise errors.ConfigError(
            f"--workers gives each worker a card, so --device cannot be {device}. Use --device "
            "cuda, and choose the cards with CUDA_VISIBLE_DEVICES."
        )
    require_dask()
    from treemill.pipelines.cluster.connection import local_client, remote_client

    return local_client(workers, device, threads) if workers else remote_client(scheduler or "")


@contextmanager
def _observing(record: Path | None) -> Iterator[Report]:
    with observing(with_bars=is_interactive(), with_summary=True, path=record) as report:
        warnings.showwarning = lambda message, *_: report(Notice(str(message), logging.WARNING))
        yield report


def _terminate(number: int, frame: object) -> None:
    """Unwind as for Ctrl-C, so that the record is written and the cluster freed."""
    raise SystemExit(128 + number)


def main() -> None:
    """Run the command line, and exit with the code of the error if there is one."""
    log, handler = logging.getLogger("treemill"), logging.StreamHandler()
    if not is_interactive():
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        log.setLevel(logging.INFO)
    log.addHandler(handler)
    warnings.showwarning = lambda message, *_: log.warning("%s", message)
    signal.signal(signal.SIGTERM, _terminate)
    try:
        app(prog_name="treemill")
    except errors.TreemillError as error:
        print(f"Error: {error}", *getattr(error, "__notes__", []), sep="\n", file=sys.stderr)
        sys.exit(next((code for kind, code in EXIT_CODES.items() if isinstance(error, kind)), 1))
