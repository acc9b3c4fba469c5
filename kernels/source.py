"""Assembles a kernel's source: constants, code generated from the intrinsic's record, and the templates."""

import functools
from collections.abc import Mapping
from importlib import resources

from tiletune.kernels.intrinsics import Intrinsic
from tiletune.kernels.layout import Layout, Step


@functools.cache
def template(name: str) -> str:
    return (resources.files("tiletune.kernels") / "templates" / name).read_text()


def constants(values: Mapping[str, int]) -> str:
    return "".join(f"constexpr int {name} = {int(value)};\n" for name, value in values.items())


def lane_map(name: str, layout: Layout) -> str:
    def terms(variable: str, steps: tuple[Step, ...], axis: int) -> list[str]:
        return [f"({variable} >> {bit} & 1) * {step[axis]}" for bit, step in enumerate(steps) if step[axis]]

    lines = [f"struct {name} {{", f"  static constexpr int ELEMENTS = {layout.elements};"]
    for axis, function in enumerate(("row", "column")):
        formula = " ^ ".join(terms("lane", layout.lane_bits, axis) + terms("element", layout.element_bits, axis))
        lines.append(f"  static DEVICE int {function}(int lane, int element) {{\n    return {formula};\n  }}")
    return "\n".join([*lines, "};\n"])


def mma_wrapper(record: Intrinsic) -> str:
    assert record.a and record.b
    d = record.accumulator.elements
    a, b = (layout.elements * record.dtype.bits // 32 for layout in (record.a, record.b))
    operands = ", ".join((_registers(0, d), _registers(d, a), _registers(d + a, b), _registers(0, d)))
    return _wrapper(
        "DEVICE void mma(float* d, const u32* a, const u32* b)",
        emulated=f'emulator::mma("{record.instruction}", d, a, b);',
        real=f'asm volatile("{record.instruction} {operands};"\n'
        f"    : {_bound('+f', 'd', d)}\n    : {_bound('r', 'a', a)}, {_bound('r', 'b', b)});",
    )


def wgmma_wrapper(record: Intrinsic, width: int) -> str:
    d = record.m * width // record.lanes
    instruction = record.instruction.format(n=width)
    return _wrapper(
        "template <int TRANSPOSE_A, int TRANSPOSE_B>\nDEVICE void wgmma(float* d, u64 a, u64 b, int add)",
        emulated=f'emulator::wgmma("{instruction}", d, a, b, add, TRANSPOSE_A, TRANSPOSE_B);',
        real=f'asm volatile("{{ .reg .pred add; setp.ne.b32 add, %{d + 2}, 0; {instruction} "\n'
        f'    "{_registers(0, d)}, %{d}, %{d + 1}, add, 1, 1, %{d + 3}, %{d + 4}; }}"\n'
        f"    : {_bound('+f', 'd', d)}\n"
        '    : "l"(a), "l"(b), "r"(add), "n"(TRANSPOSE_A), "n"(TRANSPOSE_B));',
    )


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def _bound(constraint: str, array: str, count: int) -> str:
    return ", ".join(f'"{constraint}"({array}[{i}])' for i in range(count))


def _wrapper(signature: str, emulated: str, real: str) -> str:
    """The emulator gets only the instruction's text: it must not learn the lane maps from the record."""
    return f"{signature} {{\n#ifdef TILETUNE_EMULATOR\n  {emulated}\n#else\n  {real}\n#endif\n}}\n"
