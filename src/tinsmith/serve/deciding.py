"""Runs deciders for the server, which must neither start slowly nor make a request wait for a compiler."""

import asyncio
import copy
import logging
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from tinsmith.decide import Decider, Decision
from tinsmith.decide.heads import Tasks
from tinsmith.errors import TinsmithError
from tinsmith.formats.buckets import Bucket


def _largest(buckets: Sequence[Bucket]) -> tuple[Bucket, ...]:
    """Those that no other contains. Between them they take every request that any bucket takes."""
    return tuple(x for x in buckets if not any(x != y and tuple(map(max, x, y)) == y for y in buckets))


class Deciding:
    """It starts with the largest buckets, which give the same answers, and takes each other once it is compiled."""

    def __init__(self, deciders: Mapping[str, Decider], workers: int) -> None:
        self.deciders = {name: copy.copy(decider) for name, decider in deciders.items()}
        self._waiting = [(decider, bucket) for decider in self.deciders.values() for bucket in decider.buckets]
        for decider in self.deciders.values():
            decider.buckets = _largest(decider.buckets)
            decider.backbone.warm_up(decider.buckets)
        self._workers, self._closing = ThreadPoolExecutor(workers, "tinsmith-decide"), threading.Event()
        self._compiling = threading.Thread(target=self._compile_the_rest, name="tinsmith-buckets", daemon=True)
        self._compiling.start()

    def _compile_the_rest(self) -> None:
        for decider, bucket in self._waiting:
            if self._closing.is_set():
                return
            try:
                decider.backbone.warm_up([bucket])
            except TinsmithError as error:
                logging.getLogger(__name__).warning("A larger bucket stands in for %s: %s", bucket, error)
            else:
                decider.buckets = tuple(sorted({*decider.buckets, bucket}))

    async def decide(self, name: str, text: str, heads: Tasks | None) -> Decision:
        return await asyncio.wrap_future(self._workers.submit(self.deciders[name].decide, text, heads))

    def close(self) -> None:
        self._closing.set()
        self._workers.shutdown()
        self._compiling.join()
