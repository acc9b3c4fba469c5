"""`tiletune doctor`."""

import json
from collections.abc import Callable
from typing import Any

import click

from tiletune.kernels.compilers import compiler_for
from tiletune.kernels.errors import MissingTool
from tiletune.kernels.intrinsics import intrinsics_of
from tiletune.kernels.targets import Pool, version_text
from tiletune.runtime.emulator.build import find_compiler
from tiletune.runtime.gpu.blaslt import load_library
from tiletune.runtime.pools import survey

# An architecture for each compiler that a pool may need.
_COMPILERS = {
    Pool.CUDA: {"compiler": "sm_90a", "for Volta": "sm_70"},
    Pool.ROCM: {"compiler": "gfx942"},
    Pool.VULKAN: {"compiler": "vulkan"},
}


def doctor(as_json: bool) -> None:
    report = {pool: _examine(pool) for pool in Pool}
    if as_json:
        click.echo(json.dumps(report, indent=2))
        return
    for pool, findings in report.items():
        click.secho(pool, bold=True)
        for finding in findings:
            mark = click.style("ok     ", fg="green") if finding["ok"] else click.style("missing", fg="yellow")
            click.echo(f"  {mark}  {finding['what']:11}{finding['detail']}")


def _examine(pool: Pool) -> list[dict[str, Any]]:
    findings = []

    def note(what: str, ok: bool, detail: str) -> None:
        findings.append({"what": what, "ok": ok, "detail": detail})

    def attempt(what: str, probe: Callable[..., object], *arguments: object) -> None:
        try:
            note(what, True, str(probe(*arguments)))
        except MissingTool as error:
            note(what, False, str(error))

    devices = survey(pool)
    for ordinal, _, driver, target in devices.found:
        count = len(intrinsics_of(target))
        note(
            f"device {ordinal}",
            True,
            f"{target.name}, {target.architecture}, driver {version_text(driver)}, {count} intrinsics",
        )
    for reason in filter(None, (*devices.unusable, devices.absence)):
        note("device", False, reason)
    for what, architecture in _COMPILERS[pool].items():
        attempt(what, compiler_for(architecture).version, architecture)
    if pool.vendor_library:
        attempt("baseline", lambda: load_library(pool) and pool.vendor_library)
        attempt("emulator", find_compiler)
    return findings
