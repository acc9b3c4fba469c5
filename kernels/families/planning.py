"""What the families' launch plans share: workspace, common arguments and the conditions on a call."""

from typing import Any

from tiletune.kernels.families import packing, tiling
from tiletune.kernels.plan import MAX_INT32, Coefficient, LaunchPlan, Need, Scalar
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule


def launch_plan(
    problem: Problem, schedule: Schedule, block: tiling.Footprint, max_blocks: int = MAX_INT32, **launch: Any
) -> LaunchPlan:
    """`launch` may read `work`, the number of (team's tile, slice of K) pairs, and `b_side`, B's extent across K."""
    (rows, columns), (height, width) = side_names(schedule), tiling.output_tile(problem, schedule)
    # Streaming cuts fewer than two waves of tiles, and each team starts one more slice.
    teams = schedule.stream_k // schedule.team
    cut_tiles, slices = (f"min(tiles, {2 * teams})", f"(cut_tiles + {teams})") if teams else ("tiles", "work")
    blocks = schedule.team * schedule.needs_counters
    definitions = {
        "b_side": f"n * {problem.b_parts}",
        "tiles": f"batch * cdiv({rows}, {height}) * cdiv({columns}, {width})",
        "work": f"tiles * {schedule.split_k}",
        "cut_tiles": cut_tiles,
        "partial_bytes": f"{slices} * {blocks * schedule.tile_m * schedule.tile_n * 4}",
    }
    packs, most_blocks = schedule.pack_a or schedule.pack_b, f"work * {schedule.team}"
    if packs:
        definitions |= packing.definitions(problem, schedule)
        most_blocks = f"max({most_blocks}, {packing.launch().blocks})"
    numbered = Need(
        holds=f"{most_blocks} <= {max_blocks}",
        field="batch",
        reason=f"this kernel can number at most {max_blocks} tiles",
    )
    return LaunchPlan(
        threads=block.threads,
        shared_bytes=block.shared_bytes,
        lanes=schedule.lanes,
        definitions=tuple(definitions.items()),
        pre_pass=packing.launch() if packs else None,
        scratch_bytes="partial_bytes" + " + packed_a_bytes + packed_b_bytes" * packs,
        counter_bytes=f"cut_tiles * {blocks * schedule.warps_m * schedule.warps_n * 4}",  # one a warp
        needs=(*_needs(problem, schedule), numbered),
        **launch,
    )


def side_names(schedule: Schedule) -> tuple[str, str]:
    return ("n", "m") if schedule.swap else ("m", "n")


def addresses(*values: str) -> list[Scalar]:
    return [Scalar(type="u64", value=value) for value in values]


def integers(*values: object) -> list[Scalar]:
    return [Scalar(type="i32", value=str(value)) for value in values]


def operand_arguments(schedule: Schedule) -> list[Scalar]:
    names = (packing.read_name(schedule, operand) for operand in "ab")
    return addresses(*(name + part for name in names for part in ("", "_pitch", "_batch_pitch")))


def output_arguments(schedule: Schedule) -> list[Scalar | Coefficient]:
    """C, the epilogue's operands, and the sizes."""
    return [
        *addresses("c", "c_pitch", "c_batch_pitch", "bias", "a_scale", "b_scale"),
        *integers("a_scale_batch_pitch", "b_scale_batch_pitch"),
        Coefficient(value="alpha"),
        Coefficient(value="beta"),
        *integers(*side_names(schedule), "k", "batch"),
    ]


def order_arguments(schedule: Schedule) -> list[Scalar]:
    return integers(schedule.split_k, schedule.band) + addresses("scratch", "counters")


def _needs(problem: Problem, schedule: Schedule) -> list[Need]:
    element_bytes = problem.out_dtype.size_bytes()
    store_bytes = {"tma": 16, "pair": 2 * element_bytes}.get(schedule.store, element_bytes)
    alignments = {"a": schedule.a_vector_bytes, "b": schedule.b_vector_bytes, "c": store_bytes}
    needs = [
        Need(
            holds=f"({name} | {name}_pitch | {name}_batch_pitch) % {size} == 0",
            field=name,
            reason=f"this kernel needs the address and strides of `{name}` to be multiples of {size} bytes",
        )
        for name, storage in problem.storage.items()
        for size in [alignments.get(name, storage.dtype.size_bytes())]
    ]
    # Vectors may not straddle the end of a row of C, nor that of the gate's columns in a row of B.
    step = store_bytes // element_bytes
    if problem.b_parts > 1 and not problem.trans_b:
        step = max(step, 8 * schedule.b_vector_bytes // problem.dtype.bits)
    return [
        *needs,
        Need(holds=f"n % {step} == 0", field="n", reason=f"this kernel needs n to be a multiple of {step}"),
        Need(
            holds=f"cdiv(k, {schedule.tile_k}) >= {schedule.split_k}",
            field="k",
            reason=f"this kernel splits K into {schedule.split_k} slices of at least one {schedule.tile_k}-deep tile",
        ),
    ]
