"""Stages in a checked order."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import Any, Self

from treemill.archive import replacing
from treemill.collective import Collective
from treemill.device import DeviceName, check_device_name, check_threads
from treemill.errors import ConfigError
from treemill.gpu_memory import Size, bytes_of
from treemill.paths import FilePath, local_path
from treemill.pickling import PickledByExportedName
from treemill.pipelines.branch import Branch
from treemill.pipelines.definition import writing
from treemill.pipelines.definition.definition import Definition
from treemill.pipelines.definition.plain_settings import plain_settings
from treemill.pipelines.events import Report
from treemill.pipelines.run.display import is_interactive, observing
from treemill.pipelines.run.execution import TIMEOUT, Job, execute
from treemill.pipelines.steps import steps_of
from treemill.pipelines.validation import check_outputs
from treemill.stage import Stage

RESTARTS = 3


class Pipeline(PickledByExportedName):
    """Stages, each of which takes what the one before it gives. The first takes nothing."""

    def __init__(self, *stages: Stage) -> None:
        steps_of(stages)
        self._stages = stages

    @property
    def stages(self) -> tuple[Stage, ...]:
        """The stages, in order."""
        return self._stages

    def run(
        self,
        *,
        device: DeviceName = "auto",
        threads: int | None = None,
        gpu_memory: Size | None = None,
        client: Any = None,
        restarts: int = RESTARTS,
        cache: FilePath | None = None,
        cache_key: str | None = None,
        record: FilePath | None = None,
        progress: bool | None = None,
        timeout: float = TIMEOUT,
    ) -> Any:
        """Run the stages and return the last one's output.

        Args:
            threads: For each process. By default, all of its cores, or a Dask worker's threads.
            gpu_memory: The most that each process may take of its GPU, such as '4GB'.
            client: A `dask.distributed.Client`, all of whose workers share the rows.
            restarts: How many times the run may go on after losing a worker.
            cache: A folder that keeps bins, models and checkpoints from run to run.
            cache_key: Stands for your own code and in-memory data, which are cached only under it.
            record: Where to write the JSON record of the run, however it ends.
            progress: Whether to show bars and a summary. By default, in a terminal or a notebook.
            timeout: After how many seconds of silence a cluster's worker counts as lost.
        """
        job = plan(self.stages, device, threads, cache, cache_key, timeout, gpu_memory)
        check_outputs(self.stages, cache, record)
        shown = is_interactive() if progress is None else progress
        with observing(with_bars=shown, with_summary=shown, path=record) as report:
            return run_job(job, client, restarts, report)

    @classmethod
    def from_yaml(
        cls,
        path: FilePath,
        *,
        variables: Mapping[str, Any] | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> Self:
        """Read a YAML file. `overrides` is like `{"train.learning_rate": 0.05}`."""
        file = Path(os.path.expanduser(path))
        return cls(*Definition(file, variables or {}, overrides or {}).stages)

    def to_yaml(self, path: FilePath | None = None) -> str:
        """Return the pipeline as YAML, and write it to `path` if that is given.

        Paths in a YAML file are relative to it, so one in another folder gets absolute paths.
        """
        stages = self.stages
        if path is not None and local_path(path).parent.resolve() != Path.cwd():
            stages = _absolute(stages)
        text = writing.to_yaml(stages)
        if path is not None:
            with replacing(path) as file:
                file.write(text.encode())
        return text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and self._comparable() == other._comparable()

    def __repr__(self) -> str:
        lines = "".join(f"    {stage!r},\n" for stage in self.stages)
        return f"Pipeline(\n{lines})"

    def _comparable(self) -> list[Any]:
        return [
            (
                step.position,
                type(step.stage),
                plain_settings(step.stage, lambda _, value: id(value), defaults=True),
            )
            for step in steps_of(self.stages)
            if not isinstance(step.stage, Branch)
        ]


def plan(
    stages: tuple[Stage, ...],
    device: DeviceName,
    threads: int | None,
    cache: FilePath | None,
    cache_key: str | None,
    timeout: float = TIMEOUT,
    gpu_memory: Size | None = None,
) -> Job:
    """Check a run's options, and gather them with its stages."""
    check_device_name(device)
    check_threads(threads)
    if not isinstance(timeout, Real) or not 1 <= float(timeout) < math.inf:
        raise ConfigError(f"timeout is {timeout!r}; give a number of seconds, from 1.")
    if cache_key is not None and cache is None:
        raise ConfigError("A cache key is given without a cache. Name the cache's folder too.")
    return Job(
        stages=stages,
        definition=writing.outline(stages),
        device=device,
        threads=threads,
        cache=None if cache is None else Path(os.path.expanduser(cache)).absolute(),
        cache_key=cache_key,
        timeout=timeout,
        gpu_memory=bytes_of(gpu_memory),
    )


def run_job(job: Job, client: Any, restarts: int, report: Report) -> Any:
    """Run in this process, or on the client's workers."""
    if client is None:
        return execute(job, report, Collective())
    require_dask()
    from treemill.pipelines.cluster.runner import run_on_cluster

    # Workers may have been started in another folder.
    return run_on_cluster(replace(job, stages=_absolute(job.stages)), client, restarts, report)


def require_dask() -> None:
    """Refuse to go on without Dask."""
    if find_spec("distributed") is None:
        raise ConfigError("Running on workers needs Dask. Install treemill's 'dask' extra.")


def _absolute(stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    return tuple(stage.relative_to(Path.cwd()) for stage in stages)
