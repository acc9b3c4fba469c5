"""The examples in the OpenAPI document. They are built from the wire models, so they cannot drift from them."""

from datetime import UTC, datetime
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

from tiletune.client.catalogue_wire import BinaryReport, Cause, Promotion, StoredKernel
from tiletune.client.wire import (
    Evidence,
    IntrinsicEntry,
    Job,
    JobSummary,
    Kernel,
    ListedTrial,
    Outcome,
    Page,
    Queue,
    State,
    TaskStatus,
    Worker,
)
from tiletune.kernels.binary import Build
from tiletune.kernels.intrinsics import intrinsic
from tiletune.kernels.problem import Problem
from tiletune.kernels.space import generate
from tiletune.kernels.support import legal_schedules
from tiletune.kernels.targets import find_target

_PROBLEM: dict[str, Any] = {"m": 4096, "n": 4096, "k": 4096, "dtype": "bf16", "trans_b": True}
_SHA256 = "0123456789abcdef" * 4
_REQUESTS: dict[tuple[str, str], dict[str, Any]] = {
    ("post", "/v1/jobs"): {
        "One Linear layer": {"problems": [_PROBLEM], "target": "h100"},
        "Two problems in a minute": {
            "problems": [_PROBLEM | {"m": 16, "bias": True}, _PROBLEM | {"dtype": "e4m3", "scale": "tensor"}],
            "target": "h100",
            "budget_s": 60,
        },
        "Every M up to 8192": {"problems": [_PROBLEM | {"m": "1..8192"}], "target": "h100"},
        "One intrinsic": {"problems": [_PROBLEM], "target": "a100", "intrinsic": "mma.m16n8k16.bf16", "trials": 2},
    },
    ("put", "/v1/kernels/{kernel_id}/withdrawal"): {"One kernel": {"reason": "It hangs on driver 580."}},
    ("post", "/v1/coverage"): {"A range": {"problems": [_PROBLEM | {"m": "1..8192"}], "allow_emulated": True}},
    ("post", "/v1/binaries/check"): {"One binary": {"binary_sha256": [_SHA256]}},
}
_LOOKUP = _PROBLEM | {"target": "h100", "allow_emulated": True}


def add_to(app: FastAPI) -> None:
    """Nothing is built until the document is first asked for."""
    plain = app.openapi

    def with_examples() -> dict[str, Any]:
        document = plain()
        paths = document["paths"]
        for (method, path), bodies in _REQUESTS.items():
            content = paths[path][method]["requestBody"]["content"]["application/json"]
            content["examples"] = {name: {"value": body} for name, body in bodies.items()}
        for (method, path), reply in _replies().items():
            success = next(iter(paths[path][method]["responses"].values()))
            success["content"]["application/json"]["example"] = reply.model_dump(mode="json")
        for path in "/v1/kernels/best", "/v1/kernels/history":
            for parameter in paths[path]["get"]["parameters"]:
                if parameter["name"] in _LOOKUP:
                    parameter["example"] = _LOOKUP[parameter["name"]]
        return document

    app.openapi = with_examples  # type: ignore[method-assign]


def _replies() -> dict[tuple[str, str], BaseModel]:
    """The kernel is an emulated one, so that no example has an invented time."""
    problem, target, now = Problem(**_PROBLEM), find_target("h100"), datetime(2027, 1, 1, tzinfo=UTC)
    factors = {"intrinsic": "wgmma.m64nNk16.bf16", "tile_m": 128, "tile_n": 256}
    schedule = legal_schedules(problem, target, factors=factors)[0]
    where: dict[str, Any] = {"pool": target.pool, "target": target.name}
    kernel = Kernel(
        **where,
        id=1,
        problem=problem,
        intrinsic=schedule.intrinsic,
        schedule=schedule,
        evidence=Evidence.EMULATED,
        estimate_us=200,
        plan=generate(problem, schedule).plan,
        build=Build(architecture="sm_90a", compiler="nvrtc 13.0", min_driver=13000, registers=168, spill_bytes=0),
        binary_sha256=_SHA256,
        source_sha256=_SHA256[::-1],
        created_at=now,
    )
    stored = StoredKernel(**dict(kernel), is_best=True, withdrawal=None)
    head: dict[str, Any] = {**where, "id": _SHA256[:32], "priority": 0, "created_at": now}

    def job(state: State) -> Job:
        done = state == State.SUCCEEDED
        task = TaskStatus(
            problem=problem,
            state=state,
            trials=3 * done,
            failed_trials=0,
            planned_trials=3 if done else None,
            best_time_us=None,
            kernel_id=kernel.id if done else None,
            message=None,
        )
        position, finished_at = (1, None) if state == State.QUEUED else (None, now)
        progress: dict[str, Any] = {"tasks": [task], "results": [kernel] * done, "finished_at": finished_at}
        return Job(**head, **progress, state=state, queue_position=position, waiting=None)

    listed = {
        "/v1/jobs": JobSummary(
            **head,
            state=State.SUCCEEDED,
            submitted_by=None,
            first_problem=problem,
            problems=1,
            tasks={state: int(state == State.SUCCEEDED) for state in State},
            trials=3,
            finished_at=now,
        ),
        "/v1/jobs/{job_id}/trials": ListedTrial(
            number=0, schedule=schedule, outcome=Outcome.PASSED, estimate_us=kernel.estimate_us, problem_index=0
        ),
        "/v1/kernels": kernel,
        "/v1/kernels/history": Promotion(**where, kernel=stored, cause=Cause.FIRST, promoted_at=now),
        "/v1/queues": Queue(**where, queued=2, running=1, workers=1, emulated=False),
        "/v1/intrinsics": IntrinsicEntry.of(intrinsic(schedule.intrinsic)),
        "/v1/workers": Worker(
            id=_SHA256[:32],
            host="gpu-1",
            pool=target.pool,
            device=target,
            compiler=kernel.build.compiler,
            version="0.2.0",
            live=True,
            busy=False,
        ),
    }
    return {
        **{("get", path): Page[Any](items=[item], next=None) for path, item in listed.items()},
        ("post", "/v1/jobs"): job(State.QUEUED),
        ("get", "/v1/jobs/{job_id}"): job(State.SUCCEEDED),
        ("delete", "/v1/jobs/{job_id}"): job(State.CANCELLED),
        ("get", "/v1/kernels/best"): kernel,
        ("get", "/v1/kernels/{kernel_id}"): stored,
        ("post", "/v1/binaries/check"): BinaryReport(withdrawn=[], unknown=[_SHA256]),
    }
