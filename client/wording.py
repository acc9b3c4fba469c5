"""Counts and columns, as the command line and the dashboard write them."""

from collections.abc import Iterable, Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def aligned(names: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """The lines of a table, the header first. A column whose name starts with > is aligned to the right."""
    lines = [[name.lstrip(">") for name in names], *rows]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    template = "  ".join(f"{{:{'<>'[name.startswith('>')]}{width}}}" for name, width in zip(names, widths, strict=True))
    return [template.format(*line).rstrip() for line in lines]
