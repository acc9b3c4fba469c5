"""CuPy arrays on a GPU: the whole chain from tuning, and then streams, threads, graphs and misses."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import tiletune
from tests.client.tuned import exact, tuned, with_record
from tests.services import running_service
from tiletune.kernels.problem import Problem

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.gpu
SQUARE = Problem(m=4096, n=4096, k=4096, dtype="bf16", trans_b=True)
SKINNY = Problem(m=16, n=256, k=7168, dtype="bf16", trans_b=True)
CAPTURED = Problem(m=256, n=2880, k=4096, dtype="bf16", trans_b=True)


def sparse_integers(seed, *shape, dtype=ml_dtypes.bfloat16):
    """Every sum of their products is exact in bf16."""
    rng = np.random.default_rng(seed)
    return (rng.integers(-1, 2, shape) * (rng.random(shape) < 0.3)).astype(dtype)


def operands(problem, seed=0):
    dtype = problem.dtype.numpy_name
    return (sparse_integers((seed, rows), rows, problem.k, dtype=dtype) for rows in (problem.m, problem.n))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    with running_service(tmp_path_factory.mktemp("gpu")) as service, tiletune.Client(service.url) as client:
        job = client.tune(SQUARE, SKINNY, trials=8)
        assert job.state == "succeeded", job.tasks
        yield client, job


def test_winners_are_measured_beside_the_vendor(job):
    client, job = job
    assert all(k.evidence == "measured" and k.time_us and k.vendor_time_us for k in job.results), job.tasks
    assert [trial for trial in client.trials(job.id) if trial.reason] == []


@pytest.mark.parametrize("m", [SQUARE.m, 37])
@pytest.mark.parametrize("vendor_time_us", [None, 1e-3], ids=["ours", "routed"])
def test_a_fetched_kernel_multiplies_cupy_arrays(job, m, vendor_time_us):
    client, _ = job
    kernels = client.download([client.best(SQUARE).model_copy(update={"vendor_time_us": vendor_time_us})])
    pairs = [tuple(operands(SQUARE.resized(m=m), seed)) for seed in range(2)]
    there = [(cupy.asarray(x), cupy.asarray(w)) for x, w in pairs]  # all alive at once, so every address differs
    for (x, w), y in zip(pairs, [kernels.matmul(x, w.T) for x, w in there], strict=True):
        assert np.array_equal(y.get(), exact(x, w.T))
    assert (kernels.hits, kernels.misses) == (2, 0)


@pytest.mark.parametrize("split_k", [1, 4])
def test_a_kernel_first_used_inside_a_capture_replays(gpu, split_k):
    x, w = operands(CAPTURED)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x_there, w_there = cupy.asarray(x), cupy.asarray(w)
        kernels = tiletune.Kernels([tuned(CAPTURED, target=gpu.target, split_k=split_k)], strict=True)
        stream.begin_capture()
        y_there = kernels.matmul(x_there, w_there.T)
        graph, expected = stream.end_capture(), exact(x, w.T)
        for shift in range(100):
            x_there.set(np.roll(x, shift, axis=0))
            graph.launch()
            assert np.array_equal(y_there.get(), np.roll(expected, shift, axis=0))


def test_streams_threads_and_graphs_do_not_share_a_workspace(gpu):
    kernels = tiletune.Kernels([tuned(SKINNY, target=gpu.target, split_k=4)], strict=True)

    def multiply(seed):
        x, w = operands(SKINNY, seed)
        with cupy.cuda.Stream(non_blocking=True) as stream:
            x_there, w_there = cupy.asarray(x), cupy.asarray(w)
            stream.begin_capture()
            results = [kernels.matmul(x_there, w_there.T)]
            graph = stream.end_capture()
            for _ in range(25):
                graph.launch()
                results.append(kernels.matmul(x_there, w_there.T))
            return all(np.array_equal(y.get(), exact(x, w.T)) for y in results)

    kernels.prepare(cupy.empty(1, np.uint8))
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(multiply, range(4)))


def test_an_offset_view_and_an_empty_m_are_misses(gpu):
    problem = Problem(m=128, n=128, k=128, dtype="f16", trans_b=True)
    kernels, (x, w) = tiletune.Kernels([tuned(problem, target=gpu.target, a_vector_bytes=16)]), operands(problem)
    offset = cupy.asarray(np.append(x[0, :1], x))[1:].reshape(x.shape)
    assert np.array_equal(kernels.matmul(offset, cupy.asarray(w).T).get(), exact(x, w.T))
    assert kernels.matmul(offset[:0], cupy.asarray(w).T).shape == (0, 128)
    assert (kernels.hits, kernels.misses) == (0, 2)
    with pytest.raises(tiletune.Refusal, match="multiples of 16 bytes"):
        tiletune.Kernels(kernels.tuned, strict=True).matmul(offset, cupy.asarray(w).T)


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"architecture": "sm_52"}, r"\(sm_52\), but this device is"), ({"min_driver": 99000}, r"99\.0 driver, but")],
)
def test_kernels_for_another_gpu_or_driver_are_refused(gpu, change, reason):
    kernel, (x, w) = tuned(SKINNY, target=gpu.target, split_k=4), map(cupy.asarray, operands(SKINNY))
    kernels = tiletune.Kernels([with_record(kernel, build=kernel.record.build.model_copy(update=change))])
    for b in w.T, w[:8].T:
        with pytest.raises(tiletune.Refusal, match=reason):
            kernels.matmul(x, b)


def test_arrays_run_on_their_own_gpu(gpu):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    kernels, (x, w) = tiletune.Kernels([tuned(SKINNY, target=gpu.target, split_k=4)], strict=True), operands(SKINNY)
    with cupy.cuda.Device(1):
        x_there, w_there = cupy.asarray(x), cupy.asarray(w)
    y = kernels.matmul(x_there, w_there.T)
    assert (y.device.id, cupy.cuda.runtime.getDevice()) == (1, 0)
    assert np.array_equal(y.get(), exact(x, w.T))
    with pytest.raises(tiletune.Refusal, match="is on GPU 0, but a is on GPU 1"):
        kernels.matmul(x_there, cupy.asarray(w).T)
