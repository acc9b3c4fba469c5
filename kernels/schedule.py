"""A schedule: the intrinsic and every factor that the search chooses."""

import json
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from tiletune.kernels.record import Record


class Schedule(Record):
    intrinsic: str
    tile_m: int = Field(description="Rows of one block's tile; with `swap`, they run along the problem's N.")
    tile_n: int
    tile_k: int
    warps_m: int = Field(description="Warps that share one tile, along its rows.")
    warps_n: int = 1
    lanes: int = Field(default=32, description="Threads in a warp, wave or subgroup.")
    stages: int = Field(description="K tiles held in shared memory.")
    split_k: int = 1
    split_in_cluster: bool = Field(default=False, description="The slices of K meet in a cluster's shared memory.")
    stream_k: int = Field(default=0, description="Blocks that share the K tiles of an uneven wave equally, or 0.")
    band: int = Field(default=8, description="Tile rows walked together, so that neighbours share operands in L2.")
    swap: bool = Field(default=False, description="Compute the transpose, so that a small M is the tile's free side.")
    pingpong: bool = Field(default=False, description="Two sets of warps take alternate tiles.")
    cluster_m: int = Field(default=1, description="Blocks along the rows that share one multicast operand.")
    cluster_n: int = 1
    l2_hints: bool = Field(default=False, description="B is prefetched while the previous kernel ends.")
    a_vector_bytes: int = Field(default=16, description="The width of a load, and so the alignment that it needs.")
    b_vector_bytes: int = 16
    pack_a: bool = Field(default=False, description="A pre-pass copies A into aligned rows along K.")
    pack_b: bool = False
    copy_async: bool = Field(default=True, description="False where tiles reach shared memory through registers.")
    store: Literal["tma", "staged", "pair", "scalar"] = "scalar"

    @property
    def team(self) -> int:
        """Blocks that multicast to each other."""
        return self.cluster_m * self.cluster_n

    @property
    def cluster(self) -> int:
        return self.team * self.split_k if self.split_in_cluster else self.team

    @property
    def needs_counters(self) -> bool:
        """Whether slices of K meet in the workspace."""
        return self.stream_k > 0 or (self.split_k > 1 and not self.split_in_cluster)

    @property
    def accumulators(self) -> int:
        """Per thread."""
        return self.tile_m * self.tile_n // (self.lanes * self.warps_m * self.warps_n)

    def varied(self, **factors: object) -> "Schedule":
        """As `model_copy`, in half the time. A table has thousands of rows."""
        copy, fill = object.__new__(Schedule), object.__setattr__
        fill(copy, "__dict__", self.__dict__ | factors)
        fill(copy, "__pydantic_fields_set__", self.__pydantic_fields_set__)
        fill(copy, "__pydantic_extra__", None)
        fill(copy, "__pydantic_private__", None)
        return copy

    def __str__(self) -> str:
        words = [f"{self.tile_m}x{self.tile_n}x{self.tile_k}", f"{self.warps_m}x{self.warps_n} warps"]
        words += [f"{self.stages} stages", f"band {self.band}"]
        if self.team > 1:
            words.append(f"cluster {self.cluster_m}x{self.cluster_n}")
        if self.split_k > 1:
            words.append(f"split-K {self.split_k}" + " in a cluster" * self.split_in_cluster)
        if self.stream_k:
            words.append(f"stream-K {self.stream_k}")
        words += [flag for flag in ("pingpong", "swap", "l2_hints", "pack_a", "pack_b") if getattr(self, flag)]
        return ", ".join([*words, f"{self.store} store"])


def _parse_factors(given: Any) -> Any:
    """From a mapping, a schedule, its JSON, or `tile_m=128,stages=4`."""
    if isinstance(given, str):
        pairs = (pair.partition("=")[::2] for pair in given.replace(",", " ").split())
        given = json.loads(given) if given.lstrip().startswith("{") else dict(pairs)
    if not isinstance(given, dict | Schedule):
        return given
    factors = dict(given)
    Schedule.refuse_unknown(factors)
    for name, value in factors.items():
        try:
            factors[name] = TypeAdapter[Any](Schedule.__annotations__[name]).validate_python(value)
        except ValidationError as error:
            raise ValueError(f"{name}: {error.errors()[0]['msg']}") from None
    return factors


# Some or all of a schedule's fields.
Factors = Annotated[dict[str, bool | int | str], BeforeValidator(_parse_factors)]
