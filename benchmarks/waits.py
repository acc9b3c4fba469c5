"""What a user waits for with no GPU: starting up, listing schedules, and an emulated tune through each interface."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from tiletune import Client, Problem
from tiletune.kernels.support import legal_schedules
from tiletune.kernels.targets import find_target

TILETUNE = [sys.executable, "-P", "-m", "tiletune"]
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": "", "VK_DRIVER_FILES": os.devnull}
PROBLEMS = {
    "small": {"m": 200, "n": 136, "k": 264, "dtype": "f16"},
    "large": {"m": 4096, "n": 4096, "k": 4096, "dtype": "bf16", "trans_b": True},
    "unaligned": {"m": 4095, "n": 4097, "k": 4093, "dtype": "bf16", "trans_b": True},
}


def seconds(action, *arguments, repeats=1):
    samples = []
    for _ in range(repeats):
        started = time.perf_counter()
        action(*arguments)
        samples.append(time.perf_counter() - started)
    return statistics.median(samples)


def run(*command):
    subprocess.run(command, check=True, capture_output=True)


def command_line(problem, target="h100"):
    shape, flags = "{m}x{n}x{k}".format(**problem), ["--trans-b"] * problem.get("trans_b", False)
    run(*TILETUNE, "tune", shape, "--dtype", problem["dtype"], "--target", target, *flags)


def over_http(url, problem):
    job = httpx.post(f"{url}/v1/jobs", json={"problems": [problem]}).json()
    last = httpx.get(f"{url}/v1/jobs/{job['id']}/events", timeout=120).text.strip().splitlines()[-1]
    assert json.loads(last.removeprefix("data:"))["state"] == "succeeded"


def row(name, values, unit="s"):
    print(
        f"| {name} |",
        *(f"{value * 1000:.0f} ms |" if unit == "ms" else f"{value:.1f} s |" for value in values),
        flush=True,
    )


def main(scratch):
    os.environ.update(NO_GPU)
    for name, command in {
        "`import tiletune`": [sys.executable, "-P", "-c", "import tiletune"],
        "`tiletune --help`": [*TILETUNE, "--help"],
    }.items():
        print(f"{name}: {seconds(run, *command, repeats=9) * 1000:.0f} ms, with Python's own start\n")
    print("| |", *(f"{Problem(**problem)} |" for problem in PROBLEMS.values()))
    print("|---|" + "--:|" * len(PROBLEMS))
    h100 = find_target("h100")
    row(
        "listing the legal table",
        (seconds(legal_schedules, Problem(**p), h100, repeats=9) for p in PROBLEMS.values()),
        "ms",
    )

    def in_home(name, action, *arguments):
        os.environ["TILETUNE_HOME"] = str(Path(scratch, name))
        return seconds(action, *arguments)

    row("`tiletune tune`, empty cache", [in_home(name, command_line, p) for name, p in PROBLEMS.items()])
    row("the same again, stored", [in_home(name, command_line, p) for name, p in PROBLEMS.items()])
    row("for mi300x, emulator built", [in_home(name, command_line, p, "mi300x") for name, p in PROBLEMS.items()])
    with subprocess.Popen(
        [*TILETUNE, "serve", "--port", "0"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            url = server.stdout.readline().split()[-1]
            with Client(url) as client:
                client.tune({"m": 8, "n": 8, "k": 8, "dtype": "f16"})
                row(
                    "HTTP, running service, new N",
                    [seconds(over_http, url, p | {"n": p["n"] + 1024}) for p in PROBLEMS.values()],
                )
                row(
                    "Python, running service, new K",
                    [seconds(client.tune, p | {"k": p["k"] + 1024}) for p in PROBLEMS.values()],
                )
                row(
                    "the same again, stored",
                    [seconds(client.tune, p | {"k": p["k"] + 1024}) for p in PROBLEMS.values()],
                    "ms",
                )
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
