"""PyTorch on the CPU, where kernels run on lavapipe: eager calls, autograd, torch.compile and patched models."""

import copy
import io
import subprocess
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import tiletune
import tiletune.torch
from tests.client.tuned import tuned, write_bundle
from tiletune.kernels.problem import Problem

UP = Problem(m=8, n=48, k=32, dtype="f16", trans_b=True, bias=True)
DOWN = Problem(m=8, n=32, k=48, dtype="f16", trans_b=True)


def integers(*shape, **options):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-1, 2, shape, generator=generator).half().requires_grad_(options.get("grad", False))


def network():
    model = torch.nn.Sequential(torch.nn.Linear(32, 48), torch.nn.ReLU(), torch.nn.Linear(48, 32, bias=False)).half()
    model.load_state_dict({name: integers(*value.shape) for name, value in model.state_dict().items()})
    return model


def gradients(function, model, x):
    y = function(x)
    return y, *torch.autograd.grad(y, [x, *model.parameters()], integers(*y.shape))


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.fixture
def kernels(lavapipe):
    torch.compiler.reset()
    table = (UP, "1..64"), (UP.resized(m=2048), "65..8192"), (DOWN, None)
    return tiletune.Kernels([tuned(problem, target=lavapipe.target, serves=serves) for problem, serves in table])


@pytest.mark.parametrize("shape", [(), (5,), (2, 3), (2, 1, 3)], ids=str)
def test_tensors_multiply_as_in_a_linear_layer(kernels, shape):
    x, w, b = integers(*shape, 32), integers(48, 32), integers(48)
    assert_equal(kernels.matmul(x, w.T, bias=b), torch.nn.functional.linear(x, w, b))
    assert (kernels.hits, kernels.misses) == (1, 0)


def test_odd_tensors_give_the_right_result(kernels):
    w = integers(32, 48)
    for x in integers(8 * 48 + 1)[1:].reshape(8, 48), integers(0, 48), integers(48, 8).T, integers(48).expand(8, 48):
        assert_equal(kernels.matmul(x, w.T), x @ w.T)
    assert (kernels.hits, kernels.misses) == (1, 3)
    assert kernels.matmul(x.to("meta"), w.T.to("meta")).shape == (8, 32)
    assert_equal(torch.vmap(lambda row: kernels.matmul(row, w.T))(x), x @ w.T)
    assert kernels.misses == 5


def test_arrays_of_two_libraries_or_devices_are_refused(kernels):
    x, w = integers(8, 48), integers(32, 48)
    with pytest.raises(tiletune.Refusal, match="b: is from numpy, but a is from PyTorch"):
        kernels.matmul(x, w.T.numpy())
    with pytest.raises(tiletune.Refusal, match="b: is on meta, but a is on cpu"):
        kernels.matmul(x, w.T.to("meta"))


def test_autograd_notices_an_output_that_a_kernel_overwrote(kernels):
    out, factor = integers(8, 32), integers(8, 32, grad=True)
    loss = (out * factor).sum()
    kernels.matmul(integers(8, 48), integers(32, 48).T, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_patched_model_keeps_its_state_outputs_and_gradients(kernels):
    stock, model, x = network(), network(), integers(2, 5, 32, grad=True)
    parameters = list(model.parameters())
    assert tiletune.torch.patch(model, kernels) is model
    assert all(old is new for old, new in zip(parameters, model.parameters(), strict=True))
    assert_equal(model.state_dict(), stock.state_dict())
    assert_equal(gradients(model, model, x), gradients(stock, stock, x))
    with torch.inference_mode():
        assert_equal(model(x), stock(x))
    assert (kernels.hits, kernels.misses) == (4, 0)
    tiletune.torch.unpatch(model)(x)
    assert kernels.hits == 4


def test_a_model_is_patched_from_a_folder(kernels, tmp_path):
    model, x = tiletune.torch.patch(network(), write_bundle(kernels.tuned, tmp_path), strict=True), integers(3, 32)
    assert_equal(model(x), network()(x))
    assert (model[0].kernels.hits, model[0].kernels.strict) == (2, True)


def test_a_patched_model_can_be_copied_and_saved(kernels):
    model, x, file = tiletune.torch.patch(network(), kernels), integers(3, 32), io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    for other in copy.deepcopy(model), torch.load(file, weights_only=False):
        assert_equal(other(x), network()(x))
    assert (kernels.hits, other[0].kernels.hits) == (2, 2)


def test_a_patched_layer_follows_autocast(kernels):
    stock, x = network().float(), integers(3, 32).float().requires_grad_()
    model = tiletune.torch.patch(copy.deepcopy(stock), kernels)
    with torch.autocast("cpu", torch.float16):
        assert_equal(gradients(model, model, x), gradients(stock, stock, x))
    assert (kernels.hits, kernels.misses) == (2, 0)


def test_an_untuned_layer_is_a_miss_or_with_strict_an_error(kernels):
    layer, x = tiletune.torch.patch(torch.nn.Linear(32, 7).half(), kernels), integers(3, 32)
    assert_equal(layer(x), torch.nn.functional.linear(x, layer.weight, layer.bias))
    assert kernels.miss_reasons == {"n=7, k=32, float16: b: no kernel was tuned for it": 1}
    with pytest.raises(tiletune.Refusal, match="n=7, k=32"):
        tiletune.torch.patch(layer, tiletune.Kernels(kernels.tuned, strict=True))(x)
    with pytest.raises(tiletune.Refusal, match=r"no torch\.nn\.Linear"):
        tiletune.torch.patch(torch.nn.ReLU(), kernels)


@pytest.mark.parametrize("activation", [None, "relu", "gelu", "gated_silu"])
@pytest.mark.parametrize("b_shape", [(5, 6), (2, 5, 6)], ids=str)
def test_every_epilogue_has_the_right_derivatives(activation, b_shape):
    kernels, generator = tiletune.Kernels([]), torch.Generator().manual_seed(0)
    shapes = (2, 3, 5), b_shape, (6,), (2, 3), (6,), (2, 3, 6)
    arrays = [torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_() for shape in shapes]

    def plain(a, b, bias):
        return kernels.matmul(a, b, bias=bias, activation=activation)

    def full(a, b, bias, a_scale, b_scale, old):
        return kernels.matmul(a, b, bias=bias, a_scale=a_scale, b_scale=b_scale, alpha=2, beta=3, out=old.clone())

    assert torch.autograd.gradcheck(plain, arrays[:3], fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(plain, arrays[:3], fast_mode=True)
    assert activation or torch.autograd.gradcheck(full, arrays, fast_mode=True)


def test_one_compiled_graph_picks_a_kernel_for_each_m(kernels):
    stock, counter = network(), CompileCounterWithBackend("aot_eager")
    model = tiletune.torch.patch(network(), kernels)
    compiled = torch.compile(model, backend=counter, dynamic=True, fullgraph=True)
    for m, hits in (8, [1, 0, 1]), (2048, [1, 1, 2]), (37, [2, 1, 3]):
        x = integers(m, 32, grad=True)
        assert_equal(gradients(compiled, model, x)[:2], gradients(stock, stock, x)[:2])
        assert kernels.hits_by_kernel == hits
    assert (counter.frame_count, kernels.misses) == (1, 0)


def test_a_graph_traced_without_gradients_can_still_give_them(kernels):
    model, x = tiletune.torch.patch(network(), kernels), integers(4, 32, grad=True)
    with torch.no_grad():
        compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
        assert_equal(compiled(x), network()(x))
        exported = torch.export.export(model, (x.detach(),)).module()
    expected = gradients(stock := network(), stock, x)
    assert_equal(gradients(compiled, model, x), expected)
    assert_equal(gradients(exported, exported, x), expected)
    assert (kernels.hits, kernels.misses) == (6, 0)


def test_inductor_compiles_a_direct_call(kernels):
    @torch.compile(dynamic=True, fullgraph=True)
    def layer(x, w, b):
        return kernels.matmul(x, w.T, bias=b)

    w, b = integers(48, 32), integers(48)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for x in integers(2, 4, 32), integers(3, 100, 32):
            assert_equal(layer(x, w, b), torch.nn.functional.linear(x, w, b))
    assert kernels.hits_by_kernel == [1, 1, 0]


def test_the_operator_keeps_pytorchs_rules(kernels):
    a, b, bias = integers(5, 32, grad=True), integers(48, 32).T.requires_grad_(), integers(48, grad=True)
    arguments = a, b, None, bias, None, None, None, 1.0, 0.0, None, kernels.handle
    torch.library.opcheck(torch.ops.tiletune.matmul.default, arguments)


def test_pytorch_needs_no_cupy_and_numpy_no_pytorch():
    script = """
import sys, numpy, tiletune
sys.modules["cupy"] = sys.modules["cuda"] = sys.modules["vulkan"] = None
kernels = tiletune.Kernels([])
kernels.matmul(numpy.ones((2, 2)), numpy.ones((2, 2)))
assert "torch" not in sys.modules
import torch
assert torch.compile(kernels.matmul, backend="eager", fullgraph=True)(torch.ones(2, 2), torch.ones(2, 2)).sum() == 8
assert kernels.misses == 2
"""
    subprocess.run([sys.executable, "-c", script], check=True)
