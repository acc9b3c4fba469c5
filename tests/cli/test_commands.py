import json
import signal
import socket
import subprocess
import sys

import pytest

from tests.services import TILETUNE, run, started

pytestmark = pytest.mark.usefixtures("no_gpu")
MAIN_JOB = "tune", "4096x4096x4096", "--dtype", "bf16", "--trans-b"


@pytest.mark.parametrize(
    ("options", "intrinsic", "architecture"), [((), "wgmma.", "sm_90a"), (("--target", "a100"), "mma.", "sm_80")]
)
def test_the_main_job(options, intrinsic, architecture):
    result = run(*MAIN_JOB, *options, "--json")
    assert result.returncode == 0, result.stderr
    job = json.loads(result.stdout)
    (kernel,) = job["results"]
    assert (job["state"], kernel["evidence"], kernel["time_us"]) == ("succeeded", "emulated", None)
    assert kernel["intrinsic"].startswith(intrinsic)
    assert kernel["build"]["architecture"] == architecture
    assert "3 of 3 trials" in result.stderr


def test_tuning_on_a_server_ends_with_the_winner(service):
    result = run("tune", "72X40X56", "--dtype", "Half", "--trials", "1", "--server", service.url)
    assert result.returncode == 0, result.stderr
    for text in "72x40x56 f16 on h100", "emulated", "not timed", "cuBLASLt", service.url:
        assert text in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["0x8x8"], "m: must be a whole number"),
        (["-8x8x8"], "m: must be a whole number"),
        (["8x8.5x8"], "n: must be a whole number"),
        (["8x8"], "not MxNxK"),
        (["8x8x8", "--dtype", "f17"], "dtype: unknown type"),
        (["8x8x8", "--dtype", "e4m3", "--target", "a100"], "It has: f16, bf16"),
        (["8x8x8", "--target", "h9000"], "target: unknown target"),
        (["8x8x8", "--intrinsic", "nope"], "intrinsic: unknown intrinsic"),
        (["8x8x8", "--budget", "-1"], "budget_s:"),
        (["8x8x8", "--transb"], "--transb"),
        (["999999x999999x999999"], "Use a smaller"),
    ],
)
def test_bad_input_exits_2_and_starts_nothing(home, arguments, message):
    result = run("tune", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert not home.exists()


def test_a_server_refusal_exits_2(service):
    result = run("tune", "8x8x8", "--target", "h9000", "--server", service.url)
    assert (result.returncode, "target: unknown target" in result.stderr) == (2, True)


def test_a_budget_ends_a_huge_search_and_keeps_its_best(service):
    options = "--dtype", "bf16", "--trials", "1000", "--budget", "2", "--priority", "-3"
    job = json.loads(run("tune", "8192x57344x8192", *options, "--server", service.url, "--json").stdout)
    assert (job["state"], job["priority"], len(job["results"])) == ("succeeded", -3, 1)
    assert job["tasks"][0]["trials"] < 100


def test_a_silent_server_and_a_taken_port_are_one_line_each():
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        port = taken.getsockname()[1]
        silent, clash = run("tune", "8x8x8", "--server", f"127.0.0.1:{port}"), run("serve", "--port", str(port))
    assert (silent.returncode, silent.stderr.count("\n"), "no answer from" in silent.stderr) == (1, 1, True)
    assert (clash.returncode, clash.stderr.count("\n"), "cannot listen" in clash.stderr) == (2, 1, True)


def test_a_missing_compiler_says_what_to_install():
    result = run("tune", "8x8x8", PATH="")
    assert (result.returncode, "Install g++" in result.stderr) == (1, True)


def test_ctrl_c_keeps_what_was_found():
    command = [*TILETUNE, *MAIN_JOB, "--trials", "500", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "of 500 trials" in line and " 0 of" not in line)
        process.send_signal(signal.SIGINT)
        job = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, job["state"], len(job["results"])) == (1, "cancelled", 1)


def test_two_tunes_share_a_new_home():
    with started("tune", "8x8x8", "--json") as first, started("tune", "9x9x9", "--json") as second:
        jobs = [json.loads(process.stdout.read()) for process in (first, second)]
    assert [job["results"][0]["problem"]["m"] for job in jobs] == [8, 9]


def test_intrinsics_are_listed_by_target():
    entries = json.loads(run("intrinsics", "--target", "a100", "--json").stdout)
    expected = {
        "name": "mma.m16n8k16.bf16",
        "m": 16,
        "n": 8,
        "k": 16,
        "dtype": "bf16",
        "acc_dtype": "f32",
        "family": "warp",
    }
    assert any(expected.items() <= entry.items() for entry in entries)
    assert not any(entry["family"] == "hopper" for entry in entries)
    assert "wgmma.m64nNk16.f16" in run("intrinsics").stdout


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import tiletune.cli", "pydantic numpy httpx rich"),
        ("from tiletune import Client, Kernels", "optuna celery fastapi sqlalchemy cupy cuda.bindings"),
    ],
)
def test_light_entry_points_stay_light(code, unwanted):
    loaded = subprocess.check_output(
        [sys.executable, "-P", "-c", f"{code}; import sys; print(*sys.modules)"], text=True
    )
    assert not set(loaded.split()) & set(unwanted.split())


@pytest.mark.parametrize("module", ["tiletune.workers.worker", "tiletune.client.bundle, tiletune.client.calling"])
def test_workers_and_deployments_start_without_the_slow_number_types(module):
    subprocess.run([sys.executable, "-c", f"import sys, {module}; assert 'ml_dtypes' not in sys.modules"], check=True)
