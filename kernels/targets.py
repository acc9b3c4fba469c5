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


class Target(Record):
    """A GPU model. A worker reads these figures off its device; the table below serves the emulator."""

    name: str = Field(pattern=r"^[a-z0-9][a-z0-9-]{0,63}$")
    pool: Pool = Pool.CUDA
    capability: PositiveInt = Field(description="Compute capability, without the dot: 90 for Hopper.")
    sm_count: PositiveInt
    shared_bytes: PositiveInt = Field(description="The most shared memory that one block can have.")
    l2_bytes: PositiveInt
    memory_bytes: PositiveInt
    clock_mhz: PositiveInt
    bandwidth_gb_s: PositiveInt

    @property
    def architecture(self) -> str:
        """What the compiler builds for. wgmma exists only in Hopper's `a` variant."""
        return "sm_90a" if self.capability == 90 else f"sm_{self.capability}"


# Data-sheet figures. The first model of each architecture is its reference model.
KNOWN_TARGETS = tuple(
    Target(
        name=name,
        capability=capability,
        sm_count=sm_count,
        shared_bytes=shared_kib * KIB,
        l2_bytes=l2_mib * MIB,
        memory_bytes=memory_gb * 10**9,
        clock_mhz=clock_mhz,
        bandwidth_gb_s=bandwidth_gb_s,
    )
    for name, capability, sm_count, shared_kib, l2_mib, memory_gb, clock_mhz, bandwidth_gb_s in (
        ("h100", 90, 132, 227, 50, 80, 1980, 3350),
        ("h200", 90, 132, 227, 60, 141, 1980, 4800),
        ("h100-pcie", 90, 114, 227, 50, 80, 1755, 2000),
        ("a100", 80, 108, 163, 40, 80, 1410, 2039),
        ("a10", 86, 72, 99, 6, 24, 1695, 600),
        ("rtx-3090", 86, 82, 99, 6, 24, 1695, 936),
        ("l4", 89, 58, 99, 48, 24, 2040, 300),
        ("l40s", 89, 142, 99, 96, 48, 2520, 864),
        ("rtx-4090", 89, 128, 99, 72, 24, 2520, 1008),
        ("b200", 100, 148, 227, 126, 180, 1965, 7700),
        ("rtx-5090", 120, 170, 99, 96, 32, 2407, 1792),
        ("t4", 75, 40, 64, 4, 16, 1590, 320),
        ("v100", 70, 80, 96, 6, 32, 1530, 900),
    )
)

_NOT_THE_MODEL = re.compile(r"nvidia|geforce|tesla|generation|\d+gb|hbm\d\w?|sxm\d?")


def model_name(device_name: str) -> str:
    """`NVIDIA H100 80GB HBM3` is `h100`. PCIe, NVL and MIG variants keep their suffix: they tune differently."""
    words = re.findall(r"[a-z0-9]+", device_name.lower())
    return "-".join(word for word in words if not _NOT_THE_MODEL.fullmatch(word))


def matching_targets(name: str | None, pool: Pool | None, targets: Sequence[Target] = KNOWN_TARGETS) -> list[Target]:
    """Those of `targets` that a model or architecture name can mean, in their order. No name means any."""
    if pool not in (None, Pool.CUDA):
        raise Refusal("pool", f"there are no {pool} kernels. The pools are: {Pool.CUDA}")
    wanted = model_name(name or "").replace("-", "")
    found = [
        target
        for target in targets
        if name is None or wanted in (target.name.replace("-", ""), f"sm{target.capability}", _squeezed(target))
    ]
    if not found:
        models = ", ".join(dict.fromkeys(target.name for target in targets))
        architectures = ", ".join(dict.fromkeys(target.architecture for target in targets))
        raise Refusal("target", f"unknown target {name!r:.42}. Name a model ({models}) or one of {architectures}")
    return found


def _squeezed(target: Target) -> str:
    return target.architecture.replace("_", "")


def find_target(name: str | None, pool: Pool | None = None, targets: Sequence[Target] = KNOWN_TARGETS) -> Target:
    return matching_targets(name, pool, targets)[0]
