"""`tiletune serve` and `tiletune worker`."""

import logging
import os
import signal
import threading
from collections.abc import Callable

import click

from tiletune.client.settings import Settings
from tiletune.kernels.errors import Refusal
from tiletune.workers.stations import chosen_post, local_posts


def serve(host: str, port: int, broker: str | None, no_workers: bool) -> None:
    from tiletune.embedded import LocalService

    settings, stop = _settings(broker), threading.Event()
    posts = [] if no_workers else local_posts()
    _on_signals(stop.set)
    with LocalService(settings, host, port, posts) as service:
        click.echo(f"Dashboard and API: {service.url}")
        click.echo(f"Data: {settings.home}")
        click.echo(f"Workers: {', '.join(map(str, posts)) or 'none'}")
        stop.wait()


def work(server: str, broker: str | None, pool: str | None, device: int | None, emulator: bool, attached: bool) -> None:
    from tiletune.workers.sandbox import when_parent_exits
    from tiletune.workers.worker import Worker

    post = chosen_post(pool, device, emulator)
    worker = Worker(server, _settings(broker), post)
    logging.basicConfig(format="%(asctime)s %(message)s")
    _on_signals(worker.stop)
    if attached:
        when_parent_exits(worker.stop)
    else:
        logging.getLogger("tiletune").setLevel(logging.INFO)
        click.echo(f"Working for {server} on {post}")
    worker.run()
    os._exit(0)  # Celery's thread may be deep in a task, and has nothing left to save


def _settings(broker: str | None) -> Settings:
    if broker and not broker.startswith(("redis://", "rediss://")):
        raise Refusal("broker", "must be a Redis URL, such as redis://127.0.0.1:6379")
    return Settings(broker=broker) if broker else Settings()


def _on_signals(action: Callable[[], None]) -> None:
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: action())
