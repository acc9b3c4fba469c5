"""`tiletune worker` with a script for its search, so that a test can hold a task at a chosen trial.

Everything else is real: the process, Celery, the heartbeats and the reports. Nothing here is compiled or measured.
"""

import os
import signal
import time
from pathlib import Path

from tests.service.records import trial, winner
from tiletune.cli import main
from tiletune.client.worker_wire import Ending
from tiletune.workers import worker

DEADLY_M, OVERSIZED_M = 13, 14


class Script:
    """A trial waits until the file at GATE holds a larger number. Its estimate is the epoch that made it."""

    def __init__(self, lease, equipment, progress, incumbent=None):
        self.lease, self.progress = lease, progress

    def run(self):
        if self.lease.problem.m == DEADLY_M:
            os.kill(os.getpid(), signal.SIGKILL)
        for number in range(len(self.lease.earlier_trials), self.lease.trials):
            while not (stop := self.progress.should_stop()) and number >= int(
                Path(os.environ["GATE"]).read_text() or 0
            ):
                time.sleep(0.02)
            if stop:
                break
            self.progress.record(trial(number, estimate_us=self.lease.epoch))
        return Ending(winner=winner(binary=bytes(9 << 20) if self.lease.problem.m == OVERSIZED_M else b"binary"))


if __name__ == "__main__":
    worker.Tuning = Script
    main()
