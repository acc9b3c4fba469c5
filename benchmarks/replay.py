"""How near each sampler comes to the exhaustive best, by replaying recorded timings. Prints Markdown.

`fitted` is our sampler with the model's rates fitted to the file's other problems. With --record, it first times the
cases' whole tables on this machine's device, in the model's order.
"""

import math
import statistics
import time
from pathlib import Path

import cases
import sweeps

from tiletune.client.settings import Settings
from tiletune.client.worker_wire import Lease
from tiletune.kernels.support import legal_schedules
from tiletune.search.model import estimate_us, ranked
from tiletune.workers import on_device
from tiletune.workers.compile_pool import CompilePool
from tiletune.workers.equipment import Equipment, Programs
from tiletune.workers.sandbox import Failure, Sandbox
from tiletune.workers.stations import gpu_lock

SEEDS = 5


def sweep(problem, target, equipment, arguments):
    table = ranked(problem, target, legal_schedules(problem, target, arguments.intrinsic))
    programs = Programs(Lease(task_id=1, epoch=1, lease_s=1, problem=problem, target=target), equipment)
    bench = equipment.bench(problem, target, estimate_us(problem, target, table[0]), verified=False)
    deadline, times_us, best_us = time.monotonic() + arguments.seconds, {}, None
    for schedule in table:
        programs.start(schedule)
    for schedule in table:
        try:
            program = programs.built(schedule)
            times_us[schedule] = bench.run(on_device.measure, program, best_us).time_us
            best_us = min(best_us or math.inf, times_us[schedule])
        except Failure:
            times_us[schedule] = None
        if time.monotonic() > deadline:
            break
    programs.cancel()
    return times_us


def record(arguments):
    station, recorded = cases.station(arguments), {}
    target, equipment = station.target, Equipment(Settings(), station, CompilePool(Settings().cache), Sandbox())
    with gpu_lock(station):
        for case in cases.chosen(arguments):
            recorded[case.problem] = sweep(case.problem, target, equipment, arguments)
            sweeps.write(arguments.timings, target, recorded)
    equipment.stop()


def main():
    parser = cases.options(__doc__)
    parser.add_argument("--timings", type=Path, required=True, help="a .csv.gz file")
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--seconds", type=float, default=math.inf, help="the longest to record one case")
    parser.add_argument("--ahead", type=int, default=1, help="proposals being compiled; 12 from an empty cache")
    arguments = parser.parse_args()
    if arguments.record:
        record(arguments)
    target, recorded = sweeps.read(arguments.timings)
    names = [f"{name}, {count}" for name in ("ours", "fitted", "TPE", "random") for count in sweeps.AIMS]
    cases.header(target.name, "timed", "failed", *names)
    rows = []
    for problem, times_us in recorded.items():
        runs = [{}], [{"rates": sweeps.held_out(target, recorded, problem)}]
        runs += tuple([{"sampler": name, "seed": seed} for seed in range(SEEDS)] for name in ("tpe", "random"))
        found = ([sweeps.shares(problem, target, times_us, arguments.ahead, **each) for each in run] for run in runs)
        rows.append([statistics.mean(column) for run in found for column in zip(*run, strict=True)])
        timed = f"{len(times_us)} of {len(legal_schedules(problem, target, arguments.intrinsic))}"
        cases.row(problem, timed, list(times_us.values()).count(None), *(f"{share:.1%}" for share in rows[-1]))
    cases.row("mean", None, None, *(f"{statistics.mean(column):.1%}" for column in zip(*rows, strict=True)))
    rates = sweeps.fitted(target, recorded)._asdict()
    print("\nFitted to all:", ", ".join(f"{name}={value:.3g}" for name, value in rates.items()))


if __name__ == "__main__":
    main()
