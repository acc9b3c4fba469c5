"""What a call asks for, whether that makes sense, and which tuned kernel takes it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tiletune.client.frameworks import Miss
from tiletune.client.placements import Placement, Tuned
from tiletune.client.views import View, matrices_of
from tiletune.kernels.dtypes import DType
from tiletune.kernels.errors import Refusal
from tiletune.kernels.plan import Call
from tiletune.kernels.problem import MAX_SIZE, Problem

ACTIVATIONS = "relu", "gelu", "silu", "gated_silu"
_DEFAULT_OUTPUTS = {dtype.array_name: dtype.default_output.array_name for dtype in DType}


class Request(NamedTuple):
    """A call that makes sense."""

    views: dict[str, View]  # by the name of the argument
    activation: str | None
    alpha: bool
    beta: bool
    shape: tuple[int, ...]  # of the result
    n: int
    k: int


def read_request(views: dict[str, View], activation: str | None, alpha: bool, beta: bool) -> Request:
    """Refuses a call that is a mistake, whatever has been tuned. Shapes combine as in numpy's matmul."""
    a, b = views["a"], views["b"]
    x, y = a.logical_shape, b.logical_shape
    shape = result_shape(x, y, activation)
    if a.dtype != b.dtype and not (a.dtype.startswith("float8") and b.dtype.startswith("float8")):
        raise Refusal("b", f"is {b.dtype}, but a is {a.dtype}")
    if "out" in views and views["out"].shape != shape:
        raise Refusal("out", f"must have the shape {shape}, not {views['out'].shape}")
    if beta and ("out" not in views or activation == "gated_silu"):
        raise Refusal("beta", "needs the old C in `out`, and cannot go with gated_silu")
    rows, width = math.prod(x[-2:-1]), y[-1] if len(y) > 1 else 1
    counts = {
        "bias": {width},
        "a_scale": {1, rows, math.prod(shape[:-1] if len(y) > 1 else shape)},
        "b_scale": {1, width, width * math.prod(y[:-2])},
    }
    for name in counts.keys() & views.keys():
        if math.prod(views[name].shape) not in counts[name] or (name == "bias" and views[name].shape[-1:] < (width,)):
            allowed = " or ".join(map(str, sorted(counts[name])))
            raise Refusal(name, f"has the shape {views[name].shape}, but must be a row of {allowed} values")
    return Request(views, activation, alpha, beta, shape, shape[-1] if len(y) > 1 else 1, x[-1])


def result_shape(x: Sequence[int], y: Sequence[int], activation: str | None) -> tuple[int, ...]:
    if activation is not None and activation not in ACTIVATIONS:
        raise Refusal("activation", f"unknown activation {activation!r:.40}. They are: {', '.join(ACTIVATIONS)}")
    try:
        if not x or not y or x[-1] != y[-min(len(y), 2)]:
            raise ValueError
        batch = np.broadcast_shapes(x[:-2], y[:-2]) if len(y) > 2 else x[:-2]
    except ValueError:
        raise Refusal("b", f"cannot multiply {x} by {y}. Pass [m,k] and [k,n], or batches of them") from None
    parts = 2 if activation == "gated_silu" else 1
    if (y[-1] if len(y) > 1 else 1) % parts:
        raise Refusal("b", f"has the shape {y}, but gated_silu needs an even number of columns")
    return *batch, *x[-2:-1], *([y[-1] // parts] if len(y) > 1 else [])


class Catalogue:
    """Tuned kernels, by the weights that they are for."""

    def __init__(self, tuned: Sequence[Tuned]) -> None:
        self._by_weights: dict[tuple[int, int, str], list[Tuned]] = defaultdict(list)
        for kernel in tuned:
            problem = kernel.record.problem
            self._by_weights[problem.n, problem.k, problem.dtype.array_name].append(kernel)

    def candidates(self, n: int, k: int, dtype: str) -> list[Tuned]:
        return self._by_weights.get((n, k, dtype), [])

    def output_type(self, n: int, k: int, dtype: str, bias_dtype: str | None) -> str:
        """That of the bias; else the usual one, unless these weights were tuned only for another.

        It does not depend on whether a kernel takes the call, so a miss never changes the type of the result.
        """
        usual = _DEFAULT_OUTPUTS.get(dtype, dtype)
        outputs = [tuned.record.problem.out_dtype.array_name for tuned in self.candidates(n, k, dtype)]
        return bias_dtype or (usual if usual in outputs or not outputs else outputs[0])


def choose(request: Request, candidates: list[Tuned], placement: Placement) -> tuple[Tuned, Call]:
    """The kernel that was chosen for this M, or else tuned nearest to it, among those that can take the arrays."""
    if not candidates:
        raise Miss("b", "no kernel was tuned for it")
    if not math.prod(request.shape):
        raise Miss("a", "is empty")
    for name, view in request.views.items():
        if not view.address:
            raise Miss(name, "is not a plain dense array")

    def distance(tuned: Tuned, views: dict[str, View]) -> tuple[bool, bool, float]:
        problem, (batch, m, _) = tuned.record.problem, views["out"].shape
        chosen = tuned.serves is not None and m in tuned.serves and batch == problem.batch
        narrow = problem.accumulate is not None or problem.dtype == DType.TF32
        return narrow, not chosen, abs(math.log(problem.m / m)) + abs(math.log(problem.batch / batch))

    choices = [(tuned, views) for views in _foldings(request.views) for tuned in candidates]
    # The kernel that got furthest gives the most useful reason.
    furthest, reason = 0, Refusal("a", f"and b must be batches that lie evenly, of at most {MAX_SIZE} rows each")
    for tuned, views in sorted(choices, key=lambda choice: distance(*choice)):
        (batch, m, n), passed = views["out"].shape, 1
        problem = tuned.record.problem.resized(m=m, batch=batch)
        try:
            _check_epilogue(problem, request)
            passed += 1
            call = Call._make((m, n, request.k, batch, *matrices_of(problem, views), 1, 0))
            passed += 1
            placement.check_call(tuned, call)
            return tuned, call
        except Refusal as refusal:
            if passed > furthest:
                furthest, reason = passed, refusal
    raise Miss(reason.field, reason.reason)


def _foldings(views: dict[str, View]) -> Iterator[dict[str, View]]:
    """The ways to see the call as [batch,m,k] by [batch,k,n]. With one B, all the rows of A may count as M."""
    a, b, out = views["a"], views["b"], views["out"]
    if len(b.shape) < 2 or (math.prod(b.shape[:-2]) > 1 and (len(a.shape) < 2 or a.shape[:-2] != b.shape[:-2])):
        return

    def batches(view: View | None) -> View | None:
        return view and view.merged(0, len(view.shape) - 2)

    foldings = [(a, b, out)] if len(a.shape) > 1 + (math.prod(b.shape[:-2]) == 1) else []
    if math.prod(b.shape[:-2]) == 1:
        rows = a.merged(0, len(a.shape) - 1), b, out.merged(0, len(out.shape) - 1)
        foldings.insert(0, rows)  # type: ignore[arg-type]
    for folding in foldings:
        x, y, z = map(batches, folding)
        if x and y and z and max(z.shape) <= MAX_SIZE:
            yield views | {"a": x, "b": y, "out": z} | _folded_scales(views, z.shape[0], z.shape[1], y.shape[0])


def _folded_scales(views: dict[str, View], batch: int, m: int, b_batch: int) -> dict[str, View]:
    """A scale for every row or column of the batch takes the shape of the folding."""
    folded = {}
    for name, matrices in ("a_scale", batch), ("b_scale", b_batch):
        if name in views and (flat := views[name].merged(0, len(views[name].shape))):
            (count,), (step,) = flat.shape, flat.strides
            each = m if name == "a_scale" else views["b"].logical_shape[-1]
            if count == matrices * each:
                folded[name] = flat._replace(shape=(matrices, each), strides=(each * step, step))
    return folded


def _check_epilogue(problem: Problem, request: Request) -> None:
    if request.activation != problem.activation:
        raise Refusal("activation", f"is {request.activation}, but the kernel applies {problem.activation}")
    for name in "alpha", "beta":
        if getattr(request, name) and not getattr(problem, name):
            raise Refusal(name, f"was given, but the kernel has none. Tune with {name} set")
