"""How long the dashboard's pages take to load in Chromium, over a catalogue of synthetic kernels.

    python benchmarks/pages.py [--kernels 100000] [--repeats 7] [--home FOLDER]

A page has loaded once its load event has fired and its chart, if it has one, is drawn.
"""

import argparse
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
from load_data import grow
from playwright.sync_api import sync_playwright

from tiletune.service import jobs
from tiletune.service.database import Database

# Milliseconds from the start of the navigation: to the end of the HTML, and to the first frame that has everything.
TIMER = """
window.times = new Promise((resolve) => {
  const drawn = (canvas) => window.Chart?.getChart(canvas);
  const check = () => [...document.querySelectorAll("canvas")].every(drawn)
    ? resolve([performance.getEntriesByType("navigation")[0].responseEnd, performance.now()])
    : requestAnimationFrame(check);
  addEventListener("load", () => requestAnimationFrame(check));
});
"""


def pages(kernels: int, job_id: str) -> dict[str, str]:
    return {
        "Best kernels": "/",
        "filtered, by speed-up": "/?target=a100&dtype=bf16&sort=speedup",
        "one shape": "/?m=7&n=1280&k=4096",
        "by target": "/?sort=target",
        "by time, the last page": f"/?sort=time&page={kernels}",
        "One kernel": f"/kernels/{kernels // 2}",
        "Jobs": "/jobs",
        "One job, with 1,000 problems": f"/jobs/{job_id}",
        "New job": "/jobs/new",
        "Fleet": "/fleet",
        "Intrinsics": "/intrinsics",
        "One intrinsic": "/intrinsics/mma.m16n8k64.s4",
    }


def measure(url: str, paths: dict[str, str], repeats: int) -> None:
    print("| Page | HTML, ms | Loaded, ms | Slowest, ms | First visit, ms |\n|---|--:|--:|--:|--:|")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1360, "height": 800})
        page.add_init_script(TIMER)
        for name, path in paths.items():
            runs = []
            for _ in range(1 + repeats):
                reply = page.goto(url + path)
                assert reply and reply.ok, path
                runs.append(page.evaluate("times"))
            (_, first), *later = runs
            html, loaded = zip(*later, strict=True)
            figures = statistics.median(html), statistics.median(loaded), max(loaded), first
            print(f"| {name} | {' | '.join(f'{ms:.0f}' for ms in figures)} |", flush=True)
        print(
            f"\nChromium {browser.version}, on {os.cpu_count()} {platform.machine()} cores that also run the service."
        )
    started = time.perf_counter()
    rows = httpx.get(f"{url}/kernels.csv", timeout=600).text.count("\n") - 1
    print(f"Exporting {rows:,} kernels as CSV takes {time.perf_counter() - started:.1f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kernels", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--home", type=Path, help="Keep the synthetic data in this new folder, for the next run.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = arguments.home or Path(scratch)
        is_new = not (home / "tiletune.db").exists()
        database = Database(home / "tiletune.db")
        if is_new:
            grow(database, 0, arguments.kernels)
        with database.reading() as connection:
            job_id = jobs.summaries(connection, jobs.JobQuery(limit=1)).items[0].id
        database.engine.dispose()
        command = [sys.executable, "-P", "-m", "tiletune", "serve", "--port", "0", "--no-workers"]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TILETUNE_")}
        environment["TILETUNE_HOME"] = str(home)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as service:
            try:
                assert service.stdout
                measure(service.stdout.readline().split()[-1], pages(arguments.kernels, job_id), arguments.repeats)
            finally:
                service.terminate()


if __name__ == "__main__":
    main()
