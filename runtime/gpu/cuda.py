"""What is NVIDIA's own: contexts, launch attributes, tensor maps, and describing a GPU."""

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import c_int, c_uint, c_uint64, c_void_p

from tiletune.kernels.errors import MissingTool
from tiletune.kernels.plan import Launch, LaunchPlan, TensorMap
from tiletune.kernels.targets import Target, cuda_architecture, model_name
from tiletune.runtime.arguments import Arguments, Tensor
from tiletune.runtime.device import DeviceFault
from tiletune.runtime.gpu import driver

FUNCTIONS = {name: (symbol, signature) for name, (symbol, _, signature) in driver.COMMON.items()} | {
    "attribute": ("cuDeviceGetAttribute", "&i i i"),
    "primary_context": ("cuDevicePrimaryCtxRetain", "&p i"),
    "get_current": ("cuCtxGetCurrent", "&p"),
    "set_current": ("cuCtxSetCurrent", "p"),
    "set_function_attribute": ("cuFuncSetAttribute", "p i i"),
    "resident_blocks": ("cuOccupancyMaxActiveBlocksPerMultiprocessor", "&i p i z"),
    "resident_clusters": ("cuOccupancyMaxActiveClusters", "&i p p"),
    "encode_tensor_map": ("cuTensorMapEncodeTiled", "p i i p p p p p i i i i"),
    "move_tensor_map": ("cuTensorMapReplaceAddress", "p p"),
    "launch": ("cuLaunchKernelEx", "p p p p"),
}

_LIBRARY = "libcuda.so.1"

# From cuda.h.
_CLOCK_KHZ, _SM_COUNT, _MEMORY_CLOCK_KHZ, _BUS_BITS = 13, 16, 36, 37
_L2_BYTES, _MAJOR, _MINOR, _SHARED_BYTES = 38, 75, 76, 97
_MAX_DYNAMIC_SHARED = 8
_CLUSTER_DIMENSION, _PROGRAMMATIC = 4, 6
_DATA_TYPES = {1: 0, 2: 1, 4: 2}  # of a tensor map: unsigned, by size
_SWIZZLES = {32: 1, 64: 2, 128: 3}
_L2_PROMOTION_256_BYTES = 3


class _Attribute(ctypes.Structure):
    _fields_ = ("id", c_int), ("padding", c_int), ("value", c_uint * 16)


class _Config(ctypes.Structure):
    _fields_ = (
        *(("grid", c_uint * 3), ("block", c_uint * 3), ("shared_bytes", c_uint), ("stream", c_void_p)),
        *(("attributes", ctypes.POINTER(_Attribute)), ("attribute_count", c_uint)),
    )


@functools.cache
def api() -> driver.Api:
    try:
        cuda = driver.Api(_LIBRARY, FUNCTIONS)
        cuda.init(0)
    except (OSError, DeviceFault) as error:
        raise MissingTool(f"no NVIDIA GPU with a working driver was found ({error})") from error
    return cuda


def ordinal_in_use() -> int | None:
    try:
        library, count, device = ctypes.CDLL(_LIBRARY, os.RTLD_NOLOAD), c_int(), c_int()
    except OSError:
        return None
    if library.cuDeviceGetCount(ctypes.byref(count)):  # the driver has not started
        return None
    if library.cuCtxGetDevice(ctypes.byref(device)):  # the thread has no context yet
        return 0 if count.value == 1 else None
    return next(ordinal for ordinal in range(count.value) if api().device(ordinal) == device.value)


def driver_version() -> int:
    return int(api().version())


def describe(ordinal: int) -> Target:
    device, name = api().device(ordinal), ctypes.create_string_buffer(256)
    api().device_name(name, len(name), device)
    attribute = functools.partial(_attribute, ordinal)
    return Target(
        name=model_name(name.value.decode()),
        architecture=cuda_architecture(10 * attribute(_MAJOR) + attribute(_MINOR)),
        sm_count=attribute(_SM_COUNT),
        shared_bytes=attribute(_SHARED_BYTES),
        l2_bytes=attribute(_L2_BYTES),
        memory_bytes=api().device_memory(device),
        clock_mhz=attribute(_CLOCK_KHZ) // 1000,
        bandwidth_gb_s=2 * attribute(_MEMORY_CLOCK_KHZ) * attribute(_BUS_BITS) // 8 // 10**6,  # on both clock edges
    )


def context(ordinal: int) -> int:
    """The primary one, which CuPy and PyTorch also use."""
    return int(api().primary_context(api().device(ordinal)))


def prepare(function: int, plan: LaunchPlan, ordinal: int) -> int:
    api().set_function_attribute(function, _MAX_DYNAMIC_SHARED, plan.shared_bytes)
    sm_count = _attribute(ordinal, _SM_COUNT)
    if plan.cluster == 1:
        return sm_count * int(api().resident_blocks(function, plan.threads, plan.shared_bytes))
    alone = plan.model_copy(update={"programmatic": False})
    config = _config(alone, max(sm_count // plan.cluster, 1) * plan.cluster)
    return int(api().resident_clusters(function, ctypes.byref(config)))


def launcher(function: int, arguments: Arguments) -> driver.Start:
    config = _config(arguments.launch, arguments.blocks)
    call = functools.partial(_bare("launch"), ctypes.byref(config), c_void_p(function), arguments.pointers, None)
    return driver.Start(c_void_p.from_buffer(config, _Config.stream.offset), call)


def move_tensor_map(tensor_map: c_void_p, address: c_void_p) -> None:
    if status := _bare("move_tensor_map")(tensor_map, address):
        api().fail("move_tensor_map", status)


def encode_tensor_map(to: int, spec: TensorMap, tensor: Tensor) -> None:
    api().encode_tensor_map(
        *(to, _DATA_TYPES[spec.element_bytes], 3, tensor.address),
        *((c_uint64 * 3)(*tensor.sizes), (c_uint64 * 2)(*tensor.pitches)),
        (c_uint * 3)(spec.box_columns, spec.box_rows, 1),
        (c_uint * 3)(1, 1, 1),  # every element
        0,  # not interleaved
        _SWIZZLES[spec.swizzle_bytes],
        _L2_PROMOTION_256_BYTES,
        0,  # zeros outside the tensor
    )


@functools.cache
def _bare(name: str) -> Callable[..., int]:
    return api().bare(name)  # type: ignore[no-any-return]


def _attribute(ordinal: int, number: int) -> int:
    return int(api().attribute(number, api().device(ordinal)))


def _config(launch: Launch, blocks: int) -> _Config:
    attributes = [_Attribute(_CLUSTER_DIMENSION, 0, (launch.cluster, 1, 1))] * (launch.cluster > 1)
    attributes += [_Attribute(_PROGRAMMATIC, 0, (1,))] * launch.programmatic
    array = (_Attribute * len(attributes))(*attributes)
    return _Config((blocks, 1, 1), (launch.threads, 1, 1), launch.shared_bytes, None, array, len(array))
