"""Calls functions in a child process that is killed when one fails or hangs. Arguments and results travel as JSON."""

import contextlib
import functools
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import threading
import traceback
import typing
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, ParamSpec, TypeVar

from pydantic import TypeAdapter

from tiletune.client.wire import Outcome
from tiletune.kernels.errors import CompileError, TiletuneError, WrongResult

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
_MAX_REASON = 2000


class Failure(TiletuneError):
    """A candidate's end, short of passing."""

    def __init__(self, outcome: Outcome, reason: str) -> None:
        super().__init__(reason[:_MAX_REASON])
        self.outcome = outcome


class Sandbox:
    """The child starts when it is first needed, and again after a failure. One call at a time."""

    def __init__(self) -> None:
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._stopping = threading.Lock()

    @property
    def running(self) -> bool:
        return self._child is not None

    def call(
        self,
        timeout_s: float,
        function: Callable[Parameters, Result],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        """`function` must be importable and annotated, and is called with positional arguments."""
        arguments, result = _signature(function)
        self._child = process, channel = self._child or _spawn()
        try:
            channel.send_bytes(f"{function.__module__}:{function.__name__}".encode())
            channel.send_bytes(arguments.dump_json(args))
            if channel.poll(timeout_s):
                outcome, reply = Outcome(channel.recv_bytes().decode()), channel.recv_bytes()
            else:
                outcome, reply = Outcome.HUNG, f"no answer within {timeout_s:.0f} s".encode()
        except (EOFError, OSError):
            status = process.wait()
            death = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            outcome, reply = Outcome.FAULTED, f"the process died with {death}".encode()
        if outcome == Outcome.PASSED:
            return typing.cast(Result, result.validate_json(reply))
        # After a fault the GPU's context is dead, and a wrong kernel may have overwritten any of the child's data.
        self.stop()
        raise Failure(outcome, reply.decode())

    def stop(self) -> None:
        with self._stopping:
            if self._child:
                (process, channel), self._child = self._child, None
                with process, channel, contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # the group includes any compiler that it started


def _spawn() -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
            # References are made side by side in small products, which BLAS's own threads would only contend for.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
    return process, Connection(ours.detach())


@functools.cache
def _signature(function: Callable[..., Any]) -> tuple[TypeAdapter[Any], TypeAdapter[Any]]:
    hints = typing.get_type_hints(function)
    result = hints.pop("return")
    arguments: Any = tuple.__class_getitem__(tuple(hints.values()))
    return TypeAdapter(arguments), TypeAdapter(result)


def when_parent_exits(action: Callable[[], object]) -> None:
    """The parent holds this process's standard input open, and even kill -9 closes it."""

    def watch() -> None:
        while os.read(0, 4096):
            pass
        action()

    threading.Thread(target=watch, daemon=True).start()


def _serve(channel: Connection) -> None:
    when_parent_exits(lambda: os.killpg(0, signal.SIGKILL))
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            name, request = channel.recv_bytes().decode(), channel.recv_bytes()
            try:
                function = pkgutil.resolve_name(name)
                arguments, result = _signature(function)
                outcome, reply = Outcome.PASSED, result.dump_json(function(*arguments.validate_json(request)))
            except Exception as error:
                outcome, reply = _outcome(error), _reason(error).encode()
            channel.send_bytes(outcome.encode())
            channel.send_bytes(reply)


def _outcome(error: Exception) -> Outcome:
    if isinstance(error, CompileError):
        return Outcome.COMPILE_FAILED
    return Outcome.WRONG if isinstance(error, WrongResult) else Outcome.FAULTED


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, TiletuneError) else "".join(traceback.format_exception(error, limit=-3))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
