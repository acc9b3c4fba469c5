"""The catalogue of tensor-core instructions: one record each."""

from tiletune.kernels.errors import Refusal
from tiletune.kernels.intrinsics import amd, nvidia, vulkan
from tiletune.kernels.intrinsics.record import Intrinsic
from tiletune.kernels.targets import Target

__all__ = ["INTRINSICS", "Intrinsic", "intrinsic", "intrinsics_of"]

# Vulkan's are not among them.
INTRINSICS = {record.name: record for record in (*nvidia.RECORDS, *amd.RECORDS)}


def intrinsic(name: str) -> Intrinsic:
    if record := INTRINSICS.get(name) or vulkan.named(name):
        return record
    raise Refusal("intrinsic", f"unknown intrinsic {name!r:.42}")


def intrinsics_of(target: Target) -> list[Intrinsic]:
    return [record for record in INTRINSICS.values() if record.runs_on(target)] + list(
        map(intrinsic, target.intrinsics)
    )
