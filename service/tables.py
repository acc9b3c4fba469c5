"""The schema. A change here needs a migration; a test compares the two.

Times are seconds since 1970. A `_json` column holds a wire record whole, so a record can gain fields with no migration.
Ids come from `next_id`, never from a sequence: they are in the order of their commits, and copy to any database.
"""

from sqlalchemy import (
    BigInteger,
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
)

metadata = MetaData()
Id = BigInteger().with_variant(Integer(), "sqlite")  # only INTEGER is SQLite's own row id, and it has 64 bits

# Its tasks have consecutive ids. `state` and the counts are derived from them, by `jobs.settle`.
jobs = Table(
    "jobs",
    metadata,
    Column("id", String, primary_key=True),
    Column("first_task_id", Id, nullable=False, index=True, unique=True),
    Column("problems", Integer, nullable=False),
    Column("pool", String, nullable=False),
    Column("target", String, nullable=False),
    Column("target_json", Text, nullable=False),
    Column("options_json", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("submitted_by", String),
    Column("idempotency_key", String, index=True, unique=True),
    Column("request_sha256", String),
    Column("needs_device", Boolean, nullable=False),  # once it has had a GPU to count on, no emulator stands in
    Column("cancelled", Boolean, nullable=False),
    Column("state", String, nullable=False),
    Column("queued_tasks", Integer, nullable=False),
    Column("running_tasks", Integer, nullable=False),
    Column("succeeded_tasks", Integer, nullable=False),
    Column("failed_tasks", Integer, nullable=False),
    Column("cancelled_tasks", Integer, nullable=False),
    Column("settled_trials", Integer, nullable=False),  # of the tasks that are not running
    Column("deadline", Double),  # of its budget, from its first lease on
    Column("idle_since", Double),  # while none of its tasks runs
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double, index=True),
    Index("ix_jobs_state", "state", "first_task_id"),
)

tasks = Table(
    "tasks",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("job_id", ForeignKey("jobs.id"), nullable=False),
    Column("problem_json", Text, nullable=False),
    Column("m_range", Text),
    Column("calls", BigInteger, nullable=False),
    Column("weight", Double, nullable=False),  # its claim on the job's budget; 0 without one
    Column("ends_at", Double),  # its share of the budget
    Column("search_key", String, index=True),  # equal for tasks that can continue each other; null if it was reused
    Column("depth", Integer),  # the most trials that a job could ask for and be content with its result
    Column("state", String, nullable=False),
    Column("epoch", Integer, nullable=False),
    Column("expiries", Integer, nullable=False),
    Column("worker_id", String),
    Column("device_uuid", String),
    Column("emulated", Boolean),
    Column("lease_until", Double),
    Column("planned_trials", Integer),
    Column("trials", Integer, nullable=False),
    Column("failed_trials", Integer, nullable=False),
    Column("best_time_us", Double),
    Column("kernel_id", ForeignKey("kernels.id")),
    Column("table_id", ForeignKey("dispatch_tables.id")),
    Column("message", Text),
    Column("finished_at", Double),
    Index("ix_tasks_state", "state", "job_id", "weight", "id"),
)

trials = Table(
    "trials",
    metadata,
    Column("task_id", ForeignKey("tasks.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("outcome", String, nullable=False),
    Column("time_us", Double),
    Column("trial_json", Text, nullable=False),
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
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("problem_key", String, nullable=False),
    Column("pool", String, nullable=False),
    Column("target", String, nullable=False),
    Column("evidence", String, nullable=False),
    Column("binary_sha256", ForeignKey("artifacts.sha256"), nullable=False),
    Column("source_sha256", ForeignKey("artifacts.sha256"), nullable=False),
    Column("withdrawal_id", ForeignKey("withdrawals.id"), index=True),
    Column("table_id", ForeignKey("dispatch_tables.id"), index=True),
    Column("kernel_json", Text, nullable=False),
    Index("ix_kernels_binary", "binary_sha256", "withdrawal_id"),
)

# Every range's result, for ever. `shape_key` is the problem's key without its M.
dispatch_tables = Table(
    "dispatch_tables",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("shape_key", String, nullable=False, index=True),
    Column("pool", String, nullable=False),
    Column("target", String, nullable=False),
    Column("dtype", String, nullable=False),
    Column("n", Integer, nullable=False),
    Column("k", Integer, nullable=False),
    Column("pinned", Boolean, nullable=False),  # its job fixed an intrinsic or factors
    Column("table_json", Text, nullable=False),
)

withdrawals = Table(
    "withdrawals",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("reason", Text, nullable=False),
    Column("whole_binary", Boolean, nullable=False),
    Column("withdrawn_by", String, nullable=False),
    Column("withdrawn_at", Double, nullable=False),
)

_FILTERS = "pool", "target", "dtype", "intrinsic", "evidence", "m", "n", "k"

# `variant` is the problem's key without its sizes: problems that share it can lend each other schedules.
# Each order's index holds every filter too, so that no page reads more than one index.
best = Table(
    "best",
    metadata,
    Column("problem_key", String, primary_key=True),
    Column("pool", String, primary_key=True),
    Column("target", String, primary_key=True),
    Column("kernel_id", ForeignKey("kernels.id"), nullable=False),
    Column("evidence", String, nullable=False),
    Column("variant", String, nullable=False),
    Column("dtype", String, nullable=False),
    Column("intrinsic", String, nullable=False),  # in lower case
    Column("m", Integer, nullable=False),
    Column("n", Integer, nullable=False),
    Column("k", Integer, nullable=False),
    Column("time_us", Double),
    Column("tflops", Double),
    Column("speedup", Double),
    Index("ix_best_neighbours", "variant", "pool", "target", "evidence", "m", "n", "k", "kernel_id"),
    Index("ix_best_by_kernel_id", "kernel_id", *_FILTERS),
    *(
        Index(f"ix_best_by_{order}", order, "kernel_id", *(name for name in _FILTERS if name != order))
        for order in ("time_us", "tflops", "speedup", "m", "n", "k")
    ),
)

# Every change of `best`. The newest id also tells an API process that its cached lookups are stale.
promotions = Table(
    "promotions",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("problem_key", String, nullable=False),
    Column("pool", String, nullable=False),
    Column("target", String, nullable=False),
    Column("kernel_id", ForeignKey("kernels.id")),
    Column("cause", String, nullable=False),
    Column("promoted_at", Double, nullable=False),
    Index("ix_promotions_problem", "problem_key", "id"),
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
    Column("pool", String, nullable=False),
    Column("target", String),  # null for an emulator
    Column("device_uuid", String),
    Column("broker", String, nullable=False),
    Column("version", String, nullable=False),
    Column("draining", Boolean, nullable=False),
    Column("presence_json", Text, nullable=False),
    Column("live_until", Double, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("name", String, nullable=False),
    Column("role", String, nullable=False),
    Column("secret_sha256", String, nullable=False, index=True, unique=True),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
)
