"""`tiletune.record()`: the matmuls that a PyTorch run makes."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tiletune.client.importers import ImportOptions
from tiletune.client.importers.collector import Collector, Fields
from tiletune.client.importers.operands import Operand, element_type, row_major
from tiletune.client.workload import Entry, Skipped, Workload
from tiletune.kernels.errors import MissingTool
from tiletune.kernels.problem import Problem

_PRODUCTS = ("mm", "bmm", "mv", "_int_mm", "_scaled_mm")
_SUMS = ("addmm", "addmm_", "baddbmm", "baddbmm_", "addmv", "addmv_", "_addmm_activation")
# Under inference_mode these arrive whole, before PyTorch has turned them into the operators above.
_COMPOSITES = ("linear", "matmul", "linalg_matmul", "einsum", "tensordot", "inner", "linalg_multi_dot")
_OPAQUE = (
    "addbmm",
    "_grouped_mm",
    "_native_multi_head_attention",
    "_scaled_grouped_mm",
    "_scaled_mm_v2",
    "_transformer_encoder_layer_fwd",
    "_weight_int4pack_mm",
    "_weight_int8pack_mm",
)


class _Tensor(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: object


class _Call(NamedTuple):
    """All that matters of a call, and no reference to its data."""

    operator: str
    a: _Tensor | None = None
    b: _Tensor | None = None
    out_dtype: object = None
    epilogue: tuple[tuple[str, Any], ...] = ()


class Recording:
    """Iterates over the distinct problems, so that `client.tune(*problems)` tunes them."""

    def __init__(self, tf32: bool = False) -> None:
        self._options = ImportOptions(tf32=tf32)
        self._calls: dict[_Call, list[int]] = {}
        self._total = 0
        self._lock = threading.Lock()  # backward passes run on a thread per device

    @property
    def workload(self) -> Workload:
        found = Collector(self._options)
        with self._lock:
            for call, (first, count) in self._calls.items():
                found.add(first, _fields, call, count)
        return found.workload("recording")

    @property
    def entries(self) -> Sequence[Entry]:
        """The problems with their call counts."""
        return self.workload.entries

    @property
    def skipped(self) -> Sequence[Skipped]:
        """The calls that no problem describes, with the reasons."""
        return self.workload.skipped

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the JSON that `tiletune tune --from` reads."""
        Path(path).write_text(json.dumps(self.workload.preview(), indent=2) + "\n", encoding="utf-8")

    def __iter__(self) -> Iterator[Problem]:
        return (entry.problem for entry in self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Problem:
        return self.entries[index].problem

    def __repr__(self) -> str:
        return f"Recording({'; '.join(f'{entry.count} of {entry}' for entry in self.entries)})"

    def _count(self, call: _Call) -> None:
        with self._lock:
            self._total += 1
            self._calls.setdefault(call, [self._total, 0])[1] += 1


@contextlib.contextmanager
def record(*, tf32: bool = False) -> Iterator[Recording]:
    """Records this thread's matmuls, backward passes included, on any device. `tf32` records f32 ones as tf32."""
    try:
        from torch.utils._python_dispatch import TorchDispatchMode
    except ModuleNotFoundError:
        raise MissingTool("recording needs PyTorch. Install it with: pip install torch") from None

    recording = Recording(tf32)

    class Mode(TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            name = operator.overloadpacket.__name__ if operator.namespace == "aten" else ""
            if name in _COMPOSITES:
                with self:
                    if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:
                        return result
            result = operator(*args, **kwargs)
            if name in _PRODUCTS or name in _SUMS:
                recording._count(_described(name, args, _by_name(operator, args) | kwargs, result))
            elif name in _OPAQUE:
                recording._count(_Call(name))
            return result

    with Mode():
        yield recording


def _by_name(operator: Any, args: Sequence[Any]) -> dict[str, Any]:
    return {argument.name: value for argument, value in zip(operator._schema.arguments, args, strict=False)}


def _described(name: str, args: Sequence[Any], named: dict[str, Any], result: Any) -> _Call:
    a, b = args[1:3] if name in _SUMS else args[:2]
    if any(str(tensor.layout) != "torch.strided" or tensor.is_nested for tensor in (a, b)):
        return _Call(f"a sparse or nested {name}")
    epilogue: dict[str, object] = {}
    if name in _SUMS:
        added, beta = args[0], named.get("beta", 1)
        is_row = result.dim() > 1 and added.shape[-1:] == result.shape[-1:] and added.numel() == result.shape[-1]
        bias = is_row and beta == 1 and not name.endswith("_")
        epilogue = {"bias": bias, "beta": beta != 0 and not bias, "alpha": named.get("alpha", 1) != 1}
    if name == "_addmm_activation":
        epilogue["activation"] = "gelu" if named.get("use_gelu") else "relu"
    if name == "_scaled_mm":
        scales = named["scale_a"].numel(), named["scale_b"].numel()
        if scales not in ((1, 1), (a.shape[0], b.shape[1])):
            return _Call("a block-scaled _scaled_mm")
        epilogue = {
            "scale": "tensor" if scales == (1, 1) else "row_column",
            "bias": named.get("bias") is not None,
            "accumulate": "fast" if named.get("use_fast_accum") else None,
        }
    a, b = (_Tensor(tuple(tensor.shape), tensor.stride(), tensor.dtype) for tensor in (a, b))
    return _Call(name, a, b, result.dtype, tuple(epilogue.items()))


def _fields(call: _Call) -> Fields:
    if call.a is None or call.b is None:
        raise ValueError(f"{call.operator} is unsupported: it is not one dense matmul")
    b = call.b if len(call.b.shape) > 1 else _Tensor((*call.b.shape, 1), (*call.b.strides, 1), call.b.dtype)
    *batch, m, k = call.a.shape
    out = Operand(element_type(call.out_dtype))
    return row_major(m, b.shape[-1], k, _operand("A", call.a), _operand("B", b), out, *batch, **dict(call.epilogue))


def _operand(name: str, tensor: _Tensor) -> Operand:
    (rows, columns), (*batch_stride, down, across) = tensor.shape[-2:], tensor.strides
    # One row or column lies the same either way. B is then taken as it was stored, and A as not transposed.
    by_rows, by_columns = across == 1 or columns == 1, down == 1 or rows == 1
    if not by_rows and not by_columns and rows and columns:
        raise ValueError(f"strided operands are unsupported: {name} has the strides {tensor.strides}")
    transposed = not by_rows or (name == "B" and down == 1 and across != 1)
    return Operand(element_type(tensor.dtype), transposed, across if transposed else down, *batch_stride)
