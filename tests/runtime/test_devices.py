"""What every device does, and what only a GPU can show."""

import ctypes

import numpy as np
import pytest

from tests.programs import kernel_for, pick
from tiletune.kernels.errors import Refusal
from tiletune.kernels.plan import Call
from tiletune.kernels.problem import Problem
from tiletune.runtime import datasets
from tiletune.runtime.arguments import Workspace
from tiletune.runtime.cuda import cublaslt
from tiletune.runtime.timing import Stopwatch
from tiletune.runtime.verify import Verifier

FAMILIES = ["wgmma", "mma"]


def test_memory_holds_what_was_put_there(device):
    buffer = device.allocate(16)
    assert buffer.address % 256 == 0
    device.fill(buffer.address, 16, 7)
    device.write(buffer.address + 4, np.arange(4, dtype=np.uint8))
    assert device.read(buffer.address + 2, 8).tolist() == [7, 7, 0, 1, 2, 3, 7, 7]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_misaligned_call_is_refused_before_launch(device, family):
    problem = Problem(m=128, n=128, k=128, dtype="f16")
    with pytest.raises(Refusal, match=r"a: .*multiples of 16 bytes"):
        kernel_for(device, problem, family).launch(Call.packed(problem, (258, 512, 768)), Workspace())


def test_cublaslt_reads_our_description_as_the_transposed_product():
    description = cublaslt.Description(Problem(m=3, n=5, k=7, batch=2, dtype="bf16", trans_b=True))

    def attribute(kind, handle, number, value):
        size, written = ctypes.c_size_t(ctypes.sizeof(value)), ctypes.c_size_t()
        cublaslt._call(f"{kind}GetAttribute", handle, number, ctypes.byref(value), size, ctypes.byref(written))
        return value.value

    rows, columns, leading, batch_offset = 2, 3, 4, 6
    found = [
        attribute("MatrixLayout", description.b, n, ctypes.c_int64()) for n in (rows, columns, leading, batch_offset)
    ]
    assert found == [7, 5, 7, 35]
    assert [attribute("MatmulDesc", description.operation, n, ctypes.c_int32()) for n in (3, 4)] == [1, 0]


@pytest.mark.gpu
@pytest.mark.parametrize("trans_a", [False, True])
@pytest.mark.parametrize("trans_b", [False, True])
def test_cublaslt_computes_the_same_product(gpu, trans_a, trans_b):
    problem = Problem(m=200, n=136, k=264, batch=2, dtype="bf16", trans_a=trans_a, trans_b=trans_b)
    Verifier(problem, gpu).verify(gpu.vendor_kernels(problem)[0])


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_output_offsets_pass_two_to_the_31(gpu, family):
    problem = Problem(m=32769, n=65536, k=16, dtype="bf16", trans_b=True)
    Verifier(problem, gpu).screen(kernel_for(gpu, problem, family, tile_m=128, tile_n=128))


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_split_k_gives_the_same_bytes_200_times(gpu, family):
    problem = Problem(m=32, n=512, k=7168, dtype="bf16", out_dtype="f32", trans_b=True)
    kernel, verifier = kernel_for(gpu, problem, family, split_k=8), Verifier(problem, gpu)
    assert len({verifier.run(kernel, verifier.random_operands).tobytes() for _ in range(200)}) == 1


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("family", "factors"), [("wgmma", {"cluster_m": 2}), ("wgmma", {"pingpong": True}), ("mma", {})], ids=str
)
def test_the_pipeline_has_no_race_at_any_depth(gpu, family, factors):
    problem = Problem(m=4096, n=4096, k=4096, dtype="bf16", trans_b=True)
    factors = factors | {"tile_m": 128, "tile_n": 128}
    schedule, kernel = pick(problem, family, gpu.target, **factors), kernel_for(gpu, problem, family, **factors)
    for tiles in schedule.stages - 1, schedule.stages, schedule.stages + 1, 2 * schedule.stages + 1:
        verifier = Verifier(problem.resized(k=tiles * schedule.tile_k), gpu)
        for _ in range(200):
            verifier.screen(kernel)


@pytest.mark.gpu
def test_a_time_is_that_of_cold_weights(gpu):
    problem = Problem(m=1, n=2048, k=4096, dtype="bf16", trans_b=True)
    kernel, operands = kernel_for(gpu, problem, "mma", tile_m=16, tile_n=32, stages=6), datasets.random_values(problem)
    times_us = []
    for l2_bytes in gpu.target.l2_bytes, 32 * problem.size_bytes // 3:  # the second rotates through 32 weights
        stopwatch = Stopwatch(problem, operands, gpu, l2_bytes, guess_us=10)
        times_us.append(stopwatch.race([stopwatch.enter(kernel)], 25)[0].time_us)
    assert times_us[0] == pytest.approx(times_us[1], rel=0.1)
