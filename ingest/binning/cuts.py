"""The features' cuts: an array for each, or end to end where there may be millions."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

Line: TypeAlias = NDArray[np.float32]
Cuts: TypeAlias = Sequence[Line]
"""Ascending cuts for each feature, none for a category. `x <= cuts[i]` means a bin <= i + 1."""


class JoinedCuts(Cuts):
    """Acts as a tuple of the runs of `values` that have the lengths in `counts`."""

    def __init__(self, values: Line, counts: NDArray[np.integer]) -> None:
        self.values, self.counts = values, counts.astype(np.int64)
        self.starts: NDArray[np.int64] = np.append(0, self.counts.cumsum())
        """Where each feature's cuts start, followed by their number."""

    @classmethod
    def of(cls, cuts: Cuts) -> "JoinedCuts":
        """Join the cuts, unless they are joined already."""
        if isinstance(cuts, JoinedCuts):
            return cuts
        counts = np.fromiter(map(len, cuts), np.int64, len(cuts))
        return cls(np.concatenate([[], *cuts], dtype=np.float32), counts)

    def __len__(self) -> int:
        return len(self.counts)

    @overload
    def __getitem__(self, index: int) -> Line: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Line, ...]: ...
    def __getitem__(self, index: int | slice) -> Line | tuple[Line, ...]:
        if isinstance(index, slice):
            return tuple(map(self.__getitem__, range(len(self))[index]))
        position = range(len(self))[index]
        return self.values[self.starts[position] : self.starts[position + 1]]

    def __iter__(self) -> Iterator[Line]:
        return (self.values[start:stop] for start, stop in pairwise(self.starts.tolist()))

    def __add__(self, other: Iterable[Line]) -> tuple[Line, ...]:
        return (*self, *other)

    def __radd__(self, other: Iterable[Line]) -> tuple[Line, ...]:
        return (*other, *self)

    def __repr__(self) -> str:
        return repr(tuple(self))

    def ascend(self) -> bool:
        """Say whether each feature's cuts rise."""
        rises = np.ones(len(self.values) + 1, bool)
        rises[1:-1] = self.values[:-1] < self.values[1:]
        rises[self.starts] = True
        return bool(rises.all())

    def chosen(self, mask: NDArray[np.bool_]) -> "JoinedCuts":
        """Return the cuts of some features."""
        return JoinedCuts(self.values[np.repeat(mask, self.counts)], self.counts[mask])

    def among(self, others: Cuts, mask: NDArray[np.bool_]) -> "JoinedCuts":
        """Return these at the places that `mask` marks, and `others` at the rest."""
        places = np.flatnonzero(~mask) - np.arange(len(others))
        first, *runs = np.split(self.values, self.starts[places])
        values = np.concatenate([first, *chain(*zip(others, runs, strict=True))])
        return JoinedCuts(values, np.insert(self.counts, places, [len(own) for own in others]))
