"""The collective over Dask's comms, with a thread for each rank."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import treemill as tm
from treemill.pipelines.cluster import gpu_collective
from treemill.pipelines.cluster.gpu_collective import GpuCollective
from treemill.pipelines.cluster.host_collective import HostCollective, Interrupted
from treemill.pipelines.cluster.pulse import pulsing
from treemill.pipelines.cluster.worker import share_of_cores


def on_ranks(size, work, kind=HostCollective):
    """Call `work(collective)` on each rank; return the futures."""
    addresses, listening = [None] * size, threading.Barrier(size)

    def run(rank):
        with closing(kind(rank, size)) as collective:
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


def watched_ranks(work, timeout):
    """Run `work` on two ranks under a pulse; return each rank's result or interruption."""
    lines, linked, done = {}, threading.Barrier(4, timeout=30), threading.Event()

    def lend(line):
        lines[line.rank] = line
        linked.wait(), done.wait()

    def run(collective):
        linked.wait()
        try:
            with pulsing(collective, lines[collective.rank], timeout):
                return work(collective, lines[collective.rank])
        except Interrupted as interruption:
            return str(interruption)

    lender = threading.Thread(target=on_ranks, args=(2, lend))
    lender.start()
    try:
        return [future.result() for future in on_ranks(2, run, GpuCollective)]
    finally:
        done.set(), lender.join()


def test_a_slow_worker_is_waited_for_beyond_the_timeout():
    def work(collective, line):
        time.sleep(2.5 * collective.rank)
        return collective.gather(collective.rank)

    assert watched_ranks(work, timeout=1) == [[0, 1], [0, 1]]


class FakeNccl(SimpleNamespace):
    """Stands in for NCCL and for a card on which a start or a sum never ends, or fails."""

    NcclError, NCCL_INT64, NCCL_SUM, done, ptr = RuntimeError, 0, 0, False, 0

    def get_unique_id(self):
        return b""

    def NcclCommunicator(self, size, meeting, rank):
        if self.fault == "start":
            self.late.wait()
        return self

    def allReduce(self, *arguments):
        self.summing.add(threading.get_ident())

    def check_async_error(self):
        if self.fault == "error":
            raise RuntimeError("a remote process exited")

    def abort(self):
        self.aborting.add(threading.get_ident())


class FakeCard(nullcontext):
    pci_bus_id = property(lambda self: f"bus {threading.get_ident()}")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("start", "within 1 seconds"), ("silence", "within 1 seconds"), ("error", "remote process")],
)
def test_a_wait_within_nccl_ends_and_only_the_summing_thread_aborts(monkeypatch, fault, reason):
    nccl = FakeNccl(fault=fault, late=threading.Event(), summing=set(), aborting=set())
    cuda = SimpleNamespace(Device=FakeCard, get_current_stream=lambda: nccl)
    monkeypatch.setattr(gpu_collective, "load_nccl", lambda: nccl)
    monkeypatch.setattr(gpu_collective, "cupy", lambda: SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(gpu_collective, "device_of", lambda array: gpu_collective.CUDA)
    monkeypatch.setenv("NCCL_RUNTIME_CONNECT", "0")

    def work(collective, line):
        collective.start_nccl()
        collective.sum(np.zeros(1, np.int64))

    reasons = watched_ranks(work, timeout=1)
    assert all(reasons) and any(reason in own for own in reasons)
    assert nccl.aborting == nccl.summing and len(nccl.summing) == 2 * (fault != "start")
    nccl.late.set()
    assert not any(turn.locked() for turn in gpu_collective._turns.values())


def test_runs_that_overlap_take_turns_on_all_their_cards():
    turns, inside, most = [threading.Lock() for _ in range(3)], set(), []

    def run(number):
        def work(collective):
            collective.take_turn(turns[(collective.rank + number) % 3])
            inside.add(number)
            time.sleep(0.05)
            most.append(len(inside))
            collective.gather(None)
            inside.discard(number)

        return [future.result() for future in on_ranks(3, work, GpuCollective)]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(4)))
    assert most == [1] * 12


def test_workers_on_one_machine_share_its_cores(monkeypatch):
    monkeypatch.setattr("treemill.pipelines.cluster.worker.usable_cores", lambda: 64)
    assert [future.result() for future in on_ranks(4, share_of_cores)] == [16] * 4
