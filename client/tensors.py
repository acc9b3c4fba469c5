"""PyTorch tensors, and the operator through which autograd and torch.compile see a call."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

from tiletune.client import fallback
from tiletune.client.calling import BY_HANDLE, Kernels, output_name
from tiletune.client.frameworks import BY_TYPE, MISALIGNMENT, Allocate, Arrays, Framework, Miss
from tiletune.client.views import View
from tiletune.kernels.errors import MissingTool, Refusal
from tiletune.kernels.targets import Pool

if torch.__version__ < (2, 8):
    raise MissingTool(f"calling kernels on tensors needs PyTorch 2.8 or newer, not {torch.__version__}")

_PLAIN = torch.Tensor, torch.nn.Parameter
TRACED = *_PLAIN, FakeTensor, FunctionalTensor
_is_compiling, _is_grad_enabled = torch.compiler.is_compiling, torch.is_grad_enabled
_dispatch_modes, _is_tracing = torch._C._len_torch_dispatch_stack, torch._C._is_tracing


def _needs_gradients(arrays: Arrays) -> bool:
    for array in arrays:  # a generator would cost more than the rest of this check
        if array is not None and getattr(array, "requires_grad", False):
            return bool(_is_grad_enabled())
    return False


class PyTorch(Framework):
    name = "PyTorch"
    xp = torch
    native_types = "float16", "bfloat16", "float32", "float64"
    frees_safely_in_capture = True  # a graph has a pool of its own

    def look(self, array: Any) -> tuple[int, object]:
        address = array.data_ptr()
        return address, (type(array), array.shape, array.stride(), array.dtype, array.device, address & MISALIGNMENT)

    def view(self, array: Any) -> View:
        dtype, shape = fallback.type_name(array.dtype), tuple(array.shape)
        if type(array) in _PLAIN and array.layout == torch.strided and not array.is_neg():
            with contextlib.suppress(RuntimeError):  # inside vmap, a tensor has no memory of its own
                return View(array.data_ptr(), dtype, shape, tuple(array.itemsize * step for step in array.stride()))
        return View.packed(0, dtype, shape)

    def device(self, array: Any) -> str:
        return str(array.device)

    def gpu(self, array: Any) -> tuple[Pool, int] | None:
        return (Pool.ROCM if torch.version.hip else Pool.CUDA, array.get_device()) if array.is_cuda else None

    def is_writable(self, array: Any) -> bool:
        return True

    def is_watched(self, arrays: Arrays) -> bool:
        if _is_compiling() or _dispatch_modes() or _is_tracing() or forward_ad._current_level >= 0:
            return True
        return bool(_is_grad_enabled() and _needs_gradients(arrays))

    def call_watched(self, kernels: Kernels, arrays: Arrays, *options: Any) -> Any:
        (a, b, out, bias, a_scale, b_scale), (activation, alpha, beta, out_dtype) = arrays, options
        if any(array is not None and not isinstance(array, torch.Tensor) for array in arrays):
            return kernels.run(self, arrays, *options)  # which names the mistake
        if out is not None:
            out_dtype = out.dtype
        elif out_dtype is not None and not isinstance(out_dtype, torch.dtype):
            out_dtype = getattr(torch, output_name(out_dtype))
        # These bring derivatives and operators of their own, which know only PyTorch's matmul.
        transformed = forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
        if transformed or any(array is not None and type(array) not in TRACED for array in arrays):
            if not _is_compiling():
                kernels.count_miss("any shape", Miss("a", "is under a function transform, or meets a tensor subclass"))
            name = _output_type(kernels, a, b, bias, activation, out_dtype)
            result = fallback.compute(self, arrays, activation, alpha, beta, name)
        else:
            old = out.clone() if beta and out is not None else None
            # torch.compile traces again if gradients are ever wanted. An exported graph has no such second chance.
            guarded = torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting()
            operator = (
                torch.ops.tiletune.inference if guarded and not _needs_gradients(arrays) else torch.ops.tiletune.matmul
            )
            result = operator.default(
                a, b, old, bias, a_scale, b_scale, activation, float(alpha), float(beta), out_dtype, kernels.handle
            )
        if out is not None and out.shape != result.shape:
            raise Refusal("out", f"must have the shape {tuple(result.shape)}, not {tuple(out.shape)}")
        return result if out is None else out.copy_(result)

    def mark_written(self, array: Any) -> None:
        torch.autograd.graph.increment_version(array)

    def allocator(self, ordinal: int | None, shape: tuple[int, ...], dtype: str) -> Allocate:
        device = torch.device("cpu") if ordinal is None else torch.device("cuda", ordinal)
        anywhere = functools.partial(torch.empty, shape, dtype=getattr(torch, dtype), device=device)
        if ordinal is None:
            return lambda: (tensor := anywhere(), tensor.data_ptr())
        # What Inductor's code allocates with. It passes by the dispatcher, and serves only the current device.
        empty, current = torch._C._dynamo.guards._empty_strided_cuda, torch._C._cuda_getDevice
        strides, kind = View.packed(0, "uint8", shape).strides, getattr(torch, dtype)
        return lambda: (
            tensor := empty(shape, strides, kind) if current() == ordinal else anywhere(),
            tensor.data_ptr(),
        )

    def stream_reader(self, ordinal: int) -> Callable[[], int]:
        return functools.partial(torch._C._cuda_getCurrentRawStream, ordinal)

    def computing(self, array: Any) -> Any:
        """Autocast would give a miss other numerics than a hit."""
        casts = torch._C._is_any_autocast_enabled() and not array.is_meta
        return torch.autocast(array.device.type, enabled=False) if casts else contextlib.nullcontext()

    def cast(self, array: Any, dtype: str) -> Any:
        return array if array.dtype == (kind := getattr(torch, dtype)) else array.to(kind)

    def contiguous(self, array: Any) -> Any:
        return array.contiguous()

    def linear(self, a: Any, b: Any, bias: Any) -> Any:
        if bias is not None and b.ndim == 2:  # which adds the bias before it rounds
            return torch.nn.functional.linear(a, b.T, bias)
        return super().linear(a, b, bias)

    def activated(self, activation: str, x: Any) -> Any:
        functions = torch.nn.functional
        return functions.gelu(x, approximate="tanh") if activation == "gelu" else getattr(functions, activation)(x)


PYTORCH = PyTorch()
BY_TYPE.update(dict.fromkeys(_PLAIN, PYTORCH))

# The kernel is chosen inside the operator, from the sizes of each run, so a compiled graph holds no trace of M.
# `inference` is `matmul` without derivatives, whose Python wrapper takes longer than the call itself.
_OPERATORS = "tiletune::matmul", "tiletune::inference"
_SCHEMA = (
    "(Tensor a, Tensor b, Tensor? old, Tensor? bias, Tensor? a_scale, Tensor? b_scale, str? activation, "
    "float alpha, float beta, ScalarType? out_dtype, str kernels) -> Tensor"
)


def _kernels(handle: str) -> Kernels:
    if (kernels := BY_HANDLE.get(handle)) is None:
        raise Refusal("kernels", "that this graph was traced with are not loaded in this process. Trace it again")
    return kernels


def _run(a: Any, b: Any, old: Any, bias: Any, a_scale: Any, b_scale: Any, *options: Any) -> Any:
    activation, alpha, beta, out_dtype, handle = options
    out = None if old is None else old.clone(memory_format=torch.contiguous_format)
    return _kernels(handle).run(PYTORCH, (a, b, out, bias, a_scale, b_scale), activation, alpha, beta, out_dtype)


def _output_type(kernels: Kernels, a: Any, b: Any, bias: Any, activation: str | None, out_dtype: Any) -> str:
    if out_dtype is not None:
        return fallback.type_name(out_dtype)
    if bias is not None:
        return fallback.type_name(bias.dtype)
    x, y = _logical_shape(a), _logical_shape(b)
    n = y[-1] // (2 if activation == "gated_silu" else 1) if len(y) > 1 else 1
    return kernels.catalogue.output_type(int(n), int(x[-1]), fallback.type_name(a.dtype), None)


def _logical_shape(tensor: Any) -> tuple[int, ...]:
    packed = tensor.dtype == torch.uint8
    return View(0, "uint8", tuple(tensor.shape), tensor.stride()).logical_shape if packed else tuple(tensor.shape)


def _fake(a: Any, b: Any, old: Any, bias: Any, a_scale: Any, b_scale: Any, *options: Any) -> Any:
    """The sizes are symbols here, which only PyTorch's own matmul can combine without fixing them."""
    activation, _, _, out_dtype, handle = options
    x, y = (a.new_empty(_logical_shape(tensor), dtype=torch.float32) for tensor in (a, b))
    shape = list((x @ y).shape)
    if activation == "gated_silu":
        shape[-1] //= 2
    return a.new_empty(shape, dtype=getattr(torch, _output_type(_kernels(handle), a, b, bias, activation, out_dtype)))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:6])
    ctx.options = *inputs[6:9], fallback.type_name(output.dtype)


def _gradients(ctx: Any, gradient: Any) -> tuple[Any, ...]:
    """By PyTorch's own matmul. Anything more than a Linear layer is computed again, and differentiated."""
    arrays, wanted = ctx.saved_tensors, ctx.needs_input_grad
    a, b, _, bias, a_scale, b_scale = arrays
    is_linear = ctx.options == (None, 1, 0, fallback.type_name(a.dtype)) and a_scale is None and b_scale is None
    if is_linear and b.ndim == 2:
        rows = gradient.flatten(0, -2) if gradient.ndim > 1 else gradient[None]
        found = {
            0: gradient @ b.T if wanted[0] else None,
            1: (rows.T @ a.reshape(rows.shape[0], a.shape[-1])).T if wanted[1] else None,
            3: rows.sum(0).reshape(bias.shape) if wanted[3] else None,
        }
    else:
        varied = [index for index in range(len(arrays)) if wanted[index]]

        def compute(*values: Any) -> Any:
            given = dict(enumerate(arrays)) | dict(zip(varied, values, strict=True))
            return fallback.compute(PYTORCH, tuple(given.values()), *ctx.options)

        _, pull_back = torch.func.vjp(compute, *(arrays[index] for index in varied))
        found = dict(zip(varied, pull_back(gradient), strict=True))
    return tuple(map(found.get, range(len(wanted))))


for _name in _OPERATORS:
    torch.library.define(_name, _SCHEMA, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
    torch.library.impl(_name, "default", _run)
    torch.library.register_fake(_name, _fake)
torch.library.register_autograd(_OPERATORS[0], _gradients, setup_context=_remember)
