"""What an executor has done so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class WorkerStats:
    """Totals for one worker. An evaluation is one row that was answered."""

    requests: int = 0
    failures: int = 0
    evaluations: int = 0
    queue_seconds: float = 0.0  # Summed over requests: from arrival to the start of the batch.
    compute_seconds: float = 0.0  # Summed over batches: joining the rows, the model, and splitting its outputs.
    batch_sizes: Mapping[int, int] = field(default_factory=dict)  # How many batches had each number of rows.

    @property
    def evaluations_per_second(self) -> float:
        """While it was computing."""
        return self.evaluations / self.compute_seconds if self.compute_seconds else 0.0


@dataclass(frozen=True)
class Stats:
    """Totals since warm-up, which ended `seconds` ago. `queued` is the number of requests in the queue now."""

    seconds: float
    queued: int
    workers: tuple[WorkerStats, ...]

    @property
    def total(self) -> WorkerStats:
        """The sum over the workers."""
        return sum_of(*self.workers)


def sum_of(*parts: WorkerStats) -> WorkerStats:
    sizes = dict(parts[0].batch_sizes)
    for part in parts[1:]:
        for size, batches in part.batch_sizes.items():
            sizes[size] = sizes.get(size, 0) + batches
    return WorkerStats(
        sum(part.requests for part in parts),
        sum(part.failures for part in parts),
        sum(part.evaluations for part in parts),
        sum(part.queue_seconds for part in parts),
        sum(part.compute_seconds for part in parts),
        sizes,
    )
