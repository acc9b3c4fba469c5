"""The CUDA driver: calling it, and what it says of the local GPUs."""

import ctypes
import functools
import uuid
from typing import Any, NamedTuple

from tiletune.kernels.errors import MissingTool
from tiletune.kernels.plan import Matrix, TensorMap
from tiletune.kernels.targets import Target, model_name
from tiletune.runtime.device import DeviceFault

# From cuda.h: CUtensorMapDataType (unsigned, by size), CUtensorMapSwizzle and CUtensorMapL2promotion.
_DATA_TYPES = {1: 0, 2: 1, 4: 2}
_SWIZZLES = {32: 1, 64: 2, 128: 3}
_L2_PROMOTION_256_BYTES = 3


class Gpu(NamedTuple):
    ordinal: int
    uuid: str
    target: Target


@functools.cache
def api() -> Any:
    """cuda.bindings' driver module, initialised."""
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise MissingTool("using an NVIDIA GPU needs tiletune's `cuda` extra: pip install '.[cuda]'") from error
    try:
        checked(driver.cuInit(0))
    except (RuntimeError, DeviceFault) as error:
        raise MissingTool(f"no NVIDIA GPU with a working driver was found ({error})") from error
    return driver


def checked(result: tuple[Any, ...]) -> Any:
    """Every driver call returns its status, and then its result if it has one."""
    if int(result[0]):
        raise DeviceFault(result[0].name)
    return result[-1]


def driver_version() -> int:
    return int(checked(api().cuDriverGetVersion()))


def local_gpus() -> list[Gpu]:
    try:
        return [describe(index) for index in range(checked(api().cuDeviceGetCount()))]
    except MissingTool:
        return []


def describe(index: int) -> Gpu:
    cu = api()
    device = checked(cu.cuDeviceGet(index))

    def attribute(name: str) -> int:
        return int(checked(cu.cuDeviceGetAttribute(cu.CUdevice_attribute[f"CU_DEVICE_ATTRIBUTE_{name}"], device)))

    # Memory moves on both clock edges. The clocks are in kHz and the bus width in bits.
    bandwidth_gb_s = 2 * attribute("MEMORY_CLOCK_RATE") * attribute("GLOBAL_MEMORY_BUS_WIDTH") // 8 // 10**6
    target = Target(
        name=model_name(checked(cu.cuDeviceGetName(128, device)).split(b"\0")[0].decode()),
        capability=10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        sm_count=attribute("MULTIPROCESSOR_COUNT"),
        shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        l2_bytes=attribute("L2_CACHE_SIZE"),
        memory_bytes=checked(cu.cuDeviceTotalMem(device)),
        clock_mhz=attribute("CLOCK_RATE") // 1000,
        bandwidth_gb_s=bandwidth_gb_s,
    )
    return Gpu(index, str(uuid.UUID(bytes=bytes(checked(cu.cuDeviceGetUuid(device)).bytes))), target)


@functools.cache
def _encoder() -> Any:
    return ctypes.CDLL("libcuda.so.1").cuTensorMapEncodeTiled


def encode_tensor_map(to: int, spec: TensorMap, matrix: Matrix, batch: int) -> None:
    """Through ctypes, because cuda.bindings cannot write a map at the 64-byte boundary that the driver asks for."""
    u64s, u32s = ctypes.c_uint64 * 3, ctypes.c_uint32 * 3
    status = _encoder()(
        ctypes.c_void_p(to),
        _DATA_TYPES[spec.element_bytes],
        3,
        ctypes.c_void_p(matrix.address),
        u64s(matrix.row_bytes // spec.element_bytes, matrix.rows, batch),
        u64s(matrix.pitch, matrix.batch_pitch),
        u32s(spec.box_columns, spec.box_rows, 1),
        u32s(1, 1, 1),  # every element
        0,  # not interleaved
        _SWIZZLES[spec.swizzle_bytes],
        _L2_PROMOTION_256_BYTES,
        0,  # zeros outside the tensor
    )
    checked((api().CUresult(status),))
