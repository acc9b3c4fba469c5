"""A kernel written in numpy, for the emulator's memory, with room for a fault."""

import ctypes

import numpy as np

from tiletune.runtime.datasets import numpy_dtype


def view(matrix, batch, dtype):
    memory = (ctypes.c_uint8 * (batch * matrix.rows * matrix.pitch)).from_address(matrix.address)
    rows = np.frombuffer(memory, np.uint8).reshape(batch, matrix.rows, matrix.pitch)
    return rows[..., : matrix.row_bytes].view(numpy_dtype(dtype))


class NumpyKernel:
    def __init__(self, problem, multiply=np.matmul, afterwards=lambda c, call: None):
        self.problem, self.multiply, self.afterwards = problem, multiply, afterwards

    def workspace_bytes(self, call):
        return 0, 0

    def launch(self, call, workspace):
        problem = self.problem
        a, b = (view(matrix, call.batch, problem.dtype).astype(np.float32) for matrix in (call.a, call.b))
        c = view(call.c, call.batch, problem.out_dtype)
        c[:] = self.multiply(a.mT if problem.trans_a else a, b.mT if problem.trans_b else b)
        self.afterwards(c, call)
