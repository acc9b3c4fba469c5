"""`tiletune serve` and `tiletune worker`."""

import gc
import os
import signal
import threading
from typing import Any

import click

from tiletune.cli import logs
from tiletune.client.settings import Settings
from tiletune.kernels.errors import Refusal


def serve(host: str, port: int, no_workers: bool, **options: Any) -> None:
    from tiletune.embedded import LocalService

    settings, stop, posts = _settings(options), threading.Event(), []
    if not no_workers:  # an API alone needs no GPU library
        from tiletune.workers.stations import local_posts

        posts = local_posts()
    logs.configure(settings.log_format)
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stop.set())
    with LocalService(settings, host, port, posts) as service:
        gc.freeze()  # a full collection of what the imports made would pause every request
        click.echo(f"Dashboard and API: {service.url}")
        click.echo(f"Data: {service.database_name}")
        click.echo(f"Workers: {', '.join(map(str, posts)) or 'none'}")
        stop.wait()


def work(server: str, pool: str | None, device: int | None, emulator: bool, attached: bool, **options: Any) -> None:
    from tiletune.workers.sandbox import when_parent_exits
    from tiletune.workers.stations import chosen_post
    from tiletune.workers.worker import Worker

    settings, post = _settings(options), chosen_post(pool, device, emulator)
    worker = Worker(server, settings, post)
    logs.configure(settings.log_format, quiet=attached)
    signal.signal(signal.SIGINT, lambda *_: worker.stop())
    signal.signal(signal.SIGTERM, lambda *_: worker.drain())
    if attached:
        when_parent_exits(worker.stop)
    else:
        click.echo(f"Working for {server} on {post}")
    worker.run()
    os._exit(0)  # Celery's thread may be deep in a task, and has nothing left to save


def _settings(options: dict[str, Any]) -> Settings:
    settings = Settings(**{name: value for name, value in options.items() if value})
    if (options["broker"] or "://" in settings.broker) and not settings.broker.startswith(("redis://", "rediss://")):
        raise Refusal("broker", "must be a Redis URL, such as redis://127.0.0.1:6379")
    return settings
