"""The benchmark suite's problems, a real service with an empty database to tune them, and tables of results."""

import argparse
import contextlib
import csv
import tempfile
from pathlib import Path
from typing import NamedTuple

from tiletune import Client, Problem
from tiletune.client.settings import Settings
from tiletune.client.wire import JobRequest
from tiletune.embedded import service_for
from tiletune.kernels.targets import Pool
from tiletune.runtime.pools import open_device
from tiletune.workers.stations import posts_for


class Case(NamedTuple):
    group: str
    name: str
    problem: Problem


def options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", help="names or classes; all by default")
    parser.add_argument("--suite", type=Path, default=Path(__file__).with_name("suite.csv"))
    parser.add_argument("--pool", type=Pool)
    parser.add_argument("--intrinsic")
    return parser


def chosen(arguments):
    with arguments.suite.open() as file:
        rows = [{name: value for name, value in row.items() if value} for row in csv.DictReader(file)]
    cases = [Case(row.pop("class"), row.pop("name"), Problem(**row)) for row in rows]
    if unknown := set(arguments.cases) - {word for case in cases for word in case[:2]}:
        raise SystemExit(f"{arguments.suite} has no case or class {', '.join(sorted(unknown))}")
    return [case for case in cases if not arguments.cases or {case.group, case.name} & set(arguments.cases)]


def station(arguments):
    """The device that a job with no target gets."""
    _, (post, *_) = posts_for(None, arguments.pool)
    if post.station is None:
        raise SystemExit("this benchmark measures kernels, and this machine has no device to run them on")
    return post.station


def opened(arguments):
    found = station(arguments)
    print(f"{found.target.name} ({found.target.pool}), driver {found.driver}.\n")
    return open_device(found.target.pool, found.ordinal)


@contextlib.contextmanager
def service(cases, arguments):
    """A client, the target, and the options of a job. The cache of binaries starts empty too."""
    job = {"target": station(arguments).target.name, "pool": arguments.pool, "intrinsic": arguments.intrinsic}
    request = JobRequest(problems=[case.problem for case in cases], **job)
    with tempfile.TemporaryDirectory() as home:
        settings = Settings(home=home, cache=Path(home, "cache"))
        with service_for(request, settings) as (url, target), Client(url, settings.home_token()) as client:
            yield client, target, job


def row(*cells):
    texts = ("" if cell is None else f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def header(*names):
    row(*names)
    print("|---|" + "--:|" * (len(names) - 1))
