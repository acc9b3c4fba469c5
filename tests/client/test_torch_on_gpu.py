"""PyTorch on a GPU: streams, graphs, torch.compile and patched models."""

import copy

import pytest

import tiletune
from tests.client.tuned import tuned
from tiletune.kernels.problem import Problem

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch for a GPU")]
LAYER = Problem(m=256, n=2880, k=4096, dtype="bf16", trans_b=True, bias=True)


def sparse_integers(*shape):
    """Every sum of their products is exact in bf16."""
    return (torch.randint(-1, 2, shape, device="cuda") * (torch.rand(shape, device="cuda") < 0.3)).bfloat16()


def exact(layer, x):
    return torch.nn.functional.linear(x.double(), layer.weight.double(), layer.bias.double()).bfloat16()


@pytest.fixture
def layer():
    torch.manual_seed(0)
    torch.compiler.reset()
    layer = torch.nn.Linear(LAYER.k, LAYER.n, device="cuda", dtype=torch.bfloat16)
    layer.load_state_dict({name: sparse_integers(*value.shape) for name, value in layer.state_dict().items()})
    return layer


@pytest.fixture
def kernels(gpu):
    small = tuned(LAYER, target=gpu.target, serves="1..256", split_k=4)
    return tiletune.Kernels([small, tuned(LAYER.resized(m=2048), target=gpu.target, serves="257..8192", split_k=1)])


@torch.no_grad()
def test_a_call_waits_for_the_callers_stream(kernels, layer):
    x, side = sparse_integers(256, LAYER.k), torch.cuda.Stream()
    late = torch.zeros_like(x)
    kernels.matmul(late, layer.weight.T, bias=layer.bias)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(100_000_000)
        y = kernels.matmul(late.copy_(x), layer.weight.T, bias=layer.bias)
    torch.cuda.synchronize()
    assert torch.equal(y, exact(layer, x))
    assert (kernels.hits, kernels.misses) == (2, 0)


@pytest.mark.parametrize("m", [256, 2048])
@torch.no_grad()
def test_a_kernel_first_used_inside_a_capture_replays(kernels, layer, m):
    x, graph = sparse_integers(m, LAYER.k), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # on a side stream, and in the mode that forbids the most
        y = kernels.matmul(x, layer.weight.T, bias=layer.bias)
    for _ in range(100):
        x.copy_(sparse_integers(m, LAYER.k))
        graph.replay()
        assert torch.equal(y, exact(layer, x))
    assert (kernels.hits, kernels.misses) == (1, 0)


@torch.no_grad()
def test_odd_tensors_are_misses(kernels, layer):
    offset = sparse_integers(128 * LAYER.k + 1)[1:].view(128, LAYER.k)
    for x in offset, offset[:0], sparse_integers(8, 2 * LAYER.k)[:, ::2]:
        assert torch.equal(kernels.matmul(x, layer.weight.T, bias=layer.bias), exact(layer, x))
    assert (kernels.hits, kernels.misses) == (0, 3)


def test_a_patched_layer_keeps_its_gradients(kernels, layer):
    x, gradient = sparse_integers(2, 64, LAYER.k).requires_grad_(), sparse_integers(2, 64, LAYER.n)
    models = tiletune.torch.patch(copy.deepcopy(layer), kernels), layer
    ours, stock = (torch.autograd.grad(model(x), [x, *model.parameters()], gradient) for model in models)
    torch.testing.assert_close(ours, stock, rtol=0, atol=0)
    assert (kernels.hits, kernels.misses) == (1, 0)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@torch.no_grad()
def test_one_compiled_graph_picks_a_kernel_for_each_m(kernels, layer, mode):
    compiled = torch.compile(tiletune.torch.patch(layer, kernels), mode=mode, dynamic=True, fullgraph=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for m in (8, 2048) * 3:  # warm-up, capture and replay
            x = sparse_integers(m, LAYER.k)
            assert torch.equal(compiled(x), exact(layer, x))
    assert all(kernels.hits_by_kernel)
    assert kernels.misses == 0
