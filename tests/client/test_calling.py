"""Fetching kernels and calling them."""

import sqlite3

import ml_dtypes
import numpy as np
import pytest

import tiletune
from tests.programs import H100
from tests.services import running_service
from tiletune.client.placements import check_loadable, routes_to_vendor
from tiletune.kernels.plan import Call
from tiletune.kernels.targets import find_target

LINEAR = {"m": 64, "n": 136, "k": 72, "dtype": "bf16", "trans_b": True}


def integers(*shape, dtype=ml_dtypes.bfloat16):
    return np.random.default_rng(shape).integers(-1, 2, shape).astype(dtype)


def exact(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


@pytest.fixture(scope="module")
def kernels(service):
    with tiletune.Client(service.url) as client:
        client.tune(LINEAR, trials=1)
        return client.fetch(LINEAR, allow_emulated=True)


@pytest.mark.parametrize("m", [0, 1, 64, 201])
def test_a_fetched_kernel_takes_any_m(kernels, m):
    x, w = integers(m, 72), integers(136, 72)
    y = kernels.matmul(x, w.T)
    assert y.dtype == x.dtype
    assert np.array_equal(y, exact(x, w.T))


def test_batches_and_padded_rows(kernels):
    x, w, wide = integers(3, 20, 80)[..., :72], integers(3, 136, 72), np.zeros((3, 20, 144), ml_dtypes.bfloat16)
    kernels.matmul(x, w.mT, out=wide[..., :136])
    assert np.array_equal(wide[..., :136], exact(x, w.mT))
    assert not wide[..., 136:].any()


@pytest.mark.parametrize(
    ("a", "b", "reason"),
    [
        (integers(8, 72), integers(72, 136), "b: .*such as w.T"),
        (integers(8, 144)[:, ::2], integers(136, 72).T, "a: has the shape .* and strides"),
        (integers(8, 72)[::-1], integers(136, 72).T, "a: has the shape .* and strides"),
        (integers(8, 72), integers(128, 72).T, "no kernel was fetched for n=128, k=72"),
        (integers(8, 64), integers(136, 72).T, "cannot multiply"),
        (integers(8, 72, dtype=np.float16), integers(136, 72).T, "no kernel was fetched for n=136, k=72, float16"),
        (
            integers(8, 72, dtype=float),
            integers(136, 72, dtype=float).T,
            "no kernel was fetched for n=136, k=72, float64",
        ),
        ([[1]], [[1]], "pass a CuPy or a numpy array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arrays_that_no_kernel_can_take_are_refused(kernels, a, b, reason):
    with pytest.raises(tiletune.Refusal, match=reason):
        kernels.matmul(a, b)


def test_an_offset_view_gives_the_right_result(kernels):
    x, w = integers(8 * 72 + 1)[1:].reshape(8, 72), integers(136, 72)
    assert np.array_equal(kernels.matmul(x, w.T), exact(x, w.T))


def test_the_output_may_not_overlap_an_input(kernels):
    memory = integers(8, 136)
    with pytest.raises(tiletune.Refusal, match="overlaps"):
        kernels.matmul(memory[:, :72], integers(136, 72).T, out=memory)


def test_a_binary_for_another_gpu_or_driver_names_both_sides(kernels):
    (kernel,) = kernels.records
    check_loadable(kernel, find_target("h200"), 13010)
    with pytest.raises(tiletune.Refusal, match=r"h100 \(sm_90a\), but this device is a100 \(sm_80\)"):
        check_loadable(kernel, find_target("a100"), 13000)
    with pytest.raises(tiletune.Refusal, match=r"cuda 13\.0 driver, but this one is for 12\.8"):
        check_loadable(kernel, H100, 12080)


def test_the_vendor_gets_only_the_call_that_it_won(kernels):
    lost, won = (kernels.records[0].model_copy(update={"time_us": 10, "vendor_time_us": t}) for t in (9, 11))
    aligned = {"a": 256, "b": 512, "c": 768}
    call = Call.packed(lost.problem, aligned)
    assert routes_to_vendor(lost, call)
    assert not routes_to_vendor(won, call)
    assert not routes_to_vendor(lost, Call.packed(lost.problem.resized(m=65), aligned))
    assert not routes_to_vendor(lost, Call.packed(lost.problem, aligned | {"a": 272}))


def test_an_altered_artifact_is_refused(home, no_gpu):
    with running_service(home) as service, tiletune.Client(service.url) as client:
        job = client.tune(LINEAR, trials=1)
        with sqlite3.connect(home / "tiletune.db") as database:
            database.execute("UPDATE artifacts SET content = x'00'")
        with pytest.raises(tiletune.TiletuneError, match="arrived with other content"):
            client.download(job.results)
