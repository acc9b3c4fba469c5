"""The three pools, from the command line."""

import json
import subprocess

import pytest

from tests.services import eventually, run, running_service, started
from tests.tools import lavapipe_environment, program
from tiletune.client.api import Client
from tiletune.client.errors import NotFound
from tiletune.kernels.compilers import amdgpu
from tiletune.kernels.errors import MissingTool
from tiletune.runtime.vulkan import discovery

pytestmark = pytest.mark.usefixtures("no_gpu")
PROBLEM = {"m": 200, "n": 136, "k": 264, "dtype": "f16"}
AMD = {"mi300x": "gfx942", "gfx90a": "gfx90a", "gfx950": "gfx950", "gfx1100": "gfx1100", "gfx1201": "gfx1201"}


def test_an_amd_target_is_emulated():
    program("clang-22")
    result = run("tune", "200x136x264", "--dtype", "f16", "--target", "mi300x", "--trials", "1", "--json")
    assert result.returncode == 0, result.stderr
    (kernel,) = json.loads(result.stdout)["results"]
    assert (kernel["pool"], kernel["evidence"], kernel["time_us"]) == ("rocm", "emulated", None)


def test_vulkan_is_measured_on_lavapipe():
    result = run(
        "tune", "72x40x56", "--dtype", "f16", "--pool", "vulkan", "--trials", "3", "--json", **lavapipe_environment()
    )
    assert result.returncode == 0, result.stderr
    (kernel,) = json.loads(result.stdout)["results"]
    assert (kernel["target"], kernel["evidence"], kernel["vendor_time_us"]) == ("lavapipe", "measured", None)
    assert kernel["time_us"] > 0


def test_one_service_sends_each_job_to_its_pool(home, tmp_path):
    program("clang-22")
    with running_service(home) as service, Client(service.url) as client:
        with started("worker", "--server", service.url, "--pool", "vulkan", **lavapipe_environment()):
            eventually(
                lambda: {worker.pool for worker in client.workers() if worker.live} == {"cuda", "rocm", "vulkan"}
            )
            jobs = {name: client.submit(PROBLEM, target=name, trials=1) for name in ("lavapipe", "v100", *AMD)}
            kernels = {name: client.wait(job.id).results[0] for name, job in jobs.items()}
        binaries = {name: client.artifact(kernel.binary_sha256) for name, kernel in kernels.items()}
        with pytest.raises(NotFound, match="only an emulated kernel for mi300x"):
            client.best(PROBLEM, "mi300x")
    assert [kernel.pool for kernel in kernels.values()] == ["vulkan", "cuda", *["rocm"] * len(AMD)]
    assert kernels["v100"].build.compiler.startswith("nvrtc 12.")
    for name, architecture in AMD.items():
        assert amdgpu.metadata(binaries[name])["amdhsa.target"].endswith(architecture)
    (tmp_path / "spv").write_bytes(binaries["lavapipe"])
    subprocess.run([program("spirv-val"), "--target-env", "vulkan1.3", tmp_path / "spv"], check=True)


@pytest.mark.parametrize(
    ("arguments", "environment", "advice"),
    [
        (["tune", "8x8x8", "--pool", "vulkan"], {}, "Install"),
        (["worker", "--server", "127.0.0.1:1", "--pool", "vulkan"], {}, "Install"),
        (
            ["tune", "8x8x8", "--target", "mi300x"],
            {"PATH": "", "ROCM_PATH": "/none"},
            "apt-get install clang-22 lld-22",
        ),
    ],
)
def test_what_is_missing_takes_one_line(arguments, environment, advice):
    result = run(*arguments, **environment)
    assert (result.returncode, result.stderr.count("\n"), advice in result.stderr) == (1, 1, True), result.stderr


def test_a_pool_without_its_compiler_does_not_stop_the_others(home, tmp_path, capfd):
    for name in "g++", "as", "ld":
        (tmp_path / name).symlink_to(program(name))
    with running_service(home, PATH=str(tmp_path), ROCM_PATH="/none") as service, Client(service.url) as client:
        assert [worker.pool for worker in client.workers()] == ["cuda"]
    assert "clang-22" in capfd.readouterr().err


def test_a_device_without_cooperative_matrices_is_reported(lavapipe, monkeypatch):
    monkeypatch.setattr(discovery, "EXTENSION", "VK_KHR_not_here")
    with pytest.raises(MissingTool, match=r"llvmpipe.*cannot be used: it has no cooperative matrices"):
        discovery.describe(0)


def test_doctor_lists_what_each_pool_found():
    report = json.loads(run("doctor", "--json", **lavapipe_environment()).stdout)
    found = {pool: {finding["what"]: finding["ok"] for finding in findings} for pool, findings in report.items()}
    assert (found["cuda"]["device"], found["cuda"]["compiler"]) == (False, True)
    assert found["vulkan"] == {"device 0": True, "compiler": True}


def test_any_kernels_source_can_be_read():
    arguments = "source", "128x4096x4096", "--dtype", "s8", "--target", "a100", "--schedule", "tile_m=64,stages=3"
    assert "constexpr int TILE_M = 64;" in run(*arguments).stdout
    assert ".target sm_80" in run(*arguments, "--assembly").stdout
    assert run(*arguments[:-1], "tile_m=65").returncode == 2


def test_a_job_may_fix_factors_and_returns_its_own_winner(client):
    (kernel,) = client.tune(PROBLEM, schedule={"tile_m": 32, "stages": 2}, trials=1).results
    assert (kernel.schedule.tile_m, kernel.schedule.stages) == (32, 2)
    (again,) = client.tune(PROBLEM, schedule=kernel.schedule).results
    assert again.source_sha256 == kernel.source_sha256
    assert [check.data for check in kernel.checks][:3] == ["small integers", "random values", "cancelling sums"]
