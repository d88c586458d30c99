"""What users' callbacks are given."""

from collections.abc import Callable
from typing import Any

from treemill.train.model.model import Model


class Round:
    """What a callback is given. Reading `metrics` or `model` waits for the device."""

    def __init__(self, number: int, model: Callable[[], Model], metrics: Callable[[], Any]) -> None:
        self.number = number
        """The round that has just ended, from 0. With `init_model`, the numbers continue."""
        self._model, self._metrics = model, metrics

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        """Each validation set's metrics after this round."""
        return {
            name: {metric: values[self.number] for metric, values in curves.items()}
            for name, curves in self._metrics().items()
        }

    @property
    def model(self) -> Model:
        """The model after this round."""
        return self._model().first_rounds(self.number + 1)
