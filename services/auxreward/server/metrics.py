"""What `/metrics` reports to Prometheus."""

from collections.abc import Iterable
from typing import Final

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from auxreward.catalog import ModelInfo

_SECONDS: Final = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_STACKS: Final = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("auxreward_requests", "Requests answered", ["route", "status"], registry=registry)
        self._latency = Histogram(
            "auxreward_request_seconds", "From headers to reply", ["route"], buckets=_SECONDS, registry=registry
        )
        batches = Histogram("auxreward_batch_size", "Stacks in each run of a model", buckets=_STACKS, registry=registry)
        self.record_batch = batches.observe
        self._queued = Gauge("auxreward_queue_depth", "Stacks that await inference", registry=registry)
        self._loaded = Gauge("auxreward_loaded_versions", "Versions in memory", registry=registry)
        self._live = Gauge("auxreward_live_version", "The version that is live", ["model"], registry=registry)
        # `labels` validates and locks on each call, which costs more than the observation itself.
        self._series: dict[tuple[str, int], tuple[Counter, Histogram]] = {}

    def record_request(self, route: str, status: int, seconds: float) -> None:
        if (series := self._series.get((route, status))) is None:
            series = self._series[route, status] = self._requests.labels(route, status), self._latency.labels(route)
        series[0].inc()
        series[1].observe(seconds)

    def render(self, queued: int, loaded: int, models: Iterable[ModelInfo]) -> bytes:
        self._queued.set(queued)
        self._loaded.set(loaded)
        self._live.clear()
        for model in models:
            self._live.labels(model.name).set(model.select().version)
        return generate_latest(self._registry)
