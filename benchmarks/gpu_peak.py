"""The driver's figure for a GPU's memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def peak_memory(record: dict[str, Any], seconds: float = 0.05) -> Iterator[None]:
    """Record the most that the first card's use rises, in samples so many seconds apart."""
    import pynvml

    pynvml.nvmlInit()
    card, done = pynvml.nvmlDeviceGetHandleByIndex(0), threading.Event()
    used = [pynvml.nvmlDeviceGetMemoryInfo(card).used]

    def watch() -> None:
        while not done.wait(seconds):
            used.append(pynvml.nvmlDeviceGetMemoryInfo(card).used)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        record["gpu_mib"] = (max(used) - used[0]) >> 20
