"""Telling a worker that is slow, and may take hours, from one that will never answer."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from treemill.pipelines.cluster.host_collective import HostCollective, Interrupted

_BEATS = 10
"""How many fall within the time allowed."""


@contextmanager
def pulsing(watched: HostCollective, line: HostCollective, timeout: float) -> Iterator[None]:
    """Interrupt `watched` if a worker falls silent, or if all wait for each other, for `timeout`.

    The workers meet over `line`, on threads of their own, whatever their stages are doing. The
    block must end with a call that shows that no worker needs another any more.
    """
    has_ended = threading.Event()

    def beat() -> None:
        try:
            while True:
                is_last = has_ended.wait(timeout / _BEATS)
                lasts, waits = zip(*line.gather((is_last, watched.waited), timeout), strict=True)
                if any(lasts):
                    return
                if min(waits) > timeout:
                    raise Interrupted(f"their sums did not arrive within {timeout:g} seconds")
        except Interrupted as interruption:
            watched.interrupt(str(interruption))

    thread = threading.Thread(target=beat, name="treemill-pulse", daemon=True)
    thread.start()
    try:
        yield
    except BaseException:
        line.interrupt()
        raise
    finally:
        has_ended.set()
        thread.join()
