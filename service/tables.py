"""The schema. A change here needs a migration; a test compares the two. Times are seconds since 1970."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData()

jobs = Table(
    "jobs",
    metadata,
    Column("id", String, primary_key=True),
    Column("pool", String, nullable=False),
    Column("target", String, nullable=False),
    Column("target_json", Text, nullable=False),
    Column("intrinsic", String),
    Column("schedule", JSON),
    Column("trials", Integer),
    Column("problem_budget_s", Double),
    Column("sampler", String, nullable=False),
    Column("cancelled", Boolean, nullable=False),
    Column("created_at", Double, nullable=False, index=True),
)

tasks = Table(
    "tasks",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("job_id", ForeignKey("jobs.id"), nullable=False, index=True),
    Column("position", Integer, nullable=False),
    Column("problem_json", Text, nullable=False),
    Column("state", String, nullable=False, index=True),
    Column("epoch", Integer, nullable=False),
    Column("expiries", Integer, nullable=False),
    Column("worker_id", String),
    Column("emulated", Boolean),
    Column("lease_until", Double),
    Column("planned_trials", Integer),
    Column("kernel_id", ForeignKey("kernels.id")),
    Column("message", Text),
    Column("finished_at", Double),
)

trials = Table(
    "trials",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("task_id", ForeignKey("tasks.id"), nullable=False),
    Column("number", Integer, nullable=False),
    Column("outcome", String, nullable=False),
    Column("time_us", Double),
    Column("trial_json", Text, nullable=False),
    UniqueConstraint("task_id", "number", name="uq_trials_task_number"),
)

artifacts = Table(
    "artifacts",
    metadata,
    Column("sha256", String, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

# Every winner, for ever. `kernel_json` is the reply that clients get.
kernels = Table(
    "kernels",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("binary_sha256", ForeignKey("artifacts.sha256"), nullable=False),
    Column("source_sha256", ForeignKey("artifacts.sha256"), nullable=False),
    Column("kernel_json", Text, nullable=False),
)

# `variant` is the problem's key without its sizes: problems that share it can lend each other schedules.
best = Table(
    "best",
    metadata,
    Column("problem_key", String, primary_key=True),
    Column("pool", String, primary_key=True),
    Column("target", String, primary_key=True),
    Column("kernel_id", ForeignKey("kernels.id"), nullable=False, index=True),
    Column("evidence", String, nullable=False),
    Column("variant", String, nullable=False),
    Column("m", Integer, nullable=False),
    Column("n", Integer, nullable=False),
    Column("k", Integer, nullable=False),
    Index("ix_best_neighbours", "pool", "target", "variant"),
)

# Every GPU model that a worker has ever reported.
targets = Table(
    "targets",
    metadata,
    Column("pool", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("target_json", Text, nullable=False),
)

workers = Table(
    "workers",
    metadata,
    Column("id", String, primary_key=True),
    Column("presence_json", Text, nullable=False),
    Column("live_until", Double, nullable=False),
)
