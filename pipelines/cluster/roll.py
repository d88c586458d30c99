"""Which of a cluster's workers still answer. The scheduler itself waits five minutes to say."""

import time
from typing import Any

from treemill.errors import ClusterError
from treemill.pipelines.cluster.worker import POLL_SECONDS

_SECONDS_BETWEEN_CALLS = 0.25


class Roll:
    """Follows the workers' heartbeats, by the client's clock."""

    def __init__(self, client: Any, timeout: float) -> None:
        self._client, self._timeout = client, timeout
        self._heard: dict[str, tuple[float, float]] = {}
        """For each worker, the scheduler's time of its last heartbeat, and ours."""
        self._called = -_SECONDS_BETWEEN_CALLS

    def present(self) -> set[str]:
        """Return the workers that have been heard from within the timeout."""
        if time.monotonic() - self._called > _SECONDS_BETWEEN_CALLS:
            self._call()
        return {w for w, (_, at) in self._heard.items() if self._called - at <= self._timeout}

    def gather(self) -> list[str]:
        """Return the workers in order, once there is one."""
        deadline, wish = time.monotonic() + self._timeout, None
        self._call()
        while not (workers := self.present()):
            # An adaptive cluster starts workers only for a task, which lives as long as `wish`.
            wish = wish or self._client.submit(int, pure=False)
            if time.monotonic() > deadline and self._heard:
                raise ClusterError(
                    f"No worker has been heard from for {self._timeout:g} seconds. They are frozen "
                    "or cut off, or run code that holds Python's GIL; for that, raise timeout."
                )
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"The cluster has had no workers for {self._timeout:g} seconds. Start some and "
                    "call client.wait_for_workers before the run, or raise timeout."
                )
            time.sleep(POLL_SECONDS)
        return sorted(workers)

    def _call(self) -> None:
        client = self._client
        # Unlike `client.scheduler_info`, this lists all the workers in every release of Dask.
        workers = client.sync(client.scheduler.identity)["workers"]
        self._called = now = time.monotonic()
        beats = {address: worker["last_seen"] for address, worker in workers.items()}
        latest, known = max(beats.values(), default=0), self._heard
        self._heard = {worker: (beat, now - (latest - beat)) for worker, beat in beats.items()} | {
            w: known[w] for w, beat in beats.items() if w in known and known[w][0] == beat
        }
