"""One Llama-style block under CUDA graphs: patched against stock PyTorch. Prints Markdown.

The sizes are those of Llama 3 8B, in bf16, with random weights. The M tokens attend to each other, with no cache. The
two graphs take turns, and the figure is the median. Both outputs are compared with the same block in f32, and the run
fails if ours is much further from it than stock PyTorch's.
"""

import argparse
import copy
import statistics

import cases
import torch
from torch import nn
from torch.nn import functional

import tiletune
import tiletune.torch

ROUNDS, REPLAYS = 25, 8
MAX_ERROR_RATIO = 1.5


class Block(nn.Module):
    def __init__(self, width=4096, inner=14336, head=128, kv_heads=8):
        super().__init__()
        self.head = head
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.q, self.k, self.v, self.o, self.gate, self.up = (
            nn.Linear(width, n, bias=False) for n in (width, head * kv_heads, head * kv_heads, width, inner, inner)
        )
        self.down = nn.Linear(inner, width, bias=False)

    def rotated(self, x):
        frequencies = 500_000 ** (torch.arange(0, self.head, 2, device=x.device) / -self.head)
        angles = torch.arange(x.shape[-2], device=x.device)[:, None] * frequencies
        (low, high), cos, sin = x.chunk(2, -1), angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

    def forward(self, x):
        normed = self.attention_norm(x)
        q, k, v = (layer(normed).unflatten(-1, (-1, self.head)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        mixed = functional.scaled_dot_product_attention(
            self.rotated(q), self.rotated(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.o(mixed.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


def tune(block, arguments):
    weights = {tuple(layer.weight.shape) for layer in block.modules() if isinstance(layer, nn.Linear)}
    problems = [tiletune.Problem(m=m, n=n, k=k, dtype="bf16", trans_b=True) for n, k in weights for m in arguments.m]
    chosen = [cases.Case("llama", str(problem), problem) for problem in problems]
    with cases.service(chosen, argparse.Namespace(pool=None, intrinsic=None)) as (client, _, job):
        results = client.tune(*problems, budget_s=arguments.budget, **job).results
        return tiletune.Kernels(client.download(results).tuned, strict=True)


def captured(block, x):
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # the vendor's libraries set themselves up at their first call
        block(x)
    with torch.cuda.graph(graph, stream=side):
        y = block(x)
    return graph, y


def race_us(graphs):
    times_us = [[] for _ in graphs]
    for _ in range(ROUNDS):
        for graph, samples in zip(graphs, times_us, strict=True):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            graph.replay()
            start.record()
            for _ in range(REPLAYS):
                graph.replay()
            end.record()
            end.synchronize()
            samples.append(1000 * start.elapsed_time(end) / REPLAYS)
    return map(statistics.median, times_us)


def error(y, x, exact):
    """As a share of what the block adds to its input."""
    return float((y.float() - exact).norm() / (exact - x.float()).norm())


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", help="by default the block's matmuls are tuned first")
    parser.add_argument("--budget", type=float, default=240, help="seconds of tuning")
    parser.add_argument("--m", type=int, nargs="+", default=[1, 16, 256, 4096])
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU, and a PyTorch that was built for it")
    torch.manual_seed(0)
    stock = Block().bfloat16()
    kernels = tiletune.load(arguments.bundle, strict=True) if arguments.bundle else tune(stock, arguments)
    patched, wide = tiletune.torch.patch(copy.deepcopy(stock.cuda()), kernels), copy.deepcopy(stock).float()
    routed = sum(record.vendor_wins for record in kernels.records)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}.", end=" ")
    print(f"{routed} of {len(kernels.records)} tuned problems go to the vendor's library.\n")
    print("| M | stock us | patched us | speed-up | stock error | patched error |\n|---|---|---|---|---|---|")
    agree = True
    for m in arguments.m:
        x = torch.randn(1, m, stock.q.in_features, device="cuda").bfloat16()
        graphs, outputs = zip(*(captured(block, x) for block in (stock, patched)), strict=True)
        (stock_us, our_us), exact = race_us(graphs), wide(x.float())
        stock_error, our_error = (error(y, x, exact) for y in outputs)
        agree &= our_error <= MAX_ERROR_RATIO * stock_error
        print(
            f"| {m} | {stock_us:.1f} | {our_us:.1f} | {stock_us / our_us:.2f} | {stock_error:.2e} | {our_error:.2e} |"
        )
    if not agree:
        raise SystemExit("the patched block's outputs do not agree with stock PyTorch's")


if __name__ == "__main__":
    main()
