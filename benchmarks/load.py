"""Loads one API process over loopback, and prints a Markdown table. It needs wrk, and takes under three minutes.

    python benchmarks/load.py [--database postgresql://...] [--kernels 100000]

The API is pinned to one core, and the load comes from the others. The data and the workers are synthetic.
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import platform
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
import load_data
import psutil
from load_data import TARGETS, WINNER, problem, trial

from tiletune.client.queues import broker_identity
from tiletune.client.worker_wire import VERSION_HEADER, Claim, Digests, Ending, Presence, Report, Rival
from tiletune.service import catalogue, tables
from tiletune.service.database import Database, next_id
from tiletune.service.worker_routes import VERSION

CORES = sorted(os.sched_getaffinity(0))
WORKERS, REPORTS_PER_TASK, TRIALS_PER_REPORT, HEARTBEAT_S = 200, 24, 2, 3
RUN_S = 4


class Api:
    def __init__(self, home: Path, database: str) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TILETUNE_")}
        environment |= {"TILETUNE_HOME": str(home), "TILETUNE_DATABASE": database}
        command = [sys.executable, "-P", "-m", "tiletune", "serve", "--no-workers", "--require-token", "--port", "0"]
        with (home / "api.log").open("a") as log:
            self.process = psutil.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log, text=True)
        self.process.cpu_affinity(CORES[:1])
        self.home, self.url = home, self.process.stdout.readline().split()[-1]
        self.headers = {"Authorization": f"Bearer {(home / 'token').read_text()}", VERSION_HEADER: VERSION}
        self.http = httpx.Client(base_url=self.url, headers=self.headers, trust_env=False, timeout=60)

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()

    def cpu_s(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def memory(self) -> str:
        return f"{self.process.memory_info().rss / 2**20:.0f} MiB"

    def time_ms(self, method: str, path: str, **request: object) -> tuple[float, httpx.Response]:
        started = time.perf_counter()
        reply = self.http.request(method, path, **request).raise_for_status()
        return (time.perf_counter() - started) * 1000, reply


def row(what: str, result: str, goal: str = "") -> None:
    print(f"| {what} | {result} | {goal} |", flush=True)


def lookups(api: Api, problems: int, connections: int, seconds: int = RUN_S) -> str:
    script = api.home / "lookups.lua"
    script.write_text(load_data.LOOKUPS_LUA % problems)
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "3s", "-s", str(script), api.url]
    before_s = api.cpu_s()
    output = subprocess.check_output([*command, "-H", f"Authorization: {api.headers['Authorization']}"], text=True)
    rate, p99_ms, errors = map(float, output.splitlines()[-1].split())
    share = (api.cpu_s() - before_s) / seconds
    return f"{rate:,.0f}/s, p99 {p99_ms:.1f} ms, {errors:.0f} errors, {share:.0%} of the core"


def slowest_page(api: Api, paths: list[str]) -> str:
    """Of each list's first two pages: the median of three requests."""
    times_ms = {}
    for first in paths:
        after = api.http.get(first).raise_for_status().json()["next"]
        for path in [first, f"{first}&after={after}"][: 1 + (after is not None)]:
            times_ms[path] = statistics.median(api.time_ms("GET", path)[0] for _ in range(3))
    worst = max(times_ms, key=times_ms.__getitem__)
    return f"median {statistics.median(times_ms.values()):.0f} ms, slowest {times_ms[worst]:.0f} ms (`{worst}`)"


def lists(api: Api, job_id: str) -> None:
    sorts = "newest", "time", "tflops", "speedup", "m", "n", "k"
    # The last two match nothing, which is the most that a page can have to read.
    filters = "", "&target=a100&dtype=bf16", "&n=4096", "&evidence=emulated", "&intrinsic=none&target=sm_90"
    paths = [
        f"/v1/kernels?sort={sort}&order={order}{where}"
        for sort in sorts
        for order in ("asc", "desc")
        for where in filters
    ]
    row(f"Pages of 100 kernels, in {len(paths)} orders and filters", slowest_page(api, paths), "100 ms")
    paths = [f"/v1/{path}?limit=1000" for path in ("kernels", "jobs", f"jobs/{job_id}/trials")]
    row("Pages of up to 1,000 kernels, jobs and trials", re.sub(job_id, "ID", slowest_page(api, paths)), "100 ms")


def new_best_delay(api: Api, database: Database) -> str:
    """This process commits a new best, as another API process would, while the API has the old one cached."""
    query, delays_ms = problem(0).model_dump(mode="json", exclude_none=True) | {"target": TARGETS[0].name}, []
    for _ in range(8):
        old = api.http.get("/v1/kernels/best", params=query).json()["id"]
        with database.writing() as connection:
            challenger = WINNER.model_copy(update={"rival": Rival(kernel_id=old, beaten=True)})
            catalogue.store(connection, problem(0), TARGETS[0], challenger)
        started = time.perf_counter()
        while api.http.get("/v1/kernels/best", params=query).json()["id"] == old:
            time.sleep(0.005)
        delays_ms.append((time.perf_counter() - started) * 1000)
    return f"slowest of {len(delays_ms)}: {max(delays_ms):.0f} ms"


class Fleet:
    """Workers that lease tasks, report trials and winners, and send heartbeats. They skip the broker."""

    def __init__(self, api: Api, task_ids: Iterator[int]) -> None:
        self.api, self.task_ids = api, task_ids
        self.pause_s, self.times_ms, self.errors = 4.0, [], 0
        self.reports = [
            Report(
                epoch=1, trials=[trial(index * TRIALS_PER_REPORT + extra) for extra in range(TRIALS_PER_REPORT)]
            ).model_dump_json()
            for index in range(REPORTS_PER_TASK - 1)
        ]
        self.reports.append(Report(epoch=1, ending=Ending(winner=WINNER), digests=Digests.of(WINNER)).model_dump_json())

    async def work(self, index: int) -> None:
        await asyncio.sleep(self.pause_s * index / WORKERS)
        reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(self.api.url).port)
        headers = "".join(f"{name}: {value}\r\n" for name, value in self.api.headers.items())

        async def ask(method: str, path: str, body: str) -> None:
            started, content = time.perf_counter(), body.encode()
            head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Type: application/json\r\n"
            writer.write(f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content)
            reply = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", reply)[1]))
            self.times_ms.append((time.perf_counter() - started) * 1000)
            self.errors += not reply.startswith(b"HTTP/1.1 200")

        name, broker = f"worker-{index}", broker_identity(str(self.api.home / "broker"))
        presence = Presence(host=name, pool="cuda", device=TARGETS[0], device_uuid=name, compiler="none", broker=broker)
        with contextlib.closing(writer):
            await ask("PUT", f"/v1/workers/{name}", presence.model_dump_json())
            heartbeat_at, skip = time.monotonic(), index % REPORTS_PER_TASK  # so that tasks do not end together
            for task_id in self.task_ids:
                await ask("POST", f"/v1/tasks/{task_id}/lease", Claim(worker_id=name).model_dump_json())
                for report in self.reports[skip:]:
                    await asyncio.sleep(self.pause_s)
                    if time.monotonic() - heartbeat_at >= HEARTBEAT_S:
                        heartbeat_at = time.monotonic()
                        await ask("PUT", f"/v1/workers/{name}", presence.model_dump_json())
                    await ask("POST", f"/v1/tasks/{task_id}/reports", report)
                skip = 0

    async def run(self) -> None:
        workers = [asyncio.create_task(self.work(index)) for index in range(WORKERS)]
        await asyncio.sleep(self.pause_s)
        for pause_s in 2, 1, 0.5, 0:
            settle_s, self.pause_s = self.pause_s, pause_s
            await asyncio.sleep(settle_s)
            self.times_ms, self.errors, before_s = [], 0, self.api.cpu_s()
            await asyncio.sleep(RUN_S)
            rate, p99_ms = len(self.times_ms) / RUN_S, statistics.quantiles(self.times_ms, n=100)[-1]
            share = (self.api.cpu_s() - before_s) / RUN_S
            pace = f"{pause_s} s between reports" if pause_s else "no pause between reports"
            result = f"{rate:,.0f} requests/s, p99 {p99_ms:.0f} ms, {self.errors} errors, {share:.0%} of the core"
            row(f"{WORKERS} simulated workers, {pace}", result)
        for worker in workers:
            if worker.done():
                worker.result()
            worker.cancel()


def measure(home: Path, location: str, kernels: int) -> None:
    database = Database(location)
    with database.reading() as connection:
        if next_id(connection, tables.kernels) > 1 or next_id(connection, tables.tasks) > 1:
            sys.exit(f"{database.name} is in use. The benchmark fills its database, so give it an empty one")
    print(f"{'SQLite' if database.is_sqlite else 'PostgreSQL'}, {kernels:,} kernels and {10 * kernels:,} trials.")
    print(f"Python {platform.python_version()}, {len(CORES)} {platform.machine()} cores, with a token.\n")
    row("load", "result", "goal")
    row("---", "---", "---")
    load_data.grow(database, 0, kernels // 10)
    with contextlib.closing(Api(home, location)) as api:
        row("Lookups among a tenth of the kernels", lookups(api, kernels // 10, 16))
        small = api.memory()
        job_id = load_data.grow(database, kernels // 10, kernels)
        row("Lookups among all kernels, 16 connections", lookups(api, kernels, 16), "5,000/s, p99 10 ms")
        row("API memory, before and after the tables grew tenfold", f"{small}, {api.memory()}", "flat")
        lookups(api, min(kernels, 1000), 16, seconds=1)
        row("Lookups among 1,000 hot problems", lookups(api, min(kernels, 1000), 16), "5,000/s, p99 10 ms")
        row("Lookups among all kernels, 500 connections", lookups(api, kernels, 500), "no stall")
        row("A best from another process is served after", new_best_delay(api, database), "1 s")
        lists(api, job_id)

        with database.reading() as connection:
            first_task = next_id(connection, tables.tasks)
        sizes = (problem(index).model_dump(mode="json", exclude_none=True) for index in itertools.count(kernels))
        bodies = [{"problems": list(itertools.islice(sizes, 1000)), "target": TARGETS[0].name} for _ in range(5)]
        times_ms = [api.time_ms("POST", "/v1/jobs", json=body)[0] for body in bodies]
        row("Accepting a job of 1,000 problems", f"slowest of {len(times_ms)}: {max(times_ms):.0f} ms", "1 s")
        asyncio.run(Fleet(api, iter(range(first_task, first_task + 5000))).run())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--database", help="an empty PostgreSQL database, which is left full (default: SQLite)")
    parser.add_argument("--kernels", type=int, default=100_000)
    arguments = parser.parse_args()
    if not shutil.which("wrk"):
        sys.exit("This needs wrk: apt-get install wrk")
    os.sched_setaffinity(0, CORES[1:] or CORES)
    with tempfile.TemporaryDirectory(prefix="tiletune-load-") as home:
        measure(Path(home), arguments.database or str(Path(home, "tiletune.db")), arguments.kernels)


if __name__ == "__main__":
    main()
