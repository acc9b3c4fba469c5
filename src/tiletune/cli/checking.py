"""`tiletune check`."""

import json

import click

from tiletune.cli.deploying import summary
from tiletune.client.api import Client
from tiletune.client.bundle import Bundle
from tiletune.client.settings import Settings
from tiletune.kernels.errors import Refusal


def check(folder: str, server: str | None, hashes_only: bool, as_json: bool) -> bool:
    """Returns whether the bundle passed. A damaged one raises."""
    bundle, faults = Bundle.read(folder), list[str]()
    lock = bundle.manifest.lock

    def say(line: str) -> None:
        click.echo(line, err=as_json)

    say(f"{folder}: {summary(lock)}\nThe hashes of the manifest and of all {len(bundle.contents)} files match.")
    withdrawn = None
    if server:
        with Client(server, Settings().token_for(server)) as client:
            report = client.check_binaries(kernel.binary_sha256 for kernel in bundle.manifest.kernels)
        withdrawn = bundle.withdrawn(report)
        faults += [f"kernel {kernel_id} was withdrawn: {reason}" for kernel_id, reason in withdrawn.items()]
        faults += [f"{server} has no binary {sha256}, so cannot say whether it stands" for sha256 in report.unknown]
        if not faults:
            say("No kernel has been withdrawn.")

    found, rechecks = None, []
    try:
        found = None if hashes_only else bundle.device()
    except Refusal as refusal:
        if bundle.is_measured:
            faults.append(refusal.reason)
    if found:
        from tiletune.client.rechecking import recheck

        say(f"On {lock.pool} device {found.ordinal} ({found.target.name}):")
        for result in recheck(bundle, found):
            rechecks.append(result.model_dump(mode="json"))
            if result.fault:
                faults.append(f"kernel {result.kernel_id} ({result.problem}) failed: {result.fault}")
            else:
                then = (
                    f"{result.tuned_time_us:.2f} us when tuned on {lock.target}"
                    if result.tuned_time_us
                    else "not timed before"
                )
                say(f"  kernel {result.kernel_id}, {result.problem}: verified, {result.time_us:.2f} us; {then}")
    elif not hashes_only:
        say(f"No {lock.target} can be used here, so no kernel was run or timed.")

    if as_json:
        facts = {"ok": not faults, "faults": faults, "batch_invariant": lock.batch_invariant, "withdrawn": withdrawn}
        click.echo(json.dumps(facts | {"device": found and found.target.name, "kernels": rechecks}, indent=2))
    for fault in faults:
        click.echo(f"tiletune: {fault}", err=True)
    return not faults
