"""How figures are written. Each function is a filter in the templates."""

import math
from datetime import UTC, datetime

from tiletune.client.wording import counted

_SPANS = (86400, "d"), (3600, "h"), (60, "min")


def figure(value: float) -> str:
    """At least three significant digits, and never an exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}" if value else "0"


def micros(time_us: float) -> str:
    """One unit for every time, so that a column can be read down."""
    return f"{figure(time_us)} µs"


def size(size_bytes: int) -> str:
    for shift, unit in (30, "GiB"), (20, "MiB"), (10, "KiB"):
        if size_bytes >> shift:
            return f"{round(size_bytes / (1 << shift), 1):g} {unit}"
    return f"{size_bytes} B"


def grouped(count: int) -> str:
    return f"{count:,}"


def span(seconds: float) -> str:
    for length, unit in _SPANS:
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    return next((f"{seconds // length:.0f} {unit} ago" for length, unit in _SPANS if seconds >= length), "just now")


def words(name: str) -> str:
    return name.replace("_", " ")


FILTERS = {each.__name__: each for each in (figure, micros, size, counted, grouped, span, ago, words)}
