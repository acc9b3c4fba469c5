"""How near each sampler comes to the exhaustive best, by replaying recorded timings. Prints Markdown.

With --record it first times every schedule of the cases on this machine's device, up to a job's limit of trials.
"""

import csv
import json
import statistics
from collections import defaultdict
from pathlib import Path

import cases

from tiletune import Problem
from tiletune.client.wire import MAX_TRIALS
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import Target
from tiletune.search.study import Search

TRIALS, SEEDS = (16, 48), 5


def record(arguments):
    chosen = cases.chosen(arguments)
    with cases.service(chosen, arguments) as (client, target, job), arguments.timings.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([target.model_dump_json()])
        for case in chosen:
            finished = client.tune(case.problem, trials=MAX_TRIALS, **job)
            problem = case.problem.model_dump_json(exclude_defaults=True)
            for trial in client.trials(finished.id):
                writer.writerow([problem, trial.schedule.model_dump_json(exclude_defaults=True), trial.time_us])
            file.flush()


def shares(problem, target, times_us, sampler, seed):
    """Of the best time, after each count of trials."""
    search, tried = Search(problem, target, list(times_us), sampler, seed=seed), []
    while len(tried) < max(TRIALS) and (proposal := search.ask()):
        tried.append(times_us[proposal.schedule])
        search.tell(proposal.schedule, tried[-1])
    best_us = min(filter(None, times_us.values()))
    return [best_us / min(filter(None, tried[:count]), default=float("inf")) for count in TRIALS]


def main():
    parser = cases.options(__doc__)
    parser.add_argument("--timings", type=Path, required=True, help="a CSV file")
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()
    if arguments.record:
        record(arguments)
    with arguments.timings.open() as file:
        (header,), *rows = csv.reader(file)
    target, sweeps = Target.model_validate_json(header), defaultdict(dict)
    for problem, schedule, time_us in rows:
        sweeps[Problem(**json.loads(problem))][Schedule.model_validate_json(schedule)] = (
            float(time_us) if time_us else None
        )
    samplers = {"model": 1, "tpe": SEEDS, "random": SEEDS}
    print(f"| {target.name} | schedules |", *(f"{name}, {count} trials |" for name in samplers for count in TRIALS))
    print("|---|" + "--:|" * (1 + len(samplers) * len(TRIALS)))
    for problem, times_us in sweeps.items():
        runs = (
            [shares(problem, target, times_us, name, seed) for seed in range(seeds)] for name, seeds in samplers.items()
        )
        means = (statistics.mean(column) for run in runs for column in zip(*run, strict=True))
        print(f"| {problem} | {len(times_us)} |", *(f"{mean:.1%} |" for mean in means))


if __name__ == "__main__":
    main()
