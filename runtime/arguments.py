"""Turns a plan and a call into the arguments of its launches."""

import ctypes
import struct
from collections.abc import Callable
from typing import NamedTuple

from tiletune.kernels.formula import evaluate
from tiletune.kernels.plan import Call, Coefficient, Launch, LaunchPlan, TensorMap, Workspace

_FORMATS = {"i32": "i", "f32": "f", "u64": "Q", "tensor_map": "128x"}
_MAP_ALIGNMENT_BYTES = 64  # what the driver asks for


class Tensor(NamedTuple):
    """The values of a tensor map's formulas."""

    address: int
    sizes: list[int]
    pitches: list[int]


EncodeTensorMap = Callable[[int, TensorMap, Tensor], None]


class Arguments(NamedTuple):
    launch: Launch
    blocks: int
    packed: memoryview  # the values in order, each on its own alignment
    pointers: "ctypes.Array[ctypes.c_void_p]"  # to each of them
    sizes: list[int]


def bind(
    plan: LaunchPlan, call: Call, workspace: Workspace, resident: int = 1, encode: EncodeTensorMap | None = None
) -> list[Arguments]:
    values = plan.values(call, workspace, resident)

    def bound(launch: Launch) -> Arguments:
        sizes = [struct.calcsize(_FORMATS[argument.type]) for argument in launch.arguments]
        memory = ctypes.create_string_buffer(2 * sum(sizes) + _MAP_ALIGNMENT_BYTES)
        base = ctypes.addressof(memory)
        start = offset = -base % _MAP_ALIGNMENT_BYTES
        pointers = (ctypes.c_void_p * len(sizes))()
        for index, (argument, size) in enumerate(zip(launch.arguments, sizes, strict=True)):
            offset += -(base + offset) % min(size, _MAP_ALIGNMENT_BYTES)
            pointers[index] = base + offset
            if isinstance(argument, TensorMap):
                assert encode
                extents, pitches = ([evaluate(f, values) for f in part] for part in (argument.sizes, argument.pitches))
                encode(base + offset, argument, Tensor(evaluate(argument.address, values), extents, pitches))
            else:
                is_float = isinstance(argument, Coefficient)
                value = getattr(call, argument.value) if is_float else evaluate(argument.value, values)
                struct.pack_into(_FORMATS[argument.type], memory, offset, value)
            offset += size
        return Arguments(launch, evaluate(launch.blocks, values), memoryview(memory)[start:offset], pointers, sizes)

    return [bound(launch) for launch in plan.launches]
