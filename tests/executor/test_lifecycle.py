"""Back-pressure, timeouts, cancellation, closing and forking. No request may be left waiting."""

import asyncio
import itertools
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tinsmith import Executor
from tinsmith.errors import InputError, ModelError
from tinsmith.executor import ExecutorClosed, QueueFull
from tinsmith.executor.queue import WAKING_SECONDS, BatchQueue

NEVER = 3_600_000


def double(feeds):
    return {"y": 2 * feeds["x"]}


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60, check=True).stdout


def test_a_partial_batch_waits_for_max_wait_and_then_runs():
    with Executor(double, max_wait_ms=50) as executor:
        assert executor.run({"x": [4]}, timeout=30)["y"] == 8
    assert executor.stats().total.queue_seconds >= 0.05 - WAKING_SECONDS


def test_a_queue_smaller_than_a_batch_does_not_wait_for_the_clock():
    with Executor(double, queue_size=2, max_wait_ms=NEVER) as executor:
        assert [answer["y"] for answer in executor.map({"x": [x]} for x in range(6))] == [0, 2, 4, 6, 8, 10]


def test_idle_workers_never_wake(monkeypatch):
    looks, due = [], BatchQueue._due
    monkeypatch.setattr(BatchQueue, "_due", lambda queue: looks.append(queue) or due(queue))
    with Executor(double, workers=2) as executor:
        executor.run({"x": [1]})
        until(lambda: len(executor._team.queue._changed._waiters) == 2)
        before = len(looks)
        time.sleep(0.2)
        assert len(looks) == before > 0


def test_a_full_queue_pushes_back(gate):
    with Executor(gate, queue_size=2) as executor, ThreadPoolExecutor(1) as thread:
        gate.occupy(executor)
        futures = [executor.submit({"x": [x]}, timeout=0) for x in (1, 2)]
        for timeout in (0, 0.01):
            with pytest.raises(QueueFull):
                executor.submit({"x": [99]}, timeout)
        patient = thread.submit(executor.submit, {"x": [3]})
        assert not wait([patient], 0.05).done
        assert executor.stats().queued == 2
        assert futures[0].cancel()
        last = patient.result(30)
        assert wait(futures[:1], 0).done
        gate.opened.set()
    assert last.result()["y"] == 6
    assert gate.batches == [[0], [2, 3]]


def test_requests_that_time_out_or_are_cancelled_never_run(gate):
    async def give_up(executor):
        with pytest.raises(TimeoutError):
            await executor.arun({"x": [2]}, timeout=0.01)
        tasks = [asyncio.create_task(executor.arun({"x": [3]})) for _ in range(3)]  # Two of them find the queue full.
        await asyncio.sleep(0.01)
        for task in reversed(tasks):
            task.cancel()
        await asyncio.wait(tasks)

    with Executor(gate, queue_size=1) as executor:
        running = gate.occupy(executor)
        with pytest.raises(TimeoutError):
            executor.run({"x": [1]}, timeout=0.01)
        asyncio.run(give_up(executor))
        assert executor.stats().queued == 0
        assert not running.cancel()
        gate.opened.set()
    assert gate.batches == [[0]]


def test_threads_that_give_up_during_a_run_do_not_strand_the_others(gate):
    with Executor(gate, max_batch=12, max_wait_ms=NEVER) as executor, ThreadPoolExecutor(12) as threads:
        hasty = [threads.submit(executor.run, {"x": [0]}, 1) for _ in range(6)]
        until(lambda: executor.stats().queued == 6)
        patient = [threads.submit(executor.run, {"x": [x]}) for x in range(6)]
        assert all(isinstance(future.exception(), TimeoutError) for future in hasty)
        gate.opened.set()
        assert [future.result(30)["y"] for future in patient] == [0, 2, 4, 6, 8, 10]


def test_a_loop_that_has_closed_does_not_harm_the_worker(gate):
    async def hang_up(executor):
        task = asyncio.create_task(executor.arun({"x": [1]}))
        await asyncio.to_thread(gate.entered.wait)
        assert not task.done()

    with Executor(gate) as executor:
        asyncio.run(hang_up(executor))
        gate.opened.set()
        assert executor.run({"x": [2]}, timeout=30)["y"] == 4


@pytest.mark.parametrize(
    ("raised", "seen"), [(KeyError, KeyError), (SystemExit, ModelError), (StopIteration, ModelError)]
)
def test_a_model_that_raises_fails_its_request_and_carries_on(raised, seen):
    def model(feeds):
        if (feeds["x"] < 0).any():
            raise raised
        return double(feeds)

    with Executor(model) as executor:
        assert isinstance(executor.submit({"x": [-1]}).exception(), seen)
        with pytest.raises(seen):
            asyncio.run(executor.arun({"x": [-1]}))
        with pytest.raises(seen):
            list(executor.map([{"x": [-1]}]))
        assert executor.run({"x": [1]})["y"] == 2


@pytest.mark.parametrize("callback", [lambda executor: sys.exit(), Executor.close])
def test_a_callback_cannot_strand_later_requests(gate, callback):
    with Executor(gate) as executor:
        gate.occupy(executor).add_done_callback(lambda _: callback(executor))
        later = executor.submit({"x": [1]})
        gate.opened.set()
        assert later.result(30)["y"] == 2


def test_map_reads_little_ahead_and_raises_in_order():
    numbers = itertools.count()
    with Executor(double, max_batch=4, workers=2) as executor:
        answers = executor.map({"x": [x]} for x in numbers)
        assert [answer["y"] for answer in itertools.islice(answers, 50)] == list(range(0, 100, 2))
        assert next(numbers) <= 50 + 3 * 4
        answers = executor.map([{"x": [1]}, {"x": [2]}, "wrong", {"x": [3]}])
        assert [next(answers)["y"], next(answers)["y"]] == [2, 4]
        with pytest.raises(InputError):
            next(answers)


def test_a_map_that_is_left_drops_what_it_read_ahead(gate):
    gate.opened.set()
    with Executor(gate, max_batch=2, max_wait_ms=NEVER) as executor:
        answers = executor.map({"x": x} for x in ([1], [[2]], [3]))  # The second has no partner, so it stays queued.
        next(answers)
        answers.close()
    assert gate.batches == [[1, 3]]


def test_a_close_under_load_answers_all_that_it_accepted():
    def produce(number):
        send = executor.run if number % 2 else lambda feeds: executor.submit(feeds).result()
        for count in itertools.count():
            try:
                assert send({"x": [number]})["y"] == 2 * number
            except ExecutorClosed:
                return count

    with ThreadPoolExecutor(64) as threads:
        with Executor(double, max_batch=8, queue_size=16, workers=2) as executor:
            counts = threads.map(produce, range(64))
            until(lambda: executor.stats().total.requests > 2000)
        assert sum(counts) == executor.stats().total.requests


def test_a_dropped_executor_answers_and_then_ends_its_threads():
    before = set(threading.enumerate())
    assert Executor(double, max_wait_ms=NEVER, workers=3).submit({"x": [1]}).result(30)["y"] == 2
    until(lambda: set(threading.enumerate()) <= before)


def test_exit_drains_an_executor_that_was_never_closed():
    script = """
import time, tinsmith
executor = tinsmith.Executor(lambda feeds: time.sleep(0.1) or feeds, max_wait_ms=3_600_000)
executor.submit({"x": [7]}).add_done_callback(lambda future: print(future.result()["x"]))
"""
    assert python(script) == "[7]\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_fails_the_childs_copies_and_leaves_both_working():
    script = """
import os, threading, tinsmith
entered, opened, parent = threading.Event(), threading.Event(), os.getpid()
def model(feeds):
    if os.getpid() == parent:
        entered.set(), opened.wait()
    return feeds
executor = tinsmith.Executor(model)
running = executor.submit({"x": [1]})
entered.wait()
futures = [running, executor.submit({"x": [2]})]
running.add_done_callback(lambda _: print("callback", flush=True))
if os.fork() == 0:
    print(*(type(future.exception(9)).__name__ for future in futures), executor.run({"x": [3]}, 9)["x"])
else:
    os.wait(), opened.set(), executor.close()
    print(*(future.result(9)["x"] for future in futures))
"""
    assert python(script) == "ExecutorClosed ExecutorClosed [3]\ncallback\n[1] [2]\n"
