"""Turns a plan and a call into the arguments of its launches."""

import ast
import ctypes
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from tiletune.kernels.errors import Refusal
from tiletune.kernels.formula import evaluate
from tiletune.kernels.plan import MATRICES, Call, Coefficient, Launch, LaunchPlan, Scalar, TensorMap, Workspace

_FORMATS = {"i32": "i", "f32": "f", "u64": "Q", "tensor_map": "128x"}
_MAP_ALIGNMENT_BYTES = 128  # that of CUtensorMap

# What may change between two launches of one size and layout: these addresses, and then alpha and beta.
ADDRESSES = *MATRICES, *Workspace._fields
Values = tuple[Any, ...]
_VALUES = struct.Struct(f"{len(ADDRESSES)}Q2f")
_COEFFICIENT_OFFSETS = {"alpha": _VALUES.size - 8, "beta": _VALUES.size - 4}


class Tensor(NamedTuple):
    """The values of a tensor map's formulas."""

    address: int
    sizes: list[int]
    pitches: list[int]


EncodeTensorMap = Callable[[int, TensorMap, Tensor], None]
MoveTensorMap = Callable[[ctypes.c_void_p, ctypes.c_void_p], None]  # the map, and its new address


class Arguments(NamedTuple):
    launch: Launch
    blocks: int
    packed: memoryview  # the values in order, each on its own alignment
    pointers: "ctypes.Array[ctypes.c_void_p]"  # to each of them
    sizes: list[int]
    values: dict[str, int]  # what the formulas read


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
        packed = memoryview(memory)[start:offset]
        return Arguments(launch, evaluate(launch.blocks, values), packed, pointers, sizes, values)

    return [bound(launch) for launch in plan.launches]


def values_of(call: Call, workspace: Workspace) -> Values:
    return *(matrix.address for matrix in call.matrices.values()), *workspace, call.alpha, call.beta


def address_slots(plan: LaunchPlan) -> list[list[int | None]]:
    """For each argument of each launch, which of `ADDRESSES` it moves with.

    Refuses a plan that does anything with an address but add to it and, in its needs, test its alignment.
    """
    slots: dict[str, int | None] = {name: slot for slot, name in enumerate(ADDRESSES)}

    def slot_of(node: ast.AST) -> int | None:
        if isinstance(node, ast.Name):
            return slots.get(node.id)
        found = [slot for slot in map(slot_of, ast.iter_child_nodes(node)) if slot is not None]
        if len(found) > (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add)):
            raise Refusal("plan", f"computes with an address in {ast.unparse(node)!r}")
        return found[0] if found else None

    def read(formula: str, *without_addresses: str) -> int | None:
        for other in without_addresses:
            if read(other) is not None:
                raise Refusal("plan", f"takes an address for a size in {other!r}")
        return slot_of(ast.parse(formula, mode="eval").body)

    def argument_slot(argument: Scalar | Coefficient | TensorMap) -> int | None:
        if isinstance(argument, TensorMap):
            return read(argument.address, *argument.sizes, *argument.pitches)
        return read(argument.value) if argument.type == "u64" else read("0", argument.value)

    for name, formula in plan.definitions:
        slots[name] = read(formula)
    read("0", plan.scratch_bytes, plan.counter_bytes, *(launch.blocks for launch in plan.launches))
    return [[argument_slot(argument) for argument in launch.arguments] for launch in plan.launches]


def mover(
    bound: list[Arguments],
    slots: list[list[int | None]],
    call: Call,
    workspace: Workspace,
    move_map: MoveTensorMap | None,
) -> Callable[[Values], None]:
    """Gives the arguments that `bind` made for this call new values, without evaluating a formula.

    Their `pointers` are redirected to one block that holds the values, so most of the work is a single write.
    """
    first, block = values_of(call, workspace), ctypes.create_string_buffer(_VALUES.size)
    start, pack = ctypes.addressof(block), _VALUES.pack_into
    shifted: list[tuple[ctypes.c_uint64, int, int]] = []
    maps: dict[TensorMap, tuple[ctypes.c_void_p, ctypes.c_void_p, int, int]] = {}
    for arguments, launch_slots in zip(bound, slots, strict=True):
        pointers = arguments.pointers
        for index, (argument, slot) in enumerate(zip(arguments.launch.arguments, launch_slots, strict=True)):
            if isinstance(argument, Coefficient):
                pointers[index] = start + _COEFFICIENT_OFFSETS[argument.value]
            elif slot is None:
                continue
            elif isinstance(argument, TensorMap):
                address = evaluate(argument.address, arguments.values)
                tensor_map = ctypes.c_void_p(pointers[index]), ctypes.c_void_p(address), slot, address - first[slot]
                pointers[index] = maps.setdefault(argument, tensor_map)[0]  # equal maps are moved once
            elif offset := (value := ctypes.c_uint64.from_address(pointers[index] or 0)).value - first[slot]:
                shifted.append((value, slot, offset))
            else:
                pointers[index] = start + 8 * slot
    tensor_maps = list(maps.values())

    def move(values: Values) -> None:
        pack(block, 0, *values)
        for value, slot, offset in shifted:
            value.value = values[slot] + offset
        for tensor_map, held, slot, offset in tensor_maps:
            if held.value != (address := values[slot] + offset):
                held.value = address
                move_map(tensor_map, held)  # type: ignore[misc]

    move.memory = [arguments.packed.obj for arguments in bound]  # type: ignore[attr-defined]  # pointed into
    return move
