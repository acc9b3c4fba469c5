"""`tiletune serve` and `tiletune worker`."""

import logging
import os
import signal
import threading
from collections.abc import Callable

import click

from tiletune.client.settings import Settings
from tiletune.kernels.errors import Refusal
from tiletune.kernels.targets import Pool
from tiletune.workers.on_device import Station
from tiletune.workers.stations import local_stations


def serve(host: str, port: int, broker: str | None, no_workers: bool) -> None:
    from tiletune.embedded import LocalService

    settings, stop = _settings(broker), threading.Event()
    stations: list[Station | None] = [] if no_workers else [*local_stations()] or [None]
    _on_signals(stop.set)
    with LocalService(settings, host, port, stations) as service:
        click.echo(f"Dashboard and API: {service.url}")
        click.echo(f"Data: {settings.home}")
        click.echo(f"Workers: {', '.join(map(_name, stations)) or 'none'}")
        stop.wait()


def work(server: str, broker: str | None, pool: str | None, device: int | None, emulator: bool, attached: bool) -> None:
    from tiletune.workers.sandbox import when_parent_exits
    from tiletune.workers.worker import Worker

    if pool and pool.lower() != Pool.CUDA:
        raise Refusal("pool", f"there are no {pool} workers. The pools are: {Pool.CUDA}")
    stations = [] if emulator else local_stations()
    if device is not None and device >= len(stations):
        found = ", ".join(f"{station.ordinal} ({station.target.name})" for station in stations) or "none"
        raise Refusal("device", f"there is no GPU {device}. This machine has: {found}")
    station = stations[device or 0] if stations else None
    worker = Worker(server, _settings(broker), station)
    logging.basicConfig(format="%(asctime)s %(message)s")
    _on_signals(worker.stop)
    if attached:
        when_parent_exits(worker.stop)
    else:
        logging.getLogger("tiletune").setLevel(logging.INFO)
        click.echo(f"Working for {server} on {_name(station)}")
    worker.run()
    os._exit(0)  # Celery's thread may be deep in a task, and has nothing left to save


def _settings(broker: str | None) -> Settings:
    if broker and not broker.startswith(("redis://", "rediss://")):
        raise Refusal("broker", "must be a Redis URL, such as redis://127.0.0.1:6379")
    return Settings(broker=broker) if broker else Settings()


def _name(station: Station | None) -> str:
    return f"GPU {station.ordinal} ({station.target.name})" if station else "the emulator"


def _on_signals(action: Callable[[], None]) -> None:
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: action())
