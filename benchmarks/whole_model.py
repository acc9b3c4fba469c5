"""Tunes Llama-3-8B's five weight shapes for every M to 8192 through the real service, from an empty cache.

With --inductor, it then tunes each shape with Inductor's max-autotune at those values of M, and races its kernels
against the ones that the client picks there. Prints Markdown.
"""

import argparse
import statistics
import time
from pathlib import Path

import cases
import racing

from tiletune.kernels.roofline import floor_us

CASES = cases.chosen(argparse.Namespace(suite=Path(__file__).with_name("llama.csv"), cases=[]))


def tune(arguments):
    with cases.service(CASES, arguments) as (client, _, job):
        ranges, started = [dict(case.problem) | {"m": f"1..{case.problem.m}"} for case in CASES], time.perf_counter()
        finished = client.tune(*ranges, budget_s=arguments.budget, **job)
        tuning_s = time.perf_counter() - started
        print(f"The job {finished.state} in {tuning_s:.1f} s, with {len(finished.results)} kernels.\n")
        for case, task in zip(CASES, finished.tasks, strict=True):
            print(f"- {case.name}: {task.message or 'complete'}")
        return client.download(finished.results).tuned, tuning_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, help="seconds for the whole job")
    parser.add_argument("--inductor", type=int, nargs="+", default=[], metavar="M", help="needs PyTorch for the GPU")
    parser.set_defaults(pool=None, intrinsic=None)
    arguments = parser.parse_args()
    tuned, tuning_s = tune(arguments)
    if not arguments.inductor:
        return
    device, ratios, inductor_s = cases.opened(arguments), [], 0
    cases.header("weights", "M", "floor, us", "ours, us", "Inductor, us", "Inductor's tuning, s")
    for case, m in ((case, m) for case in CASES for m in arguments.inductor):
        problem = case.problem.resized(m=m)
        contenders = {
            "ours": racing.ours(tuned, problem, device),
            **racing.pytorch_peers(["Inductor"], problem, device),
        }
        least_us = floor_us(problem, device.target)
        times_us = racing.times_us(device, problem, least_us, contenders)
        cases.row(case.name, m, least_us, *map(times_us.get, contenders), contenders["Inductor"].first_call_s)
        if len(times_us) == len(contenders):
            ratios.append(times_us["Inductor"] / times_us["ours"])
            inductor_s += contenders["Inductor"].first_call_s
    print(
        f"\nOver these {len(ratios)} problems, Inductor tuned for {inductor_s / tuning_s:.1f} times as long as we did"
    )
    print(f"for every M. Its kernels took {statistics.geometric_mean(ratios):.2f} times as long, as a geometric mean.")


if __name__ == "__main__":
    main()
