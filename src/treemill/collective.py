"""The only way in which workers meet."""

from typing import TypeVar

from treemill.device import Array

T = TypeVar("T")


class Collective:
    """One process on its own. A cluster's workers get subclasses.

    Every worker must make the same calls in the same order. Arrays are contiguous, of 32- or
    64-bit integers, and on the host or the worker's device.
    """

    rank: int = 0
    size: int = 1

    def sum(self, array: Array) -> None:
        """Replace `array` with its sum over the workers."""

    def max(self, array: Array) -> None:
        """Replace `array` with its elementwise maximum over the workers."""

    def gather(self, value: T) -> list[T]:
        """Return every worker's `value`, by rank."""
        return [value]
