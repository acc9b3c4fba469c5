"""Real tiletune processes for tests."""

import contextlib
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import httpx

TILETUNE = [sys.executable, "-P", "-m", "tiletune"]


@dataclass
class Service:
    url: str
    home: Path
    process: subprocess.Popen

    @property
    def token(self):
        return (self.home / "token").read_text()


def run(*arguments, **environment):
    return subprocess.run(
        [*TILETUNE, *arguments], capture_output=True, text=True, env=os.environ | environment, timeout=300
    )


@contextlib.contextmanager
def started(*arguments, **environment):
    with subprocess.Popen(
        [*TILETUNE, *arguments], stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def running_service(home, *arguments, **environment):
    with started("serve", "--port", "0", *arguments, TILETUNE_HOME=str(home), **environment) as process:
        service = Service(process.stdout.readline().split()[-1], home, process)
        if "--no-workers" not in arguments:
            count = next(line for line in process.stdout if line.startswith("Workers:")).count(",") + 1
            eventually(lambda: sum(w["live"] for w in httpx.get(f"{service.url}/v1/workers").json()["items"]) >= count)
        yield service


def eventually(condition, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result
