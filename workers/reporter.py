"""Sends a task's trials to the service in batches, from a thread, and so keeps its lease."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from tiletune.client.connection import Connection
from tiletune.client.errors import Conflict, Unreachable
from tiletune.client.wire import Trial
from tiletune.client.worker_wire import Digests, Ending, Lease, Receipt, Report
from tiletune.kernels.errors import Refusal, TiletuneError

_BATCH_S = 0.1
_BACK_OFF = 10  # a slow service gets fewer, larger reports: the pause is this many times its last answer
_MAX_SILENCE_S = 1  # also how soon a cancellation is heard
_RETRY_S = 0.5

Result = TypeVar("Result")


def patiently(request: Callable[[], Result]) -> Result:
    """Waits for the service for as long as it takes."""
    while True:
        with contextlib.suppress(Unreachable):
            return request()
        time.sleep(_RETRY_S)


class Reporter:
    def __init__(self, connection: Connection, lease: Lease) -> None:
        self._connection, self._lease = connection, lease
        self._unsent: list[Trial] = []
        self._planned_trials: int | None = None
        self._cancelled = False
        self._refused: TiletuneError | None = None
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run, name="reporter", daemon=True)
        self._thread.start()

    def plan(self, trials: int | None) -> None:
        self._planned_trials = trials

    def record(self, trial: Trial) -> None:
        self._unsent.append(trial)

    def should_stop(self) -> bool:
        if self._refused:
            raise Conflict(str(self._refused))
        return self._cancelled

    def finish(self, ending: Ending) -> None:
        """Waits for the service for as long as it takes: the result exists nowhere else."""
        self._ended.set()
        self._thread.join()
        try:
            patiently(lambda: self._send(ending))
        except Refusal as refusal:  # another worker would be refused too, so the task ends here, with the reason
            self._unsent.clear()
            failure = Ending(message=f"the service refused the result: {refusal}")
            patiently(lambda: self._send(failure))
            raise

    def abandon(self) -> None:
        """Sends the trials so far, for the worker that resumes the task."""
        self._ended.set()
        self._thread.join()
        with contextlib.suppress(TiletuneError):
            self._send()

    def _run(self) -> None:
        sent_at, pause_s, silence_s = time.monotonic(), 0.0, min(_MAX_SILENCE_S, self._lease.lease_s / 3)
        while not self._ended.wait(_BATCH_S):
            now = time.monotonic()
            if now - sent_at > min(silence_s, pause_s if self._unsent else silence_s):
                try:
                    self._send()
                    sent_at = time.monotonic()
                    pause_s = _BACK_OFF * (sent_at - now)
                except Unreachable:
                    self._ended.wait(_RETRY_S)
                except TiletuneError as error:
                    self._refused = error
                    return

    def _send(self, ending: Ending | None = None) -> None:
        batch = self._unsent[:]
        latest = list({trial.number: trial for trial in batch}.values())
        digests = Digests.of(ending.winner) if ending and ending.winner else None
        report = Report(
            epoch=self._lease.epoch,
            trials=latest,
            planned_trials=self._planned_trials,
            ending=ending,
            digests=digests,
            covering_digests=[Digests.of(winner) for winner in ending.winners] if ending and ending.covering else [],
        )
        path = f"/v1/tasks/{self._lease.task_id}/reports"
        self._cancelled = self._connection.ask(Receipt, "POST", path, report).cancelled
        del self._unsent[: len(batch)]
