"""The parts of a kernel's source: constants, templates, and code generated from the intrinsic's record."""

import functools
from collections.abc import Mapping
from importlib import resources

from tiletune.kernels.dtypes import DType
from tiletune.kernels.intrinsics import Intrinsic
from tiletune.kernels.layout import Layout, Step

_C_SIZES = {"float": 4, "_Float16": 2, "__bf16": 2, "short": 2, "int": 4, "long": 8}
_C_ACCUMULATORS = {DType.F32: "float", DType.F16: "_Float16", DType.S32: "int"}


@functools.cache
def templates(*names: str) -> str:
    return "\n".join((resources.files("tiletune.kernels") / "templates" / name).read_text() for name in names)


def constants(values: Mapping[str, int]) -> str:
    return "".join(f"constexpr int {name} = {int(value)};\n" for name, value in values.items())


def lane_map(name: str, layout: Layout, members: str = "", **facts: int) -> str:
    def terms(variable: str, steps: tuple[Step, ...], axis: int) -> list[str]:
        return [f"({variable} >> {bit} & 1) * {step[axis]}" for bit, step in enumerate(steps) if step[axis]]

    declared = ", ".join(f"{fact} = {int(value)}" for fact, value in ({"ELEMENTS": layout.elements} | facts).items())
    lines = [f"struct {name} {{", f"  static constexpr int {declared};"]
    for axis, function in enumerate(("row", "column")):
        formula = " ^ ".join(terms("lane", layout.lane_bits, axis) + terms("element", layout.element_bits, axis))
        lines.append(f"  static DEVICE int {function}(int lane, int element) {{\n    return {formula or 0};\n  }}")
    return "\n".join([*lines, members + "};\n"])


def mma_wrapper(record: Intrinsic, instruction: str, a: int, b: int, d: int) -> str:
    """`a`, `b` and `d` count each operand's registers."""
    if record.vector_type:
        vectors = (
            ("x", record.vector_type, a),
            ("y", record.vector_type, b),
            ("z", _C_ACCUMULATORS[record.acc_dtype], d),
        )
        real = "".join(_vector(*vector, array) for vector, array in zip(vectors, "abd", strict=True))
        # Unless its result is pinned, clang sinks every WMMA to the end of the loop and spills the operands.
        pin = 'asm volatile("" : "+v"(z));\n  ' * instruction.startswith("wmma")
        real += f"z = __builtin_amdgcn_{instruction};\n  {pin}__builtin_memcpy(d, &z, sizeof z);"
    else:
        operands = ", ".join((_registers(0, d), _registers(d, a), _registers(d + a, b), _registers(0, d)))
        real = (
            f'asm volatile("{instruction} {operands};"\n'
            f"    : {_bound('+' + _kind(record), 'd', d)}\n    : {_bound('r', 'a', a)}, {_bound('r', 'b', b)});"
        )
    emulated = f'emulator::mma("{instruction}", d, a, b);'
    return _wrapper("DEVICE void mma(Register* d, const u32* a, const u32* b)", emulated, real)


def wmma_load(record: Intrinsic, operand: str, order: str, count: int) -> str:
    """The fragment lies whole in shared memory, which is the instruction's default stride."""
    instruction = f"wmma.load.{operand}.sync.aligned.{order}.m{record.m}n{record.n}k{record.k}.shared.{record.dtype}"
    return _wrapper(
        "static DEVICE void load(u32* r, u32 from)",
        emulated=f'emulator::wmma_load("{instruction}", r, from);',
        real=f'asm volatile("{instruction} {_registers(0, count)}, [%{count}];"\n'
        f'    : {_bound("=r", "r", count)} : "r"(from) : "memory");',
    )


def wmma_store(record: Intrinsic, count: int) -> str:
    instruction = f"wmma.store.d.sync.aligned.row.m{record.m}n{record.n}k{record.k}.shared.{record.acc_dtype}"
    return _wrapper(
        "static DEVICE void store(u32 to, const Register* d)",
        emulated=f'emulator::wmma_store("{instruction}", to, d);',
        real=f'asm volatile("{instruction} [%0], {_registers(1, count)};"\n'
        f'    :: "r"(to), {_bound(_kind(record), "d", count)} : "memory");',
    )


def wgmma_wrapper(record: Intrinsic, instruction: str, width: int, transposed: tuple[bool, bool]) -> str:
    d, flags = record.acc_dtype.size_bytes(width // 2) // 4, ", ".join(str(int(flag)) for flag in transposed)
    # Floats take a sign for each operand, and 16-bit floats also whether to transpose it.
    immediates = "" if record.dtype.is_integer else ", 1, 1" + f", {flags}" * (record.dtype.bits == 16)
    return _wrapper(
        "DEVICE void wgmma(Register* d, u64 a, u64 b, int add)",
        emulated=f'emulator::wgmma("{instruction}", d, a, b, add, {flags});',
        real=f'asm volatile("{{ .reg .pred add; setp.ne.b32 add, %{d + 2}, 0; {instruction} "\n'
        f'    "{_registers(0, d)}, %{d}, %{d + 1}, add{immediates}; }}"\n'
        f'    : {_bound("+" + _kind(record), "d", d)}\n    : "l"(a), "l"(b), "r"(add));',
    )


def _vector(name: str, scalar: str, registers: int, array: str) -> str:
    length = 4 * registers // _C_SIZES[scalar]
    attribute = f" __attribute__((ext_vector_type({length})))" * (length > 1)
    declaration = f"typedef {scalar} {name.upper()}{attribute};\n  {name.upper()} {name};"
    return f"{declaration}\n  __builtin_memcpy(&{name}, {array}, sizeof {name});\n  "


def _kind(record: Intrinsic) -> str:
    return "f" if record.acc_dtype == DType.F32 else "r"


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def _bound(constraint: str, array: str, count: int) -> str:
    return ", ".join(f'"{constraint}"({array}[{i}])' for i in range(count))


def _wrapper(signature: str, emulated: str, real: str) -> str:
    """The emulator gets only the instruction's text: it must not learn the lane maps from the record."""
    return f"{signature} {{\n#ifdef TILETUNE_EMULATOR\n  {emulated}\n#else\n  {real}\n#endif\n}}\n"
