"""What turns encoded rows into scores."""

from abc import ABC, abstractmethod
from typing import ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from treemill.device import Array, Device, DeviceName
from treemill.train.model.forest import Forest


class EngineInput(Protocol):
    """What engines are built from. `ModelContents` describes each."""

    @property
    def forest(self) -> Forest: ...
    @property
    def base_scores(self) -> NDArray[np.float32]: ...
    @property
    def column_owners(self) -> tuple[tuple[int, ...], ...]: ...


class Engine(ABC):
    """A forest made ready on one device. Threads may share it."""

    default_device: ClassVar[DeviceName | None] = None
    """Where it works on host data unless told; None is the CPU."""

    def __init__(
        self, forest: Forest, base_scores: NDArray[np.float32], features: int, device: Device
    ) -> None:
        self.forest = forest
        self.base_scores = base_scores
        self.device = device

    @classmethod
    def of(cls, model: EngineInput, device: Device) -> Self:
        """Return an engine for a model's encoded rows."""
        return cls(model.forest, model.base_scores, len(model.column_owners), device)

    @abstractmethod
    def score(self, matrix: Array, rounds: range) -> Array:
        """Return new raw scores, shaped (rows, outputs), for a C-ordered float32 matrix."""

    def trees(self, rounds: range) -> tuple[int, int]:
        """Return the first tree of `rounds`, and the one after their last."""
        per_round = len(self.base_scores) // self.forest.width
        return rounds.start * per_round, rounds.stop * per_round


class NativeEngine(Engine):
    """Our own, which gives the same bits on every device."""

    def __init__(
        self, forest: Forest, base_scores: NDArray[np.float32], features: int, device: Device
    ) -> None:
        super().__init__(forest, base_scores, features, device)
        self.native = device.native.Predictor(forest, base_scores.tolist(), features)

    def score(self, matrix: Array, rounds: range) -> Array:
        scores = self.device.xp.empty((len(matrix), len(self.base_scores)), np.float32)
        self.native.score(matrix, *self.trees(rounds), scores)
        return scores

    def locate(self, matrix: Array, rounds: range) -> Array:
        """Return each row's leaf in each tree of `rounds`."""
        first, last = self.trees(rounds)
        leaves = self.device.xp.empty((len(matrix), last - first), np.int32)
        self.native.locate(matrix, first, last, leaves)
        return leaves
