"""Synthetic kernels and trials for load.py. Their times and binaries are invented; their shape and size are real."""

import random
from datetime import UTC, datetime

from sqlalchemy import Connection, insert, select, true, update

from tiletune.client.wire import MAX_PROBLEMS, Finding, JobRequest, Kernel, Trial
from tiletune.client.worker_wire import Digests, Winner
from tiletune.kernels.binary import Build
from tiletune.kernels.problem import Problem
from tiletune.kernels.space import generate
from tiletune.kernels.support import legal_schedules
from tiletune.kernels.targets import find_target
from tiletune.service import catalogue, jobs, tables
from tiletune.service.database import Database, next_id, upsert

TARGETS = [find_target(name) for name in ("h100", "a100")]
TRIALS_PER_TASK = 50


def problem(index: int) -> Problem:
    """It is tuned for `TARGETS[index % 2]`."""
    return Problem(m=index // 100 + 1, n=(index % 100 + 1) * 128, k=4096, dtype="bf16", trans_b=True)


# The same rule, for wrk.
LOOKUPS_LUA = """
request = function()
  local i = math.random(0, %d - 1)
  return wrk.format("GET", "/v1/kernels/best?m=" .. (math.floor(i / 100) + 1) .. "&n=" .. (i %% 100 + 1) * 128
    .. "&k=4096&dtype=bf16&trans_b=true&target=" .. (i %% 2 == 0 and "h100" or "a100"))
end
done = function(summary, latency)
  local e = summary.errors
  print(summary.requests / summary.duration * 1e6, latency:percentile(99) / 1000,
    e.connect + e.read + e.write + e.status + e.timeout)
end
"""

_SCHEDULE = legal_schedules(problem(0), TARGETS[0])[0]
_PROGRAM = generate(problem(0), _SCHEDULE)
_BUILD = Build(architecture="sm_90a", compiler="synthetic", min_driver=13000, registers=168, spill_bytes=0)
WINNER = Winner(
    finding=Finding(
        schedule=_SCHEDULE, evidence="measured", estimate_us=100, time_us=100, plan=_PROGRAM.plan, build=_BUILD
    ),
    binary=random.Random(0).randbytes(30_000),
    source=_PROGRAM.source,
)


def trial(number: int) -> Trial:
    return Trial(number=number, schedule=_SCHEDULE, outcome="passed", estimate_us=100, time_us=100 + number)


def grow(database: Database, start: int, stop: int) -> str:
    """Adds the kernels of these problems, and ten trials for each. Returns the id of a large finished job."""
    digests = Digests.of(WINNER)
    with database.writing() as connection:
        contents = {digests.binary_sha256: WINNER.binary, digests.source_sha256: WINNER.source.encode()}
        upsert(connection, tables.artifacts, [{"sha256": key, "content": value} for key, value in contents.items()])
    step = MAX_PROBLEMS * TRIALS_PER_TASK // 10
    for first in range(start, stop, step):
        with database.writing() as connection:
            indices = range(first, min(stop, first + step))
            _add_kernels(connection, indices, digests)
            job_id = _add_job(connection, max(1, len(indices) * 10 // TRIALS_PER_TASK))
    if not database.is_sqlite:  # as autovacuum would have by the time that a real database was this large
        with database.glancing() as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")
    return job_id


def _add_kernels(connection: Connection, indices: range, digests: Digests) -> None:
    rng, kernels, bests = random.Random(indices.start), [], []
    shared = dict(WINNER.finding) | dict(digests) | {"intrinsic": _SCHEDULE.intrinsic, "created_at": datetime.now(UTC)}
    for kernel_id, index in enumerate(indices, next_id(connection, tables.kernels)):
        target, times = TARGETS[index % 2], {"time_us": rng.uniform(5, 500), "vendor_time_us": rng.uniform(5, 500)}
        kernel = Kernel(**shared | times, id=kernel_id, problem=problem(index), pool=target.pool, target=target.name)
        title = {"problem_key": kernel.problem.key, "pool": "cuda", "target": target.name}
        row = {"id": kernel_id, "evidence": "measured", "kernel_json": kernel.model_dump_json()}
        kernels.append(title | row | dict(digests))
        bests.append(title | catalogue.listed_facts(kernel))
    connection.execute(insert(tables.kernels), kernels)
    connection.execute(insert(tables.best), bests)


def _add_job(connection: Connection, problems: int) -> str:
    tasks, trials = tables.tasks, tables.trials
    job_id = jobs.create(connection, JobRequest(problems=[problem(index) for index in range(problems)]), TARGETS[0])
    job = jobs.find(connection, job_id)
    rows = [
        {
            "task_id": job.first_task_id,
            "number": t.number,
            "outcome": "passed",
            "time_us": t.time_us,
            "trial_json": t.model_dump_json(),
        }
        for t in map(trial, range(TRIALS_PER_TASK))
    ]
    connection.execute(insert(trials), rows)
    copies = select(tasks.c.id, *list(trials.c)[1:]).select_from(tasks.join(trials, true()))
    copies = copies.where(tasks.c.id > job.first_task_id, trials.c.task_id == job.first_task_id)
    connection.execute(insert(trials).from_select(trials.c.keys(), copies))
    done = {"state": "succeeded", "trials": TRIALS_PER_TASK, "finished_at": job.created_at, "kernel_id": 1}
    connection.execute(update(tasks).where(tasks.c.id >= job.first_task_id).values(done | {"search_key": job_id}))
    jobs.settle(connection, job)
    return job_id
