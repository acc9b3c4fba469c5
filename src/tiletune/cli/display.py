"""What the commands show on a terminal."""

import contextlib
import shlex
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from tiletune.client.wire import DispatchTable, Evidence, Job, Kernel, State, TaskStatus


@contextlib.contextmanager
def live_progress(job: Job) -> Iterator[Callable[[Job], None]]:
    """On standard error: a bar for each running problem, or without a terminal, a line for each change."""
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(20), TextColumn("{task.fields[status]}")
    said: dict[int | None, str | None] = {}
    with Progress(
        *columns, TimeElapsedColumn(), console=console, transient=True, disable=not console.is_terminal
    ) as bars:
        rows = [bars.add_task(str(task.entry), status="", start=False, visible=False) for task in job.tasks]

        def say(topic: int | None, line: str | None) -> None:
            if line and said.get(topic) != line:
                console.print(line)
            said[topic] = line

        def show(job: Job) -> None:
            say(None, job.waiting and f"Waiting: {job.waiting}")
            for row, task in zip(rows, job.tasks, strict=True):
                running = task.state == State.RUNNING
                if running:
                    bars.start_task(row)
                bars.update(
                    row, total=task.planned_trials, completed=task.trials, status=_status(task), visible=running
                )
                if task.state != State.QUEUED and not console.is_terminal:
                    say(row, f"{task.entry} on {job.target}: {task.state}, {_status(task)}")

        yield show


def results(job: Job, server: str | None) -> None:
    kernels = {kernel.id: kernel for kernel in job.results}
    tables = {table.id: table for table in job.tables}
    for task in job.tasks:
        click.secho(f"{task.entry} on {job.target}", bold=True)
        facts = _facts(kernels[task.kernel_id]) if task.kernel_id else {}
        if task.table_id:
            facts = {"evidence": facts["evidence"]} | _table_facts(tables[task.table_id], kernels)
        for label, text in (facts | {"search": f"{task.state}, {_status(task)}"}).items():
            click.echo(f"  {label:10}{text}".replace("\n", "\n" + " " * 12))
        click.echo()
    click.echo(f"Dashboard: {server or f'run `{_program()} serve`, then open http://127.0.0.1:8000'}")


def messages(job: Job) -> None:
    for task in job.tasks:
        if task.message:
            click.echo(f"tiletune: {task.entry}: {task.message}", err=True)


def _program() -> str:
    """How to run tiletune from this shell, whose PATH may lack the virtual environment."""
    return "tiletune" if shutil.which("tiletune") else shlex.quote(str(Path(sys.executable).with_name("tiletune")))


def _status(task: TaskStatus) -> str:
    if task.reused:
        return "tuned before; --budget or more --trials would search further"
    words = [f"{task.trials} of {task.planned_trials} trials" if task.planned_trials else f"{task.trials} trials"]
    if task.failed_trials:
        words.append(f"{task.failed_trials} failed")
    if task.best_time_us:
        words.append(f"best {task.best_time_us:.2f} us")
    return ", ".join(words)


def _table_facts(table: DispatchTable, kernels: Mapping[int, Kernel]) -> dict[str, str]:
    lines = []
    for span in sorted(table.spans, key=lambda span: (-span.m_multiple_of, span.m.smallest)):
        kernel = kernels[span.kernel_id]
        lines.append(f"M = {textwrap.shorten(str(span).replace(',', ', '), 100, placeholder=' ...')}")
        lines.append(f"  {kernel.intrinsic}, {kernel.schedule}")
        if kernel.time_us:
            vendor = f"; {kernel.pool.vendor_library} {kernel.vendor_time_us:.2f} us" if kernel.vendor_time_us else ""
            lines.append(f"  {kernel.time_us:.2f} us at M = {kernel.problem.m}{vendor}")
    checked = "at no M besides those tuned"
    if checks := table.checks:
        basis = "as timed" if table.evidence == Evidence.MEASURED else "by the model's estimates, not timed"
        worst = max(point.excess for point in checks)
        checked = f"at {len(checks)} M that had no part in tuning: at most {worst:.1%} over the best, {basis}"
    checked += "" if table.complete else "; the search was cut short"
    binaries = len({kernels[kernel_id].binary_sha256 for kernel_id in table.kernel_ids})
    size = f"number {table.id}; kernels: {len(table.kernel_ids)}, binaries: {binaries}"
    return {"table": "\n".join([size, *lines]), "checked": checked}


def _facts(kernel: Kernel) -> dict[str, str]:
    def speed(time_us: float) -> str:
        return f"{time_us:.2f} us, {kernel.problem.tflops(time_us):.4g} TFLOP/s"

    facts = {"winner": kernel.intrinsic, "schedule": str(kernel.schedule)}
    if kernel.evidence == Evidence.EMULATED:
        facts["evidence"] = (
            f"emulated: compiled for {kernel.build.architecture} and verified on the CPU; no GPU has run it"
        )
    else:
        facts["evidence"] = "measured: verified and timed on the device"
    facts["time"] = speed(kernel.time_us) if kernel.time_us else "not timed"
    if library := kernel.pool.vendor_library:
        facts[library] = "not raced"
        if kernel.time_us and kernel.vendor_time_us:
            verdict = "it wins, so the client calls it" if kernel.vendor_wins else "ours wins"
            ratio = kernel.vendor_time_us / kernel.time_us
            facts[library] = f"{speed(kernel.vendor_time_us)}; {ratio:.2f}x our time: {verdict}"
    facts["binary"] = f"sha256 {kernel.binary_sha256}"
    return facts
