"""Tokens, limits and the routes of operations, on two API processes that share a PostgreSQL database."""

import asyncio
import json
import subprocess
import sys
from types import SimpleNamespace

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.service.records import PROBLEM
from tests.service.storing import store
from tests.services import eventually, run, running_service
from tiletune.client.api import Client
from tiletune.client.errors import Busy, Conflict, Denied, NotFound
from tiletune.client.settings import Settings
from tiletune.client.wire import Role
from tiletune.client.worker_wire import VERSION_HEADER, Rival
from tiletune.service import tokens
from tiletune.service.database import Database
from tiletune.service.worker_routes import VERSION

JOB = {"problems": [PROBLEM.model_dump(mode="json")], "target": "h100"}


@pytest.fixture(scope="module")
def pair(tmp_path_factory, postgres):
    """`local` is as on a laptop; `closed` needs a token for everything."""
    url = postgres.new_database()
    database = Database(url)
    with database.writing() as connection:
        secrets = {role: tokens.create(connection, role, role)[1] for role in Role}
    shared = {"TILETUNE_DATABASE": url, "TILETUNE_MAX_QUEUED": "500"}
    with (
        running_service(tmp_path_factory.mktemp("local"), "--no-workers", **shared) as local,
        # A created token in the service's own environment must not become an admin's.
        running_service(
            tmp_path_factory.mktemp("closed"),
            "--no-workers",
            "--require-token",
            TILETUNE_TOKEN=secrets["read"],
            **shared,
        ) as closed,
        httpx.Client(timeout=60, headers={VERSION_HEADER: VERSION}) as http,
    ):
        yield SimpleNamespace(local=local, closed=closed, url=url, database=database, secrets=secrets, http=http)


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def needed_role(method, path):
    if path.endswith("/withdrawal"):
        return Role.ADMIN
    if path.startswith(("/v1/tasks/", "/v1/workers/")):
        return Role.WORKER
    return Role.SUBMIT if path.startswith("/v1/jobs") and method != "get" else Role.READ


def test_every_route_takes_exactly_the_roles_that_it_should(pair):
    paths = pair.http.get(f"{pair.local.url}/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods if path != "/healthz"]
    assert len(routes) > 20
    allowed = {"read": set(Role), "submit": {"submit", "admin"}, "worker": {"worker", "admin"}, "admin": {"admin"}}
    for method, path in [*routes, ("get", "/"), ("get", "/docs"), ("get", "/openapi.json")]:
        role, concrete = needed_role(method, path), path.replace("{", "").replace("}", "")

        def status(service, headers, method=method, concrete=concrete):
            pair.http.cookies.clear()
            return pair.http.request(method, service.url + concrete, headers=headers).status_code

        assert status(pair.closed, {}) == status(pair.closed, bearer("guess")) == 401, path
        for held, secret in pair.secrets.items():
            refusal = status(pair.closed, bearer(secret))
            assert refusal not in (401, 403) if held in allowed[role] else refusal == 403, (method, path, held)
        needs_one = role in ("worker", "admin") or (method, path) == ("post", "/v1/session")
        assert (status(pair.local, {}) == 401) == needs_one, path
    assert pair.http.get(f"{pair.closed.url}/healthz").status_code == 200


def test_off_loopback_a_token_is_needed_without_asking(home):
    with running_service(home, "--no-workers", "--host", "0.0.0.0") as service:
        statuses = [httpx.get(service.url + path).status_code for path in ("/healthz", "/", "/v1/kernels", "/docs")]
        assert statuses == [200, 401, 401, 401]
        assert list(Client(service.url, service.token).kernels()) == []
    assert (home / "token").stat().st_mode & 0o077 == 0


def test_the_home_token_and_the_database_password_stay_where_they_are(monkeypatch):
    monkeypatch.setenv("TILETUNE_DATABASE", "postgresql://user:secret@127.0.0.1/name")
    settings = Settings()
    own = settings.home_token()
    assert (settings.token_for("localhost:8000"), settings.token_for("http://gpu.example:8000")) == (own, None)
    assert "secret" not in repr(settings)
    assert "TILETUNE_DATABASE" not in settings.environment()


def test_a_token_works_at_once_is_stored_as_a_hash_and_can_be_revoked(pair):
    secret = run("token", "create", "ci", "--role", "submit", "--database", pair.url).stdout.strip()
    with Client(pair.closed.url, secret) as client:
        client.cancel(client.submit(PROBLEM).id)
        assert next(client.jobs()).submitted_by == "ci"
        with pair.database.reading() as connection:
            assert secret not in str(connection.exec_driver_sql("SELECT * FROM tokens").all())
        assert run("token", "revoke", "ci", TILETUNE_DATABASE=pair.url).returncode == 0
        eventually(lambda: pair.http.get(f"{pair.closed.url}/v1/jobs", headers=bearer(secret)).status_code == 401)
        with pytest.raises(Denied, match="revoked"):
            client.queues()
    listed = json.loads(run("token", "list", "--json", "--database", pair.url).stdout)
    assert [token["name"] for token in listed if token["revoked_at"]] == ["ci"]


def test_a_browser_keeps_its_token_in_a_cookie(pair):
    with httpx.Client(base_url=pair.closed.url) as browser:
        cookie = browser.post("/v1/session", headers=bearer(pair.secrets["read"])).headers["set-cookie"].lower()
        assert "httponly" in cookie
        assert "samesite=strict" in cookie
        assert (browser.get("/").status_code, browser.post("/v1/jobs", json=JOB).status_code) == (200, 403)
        browser.delete("/v1/session")
        assert browser.get("/").status_code == 401


def test_other_sites_are_refused(pair):
    def status(service, **headers):
        return pair.http.get(f"{service.url}/v1/jobs", headers=headers | bearer(pair.secrets["read"])).status_code

    assert (status(pair.local, Host="rebound.example"), status(pair.closed, Host="tiletune.example")) == (400, 200)
    for service in pair.local, pair.closed:
        origins = service.url, "http://other.example", "http://127.0.0.1:1", "null"
        assert [status(service, Origin=origin) for origin in origins] == [200, 403, 403, 403]
    as_a_form = {"content": json.dumps(JOB), "headers": {"Content-Type": "text/plain"}}
    assert pair.http.post(f"{pair.local.url}/v1/jobs", **as_a_form).status_code == 422


def test_limits_answer_413_422_and_429(pair):
    url = pair.local.url
    assert pair.http.post(f"{url}/v1/jobs", json={"target": "x" * (9 << 20)}).status_code == 413
    for path in "kernels?limit=1001", "jobs?limit=0", "kernels?sort=nope", "jobs/a%00b", "kernels?target=a%00b":
        assert pair.http.get(f"{url}/v1/{path}").status_code == 422, path
    with Client(url) as client:
        job = client.submit(*[PROBLEM] * 400, target="l4")
        with pytest.raises(Busy, match="limit of 500"):
            client.submit(*[PROBLEM] * 101)
        assert client.queue_position(client.submit(PROBLEM, target="l4").id) == 401
        assert [queue.queued for queue in client.queues() if queue.target == "l4"] == [401]
        client.cancel(job.id)


def test_an_idempotency_key_gives_one_job_across_processes(pair):
    with Client(pair.local.url) as one, Client(pair.closed.url, pair.secrets["submit"]) as other:
        job = one.submit(PROBLEM, idempotency_key="build-7")
        assert other.submit(PROBLEM, idempotency_key="build-7").id == job.id == next(one.jobs()).id
        with pytest.raises(Conflict, match=job.id):
            one.submit(PROBLEM, trials=2, idempotency_key="build-7")


def test_a_worker_of_another_release_is_refused_before_its_body_is_read(pair):
    headers = bearer(pair.secrets["worker"]) | {VERSION_HEADER: "99.0.0"}
    reply = pair.http.put(f"{pair.closed.url}/v1/workers/new", json={"added": "later"}, headers=headers)
    assert reply.status_code == 409
    assert f"tiletune 99.0.0, but the service is {VERSION}" in reply.json()["detail"]


def test_a_new_best_and_a_withdrawal_reach_every_process(pair):
    problem = PROBLEM.resized(m=77)
    with Client(pair.local.url) as one, Client(pair.closed.url, pair.secrets["admin"]) as other:
        with pytest.raises(NotFound):
            one.best(problem, "h100")
        with pair.database.writing() as connection:
            old = store(connection, problem, time_us=2, binary=b"old")
        assert one.best(problem, "h100").id == other.best(problem, "h100").id == old
        with pair.database.writing() as connection:
            new = store(connection, problem, time_us=1, binary=b"new", rival=Rival(kernel_id=old, beaten=True))
        eventually(lambda: one.best(problem, "h100").id == other.best(problem, "h100").id == new)

        command = "withdraw", str(new), "--reason", "hangs", "--server", pair.local.url
        assert run(*command, TILETUNE_HOME=str(pair.local.home)).returncode == 0
        assert one.best(problem, "h100").id == old
        eventually(lambda: other.best(problem, "h100").id == old)
        (gone,) = one.check_binaries([one.kernel(new).binary_sha256]).withdrawn
        assert (gone.kernel_id, gone.reason, gone.withdrawn_by) == (new, "hangs", "home")
        assert [change.kernel.id for change in one.history(problem, "h100")] == [old, new, old]
        assert other.reinstate(new).is_best
        assert [kernel.id for kernel in one.kernels(m=77, sort="tflops")] == [new]


def test_many_connections_do_not_starve_the_handlers(pair):
    async def ask(path):
        reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(pair.local.url).port)
        writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n".encode())
        reply = await reader.read()
        writer.close()
        return int(reply.split()[1])

    async def crowd():
        paths = [path for m in range(1, 251) for path in ("/v1/queues", f"/v1/kernels/best?m={m}&n=1&k=1&dtype=f16")]
        return await asyncio.gather(*map(ask, paths))

    assert asyncio.run(crowd()) == [200, 404] * 250


def test_metrics_count_requests_by_route_and_queued_problems(pair):
    with Client(pair.local.url) as client:
        client.job(client.submit(PROBLEM, PROBLEM, target="a100").id)
    families = text_string_to_metric_families(pair.http.get(f"{pair.local.url}/metrics").text)
    samples = {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}
    assert samples["tiletune_tasks", "a100", "cuda", "queued"] == 2
    assert samples["tiletune_request_seconds_count", "/v1/jobs/{job_id}", "200", "GET"] >= 1
    assert samples["tiletune_database_up",] == 1


def test_schemathesis_finds_no_server_error(pair, tmp_path):
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{pair.local.url}/openapi.json"]
    command += ["--checks=not_a_server_error", "--phases=coverage,fuzzing", "--max-examples=15", "--seed=1"]
    command += ["--suppress-health-check=all", "--generation-database=none", "--request-timeout=60"]
    command += ["--exclude-path-regex=/events$"]  # a queued job's stream has no end
    command += ["-H", f"Authorization: Bearer {pair.secrets['admin']}", "-H", f"{VERSION_HEADER}: {VERSION}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=280)
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-2000:]
    assert "generated" in result.stdout
