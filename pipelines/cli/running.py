"""Running stages for a command: its cluster, its display and its record."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from treemill import errors
from treemill.device import DeviceName
from treemill.pipelines.events import Notice, Report
from treemill.pipelines.pipeline import RESTARTS, plan, require_dask, run_job
from treemill.pipelines.run.display import is_interactive, observing
from treemill.pipelines.validation import check_outputs
from treemill.stage import Stage


def run_alone(
    stage: Stage,
    device: DeviceName,
    threads: int | None,
    workers: int | None,
    scheduler: str | None,
    record: Path | None,
    timeout: float,
) -> None:
    """Run a pipeline of one stage."""
    check_outputs([stage], record=record)
    with reporting(record) as report:
        job = plan((stage,), device, threads, None, None, timeout)
        with client_for(workers, scheduler, device, threads) as client:
            run_job(job, client, RESTARTS, report)


def client_for(
    workers: int | None, scheduler: str | None, device: DeviceName, threads: int | None
) -> AbstractContextManager[Any]:
    """Return the Dask client that the options ask for, or None."""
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
def reporting(record: Path | None) -> Iterator[Report]:
    """Show a run, with Python's warnings among its notices."""
    with observing(with_bars=is_interactive(), with_summary=True, path=record) as report:
        warnings.showwarning = lambda message, *_: report(Notice(str(message), logging.WARNING))
        yield report
