"""The Vulkan instance, and what its devices can do."""

import functools
import os
import socket
import uuid
from typing import Any

from tiletune.kernels.dtypes import DType
from tiletune.kernels.errors import MissingTool
from tiletune.kernels.intrinsics.vulkan import reported
from tiletune.kernels.libraries import load_vulkan_library
from tiletune.kernels.targets import MIB, Pool, Target, model_name
from tiletune.runtime.device import Found

EXTENSION = "VK_KHR_cooperative_matrix"
# The features that the kernels use, by the structure that holds them.
FEATURES = {
    "Vulkan11Features": ("storageBuffer16BitAccess",),
    "Vulkan12Features": (
        "bufferDeviceAddress",
        "shaderFloat16",
        "shaderInt8",
        "storageBuffer8BitAccess",
        "vulkanMemoryModel",
    ),
    "Vulkan13Features": ("subgroupSizeControl", "computeFullSubgroups", "maintenance4"),
    "CooperativeMatrixFeaturesKHR": ("cooperativeMatrix",),
}
CORE_FEATURES = "shaderInt16", "shaderInt64"
_API_VERSION = 1 << 22 | 3 << 12
_COMPONENTS = {0: DType.F16, 1: DType.F32, 3: DType.S8, 5: DType.S32}  # VkComponentTypeKHR
_SUBGROUP_SCOPE, _NVIDIA = 3, 0x10DE
# Vulkan reports none of these. The cache is as large as any, so that timing overflows the real one.
_NOMINAL_GPU = {"sm_count": 64, "l2_bytes": 128 * MIB, "clock_mhz": 2000, "bandwidth_gb_s": 1000}
_NOMINAL_CPU = {"sm_count": os.cpu_count() or 1, "l2_bytes": MIB // 4, "clock_mhz": 10, "bandwidth_gb_s": 10}


@functools.cache
def binding() -> Any:
    """The `vulkan` package, which opens the loader by name as it is imported."""
    load_vulkan_library(("libvulkan.so.1",), "Install the Vulkan loader: apt-get install libvulkan1")
    try:
        import vulkan
    except ImportError as error:
        raise MissingTool("Vulkan needs tiletune's `vulkan` extra: pip install vulkan") from error
    return vulkan


@functools.cache
def instance() -> Any:
    vk = binding()
    application = vk.VkApplicationInfo(pApplicationName="tiletune", apiVersion=_API_VERSION)
    try:
        return vk.vkCreateInstance(vk.VkInstanceCreateInfo(pApplicationInfo=application), None)
    except vk.VkError as error:
        advice = "Install your GPU's, or conda-forge's mesa-lavapipe to run on the CPU"
        raise MissingTool(f"no Vulkan driver was found ({type(error).__name__}). {advice}") from None


def physical_devices() -> list[Any]:
    try:
        return list(binding().vkEnumeratePhysicalDevices(instance()))
    except binding().VkErrorInitializationFailed:  # a driver is installed, but has no device
        return []


def chained(structures: list[Any]) -> Any:
    """Links them through pNext, and returns the first. The list must outlive its use."""
    for structure, following in zip(structures, structures[1:], strict=False):  # noqa: RUF007
        structure.pNext = binding().ffi.addressof(following)
    return structures[0]


def describe(ordinal: int) -> Found:
    vk, physical = binding(), physical_devices()[ordinal]
    basics = vk.vkGetPhysicalDeviceProperties(physical)
    name = basics.deviceName

    def require(condition: object, lack: str) -> None:
        if not condition:
            raise MissingTool(f"{name} cannot be used: it has no {lack}. A newer driver may")

    extensions = [extension.extensionName for extension in vk.vkEnumerateDeviceExtensionProperties(physical, None)]
    require(EXTENSION in extensions, f"cooperative matrices ({EXTENSION})")
    require(basics.apiVersion >= _API_VERSION, "Vulkan 1.3")
    features = [getattr(vk, f"VkPhysicalDevice{kind}")() for kind in ("Features2", *FEATURES)]
    vk.vkGetPhysicalDeviceFeatures2(physical, chained(features))
    for structure, names in zip(
        (features[0].features, *features[1:]), (CORE_FEATURES, *FEATURES.values()), strict=True
    ):
        for feature in names:
            require(getattr(structure, feature), feature)
    properties = [
        getattr(vk, f"VkPhysicalDevice{kind}")() for kind in ("Properties2", "Vulkan11Properties", "Vulkan12Properties")
    ]
    vk.vkGetPhysicalDeviceProperties2(physical, chained(properties))
    require(properties[2].shaderRoundingModeRTEFloat16, "round-to-nearest for f16")
    require(basics.limits.timestampComputeAndGraphics, "timestamps")
    require(intrinsics := _intrinsics(physical), "f16 or s8 cooperative matrix")

    memory = vk.vkGetPhysicalDeviceMemoryProperties(physical)
    heaps = [memory.memoryHeaps[index] for index in range(memory.memoryHeapCount)]
    local_bytes = max(heap.size for heap in heaps if heap.flags & vk.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)
    target = Target(
        name=model_name(name),
        pool=Pool.VULKAN,
        architecture=f"vulkan-{model_name(name)}",
        lanes=properties[1].subgroupSize,
        shared_bytes=basics.limits.maxComputeSharedMemorySize,
        memory_bytes=min(local_bytes, 2 * properties[1].maxMemoryAllocationSize),
        intrinsics=intrinsics,
        **(_NOMINAL_CPU if basics.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU else _NOMINAL_GPU),
    )
    # NVIDIA's is the one that CUDA reports, so the two pools share one lock. Others repeat from machine to machine.
    identity = uuid.UUID(bytes=bytes(properties[1].deviceUUID))
    if basics.vendorID != _NVIDIA:
        identity = uuid.uuid5(identity, socket.gethostname())
    return Found(
        ordinal, str(identity), 1000 * (basics.apiVersion >> 22) + 10 * (basics.apiVersion >> 12 & 1023), target
    )


def _intrinsics(physical: Any) -> tuple[str, ...]:
    """The package's own wrapper leaves sType unset, which the specification forbids."""
    vk, symbol = binding(), "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
    query = vk.ffi.cast(f"PFN_{symbol}", vk.lib.vkGetInstanceProcAddr(instance(), symbol.encode()))
    count = vk.ffi.new("uint32_t*")
    query(physical, count, vk.ffi.NULL)
    blank = {"sType": vk.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR}
    shapes = vk.ffi.new("VkCooperativeMatrixPropertiesKHR[]", [blank] * count[0])
    query(physical, count, shapes)
    records = (
        reported(shape.MSize, shape.NSize, shape.KSize, _COMPONENTS[shape.AType], _COMPONENTS[shape.CType])
        for shape in shapes
        if shape.scope == _SUBGROUP_SCOPE
        and not shape.saturatingAccumulation
        and shape.AType == shape.BType in _COMPONENTS
        and shape.CType == shape.ResultType in _COMPONENTS
    )
    return tuple(dict.fromkeys(record.name for record in records if record))
