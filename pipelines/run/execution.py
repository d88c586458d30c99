"""Running stages in order: the same code in one process and on each worker of a cluster."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from treemill.collective import Collective
from treemill.context import Advance, Context
from treemill.device import DeviceName, choose_device
from treemill.errors import ConfigError, EvaluationError, ExportError, hearing_warnings, warn
from treemill.ingest.dataset.dataset import Dataset
from treemill.pipelines.branch import Branch
from treemill.pipelines.cache.checkpoints import Checkpointer
from treemill.pipelines.cache.keys import Key, RunKeys
from treemill.pipelines.cache.store import Cache
from treemill.pipelines.events import (
    Notice,
    Progress,
    Report,
    StageFinished,
    StageStarted,
    Started,
    Warned,
)
from treemill.pipelines.run.record import results_of
from treemill.pipelines.steps import Step, steps_of
from treemill.pipelines.validation import check_ahead
from treemill.stage import Stage, describe_types
from treemill.train.model.file import keep_aside
from treemill.train.model.model import Model

TIMEOUT = 120.0
_PROGRESS_SECONDS = 0.1


@dataclass(frozen=True, kw_only=True)
class Job:
    """All that a process needs to run a pipeline."""

    stages: tuple[Stage, ...]
    definition: str
    device: DeviceName
    threads: int | None
    cache: Path | None
    cache_key: str | None
    timeout: float = TIMEOUT
    """For how many seconds a cluster's worker may be silent."""
    gpu_memory: int | None = None
    run_id: str | None = None
    """Set on a cluster, where a run keeps checkpoints for itself even without a cache."""
    states: Mapping[str, bytes] = field(default_factory=dict)
    """The checkpoints of this run's earlier attempts, by key."""


def execute(job: Job, report: Report, collective: Collective) -> Any:
    """Run the stages that the cache does not make needless, and return the last one's output."""
    warnings: list[str] = []

    def hear(text: str) -> None:
        warnings.append(text)
        report(Warned(text))

    context = Context(
        requested_device=job.device,
        chosen_device=choose_device(job.device),
        threads=job.threads,
        gpu_memory=job.gpu_memory,
        collective=collective,
        progress=partial(_progress, report),
        notice=lambda text: report(Notice(text)),
        definition=job.definition,
    )
    with hearing_warnings(hear), context.within_gpu_memory():
        return _execute(job, report, context, warnings)


def _execute(job: Job, report: Report, context: Context, warnings: list[str]) -> Any:
    collective = context.collective
    report(Started(context.device.kind, context.device.reason, collective.size))
    steps = steps_of(job.stages)
    if collective.rank == 0:
        for step in steps:
            step.stage.check_target()
    cache = Cache(job.cache, context, report) if job.cache else None
    # Rank 0 makes the keys for all, in case a file is changing.
    is_keying = collective.rank == 0 and (job.cache or job.run_id)
    keys = RunKeys(steps if is_keying else (), job.cache_key, job.run_id)
    timings: dict[str, float] = {}
    to_run, outputs = _resume(steps, _agreed_keys(job, keys, collective, report), cache, report)

    for index in to_run:
        step, began = steps[index], time.perf_counter()
        stage, name = step.stage, step.name
        given = [outputs[own] for own in step.inputs]
        # An output goes with its last use, since bins may fill the memory.
        wanted = {own for later in to_run if later > index for own in steps[later].inputs}
        outputs = {own: output for own, output in outputs.items() if own in wanted}
        if isinstance(stage, Branch):
            outputs[index] = dict(zip(stage.branches, given, strict=True))
            keys.begin(index)
            continue
        value = given.pop() if given else None
        if isinstance(value, Dataset) and not issubclass(stage.gives, Dataset):
            check_ahead(steps, index, value, context)
        report(StageStarted(name))
        key = collective.gather(keys.begin(index))[0]
        confirm = partial(keys.confirm, index)
        store = cache if key and not key.obstacle else None
        checkpoints = None
        if key and (store or job.run_id):
            state = job.states.get(key.digest)
            checkpoints = Checkpointer(key.digest, confirm, state, store, report)
        with _rescuing(None if collective.rank else value):
            value = stage.run_in(
                replace(
                    context,
                    checkpoints=checkpoints,
                    timings=dict(timings),
                    warnings=tuple(warnings),
                ),
                value,
            )
        if not isinstance(value, stage.gives):
            raise ConfigError(
                f"{name} gave {describe_types(type(value))}, but declares that it gives "
                f"{describe_types(stage.gives)}. Correct its `apply` or its `gives`."
            )
        if key and (store or job.run_id) and not isinstance(value, Dataset):
            if not collective.gather(confirm())[0]:
                text = f"Nothing is kept from {name} on: a file changed while the run used it."
                report(Notice(text, logging.WARNING if store else logging.INFO))
            elif store:
                store.put(key.digest, value)
        seconds = time.perf_counter() - began
        timings[name] = timings.get(name, 0.0) + seconds
        report(StageFinished(name, seconds, False, results_of(value)))
        outputs[index] = value
    return outputs[len(steps) - 1]


def _agreed_keys(job: Job, own: RunKeys, collective: Collective, report: Report) -> dict[int, Key]:
    """Return rank 0's keys by stage, and say why any will not be cached."""
    keys = collective.gather(own.keys)[0]
    if job.cache and (obstacles := [key.obstacle for key in keys.values() if key.obstacle]):
        remedy = "Give a cache key (--cache-key), and change it whenever that changes."
        text = f"Nothing is cached from here on: {obstacles[0]}. {remedy}"
        report(Notice(text, logging.WARNING))
    return keys


def _resume(
    steps: list[Step], keys: dict[int, Key], cache: Cache | None, report: Report
) -> tuple[list[int], dict[int, Any]]:
    """Work back from the ends. Return the steps to run, and the outputs that the cache holds."""
    needed = {len(steps) - 1, *(index for index in range(len(steps)) if index not in keys)}
    outputs, seconds = {}, {}
    for index, step in reversed(list(enumerate(steps))):
        if index not in needed:
            continue
        began, key = time.perf_counter(), keys.get(index)
        if (
            cache
            and key
            and not key.obstacle
            and (value := cache.get(key.digest, step.stage.gives))
        ):
            outputs[index], seconds[index] = value, time.perf_counter() - began
        else:
            needed.update(step.inputs)
    for index, step in enumerate(steps):
        if index in outputs:
            report(StageFinished(step.name, seconds[index], True, results_of(outputs[index])))
        elif index not in needed and not isinstance(step.stage, Branch):
            report(StageFinished(step.name, 0.0, True))
    for loss in dict.fromkeys(loss for own in outputs.values() for loss in own.schema.losses):
        warn(loss)  # Bin would have told of it.
    return sorted(needed - outputs.keys()), outputs


@contextmanager
def _rescuing(value: object) -> Iterator[None]:
    """If `value` is a model, save it when the stage that takes it fails, and say where."""
    try:
        yield
    except Exception as error:
        if isinstance(value, Model) and not isinstance(error, EvaluationError):
            with suppress(OSError, ExportError):
                path = keep_aside(value)
                error.add_note(f"The trained model is kept in {path}, which treemill.load opens.")
        raise


@contextmanager
def _progress(report: Report, title: str, total: int | None) -> Iterator[Advance]:
    done, latest, reported = 0, "", time.monotonic()

    def advance(more: int, status: str) -> None:
        nonlocal done, latest, reported
        done, latest = done + more, status or latest
        if time.monotonic() - reported > _PROGRESS_SECONDS:
            reported = time.monotonic()
            report(Progress(title, done, total, latest))

    report(Progress(title, 0, total, ""))
    yield advance
    report(Progress(title, done, done, latest))
