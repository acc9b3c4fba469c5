"""Runs the service and this machine's workers together, for `serve` and for `tune` without a server."""

import contextlib
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence

import uvicorn

from tiletune.client.api import Client
from tiletune.client.settings import Settings
from tiletune.client.wire import JobRequest
from tiletune.kernels.errors import Refusal, TiletuneError
from tiletune.kernels.targets import KNOWN_TARGETS, Target, find_target
from tiletune.workers.on_device import Station
from tiletune.workers.stations import check_tools, local_stations

_START_S, _STOP_S = 60, 5
_POLL_S, _RESTART_S = 0.01, 5


class LocalService:
    """Nothing answers on `url` until it has been entered. None among the stations stands for the emulator."""

    def __init__(
        self, settings: Settings, host: str, port: int, stations: Sequence[Station | None], own_jobs_only: bool = False
    ) -> None:
        self._settings, self._stations, self._own_jobs_only = settings, stations, own_jobs_only
        self._exits = contextlib.ExitStack()
        self._workers: dict[int, subprocess.Popen[bytes]] = {}
        self._stopping = threading.Event()
        for station in stations:
            check_tools(station)
        try:
            self._socket = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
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
            exits.callback(self._stop_workers)
            # The workers import while the service does. Their first request waits in the socket's backlog.
            self._start_missing_workers()
            exits.enter_context(self._serving([station.target for station in self._stations if station]))
            exits.callback(self._stop_workers)  # while they can still hand back their tasks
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
        for index, station in enumerate(self._stations):
            if index not in self._workers or self._workers[index].poll() is not None:
                self._workers[index] = self._start_worker(station)

    def _start_worker(self, station: Station | None) -> subprocess.Popen[bytes]:
        device = ["--device", str(station.ordinal)] if station else ["--emulator"]
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "tiletune", "worker", "--server", self.url, "--attached", *device],
            env=self._settings.environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is ours to handle
        )

    def _stop_workers(self) -> None:
        for worker in self._workers.values():
            assert worker.stdin
            worker.stdin.close()
        for worker in self._workers.values():
            try:
                worker.wait(_STOP_S)
            except subprocess.TimeoutExpired:
                worker.kill()
                worker.wait()

    @contextlib.contextmanager
    def _serving(self, local_targets: Sequence[Target]) -> Iterator[None]:
        from tiletune.service.app import create_app

        app = create_app(self._settings, self._address, local_targets, self._own_jobs_only)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=1))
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
    stations = local_stations()
    target = find_target(request.target, request.pool, [*(station.target for station in stations), *KNOWN_TARGETS])
    request.check(target)
    chosen: list[Station | None] = [station for station in stations if station.target.name == target.name]
    chosen = chosen[: len(request.problems)] or [None]
    with tempfile.TemporaryDirectory(prefix="tiletune-broker-") as broker:
        settings = settings.model_copy(update={"broker": broker})
        with (
            LocalService(settings, "127.0.0.1", 0, chosen, own_jobs_only=True) as service,
            Client(service.url) as client,
        ):
            # A job submitted before its worker has announced itself would be told that it has none.
            deadline = time.monotonic() + _START_S
            while not any(worker.live and bool(worker.device) == bool(chosen[0]) for worker in client.workers()):
                if time.monotonic() > deadline:
                    raise TiletuneError(f"the worker did not start within {_START_S} s")
                time.sleep(_POLL_S)
            yield service.url, target
