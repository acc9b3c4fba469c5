"""Runs the service and this machine's workers together, for `serve` and for `tune` without a server."""

import contextlib
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import uvicorn

from tiletune.client.api import Client
from tiletune.client.settings import Settings
from tiletune.client.wire import JobRequest
from tiletune.kernels.errors import Refusal, TiletuneError
from tiletune.kernels.targets import Target

if TYPE_CHECKING:  # an API without workers imports no GPU library
    from tiletune.workers.stations import Post

_START_S, _STOP_S = 60, 5
_POLL_S, _RESTART_S = 0.01, 5
_BACKLOG = 2048
_KEEP_ALIVE_S = 75  # longer than clients and proxies keep a connection, so that none is closed as it is reused


class LocalService:
    """Nothing answers on `url` until it has been entered."""

    def __init__(
        self, settings: Settings, host: str, port: int, posts: Sequence["Post"], own_jobs_only: bool = False
    ) -> None:
        self._settings, self._posts, self._own_jobs_only = settings, posts, own_jobs_only
        self._exits = contextlib.ExitStack()
        self._workers: dict[int, subprocess.Popen[bytes]] = {}
        self._stopping = threading.Event()
        self.database_name = ""
        if posts:
            from tiletune.workers.stations import check_tools

            for post in posts:
                check_tools(post)
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family, backlog=_BACKLOG)
        except OSError as error:
            raise Refusal("port", f"cannot listen on {host}:{port} ({error.strerror}). Choose another") from None
        # Replies are written in two parts, and Nagle's algorithm would hold the second for 40 ms.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._address, port = self._socket.getsockname()[:2]
        reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self._address, self._address)
        self.url = f"http://[{reachable}]:{port}" if ":" in reachable else f"http://{reachable}:{port}"

    def __enter__(self) -> "LocalService":
        with contextlib.ExitStack() as exits:
            exits.enter_context(self._socket)
            exits.callback(self._stop_workers, 0)  # if the service cannot start, nothing will ever answer them
            # The workers import while the service does. Their first request waits in the socket's backlog.
            self._start_missing_workers()
            exits.enter_context(self._serving([post.station.target for post in self._posts if post.station]))
            exits.callback(self._stop_workers, _STOP_S)  # while they can still hand back their tasks
            supervisor = threading.Thread(target=self._supervise, name="supervisor", daemon=True)
            supervisor.start()
            exits.callback(supervisor.join)
            exits.callback(self._stopping.set)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exits.close()

    def _supervise(self) -> None:
        while not self._stopping.wait(_RESTART_S):
            self._start_missing_workers()

    def _start_missing_workers(self) -> None:
        for index, post in enumerate(self._posts):
            if index not in self._workers or self._workers[index].poll() is not None:
                self._workers[index] = self._start_worker(post)

    def _start_worker(self, post: "Post") -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "tiletune", "worker", "--server", self.url, "--attached", *post.options],
            env=self._settings.environment() | {"TILETUNE_TOKEN": self._settings.home_token()},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is ours to handle
        )

    def _stop_workers(self, patience_s: float) -> None:
        for worker in self._workers.values():
            assert worker.stdin
            worker.stdin.close()
        for worker in self._workers.values():
            try:
                worker.wait(patience_s)
            except subprocess.TimeoutExpired:
                worker.kill()
                worker.wait()

    @contextlib.contextmanager
    def _serving(self, local_targets: Sequence[Target]) -> Iterator[None]:
        from tiletune.service.app import create_app

        app = create_app(self._settings, self._address, local_targets, self._own_jobs_only)
        self.database_name = app.state.service.database.name
        config = uvicorn.Config(
            app,
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            ws="none",
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=1,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([self._socket],), name="service", daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(_STOP_S)


@contextlib.contextmanager
def service_for(request: JobRequest, settings: Settings) -> Iterator[tuple[str, Target]]:
    """A private service for one job, with workers on the target's local GPUs, or else on the emulator."""
    from tiletune.workers.stations import posts_for

    target, posts = posts_for(request.target, request.pool)
    request.check(target)
    chosen = posts[: len(request.problems)]
    with tempfile.TemporaryDirectory(prefix="tiletune-broker-") as broker:
        settings = settings.model_copy(update={"broker": broker, "require_token": False})
        with (
            LocalService(settings, "127.0.0.1", 0, chosen, own_jobs_only=True) as service,
            Client(service.url, settings.home_token()) as client,
        ):
            # A job submitted before its worker has announced itself would be told that it has none.
            deadline = time.monotonic() + _START_S
            wanted = target.pool, chosen[0].station and target.name
            while wanted not in {(w.pool, w.device and w.device.name) for w in client.workers() if w.live}:
                if time.monotonic() > deadline:
                    raise TiletuneError(f"the worker did not start within {_START_S} s")
                time.sleep(_POLL_S)
            yield service.url, target


@contextlib.contextmanager
def stored_data(settings: Settings) -> Iterator[Client]:
    """A private service with no workers, for reading what is in the home folder."""
    with tempfile.TemporaryDirectory(prefix="tiletune-broker-") as broker:
        settings = settings.model_copy(update={"broker": broker, "require_token": False})
        with (
            LocalService(settings, "127.0.0.1", 0, [], own_jobs_only=True) as service,
            Client(service.url, anonymous=True) as client,
        ):
            yield client
