"""The record of a run, which the closing summary shows and schedulers read as JSON."""

import json
import logging
import math
import os
import re
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from treemill.archive import replacing
from treemill.errors import ConfigError, EvaluationError
from treemill.export import Bundle
from treemill.export.score import SCORES
from treemill.paths import FilePath, local_path
from treemill.pipelines.events import Event, Notice, StageFinished, StageStarted, Started, Warned
from treemill.train.model.model import Model
from treemill.version import __version__


@dataclass
class Record:
    """What has happened so far. docs/pipelines.md describes the fields."""

    format: int = 1
    treemill: str = __version__
    status: str = "running"
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    seconds: float = 0.0
    device: str | None = None
    device_reason: str | None = None
    workers: int = 0
    restarts: int = 0
    stages: list[dict[str, Any]] = field(default_factory=list)
    fingerprint: str | None = None
    rounds: int | None = None
    metrics: dict[str, dict[str, float | None]] = field(default_factory=dict)
    trials: list[dict[str, Any]] = field(default_factory=list)
    evaluation: dict[str, Any] | None = None
    drift: list[dict[str, Any]] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: dict[str, str | None] | None = None

    def __post_init__(self) -> None:
        self._began = time.perf_counter()
        self._stage: str | None = None

    def add(self, event: Event) -> None:
        """Take note of an event."""
        match event:
            case Started(device, reason, workers):
                self.restarts += self.device is not None
                self.device, self.device_reason, self.workers = device, reason, workers
                self.stages, self.files, self.drift = [], [], []
            case StageStarted(name):
                self._stage = name
            case StageFinished(name, seconds, cached, results):
                self._stage = None
                self.stages.append({"name": name, "seconds": round(seconds, 3), "cached": cached})
                self.files += results.get("files", [])
                if "fingerprint" in results:
                    self.fingerprint, self.rounds = results["fingerprint"], results["rounds"]
                    self.metrics = results["metrics"]
                    self.trials = results["trials"]
                self._add_findings(name, results)
            case Notice(text, level) if level >= logging.WARNING:
                self.warnings.append(text)
            case Warned(text):
                self.warnings.append(text)

    def _add_findings(self, stage: str | None, results: dict[str, Any]) -> None:
        drift = results.get("drift")
        if evaluation := results.get("evaluation"):
            self.evaluation = dict(evaluation)
            drift = self.evaluation.pop("drift")
        if drift:
            self.drift.append({"stage": stage, **drift})

    def close(self, error: BaseException | None) -> None:
        """Note how the run ended."""
        self.seconds = round(time.perf_counter() - self._began, 3)
        self.status = "succeeded"
        if error is not None:
            self.status = "failed" if isinstance(error, Exception) else "interrupted"
            self.error = {"type": type(error).__name__, "message": str(error), "stage": self._stage}
        if isinstance(error, EvaluationError) and error.evaluation is not None:
            self._add_findings(self._stage, {"evaluation": error.evaluation.plain()})

    def save(self, path: FilePath) -> None:
        """Write the record as JSON."""
        with replacing(path) as file:
            file.write(json.dumps(asdict(self), indent=2).encode() + b"\n")


def check_replaceable(path: FilePath) -> None:
    """Refuse to write a record over anything but an empty file or an earlier record."""
    file = local_path(path)
    with suppress(OSError):
        if file.exists() and not (file.is_file() and _looks_like_record(file)):
            raise ConfigError(f"{path} is not the record of a run. Choose another path for that.")


def _looks_like_record(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.read(64)
    return not start or bool(re.match(rb'\s*\{\s*"format": *\d+,\s*"treemill"', start))


def results_of(value: object) -> dict[str, Any]:
    """Return what a stage's output adds to the record."""
    if isinstance(value, Model):
        metrics = {
            name: {metric: last if math.isfinite(last) else None for metric, last in own.items()}
            for name, own in value.metrics.items()
        }
        trials = [own.model_dump() for own in value.tuning.trials] if value.tuning else []
        trials = [
            own | {"metric": own["metric"] if math.isfinite(own["metric"]) else None}
            for own in trials
        ]
        return {
            "fingerprint": value.fingerprint,
            "rounds": value.rounds,
            "metrics": metrics,
            "trials": trials,
            "evaluation": None if value.evaluation is None else value.evaluation.plain(),
        }
    written = value.path if isinstance(value, Bundle) else value
    paths = written if isinstance(written, list | tuple) else [written]
    roots = [Path(path) for path in paths if isinstance(path, os.PathLike)]
    files = [file for root in roots for file in (root, *sorted(root.rglob("*"))) if file.is_file()]
    manifests = filter(None, map(SCORES.read_manifest, roots))
    drift = next((manifest.get("drift") for manifest in manifests), None)
    return {"files": [str(file) for file in files], "drift": drift}
