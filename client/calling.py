"""Calls fetched kernels on the caller's arrays."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from tiletune.client.placements import OnGpu, OnHost, Placement, Tuned, ordinal_of
from tiletune.client.views import View, matrices_of
from tiletune.kernels.errors import Refusal
from tiletune.kernels.plan import Call
from tiletune.kernels.problem import MAX_SIZE, Problem

_CACHED_CHOICES = 1024


class _Request(NamedTuple):
    """All that choosing a kernel depends on."""

    views: tuple[tuple[str, View], ...]
    activation: str | None
    alpha: float
    beta: float


class Kernels:
    """A set of tuned kernels. Each serves any M and batch for its N, K, types, layout and epilogue."""

    def __init__(self, tuned: Sequence[Tuned], strict: bool = False) -> None:
        self.tuned, self.strict = list(tuned), strict
        self.records = [kernel.record for kernel in tuned]
        self._by_weights: dict[tuple[int, int, str], list[Tuned]] = defaultdict(list)
        for kernel in tuned:
            problem = kernel.record.problem
            self._by_weights[problem.n, problem.k, problem.dtype.array_name].append(kernel)
        self._placements: dict[int | None, Placement] = {}
        self._choose = functools.lru_cache(_CACHED_CHOICES)(self._choose_uncached)

    def matmul(
        self,
        a: Any,
        b: Any,
        *,
        out: Any = None,
        bias: Any = None,
        activation: str | None = None,
        a_scale: Any = None,
        b_scale: Any = None,
        alpha: float = 1,
        beta: float = 0,
    ) -> Any:
        """activation(alpha * a_scale * b_scale * (a @ b) + bias + beta * out), with a kernel tuned for just that.

        `a` is [m,k] or [batch,m,k], and `b` is [k,n] or [batch,k,n]. A transposed operand is a view, such as `w.T`.
        s4 operands are uint8 arrays, with two values to a byte along the contiguous axis.

        CuPy arrays run on their GPU, on the current stream. numpy arrays run on Vulkan, or on the emulator.
        """
        given = {"a": a, "b": b, "out": out, "bias": bias, "a_scale": a_scale, "b_scale": b_scale}
        arrays = {name: array for name, array in given.items() if array is not None}
        placement = self._placement(arrays)
        views = {name: View.of(array, placement.address(array)) for name, array in arrays.items()}
        x, y = views["a"].logical_shape, views["b"].logical_shape
        if len(x) not in (2, 3) or len(y) < 2 or y[:-2] not in ((), x[:-2]) or x[-1] != y[-2]:
            raise Refusal("b", f"cannot multiply {x} by {y}. Pass [m,k] and [k,n], or batches of them")
        shape = (*x[:-1], y[-1] // (2 if activation == "gated_silu" else 1))
        candidates = self._candidates(shape[-1], x[-1], views["a"].dtype)
        if out is None:
            if beta:
                raise Refusal("out", "holds the old C, so beta needs it")
            out = placement.empty(shape, _output_type(candidates, views))
            views["out"] = View.of(out, placement.address(out))
        elif out.shape != shape:
            raise Refusal("out", f"must have the shape {shape}, not {out.shape}")
        if out.size:
            placement.launch(*self._choose(placement, _Request(tuple(views.items()), activation, alpha, beta)))
        return out

    def _candidates(self, n: int, k: int, dtype: str) -> list[Tuned]:
        if (n, k, dtype) not in self._by_weights:
            tuned = "; ".join(str(kernel.problem) for kernel in self.records[:10])
            raise Refusal("b", f"no kernel was fetched for n={n}, k={k}, {dtype}. Here: {tuned}")
        return self._by_weights[n, k, dtype]

    def _placement(self, arrays: dict[str, Any]) -> Placement:
        ordinal = ordinal_of("a", arrays["a"])
        for name, array in arrays.items():
            if ordinal_of(name, array) != ordinal:
                raise Refusal(name, "is not on the same device as a")
        if ordinal not in self._placements:
            self._placements[ordinal] = OnHost() if ordinal is None else OnGpu(ordinal)
        return self._placements[ordinal]

    def _choose_uncached(self, placement: Placement, request: _Request) -> tuple[Tuned, Call]:
        """The kernel tuned nearest to this size, among those that can take these arrays."""
        views = dict(request.views)
        (batch, m, n), k = (1, *views["out"].shape)[-3:], views["a"].logical_shape[-1]
        if max(m, batch) > MAX_SIZE:
            raise Refusal("a", f"m and batch may be at most {MAX_SIZE}")

        def distance(tuned: Tuned) -> tuple[bool, float]:
            problem, chosen = tuned.record.problem, tuned.serves is not None and m in tuned.serves
            return not chosen, abs(math.log(problem.m / m)) + abs(math.log(problem.batch / batch))

        refusals = []
        for tuned in sorted(self._candidates(n, k, views["a"].dtype), key=distance):
            problem = tuned.record.problem.resized(m=m, batch=batch)
            try:
                _check_epilogue(problem, request)
                call = Call._make((m, n, k, batch, *matrices_of(problem, views), request.alpha, request.beta))
                placement.check(tuned, call)
                return tuned, call
            except Refusal as refusal:
                refusals.append(refusal)
        raise refusals[0]


def _output_type(candidates: list[Tuned], views: dict[str, View]) -> str:
    """That of the bias, or else of A, where a kernel writes it."""
    outputs = [tuned.record.problem.out_dtype.array_name for tuned in candidates]
    wanted = views.get("bias", views["a"]).dtype
    return wanted if wanted in outputs else outputs[0]


def _check_epilogue(problem: Problem, request: _Request) -> None:
    if request.activation != problem.activation:
        raise Refusal("activation", f"is {request.activation}, but the kernel applies {problem.activation}")
    for name, value, neutral in ("alpha", request.alpha, 1), ("beta", request.beta, 0):
        if value != neutral and not getattr(problem, name):
            raise Refusal(name, f"is {value}, but the kernel has none. Tune with {name} set")
        if problem.out_dtype.is_integer and (value % 1 or abs(value) > 1 << 24):
            raise Refusal(name, f"must be a whole number up to 2^24 for an s32 result, not {value}")
