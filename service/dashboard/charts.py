"""What each chart shows; static/charts.js hands it to Chart.js. Only a measured time can become a point."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

from tiletune.client.wire import Trial
from tiletune.kernels.roofline import peak_tflops
from tiletune.kernels.targets import Target
from tiletune.service.dashboard.rows import KernelRow
from tiletune.service.dashboard.wording import figure, micros

Chart = dict[str, Any]
Mark = Literal["dots", "crosses", "line", "curve", "steps", "dashes"]
_MARGIN = 2  # how far a roof runs past the points and its ridge, as a factor


def roofline(kernels: Sequence[KernelRow], targets: Sequence[Target]) -> Chart | None:
    groups: dict[str, list[KernelRow]] = defaultdict(list)
    for kernel in kernels:
        if kernel.time_us:
            pool = f" ({kernel.pool})" if not kernel.pool.vendor_library else ""
            groups[f"{kernel.target}{pool} {kernel.problem.dtype}"].append(kernel)
    if not groups:
        return None
    roofs = {
        label: (peak, target.bandwidth_gb_s / 1e3)
        for label, (kernel, *_) in groups.items()
        if (target := kernel.model_among(targets)) and (peak := peak_tflops(target, kernel.problem.dtype))
    }
    across = [_intensity(kernel) for group in groups.values() for kernel in group]
    across += [peak / slope for peak, slope in roofs.values()]
    left, right = min(across) / _MARGIN, max(across) * _MARGIN
    series = []
    for tone, (label, group) in enumerate(sorted(groups.items())):
        ours = [_speed(kernel, kernel.time_us, label) for kernel in group if kernel.time_us]
        theirs = [_speed(k, k.vendor_time_us, str(k.pool.vendor_library)) for k in group if k.vendor_time_us]
        series += [_series(label, "dots", tone, ours), _series(None, "crosses", tone, theirs)]
        if label in roofs:
            peak, slope = roofs[label]
            note = f"{label} roof: {figure(peak)} TFLOP/s, {figure(slope)} TB/s"
            corners = [{"x": x, "y": min(peak, x * slope), "note": note} for x in (left, peak / slope, right)]
            series.append(_series(None, "line", tone, corners))
    x = {"title": "FLOP per byte", "log": 2, "min": left, "max": right}
    return {"x": x, "y": {"title": "TFLOP/s", "log": 10}, "series": series, "roofs": bool(roofs)}


def search(trials: Sequence[Trial], vendor: tuple[str, float] | None) -> Chart | None:
    timed = [(trial, trial.time_us) for trial in trials if trial.time_us]
    if not timed:
        return None
    dots = [{"x": t.number + 1, "y": time_us, "note": f"{micros(time_us)}: {t.schedule}"} for t, time_us in timed]
    bests = itertools.accumulate((time_us for _, time_us in timed), min)
    steps = [{"x": trial.number + 1, "y": best} for (trial, _), best in zip(timed, bests, strict=True)]
    series = [_series("best so far", "steps", 0, steps), _series("trial", "dots", "muted", dots)]
    start, end = trials[0].number, trials[-1].number + 2
    if vendor:
        name, time_us = vendor
        series.append(
            _series(f"{name}: {micros(time_us)}", "dashes", 1, [{"x": x, "y": time_us} for x in (start, end)])
        )
    return {
        "x": {"title": "trial", "min": start, "max": end, "whole": True},
        "y": {"title": "µs", "log": 10},
        "series": series,
    }


def against_m(times: Sequence[tuple[int, float | None, float | None, int]], library: str | None) -> Chart | None:
    """From rows of M, our time, the vendor library's time and the kernel's id."""
    ours, theirs = (
        [
            {"x": m, "y": time_us, "note": f"M = {m}: {micros(time_us)}", "href": f"/kernels/{kernel_id}"}
            for m, *pair, kernel_id in sorted(times, key=lambda row: row[0])
            if (time_us := pair[column])
        ]
        for column in (0, 1)
    )
    if len(ours) < 2:
        return None
    series = [_series("tiletune", "curve", 0, ours)] + [_series(library, "curve", 1, theirs)] * bool(theirs)
    return {"x": {"title": "M", "log": 2}, "y": {"title": "µs", "log": 10}, "series": series}


def _series(label: str | None, mark: Mark, tone: int | str, points: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {"label": label, "mark": mark, "tone": tone, "points": points}


def _intensity(kernel: KernelRow) -> float:
    return kernel.problem.flops / kernel.problem.size_bytes


def _speed(kernel: KernelRow, time_us: float, who: str) -> dict[str, Any]:
    tflops = kernel.problem.tflops(time_us)
    note = f"{kernel.problem}, {who}: {figure(tflops)} TFLOP/s"
    return {"x": _intensity(kernel), "y": tflops, "note": note, "href": f"/kernels/{kernel.id}"}
