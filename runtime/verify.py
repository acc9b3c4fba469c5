"""Runs a kernel on prepared data, between guard bands, and holds it to the reference."""

from functools import cached_property

import numpy as np

from tiletune.kernels.errors import WrongResult
from tiletune.kernels.plan import Call
from tiletune.kernels.problem import Problem
from tiletune.runtime import datasets, reference
from tiletune.runtime.arguments import Workspace
from tiletune.runtime.datasets import Array, Operands
from tiletune.runtime.device import Bytes, Device, Launcher
from tiletune.runtime.reference import Check

POISON = 0xFF  # NaN in every floating-point type, so a stray read also spoils the result
_GUARD_BYTES = 4096


class _Guarded:
    def __init__(self, device: Device, name: str, size_bytes: int, byte: int = POISON) -> None:
        self._device, self._name, self.size_bytes = device, name, size_bytes
        self._buffer = device.allocate(size_bytes + 2 * _GUARD_BYTES)
        self.address = self._buffer.address + _GUARD_BYTES
        device.fill(self._buffer.address, self._buffer.size_bytes, POISON)
        device.fill(self.address, size_bytes, byte)

    def read(self) -> Bytes:
        return self._device.read(self.address, self.size_bytes)

    def check_guards(self) -> None:
        for address in self._buffer.address, self.address + self.size_bytes:
            if (self._device.read(address, _GUARD_BYTES) != POISON).any():
                raise WrongResult(f"memory beside {self._name} was overwritten")


class Verifier:
    """One problem's data and references, each made once and shared by all the kernels checked.

    `row_padding` puts that many poisoned elements after every row.
    """

    def __init__(self, problem: Problem, device: Device, row_padding: int = 0) -> None:
        self.problem, self._device = problem, device
        layouts = Call.packed(problem, row_padding=row_padding)[-3:]
        self._buffers = [
            _Guarded(device, name, problem.batch * matrix.batch_pitch)
            for name, matrix in zip("ABC", layouts, strict=True)
        ]
        self.call = Call.packed(problem, tuple(buffer.address for buffer in self._buffers), row_padding)
        self._on_device: Operands | None = None
        self._known_good: Bytes | None = None

    @cached_property
    def random_operands(self) -> Operands:
        return datasets.random_values(self.problem)

    @cached_property
    def _integers(self) -> tuple[Operands, Check]:
        operands = datasets.small_integers(self.problem)
        return operands, reference.exact(self.problem, operands)

    @cached_property
    def _check_random(self) -> Check:
        return reference.within_rounding(self.problem, self.random_operands)

    def screen(self, kernel: Launcher) -> None:
        """The quick check: every element of a small-integer product must be exact."""
        operands, check = self._integers
        output = self.run(kernel, operands)
        if self._known_good is None or not _same_bytes(output, self._known_good):
            self._judge("small integers", output, check)
            self._known_good = output

    def verify(self, kernel: Launcher) -> None:
        """Everything that a kernel must pass before it is stored."""
        self.screen(kernel)
        output = self.run(kernel, self.random_operands)
        self._judge("random values", output, self._check_random)
        if not _same_bytes(output, self.run(kernel, self.random_operands)):
            raise WrongResult("a repeated launch gave different bytes")
        self._judge("cancelling sums", self.run(kernel, datasets.cancelling(self.problem)), reference.all_zero)

    def run(self, kernel: Launcher, operands: Operands) -> Bytes:
        """One launch into a poisoned C, whose bytes it returns."""
        a, b, c = self._buffers
        if self._on_device is not operands:
            self._device.write(a.address, _padded(operands.a, self.call.a.pitch))
            self._device.write(b.address, _padded(operands.b, self.call.b.pitch))
            self._on_device = operands
        self._device.fill(c.address, c.size_bytes, POISON)
        partial_bytes, counter_bytes = kernel.workspace_bytes(self.call)
        partials = _Guarded(self._device, "the partial sums", partial_bytes)
        counters = _Guarded(self._device, "the counters", counter_bytes, byte=0)
        kernel.launch(self.call, Workspace(partials.address, counters.address))
        for buffer in *self._buffers, partials, counters:
            buffer.check_guards()
        if counters.read().any():
            raise WrongResult("the counters were not left at zero, so the next launch would be wrong")
        return c.read()

    def _judge(self, data: str, output: Bytes, check: Check) -> None:
        rows = output.reshape(self.problem.batch, self.problem.m, self.call.c.pitch)
        try:
            if (rows[..., self.call.c.row_bytes :] != POISON).any():
                raise WrongResult("memory between the rows of C was overwritten")
            check(rows[..., : self.call.c.row_bytes].view(datasets.numpy_dtype(self.problem.out_dtype)))
        except WrongResult as error:
            raise WrongResult(f"on {data} at {self.problem}: {error}") from None


def _padded(operand: Array, pitch: int) -> Bytes:
    rows = operand.view(np.uint8)
    padding = pitch - rows.shape[2]
    return np.pad(rows, ((0, 0), (0, 0), (0, padding)), constant_values=POISON) if padding else rows


def _same_bytes(first: Bytes, second: Bytes) -> bool:
    word = np.uint64 if first.size % 8 == 0 else np.uint8
    return np.array_equal(first.view(word), second.view(word))
