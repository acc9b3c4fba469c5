"""`tiletune tune`."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import click

from tiletune.cli import display
from tiletune.client.api import Client
from tiletune.client.settings import Settings
from tiletune.client.wire import Job, JobRequest, State
from tiletune.kernels.errors import Refusal
from tiletune.kernels.problem import Problem


def tune(shapes: Sequence[str], server: str | None, as_json: bool, **options: Any) -> bool:
    """Returns whether the job succeeded."""
    given = {name: options.pop(name) for name in Problem.model_fields if name in options}
    fields = {"dtype": "f16"} | {name: value for name, value in given.items() if value is not None}
    request = JobRequest(problems=[Problem(**_sizes(shape), **fields) for shape in shapes], **options)
    with contextlib.ExitStack() as exits:
        if not server:
            from tiletune.embedded import service_for

            url, target = exits.enter_context(service_for(request, Settings()))
            request = request.model_copy(update={"target": target.name})
        client = exits.enter_context(Client(server or url))
        job = _follow(client, client.submit(*request.problems, **request.model_dump(exclude={"problems"})))
        if as_json:
            click.echo(job.model_dump_json(indent=2))
        else:
            display.results(job, server)
    for task in job.tasks:
        if task.message:
            click.echo(f"tiletune: {task.problem}: {task.message}", err=True)
    return job.state == State.SUCCEEDED


def _sizes(shape: str) -> dict[str, Any]:
    if re.match(r"-\D", shape):
        raise click.NoSuchOption(shape, ctx=click.get_current_context())
    sizes = re.split("[x*,\N{MULTIPLICATION SIGN}]", shape.lower())
    if len(sizes) != len("mnk"):
        raise Refusal("shape", f"{shape!r} is not MxNxK, such as 4096x4096x4096")
    return dict(zip("mnk", sizes, strict=True))


def _follow(client: Client, job: Job) -> Job:
    with display.live_progress(job) as show:
        try:
            for job in client.watch(job.id):  # noqa: B020
                show(job)
        except KeyboardInterrupt:
            click.echo("Stopping, and keeping the best so far. Press Ctrl-C again to leave at once.", err=True)
            job = client.wait(client.cancel(job.id).id)
    return job
