"""One NVIDIA GPU: memory, graphs and events, and kernels launched by their plan."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tiletune.kernels.plan import Call, LaunchPlan, Program
from tiletune.kernels.problem import Problem
from tiletune.runtime.arguments import Arguments, Workspace, bind
from tiletune.runtime.cuda import cublaslt
from tiletune.runtime.cuda.driver import api, checked, describe, encode_tensor_map
from tiletune.runtime.device import Buffer, Bytes, DeviceFault, Replay

_CACHED_CALLS = 1024


class _Owned:
    """A driver object that is destroyed with this one."""

    def __init__(self, handle: Any, destroy: Callable[[Any], object]) -> None:
        self.handle = handle
        weakref.finalize(self, destroy, handle).atexit = False


class CudaDevice:
    """Uses the primary context, as CuPy and PyTorch do. That context must be current: see `current`."""

    def __init__(self, ordinal: int) -> None:
        cu = self._cu = api()
        self.target = describe(ordinal).target
        self._context = checked(cu.cuDevicePrimaryCtxRetain(checked(cu.cuDeviceGet(ordinal))))
        with self.current():
            self.stream = int(checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value)))
        # Never unloaded: a caller's graph may outlive the kernel object that it was captured from.
        self._modules: dict[bytes, Any] = {}

    @classmethod
    def exclusive(cls, ordinal: int) -> "CudaDevice":
        """For a thread that works with this GPU alone."""
        device = cls(ordinal)
        checked(device._cu.cuCtxSetCurrent(device._context))
        return device

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        checked(self._cu.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            self._cu.cuCtxPopCurrent()

    def allocate(self, size_bytes: int) -> Buffer:
        memory = _Owned(checked(self._cu.cuMemAlloc(max(size_bytes, 1))), self._cu.cuMemFree)
        return Buffer(int(memory.handle), size_bytes, owner=memory)

    def fill(self, address: int, size_bytes: int, byte: int) -> None:
        if size_bytes:
            checked(self._cu.cuMemsetD8Async(address, byte, size_bytes, self.stream))

    def copy(self, to: int, source: int, size_bytes: int) -> None:
        checked(self._cu.cuMemcpyDtoDAsync(to, source, size_bytes, self.stream))

    def write(self, address: int, data: Bytes) -> None:
        checked(self._cu.cuMemcpyHtoDAsync(address, data.ctypes.data, data.nbytes, self.stream))
        self._synchronize()

    def read(self, address: int, size_bytes: int) -> Bytes:
        data = np.empty(size_bytes, np.uint8)
        if size_bytes:
            checked(self._cu.cuMemcpyDtoHAsync(data.ctypes.data, address, size_bytes, self.stream))
        self._synchronize()
        return data

    def load(self, program: Program) -> "CudaKernel":
        cu = self._cu
        if program.binary not in self._modules:
            self._modules[program.binary] = checked(cu.cuModuleLoadData(program.binary))
        function = checked(cu.cuModuleGetFunction(self._modules[program.binary], program.plan.entry.encode()))
        return CudaKernel(function, program.plan, self)

    def vendor_kernels(self, problem: Problem) -> list[cublaslt.Algorithm]:
        return cublaslt.algorithms(problem, self.stream)

    def record(self, launches: Callable[[], None]) -> Replay:
        cu = self._cu
        checked(cu.cuStreamBeginCapture(self.stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            launches()
        finally:
            ended = cu.cuStreamEndCapture(self.stream)
        graph = _Owned(checked(ended), cu.cuGraphDestroy)
        executable = _Owned(checked(cu.cuGraphInstantiate(graph.handle, 0)), cu.cuGraphExecDestroy)

        def replay() -> None:
            checked(cu.cuGraphLaunch(executable.handle, self.stream))

        return replay

    def time_us(self, replays: Sequence[Replay], before_each: Replay) -> list[float]:
        cu = self._cu
        events = [[_Owned(checked(cu.cuEventCreate(0)), cu.cuEventDestroy) for _ in range(2)] for _ in replays]
        for replay, (start, end) in zip(replays, events, strict=True):
            before_each()
            checked(cu.cuEventRecord(start.handle, self.stream))
            replay()
            checked(cu.cuEventRecord(end.handle, self.stream))
        self._synchronize()
        return [1000 * checked(cu.cuEventElapsedTime(start.handle, end.handle)) for start, end in events]

    def _synchronize(self) -> None:
        checked(self._cu.cuStreamSynchronize(self.stream))


class CudaKernel:
    def __init__(self, function: Any, plan: LaunchPlan, device: CudaDevice) -> None:
        cu = self._cu = api()
        self._function, self._plan, self._stream = function, plan, device.stream
        shared_limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(cu.cuFuncSetAttribute(function, shared_limit, plan.shared_bytes))
        self._resident = self._count_resident(device.target.sm_count)
        if self._resident == 0:
            raise DeviceFault(f"not one cluster of this kernel fits on {device.target.name}")
        # Encoding tensor maps and arguments takes longer than a small matmul.
        self._prepared = functools.lru_cache(_CACHED_CALLS)(self._prepare)

    def workspace_bytes(self, call: Call) -> tuple[int, int]:
        return self._plan.workspace_bytes(call)

    def launch(self, call: Call, workspace: Workspace, stream: int | None = None) -> None:
        config, arguments = self._prepared(call, workspace, self._stream if stream is None else stream)
        checked(self._cu.cuLaunchKernelEx(config, self._function, arguments.address, 0))

    def _prepare(self, call: Call, workspace: Workspace, stream: int) -> tuple[Any, Arguments]:
        arguments = bind(self._plan, call, workspace, self._resident, encode_tensor_map)
        return self._config(arguments.blocks, stream, self._plan.programmatic), arguments

    def _count_resident(self, sm_count: int) -> int:
        cu, plan = self._cu, self._plan
        if plan.cluster > 1:
            config = self._config(sm_count // plan.cluster * plan.cluster, self._stream, programmatic=False)
            return int(checked(cu.cuOccupancyMaxActiveClusters(self._function, config)))
        per_sm = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(self._function, plan.threads, plan.shared_bytes)
        return sm_count * int(checked(per_sm))

    def _config(self, blocks: int, stream: int, programmatic: bool) -> Any:
        cu, plan = self._cu, self._plan
        attributes = []
        if plan.cluster > 1:
            cluster = cu.CUlaunchAttribute()
            cluster.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = plan.cluster, 1, 1
            attributes.append(cluster)
        if programmatic:
            overlap = cu.CUlaunchAttribute()
            overlap.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            overlap.value.programmaticStreamSerializationAllowed = 1
            attributes.append(overlap)
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = plan.threads, 1, 1
        config.sharedMemBytes, config.hStream = plan.shared_bytes, cu.CUstream(stream)
        config.attrs, config.numAttrs = attributes, len(attributes)
        return config
