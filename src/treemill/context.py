"""What a stage may use while it runs, besides its settings and its input."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol

from treemill.cached import cached_property
from treemill.collective import Collective
from treemill.device import (
    CUDA,
    Device,
    DeviceName,
    check_device_name,
    check_threads,
    choose_device,
)
from treemill.gpu_memory import Size, bytes_of, limited

Advance = Callable[[int, str], None]
"""Takes how many more units are done, and a short status such as the latest metric."""


@contextmanager
def _no_progress(title: str, total: int | None) -> Iterator[Advance]:
    yield lambda done, status: None


def _log(text: str) -> None:
    logging.getLogger("treemill").info("%s", text)


class Checkpoints(Protocol):
    """Where a long stage keeps the state that it can resume from."""

    def load(self) -> bytes | None:
        """Return the latest state; every worker gets the same."""

    def due(self) -> bool:
        """Say whether it is time to save. Only rank 0's answer counts."""

    def save(self, state: bytes) -> None:
        """Keep `state`. Only rank 0 calls this."""


@dataclass(frozen=True, kw_only=True)
class Context:
    """The device, the other workers, and where progress and checkpoints go."""

    requested_device: DeviceName = "auto"
    chosen_device: Device | None = None
    """Set by a pipeline, which chooses once for all its stages and reports the choice itself."""
    threads: int | None = None
    gpu_memory: Size | None = None
    collective: Collective = field(default_factory=Collective)
    progress: Callable[[str, int | None], AbstractContextManager[Advance]] = _no_progress
    notice: Callable[[str], None] = _log
    """Tells the user something that is no warning."""
    checkpoints: Checkpoints | None = None
    definition: str = ""
    """The pipeline that the stage is part of, as YAML."""
    timings: Mapping[str, float] = field(default_factory=dict)
    """The seconds that the pipeline's earlier stages took, by name."""
    warnings: tuple[str, ...] = ()
    """What the pipeline's earlier stages warned of."""

    def __post_init__(self) -> None:
        check_device_name(self.requested_device)
        check_threads(self.threads)
        bytes_of(self.gpu_memory)

    @cached_property
    def device(self) -> Device:
        """The device to work on, chosen on first use."""
        device = self.chosen_device or choose_device(self.requested_device)
        if self.requested_device == "auto" and not self.chosen_device:
            _log(f"device 'auto' chose {device}")
        return device

    @contextmanager
    def within_gpu_memory(self) -> Iterator[None]:
        """Keep to `gpu_memory`, if it is given and the work is on a GPU."""
        with ExitStack() as stack:
            if (size := bytes_of(self.gpu_memory)) and self.device == CUDA:
                stack.enter_context(self.device.current())
                stack.enter_context(limited(size))
            yield

    def beside(self, data: Device) -> "Context":
        """Return this context on the card that holds some data, if one does."""
        return replace(self, chosen_device=self.device.beside(data)) if data == CUDA else self
