"""The `treemill` command."""

import json
import logging
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from pydantic import ByteSize, TypeAdapter, ValidationError
from rich.console import Console
from rich.filesize import decimal
from typer import Argument, Option

from treemill import errors
from treemill.export import Evaluate, Score, verify
from treemill.ingest import Bin, Read
from treemill.ingest.inspection import inspect
from treemill.pipelines.cache.store import prune
from treemill.pipelines.cli.info import describe_installation
from treemill.pipelines.cli.model_view import describe_model
from treemill.pipelines.cli.options import (
    ColumnNames,
    DecimalMark,
    DelimiterOption,
    DeviceOption,
    GpuMemory,
    LatestOption,
    ModelPath,
    Overrides,
    PartitionsOption,
    PipelineFile,
    RecordFile,
    RoleColumn,
    Scheduler,
    SourcePath,
    Threads,
    Timeout,
    UnseenOption,
    Variables,
    Workers,
    defined,
    latest_counts,
    one_or_all,
    pairs,
)
from treemill.pipelines.cli.running import client_for, reporting, run_alone
from treemill.pipelines.definition.json_schema import pipeline_schema
from treemill.pipelines.pipeline import RESTARTS, plan, run_job
from treemill.pipelines.run.display import is_interactive, print_rows
from treemill.pipelines.run.execution import TIMEOUT
from treemill.pipelines.validation import check_outputs, rehearse
from treemill.train.model.importing.loading import holds_model
from treemill.train.model.model import load
from treemill.version import __version__

EXIT_CODES = {
    errors.ConfigError: 2,
    errors.DataError: 3,
    errors.DeviceError: 4,
    errors.ExportError: 5,
    errors.ClusterError: 6,
    errors.EvaluationError: 7,
}

# Typer's help in Rich's panels shows a flag as if it took a value.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
cache_app = typer.Typer(no_args_is_help=True, help="Look after a cache folder.")
app.add_typer(cache_app, name="cache")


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
    gpu_memory: GpuMemory = None,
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
        stages = defined(file, variables, overrides).stages
    except Exception:
        with reporting(record):
            raise
    check_outputs(stages, cache, record)
    with reporting(record) as report:
        job = plan(stages, device, threads, cache, cache_key, timeout, gpu_memory)
        with client_for(workers, scheduler, device, threads) as client:
            run_job(job, client, restarts, report)


@app.command("check")
def _check(file: PipelineFile, variables: Variables = None, overrides: Overrides = None) -> None:
    """Check a pipeline's settings, stage order and columns, without training."""
    definition = defined(file, variables, overrides)
    rehearse(definition.stages, definition.locate)
    print(f"{file} is valid: {', '.join(type(stage).__name__ for stage in definition.stages)}.")


@app.command("schema")
def _schema() -> None:
    """Print the JSON Schema of pipeline files, for editors."""
    print(json.dumps(pipeline_schema(), indent=2))


@app.command("inspect")
def _inspect(
    source: Annotated[str, Argument(help="A source, a model file or an export folder.")],
    label: ColumnNames = None,
    exclude: ColumnNames = None,
    categorical: ColumnNames = None,
    delimiter: DelimiterOption = None,
    decimal: Annotated[str | None, Option(help="A CSV file's decimal mark.")] = None,
    max_bin: Annotated[int, Option(help="As in Bin.")] = Bin().max_bin,
    gpu_memory: GpuMemory = None,
) -> None:
    """Describe a model, or how a source's columns will be treated and the memory needed."""
    settings: dict[str, Any] = {
        "label": one_or_all(label),
        "exclude": exclude,
        "categorical": categorical,
        "delimiter": delimiter,
        "decimal": decimal,
    }
    given = {name: value for name, value in settings.items() if value}
    if not holds_model(source):
        Console().print(inspect(Read(source, **given), max_bin, gpu_memory=gpu_memory))
    elif given or gpu_memory or max_bin != Bin().max_bin:
        raise errors.ConfigError(f"{source} is a model. Leave out the options, which are for data.")
    else:
        Console().print(describe_model(load(source)), crop=False)


@app.command("predict")
def _predict(
    model: ModelPath,
    source: SourcePath,
    output: Annotated[Path, Option(metavar="FOLDER", help="Where to write Parquet.")],
    keep: Annotated[list[str] | None, Option(metavar="COLUMN", help="Copy to the output.")] = None,
    raw: Annotated[bool, Option("--raw", help="Leave out the link, such as the sigmoid.")] = False,
    engine: Annotated[Literal["native", "fil"], Option(help="Ours, or nvForest.")] = "native",
    unseen: UnseenOption = "missing",
    delimiter: DelimiterOption = None,
    decimal: DecimalMark = ".",
    device: DeviceOption = "auto",
    threads: Threads = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    record: RecordFile = None,
    offset: Annotated[bool | None, Option(help="Add the model's offset columns.")] = None,
    partitions: PartitionsOption = None,
    latest: LatestOption = None,
    explain: Annotated[
        str | None, Option(metavar="COUNT|all", help="Write each row's strongest SHAP values.")
    ] = None,
    timeout: Timeout = TIMEOUT,
) -> None:
    """Score a source, keeping its row order and partitions."""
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
        latest=latest_counts(latest),
        explain=reasons,
    )
    run_alone(score, device, threads, workers, scheduler, record, timeout)


@app.command("evaluate")
def _evaluate(
    model: ModelPath,
    source: SourcePath,
    metric: Annotated[list[str] | None, Option(metavar="NAME", help="May be repeated.")] = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help="Also for each value.")] = None,
    baseline: Annotated[Path | None, Option(help="Fail if worse than this model.")] = None,
    tolerance: Annotated[float, Option(metavar="SHARE", help="Of the baseline's metric.")] = 0.0,
    require: Annotated[
        list[str] | None, Option(metavar="METRIC=VALUE", help="Fail if worse than this value.")
    ] = None,
    label: ColumnNames = None,
    weight: RoleColumn = None,
    query: RoleColumn = None,
    offset: Annotated[bool, Option(help="Add the model's offset columns.")] = True,
    filter: Annotated[str | None, Option(metavar="SQL", help="Only rows that meet this.")] = None,
    unseen: UnseenOption = "missing",
    delimiter: DelimiterOption = None,
    decimal: DecimalMark = ".",
    partitions: PartitionsOption = None,
    latest: LatestOption = None,
    device: DeviceOption = "auto",
    threads: Threads = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    record: RecordFile = None,
    timeout: Timeout = TIMEOUT,
) -> None:
    """Measure a model on a labelled source. Exits with 7 if it fails a condition."""
    limits: Any = pairs("--require", require)
    evaluate = Evaluate(
        source,
        metric=tuple(metric) if metric else None,
        baseline=baseline,
        require=limits,
        tolerance=tolerance,
        by=by,
        model=model,
        label=one_or_all(label),
        weight=weight,
        query=query,
        offset=None if offset else False,
        filter=filter,
        unseen=unseen,
        delimiter=delimiter,
        decimal=decimal,
        partitions=partitions,
        latest=latest_counts(latest),
    )
    run_alone(evaluate, device, threads, workers, scheduler, record, timeout)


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
