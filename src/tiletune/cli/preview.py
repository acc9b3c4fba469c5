"""How an imported file is shown."""

import click

from tiletune.client.wording import aligned, counted
from tiletune.client.workload import Entry, Workload

SHOWN_SKIPPED = 20
_HEADER = (">m", ">n", ">k", ">batch", "type", ">calls", "details", "names")
_FLAGS = ("trans_a", "trans_b", "shared_b", "bias", "alpha", "beta")


def table(workload: Workload, path: str) -> None:
    entries = workload.entries
    calls = sum(entry.count for entry in entries)
    summary = f"{counted(len(entries), 'problem')}, {counted(calls, 'call')}"
    click.secho(f"{path} ({workload.format}): {summary}", bold=True)
    if not entries:
        return
    columns = [column for column in zip(_HEADER, *map(_row, entries), strict=True) if any(column[1:])]
    names, *rows = zip(*columns, strict=True)
    click.echo("\n".join(f"  {line}" for line in aligned(names, rows)))


def remarks(workload: Workload, path: str) -> None:
    """The unusable lines and the notes, on standard error."""
    lines = [f"{path}:{skipped.line}: skipped: {skipped.reason}" for skipped in workload.skipped[:SHOWN_SKIPPED]]
    if (more := len(workload.skipped) - SHOWN_SKIPPED) > 0:
        lines.append(f"{path}: {counted(more, 'more line')} skipped; `tiletune import --json` lists them all")
    for line in lines + [f"note: {note}" for note in workload.notes]:
        click.echo(_printable(line), err=True)


def _row(entry: Entry) -> tuple[str, ...]:
    problem = entry.problem
    types = " x ".join(filter(None, (problem.dtype, problem.b_dtype)))
    if problem.out_dtype != problem.dtype:
        types += f" to {problem.out_dtype}"
    details = [flag for flag in _FLAGS if getattr(problem, flag)]
    details += [
        f"{name}={value}" for name in ("activation", "scale", "accumulate") if (value := getattr(problem, name))
    ]
    sizes = map(str, (entry.m_range or problem.m, problem.n, problem.k, problem.batch))
    return *sizes, types, str(entry.count), " ".join(details), _printable(", ".join(entry.names))


def _printable(text: str) -> str:
    """A file's text must not steer the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]
