"""The pre-pass (templates/pack.cu). It leaves an operand in scratch memory, in rows along K."""

from tiletune.kernels import source as code
from tiletune.kernels.families.tiling import Operand, operand_constants
from tiletune.kernels.plan import Launch, Scalar
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule

_THREADS = 256
_ROW_ALIGNMENT_BYTES = 128  # a line of L2, and of TMA's widest swizzle


def source(problem: Problem, schedule: Schedule) -> str:
    if not (schedule.pack_a or schedule.pack_b):
        return ""
    a, b = Operand(not problem.trans_a, schedule.a_vector_bytes), Operand(problem.trans_b, schedule.b_vector_bytes)
    constants = {"PACK_A": schedule.pack_a, "PACK_B": schedule.pack_b} | operand_constants(a, b, "PACK_")
    return code.constants(constants) + code.templates("pack.cu")


def read_name(schedule: Schedule, operand: str) -> str:
    """The name, in the plan's formulas, of the matrix that the main kernel reads for `a` or `b`."""
    return f"packed_{operand}" if getattr(schedule, f"pack_{operand}") else operand


def definitions(problem: Problem, schedule: Schedule) -> dict[str, str]:
    """The packed matrices follow `partial_bytes` of scratch memory. Each has `_bytes` and `_blocks`, even if 0."""
    per_word, row_bytes = 32 // problem.dtype.bits, _ROW_ALIGNMENT_BYTES
    defined = {"packed_pitch": f"cdiv(k, {row_bytes // 4 * per_word}) * {row_bytes}"}
    start = "scratch + partial_bytes"
    for name, rows, packed in ("a", "m", schedule.pack_a), ("b", "b_side", schedule.pack_b):
        matrices = matrix_count(name) if packed else 0
        defined |= {
            f"packed_{name}": start,
            f"packed_{name}_pitch": "packed_pitch",
            f"packed_{name}_batch_pitch": f"{rows} * packed_pitch * min({name}_batch_pitch, 1)",
            f"packed_{name}_bytes": f"{matrices} * {rows} * packed_pitch",
            f"packed_{name}_blocks": f"{matrices} * cdiv({rows}, {16 * per_word}) * cdiv(k, {64 * per_word})",
        }
        start = "packed_a + packed_a_bytes"
    return defined


def launch() -> Launch:
    addresses = [name + part for name in "ab" for part in ("", "_pitch", "_batch_pitch")]
    return Launch(
        entry="pack",
        threads=_THREADS,
        blocks="packed_a_blocks + packed_b_blocks",
        arguments=(
            *(Scalar(type="u64", value=value) for value in (*addresses, "packed_a", "packed_b", "packed_pitch")),
            *(Scalar(type="i32", value=value) for value in ("m", "n", "k", "packed_a_blocks")),
        ),
    )


def matrix_count(name: str) -> str:
    return f"(1 + (batch - 1) * min({name}_batch_pitch, 1))"
