"""The public API of a real `tiletune serve`."""

import hashlib
import json

import httpx
import pytest

from tests.services import eventually, running_service
from tiletune.client.errors import NotFound

SQUARE = {"m": 4096, "n": 4096, "k": 4096, "dtype": "bf16", "trans_b": True}
SMALL = {"m": 72, "n": 40, "k": 56, "dtype": "f16"}


@pytest.fixture
def http(service):
    with httpx.Client(base_url=service.url, timeout=60) as http:
        yield http


def test_the_main_job_is_fetched_by_hash_and_survives_a_restart(home, no_gpu):
    query = SQUARE | {"target": "h100", "allow_emulated": True}
    with running_service(home) as service:
        accepted = httpx.post(f"{service.url}/v1/jobs", json={"problems": [SQUARE], "target": "h100"})
        assert accepted.status_code == 202
        job_url = service.url + accepted.headers["location"]
        job = eventually(lambda: (job := httpx.get(job_url).json())["finished_at"] and job)
    (kernel,) = job["results"]
    assert (job["state"], kernel["evidence"], kernel["time_us"], kernel["vendor_time_us"]) == (
        "succeeded",
        "emulated",
        None,
        None,
    )
    assert kernel["intrinsic"].startswith("wgmma")

    with running_service(home, "--no-workers") as service, httpx.Client(base_url=service.url) as http:
        assert http.get(f"/v1/jobs/{job['id']}").json() == job
        assert http.get("/v1/kernels/best", params=query).json() == kernel
        binary, source = (
            http.get(f"/v1/artifacts/{kernel[name]}").content for name in ("binary_sha256", "source_sha256")
        )
    assert hashlib.sha256(binary).hexdigest() == kernel["binary_sha256"]
    assert binary.startswith(b"\x7fELF")
    assert b"sm_90a" in binary
    assert b"wgmma.mma_async" in source


@pytest.mark.parametrize(
    ("problem", "options", "field", "advice"),
    [
        ({"m": 0}, {}, "m", "from 1 to 16777216"),
        ({"n": -4}, {}, "n", "from 1 to 16777216"),
        ({"k": 1.5}, {}, "k", "whole number"),
        ({"batch": 10**30}, {}, "batch", "from 1 to 16777216"),
        ({"dtype": "f17"}, {}, "dtype", "The types are: f16, bf16"),
        ({"transb": True}, {}, 1, "unknown field 'transb'. The fields are: m, n, k"),
        ({}, {"taget": "h100"}, "body", "unknown field 'taget'. The fields are: problems, target"),
        ({}, {"target": "h9000"}, "target", "h9000"),
        ({}, {"pool": "metal"}, "pool", "cuda"),
        ({}, {"intrinsic": "mma.nope"}, "intrinsic", "mma.nope"),
        ({}, {"priority": 101}, "priority", "less than or equal to 100"),
        ({}, {"budget_s": 1e6}, "budget_s", "less than or equal to 86400"),
        ({}, {"trials": 0}, "trials", "greater than or equal to 1"),
        ({}, {"budget_s": float("nan")}, "budget_s", "finite"),
        ({}, {"problems": []}, "problems", "at least 1"),
        ({}, {"problems": [SMALL] * 1001}, "problems", "at most 1000"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_input_names_the_field_and_queues_nothing(http, problem, options, field, advice):
    jobs_before = [job["id"] for job in http.get("/v1/jobs").json()["items"]]
    body = json.dumps({"problems": [SMALL, SMALL | problem]} | options)
    reply = http.post("/v1/jobs", content=body, headers={"Content-Type": "application/json"})
    assert reply.status_code == 422
    (error,) = reply.json()["detail"]
    assert error["loc"][-1] == field
    assert advice in error["msg"]
    assert [job["id"] for job in http.get("/v1/jobs").json()["items"]] == jobs_before


def test_an_emulated_kernel_is_served_only_on_request(client, http):
    problem = SMALL | {"m": 73}
    assert "not tuned for a100" in http.get("/v1/kernels/best", params=problem | {"target": "a100"}).json()["detail"]
    (kernel,) = client.tune(problem, target="a100", trials=1).results
    assert kernel.intrinsic == "mma.m16n8k16.f16"
    with pytest.raises(NotFound, match="allow_emulated=true"):
        client.best(problem, "a100")
    with pytest.raises(NotFound, match="It is tuned for: a100"):
        client.best(problem, "h100", allow_emulated=True)
    assert client.best(problem | {"dtype": "torch.float16"}, "sm_80", allow_emulated=True) == kernel
    assert kernel in client.kernels()

    query = problem | {"target": "a100", "allow_emulated": True}
    tag = http.get("/v1/kernels/best", params=query).headers["etag"]
    assert http.get("/v1/kernels/best", params=query, headers={"If-None-Match": tag}).status_code == 304
    assert http.get("/v1/kernels/best", params=query | {"transb": True}).status_code == 422
    assert "73x40x56 f16" in http.get("/").text


def test_a_pinned_job_returns_its_own_winner(client):
    (best,) = client.tune(SQUARE, trials=1).results
    (pinned,) = client.tune(SQUARE, trials=1, intrinsic="MMA.m16n8k16.BF16").results
    assert pinned.intrinsic == "mma.m16n8k16.bf16"
    assert client.best(SQUARE, allow_emulated=True) == best != pinned


def test_progress_streams_and_trials_page(client, http):
    job = client.submit(SMALL, SMALL | {"k": 57}, trials=3)
    seen = list(client.watch(job.id))
    counts = [sum(task.trials for task in job.tasks) for job in seen]
    assert counts == sorted(counts)
    assert counts[0] < counts[-1] == 6
    assert [kernel.problem.k for kernel in seen[-1].results] == [56, 57]

    first = http.get(f"/v1/jobs/{job.id}/trials", params={"limit": 4}).json()
    second = http.get(f"/v1/jobs/{job.id}/trials", params={"limit": 4, "after": first["next"]}).json()
    listed = [(trial["problem_index"], trial["number"]) for trial in first["items"] + second["items"]]
    assert (listed, second["next"]) == ([(index, number) for index in range(2) for number in range(3)], None)


def test_cancelling_keeps_what_was_found(client):
    job = client.submit(SQUARE | {"m": 4000}, SMALL, trials=500)
    eventually(lambda: client.job(job.id).tasks[0].trials)
    assert client.cancel(job.id).state == "cancelled"
    job = client.wait(job.id)
    assert [kernel.problem.m for kernel in job.results] == [4000]
    assert job.tasks[0].trials < 500
    assert job.tasks[1].trials == 0


@pytest.mark.parametrize(
    "path", ["jobs/none", "jobs/none/trials", "jobs/none/events", "kernels/999999", "artifacts/" + "0" * 64]
)
def test_what_is_missing_is_a_404(http, path):
    assert http.get(f"/v1/{path}").status_code == 404


def test_the_small_routes_answer(http):
    assert http.get("/healthz").json() == {"status": "ok"}
    assert "/v1/kernels/best" in http.get("/openapi.json").json()["paths"]
    assert {entry["family"] for entry in http.get("/v1/intrinsics?target=a100").json()["items"]} == {"warp"}
