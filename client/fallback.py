"""A call computed by the caller's own array library: the same formula as the kernels', for any arrays."""

import math
from typing import Any

from tiletune.client.frameworks import Arrays, Framework

_FLOATS_OF_UNDER_32_BITS = "float8", "float16", "bfloat16"


def type_name(dtype: Any) -> str:
    """numpy's name for a type of any library."""
    return str(dtype).removeprefix("torch.")


def compute(
    framework: Framework, arrays: Arrays, activation: str | None, alpha: float, beta: float, out_dtype: str
) -> Any:
    """A new contiguous array. `out` is only read, as the old C."""
    a, b, old, bias, a_scale, b_scale = arrays
    dtype = type_name(a.dtype)
    bias = None if bias is None else bias.reshape(-1)
    stock = dtype == out_dtype and dtype in framework.native_types and a_scale is None and b_scale is None
    with framework.computing(a):
        if stock and alpha == 1 and not beta and b.ndim > 1:
            y = framework.linear(a, b, None if bias is None else framework.cast(bias, dtype))
        else:
            y, wide = _scaled_product(framework, a, b, a_scale, b_scale, out_dtype)
            if wide == "int64":
                alpha, beta = int(alpha), int(beta)
            y = y * alpha if alpha != 1 else y
            y = y if bias is None else y + framework.cast(bias, wide).reshape(y.shape[-1:] if b.ndim > 1 else ())
            y = y + beta * framework.cast(old, wide) if beta else y
        if activation == "gated_silu":
            half = y.shape[-1] // 2
            y = framework.activated("silu", y[..., :half]) * y[..., half:]
        elif activation:
            y = framework.activated(activation, y)
        return framework.contiguous(framework.cast(y, out_dtype))


def _scaled_product(
    framework: Framework, a: Any, b: Any, a_scale: Any, b_scale: Any, out_dtype: str
) -> tuple[Any, str]:
    """Before any rounding to the output's type; and the type that it has."""
    dtype = type_name(a.dtype)
    # GPU libraries multiply no integers. float64 holds every sum of 8-bit products exactly.
    small_integers = dtype in ("int8", "uint8")
    wide = "float64" if small_integers else "float32" if dtype.startswith(_FLOATS_OF_UNDER_32_BITS) else dtype
    if dtype == "uint8":
        a, b = _unpacked(framework, a), _unpacked(framework, b)
    y = framework.cast(a, wide) @ framework.cast(b, wide)
    row_axes = tuple(y.shape[: y.ndim - (b.ndim > 1)])
    if a_scale is not None:
        shape = _lined_up(a_scale, row_axes)
        y = y * framework.cast(a_scale, wide).reshape((*shape, 1) if b.ndim > 1 else shape)
    if b_scale is not None:
        shape = _lined_up(b_scale, (*b.shape[:-2], b.shape[-1]) if b.ndim > 1 else ())
        each_matrix = len(shape) > 1 and a.ndim > 1
        y = y * framework.cast(b_scale, wide).reshape((*shape[:-1], 1, shape[-1]) if each_matrix else shape)
    if small_integers and "int" in out_dtype:  # an s32 result wraps
        return framework.cast(y, "int64"), "int64"
    return y, wide


def _lined_up(scale: Any, axes: tuple[int, ...]) -> tuple[int, ...]:
    """A scale is one number, one for each row or column, or that for each matrix of the batch."""
    count = math.prod(scale.shape)
    return () if count == 1 else axes if count == math.prod(axes) else axes[-1:]


def _unpacked(framework: Framework, packed: Any) -> Any:
    """Of two s4 values, the first takes the low half of the byte."""
    transposed = framework.view(packed).is_transposed
    codes = framework.cast(packed.swapaxes(-1, -2) if transposed else packed, "int32")
    pairs = framework.xp.stack([codes & 15, codes >> 4], -1)
    values = ((pairs ^ 8) - 8).reshape((*codes.shape[:-1], 2 * codes.shape[-1]))
    return values.swapaxes(-1, -2) if transposed else values
