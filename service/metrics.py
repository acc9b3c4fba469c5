"""Prometheus metrics. Those read from the database are the whole service's; the others are this process's."""

import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tiletune.client.errors import Unreachable
from tiletune.client.wire import State, Worker
from tiletune.service import backlog, fleet, lookup
from tiletune.service.context import Service
from tiletune.service.tables import jobs, kernels

_BUCKETS_S = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5
_METHODS = frozenset({"GET", "POST", "PUT", "DELETE"})
_DISPATCH = {
    "expired_leases": "Leases taken back from workers that had gone silent.",
    "wake_ups": "Messages sent to the broker.",
    "dispatch_failures": "Rounds in which the broker or the database could not be used.",
}


def registry_for(service: Service) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Fleet(service))
    ProcessCollector(registry=registry)
    return registry


class Timed:
    """Counts requests by route and status, and times them to the start of the reply."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        labels = "method", "route", "status"
        self._seconds = Histogram(
            "tiletune_request_seconds", "Time to answer.", labels, buckets=_BUCKETS_S, registry=registry
        )
        self._series: dict[tuple[str, str, int], Histogram] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                # Only patterns and known methods become labels, so that no request can add a series.
                route = lookup.PATH if scope["path"] == lookup.PATH else getattr(scope.get("route"), "path", "other")
                key = scope["method"] if scope["method"] in _METHODS else "other", route, message["status"]
                if key not in self._series:
                    self._series[key] = self._seconds.labels(*key)
                self._series[key].observe(time.perf_counter() - started)
            await send(message)

        await self._app(scope, receive, timed)


class _Fleet(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        for name, meaning in _DISPATCH.items():
            yield CounterMetricFamily(f"tiletune_{name}", meaning, self._service.dispatcher.counts[name])
        try:
            stored = list(self._stored())
        except Unreachable:
            stored = []
        yield GaugeMetricFamily("tiletune_database_up", "Whether the database answered.", bool(stored))
        yield from stored

    def _stored(self) -> Iterator[Metric]:
        tasks = GaugeMetricFamily("tiletune_tasks", "Unfinished problems.", labels=["pool", "target", "state"])
        workers = GaugeMetricFamily("tiletune_workers", "Registered workers.", labels=["pool", "target", "state"])
        all_jobs = GaugeMetricFamily("tiletune_jobs", "Jobs.", labels=["state"])
        with self._service.database.reading() as connection:
            for queue in backlog.queues(connection):
                tasks.add_metric([queue.pool, queue.target, State.QUEUED], queue.queued)
                tasks.add_metric([queue.pool, queue.target, State.RUNNING], queue.running)
            for labels, count in Counter(map(_labels, fleet.describe(connection))).items():
                workers.add_metric(labels, count)
            for state, count in connection.execute(select(jobs.c.state, func.count()).group_by(jobs.c.state)):
                all_jobs.add_metric([state], count)
            stored = connection.scalar(select(func.max(kernels.c.id))) or 0
        yield from (tasks, workers, all_jobs, GaugeMetricFamily("tiletune_kernels", "Kernels ever stored.", stored))


def _labels(worker: Worker) -> tuple[str, str, str]:
    state = "silent" if not worker.live else "draining" if worker.draining else "busy" if worker.busy else "idle"
    return worker.pool, worker.device.name if worker.device else "emulator", state
