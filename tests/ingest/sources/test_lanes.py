"""The parallel stream: its order, its errors, its memory, and that its threads do overlap."""

import random
import threading
import time

import pytest

from treemill.device import CPU, thread_limit
from treemill.errors import hearing_warnings, warn
from treemill.ingest.sources.lanes import budget_for, in_order


def same(value):
    return value


def weightless(value):
    return 0


def dawdling(items, seed):
    pauses = random.Random(seed)
    for item in items:
        time.sleep(pauses.random() ** 8 / 300)
        yield item


@pytest.mark.parametrize("seed", range(12))
def test_results_keep_their_order_whatever_the_timing_and_the_budget(seed):
    rng = random.Random(seed)
    threads, most_open = rng.choice([1, 2, 5, 16]), rng.choice([1, 2, 16])
    lanes = [[(lane, n) for n in range(rng.choice([0, 1, 2, 30]))] for lane in range(25)]
    size = budget_for(threads) // rng.choice([1, 3, 1000])

    def work(item):
        time.sleep(random.random() ** 8 / 300)
        return item

    readers = [dawdling(lane, number) for number, lane in enumerate(lanes)]
    results = in_order(readers, work, lambda _: size, threads, most_open)
    assert list(results) == [item for lane in lanes for item in lane]


@pytest.mark.parametrize("lanes", [1, 4])
def test_work_overlaps_within_a_reader_and_across_readers(lanes):
    everyone = threading.Barrier(4, timeout=30)
    readers = [iter(range(4 // lanes)) for _ in range(lanes)]
    assert sorted(in_order(readers, lambda _: everyone.wait(), weightless, 4, 4)) == [0, 1, 2, 3]


@pytest.mark.parametrize("where", ["reading", "work"])
def test_the_first_error_in_the_rows_order_is_the_one_raised(where):
    later_failed = threading.Event()

    def check(number):
        if number == 1:
            assert later_failed.wait(30)
        if number:
            later_failed.set()
            raise KeyError(number)
        return number

    def reader(number):
        yield check(number) if where == "reading" else number

    results = in_order(map(reader, range(3)), check if where == "work" else same, weightless, 3, 3)
    assert next(results) == 0
    with pytest.raises(KeyError, match="1"):
        next(results)


@pytest.mark.parametrize("length", [1, 100])
def test_threads_run_ahead_only_as_far_as_the_budget(length):
    made, threads = [], 4
    readers = [iter(range(length)) for _ in range(400 // length)]
    results = in_order(readers, made.append, lambda _: budget_for(threads) // 10, threads, threads)
    for taken, _ in enumerate(results, 1):
        time.sleep(0.001)
        assert len(made) - taken <= 10 + threads + 2
    assert len(made) == 400


def test_no_more_readers_are_open_than_allowed():
    opened, most = set(), []

    def reader(number):
        opened.add(number)
        most.append(len(opened))
        yield from dawdling(range(5), number)
        opened.remove(number)

    assert len(list(in_order(map(reader, range(30)), same, weightless, 8, 3))) == 150
    assert max(most) == 3


def test_a_stream_that_is_given_up_stops_its_threads():
    def endless():
        while True:
            yield 0

    before = threading.active_count()
    results = in_order([endless(), endless()], same, lambda _: 1 << 20, 4, 4)
    assert next(results) == 0
    results.close()
    assert threading.active_count() == before


def test_helpers_warn_the_callers_listener_and_start_no_threads_of_their_own():
    def work(number):
        warn(f"row {number}")
        return thread_limit()

    heard = []
    with pytest.warns(match="row"), hearing_warnings(heard.append), CPU.active(4):
        assert list(in_order([iter(range(3))], work, weightless, 4, 1)) == [1, 1, 1]
    assert sorted(heard) == ["row 0", "row 1", "row 2"]
