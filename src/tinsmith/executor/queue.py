"""The bounded queue between callers and workers, which decides when a batch is due."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from tinsmith.executor.batching import Layout
from tinsmith.executor.errors import ExecutorClosed
from tinsmith.executor.requests import Request

WAKING_SECONDS = 0.0006  # To wake a worker and then the caller. It comes out of the wait, so that the wait is a bound.


@dataclass
class Lane:
    """Requests that may share a batch, oldest first."""

    requests: deque[Request] = field(default_factory=deque)
    rows: int = 0


class BatchQueue:
    """Holds `capacity` requests. Those that find it full stand in line outside, and enter in order as room is made.

    So a caller that waits for its answer anyway sleeps once, not once for room and again for the answer.
    """

    def __init__(self, capacity: int, max_batch: int, max_wait: float) -> None:
        self.capacity, self._max_batch, self._max_wait = capacity, max_batch, max(0.0, max_wait - WAKING_SECONDS)
        self.size, self.closed = 0, False
        self._lanes: dict[Layout, Lane] = {}
        self._outside: deque[Request] = deque()
        self._lock = threading.RLock()  # The garbage collector may close the queue from any line of any thread.
        self._changed = threading.Condition(self._lock)

    def __iter__(self) -> Iterator[Request]:
        for lane in self._lanes.values():
            yield from lane.requests
        yield from self._outside

    def put(self, request: Request) -> bool:
        """Whether it got in at once. Never blocks."""
        with self._lock:
            if self.closed:
                raise ExecutorClosed("The executor is closed.")
            if self.size < self.capacity:
                self._admit(request)
                return True
            self._outside.append(request)
            return False

    def wait_for_room(self, request: Request, timeout: float | None) -> bool:
        """For a request that `put` left outside. If it is still outside in the end, it leaves the line."""
        with self._lock:
            if request.queued:
                return True
            request.admitted = admitted = threading.Event()
        try:
            admitted.wait(timeout)
        finally:
            with self._lock:
                if not (entered := request.queued):
                    self._outside.remove(request)
        return entered

    def _admit(self, request: Request) -> None:
        layout, count, _ = request.rows
        if (lane := self._lanes.get(layout)) is None:
            lane = self._lanes[layout] = Lane()
        before = lane.rows
        lane.requests.append(request)
        lane.rows += count
        self.size += 1
        request.queued = True
        if before == 0 or before < self._max_batch <= lane.rows or self.size == self.capacity:
            self._changed.notify()

    def _fill(self) -> None:
        while self._outside and self.size < self.capacity:
            self._admit(request := self._outside[0])
            self._outside.popleft()
            if request.admitted:
                request.admitted.set()

    def withdraw(self, request: Request) -> bool:
        """False if a worker has taken it already."""
        with self._lock:
            layout, count, _ = request.rows
            if not request.queued:
                if found := request in self._outside:
                    self._outside.remove(request)
                return found
            lane = self._lanes.get(layout)
            if lane is None or request not in lane.requests:
                return False
            lane.requests.remove(request)
            self._leave(layout, 1, count)
            return True

    def _leave(self, layout: Layout, requests: int, rows: int) -> None:
        self.size -= requests
        self._lanes[layout].rows -= rows
        if not self._lanes[layout].requests:
            del self._lanes[layout]
        self._fill()

    def take(self, batch: list[Request]) -> bool:
        """Sleep until a batch is due, and move it to `batch`. False once the queue is closed and empty."""
        with self._lock:
            while (layout := self._due()) is None:
                if self.closed:
                    return False
                self._changed.wait(self._oldest()[1] - time.perf_counter() if self._lanes else None)
            requests, rows = self._lanes[layout].requests, 0
            while requests and rows + requests[0].rows[1] <= self._max_batch:
                batch.append(requests[0])  # Before it is popped, so that a fork always finds it somewhere.
                rows += requests.popleft().rows[1]
            self._leave(layout, len(batch), rows)
            if self._lanes:
                self._changed.notify()  # Another worker now watches the clock.
            return True

    def _oldest(self) -> tuple[Layout, float]:
        """The lane that has waited longest, and the time at which it is due."""
        layout = min(self._lanes, key=lambda layout: self._lanes[layout].requests[0].arrived)
        return layout, self._lanes[layout].requests[0].arrived + self._max_wait

    def _due(self) -> Layout | None:
        """An overdue lane goes before a full one, or a busy lane would starve a quiet one."""
        if not self._lanes:
            return None
        oldest, deadline = self._oldest()
        if self.closed or self.size == self.capacity or deadline <= time.perf_counter():
            return oldest
        return next((layout for layout, lane in self._lanes.items() if lane.rows >= self._max_batch), None)

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self._changed.notify_all()
