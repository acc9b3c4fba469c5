"""Locking and fetching from a real `tiletune serve`."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest

import tiletune
from tests.services import running_service
from tiletune.client.lock import Lock

SHAPE = {"n": 136, "k": 64, "dtype": "bf16", "trans_b": True}
PROBLEM = "136x64", "--dtype", "bf16", "--trans-b", "--target", "h100"
LOCK = "lock", *PROBLEM, "--m", "1..200", "--allow-emulated"


@pytest.fixture(scope="module")
def server(shipped, tmp_path_factory):
    home = shutil.copytree(shipped / "home", tmp_path_factory.mktemp("served") / "home")
    with running_service(home, "--no-workers") as running:
        yield running


@pytest.fixture
def locked(server, command):
    assert command(*LOCK, "--server", server.url)[0] == 0
    return Path("tiletune.lock")


def test_a_range_is_served_over_http(server):
    with httpx.Client(base_url=server.url) as http:
        job = http.post("/v1/jobs", json={"problems": [SHAPE | {"m": "1..200", "count": 3, "names": ["head"]}]}).json()
        (table,) = job["tables"]
        assert (job["state"], http.get(f"/v1/tables/{table['id']}").json()) == ("succeeded", table)
        assert http.get("/v1/tables", params={"n": 136}).json()["items"] == [table]
        query = SHAPE | {"m": 77, "allow_emulated": True}
        kernel = http.get("/v1/kernels/best", params=query).json()
        assert (kernel["problem"]["m"], kernel["table_id"], kernel["time_us"]) == (77, table["id"], None)
        for refused in {"m": 201}, {"allow_emulated": False}:
            assert http.get("/v1/kernels/best", params=query | refused).status_code == 404
        for m, reason in ("9..3", "runs backwards"), ([1, 0], "from 1 to"), ("1..200000", "may reach 131072"):
            (error,) = http.post("/v1/jobs", json={"problems": [SHAPE | {"m": m, "trans_a": True}]}).json()["detail"]
            assert (error["loc"], reason in error["msg"]) == (["body", "problems", 0, "m"], True)
    with tiletune.Client(server.url) as client:
        for kernels in (
            client.fetch(SHAPE | {"m": range(1, 201)}, allow_emulated=True),
            client.download(client.job(job["id"]).results),
        ):
            assert [tuned.record.id for tuned in kernels.tuned if 77 in tuned.serves] == [kernel["id"]]


def test_a_lock_is_repeatable_and_fetch_finds_its_server(server, locked, command):
    first = locked.read_bytes()
    assert command(*LOCK, "--server", server.url)[0] == 0
    assert locked.read_bytes() == first
    assert command("fetch", "--out", "bundle")[0] == 0
    assert {kernel.id for kernel in tiletune.load("bundle").records} == {pin.id for pin in Lock.read().kernels}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--m", "1..200"], "--allow-emulated"),
        (["--m", "1..300", "--allow-emulated"], "at M = 201..300"),
        (["--m", "8", "--allow-emulated", "--target", "a100"], "It has kernels for: h100"),
    ],
)
def test_what_is_not_tuned_cannot_be_locked(server, locked, command, options, reason):
    before = locked.read_bytes()
    status, output = command("lock", *PROBLEM, *options, "--server", server.url)
    assert (status, reason in output, locked.read_bytes()) == (1, True, before)


def test_an_empty_home_and_a_missing_lock_say_what_to_do(command, home):
    assert command(*LOCK) == (
        1,
        f"tiletune: nothing has been tuned in {home}. Run `tiletune tune`, or pass --server URL\n",
    )
    assert [command(*words)[0] for words in (["fetch", "--out", "bundle"], ["check", "bundle"])] == [2, 2]
    assert list(Path().iterdir()) == []


def renumber(lock):
    for span in lock["problems"][0]["spans"]:
        span["kernel_id"] += 1000
    for pin in lock["kernels"]:
        pin["id"] += 1000


@pytest.mark.parametrize(
    ("edit", "status", "reason"),
    [
        (renumber, 1, "has no kernel 10"),
        (lambda lock: lock["kernels"][0].update(binary_sha256="0" * 64), 1, "does not have the pinned hashes"),
        (lambda lock: lock["kernels"][0].update(plan_sha256="0" * 64), 1, "does not have the pinned hashes"),
        (lambda lock: lock["problems"][0]["problem"].update(n=8), 1, "not 1..200x8x64"),
        (lambda lock: lock["problems"][0].update(m="1..201"), 2, "no kernel for M = 201"),
        (lambda lock: lock["kernels"].pop(), 2, "not among `kernels`"),
        (lambda lock: lock.update(version=2), 2, "Upgrade tiletune"),
    ],
)
def test_a_pin_that_cannot_be_served_is_an_error(locked, command, edit, status, reason):
    lock = json.loads(locked.read_text())
    edit(lock)
    locked.write_text(json.dumps(lock))
    result = command("fetch", "--out", "bundle")
    assert (result[0], reason in result[1], Path("bundle").exists()) == (status, True, False), result


def test_no_token_goes_to_the_address_in_a_lock(locked, command, monkeypatch):
    seen = []

    class Listener(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            self.send_error(401)

    monkeypatch.setenv("TILETUNE_TOKEN", "secret")
    with HTTPServer(("127.0.0.1", 0), Listener) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{listener.server_port}"
        Lock.read().model_copy(update={"server": url}).write()
        status, output = command("fetch", "--out", "bundle")
        command("fetch", "--out", "bundle", "--server", url)
        listener.shutdown()
    assert (status, f"pass --server {url}" in output, seen) == (1, True, [None, "Bearer secret"])


def test_a_withdrawal_reaches_check_fetch_and_lookups(server, locked, command):
    command("fetch", "--out", "bundle")
    assert command("check", "bundle", "--server", server.url)[0] == 0
    pin = Lock.read().kernels[0]
    with tiletune.Client(server.url, server.token) as client:
        problem = client.kernel(pin.id).problem
        assert client.best(problem, allow_emulated=True).id == pin.id
        client.withdraw(pin.id, "overflows")
        try:
            for words in ["check", "bundle", "--server", server.url], ["fetch", "--out", "bundle"]:
                status, output = command(*words)
                assert (status, "was withdrawn: overflows" in output) == (1, True)
            assert command("fetch", "--out", "bundle", "--allow-withdrawn")[0] == 0
            with pytest.raises(tiletune.NotFound):
                client.best(problem, allow_emulated=True)
        finally:
            client.reinstate(pin.id)
