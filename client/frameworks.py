"""The array libraries that a call may come from. numpy and CuPy are here; PyTorch is in `tensors`."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tiletune.client.views import View
from tiletune.kernels.errors import Refusal
from tiletune.kernels.targets import Pool
from tiletune.runtime.device import ALIGNMENT_BYTES
from tiletune.runtime.numpy_types import named

if TYPE_CHECKING:
    from tiletune.client.calling import Kernels

ARRAYS = "a", "b", "out", "bias", "a_scale", "b_scale"
Arrays = tuple[Any, Any, Any, Any, Any, Any]  # under those names; None where a call has none
Allocate = Callable[[], tuple[Any, int]]  # a new array, and its address
MISALIGNMENT = ALIGNMENT_BYTES - 1  # no kernel asks more of an address than these bits


class Miss(Refusal):
    """A sound call that no tuned kernel can take."""


class Framework:
    """numpy. The other libraries override what they do differently."""

    name = "numpy"
    xp: Any = np
    native_types: ClassVar[tuple[str, ...]] = ()  # narrow ones that it multiplies quickly, with 32-bit sums
    frees_safely_in_capture = False  # whether memory freed during a capture stays reserved for the graph

    def look(self, array: Any) -> tuple[int, object]:
        """The array's address, and everything else about it that choosing a kernel depends on. Time counts here."""
        return array.ctypes.data, (type(array), array.shape, array.strides, array.dtype, array.flags.writeable)

    def view(self, array: Any) -> View:
        """With an address of 0 where a kernel could not read the array."""
        plain = type(array) in (np.ndarray, np.memmap) and array.dtype.isnative
        return View(array.ctypes.data * plain, array.dtype.name, array.shape, array.strides)

    def device(self, array: Any) -> str:
        return "cpu"

    def gpu(self, array: Any) -> tuple[Pool, int] | None:
        return None

    def is_writable(self, array: Any) -> bool:
        return bool(array.flags.writeable)

    def is_watched(self, arrays: Arrays) -> bool:
        """Whether the library must be told of the call: it records gradients, or traces."""
        return False

    def call_watched(self, kernels: "Kernels", arrays: Arrays, *options: Any) -> Any:
        raise NotImplementedError

    def mark_written(self, array: Any) -> None:
        """Tells the library that a kernel has changed the array."""

    def allocator(self, ordinal: int | None, shape: tuple[int, ...], dtype: str) -> Allocate:
        """On a GPU, the memory belongs to the current stream."""
        kind = named(dtype)
        return lambda: (array := np.empty(shape, kind), array.ctypes.data)

    def stream_reader(self, ordinal: int) -> Callable[[], int]:
        raise NotImplementedError

    # What the library's own product needs.

    def computing(self, array: Any) -> contextlib.AbstractContextManager[Any]:
        return np.errstate(over="ignore", invalid="ignore")  # a kernel gives infinities and NaNs in silence too

    def cast(self, array: Any, dtype: str) -> Any:
        return self.xp.asarray(array, named(dtype))

    def contiguous(self, array: Any) -> Any:
        return self.xp.asanyarray(array, order="C")

    def linear(self, a: Any, b: Any, bias: Any) -> Any:
        return a @ b if bias is None else a @ b + bias

    def activated(self, activation: str, x: Any) -> Any:
        """`activation` is relu, gelu or silu."""
        if activation == "relu":
            return self.xp.maximum(x, 0)
        x = self.cast(x, "float32") if x.itemsize < 4 else x
        argument = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3) if activation == "gelu" else x / 2
        return x * (1 + self.xp.tanh(argument)) / 2


class CuPy(Framework):
    name = "CuPy"
    native_types = ("float16",)

    def __init__(self) -> None:
        import cupy

        self.xp = cupy

    def look(self, array: Any) -> tuple[int, object]:
        address = (memory := array.data).ptr
        return address, (array.shape, array.strides, array.dtype, memory.device_id, address & MISALIGNMENT)

    def view(self, array: Any) -> View:
        return View(array.data.ptr, array.dtype.name, array.shape, array.strides)

    def device(self, array: Any) -> str:
        return f"GPU {array.device.id}"

    def gpu(self, array: Any) -> tuple[Pool, int]:
        return Pool.ROCM if self.xp.cuda.runtime.is_hip else Pool.CUDA, array.device.id

    def is_writable(self, array: Any) -> bool:
        return True

    def allocator(self, ordinal: int | None, shape: tuple[int, ...], dtype: str) -> Allocate:
        cupy = self.xp
        empty, current = functools.partial(cupy.ndarray, shape, named(dtype)), cupy.cuda.runtime.getDevice

        def allocate() -> tuple[Any, int]:
            if current() == ordinal:
                return (array := empty()), array.data.ptr
            with cupy.cuda.Device(ordinal):
                return (array := empty()), array.data.ptr

        return allocate

    def stream_reader(self, ordinal: int) -> Callable[[], int]:
        current = self.xp.cuda.get_current_stream
        return lambda: current(ordinal).ptr

    def computing(self, array: Any) -> Any:
        return self.xp.cuda.Device(array.device.id)


BY_TYPE: dict[type, Framework] = {np.ndarray: Framework()}


def framework_of(name: str, array: Any) -> Framework:
    """A library is imported only once the caller has."""
    for base in type(array).__mro__:
        if (base.__module__, base.__name__) == ("torch", "Tensor"):
            from tiletune.client.tensors import PYTORCH

            return PYTORCH
        if base not in BY_TYPE and (base.__module__, base.__name__) == ("cupy", "ndarray"):
            BY_TYPE[base] = CuPy()
        if base in BY_TYPE:
            return BY_TYPE[base]
    raise Refusal(name, f"is a {type(array).__name__}; pass a PyTorch tensor, or a CuPy or numpy array")
