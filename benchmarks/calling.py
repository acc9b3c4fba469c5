"""The host's time for one eager call on a GPU, beside that of the library's own matmul. Prints Markdown.

Calls are made in bursts that fit the driver's queue, so the host never waits for the GPU. The figure is the median.
"""

import argparse
import copy
import importlib.util
import statistics
import time

import cases

import tiletune

BURST, BURSTS = 100, 41
PROBLEMS = [tiletune.Problem(m=m, n=size, k=size, dtype="f16", trans_b=True) for m, size in ((128, 512), (16, 4096))]


def host_us(call, synchronize, keep=False):
    """With `keep`, results stay alive through a burst, so that each call writes to another address."""
    times_us = []
    for _ in range(BURSTS):
        synchronize()
        results, started = [None] * BURST, time.perf_counter()
        for index in range(BURST):
            results[index * keep] = call()
        times_us.append((time.perf_counter() - started) / BURST * 1e6)
        del results
    return statistics.median(times_us)


def race(kernels, library, x, w, matmul, synchronize):
    b, out = w.T, kernels.matmul(x, w.T)
    yield (
        f"{library}, into `out`",
        *(host_us(lambda f=f: f(x, b, out=out), synchronize) for f in (kernels.matmul, matmul)),
    )
    yield (
        f"{library}, a new output address",
        *(host_us(lambda f=f: f(x, b), synchronize, keep=True) for f in (kernels.matmul, matmul)),
    )


def on_cupy(kernels, problem):
    import cupy

    x, w = (cupy.ones((rows, problem.k), "float16") for rows in (problem.m, problem.n))
    yield from race(kernels, "CuPy", x, w, cupy.matmul, cupy.cuda.Device().synchronize)


def on_torch(kernels, problem, device="cuda"):
    import torch

    import tiletune.torch

    if device == "cuda" and not torch.cuda.is_available():
        return
    synchronize = getattr(torch, device).synchronize
    with torch.device(device), torch.inference_mode():
        x, stock = torch.ones(problem.m, problem.k).half(), torch.nn.Linear(problem.k, problem.n, bias=False).half()
    with torch.inference_mode():
        yield from race(kernels, "PyTorch", x, stock.weight, torch.mm, synchronize)
        layers = tiletune.torch.patch(copy.deepcopy(stock), kernels), stock
        yield "PyTorch, a Linear layer", *(host_us(lambda f=f: f(x), synchronize, keep=True) for f in layers)


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    chosen = [cases.Case("calling", str(problem), problem) for problem in PROBLEMS]
    with cases.service(chosen, argparse.Namespace(pool=None, intrinsic=None)) as (client, target, job):
        results = client.tune(*PROBLEMS, trials=3, **job).results
        ours = client.download(kernel.model_copy(update={"vendor_time_us": None}) for kernel in results)
    kernels = tiletune.Kernels(ours.tuned, strict=True)
    print(f"Host microseconds for one call on {target.name}.\n")
    print("| problem | split-K | call | tiletune | the library's own |\n|---|---|---|---|---|")
    for record in kernels.records:
        for name, measure in ("torch", on_torch), ("cupy", on_cupy):
            for call, *times_us in measure(kernels, record.problem) if importlib.util.find_spec(name) else ():
                cells = record.problem, record.schedule.split_k, call, *(f"{each:.1f}" for each in times_us)
                print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
