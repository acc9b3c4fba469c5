"""Finds and opens this machine's devices, in any pool."""

import functools
from typing import NamedTuple

from tiletune.kernels.errors import MissingTool
from tiletune.kernels.targets import Pool
from tiletune.runtime.device import Found, TimedDevice
from tiletune.runtime.gpu.device import PLATFORMS, Gpu, describe_gpu
from tiletune.runtime.vulkan import discovery
from tiletune.runtime.vulkan.device import VulkanDevice


class Survey(NamedTuple):
    found: list[Found]
    unusable: list[str]  # a line for each other device, with the reason
    absence: str  # why there is no device at all, if there is none


@functools.cache
def survey(pool: Pool) -> Survey:
    try:
        count = len(discovery.physical_devices()) if pool == Pool.VULKAN else PLATFORMS[pool].api().device_count()
    except MissingTool as error:
        return Survey([], [], str(error))
    result = Survey([], [], "" if count else f"the {pool} driver reports no device")
    for ordinal in range(count):
        try:
            result.found.append(discovery.describe(ordinal) if pool == Pool.VULKAN else describe_gpu(pool, ordinal))
        except MissingTool as error:
            result.unusable.append(str(error))
    return result


def open_device(pool: Pool, ordinal: int) -> TimedDevice:
    """For a thread that works with this device alone."""
    return VulkanDevice(ordinal) if pool == Pool.VULKAN else Gpu.exclusive(pool, ordinal)
