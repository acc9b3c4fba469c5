"""A GPU's peak rates, from its data sheet: no kernel can be faster than they allow."""

from tiletune.kernels.dtypes import DType
from tiletune.kernels.problem import Problem
from tiletune.kernels.targets import Pool, Target

# Dense 16-bit multiply-adds per SM or compute unit, and cycle.
_MACS_PER_CYCLE = {"sm_80": 1024, "sm_90a": 2048, "sm_100": 4096, "gfx942": 1024, "gfx950": 2048, "gfx1100": 256}
_USUAL_MACS_PER_CYCLE, _MFMA_F32_MACS_PER_CYCLE = 512, 128
_SLOW_INTEGERS = "gfx90a", "gfx1100"  # elsewhere, halving a type's width doubles its rate


def macs_per_cycle(target: Target, dtype: DType) -> int:
    if dtype == DType.F32:
        return _MFMA_F32_MACS_PER_CYCLE
    bits = 16 if target.architecture in _SLOW_INTEGERS else dtype.bits
    return _MACS_PER_CYCLE.get(target.architecture, _USUAL_MACS_PER_CYCLE) * 16 // bits


def peak_tflops(target: Target, dtype: DType) -> float | None:
    """At the boost clock. None on Vulkan, which does not report what it would take."""
    if target.pool == Pool.VULKAN:
        return None
    return 2 * macs_per_cycle(target, dtype) * target.sm_count * target.clock_mhz / 1e6


def floor_us(problem: Problem, target: Target) -> float | None:
    """The longer of the time to multiply and the time to move every operand once."""
    peak = peak_tflops(target, problem.dtype)
    return peak and max(problem.flops / peak / 1e6, problem.size_bytes / target.bandwidth_gb_s / 1e3)
