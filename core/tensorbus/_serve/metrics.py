"""Prometheus metrics."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

Gauges = Callable[[], Iterable[tuple[str, int, "dict[str, int] | None"]]]
"""Gives each model's name, its requests under way, and its peak bytes by device if it is loaded."""

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics(Collector):
    """The server's counters and gauges, which `/metrics` gives out."""

    content_type = CONTENT_TYPE_LATEST

    def __init__(self, gauges: Gauges) -> None:
        self._gauges = gauges
        self._registry = registry = CollectorRegistry()
        self.requests = Counter(
            "tensorbus_requests", "Inference requests.", ["model", "status"], registry=registry
        )
        self.runs = Counter(
            "tensorbus_runs", "Runs of a model; a batch is one.", ["model"], registry=registry
        )
        self.seconds = Histogram(
            "tensorbus_request_seconds",
            "Time to a successful answer.",
            ["model"],
            buckets=_SECONDS,
            registry=registry,
        )
        registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        ready = GaugeMetricFamily("tensorbus_model_ready", "1 if the model is loaded.", labels=["model"])
        pending = GaugeMetricFamily(
            "tensorbus_requests_under_way", "Accepted, not yet answered.", labels=["model"]
        )
        peak = GaugeMetricFamily("tensorbus_peak_memory_bytes", "On each device.", labels=["model", "device"])
        for name, under_way, memory in self._gauges():
            ready.add_metric([name], memory is not None)
            pending.add_metric([name], under_way)
            for device, nbytes in (memory or {}).items():
                peak.add_metric([name, device], nbytes)
        yield from (ready, pending, peak)

    def text(self) -> bytes:
        return generate_latest(self._registry)
