"""The collective over Dask's comms, with a thread for each rank."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import treemill as tm
from treemill.pipelines.cluster.host_collective import HostCollective, Interrupted


def on_ranks(size, work):
    """Call `work(collective)` on each rank; return the futures."""
    addresses, listening = [None] * size, threading.Barrier(size)

    def run(rank):
        with closing(HostCollective(rank, size)) as collective:
            with collective.listening("tcp://127.0.0.1", {}) as port:
                addresses[rank] = f"tcp://127.0.0.1:{port}"
                listening.wait()
                collective.connect(addresses, {})
            return work(collective)

    with ThreadPoolExecutor(size) as pool:
        return [pool.submit(run, rank) for rank in range(size)]


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 7])
def test_every_rank_gets_the_sum_the_maximum_and_all_values(size):
    def work(collective):
        rank = collective.rank
        total = np.array([[2**40 * rank, -1], [1, rank]], np.int64)
        largest = np.array([rank, -rank - 1], np.int32)
        collective.sum(total)
        collective.max(largest)
        collective.sum(np.empty(0, np.int64))
        return total.tolist(), largest.tolist(), collective.gather({"rank": [rank]})

    ranks = sum(range(size))
    everyone = [{"rank": [rank]} for rank in range(size)]
    expected = [[2**40 * ranks, -size], [size, ranks]], [size - 1, -1], everyone
    assert [future.result() for future in on_ranks(size, work)] == [expected] * size


@pytest.mark.parametrize("size", [2, 3])
def test_a_large_sum_is_delivered_before_the_call_returns(size):
    # Ranks then wait outside the collective, as they do in NCCL, where nothing more is sent.
    outside = threading.Barrier(size, timeout=30)

    def work(collective):
        array = np.arange(2_000_000) * (collective.rank + 1)
        collective.sum(array)
        outside.wait()
        return array

    for future in on_ranks(size, work):
        assert np.array_equal(future.result(), np.arange(2_000_000) * sum(range(size + 1)))


def test_a_rank_that_leaves_interrupts_all_the_others():
    futures = on_ranks(5, lambda collective: collective.rank == 3 or collective.gather(0))
    interrupted = [isinstance(future.exception(), Interrupted) for future in futures]
    assert interrupted == [True, True, True, False, True]


def test_another_thread_can_interrupt_a_wait():
    released = threading.Event()

    def work(collective):
        if collective.rank == 1:
            return released.wait(30)
        threading.Timer(0.05, collective.interrupt).start()
        with pytest.raises(Interrupted):
            collective.gather(0)
        return released.set()

    assert [future.result() for future in on_ranks(2, work)] == [None, True]


def test_an_interruption_between_calls_stops_the_next_one_and_not_the_hanging_up():
    def work(collective):
        collective.gather(0)
        collective.interrupt()
        return collective.gather(0) if collective.rank else "left"

    first, second = on_ranks(2, work)
    assert (first.result(), type(second.exception())) == ("left", Interrupted)


def test_ranks_that_make_different_calls_get_an_error_and_no_wrong_sum():
    futures = on_ranks(2, lambda collective: collective.sum(np.ones(collective.rank + 1, np.int64)))
    for future in futures:
        with pytest.raises(tm.ClusterError, match="out of step"):
            future.result()
