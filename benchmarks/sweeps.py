"""Recorded timings of whole tables: their file, fitting the model's rates to them, and replaying a search on them."""

import csv
import gzip
import math
from collections import defaultdict, deque

import numpy as np

from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import Target
from tiletune.search.model import RATES, Model, Rates
from tiletune.search.study import Search

AIMS = {16: 0.96, 48: 0.99}  # the share of the exhaustive best, after so many trials
STEPS, LONGEST_STEP = 30, 0.3
TYPICAL_ERROR, RATE_ERROR = 0.05, 0.5  # in log time, and of the unfitted rates


def write(path, target, sweeps):
    """`sweeps` holds each problem's time for each schedule, which is None where it failed."""
    with gzip.open(path, "wt", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([target.model_dump_json()])
        for problem, times_us in sweeps.items():
            for schedule, time_us in times_us.items():
                records = (record.model_dump_json(exclude_defaults=True) for record in (problem, schedule))
                writer.writerow([*records, time_us and f"{time_us:.5g}"])


def read(path):
    with gzip.open(path, "rt", newline="") as file:
        (header,), *rows = csv.reader(file)
    sweeps = defaultdict(dict)
    for problem, schedule, time_us in rows:
        times_us = sweeps[Problem.model_validate_json(problem)]
        times_us[Schedule.model_validate_json(schedule)] = float(time_us) if time_us else None
    return Target.model_validate_json(header), dict(sweeps)


def fitted(target, sweeps):
    """By Gauss-Newton steps in the logarithms. Fast schedules count most, and outliers only linearly."""
    parts = []
    for problem, times_us in sweeps.items():
        timed = {schedule: time_us for schedule, time_us in times_us.items() if time_us}
        logs = np.log(list(timed.values()))
        weights = np.exp(2 * (logs.min() - logs))
        parts.append((Model(problem, target, list(timed)), logs, 100 * weights / weights.sum()))
    shifts = np.zeros(len(RATES))
    for _ in range(STEPS):
        rates = Rates(*(RATES * np.exp(shifts)).tolist())
        curvature, slope = np.eye(len(RATES)) / RATE_ERROR**2, -shifts / RATE_ERROR**2
        for model, logs, weights in parts:
            errors, moves = logs - np.log(model.estimates_us(rates=rates)), model.sensitivities(rates)
            weighted = moves.T * (weights / TYPICAL_ERROR / np.maximum(abs(errors), TYPICAL_ERROR))
            curvature, slope = curvature + weighted @ moves, slope + weighted @ errors
        step = np.linalg.solve(curvature, slope)
        shifts += step / max(1, abs(step).max() / LONGEST_STEP)
    return rates


def shares(problem, target, times_us, ahead, **search_options):
    """Of the best time, after each count of trials in `AIMS`. `ahead` proposals await their times meanwhile."""
    search, waiting, tried = Search(problem, target, list(times_us), **search_options), deque(), []
    while len(tried) < min(max(AIMS), len(times_us)):
        while len(waiting) <= ahead and (proposal := search.ask()):
            waiting.append(proposal.schedule)
        tried.append(times_us[waiting[0]])
        search.tell(waiting.popleft(), tried[-1])
    best_us = min(filter(None, times_us.values()))
    return [best_us / min(filter(None, tried[:count]), default=math.inf) for count in AIMS]


def held_out(target, sweeps, problem):
    """The rates that the other problems give."""
    return fitted(target, {other: times_us for other, times_us in sweeps.items() if other != problem})
