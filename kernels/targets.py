"""GPU models: the ones we know by name, and how a name finds one."""

import re
from collections.abc import Sequence
from enum import StrEnum

from pydantic import Field, PositiveInt

from tiletune.kernels.errors import Refusal
from tiletune.kernels.record import Record

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


class Pool(StrEnum):
    CUDA = "cuda"
    ROCM = "rocm"
    VULKAN = "vulkan"

    @classmethod
    def of(cls, architecture: str) -> "Pool":
        return (
            cls.CUDA if architecture.startswith("sm_") else cls.ROCM if architecture.startswith("gfx") else cls.VULKAN
        )

    @property
    def vendor_library(self) -> str | None:
        return {Pool.CUDA: "cuBLASLt", Pool.ROCM: "hipBLASLt"}.get(self)

    @property
    def suffixes(self) -> tuple[str, str]:
        """Of a kernel's source file and of its binary."""
        return {Pool.CUDA: (".cu", ".cubin"), Pool.ROCM: (".hip", ".hsaco"), Pool.VULKAN: (".comp", ".spv")}[self]


class Target(Record):
    """A GPU model. A worker reads these figures off its device; the table below serves the emulator.

    Vulkan reports no SM count, cache, clock or bandwidth. There they are nominal, and only rank schedules.
    """

    name: str = Field(pattern=r"^[a-z0-9][a-z0-9-]{0,63}$")
    pool: Pool = Pool.CUDA
    architecture: str = Field(
        pattern=r"^(sm_\d{2,3}a?|gfx[0-9a-f]{3,4}|vulkan-[a-z0-9-]{1,64})$",
        description="What a binary is built for, and so where it loads. On Vulkan that is this one model.",
    )
    lanes: PositiveInt = Field(default=32, description="Threads in a warp, wave or subgroup.")
    sm_count: PositiveInt
    shared_bytes: PositiveInt = Field(description="The most shared memory that one block can have.")
    l2_bytes: PositiveInt = Field(description="The last level of cache.")
    memory_bytes: PositiveInt
    clock_mhz: PositiveInt
    bandwidth_gb_s: PositiveInt
    intrinsics: tuple[str, ...] = Field(default=(), description="On Vulkan, those that the device reports.")

    @property
    def capability(self) -> int:
        return capability_of(self.architecture)


def capability_of(architecture: str) -> int:
    """NVIDIA's compute capability without the dot, 90 for Hopper; 0 for any other architecture."""
    return int(architecture[3:].rstrip("a")) if architecture.startswith("sm_") else 0


def version_text(version: int) -> str:
    """Of a driver, which counts 1000 x major + 10 x minor."""
    return f"{version // 1000}.{version % 1000 // 10}"


def cuda_architecture(capability: int) -> str:
    """wgmma exists only in Hopper's `a` variant."""
    return "sm_90a" if capability == 90 else f"sm_{capability}"


# Data-sheet figures. The first model of each architecture is its reference model.
KNOWN_TARGETS = tuple(
    Target(
        name=name,
        pool=Pool.of(architecture),
        architecture=architecture,
        lanes=64 if architecture.startswith("gfx9") else 32,
        sm_count=sm_count,
        shared_bytes=shared_kib * KIB,
        l2_bytes=l2_mib * MIB,
        memory_bytes=memory_gb * 10**9,
        clock_mhz=clock_mhz,
        bandwidth_gb_s=bandwidth_gb_s,
    )
    for name, architecture, sm_count, shared_kib, l2_mib, memory_gb, clock_mhz, bandwidth_gb_s in (
        ("h100", "sm_90a", 132, 227, 50, 80, 1980, 3350),
        ("h200", "sm_90a", 132, 227, 60, 141, 1980, 4800),
        ("h100-pcie", "sm_90a", 114, 227, 50, 80, 1755, 2000),
        ("a100", "sm_80", 108, 163, 40, 80, 1410, 2039),
        ("a10", "sm_86", 72, 99, 6, 24, 1695, 600),
        ("rtx-3090", "sm_86", 82, 99, 6, 24, 1695, 936),
        ("l4", "sm_89", 58, 99, 48, 24, 2040, 300),
        ("l40s", "sm_89", 142, 99, 96, 48, 2520, 864),
        ("rtx-4090", "sm_89", 128, 99, 72, 24, 2520, 1008),
        ("b200", "sm_100", 148, 227, 126, 180, 1965, 7700),
        ("rtx-5090", "sm_120", 170, 99, 96, 32, 2407, 1792),
        ("t4", "sm_75", 40, 64, 4, 16, 1590, 320),
        ("v100", "sm_70", 80, 96, 6, 32, 1530, 900),
        ("mi300x", "gfx942", 304, 64, 256, 192, 2100, 5300),
        ("mi325x", "gfx942", 304, 64, 256, 256, 2100, 6000),
        ("mi210", "gfx90a", 104, 64, 8, 64, 1700, 1638),
        ("mi250x", "gfx90a", 110, 64, 8, 64, 1700, 1638),  # one of its two dies
        ("mi355x", "gfx950", 256, 160, 256, 288, 2400, 8000),
        ("rx-7900-xtx", "gfx1100", 96, 64, 96, 24, 2500, 960),
        ("rx-9070-xt", "gfx1201", 64, 64, 64, 16, 2970, 640),
    )
)

_NOT_THE_MODEL = re.compile(r"nvidia|geforce|tesla|generation|amd|instinct|radeon|oam|\d+gb|hbm\d\w?|sxm\d?")


def model_name(device_name: str) -> str:
    """`NVIDIA H100 80GB HBM3` is `h100`. PCIe, NVL and MIG variants keep their suffix: they tune differently."""
    # Vulkan drivers add their own version in brackets, and lavapipe calls itself after the rasteriser inside it.
    words = re.findall(r"[a-z0-9]+", re.sub(r"\(.*?\)", "", device_name.lower()).replace("llvmpipe", "lavapipe"))
    return "-".join(word for word in words if not _NOT_THE_MODEL.fullmatch(word))[:64]


def matching_targets(name: str | None, pool: Pool | None, targets: Sequence[Target] = KNOWN_TARGETS) -> list[Target]:
    """Those of `targets` that a model or architecture name can mean, in their order. No name means any.

    With no pool, a GPU means its native one: Vulkan is chosen only for a name that nothing else has.
    """
    wanted = _squeezed(model_name(name or ""))
    named = [
        target
        for target in targets
        if name is None
        or wanted in map(_squeezed, (target.name, target.architecture, target.architecture.replace("sm_90a", "sm_90")))
    ]
    native = [target for target in named if target.pool != Pool.VULKAN]
    if found := [target for target in named if target.pool == pool] if pool else native or named:
        return found
    in_pool = [target for target in targets if pool in (None, target.pool)]
    if not in_pool:
        raise Refusal("pool", f"no {pool} device is known. Start one's worker with `tiletune worker --pool {pool}`")
    models = ", ".join(dict.fromkeys(target.name for target in in_pool))
    if named:
        raise Refusal("pool", f"{named[0].name} is in the {named[0].pool} pool. The {pool} pool has: {models}")
    architectures = ", ".join(dict.fromkeys(target.architecture for target in in_pool))
    raise Refusal("target", f"unknown target {name!r:.42}. Name a model ({models}) or one of {architectures}")


def _squeezed(name: str) -> str:
    return re.sub("[-_]", "", name)


def find_target(name: str | None, pool: Pool | None = None, targets: Sequence[Target] = KNOWN_TARGETS) -> Target:
    return matching_targets(name, pool, targets)[0]
