"""What is AMD's own: the current device, the launch call, and describing a GPU."""

import ctypes
import functools
import struct
from collections.abc import Callable
from pathlib import Path

from tiletune.kernels.errors import MissingTool
from tiletune.kernels.plan import LaunchPlan
from tiletune.kernels.targets import KNOWN_TARGETS, Pool, Target, model_name
from tiletune.runtime.arguments import Arguments
from tiletune.runtime.device import DeviceFault
from tiletune.runtime.gpu import driver

FUNCTIONS = {name: (symbol, signature) for name, (_, symbol, signature) in driver.COMMON.items()} | {
    "get_current": ("hipGetDevice", "&i"),
    "set_current": ("hipSetDevice", "i"),
    "properties": ("hipGetDevicePropertiesR0600", "p i"),
    "launch": ("hipModuleLaunchKernel", "p i i i i i i i p p p"),
}

# Offsets in hipDeviceProp_tR0600, whose layout is fixed by the version in its name.
_PROPERTIES_BYTES = 1472
_PROPERTIES = {
    "name": (0, "256s"),
    "totalGlobalMem": (288, "Q"),
    "sharedMemPerBlock": (296, "Q"),
    "warpSize": (308, "i"),
    "clockRate": (348, "i"),
    "multiProcessorCount": (388, "i"),
    "memoryClockRate": (608, "i"),
    "memoryBusWidth": (612, "i"),
    "l2CacheSize": (616, "i"),
    "gcnArchName": (1160, "256s"),
}
_KERNEL_DRIVER = Path("/dev/kfd")

encode_tensor_map = move_tensor_map = None


@functools.cache
def api() -> driver.Api:
    try:
        hip = driver.Api("libamdhip64.so.7", FUNCTIONS)
        hip.init(0)
        hip.device_count()
    except (OSError, DeviceFault) as error:
        raise MissingTool(f"no AMD GPU with ROCm 7 was found ({error})") from error
    return hip


def ordinal_in_use() -> int | None:
    """Any call would start HIP. Once it has started, it holds the kernel's driver open."""
    started = _KERNEL_DRIVER.exists() and _KERNEL_DRIVER in map(Path.resolve, Path("/proc/self/fd").iterdir())
    return int(api().get_current()) if started else None


def driver_version() -> int:
    """HIP counts 10,000,000 for a major version and 100,000 for a minor one."""
    major, minor = divmod(int(api().version()) // 100_000, 100)
    return 1000 * major + 10 * minor


def describe(ordinal: int) -> Target:
    properties = ctypes.create_string_buffer(_PROPERTIES_BYTES)
    api().properties(properties, ordinal)
    facts = {name: struct.unpack_from(code, properties, offset)[0] for name, (offset, code) in _PROPERTIES.items()}
    architecture = facts["gcnArchName"].partition(b"\0")[0].decode().partition(":")[0]  # gfx942:sramecc+:xnack-
    name = model_name(facts["name"].partition(b"\0")[0].decode())
    # HIP leaves out the Infinity Cache, which timing must also overflow.
    cache_bytes = [known.l2_bytes for known in KNOWN_TARGETS if known.architecture == architecture]
    return Target(
        name=architecture if name in ("", "graphics") else name,
        pool=Pool.ROCM,
        architecture=architecture,
        lanes=facts["warpSize"],
        sm_count=facts["multiProcessorCount"] * (64 // facts["warpSize"]),  # on RDNA it counts pairs of compute units
        shared_bytes=facts["sharedMemPerBlock"],
        l2_bytes=max(facts["l2CacheSize"], *cache_bytes, 1),
        memory_bytes=facts["totalGlobalMem"],
        clock_mhz=facts["clockRate"] // 1000,
        bandwidth_gb_s=next(
            (known.bandwidth_gb_s for known in KNOWN_TARGETS if known.name == name),
            max(1, 2 * facts["memoryClockRate"] * facts["memoryBusWidth"] // 8 // 10**6),
        ),
    )


def context(ordinal: int) -> int:
    return ordinal


def prepare(function: int, plan: LaunchPlan, ordinal: int) -> int:
    """No AMD kernel is persistent, so none asks how many of its blocks fit."""
    return 1


@functools.cache
def _launch() -> Callable[..., int]:
    return api().bare("launch")  # type: ignore[no-any-return]


def launcher(function: int, arguments: Arguments) -> driver.Start:
    """The code object declares its own LDS, so the launch asks for none."""
    grid_and_block, stream = (arguments.blocks, 1, 1, arguments.launch.threads, 1, 1), ctypes.c_void_p()
    given = ctypes.c_void_p(function), *grid_and_block, 0, stream, arguments.pointers, None
    return driver.Start(stream, functools.partial(_launch(), *given))
