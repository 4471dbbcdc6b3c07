"""Sends distinct requests to one executor from threads, tasks, Futures and `map` at once, and checks every answer.

One request in a thousand has an index out of range, and must fail alone. The command fails if an answer is wrong,
missing or repeated, or if memory grows after the first fifth of the run.
"""

import argparse
import asyncio
import itertools
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx

import tinsmith
from tinsmith.errors import InputError

THREADS, TASKS, SUBMITTERS, BURST = 64, 256, 4, 200
BAD_EVERY = 1000
ALLOWED_GROWTH_MB = 8
TABLE = range(100, 107)
NETWORK = """
<ir_version: 8, opset_import: ["" : 17]>
soak (int64[rows] number, int64[rows] index) => (int64[rows] echo)
<int64 three = {3}, int64[7] table = {100, 101, 102, 103, 104, 105, 106}> {
    triple = Mul(number, three)
    entry = Gather(table, index)
    echo = Add(triple, entry)
}
"""


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


class Soak:
    def __init__(self, executor: tinsmith.Executor, count: int) -> None:
        self.executor, self.count = executor, count
        self.numbers = iter(range(count))  # Shared by all the senders.
        self.right_answers = np.full(count, 0, np.uint8)
        self.early_mb = 0.0

    def feeds(self, number: int, may_be_bad: bool = True) -> dict[str, np.ndarray]:
        if number == self.count // 5:
            self.early_mb = peak_mb()
        index = 99 if may_be_bad and number % BAD_EVERY == 0 else number % len(TABLE)
        return {"number": np.array([number]), "index": np.array([index])}

    def check(self, number: int, outcome: object, may_be_bad: bool = True) -> None:
        if may_be_bad and number % BAD_EVERY == 0:
            right = isinstance(outcome, InputError)
        else:
            right = isinstance(outcome, dict) and outcome["echo"].tolist() == [3 * number + TABLE[number % len(TABLE)]]
        self.right_answers[number] += right

    def by_run(self) -> None:
        for number in self.numbers:
            try:
                self.check(number, self.executor.run(self.feeds(number)))
            except InputError as error:
                self.check(number, error)

    def by_submit(self) -> None:
        while burst := {n: self.executor.submit(self.feeds(n)) for n in itertools.islice(self.numbers, BURST)}:
            for number, future in burst.items():
                self.check(number, future.exception() or future.result())

    def by_map(self) -> None:
        """An error would end the stream, so these requests are all sound."""
        sent, expected = itertools.tee(self.numbers)
        for answer, number in zip(self.executor.map(self.feeds(n, False) for n in sent), expected, strict=True):
            self.check(number, answer, False)

    def by_arun(self) -> None:
        async def task() -> None:
            for number in self.numbers:
                try:
                    self.check(number, await self.executor.arun(self.feeds(number)))
                except InputError as error:
                    self.check(number, error)

        async def tasks() -> None:
            await asyncio.gather(*(task() for _ in range(TASKS)))

        asyncio.run(tasks())


def soak(count: int) -> dict[str, float]:
    model = tinsmith.compile(onnx.parser.parse_model(NETWORK))
    start = time.perf_counter()
    with tinsmith.Executor(model, workers=2) as executor:
        run = Soak(executor, count)
        senders = [run.by_arun, run.by_map, *[run.by_submit] * SUBMITTERS, *[run.by_run] * THREADS]
        with ThreadPoolExecutor(len(senders)) as threads:
            for sender in [threads.submit(sender) for sender in senders]:
                sender.result()
    total = executor.stats().total
    return {
        "answered_right_once": int((run.right_answers == 1).sum()),
        "requests_run": total.requests,
        "failed_alone": total.failures,
        "mean_batch": round(total.requests / sum(total.batch_sizes.values())),
        "seconds": round(time.perf_counter() - start, 1),
        "peak_mb": round(peak_mb(), 1),
        "growth_mb": round(peak_mb() - run.early_mb, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    count = parser.parse_args().requests
    print(result := soak(count))
    if not count == result["answered_right_once"] == result["requests_run"] or result["growth_mb"] > ALLOWED_GROWTH_MB:
        raise SystemExit("The soak failed.")


if __name__ == "__main__":
    main()
