"""One round of several models at once, in as few calls to the backend as they allow."""

from collections.abc import Sequence

from treemill import _cpu
from treemill.device import Device
from treemill.train.boosting.booster import Booster
from treemill.train.boosting.history import measure_together


class SideBySide:
    """Boosters of one objective, which all have the same number of rounds."""

    def __init__(self, boosters: Sequence[Booster], device: Device) -> None:
        self._boosters, self._native = boosters, device.native
        for booster in boosters:
            booster.catch_up()
        gradients = [booster.grower.gradients for booster in boosters]
        self._gradients = [(own, own.task is not None) for own in gradients]
        self._tasks = [own.task for own in gradients if own.task]
        self._crew: _cpu.Crew | None = None

    def grow(self, round: int) -> None:
        """Queue the gradients, the trees and the metrics. The GPU may finish after this returns."""
        self._native.fill_gradients(self._tasks)
        for gradients, is_queued in self._gradients:
            gradients.fill(round, task_is_queued=is_queued)
        self._crew = self._crew or self._native.Crew(
            [own.grower.native() for own in self._boosters]
        )
        self._crew.grow(round)
        measure_together([booster.history for booster in self._boosters])
