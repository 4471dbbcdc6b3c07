"""What Prometheus reads at /metrics."""

from collections.abc import Iterator, Mapping
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tinsmith.executor import Executor

BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Metrics(Collector):
    """Labels are only ever served models and statuses, so clients cannot make the page grow."""

    def __init__(self, executors: Mapping[str, Executor]) -> None:
        self._executors = executors
        self.registry = registry = CollectorRegistry()
        requests = Counter("tinsmith_requests", "Inference requests.", ("model", "status"), registry=registry)
        seconds = Histogram(
            "tinsmith_request_seconds", "Time to answer with 200.", ("model",), registry=registry, buckets=BUCKETS
        )
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        ProcessCollector(registry=registry)
        registry.register(self)

    def record(self, model: str, status: int, seconds: float) -> None:
        self._requests(model, status).inc()
        if status == 200:
            self._seconds(model).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        queued = GaugeMetricFamily("tinsmith_queued_requests", "Requests that wait for a batch.", labels=["model"])
        totals = [
            CounterMetricFamily(f"tinsmith_{name}", meaning, labels=["model"])
            for name, meaning in (
                ("evaluations", "Rows answered."),
                ("batches", "Batches run."),
                ("queue_seconds", "Time in the queue, summed over requests."),
                ("compute_seconds", "Time in the model, summed over batches."),
            )
        ]
        for model, executor in self._executors.items():
            stats = executor.stats()
            total = stats.total
            queued.add_metric([model], stats.queued)
            values = total.evaluations, sum(total.batch_sizes.values()), total.queue_seconds, total.compute_seconds
            for family, value in zip(totals, values, strict=True):
                family.add_metric([model], value)
        yield queued
        yield from totals
