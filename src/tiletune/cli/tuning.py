"""`tiletune tune`."""

import contextlib
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import click

from tiletune.cli import display
from tiletune.cli.problems import take_entries
from tiletune.client.api import Client
from tiletune.client.settings import Settings
from tiletune.client.wire import Job, JobRequest, State
from tiletune.client.workload import Entry
from tiletune.kernels.errors import Refusal


def tune(server: str | None, as_json: bool, **options: Any) -> bool:
    """Returns whether the job succeeded."""
    started, problems = time.monotonic(), take_entries(options)
    request = JobRequest(problems=problems, **options)
    with contextlib.ExitStack() as exits:
        with _naming(problems):
            if not server:
                from tiletune.embedded import service_for

                url, target = exits.enter_context(service_for(request, Settings()))
                budget_s = request.budget_s  # it pays for starting the service too
                budget_s = budget_s and max(budget_s - (time.monotonic() - started), budget_s / 2)
                request = request.model_copy(update={"target": target.name, "budget_s": budget_s})
            client = exits.enter_context(Client(server or url, server and Settings().token_for(server)))
            job = client.submit(*request.problems, **request.model_dump(exclude={"problems"}))
        job = _follow(client, job)
        if as_json:
            click.echo(job.model_dump_json(indent=2))
        else:
            display.results(job, server)
    display.messages(job)
    return job.state == State.SUCCEEDED


@contextlib.contextmanager
def _naming(problems: Sequence[Entry]) -> Iterator[None]:
    """A refusal gives a problem's index, which means nothing to someone who named a file."""
    try:
        yield
    except Refusal as error:
        if match := re.fullmatch(r"problems\.(\d+)\.(\w+)", error.field):
            raise Refusal(f"{problems[int(match[1])]}: {match[2]}", error.reason) from None
        raise


def _follow(client: Client, job: Job) -> Job:
    with display.live_progress(job) as show:
        try:
            for job in client.watch(job.id):  # noqa: B020
                show(job)
        except KeyboardInterrupt:
            click.echo("Stopping, and keeping the best so far. Press Ctrl-C again to leave at once.", err=True)
            job = client.wait(client.cancel(job.id).id)
    return job
