"""Turns a plan and a call into the array of argument pointers that a launch takes."""

import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tiletune.kernels.formula import evaluate
from tiletune.kernels.plan import Call, LaunchPlan, Matrix, TensorMap

_FORMATS = {"i32": "i", "u64": "Q", "tensor_map": "128x"}
# Each argument gets a slot this large and this aligned. The driver wants a tensor map on a 64-byte boundary.
_SLOT_BYTES = 128

EncodeTensorMap = Callable[[int, TensorMap, Matrix, int], None]


class Workspace(NamedTuple):
    """Addresses of a plan's scratch memory."""

    partials: int = 0
    counters: int = 0


class Arguments(NamedTuple):
    blocks: int
    address: int  # of the array of pointers
    sizes: list[int]
    memory: object  # keeps the addresses valid


def bind(plan: LaunchPlan, call: Call, workspace: Workspace, resident: int, encode: EncodeTensorMap) -> Arguments:
    plan.check_call(call)
    values = call.values | workspace._asdict() | {"resident": resident}
    count = len(plan.arguments)
    memory = np.zeros((count + 1) * _SLOT_BYTES + count * 8, np.uint8)
    base = memory.ctypes.data
    first = -base % _SLOT_BYTES
    offsets = range(first, first + count * _SLOT_BYTES, _SLOT_BYTES)
    for offset, argument in zip(offsets, plan.arguments, strict=True):
        if isinstance(argument, TensorMap):
            encode(base + offset, argument, getattr(call, argument.matrix), call.batch)
        else:
            struct.pack_into(_FORMATS[argument.type], memory.data, offset, evaluate(argument.value, values))
    struct.pack_into(f"{count}Q", memory.data, offsets.stop, *(base + offset for offset in offsets))
    sizes = [struct.calcsize(_FORMATS[argument.type]) for argument in plan.arguments]
    return Arguments(evaluate(plan.blocks, values), base + offsets.stop, sizes, memory)
