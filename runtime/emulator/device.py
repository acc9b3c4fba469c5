"""The emulator as a device."""

import ctypes
import struct
import threading
from pathlib import Path

import numpy as np

from tiletune.kernels.plan import Call, Matrix, Program, TensorMap, Workspace
from tiletune.runtime.arguments import Arguments, Tensor, bind
from tiletune.runtime.device import ALIGNMENT_BYTES, Buffer, Bytes, DeviceFault
from tiletune.runtime.emulator import build

# So few that a persistent grid takes several tiles to a block, even on a small problem.
_RESIDENT_CLUSTERS = 3
_ONE_LAUNCH_AT_A_TIME = threading.Lock()


class _Launch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("entry", "arguments", "regions")),
        ("architecture", ctypes.c_char_p),
        *(
            (name, ctypes.c_int)
            for name in (
                "lanes",
                "region_count",
                "blocks",
                "threads",
                "cluster",
                "shared_bytes",
                "programmatic",
                "backwards",
            )
        ),
    )


class Emulator:
    """Its memory is the host's, so any numpy array's address will do.

    The architecture decides the width of a wave, and which fp8 encoding AMD's instructions read.
    """

    def __init__(self, cache: Path, architecture: str = "sm_90a") -> None:
        self._cache, self.architecture = cache, architecture

    def allocate(self, size_bytes: int) -> Buffer:
        memory = np.empty(size_bytes + ALIGNMENT_BYTES, np.uint8)
        return Buffer(memory.ctypes.data + -memory.ctypes.data % ALIGNMENT_BYTES, size_bytes, owner=memory)

    def fill(self, address: int, size_bytes: int, byte: int) -> None:
        ctypes.memset(address, byte, size_bytes)

    def write(self, address: int, data: Bytes) -> None:
        ctypes.memmove(address, data.ctypes.data, data.nbytes)

    def read(self, address: int, size_bytes: int) -> Bytes:
        data = np.empty(size_bytes, np.uint8)
        ctypes.memmove(data.ctypes.data, address, size_bytes)
        return data

    def load(self, program: Program) -> "EmulatedKernel":
        return EmulatedKernel(program, self._cache, self.architecture)


class EmulatedKernel:
    def __init__(self, program: Program, cache: Path, architecture: str) -> None:
        self.plan, self._architecture = program.plan, architecture
        self._library = build.load_kernel(program.source, (launch.entry for launch in self.plan.launches), cache)
        self._emulate = build.load_machine(cache).emulate
        self._emulate.restype = ctypes.c_char_p
        self._backwards = False

    def workspace_bytes(self, call: Call) -> tuple[int, int]:
        return self.plan.workspace_bytes(call)

    def launch(self, call: Call, workspace: Workspace) -> None:
        """Every other launch runs blocks, warps and lanes in the opposite order."""
        regions = [_region(matrix, call.batch, name == "c") for name, matrix in call.matrices.items() if matrix.rows]
        for address, size in zip(workspace, self.plan.workspace_bytes(call), strict=True):
            regions.append(_region(Matrix(address, 1, size, size, 0), 1, True))
        table = np.array(regions, np.uint64)
        backwards, self._backwards = self._backwards, not self._backwards
        for arguments in bind(self.plan, call, workspace, _RESIDENT_CLUSTERS, _encode_tensor_map):
            self._check_signature(arguments)
            launch = _Launch(
                entry=ctypes.cast(self._library[f"entry_{arguments.launch.entry}"], ctypes.c_void_p),
                arguments=ctypes.addressof(arguments.pointers),
                regions=table.ctypes.data,
                architecture=self._architecture.encode(),
                lanes=64 if self._architecture.startswith("gfx9") else 32,
                region_count=len(table),
                blocks=arguments.blocks,
                backwards=backwards,
                **arguments.launch.model_dump(include={"threads", "cluster", "shared_bytes", "programmatic"}),
            )
            with _ONE_LAUNCH_AT_A_TIME:
                fault = self._emulate(ctypes.byref(launch))
            if fault:
                raise DeviceFault(fault.decode())

    def _check_signature(self, arguments: Arguments) -> None:
        """A driver would take a mismatch silently."""
        launch, sizes = arguments.launch, (ctypes.c_int * 256)()
        declared = sizes[: self._library[f"parameters_{launch.entry}"](sizes)]
        if declared != arguments.sizes:
            raise DeviceFault(f"the kernel takes arguments of {declared} bytes, but its plan gives {arguments.sizes}")
        if launch.threads != self._library[f"threads_{launch.entry}"]() or arguments.blocks % launch.cluster:
            raise DeviceFault("the plan's threads or blocks do not fit the kernel")


def _region(matrix: Matrix, batch: int, writable: bool) -> tuple[int, ...]:
    return matrix.address, batch, matrix.rows, matrix.row_bytes, matrix.pitch, matrix.batch_pitch, writable


def _encode_tensor_map(to: int, spec: TensorMap, tensor: Tensor) -> None:
    """Holds the map to the rules that cuTensorMapEncodeTiled states."""
    line_bytes = spec.box_columns * spec.element_bytes
    if any(size % 16 for size in (tensor.address, *tensor.pitches, line_bytes)) or line_bytes > spec.swizzle_bytes:
        raise DeviceFault(f"the driver would refuse the tensor map {spec} of {tensor}")
    box = spec.box_columns, spec.box_rows, spec.swizzle_bytes
    encoded = struct.pack("10Q", tensor.address, spec.element_bytes, *tensor.sizes, *tensor.pitches, *box)
    ctypes.memmove(to, encoded, len(encoded))
