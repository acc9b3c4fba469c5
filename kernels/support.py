"""Whether a problem can be tuned for a target at all: the checks made before anything is queued."""

from collections.abc import Iterable, Mapping

from tiletune.kernels.dtypes import DType
from tiletune.kernels.errors import Refusal
from tiletune.kernels.intrinsics import INTRINSICS, Intrinsic, intrinsics_of
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.space import schedules_of
from tiletune.kernels.targets import GIB, KNOWN_TARGETS, Target

_FLOAT_OUTPUTS = DType.F16, DType.BF16, DType.F32
# Tuning holds the operands twice, once to verify and once to time, beside the context and the workspaces.
_COPIES, _RESERVED_BYTES = 2, 2 * GIB
# What to use instead of a type that a target lacks, the nearest first.
_NEAREST = {
    DType.F32: (DType.TF32, DType.BF16, DType.F16),
    DType.TF32: (DType.F32, DType.BF16, DType.F16),
    DType.E4M3: (DType.E4M3FNUZ, DType.BF16, DType.F16),
    DType.E5M2: (DType.E5M2FNUZ, DType.BF16, DType.F16),
    DType.E4M3FNUZ: (DType.E4M3, DType.BF16, DType.F16),
    DType.E5M2FNUZ: (DType.E5M2, DType.BF16, DType.F16),
    DType.S4: (DType.S8, DType.F16),
    DType.S32: (DType.S8, DType.F16),
}


def usable_intrinsics(problem: Problem, target: Target, pinned: str | None = None) -> list[Intrinsic]:
    """The intrinsics that the search may choose from. Refuses a problem that none can compute."""
    typed = _of_type(problem, target)
    _check_types(problem)
    _check_packing(problem)
    _check_memory(problem, target)
    wide = [record for record in typed if record.acc_dtype != DType.F16]
    narrow = [record for record in typed if record.acc_dtype == DType.F16 and problem.accumulate == "f16"]
    if pinned is not None:
        return [_pinned(_find_intrinsic(pinned, target), problem, narrow + wide)]
    if not (usable := narrow or wide):
        raise Refusal("accumulate", f"{target.name} adds {problem.dtype} only in f16. Set accumulate to f16")
    return [record for record in usable if record.is_native(target.architecture)] or usable


def check_tunable(
    problem: Problem, target: Target, pinned: str | None = None, factors: Mapping[str, object] | None = None
) -> None:
    """Refuses what `legal_schedules` would, and stops at the first schedule that fits."""
    factors = dict(factors or {})
    records = usable_intrinsics(problem, target, pinned or _take_intrinsic(factors))
    schedules = (schedule for record in records for schedule in schedules_of(record, problem, target))
    if factors and not any(factors.items() <= vars(schedule).items() for schedule in schedules):
        legal_schedules(problem, target, records[0].name if len(records) == 1 else None, factors)


def legal_schedules(
    problem: Problem, target: Target, pinned: str | None = None, factors: Mapping[str, object] | None = None
) -> list[Schedule]:
    """The table that the search picks from, narrowed to the rows with these factors."""
    factors = dict(factors or {})
    records = usable_intrinsics(problem, target, pinned or _take_intrinsic(factors))
    table = [schedule for record in records for schedule in schedules_of(record, problem, target)]
    for name, value in factors.items():
        rows = [schedule for schedule in table if getattr(schedule, name) == value]
        if not rows:
            choices = _listed(sorted({getattr(schedule, name) for schedule in table}))
            reason = f"no legal schedule of {problem} on {target.name} has {name}={value!s:.40}"
            raise Refusal(f"schedule.{name}", f"{reason} with the factors before it. It can be: {choices}")
        table = rows
    return table


def _take_intrinsic(factors: dict[str, object]) -> str | None:
    """As a factor it pins too, so that a schedule can name an intrinsic that the search would leave out."""
    return str(factors.pop("intrinsic")) if "intrinsic" in factors else None


def _listed(items: Iterable[object]) -> str:
    return ", ".join(dict.fromkeys(map(str, items))) or "none"


def _of_type(problem: Problem, target: Target) -> list[Intrinsic]:
    available = intrinsics_of(target)
    if not available:
        architectures = _listed(known.architecture for known in KNOWN_TARGETS if known.pool == target.pool)
        raise Refusal("target", f"{target.name} is {target.architecture}; there are kernels for {architectures}")
    if typed := [record for record in available if record.dtype == problem.dtype]:
        return typed
    types = [record.dtype for record in available]
    nearest = next((dtype for dtype in _NEAREST.get(problem.dtype, (DType.F16,)) if dtype in types), types[0])
    caveat = ", which reads only 10 bits of each mantissa" if nearest == DType.TF32 else ""
    raise Refusal(
        "dtype",
        f"there is no {problem.dtype} kernel for {target.name} ({target.architecture}). "
        f"The nearest is {nearest}{caveat}. It has: {_listed(types)}",
    )


def _check_types(problem: Problem) -> None:
    dtype, out_dtype = problem.dtype, problem.out_dtype
    if problem.b_dtype and not (
        dtype.is_fp8 and problem.b_dtype.is_fp8 and ("fnuz" in dtype) == ("fnuz" in problem.b_dtype)
    ):
        reason = "only e4m3 and e5m2 mix, or their fnuz forms"
        raise Refusal("b_dtype", f"cannot multiply {dtype} by {problem.b_dtype}: {reason}. Use {dtype} for both")
    outputs = (*_FLOAT_OUTPUTS, DType.S32) if dtype.is_integer else _FLOAT_OUTPUTS
    if out_dtype not in outputs and not dtype == out_dtype == DType.TF32:
        raise Refusal("out_dtype", f"{dtype} cannot give {out_dtype}. Use {_listed(outputs)}")
    if problem.scale and dtype.bits > 8:
        raise Refusal("scale", f"scales are for 8-bit and 4-bit inputs, not {dtype}. Use alpha, or e4m3 or s8")
    if out_dtype.is_integer and (problem.scale or problem.activation not in (None, "relu")):
        what = "a scaled result" if problem.scale else problem.activation
        raise Refusal("out_dtype", f"{what} is not an integer. Set out_dtype to {_listed(_FLOAT_OUTPUTS)}")
    if problem.beta and problem.b_parts > 1:
        raise Refusal("beta", "the old C is neither the gate nor the up half. Leave beta out, and add C to the result")
    allowed = "f16" if dtype == DType.F16 else "fast" if dtype.is_fp8 else None
    if problem.accumulate not in (None, allowed):
        advice = f"Use {allowed}, or leave it out" if allowed else "Leave it out"
        raise Refusal("accumulate", f"f16 is for f16 inputs, and fast for fp8; this is {dtype}. {advice}")


def _check_packing(problem: Problem) -> None:
    if problem.dtype == DType.S4:
        for name in "m" if problem.trans_a else "k", "k" if problem.trans_b else "n":
            if (size := getattr(problem, name)) % 2:
                raise Refusal(
                    name, f"s4 packs two values to a byte along {name}, so it must be even. Use {size + 1}, or s8"
                )


def _check_memory(problem: Problem, target: Target) -> None:
    limit_bytes = (target.memory_bytes - min(_RESERVED_BYTES, target.memory_bytes // 2)) // _COPIES
    if problem.size_bytes > limit_bytes:
        raise Refusal(
            max(("m", "n", "k", "batch"), key=lambda size: getattr(problem, size)),
            f"A, B and C of {problem} take {problem.size_bytes / GIB:,.1f} GiB; {target.name} has the memory to tune "
            f"up to {limit_bytes / GIB:.1f} GiB. Use a smaller m, n, k or batch",
        )


def _find_intrinsic(name: str, target: Target) -> Intrinsic:
    available = intrinsics_of(target)
    record = {record.name.lower(): record for record in (*INTRINSICS.values(), *available)}.get(name.strip().lower())
    choices = _listed(record.name for record in available)
    if record is None:
        raise Refusal("intrinsic", f"unknown intrinsic {name!r:.42}. {target.name} has: {choices}")
    if record not in available:
        fact = f"{record.name} needs {record.needs}; {target.name} is {target.architecture}"
        raise Refusal("intrinsic", f"{fact}. It has: {choices}")
    return record


def _pinned(record: Intrinsic, problem: Problem, allowed: list[Intrinsic]) -> Intrinsic:
    if record in allowed:
        return record
    others = _listed(other.name for other in allowed)
    if record.dtype == problem.dtype:
        raise Refusal(
            "intrinsic", f"{record.name} adds in f16, which can overflow. Set accumulate to f16, or use: {others}"
        )
    raise Refusal("intrinsic", f"{record.name} takes {record.dtype}, not {problem.dtype}. Use one of: {others}")
