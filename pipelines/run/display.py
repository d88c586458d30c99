"""Showing a run: bars in a terminal or a notebook, log lines elsewhere, and a closing summary."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from treemill.markup import literal
from treemill.paths import FilePath
from treemill.pipelines.events import (
    Event,
    Notice,
    Progress,
    Report,
    StageFinished,
    StageStarted,
    Started,
    Warned,
)
from treemill.pipelines.run.record import Record, check_replaceable
from treemill.train.model.findings import shift_of

log = logging.getLogger("treemill")

_LOG_SECONDS = 10
_FILES_SHOWN, _TRIALS_SHOWN, _GROUPS_SHOWN, _DRIFT_SHOWN = 12, 16, 60, 5
_SETTINGS_SHOWN = {
    "learning_rate": "rate",
    "num_leaves": "leaves",
    "extra_trees": "extra",
    "category_statistics": "statistics",
}


def is_interactive() -> bool:
    """Say whether someone may be watching."""
    console = Console(stderr=True)
    return console.is_jupyter or (console.is_terminal and not console.is_dumb_terminal)


@contextmanager
def observing(*, with_bars: bool, with_summary: bool, path: FilePath | None) -> Iterator[Report]:
    """Show the events of one run, and write its record to `path` however it ends."""
    record, failure = Record(), None
    if path:
        check_replaceable(path)
        # A run that is killed outright must not leave the last run's success behind.
        record.save(path)
    try:
        with ExitStack() as stack:
            show = stack.enter_context(_Bars()).show if with_bars else _Lines().show

            def report(event: Event) -> None:
                # The command line shows Python's warnings as notices, so one may come both ways.
                if isinstance(event, Notice | Warned) and event.text in record.warnings:
                    return
                record.add(event)
                show(event)

            yield report
    except BaseException as error:
        failure = error
        raise
    finally:
        record.close(failure)
        if path:
            record.save(path)
    if with_summary:
        _summarize(record)


class _Lines:
    def __init__(self) -> None:
        self._logged = time.monotonic()

    def show(self, event: Event) -> None:
        match event:
            case Started(device, reason, workers):
                log.info("Running on %s", _hardware(device, reason, workers))
            case StageStarted(name):
                log.info("%s started", name)
            case StageFinished(name, seconds, cached):
                log.info("%s %s", name, "is cached" if cached else f"finished in {seconds:.2f} s")
            case Notice(text, level):
                log.log(level, "%s", text)
            case Warned(text) if log.hasHandlers():  # Without one it would reach stderr twice.
                log.warning("%s", text)
            case Progress(title, done, total, status):
                if time.monotonic() - self._logged > _LOG_SECONDS:
                    self._logged = time.monotonic()
                    log.info("%s: %d of %s%s", title, done, total or "?", status and f", {status}")


class _Bars(bars.Progress):
    def __init__(self) -> None:
        super().__init__(
            bars.SpinnerColumn(),
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.fields[status]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=Console().is_terminal,
        )

    def show(self, event: Event) -> None:
        match event:
            case StageStarted(name):
                self._begin(name, None)
            case Progress(title, 0, total):
                self._begin(title, total)
            case Progress(title, done, total, status):
                for task in self.task_ids:
                    self.update(task, description=title, completed=done, total=total, status=status)
            case Notice(text, level):
                self.console.print(Text(text, "yellow" if level >= logging.WARNING else ""))

    def _begin(self, title: str, total: int | None) -> None:
        for task in self.task_ids:
            self.remove_task(task)
        self.add_task(title, total=total, status="")


def _summarize(record: Record) -> None:
    rows = [("Device", _hardware(record.device, record.device_reason, record.workers))]
    for stage in record.stages:
        rows.append((stage["name"], "cached" if stage["cached"] else f"{stage['seconds']:.2f} s"))
    rows.append(("Total", f"{record.seconds:.2f} s"))
    if record.restarts:
        rows.append(("Restarts", str(record.restarts)))
    if record.fingerprint:
        rows.append(("Model", f"{record.rounds} rounds, fingerprint {record.fingerprint}"))
    rows += [("Metrics", f"{name}: {_values(own)}") for name, own in record.metrics.items()]
    rows += _headed("Trials", _trial_lines(record.trials))
    if found := record.evaluation:
        rows.append(("Evaluation", f"{found['rows']:,} rows: {_values(found['metrics'])}"))
        rows += [("Baseline", _values(own)) for own in [found["baseline"]] if own]
        rows += _headed("Gate", [f"Passed: {own['text']}" for own in found["verdicts"]])
        groups = [
            f"{literal(own['value'])}, {own['rows']:,} rows: {_values(own['metrics'])}"
            for own in found["groups"]
        ]
        rows += _headed(f"By {found['by']}", groups, _GROUPS_SHOWN)
    for drift in record.drift:
        moved = [own for own in drift["columns"] if shift_of(own["psi"], drift["sampled_rows"])]
        lines = [
            f"{literal(own['column'])} in {drift['stage']}: PSI {own['psi']:.2f}" for own in moved
        ]
        rows += _headed("Drift", lines, _DRIFT_SHOWN)
    print_rows(rows + _headed("Files", record.files, _FILES_SHOWN))


def _values(metrics: dict[str, float | None]) -> str:
    return ", ".join(f"{m} {'undefined' if v is None else f'{v:.6g}'}" for m, v in metrics.items())


def _headed(heading: str, lines: list[str], most: int | None = None) -> list[tuple[str, str]]:
    shown = lines[:most]
    shown += [f"and {len(lines) - len(shown)} more"] * (len(lines) > len(shown))
    return [("" if index else heading, line) for index, line in enumerate(shown)]


def _trial_lines(trials: list[dict[str, Any]]) -> list[str]:
    """Return a table of the blend's members and as many others as fit. `model.trials` has all."""
    if not trials:
        return []
    numbered = sorted(enumerate(trials), key=lambda own: (-own[1]["weight"], own[1]["dropped"]))
    table = [["trial", "weight", "metric", "rounds", *_SETTINGS_SHOWN.values()]]
    for number, trial in numbered[:_TRIALS_SHOWN]:
        weight = "dropped" if trial["dropped"] else f"{trial['weight']:.2f}"
        metric = "undefined" if trial["metric"] is None else f"{trial['metric']:.6g}"
        settings = (trial["settings"].get(name, False) for name in _SETTINGS_SHOWN)
        shown = (
            "yes" if own is True else "no" if own is False else f"{own!s:.12}" for own in settings
        )
        table.append([str(number), weight, metric, str(trial["rounds"]), *shown])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    more = len(trials) - _TRIALS_SHOWN
    return lines + [f"and {more} more"] * (more > 0)


def print_rows(rows: list[tuple[str, str]]) -> None:
    """Print labelled lines, unbroken so that they can be copied and searched."""
    width = max(len(label) for label, _ in rows) + 2
    lines = (Text.assemble((label.ljust(width), "bold"), text) for label, text in rows)
    Console().print(Text("\n").join(lines), soft_wrap=True)


def _hardware(device: str | None, reason: str | None, workers: int) -> str:
    return f"{device} ({reason})" + (f", {workers} workers" if workers > 1 else "")
