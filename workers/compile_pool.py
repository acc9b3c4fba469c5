"""Compiles on every core, in sandboxes that stay warm between tasks."""

import os
import queue
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from tiletune.kernels.binary import Binary
from tiletune.kernels.compilers import compile_cached
from tiletune.workers.sandbox import Sandbox

_TIMEOUT_S = 60
# Each compile in flight is a proposal made without the latest timings, so more would blunt the search.
_MAX_SIZE = 12


class CompilePool:
    def __init__(self, cache: Path) -> None:
        self.size = min(len(os.sched_getaffinity(0)), _MAX_SIZE)
        self._cache = cache
        self._sandboxes = [Sandbox() for _ in range(self.size)]
        self._idle: queue.LifoQueue[Sandbox] = queue.LifoQueue()
        for sandbox in self._sandboxes:
            self._idle.put(sandbox)
        self._threads = ThreadPoolExecutor(self.size, "compile")

    def submit(self, source: str, architecture: str) -> Future[Binary]:
        return self._threads.submit(self._compile, source, architecture)

    def stop(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for sandbox in self._sandboxes:
            sandbox.stop()

    def _compile(self, source: str, architecture: str) -> Binary:
        sandbox = self._idle.get()
        try:
            return sandbox.call(_TIMEOUT_S, compile_cached, source, architecture, self._cache)
        finally:
            self._idle.put(sandbox)
