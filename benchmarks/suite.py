"""Tunes the suite through the real service, then races each winner against its peers. Prints Markdown.

All race in one process, in turns, in graphs, on cold random operands. Ours is our own kernel, even where the client
would route to the vendor library.
"""

import statistics
import sys
import time

import cases

from tiletune.kernels.roofline import floor_us
from tiletune.runtime.datasets import random_values
from tiletune.runtime.pools import open_device, survey
from tiletune.runtime.timing import Stopwatch

ROUNDS = 25
PEERS = "vendor first", "vendor best", "eager", "Inductor"


def tune(chosen, arguments):
    winners = []
    with cases.service(chosen, arguments) as (client, target, job):
        for case in chosen:
            started = time.perf_counter()
            finished = client.tune(case.problem, trials=arguments.trials, **job)
            tuning_s = time.perf_counter() - started
            winners += [(case, kernel, client.program(kernel), tuning_s) for kernel in finished.results]
            if not finished.results:
                print(f"{case.name} failed: {finished.tasks[0].message}\n")
    return target, winners


def race(device, kernel, program, peers):
    problem, vendor = kernel.problem, device.vendor_kernels(kernel.problem)
    contenders = {"ours": device.load(program)}
    if vendor and kernel.vendor_rank is not None:
        contenders |= {"vendor first": vendor[0], "vendor best": vendor[kernel.vendor_rank]}
    if peers:
        from torch_peers import Peer

        contenders |= {name: Peer(problem, device.stream, name == "Inductor") for name in peers}
    stopwatch, runners = Stopwatch(problem, random_values(problem), device, device.target.l2_bytes, kernel.time_us), {}
    for name, contender in contenders.items():
        try:
            runners[name] = stopwatch.enter(contender)
        except Exception as error:  # a peer that cannot take one case must not cost the others
            print(f"{name} cannot run {problem}: {error!r:.200}", file=sys.stderr)
    times_us = {
        name: timing.time_us
        for name, timing in zip(runners, stopwatch.race(list(runners.values()), ROUNDS), strict=True)
    }
    return times_us, contenders["Inductor"].first_call_s if "Inductor" in runners else None


def row(*cells):
    print(
        "|",
        " | ".join("" if c is None else f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def main():
    parser = cases.options(__doc__)
    parser.add_argument("--trials", type=int)
    parser.add_argument("--peers", nargs="*", choices=PEERS[2:], default=[], help="needs PyTorch for the GPU")
    arguments = parser.parse_args()
    chosen = cases.chosen(arguments)
    target, winners = tune(chosen, arguments)
    found = next(found for found in survey(target.pool).found if found.target.name == target.name)
    device, ratios = open_device(target.pool, found.ordinal), {}
    print(f"{target.name} ({target.pool}), driver {found.driver}. Times are in microseconds; tuning is in seconds.\n")
    row("case", "kernel", "floor", "ours", *PEERS, "vendor best / ours", "tuning", "Inductor's tuning")
    row(*["---"] * 2, *["--:"] * 9)
    for case, kernel, program, tuning_s in winners:
        times_us, inductor_s = race(device, kernel, program, arguments.peers)
        ratio = times_us["vendor best"] / times_us["ours"] if "vendor best" in times_us else None
        for group in (case.group, "all") if ratio else ():
            ratios.setdefault(group, []).append(ratio)
        times = (times_us.get(name) for name in ("ours", *PEERS))
        row(
            case.name,
            f"{kernel.intrinsic} {kernel.schedule}",
            floor_us(case.problem, target),
            *times,
            ratio,
            tuning_s,
            inductor_s,
        )
    for group, values in ratios.items():
        print(f"\n{group}: geometric mean {statistics.geometric_mean(values):.2f}, worst {min(values):.2f}")
    return len(winners) < len(chosen)


if __name__ == "__main__":
    sys.exit(main())
