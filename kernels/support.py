"""Whether a problem can be tuned for a target at all: the checks made before anything is queued."""

from collections.abc import Mapping

from tiletune.kernels.dtypes import DType
from tiletune.kernels.errors import Refusal
from tiletune.kernels.intrinsics import INTRINSICS, Intrinsic, intrinsics_of
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.space import schedules_of
from tiletune.kernels.targets import GIB, Target

OUTPUT_TYPES = (DType.F16, DType.BF16, DType.F32)
# Tuning holds the operands twice, once to verify and once to time, beside the context and the workspaces.
_COPIES, _RESERVED_BYTES = 2, 2 * GIB


def find_intrinsic(name: str, target: Target) -> Intrinsic:
    record = next((record for record in INTRINSICS.values() if record.name.lower() == name.strip().lower()), None)
    choices = ", ".join(record.name for record in intrinsics_of(target)) or "none"
    if record is None:
        raise Refusal("intrinsic", f"unknown intrinsic {name!r:.42}. {target.name} has: {choices}")
    if not record.runs_on(target):
        fact = f"{record.name} needs {record.needs}; {target.name} is {target.architecture}"
        raise Refusal("intrinsic", f"{fact}. It has: {choices}")
    return record


def usable_intrinsics(problem: Problem, target: Target, pinned: str | None = None) -> list[Intrinsic]:
    """The intrinsics that the search may choose from. Refuses a problem that none can compute."""
    available = intrinsics_of(target)
    if not available:
        oldest = min(record.min_capability for record in INTRINSICS.values())
        raise Refusal("target", f"{target.name} is {target.architecture}; the kernels need sm_{oldest} or newer")
    usable = [record for record in available if record.dtype == problem.dtype]
    if not usable:
        types = ", ".join(dict.fromkeys(record.dtype for record in available))
        raise Refusal("dtype", f"there is no {problem.dtype} kernel for {target.name}. It has: {types}")
    if problem.out_dtype not in OUTPUT_TYPES:
        raise Refusal("out_dtype", f"{problem.dtype} cannot give {problem.out_dtype}. Use {', '.join(OUTPUT_TYPES)}")
    for field in ("bias", "activation", "scale", "alpha", "beta", "b_dtype", "shared_b"):
        if getattr(problem, field):
            raise Refusal(field, "the kernels have no fused epilogue. Leave it out, and apply it to the result")
    if problem.accumulate:
        raise Refusal("accumulate", f"{problem.dtype} kernels accumulate in f32. Leave it out")
    _check_memory(problem, target)
    return usable if pinned is None else [_pinned(find_intrinsic(pinned, target), problem, target, usable)]


def legal_schedules(
    problem: Problem, target: Target, pinned: str | None = None, factors: Mapping[str, object] | None = None
) -> list[Schedule]:
    """The table that the search picks from, narrowed to the rows with these factors."""
    records = usable_intrinsics(problem, target, pinned)
    table = [schedule for record in records for schedule in schedules_of(record, problem, target)]
    for name, value in (factors or {}).items():
        rows = [schedule for schedule in table if getattr(schedule, name) == value]
        if not rows:
            choices = ", ".join(map(str, sorted({getattr(schedule, name) for schedule in table})))
            reason = f"no legal schedule of {problem} on {target.name} has {name}={value!s:.40}"
            raise Refusal(f"schedule.{name}", f"{reason} with the factors before it. It can be: {choices}")
        table = rows
    return table


def _check_memory(problem: Problem, target: Target) -> None:
    limit_bytes = (target.memory_bytes - _RESERVED_BYTES) // _COPIES
    if problem.size_bytes > limit_bytes:
        raise Refusal(
            max(("m", "n", "k", "batch"), key=lambda size: getattr(problem, size)),
            f"A, B and C of {problem} take {problem.size_bytes / GIB:,.1f} GiB; {target.name} has the memory to tune "
            f"up to {limit_bytes / GIB:.1f} GiB. Use a smaller m, n, k or batch",
        )


def _pinned(record: Intrinsic, problem: Problem, target: Target, usable: list[Intrinsic]) -> Intrinsic:
    others = ", ".join(other.name for other in usable if other != record)
    if record not in usable:
        raise Refusal("intrinsic", f"{record.name} takes {record.dtype}, not {problem.dtype}. Use one of: {others}")
    if next(schedules_of(record, problem, target), None) is None:
        raise Refusal("intrinsic", f"{record.name} needs rows of A and B that are multiples of 16 bytes. Use {others}")
    return record
