"""The whole chain on a GPU: tune, fetch, and multiply CuPy arrays."""

import cupy
import ml_dtypes
import numpy as np
import pytest

import tiletune
from tests.client.tuned import exact
from tests.services import running_service

pytestmark = pytest.mark.gpu
SQUARE = {"m": 4096, "n": 4096, "k": 4096, "dtype": "bf16", "trans_b": True}
SKINNY = {"m": 16, "n": 256, "k": 7168, "dtype": "bf16", "trans_b": True}


def sparse_integers(seed, *shape):
    rng = np.random.default_rng(seed)
    return (rng.integers(-1, 2, shape) * (rng.random(shape) < 0.3)).astype(ml_dtypes.bfloat16)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    with running_service(tmp_path_factory.mktemp("gpu")) as service, tiletune.Client(service.url) as client:
        job = client.tune(SQUARE, SKINNY, trials=8)
        assert job.state == "succeeded", job.tasks
        yield client, job


def ours(client, problem):
    """The fetched kernel, even if cuBLASLt won."""
    return client.download([client.best(problem).model_copy(update={"vendor_time_us": None})])


def test_winners_are_measured_beside_the_vendor(tuned):
    client, job = tuned
    assert all(k.evidence == "measured" and k.time_us and k.vendor_time_us for k in job.results), job.tasks
    assert [trial for trial in client.trials(job.id) if trial.reason] == []


@pytest.mark.parametrize("m", [4096, 37])
@pytest.mark.parametrize("vendor_time_us", [None, 1e-3], ids=["ours", "routed"])
def test_a_fetched_kernel_multiplies_cupy_arrays(tuned, m, vendor_time_us):
    client, _ = tuned
    kernels = client.download([client.best(SQUARE).model_copy(update={"vendor_time_us": vendor_time_us})])
    x, w = sparse_integers(0, m, 4096), sparse_integers(1, 4096, 4096)
    assert np.array_equal(kernels.matmul(cupy.asarray(x), cupy.asarray(w).T).get(), exact(x, w.T))


def test_a_kernel_first_used_inside_a_capture_replays(tuned):
    kernels, w = ours(tuned[0], SKINNY), sparse_integers(0, 256, 7168)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x_there, w_there = cupy.asarray(sparse_integers(1, 16, 7168)), cupy.asarray(w)
        stream.begin_capture()
        y_there = kernels.matmul(x_there, w_there.T)
        graph = stream.end_capture()
        for seed in range(100):
            x_there.set(x := sparse_integers(seed, 16, 7168))
            graph.launch()
            assert np.array_equal(y_there.get(), exact(x, w.T))
