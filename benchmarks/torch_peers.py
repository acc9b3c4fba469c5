"""PyTorch's eager matmul and Inductor's tuned Triton kernel, as kernels that the stopwatch can race."""

import functools
import time
from types import SimpleNamespace

import torch
from torch.nn import functional

ACTIVATIONS = {
    "relu": functional.relu,
    "silu": functional.silu,
    "gelu": functools.partial(functional.gelu, approximate="tanh"),
}


def product(problem, one, a, b, bias):
    if problem.dtype == "s8":
        return torch._int_mm(a, b)
    if problem.dtype.is_fp8:
        out_dtype = getattr(torch, problem.out_dtype.numpy_name)
        return torch._scaled_mm(a, b, one, one, bias, out_dtype=out_dtype, use_fast_accum=problem.accumulate == "fast")
    c = a @ b if bias is None else torch.addmm(bias, a, b)
    if problem.activation == "gated_silu":
        return functional.silu(c[..., : problem.n]) * c[..., problem.n :]
    return ACTIVATIONS[problem.activation](c) if problem.activation else c


class Peer:
    """It allocates its own output, which therefore stays in L2: that favours it."""

    def __init__(self, problem, stream, compiled):
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        torch.backends.cuda.matmul.allow_tf32 = problem.dtype == "tf32"
        self._problem, self._stream = problem, torch.cuda.ExternalStream(stream)
        self._function = functools.partial(product, problem, torch.ones((), device="cuda"))
        if compiled:
            torch.compiler.reset()
            settings = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON", "force_disable_caches": True}
            self._function = torch.compile(self._function, dynamic=False, options=settings)
        self.first_call_s = None

    def workspace_bytes(self, call):
        return 0, 0

    def launch(self, call, workspace):
        started = time.perf_counter()
        with torch.cuda.stream(self._stream):
            self._function(*(self._tensor(name, call) for name in ("a", "b", "bias")))
        self.first_call_s = self.first_call_s or time.perf_counter() - started

    def _tensor(self, name, call):
        if (storage := self._problem.storage.get(name)) is None:
            return None
        shape = storage.batch, storage.rows, storage.row_bytes
        interface = {"shape": shape, "typestr": "|u1", "data": (call.matrices[name].address, False), "version": 2}
        raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
        tensor = raw.view(getattr(torch, storage.dtype.numpy_name)).squeeze(0)
        return tensor[0] if name == "bias" else tensor.mT if getattr(self._problem, f"trans_{name}") else tensor
