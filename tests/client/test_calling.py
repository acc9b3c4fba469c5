"""Calling kernels on numpy arrays."""

import copy
import pickle
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import tiletune
from tests.client.tuned import LINEAR, exact, integers, tuned, with_record
from tests.programs import H100
from tests.services import running_service
from tiletune.client.choosing import choose, read_request
from tiletune.client.frameworks import Miss
from tiletune.client.placements import OnHost, check_loadable, routes_to_vendor
from tiletune.client.views import View
from tiletune.kernels.dtypes import DType
from tiletune.kernels.plan import Call
from tiletune.kernels.targets import find_target

W = integers(136, 72)


@pytest.fixture
def kernels():
    return tiletune.Kernels([tuned(LINEAR, "wgmma")])


def test_a_fetched_kernel_is_called(client):
    client.tune(LINEAR, trials=1)
    kernels, x = client.fetch(LINEAR, allow_emulated=True), integers(5, 72)
    assert np.array_equal(kernels.matmul(x, W.T), exact(x, W.T))
    assert (kernels.hits, kernels.misses) == (1, 0)


@pytest.mark.parametrize("shape", [(1,), (64,), (201,), (), (3, 5), (2, 1, 3, 4)], ids=str)
def test_a_kernel_takes_any_m_and_any_leading_axes(kernels, shape):
    for x in integers(*shape, 72), -integers(*shape, 72):  # the second goes the way that the first has found
        y = kernels.matmul(x, W.T)
        assert (y.dtype, y.shape) == (x.dtype, (*shape, 136))
        assert np.array_equal(y, exact(x, W.T))
    assert (kernels.hits, kernels.misses) == (2, 0)


def test_batches_and_padded_rows(kernels):
    x, w = integers(2, 3, 20, 80)[..., :72], integers(2, 3, 136, 72)
    wide = np.zeros((2, 3, 20, 144), ml_dtypes.bfloat16)
    kernels.matmul(x, w.mT, out=wide[..., :136])
    assert np.array_equal(wide[..., :136], exact(x, w.mT))
    assert not wide[..., 136:].any()
    assert np.array_equal(kernels.matmul(x[0, :, :7], W.T), exact(x[0, :, :7], W.T))  # rows that are not one M
    assert kernels.misses == 0


@pytest.mark.parametrize(
    ("a", "b", "reason"),
    [
        (integers(0, 72), W.T, "a: is empty"),
        (integers(8, 72), integers(72, 136), "b: .*such as w.T"),
        (integers(8, 144)[:, ::2], W.T, "a: has other strides"),
        (integers(8, 72)[::-1], W.T, "a: has other strides"),
        (integers(2, 4, 5, 72)[:, :3, :4], W.T, "a: and b must be batches that lie evenly"),
        (integers(2, 1, 4, 72), integers(3, 136, 72).mT, "a: and b must be batches that lie evenly"),
        (integers(8, 72), integers(128, 72).T, "b: no kernel was tuned"),
        (integers(8, 72), integers(72), "b: no kernel was tuned"),
        (integers(8, 0), integers(0, 136), "b: no kernel was tuned"),
        (integers(8, 72, dtype=float), W.T.astype(float), "b: no kernel was tuned"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_call_that_no_kernel_takes_is_a_miss_with_the_right_result(kernels, a, b, reason):
    for _ in range(2):
        y = kernels.matmul(a, b)
        assert y.dtype == a.dtype
        assert np.array_equal(y, exact(a, b))
    ((why, count),) = kernels.miss_reasons.items()
    assert (kernels.hits, kernels.misses, count) == (0, 2, 2)
    with pytest.raises(tiletune.Refusal, match=reason) as refused:
        tiletune.Kernels(kernels.tuned, strict=True).matmul(a, b)
    assert why.endswith(refused.value.reason.partition(" (")[0])


def test_an_empty_m_launches_nothing():
    problem = LINEAR.resized(n=4096, k=4096)
    kernels = tiletune.Kernels([with_record(tuned(LINEAR, "wgmma"), problem=problem)])
    y = kernels.matmul(integers(0, 4096), np.zeros((4096, 4096), ml_dtypes.bfloat16).T)
    assert (y.shape, kernels.hits, kernels.miss_reasons) == ((0, 4096), 0, {"n=4096, k=4096, bfloat16: a: is empty": 1})


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"a": integers(8, 64)}, "cannot multiply"),
        ({"a": integers(2, 8, 72), "b": integers(3, 72, 136)}, "cannot multiply"),
        ({"a": integers(1).reshape(())}, "cannot multiply"),
        ({"a": integers(8, 72, dtype=np.float16)}, "b: is bfloat16, but a is float16"),
        ({"a": [[1]]}, "a: is a list"),
        ({"b": None}, "b: is a NoneType"),
        ({"bias": 1.0}, "bias: is a float"),
        ({"bias": integers(135)}, "bias: .*a row of 136"),
        ({"bias": integers(136, 1)}, "bias: .*a row of 136"),
        ({"a_scale": integers(7)}, "a_scale: .*a row of 1 or 8"),
        ({"out": integers(8, 135)}, r"out: must have the shape \(8, 136\)"),
        ({"out": np.broadcast_to(integers(136), (8, 136))}, "out: is read-only"),
        ({"out": integers(8, 136), "out_dtype": "f32"}, "out_dtype: is float32, but out is bfloat16"),
        ({"out_dtype": "f24"}, "out_dtype: unknown type"),
        ({"beta": 1}, "beta: needs the old C"),
        ({"activation": "swish"}, "activation: unknown"),
        ({"b": W[:135].T, "activation": "gated_silu"}, "even number of columns"),
        ({"a": np.ones((8, 4), np.int8), "b": np.ones((4, 8), np.int8), "alpha": 0.5}, "alpha: must be a whole"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_refused_and_is_no_miss(kernels, arguments, reason):
    with pytest.raises(tiletune.Refusal, match=reason):
        kernels.matmul(**{"a": integers(8, 72), "b": W.T} | arguments)
    assert kernels.misses == 0


def test_an_offset_view_gives_the_right_result(kernels):
    x = integers(8 * 72 + 1)[1:].reshape(8, 72)
    assert np.array_equal(kernels.matmul(x, W.T), exact(x, W.T))


def test_a_kernel_is_not_chosen_for_an_address_that_it_cannot_load_from():
    class InPlace(OnHost):
        def check_call(self, tuned, call):
            tuned.program.plan.values(call)

    def chosen(address):
        views = {name: View.packed(256, "bfloat16", shape) for name, shape in (("a", (8, 72)), ("out", (8, 136)))}
        views |= {"a": views["a"]._replace(address=address), "b": View(256, "bfloat16", (72, 136), (2, 144))}
        return choose(read_request(views, None, False, False), [tuned(LINEAR, "wgmma")], InPlace())

    assert chosen(272)[1].a.address == 272
    with pytest.raises(Miss, match=r"a: .*multiples of 16 bytes"):
        chosen(258)


def test_an_output_that_overlaps_an_input_is_a_miss(kernels):
    memory = integers(8, 136)
    kernels.matmul(memory[:, :72], W.T, out=integers(8, 136))
    expected = exact(memory[:, :72], W.T)
    assert np.array_equal(kernels.matmul(memory[:, :72], W.T, out=memory), expected)
    assert (kernels.hits, list(kernels.miss_reasons)) == (1, ["n=136, k=72, bfloat16: out: overlaps a"])


def test_a_miss_has_the_type_that_a_hit_has(kernels):
    wide = with_record(kernels.tuned[0], problem=LINEAR.model_copy(update={"out_dtype": DType.F32}))
    assert tiletune.Kernels([wide]).matmul(integers(8, 72)[::-1], W.T).dtype == np.float32


def test_the_table_of_m_outranks_the_nearest_size():
    small, large = (tuned(LINEAR.resized(m=m), "wgmma", serves=serves) for m, serves in ((64, "1..2"), (63, "3..100")))
    kernels = tiletune.Kernels([small, large])
    for m, hits in (2, [1, 0]), (64, [1, 1]), (101, [2, 1]):
        kernels.matmul(integers(m, 72), W.T)
        assert kernels.hits_by_kernel == hits


def test_threads_share_the_kernels(kernels):
    inputs = [integers(4, 72) * sign for sign in np.array([1, -1, 2, -2] * 2, ml_dtypes.bfloat16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: kernels.matmul(x, W.T), inputs))
    assert all(np.array_equal(y, exact(x, W.T)) for x, y in zip(inputs, results, strict=True))
    assert kernels.hits == len(inputs)


def test_kernels_can_be_copied_and_pickled(kernels):
    assert copy.deepcopy(kernels) is kernels
    x, loaded = integers(3, 72), pickle.loads(pickle.dumps(kernels))
    assert np.array_equal(loaded.matmul(x, W.T), exact(x, W.T))
    assert (loaded.hits, kernels.hits) == (1, 0)


@pytest.mark.parametrize("b", [W.T, W[:8].T], ids=["tuned", "untuned"])
def test_kernels_measured_on_a_gpu_refuse_arrays_on_the_cpu(kernels, b):
    measured = tiletune.Kernels([with_record(kernels.tuned[0], evidence="measured", time_us=1)])
    with pytest.raises(tiletune.Refusal, match="is on the CPU, but the kernel was measured on h100"):
        measured.matmul(integers(8, 72), b)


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
