"""One worker's device and collective, and the totals that all workers agree on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from treemill.collective import Collective
from treemill.device import CUDA, Array, Device, to_host


@dataclass(frozen=True)
class ValueRange:
    """The ends of all workers' values, NaN if there are none, and counts of two sorts of value."""

    lowest: float
    highest: float
    missing: int
    fractional: int


class Worker:
    """Where this process computes, and how it reaches the others."""

    def __init__(self, device: Device, collective: Collective) -> None:
        self.device, self.collective = device, collective
        self.xp, self.native = device.xp, device.native

    def value_range(self, values: Array) -> ValueRange:
        """Describe float32 `values` over all workers."""
        found = self.xp.zeros(4, np.int64)
        self.native.survey_values(values, found)
        shares = np.array(self.collective.gather(to_host(found).tolist()))
        highest, complement = shares[:, :2].max(axis=0).tolist()
        real = self.native.from_sortable_bits
        return ValueRange(
            real(complement ^ 0xFFFFFFFF), real(highest), *shares[:, 2:].sum(axis=0).tolist()
        )

    def totals(self, arrays: Sequence[Array]) -> list[float]:
        """Return the exact sum of each float32 array over all workers; infinity if it has none."""
        ledger = Ledger(self, len(arrays))
        for slot, values in enumerate(arrays):
            self.native.sum_values(values, ledger.native, slot)
        return ledger.take()

    def reduce_in_place(self, how: str, address: int, count: int, width: int) -> None:
        """Take the 'sum' or the 'max' over all workers of integers that the grower holds."""
        protocol = "__cuda_array_interface__" if self.device == CUDA else "__array_interface__"
        layout = {"shape": (count,), "typestr": f"<i{width}", "data": (address, False)}
        memory = SimpleNamespace(**{protocol: layout | {"version": 3}})
        getattr(self.collective, how)(self.xp.asarray(memory))


class Ledger:
    """Sums on the device that no order of rows or workers changes; see exact_sum.hpp."""

    def __init__(self, worker: Worker, slots: int) -> None:
        native = worker.native
        self._collective = worker.collective
        self._units = np.ldexp(
            1.0, native.LOWEST_EXPONENT + native.LIMB_BITS * np.arange(native.LIMBS)
        )
        self._limbs = worker.xp.zeros((slots, native.LIMBS), np.int64)
        self.native = native.Ledger(self._limbs)

    def take(self, slots: int | None = None) -> list[float]:
        """Wait for the leading slots, return their totals over all workers, and empty them."""
        used = self._limbs[:slots]
        if not len(used):
            return []
        self._collective.sum(used)
        rows = (to_host(used) * self._units).tolist()
        used.fill(0)
        return [math.inf if row[-1] else math.fsum(row) for row in rows]
