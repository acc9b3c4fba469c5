"""What the families share: the Python side of tiles.cuh and output.cuh."""

from typing import Literal, NamedTuple

from tiletune.kernels.dtypes import DType
from tiletune.kernels.formula import cdiv
from tiletune.kernels.intrinsics import Intrinsic
from tiletune.kernels.plan import MAX_INT32, Need, Scalar
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import Target

# Adding the slices needs about as many registers again as the accumulators.
_MAX_SPLIT_ACCUMULATORS = 64
_SPLITS = (2, 3, 4, 6, 8, 12, 16, 24, 32)


class Footprint(NamedTuple):
    threads: int
    shared_bytes: int
    registers: int  # per thread; an estimate, as only the compiler knows


def sides(problem: Problem, swap: bool) -> tuple[int, int]:
    """The rows and columns that the tiles cover."""
    return (problem.n, problem.m) if swap else (problem.m, problem.n)


def tile_count(problem: Problem, schedule: Schedule) -> int:
    """Including the empty tiles that round a cluster up."""
    rows, columns = sides(problem, schedule.swap)
    clusters = cdiv(rows, schedule.tile_m * schedule.cluster_m) * cdiv(columns, schedule.tile_n * schedule.cluster_n)
    return problem.batch * clusters * schedule.cluster


def launch_variants(schedule: Schedule, problem: Problem, target: Target) -> list[Schedule]:
    """The schedule with each band and split of K that could matter at this size."""
    tiles = tile_count(problem, schedule)
    tall = sides(problem, schedule.swap)[0] > 4 * schedule.tile_m * schedule.cluster_m
    variants = [schedule]
    # The band changes nothing while all of one matrix's tiles run at once.
    if tall and tiles // problem.batch > target.sm_count:
        variants += [schedule.model_copy(update={"band": band}) for band in (4, 16)]
    # Splitting pays only while SMs would idle, and a slice needs enough K tiles to be worth its partial sums.
    if schedule.accumulators <= _MAX_SPLIT_ACCUMULATORS:
        most = min(2 * target.sm_count // tiles, cdiv(problem.k, schedule.tile_k) // 2)
        variants += [schedule.model_copy(update={"split_k": splits}) for splits in _SPLITS if splits <= most]
    return variants


def direct_store(problem: Problem) -> Literal["pair", "scalar"]:
    return "scalar" if problem.n % 2 else "pair"


def shared_constants(problem: Problem, schedule: Schedule, record: Intrinsic) -> dict[str, int]:
    """Neither the sizes, the band nor the number of splits is compiled in, so one binary serves many shapes."""
    return {
        "TILE_M": schedule.tile_m,
        "TILE_N": schedule.tile_n,
        "TILE_K": schedule.tile_k,
        "WARPS_M": schedule.warps_m,
        "STAGES": schedule.stages,
        "SPLIT_K": schedule.split_k > 1,
        "SWAP": schedule.swap,
        "MMA_M": record.m,
        "MMA_K": record.k,
        "FRAGMENT_N": record.fragment_n,
        "ELEMENT_BYTES": problem.dtype.size_bytes(),
        "OUT_BYTES": problem.out_dtype.size_bytes(),
        "OUT_BF16": problem.out_dtype == DType.BF16,
        "STORE_PAIRS": schedule.store == "pair",
    }


def work_formula(schedule: Schedule) -> str:
    """The number of (cluster tile, slice of K) pairs."""
    return f"{_cluster_tiles(schedule)} * {schedule.split_k}"


def workspace_formulas(schedule: Schedule) -> tuple[str, str]:
    """Bytes of f32 partial sums, and of one counter per warp of each tile."""
    if schedule.split_k == 1:
        return "0", "0"
    return (
        f"{work_formula(schedule)} * {schedule.cluster * schedule.tile_m * schedule.tile_n * 4}",
        f"{_cluster_tiles(schedule)} * {schedule.cluster * schedule.warps_m * schedule.warps_n * 4}",
    )


def matrix_arguments(name: str) -> list[Scalar]:
    return [Scalar(type="u64", value=value) for value in (name, f"{name}_pitch", f"{name}_batch_pitch")]


def trailing_arguments(schedule: Schedule) -> list[Scalar]:
    """The parameters with which both kernels end."""
    workspace = [Scalar(type="u64", value=value) for value in ("partials", "counters")]
    sizes = *_side_names(schedule), "k", "batch", str(schedule.split_k), str(schedule.band)
    return matrix_arguments("c") + workspace + [Scalar(type="i32", value=value) for value in sizes]


def needs(problem: Problem, schedule: Schedule) -> tuple[Need, ...]:
    element_bytes = problem.out_dtype.size_bytes()
    store_bytes = {"tma": 16, "pair": 2 * element_bytes, "scalar": element_bytes}[schedule.store]
    alignments = {"a": schedule.a_vector_bytes, "b": schedule.b_vector_bytes, "c": store_bytes}
    return (
        *(
            Need(
                holds=f"({name} | {name}_pitch | {name}_batch_pitch) % {size} == 0",
                field=name,
                reason=f"this kernel needs the address and strides of {name.upper()} to be multiples of {size} bytes",
            )
            for name, size in alignments.items()
        ),
        Need(
            holds=f"n * {element_bytes} % {store_bytes} == 0",
            field="n",
            reason=f"this kernel stores {store_bytes} bytes at a time, so a row of C must be a multiple of that",
        ),
        Need(
            holds=f"cdiv(k, {schedule.tile_k}) >= {schedule.split_k}",
            field="k",
            reason=f"this kernel splits K into {schedule.split_k} slices of at least one {schedule.tile_k}-deep tile",
        ),
        Need(
            holds=f"{work_formula(schedule)} * {schedule.cluster} <= {MAX_INT32}",
            field="batch",
            reason=f"this kernel can number at most {MAX_INT32} tiles",
        ),
    )


def _side_names(schedule: Schedule) -> tuple[str, str]:
    return ("n", "m") if schedule.swap else ("m", "n")


def _cluster_tiles(schedule: Schedule) -> str:
    rows, columns = _side_names(schedule)
    height, width = schedule.tile_m * schedule.cluster_m, schedule.tile_n * schedule.cluster_n
    return f"batch * cdiv({rows}, {height}) * cdiv({columns}, {width})"
