"""What every device does, and what only a GPU can show."""

import ctypes

import numpy as np
import pytest

from tests.programs import kernel_for, load, pick
from tiletune.kernels.errors import Refusal
from tiletune.kernels.intrinsics import intrinsics_of
from tiletune.kernels.plan import Call, Workspace
from tiletune.kernels.problem import Problem
from tiletune.kernels.space import generate
from tiletune.kernels.targets import Pool
from tiletune.runtime.gpu import blaslt
from tiletune.runtime.timing import Stopwatch
from tiletune.runtime.verify import Verifier

FAMILIES = ["wgmma", "mma"]
GPU_FAMILIES = [*FAMILIES, "mfma", "wmma.rdna"]


@pytest.mark.parametrize("name", ["emulator", "lavapipe", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_memory_holds_what_was_put_there(request, name):
    device = request.getfixturevalue(name)
    buffer = device.allocate(16)
    assert buffer.address % 256 == 0
    device.fill(buffer.address, 16, 7)
    device.write(buffer.address + 4, np.arange(4, dtype=np.uint8))
    device.fill(buffer.address + 7, 6, 9)
    assert device.read(buffer.address + 2, 12).tolist() == [7, 7, 0, 1, 2, 9, 9, 9, 9, 9, 9, 7]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_misaligned_call_is_refused_before_launch(device, family):
    problem = Problem(m=128, n=128, k=128, dtype="f16")
    with pytest.raises(Refusal, match=r"a: .*multiples of 16 bytes"):
        kernel_for(device, problem, family).launch(Call.packed(problem, {"a": 258, "b": 512, "c": 768}), Workspace())


def test_cublaslt_reads_our_description_as_the_transposed_product():
    description = blaslt.Description(Pool.CUDA, Problem(m=3, n=5, k=7, batch=2, dtype="bf16", trans_b=True))

    def attribute(kind, handle, number, value):
        size, written = ctypes.c_size_t(ctypes.sizeof(value)), ctypes.c_size_t()
        blaslt.call_library(
            Pool.CUDA, f"{kind}GetAttribute", handle, number, ctypes.byref(value), size, ctypes.byref(written)
        )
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
def test_the_vendor_computes_the_same_product(gpu, trans_a, trans_b):
    problem = Problem(m=200, n=136, k=264, batch=2, dtype="bf16", trans_a=trans_a, trans_b=trans_b)
    Verifier(problem, gpu).verify(gpu.vendor_kernels(problem)[0])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "fields",
    [
        {"dtype": "f16", "bias": True, "activation": "gelu", "alpha": True, "beta": True},
        {"dtype": "s8"},
        {"dtype": "tf32"},
        {"dtype": "e4m3", "scale": "tensor"},
    ],
    ids=str,
)
def test_the_vendor_computes_the_same_types_and_epilogues(gpu, fields):
    problem = Problem(m=256, n=128, k=1024, trans_b=True, **fields)
    if problem.dtype not in {record.dtype for record in intrinsics_of(gpu.target)}:
        pytest.skip(f"needs another GPU than {gpu.target.name}")
    Verifier(problem, gpu).verify(gpu.vendor_kernels(problem)[0])


@pytest.mark.gpu
def test_wide_loads_of_a_large_transposed_a_stop_at_its_odd_extent(gpu):
    aligned = Problem(m=50304, n=768, k=32768, dtype="f16", trans_a=True)
    schedule = pick(aligned, "", gpu.target, tile_m=128, tile_n=128).model_copy(update={"store": "scalar"})
    odd = aligned.resized(m=50257, n=721)  # padded by 47, its rows are as long as the aligned problem's
    Verifier(odd, gpu, row_padding=47).screen(load(gpu, generate(odd, schedule)))


@pytest.mark.gpu
@pytest.mark.parametrize("family", GPU_FAMILIES)
def test_output_offsets_pass_two_to_the_31(gpu, family):
    problem = Problem(m=32769, n=65536, k=16, dtype="s8", out_dtype="bf16", trans_b=True)
    Verifier(problem, gpu).screen(kernel_for(gpu, problem, family, tile_m=128, tile_n=128))


@pytest.mark.gpu
@pytest.mark.parametrize("family", GPU_FAMILIES)
def test_split_k_gives_the_same_bytes_200_times(gpu, family):
    problem = Problem(m=32, n=512, k=7168, dtype="bf16", out_dtype="f32", trans_b=True)
    kernel, verifier = kernel_for(gpu, problem, family, split_k=8), Verifier(problem, gpu)
    assert len({verifier.run(kernel, verifier.random_operands).tobytes() for _ in range(200)}) == 1


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("m", "factors"),
    [
        (128, {"tile_m": 64, "tile_n": 128, "split_k": 4, "split_in_cluster": True}),
        (320, {"tile_m": 128, "tile_n": 256, "stream_k": 132}),
        (1152, {"tile_m": 128, "tile_n": 256, "stream_k": 132, "cluster_m": 2}),
    ],
    ids=str,
)
def test_slices_that_race_to_meet_give_the_same_bytes_100_times(gpu, m, factors):
    """The emulator runs one cluster at a time, so only hardware has them arrive together."""
    problem = Problem(m=m, n=4096, k=4096, dtype="bf16", out_dtype="f32", trans_b=True)
    kernel, verifier = kernel_for(gpu, problem, "wgmma", **factors), Verifier(problem, gpu)
    verifier.verify(kernel)
    assert len({hash(verifier.run(kernel, verifier.random_operands).tobytes()) for _ in range(100)}) == 1


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("family", "factors"),
    [("wgmma", {"cluster_m": 2}), ("wgmma", {"pingpong": True}), ("mma", {}), ("mfma", {})],
    ids=str,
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
    kernel = kernel_for(gpu, problem, "", tile_m=16, tile_n=32)
    times_us = []
    for l2_bytes in gpu.target.l2_bytes, 32 * problem.size_bytes // 3:  # the second rotates through 32 weights
        stopwatch = Stopwatch(problem, gpu, l2_bytes, guess_us=10)
        times_us.append(stopwatch.race([stopwatch.enter(kernel)], 25)[0].time_us)
    assert times_us[0] == pytest.approx(times_us[1], rel=0.1)
