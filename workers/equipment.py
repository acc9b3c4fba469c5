"""What tuning works with: a worker's tools, and the compiled programs of one task."""

import hashlib
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

from tiletune.client.settings import Settings
from tiletune.client.wire import Evidence, Finding, Outcome, Trial
from tiletune.client.worker_wire import Lease, Winner
from tiletune.kernels.binary import Binary
from tiletune.kernels.compilers import compiler_for
from tiletune.kernels.errors import Refusal
from tiletune.kernels.plan import Program
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.space import generate
from tiletune.kernels.targets import Pool, Target
from tiletune.workers.bench import Bench
from tiletune.workers.compile_pool import CompilePool
from tiletune.workers.on_device import Setup
from tiletune.workers.sandbox import Failure, Sandbox
from tiletune.workers.stations import Station


class Progress(Protocol):
    """Where a task's trials go, and where it hears that it should stop."""

    def plan(self, trials: int | None) -> None: ...
    def record(self, trial: Trial) -> None: ...
    def should_stop(self) -> bool: ...


@dataclass(frozen=True)
class Equipment:
    """What a worker keeps from one task to the next."""

    settings: Settings
    station: Station | None
    compilers: CompilePool
    sandbox: Sandbox
    generate: Callable[[Problem, Schedule], Program] = generate

    def bench(
        self, problem: Problem, target: Target, guess_us: float, timed: bool = True, verified: bool = True
    ) -> Bench:
        setup = Setup(
            station=self.station,
            architecture=target.architecture,
            problem=problem,
            guess_us=guess_us,
            cache=self.settings.cache,
            timed=timed,
            verified=verified,
        )
        return Bench(self.sandbox, setup, self.settings.trial_timeout_s)

    def stop(self) -> None:
        self.compilers.stop()
        self.sandbox.stop()


class Programs:
    """Neither a source nor a plan depends on M, so one program serves a whole range."""

    def __init__(self, lease: Lease, equipment: Equipment) -> None:
        self._problem, self._target, self._equipment = lease.problem, lease.target, equipment
        self._withdrawn, architecture = lease.withdrawn, lease.target.architecture
        compiler_for(architecture).version(architecture)  # says at once what is missing
        self._compiles: dict[str, Future[Binary]] = {}  # by source

    def start(self, schedule: Schedule) -> tuple[Program, Future[Binary]]:
        program = self._equipment.generate(self._problem, schedule)
        if program.source not in self._compiles:
            self._compiles[program.source] = self._equipment.compilers.submit(program.source, self._target.architecture)
        return program, self._compiles[program.source]

    def built(self, schedule: Schedule, m: int | None = None) -> Program:
        """Raises `Failure` unless it compiles and fits the target, at this M or else the problem's own."""
        (program, compiling), target = self.start(schedule), self._target
        try:
            program.plan.check_limits(self._problem.resized(m=m or self._problem.m), target)
        except Refusal as refusal:
            raise Failure(Outcome.OVER_LIMITS, refusal.reason) from None
        binary = compiling.result()
        if self._withdrawn and hashlib.sha256(binary.code).hexdigest() in self._withdrawn:
            raise Failure(Outcome.OVER_LIMITS, "its binary was withdrawn")
        if binary.build.static_shared_bytes > target.shared_bytes:
            raise Failure(Outcome.OVER_LIMITS, f"declares {binary.build.static_shared_bytes} bytes of shared memory")
        # On AMD a spill goes to memory that the runtime must first set up, and such a kernel never wins.
        if target.pool == Pool.ROCM and binary.build.spill_bytes:
            reason = f"spills {binary.build.spill_bytes} bytes a lane, with {binary.build.registers} registers"
            raise Failure(Outcome.OVER_LIMITS, reason)
        return program.model_copy(update={"binary": binary.code})

    def winner(self, schedule: Schedule, m: int | None = None, **facts: Any) -> Winner:
        """`facts` are the rest of its finding: its checks, estimate and times."""
        program, station = self.built(schedule, m), self._equipment.station
        finding = Finding(
            schedule=schedule,
            evidence=Evidence.MEASURED if station else Evidence.EMULATED,
            driver=station and station.driver,
            plan=program.plan,
            build=self.start(schedule)[1].result().build,
            **facts,
        )
        return Winner(finding=finding, binary=program.binary, source=program.source, m=m)

    def cancel(self) -> None:
        for future in self._compiles.values():
            future.cancel()
