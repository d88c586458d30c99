"""Ways for a test's own processes to fail in the middle of a pipeline."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import treemill as tm

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


def die_once(marker):
    """Kill this process, unless one has already died for this marker."""
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return
    os.kill(os.getpid(), signal.SIGKILL)


class DieWhileBinning(tm.Stage):
    """Batches are lazy, so this strikes once Bin reads them."""

    takes: ClassVar[type] = tm.Dataset
    gives: ClassVar[type] = tm.Dataset

    marker: str

    def apply(self, value, context):
        armed = []

        def strike(batch):
            if armed and context.collective.rank == context.collective.size - 1:
                die_once(self.marker)
            return batch

        dataset = value.map_batches(strike)
        armed.append(True)
        return dataset


class DieAfterBinning(tm.Stage):
    takes: ClassVar[type] = tm.BinnedDataset
    gives: ClassVar[type] = tm.BinnedDataset

    marker: str

    def apply(self, value, context):
        die_once(self.marker)
        return value


class FailOnLastWorker(tm.Stage):
    """The other workers go on to wait for this one."""

    takes: ClassVar[type] = tm.BinnedDataset
    gives: ClassVar[type] = tm.BinnedDataset

    def apply(self, value, context):
        if context.collective.rank == context.collective.size - 1:
            raise ZeroDivisionError("the last worker's own error")
        return value


class DieInRound:
    """A callback that is slow enough for checkpoints to fall due before it strikes."""

    def __init__(self, round, marker):
        self.remaining, self.marker = round, marker

    def __call__(self, state):
        self.remaining -= 1
        if self.remaining == 0:
            die_once(self.marker)
        if not Path(self.marker).exists():
            time.sleep(0.05)


class Dawdle(tm.Stage):
    """Keeps the workers exchanging sums for a minute, and touches `marker` as long as they do."""

    takes: ClassVar[type] = tm.BinnedDataset
    gives: ClassVar[type] = tm.BinnedDataset

    marker: Path

    def apply(self, value, context):
        for _ in range(1200):
            context.collective.gather(self.marker.touch())
            time.sleep(0.05)
        return value


def dawdle(state):
    """A callback that gives a test time to strike, and notes each round in rounds.log."""
    with open("rounds.log", "a") as log:
        log.write(".")
    time.sleep(0.03)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def pause_once(marker):
    """Make `marker`, unless it has been made before, and wait until the test answers."""
    with suppress(FileExistsError):
        Path(marker).touch(exist_ok=False)
        wait_until(Path(f"{marker}.go").exists)


class PauseWhileBinning(tm.Stage):
    takes: ClassVar[type] = tm.Dataset
    gives: ClassVar[type] = tm.Dataset

    marker: str

    def apply(self, value, context):
        armed = []
        dataset = value.map_batches(lambda batch: (armed and pause_once(self.marker), batch)[1])
        armed.append(True)
        return dataset


class PauseInRound:
    def __init__(self, round, marker):
        self.remaining, self.marker = round, marker

    def __call__(self, state):
        self.remaining -= 1
        if self.remaining == 0:
            pause_once(self.marker)
