"""`tiletune jobs`, `best` and `cancel`."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import click
from pydantic import BaseModel

from tiletune.cli import display
from tiletune.cli.problems import take_entries, take_import_options
from tiletune.client.api import Client
from tiletune.client.catalogue_wire import KernelFilter, TableFilter
from tiletune.client.errors import NotFound
from tiletune.client.settings import Settings
from tiletune.client.wire import JobSummary, Kernel, State
from tiletune.client.wording import aligned
from tiletune.client.workload import Entry, MRange
from tiletune.kernels.errors import Refusal
from tiletune.kernels.problem import Problem

Item = TypeVar("Item")
_ID_LENGTH, _SHORT_ID_LENGTH = 32, 8
_JOB_COLUMNS = "job", "state", "target", ">ended", ">trials", "submitted", "problems"
_KERNEL_COLUMNS = ">id", "problem", "target", "evidence", ">time", ">TFLOP/s", ">vs vendor", "intrinsic"


class _Wanted(NamedTuple):
    """What a kernel's problem must have. `name` is set where the user named a problem."""

    name: str | None
    m: MRange | None
    fields: dict[str, Any]

    def among(self, client: Client, filters: KernelFilter) -> Iterator[Kernel]:
        query = dict(filters) | {name: self.fields[name] for name in self.fields.keys() & KernelFilter.model_fields}
        yield from (kernel for kernel in client.kernels(**query) if self.matches(kernel.problem))
        if not (self.name and self.m):
            return
        # A range's kernels are listed at the values of M that they were tuned at, but serve those between too.
        for table in client.tables(**{name: query[name] for name in TableFilter.model_fields}):
            problem = table.problem.resized(m=self.m.largest)
            if problem.m in table.m_range and self.matches(problem):
                with contextlib.suppress(NotFound):  # it has been withdrawn
                    kernel = client.best(problem, table.target, table.pool, allow_emulated=True)
                    intrinsic = (filters.intrinsic or kernel.intrinsic).lower()
                    if filters.evidence in (None, kernel.evidence) and intrinsic == kernel.intrinsic.lower():
                        yield kernel

    def matches(self, problem: Problem) -> bool:
        return (not self.m or problem.m in self.m) and self.fields.items() <= vars(problem).items()


def jobs(job: str | None, state: str | None, limit: int, server: str | None, as_json: bool) -> None:
    with _connected(server) as client:
        if job is not None:
            found = client.job(_whole_id(client, job))
            if as_json:
                click.echo(found.model_dump_json(indent=2))
                return
            click.echo(f"Job {found.id} is {found.state}" + (f": {found.waiting}" if found.waiting else "") + "\n")
            display.results(found, server)
            display.messages(found)
            return
        listed = _first(client.jobs(state), limit)
    if as_json:
        _print_json(listed)
    elif listed:
        _print_table(_JOB_COLUMNS, map(_job_row, listed))
    else:
        click.echo(f"No {state} jobs." if state else "No jobs yet. Try: tiletune tune 4096x4096x4096")


def cancel(job: str, server: str | None, as_json: bool) -> None:
    with _connected(server) as client:
        found = client.cancel(_whole_id(client, job))
    if as_json:
        click.echo(found.model_dump_json(indent=2))
    elif found.state != State.CANCELLED:
        click.echo(f"Job {found.id} had already {found.state}.")
    else:
        click.echo(f"Cancelled job {found.id}." + " Its searches first store their best." * (not found.finished_at))


def best(limit: int, server: str | None, as_json: bool, **options: Any) -> bool:
    """Returns whether every problem that was named has a kernel."""
    wanted = _take_wanted(options)
    filters = KernelFilter(**options)
    with _connected(server) as client:
        found = [list(itertools.islice(each.among(client, filters), limit + 1 if limit else None)) for each in wanted]
    listed = _first({(kernel.id, kernel.problem.m): kernel for kernels in found for kernel in kernels}.values(), limit)
    missing = [each.name for each, kernels in zip(wanted, found, strict=True) if each.name and not kernels]
    if as_json:
        _print_json(listed)
    elif listed:
        _print_table(_KERNEL_COLUMNS, map(_kernel_row, listed))
    elif not missing:
        click.echo("No kernel matches. `tiletune tune MxNxK` makes one.")
    for name in missing:
        click.echo(f"tiletune: no kernel of {name} matches. `tiletune tune` makes one", err=True)
    return not missing


def _take_wanted(options: dict[str, Any]) -> list[_Wanted]:
    """A file says all about its problems. A shape says only its sizes, so it matches any type and layout."""
    sources = {name: options.pop(name) for name in ("shapes", "files")}
    given = dict(options)
    reading = take_import_options(options)
    said = {name: value for name, value in reading.problem_fields.items() if name != "m"}
    if not any(sources.values()):
        single = {"m": reading.m.largest} if reading.m and reading.m.is_single else {}
        return [_Wanted(None, reading.m, said | single)]
    wanted = []
    if sources["shapes"]:
        sizes_only = {"shapes": sources["shapes"], "files": (), "m": given["m"]}
        for entry in take_entries(sizes_only):
            sizes = {"n": entry.problem.n, "k": entry.problem.k} | ({} if entry.m_range else {"m": entry.problem.m})
            wanted.append(_Wanted(str(entry).split()[0], entry.m_values, said | sizes))
    if sources["files"]:
        for entry in take_entries(given | {"shapes": (), "files": sources["files"]}):
            fields = {name: value for name, value in entry.problem if name != "m" or not entry.m_range}
            wanted.append(_Wanted(str(entry), entry.m_values, fields))
    return wanted


def _connected(server: str | None) -> contextlib.AbstractContextManager[Client]:
    if server:
        return Client(server, Settings().token_for(server))
    from tiletune.embedded import stored_data

    return stored_data(Settings())


def _whole_id(client: Client, given: str) -> str:
    start = given.strip().lower()
    if not re.fullmatch(f"[0-9a-f]{{1,{_ID_LENGTH}}}", start):
        raise Refusal("job", f"{given!r:.42} is not a job's id, or the start of one. `tiletune jobs` lists them")
    if len(start) == _ID_LENGTH:
        return start
    match [job.id for job in client.jobs() if job.id.startswith(start)]:
        case []:
            raise NotFound(f"no job's id starts with {start}. `tiletune jobs` lists them")
        case [whole]:
            return whole
        case several:
            raise Refusal("job", f"the ids of {len(several)} jobs start with {start}. Give more of it")


def _first(items: Iterable[Item], limit: int) -> list[Item]:
    taken = list(itertools.islice(items, limit + 1 if limit else None))
    if limit and len(taken) > limit:
        click.echo(f"These are the first {limit}. --limit 0 lists them all.", err=True)
    return taken[: limit or None]


def _job_row(job: JobSummary) -> Sequence[str]:
    ended = job.problems - job.tasks[State.QUEUED] - job.tasks[State.RUNNING]
    first = Entry(problem=job.first_problem, m_range=job.first_m_range)
    return (
        job.id[:_SHORT_ID_LENGTH],
        job.state,
        job.target,
        f"{ended}/{job.problems}",
        str(job.trials),
        job.created_at.astimezone().strftime("%Y-%m-%d %H:%M"),
        str(first) + f" and {job.problems - 1} more" * (job.problems > 1),
    )


def _kernel_row(kernel: Kernel) -> Sequence[str]:
    time_us, vendor_time_us = kernel.time_us, kernel.vendor_time_us
    verdict = "loses" if kernel.vendor_wins else " wins"
    return (
        str(kernel.id),
        str(kernel.problem) + f" (tuned at M = {kernel.tuned_m})" * bool(kernel.tuned_m),
        kernel.target,
        kernel.evidence,
        f"{time_us:.2f} us" if time_us else "not timed",
        f"{kernel.problem.tflops(time_us):.4g}" if time_us else "-",
        f"{vendor_time_us / time_us:.2f}x {verdict}" if time_us and vendor_time_us else "-",
        kernel.intrinsic,
    )


def _print_json(items: Iterable[BaseModel]) -> None:
    click.echo(json.dumps([item.model_dump(mode="json") for item in items], indent=2))


def _print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for number, line in enumerate(aligned(columns, rows)):
        click.secho(line, bold=number == 0)
