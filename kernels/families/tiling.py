"""What the families share: how tiles cover a problem, and the constants of the common templates."""

import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from tiletune.kernels.dtypes import DType
from tiletune.kernels.formula import cdiv
from tiletune.kernels.intrinsics import Intrinsic
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import Target

# Adding all of a warp's slices at once needs about as many registers again as the accumulators.
_MAX_SPLIT_ACCUMULATORS = 64
SPLITS = (2, 3, 4, 6, 8, 12, 16, 24, 32)
_ACTIVATIONS = {None: 0, "relu": 1, "gelu": 2, "silu": 3, "gated_silu": 3}
_SCALES = {None: 0, "tensor": 1, "row_column": 2}


class Footprint(NamedTuple):
    threads: int
    shared_bytes: int
    registers: int  # per thread; an estimate, as only the compiler knows


class Operand(NamedTuple):
    """A or B as a kernel reads it."""

    k_major: bool
    vector_bytes: int


def stored_operands(problem: Problem) -> tuple[Operand, Operand]:
    """With the widest loads that packed matrices allow. The up half of a gated B starts n columns into a row."""
    a_columns, b_columns = problem.m if problem.trans_a else problem.k, problem.k if problem.trans_b else problem.n
    a_bytes, b_bytes = (math.gcd(problem.dtype.size_bytes(columns), 16) for columns in (a_columns, b_columns))
    return Operand(not problem.trans_a, a_bytes), Operand(problem.trans_b, b_bytes)


def read_operands(problem: Problem, schedule: Schedule) -> tuple[Operand, Operand]:
    """As the main kernel finds them, after any pre-pass."""
    return (
        Operand(True, 16) if schedule.pack_a else Operand(not problem.trans_a, schedule.a_vector_bytes),
        Operand(True, 16) if schedule.pack_b else Operand(problem.trans_b, schedule.b_vector_bytes),
    )


def m_step(problem: Problem, schedule: Schedule) -> int:
    """What M must be a multiple of. When A is stored [k,m], M decides its alignment."""
    return 8 * schedule.a_vector_bytes // problem.dtype.bits if problem.trans_a else 1


def load_factors(problem: Problem, pack_a: bool = False, pack_b: bool = False) -> dict[str, Any]:
    a, b = stored_operands(problem)
    return {"a_vector_bytes": a.vector_bytes, "b_vector_bytes": b.vector_bytes, "pack_a": pack_a, "pack_b": pack_b}


def promotes(record: Intrinsic, problem: Problem) -> bool:
    """Whether each K tile's sums are added to true f32 ones."""
    return record.short_accumulator and problem.accumulate != "fast"


def sides(problem: Problem, swap: bool) -> tuple[int, int]:
    """The rows and columns of sums that the tiles cover."""
    width = problem.n * problem.b_parts
    return (width, problem.m) if swap else (problem.m, width)


def output_tile(problem: Problem, schedule: Schedule) -> tuple[int, int]:
    """The rows and columns of C that one team writes."""
    rows, columns = schedule.tile_m * schedule.cluster_m, schedule.tile_n * schedule.cluster_n
    return (rows // problem.b_parts, columns) if schedule.swap else (rows, columns // problem.b_parts)


def tile_count(problem: Problem, schedule: Schedule) -> int:
    """Including the empty tiles that round a team up."""
    rows, columns = sides(problem, schedule.swap)
    teams = cdiv(rows, schedule.tile_m * schedule.cluster_m) * cdiv(columns, schedule.tile_n * schedule.cluster_n)
    return problem.batch * teams * schedule.team


def launch_variants(schedule: Schedule, problem: Problem, target: Target, split: bool = True) -> Iterator[Schedule]:
    """The schedule with each band and split of K that could matter at this size."""
    yield schedule
    tiles = tile_count(problem, schedule)
    tall = sides(problem, schedule.swap)[0] > 4 * schedule.tile_m * schedule.cluster_m
    # The band changes nothing while all of one matrix's tiles run at once.
    if tall and tiles // problem.batch > target.sm_count:
        yield from (schedule.varied(band=band) for band in (4, 16))
    if split and tiles <= target.sm_count and schedule.accumulators <= _MAX_SPLIT_ACCUMULATORS:
        yield from (schedule.varied(split_k=splits) for splits in useful_splits(schedule, problem, target))


def useful_splits(schedule: Schedule, problem: Problem, target: Target) -> list[int]:
    """Splitting pays only while SMs would idle, and a slice needs enough K tiles to be worth its partial sums."""
    most = min(2 * target.sm_count // tile_count(problem, schedule), cdiv(problem.k, schedule.tile_k) // 2)
    return [splits for splits in SPLITS if splits <= most]


def direct_store(problem: Problem) -> Literal["pair", "scalar"]:
    return "scalar" if problem.n % 2 else "pair"


def instruction(record: Intrinsic, problem: Problem, swap: bool = False, **others: object) -> str:
    types = [problem.dtype, problem.b_dtype or problem.dtype][:: -1 if swap else 1]
    # AMD's builtins name an fp8 type by its exponent alone.
    a, b = [("fp8" if "e4m3" in name else "bf8") for name in types] if record.vector_type else types
    return record.instruction.format(a=a, b=b, **others)


def shared_constants(record: Intrinsic, problem: Problem, schedule: Schedule, block: Footprint) -> dict[str, int]:
    """Neither the sizes, the band nor the number of splits is compiled in, so one binary serves many shapes."""
    return {
        "THREADS": block.threads,
        "SHARED_BYTES": block.shared_bytes,
        "LANES": schedule.lanes,
        "TILE_M": schedule.tile_m,
        "TILE_N": schedule.tile_n,
        "TILE_K": schedule.tile_k,
        "WARPS_M": schedule.warps_m,
        "WARPS_N": schedule.warps_n,
        "STAGES": schedule.stages,
        "SPLIT_K": schedule.split_k > 1,
        "SWAP": schedule.swap,
        "STORE_PAIRS": schedule.store == "pair",
        "MMA_M": record.m,
        "MMA_K": record.k,
        "FRAGMENT_N": record.fragment_n,
        "ELEMENT_BITS": problem.dtype.bits,
        "INTEGER": problem.dtype.is_integer,
        "ACC_F16": record.acc_dtype == DType.F16,
        "ACC_STRIDE": record.acc_stride,
        "PROMOTE": promotes(record, problem),
        "OUT_BYTES": problem.out_dtype.size_bytes(),
        "OUT_BF16": problem.out_dtype == DType.BF16,
        "OUT_INTEGER": problem.out_dtype.is_integer,
        "B_PARTS": problem.b_parts,
        "BIAS": problem.bias,
        "ACTIVATION": _ACTIVATIONS[problem.activation],
        "SCALE": _SCALES[problem.scale],
        "ALPHA": problem.alpha,
        "BETA": problem.beta,
    }


def operand_constants(a: Operand, b: Operand, prefix: str = "") -> dict[str, int]:
    return {
        f"{prefix}{name}_{field.upper()}": value
        for name, operand in (("A", a), ("B", b))
        for field, value in operand._asdict().items()
    }
