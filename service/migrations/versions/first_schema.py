"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "artifacts",
        sa.Column("sha256", sa.String(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("sha256"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("first_task_id", ID, nullable=False),
        sa.Column("problems", sa.Integer(), nullable=False),
        sa.Column("pool", sa.String(), nullable=False),
        sa.Column("target", sa.String(), nullable=False),
        sa.Column("target_json", sa.Text(), nullable=False),
        sa.Column("options_json", sa.Text(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("submitted_by", sa.String(), nullable=True),
        sa.Column("idempotency_key", sa.String(), nullable=True),
        sa.Column("request_sha256", sa.String(), nullable=True),
        sa.Column("needs_device", sa.Boolean(), nullable=False),
        sa.Column("cancelled", sa.Boolean(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("queued_tasks", sa.Integer(), nullable=False),
        sa.Column("running_tasks", sa.Integer(), nullable=False),
        sa.Column("succeeded_tasks", sa.Integer(), nullable=False),
        sa.Column("failed_tasks", sa.Integer(), nullable=False),
        sa.Column("cancelled_tasks", sa.Integer(), nullable=False),
        sa.Column("settled_trials", sa.Integer(), nullable=False),
        sa.Column("deadline", sa.Double(), nullable=True),
        sa.Column("idle_since", sa.Double(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_jobs_finished_at", "jobs", ["finished_at"])
    op.create_index("ix_jobs_first_task_id", "jobs", ["first_task_id"], unique=True)
    op.create_index("ix_jobs_idempotency_key", "jobs", ["idempotency_key"], unique=True)
    op.create_index("ix_jobs_state", "jobs", ["state", "first_task_id"])
    op.create_table(
        "targets",
        sa.Column("pool", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("target_json", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("pool", "name"),
    )
    op.create_table(
        "tokens",
        sa.Column("id", ID, autoincrement=False, nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("secret_sha256", sa.String(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("revoked_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_tokens_secret_sha256", "tokens", ["secret_sha256"], unique=True)
    op.create_table(
        "withdrawals",
        sa.Column("id", ID, autoincrement=False, nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("whole_binary", sa.Boolean(), nullable=False),
        sa.Column("withdrawn_by", sa.String(), nullable=False),
        sa.Column("withdrawn_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("pool", sa.String(), nullable=False),
        sa.Column("target", sa.String(), nullable=True),
        sa.Column("device_uuid", sa.String(), nullable=True),
        sa.Column("broker", sa.String(), nullable=False),
        sa.Column("version", sa.String(), nullable=False),
        sa.Column("draining", sa.Boolean(), nullable=False),
        sa.Column("presence_json", sa.Text(), nullable=False),
        sa.Column("live_until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "dispatch_tables",
        sa.Column("id", ID, autoincrement=False, nullable=False),
        sa.Column("shape_key", sa.String(), nullable=False),
        sa.Column("pool", sa.String(), nullable=False),
        sa.Column("target", sa.String(), nullable=False),
        sa.Column("dtype", sa.String(), nullable=False),
        sa.Column("n", sa.Integer(), nullable=False),
        sa.Column("k", sa.Integer(), nullable=False),
        sa.Column("pinned", sa.Boolean(), nullable=False),
        sa.Column("table_json", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_dispatch_tables_shape_key", "dispatch_tables", ["shape_key"])
    op.create_table(
        "kernels",
        sa.Column("id", ID, autoincrement=False, nullable=False),
        sa.Column("problem_key", sa.String(), nullable=False),
        sa.Column("pool", sa.String(), nullable=False),
        sa.Column("target", sa.String(), nullable=False),
        sa.Column("evidence", sa.String(), nullable=False),
        sa.Column("binary_sha256", sa.String(), nullable=False),
        sa.Column("source_sha256", sa.String(), nullable=False),
        sa.Column("withdrawal_id", ID, nullable=True),
        sa.Column("table_id", ID, nullable=True),
        sa.Column("kernel_json", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["table_id"], ["dispatch_tables.id"]),
        sa.ForeignKeyConstraint(["binary_sha256"], ["artifacts.sha256"]),
        sa.ForeignKeyConstraint(["source_sha256"], ["artifacts.sha256"]),
        sa.ForeignKeyConstraint(["withdrawal_id"], ["withdrawals.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_kernels_binary", "kernels", ["binary_sha256", "withdrawal_id"])
    op.create_index("ix_kernels_table_id", "kernels", ["table_id"])
    op.create_index("ix_kernels_withdrawal_id", "kernels", ["withdrawal_id"])
    op.create_table(
        "best",
        sa.Column("problem_key", sa.String(), nullable=False),
        sa.Column("pool", sa.String(), nullable=False),
        sa.Column("target", sa.String(), nullable=False),
        sa.Column("kernel_id", ID, nullable=False),
        sa.Column("evidence", sa.String(), nullable=False),
        sa.Column("variant", sa.String(), nullable=False),
        sa.Column("dtype", sa.String(), nullable=False),
        sa.Column("intrinsic", sa.String(), nullable=False),
        sa.Column("m", sa.Integer(), nullable=False),
        sa.Column("n", sa.Integer(), nullable=False),
        sa.Column("k", sa.Integer(), nullable=False),
        sa.Column("time_us", sa.Double(), nullable=True),
        sa.Column("tflops", sa.Double(), nullable=True),
        sa.Column("speedup", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["kernel_id"], ["kernels.id"]),
        sa.PrimaryKeyConstraint("problem_key", "pool", "target"),
    )
    op.create_index(
        "ix_best_by_k", "best", ["k", "kernel_id", "pool", "target", "dtype", "intrinsic", "evidence", "m", "n"]
    )
    op.create_index(
        "ix_best_by_kernel_id", "best", ["kernel_id", "pool", "target", "dtype", "intrinsic", "evidence", "m", "n", "k"]
    )
    op.create_index(
        "ix_best_by_m", "best", ["m", "kernel_id", "pool", "target", "dtype", "intrinsic", "evidence", "n", "k"]
    )
    op.create_index(
        "ix_best_by_n", "best", ["n", "kernel_id", "pool", "target", "dtype", "intrinsic", "evidence", "m", "k"]
    )
    op.create_index(
        "ix_best_by_speedup",
        "best",
        ["speedup", "kernel_id", "pool", "target", "dtype", "intrinsic", "evidence", "m", "n", "k"],
    )
    op.create_index(
        "ix_best_by_tflops",
        "best",
        ["tflops", "kernel_id", "pool", "target", "dtype", "intrinsic", "evidence", "m", "n", "k"],
    )
    op.create_index(
        "ix_best_by_time_us",
        "best",
        ["time_us", "kernel_id", "pool", "target", "dtype", "intrinsic", "evidence", "m", "n", "k"],
    )
    op.create_index("ix_best_neighbours", "best", ["variant", "pool", "target", "evidence", "m", "n", "k", "kernel_id"])
    op.create_table(
        "promotions",
        sa.Column("id", ID, autoincrement=False, nullable=False),
        sa.Column("problem_key", sa.String(), nullable=False),
        sa.Column("pool", sa.String(), nullable=False),
        sa.Column("target", sa.String(), nullable=False),
        sa.Column("kernel_id", ID, nullable=True),
        sa.Column("cause", sa.String(), nullable=False),
        sa.Column("promoted_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["kernel_id"], ["kernels.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_promotions_problem", "promotions", ["problem_key", "id"])
    op.create_table(
        "tasks",
        sa.Column("id", ID, autoincrement=False, nullable=False),
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("problem_json", sa.Text(), nullable=False),
        sa.Column("m_range", sa.Text(), nullable=True),
        sa.Column("calls", sa.BigInteger(), nullable=False),
        sa.Column("weight", sa.Double(), nullable=False),
        sa.Column("ends_at", sa.Double(), nullable=True),
        sa.Column("search_key", sa.String(), nullable=True),
        sa.Column("depth", sa.Integer(), nullable=True),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("expiries", sa.Integer(), nullable=False),
        sa.Column("worker_id", sa.String(), nullable=True),
        sa.Column("device_uuid", sa.String(), nullable=True),
        sa.Column("emulated", sa.Boolean(), nullable=True),
        sa.Column("lease_until", sa.Double(), nullable=True),
        sa.Column("planned_trials", sa.Integer(), nullable=True),
        sa.Column("trials", sa.Integer(), nullable=False),
        sa.Column("failed_trials", sa.Integer(), nullable=False),
        sa.Column("best_time_us", sa.Double(), nullable=True),
        sa.Column("kernel_id", ID, nullable=True),
        sa.Column("table_id", ID, nullable=True),
        sa.Column("message", sa.Text(), nullable=True),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"]),
        sa.ForeignKeyConstraint(["table_id"], ["dispatch_tables.id"]),
        sa.ForeignKeyConstraint(["kernel_id"], ["kernels.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_tasks_search_key", "tasks", ["search_key"])
    op.create_index("ix_tasks_state", "tasks", ["state", "job_id", "weight", "id"])
    op.create_table(
        "trials",
        sa.Column("task_id", ID, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("outcome", sa.String(), nullable=False),
        sa.Column("time_us", sa.Double(), nullable=True),
        sa.Column("trial_json", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["task_id"], ["tasks.id"]),
        sa.PrimaryKeyConstraint("task_id", "number"),
    )
