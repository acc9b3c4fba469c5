"""The Python client of the HTTP API."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import quote

from pydantic import ValidationError

from tiletune.client.connection import Connection
from tiletune.client.errors import Unreachable, as_refusal
from tiletune.client.settings import Settings
from tiletune.client.wire import MAX_PAGE, Job, JobRequest, Kernel, ListedTrial, Page, Worker
from tiletune.kernels.errors import TiletuneError
from tiletune.kernels.plan import Program
from tiletune.kernels.problem import Problem

if TYPE_CHECKING:
    from tiletune.client.calling import Kernels

Item = TypeVar("Item")
ProblemLike = Problem | Mapping[str, Any]


class Client:
    """Bad input raises `Refusal`, a missing job or kernel `NotFound`; both are a `TiletuneError`."""

    def __init__(self, url: str = "http://127.0.0.1:8000", token: str | None = None) -> None:
        self._connection = Connection(url, token or Settings().token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def submit(self, *problems: ProblemLike, **options: Any) -> Job:
        """The options are those of a job: target, pool, intrinsic, schedule, trials, budget_s and sampler."""
        try:
            request = JobRequest.model_validate({"problems": problems, **options})
        except ValidationError as error:
            raise as_refusal(error.errors()) from None
        return self._connection.ask(Job, "POST", "/v1/jobs", request)

    def tune(self, *problems: ProblemLike, **options: Any) -> Job:
        """Submits a job and waits for its end."""
        return self.wait(self.submit(*problems, **options).id)

    def job(self, job_id: str) -> Job:
        return self._connection.ask(Job, "GET", _job_path(job_id))

    def watch(self, job_id: str) -> Iterator[Job]:
        """The job each time it changes, until it has finished."""
        with self._connection.stream("GET", f"{_job_path(job_id)}/events") as response:
            for line in response.iter_lines():
                if line.startswith("data:"):
                    job = Job.model_validate_json(line.removeprefix("data:"))
                    yield job
                    if job.finished_at:
                        return
        raise Unreachable(f"{self._connection.url} stopped before job {job_id} had finished")

    def wait(self, job_id: str) -> Job:
        for job in self.watch(job_id):
            if job.finished_at:
                break
        return job

    def cancel(self, job_id: str) -> Job:
        """A running search still stores the best that it has found; `wait` returns once it has."""
        return self._connection.ask(Job, "DELETE", _job_path(job_id))

    def trials(self, job_id: str) -> Iterator[ListedTrial]:
        return self._pages(Page[ListedTrial], f"{_job_path(job_id)}/trials")

    def kernels(self) -> Iterator[Kernel]:
        """The best kernel of every problem and target, newest first."""
        return self._pages(Page[Kernel], "/v1/kernels")

    def workers(self) -> Iterator[Worker]:
        return self._pages(Page[Worker], "/v1/workers")

    def best(
        self, problem: ProblemLike, target: str | None = None, pool: str | None = None, allow_emulated: bool = False
    ) -> Kernel:
        query = {**dict(problem), "target": target, "pool": pool, "allow_emulated": allow_emulated}
        return self._connection.ask(Kernel, "GET", "/v1/kernels/best", **query)

    def artifact(self, sha256: str) -> bytes:
        content = self._connection.read("GET", f"/v1/artifacts/{quote(sha256, safe='')}")
        if hashlib.sha256(content).hexdigest() != sha256:
            raise TiletuneError(f"artifact {sha256} arrived with other content")
        return content

    def program(self, kernel: Kernel) -> Program:
        source, binary = self.artifact(kernel.source_sha256), self.artifact(kernel.binary_sha256)
        return Program(plan=kernel.plan, source=source.decode(), binary=binary)

    def download(self, kernels: Iterable[Kernel]) -> "Kernels":
        """Makes these kernels callable, for example a job's results. Calling them needs no server."""
        from tiletune.client.calling import Kernels  # numpy takes longer to import than all of the above

        return Kernels([(kernel, self.program(kernel)) for kernel in kernels])

    def fetch(
        self, *problems: ProblemLike, target: str | None = None, pool: str | None = None, allow_emulated: bool = False
    ) -> "Kernels":
        """Downloads the best kernel of each problem."""
        return self.download(self.best(problem, target, pool, allow_emulated) for problem in problems)

    def _pages(self, page_type: type[Page[Item]], path: str) -> Iterator[Item]:
        after = None
        while True:
            page = self._connection.ask(page_type, "GET", path, after=after, limit=MAX_PAGE)
            yield from page.items
            if (after := page.next) is None:
                return


def _job_path(job_id: str) -> str:
    return f"/v1/jobs/{quote(job_id, safe='')}"
