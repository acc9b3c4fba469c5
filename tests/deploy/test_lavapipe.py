"""The whole chain on a real Vulkan driver."""

import json

import numpy as np

import tiletune
from tests.services import run
from tests.tools import lavapipe_environment
from tiletune.client.bundle import Bundle
from tiletune.client.rechecking import recheck

PROBLEM = "24x32", "--m", "7..24", "--trans-b", "--pool", "vulkan"


def test_a_range_is_tuned_locked_fetched_checked_and_called(lavapipe, tmp_path, monkeypatch):
    def command(*words):
        result = run(*words, **lavapipe_environment(), VK_INSTANCE_LAYERS="")
        assert result.returncode == 0, result.stderr
        return result.stdout

    monkeypatch.chdir(tmp_path)
    job = json.loads(command("tune", *PROBLEM, "--trials", "1", "--schedule", "tile_n=8,tile_k=16", "--json"))
    (table,) = job["tables"]
    assert (table["evidence"], {point["tuned"] for point in table["points"]}) == ("measured", {True, False})
    assert all(point["time_us"] > 0 for point in table["points"])
    command("lock", *PROBLEM)
    command("fetch", "--out", "bundle")
    report = json.loads(command("check", "bundle", "--json"))
    assert (report["device"], len(report["kernels"])) == ("lavapipe", len(job["results"]))
    assert all(kernel["time_us"] > 0 for kernel in report["kernels"])

    kernels, rng = tiletune.load("bundle", strict=True), np.random.default_rng(0)
    w = rng.integers(-3, 4, (24, 32)).astype(np.float16)
    for m in range(7, 25):
        x = rng.integers(-3, 4, (m, 32)).astype(np.float16)
        assert np.array_equal(kernels.matmul(x, w.T), x @ w.T)

    # A kernel that leaves out a block has the right hashes, and only running it shows the fault.
    bundle = Bundle.read("bundle")
    kernel = bundle.manifest.kernels[0]
    short = kernel.model_copy(update={"plan": kernel.plan.model_copy(update={"blocks": "work - 1"})})
    (result,) = recheck(
        Bundle(bundle.manifest.model_copy(update={"kernels": [short]}), bundle.contents), bundle.device()
    )
    assert (result.time_us, "small integers" in result.fault) == (None, True)
