"""What is AMD's own: the current device, the launch call, and describing a GPU."""

import functools
from collections.abc import Callable

from tiletune.kernels.errors import MissingTool
from tiletune.kernels.plan import LaunchPlan
from tiletune.kernels.targets import KNOWN_TARGETS, Pool, Target, model_name
from tiletune.runtime.arguments import Arguments
from tiletune.runtime.device import DeviceFault
from tiletune.runtime.gpu import driver

FUNCTIONS = {name: (symbol, signature) for name, (_, symbol, signature) in driver.COMMON.items()} | {
    "get_current": ("hipGetDevice", "&i"),
    "set_current": ("hipSetDevice", "i"),
    "launch": ("hipModuleLaunchKernel", "p i i i i i i i p p p"),
}

encode_tensor_map = None


@functools.cache
def api() -> driver.Api:
    try:
        hip = driver.Api("libamdhip64.so.7", FUNCTIONS)
        hip.init(0)
        hip.device_count()
    except (OSError, DeviceFault) as error:
        raise MissingTool(f"no AMD GPU with ROCm 7 was found ({error})") from error
    return hip


def driver_version() -> int:
    """HIP counts 10,000,000 for a major version and 100,000 for a minor one."""
    major, minor = divmod(int(api().version()) // 100_000, 100)
    return 1000 * major + 10 * minor


def describe(ordinal: int) -> Target:
    """Through CuPy, which is built against HIP's headers: the layout of the properties changes between versions."""
    try:
        from cupy.cuda import runtime
    except ImportError as error:
        raise MissingTool("an AMD GPU needs tiletune's `rocm` extra: pip install cupy-rocm-7-0") from error
    facts = runtime.getDeviceProperties(ordinal)
    architecture = facts["gcnArchName"].decode().partition(":")[0]  # gfx942:sramecc+:xnack-
    name = model_name(facts["name"].decode())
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


def launcher(function: int, arguments: Arguments, stream: int) -> Callable[[], None]:
    """The code object declares its own LDS, so the launch asks for none."""
    grid_and_block = arguments.blocks, 1, 1, arguments.launch.threads, 1, 1
    return functools.partial(api().launch, function, *grid_and_block, 0, stream, arguments.pointers, None)
