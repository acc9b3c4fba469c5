"""The functions that CUDA's driver and HIP's runtime have in common, called through ctypes."""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, Protocol

from tiletune.kernels.errors import MissingTool
from tiletune.kernels.plan import LaunchPlan
from tiletune.kernels.targets import Target
from tiletune.runtime.arguments import Arguments, EncodeTensorMap, MoveTensorMap
from tiletune.runtime.device import DeviceFault

_TYPES: dict[str, Any] = {
    "p": ctypes.c_void_p,
    "i": ctypes.c_int,
    "z": ctypes.c_size_t,
    "b": ctypes.c_ubyte,
    "f": ctypes.c_float,
    "s": ctypes.c_char_p,
}

# Our name: CUDA's symbol, HIP's, and the parameters as keys of _TYPES. One that follows `&` is the result.
COMMON = {
    "init": ("cuInit", "hipInit", "i"),
    "version": ("cuDriverGetVersion", "hipDriverGetVersion", "&i"),
    "error_name": ("cuGetErrorName", "hipDrvGetErrorName", "i &s"),
    "device_count": ("cuDeviceGetCount", "hipGetDeviceCount", "&i"),
    "device": ("cuDeviceGet", "hipDeviceGet", "&i i"),
    "device_name": ("cuDeviceGetName", "hipDeviceGetName", "p i i"),
    "device_uuid": ("cuDeviceGetUuid_v2", "hipDeviceGetUuid", "p i"),
    "device_memory": ("cuDeviceTotalMem_v2", "hipDeviceTotalMem", "&z i"),
    "allocate": ("cuMemAlloc_v2", "hipMalloc", "&p z"),
    "free": ("cuMemFree_v2", "hipFree", "p"),
    "fill": ("cuMemsetD8Async", "hipMemsetD8Async", "p b z p"),
    "copy": ("cuMemcpyDtoDAsync_v2", "hipMemcpyDtoDAsync", "p p z p"),
    "write": ("cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync", "p p z p"),
    "read": ("cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync", "p p z p"),
    "create_stream": ("cuStreamCreate", "hipStreamCreateWithFlags", "&p i"),
    "synchronize": ("cuStreamSynchronize", "hipStreamSynchronize", "p"),
    "begin_capture": ("cuStreamBeginCapture_v2", "hipStreamBeginCapture", "p i"),
    "end_capture": ("cuStreamEndCapture", "hipStreamEndCapture", "p &p"),
    "capture_info": ("cuStreamGetCaptureInfo_v2", "hipStreamGetCaptureInfo_v2", "p p p p p p"),
    "swap_capture_mode": ("cuThreadExchangeStreamCaptureMode", "hipThreadExchangeStreamCaptureMode", "p"),
    "destroy_graph": ("cuGraphDestroy", "hipGraphDestroy", "p"),
    "instantiate": ("cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags", "&p p z"),
    "launch_graph": ("cuGraphLaunch", "hipGraphLaunch", "p p"),
    "destroy_executable": ("cuGraphExecDestroy", "hipGraphExecDestroy", "p"),
    "create_event": ("cuEventCreate", "hipEventCreateWithFlags", "&p i"),
    "record_event": ("cuEventRecord", "hipEventRecord", "p p"),
    "elapsed_ms": ("cuEventElapsedTime", "hipEventElapsedTime", "&f p p"),
    "destroy_event": ("cuEventDestroy_v2", "hipEventDestroy", "p"),
    "load_module": ("cuModuleLoadData", "hipModuleLoadData", "&p s"),
    "function": ("cuModuleGetFunction", "hipModuleGetFunction", "&p p s"),
}


class Api:
    """Each function of the table as a method, which returns its result and raises `DeviceFault` on an error."""

    def __init__(self, library: str, table: dict[str, tuple[str, str]]) -> None:
        self._library, self._table = ctypes.CDLL(library), table

    def bare(self, name: str) -> Any:
        """The function itself, for where time counts: it takes ctypes objects unchecked, and returns its status."""
        symbol = self._table[name][0]
        try:
            return self._library[symbol]
        except AttributeError:
            raise MissingTool(f"the GPU's driver is too old to have {symbol}. Update it") from None

    def fail(self, name: str, status: int) -> NoReturn:
        text = ctypes.c_char_p()
        self.bare("error_name")(status, ctypes.byref(text))
        raise DeviceFault(f"{self._table[name][0]}: {text.value.decode() if text.value else f'error {status}'}")

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function, codes = self.bare(name), self._table[name][1].split()
        function.argtypes = [ctypes.POINTER(_TYPES[code[1]]) if code[0] == "&" else _TYPES[code] for code in codes]
        at = next((index for index, code in enumerate(codes) if code[0] == "&"), None)

        def call(*arguments: object) -> None:
            if status := function(*arguments):
                self.fail(name, status)

        def call_for_result(*arguments: object) -> Any:
            assert at is not None
            result = _TYPES[codes[at][1]]()
            call(*arguments[:at], result, *arguments[at:])
            return result.value

        setattr(self, name, method := call if at is None else call_for_result)
        return method


class Start(NamedTuple):
    """A launch that is ready but for its stream."""

    stream: ctypes.c_void_p
    call: Callable[[], int]  # returns the driver's status


class Platform(Protocol):
    """Where CUDA and HIP differ. A context is what makes a GPU the calling thread's current one."""

    @property
    def encode_tensor_map(self) -> EncodeTensorMap | None: ...

    @property
    def move_tensor_map(self) -> MoveTensorMap | None: ...

    def ordinal_in_use(self) -> int | None:
        """The calling thread's GPU, if the process works with one. Never starts the driver, which would forbid fork."""

    def api(self) -> Api: ...
    def driver_version(self) -> int: ...
    def describe(self, ordinal: int) -> Target: ...
    def context(self, ordinal: int) -> int: ...

    def prepare(self, function: int, plan: LaunchPlan, ordinal: int) -> int:
        """Readies a plan's main kernel. Returns how many of its clusters the device can hold at once."""

    def launcher(self, function: int, arguments: Arguments) -> Start: ...
