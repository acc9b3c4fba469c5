"""Runs a kernel on prepared data, between guard bands, and holds it to the reference."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from tiletune.kernels.errors import WrongResult
from tiletune.kernels.plan import Call, Workspace
from tiletune.kernels.problem import Problem
from tiletune.kernels.verification import Checked, Data
from tiletune.runtime import datasets, reference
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
        layouts = Call.packed(problem, row_padding=row_padding).matrices
        self._buffers = {
            name: _Guarded(device, name.upper(), storage.batch * storage.rows * layouts[name].pitch)
            for name, storage in problem.storage.items()
        }
        self.call = Call.packed(problem, {name: each.address for name, each in self._buffers.items()}, row_padding)
        self._on_device: Operands | None = None
        self._known_good: tuple[Bytes, Checked] | None = None

    @cached_property
    def random_operands(self) -> Operands:
        return datasets.random_values(self.problem, sparse=datasets.has_narrow_sums(self.problem))

    @cached_property
    def _integers(self) -> tuple[Operands, Check]:
        operands = datasets.small_integers(self.problem)
        return operands, reference.exact(self.problem, operands)

    @cached_property
    def _check_random(self) -> Check:
        return reference.within_rounding(self.problem, self.random_operands)

    @cached_property
    def _cancelling(self) -> Operands:
        return datasets.cancelling(self.problem)

    def prepare(self) -> None:
        """Makes all the data and references now, side by side."""
        with ThreadPoolExecutor() as threads:
            list(threads.map(self.__getattribute__, ("_integers", "_check_random", "_cancelling")))

    def screen(self, kernel: Launcher) -> Checked:
        """The quick check: every element of a small-integer product must be exact."""
        operands, check = self._integers
        output = self.run(kernel, operands)
        if self._known_good is None or not _same_bytes(output, self._known_good[0]):
            self._known_good = output, self._judge("small integers", output, check)
        return self._known_good[1]

    def verify(self, kernel: Launcher) -> list[Checked]:
        """Everything that a kernel must pass before it is stored."""
        integers = self.screen(kernel)
        output = self.run(kernel, self.random_operands)
        random = self._judge("random values", output, self._check_random)
        if not _same_bytes(output, self.run(kernel, self.random_operands)):
            raise WrongResult("a repeated launch gave different bytes")
        output = self.run(kernel, self._cancelling)
        return [integers, random, self._judge("cancelling sums", output, reference.all_zero)]

    def run(self, kernel: Launcher, operands: Operands) -> Bytes:
        """One launch into a C that is poisoned, unless the operands have an old one. Returns its bytes."""
        c, call = self._buffers["c"], self.call._replace(alpha=operands.alpha, beta=operands.beta)
        self._device.fill(c.address, c.size_bytes, POISON)
        for name, array in operands.arrays.items():
            if name == "c" or self._on_device is not operands:
                self._device.write(self._buffers[name].address, _padded(array, call.matrices[name].pitch))
        self._on_device = operands
        scratch_bytes, counter_bytes = kernel.workspace_bytes(call)
        scratch = _Guarded(self._device, "the scratch memory", scratch_bytes)
        counters = _Guarded(self._device, "the counters", counter_bytes, byte=0)
        kernel.launch(call, Workspace(scratch.address, counters.address))
        for buffer in *self._buffers.values(), scratch, counters:
            buffer.check_guards()
        if counters.read().any():
            raise WrongResult("the counters were not left at zero, so the next launch would be wrong")
        return c.read()

    def _judge(self, data: Data, output: Bytes, check: Check) -> Checked:
        rows = output.reshape(self.problem.batch, self.problem.m, self.call.c.pitch)
        try:
            if (rows[..., self.call.c.row_bytes :] != POISON).any():
                raise WrongResult("memory between the rows of C was overwritten")
            error, tolerance = check(
                rows[..., : self.call.c.row_bytes].view(datasets.numpy_dtype(self.problem.out_dtype))
            )
        except WrongResult as wrong:
            raise WrongResult(f"on {data} at {self.problem}: {wrong}") from None
        return Checked(data=data, problem=self.problem, error=error, tolerance=tolerance)


def _padded(operand: Array, pitch: int) -> Bytes:
    rows = datasets.stored_bytes(operand)
    padding = pitch - rows.shape[2]
    return np.pad(rows, ((0, 0), (0, 0), (0, padding)), constant_values=POISON) if padding else rows


def _same_bytes(first: Bytes, second: Bytes) -> bool:
    word = np.uint64 if first.size % 8 == 0 else np.uint8
    return np.array_equal(first.view(word), second.view(word))
