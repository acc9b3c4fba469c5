"""A kernel as a row of a table."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection

from tiletune.client.wire import Evidence, Kernel, Reply
from tiletune.kernels.problem import Problem
from tiletune.kernels.roofline import floor_us
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import Pool, Target
from tiletune.service import catalogue


class KernelRow(Reply):
    """Without the launch plan, which is slow to check, or the estimate, which must never pass for a time."""

    id: int
    problem: Problem
    pool: Pool
    target: str
    schedule: Schedule
    evidence: Evidence
    time_us: float | None = None
    spread_us: float | None = None
    vendor_time_us: float | None = None
    binary_sha256: str
    created_at: datetime
    table_id: int | None = None

    @classmethod
    def of(cls, kernel: Kernel) -> "KernelRow":
        return cls.model_validate(kernel, from_attributes=True)

    @property
    def tflops(self) -> float | None:
        return self.time_us and self.problem.tflops(self.time_us)

    @property
    def speedup(self) -> float | None:
        return self.time_us and self.vendor_time_us and self.vendor_time_us / self.time_us

    def model_among(self, targets: Sequence[Target]) -> Target | None:
        return next((target for target in targets if target.name == self.target and target.pool == self.pool), None)

    def roofline_share(self, targets: Sequence[Target]) -> float | None:
        target = self.model_among(targets)
        floor = floor_us(self.problem, target) if target else None
        return self.time_us and floor and floor / self.time_us


def kernel_rows(connection: Connection, kernel_ids: Sequence[int]) -> list[KernelRow]:
    return [KernelRow.model_validate_json(text) for text in catalogue.texts_of(connection, kernel_ids)]
