"""The Python client of the HTTP API."""

import hashlib
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from tiletune.client.catalogue_wire import (
    MAX_HASHES,
    BinaryQuery,
    BinaryReport,
    Coverage,
    CoverageQuery,
    KernelFilter,
    Promotion,
    StoredKernel,
    TableFilter,
    WithdrawalRequest,
)
from tiletune.client.connection import Connection
from tiletune.client.errors import Unreachable, as_refusal
from tiletune.client.settings import Settings
from tiletune.client.wire import (
    IDEMPOTENCY_KEY,
    MAX_PAGE,
    DispatchTable,
    Job,
    JobRequest,
    JobSummary,
    Kernel,
    ListedTrial,
    Page,
    Queue,
    Span,
    Worker,
    served_in,
)
from tiletune.client.workload import Entry
from tiletune.kernels.errors import Refusal, TiletuneError
from tiletune.kernels.plan import Program
from tiletune.kernels.problem import Problem

if TYPE_CHECKING:
    from tiletune.client.calling import Kernels

Item = TypeVar("Item")
Model = TypeVar("Model", bound=BaseModel)
ProblemLike = Problem | Mapping[str, Any]
EntryLike = ProblemLike | Entry  # a mapping may give `m` as a range or list, and a `count`
_RETRY_S = 0.5


class Client:
    """Bad input raises `Refusal`, a missing job or kernel `NotFound`; both are a `TiletuneError`."""

    def __init__(self, url: str = "http://127.0.0.1:8000", token: str | None = None, anonymous: bool = False) -> None:
        """The token defaults to TILETUNE_TOKEN. An `anonymous` client sends none."""
        self._connection = Connection(url, None if anonymous else token or Settings().token)
        self.url = self._connection.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def submit(self, *problems: EntryLike, idempotency_key: str | None = None, **options: Any) -> Job:
        """The options are those of a job: target, pool, intrinsic, schedule, trials, budget_s, sampler and priority.

        Submitting the same job again with the same `idempotency_key` returns the first.
        """
        request = _checked(JobRequest, problems=problems, **options)
        if idempotency_key is not None and not re.fullmatch(IDEMPOTENCY_KEY, idempotency_key):
            raise Refusal("idempotency_key", "must be 1 to 200 ASCII characters, with no spaces")
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        return self._connection.ask(Job, "POST", "/v1/jobs", request, headers=headers)

    def tune(self, *problems: EntryLike, **options: Any) -> Job:
        """Submits a job and waits for its end."""
        return self.wait(self.submit(*problems, **options).id)

    def job(self, job_id: str) -> Job:
        return self._connection.ask(Job, "GET", _job_path(job_id))

    def jobs(self, state: str | None = None) -> Iterator[JobSummary]:
        """Newest first."""
        return self._pages(Page[JobSummary], "/v1/jobs", state=state)

    def queue_position(self, job_id: str) -> int | None:
        """Of the job's next problem among those queued for its target, from 1. None if none of them waits."""
        return self.job(job_id).queue_position

    def queues(self) -> list[Queue]:
        return self._connection.ask(Page[Queue], "GET", "/v1/queues").items

    def watch(self, job_id: str, patience_s: float = 60) -> Iterator[Job]:
        """The job each time it changes, until it has finished. A service that goes away has `patience_s` to return."""
        latest, lost_at = None, None
        while True:
            try:
                for job in self._events(job_id):
                    lost_at = None
                    if job != latest:
                        yield (latest := job)
                return
            except Unreachable:
                lost_at = lost_at or time.monotonic()
                if latest is None or time.monotonic() - lost_at >= patience_s:
                    raise
                time.sleep(_RETRY_S)

    def _events(self, job_id: str) -> Iterator[Job]:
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

    def kernels(self, **filters: Any) -> Iterator[Kernel]:
        """The best kernel of every problem and target.

        Filter by pool, target, dtype, m, n, k, intrinsic and evidence. `sort` is newest, time, tflops, speedup, m, n
        or k, and `order` is asc or desc.
        """
        query = _checked(KernelFilter, **filters).model_dump(mode="json")
        return self._pages(Page[Kernel], "/v1/kernels", **query)

    def kernel(self, kernel_id: int) -> StoredKernel:
        return self._connection.ask(StoredKernel, "GET", f"/v1/kernels/{kernel_id:d}")

    def tables(self, **filters: Any) -> Iterator[DispatchTable]:
        """The dispatch tables of tuned ranges, newest first. Filter by pool, target, dtype, n and k."""
        return self._pages(
            Page[DispatchTable], "/v1/tables", **_checked(TableFilter, **filters).model_dump(mode="json")
        )

    def table(self, table_id: int) -> DispatchTable:
        return self._connection.ask(DispatchTable, "GET", f"/v1/tables/{table_id:d}")

    def coverage(
        self, *problems: EntryLike, target: str | None = None, pool: str | None = None, allow_emulated: bool = False
    ) -> Coverage:
        """The best kernel for every M of each problem, all of one target."""
        query = _checked(CoverageQuery, problems=problems, target=target, pool=pool, allow_emulated=allow_emulated)
        return self._connection.ask(Coverage, "POST", "/v1/coverage", query)

    def history(self, problem: ProblemLike, target: str | None = None, pool: str | None = None) -> Iterator[Promotion]:
        """Each change of the problem's best kernel, newest first."""
        return self._pages(Page[Promotion], "/v1/kernels/history", **dict(problem), target=target, pool=pool)

    def withdraw(self, kernel_id: int, reason: str, whole_binary: bool = False) -> StoredKernel:
        """Needs an admin token. With `whole_binary`, every kernel that has the same binary goes too."""
        request = _checked(WithdrawalRequest, reason=reason, whole_binary=whole_binary)
        return self._connection.ask(StoredKernel, "PUT", f"/v1/kernels/{kernel_id:d}/withdrawal", request)

    def reinstate(self, kernel_id: int) -> StoredKernel:
        """Undoes the withdrawal that took this kernel."""
        return self._connection.ask(StoredKernel, "DELETE", f"/v1/kernels/{kernel_id:d}/withdrawal")

    def check_binaries(self, hashes: Iterable[str]) -> BinaryReport:
        """Which kernels with these binaries have been withdrawn, and which binaries the service has never had."""
        wanted = list(dict.fromkeys(hashes))
        queries = (
            _checked(BinaryQuery, binary_sha256=wanted[start : start + MAX_HASHES])
            for start in range(0, len(wanted), MAX_HASHES)
        )
        reports = [self._connection.ask(BinaryReport, "POST", "/v1/binaries/check", query) for query in queries]
        return BinaryReport(
            withdrawn=[kernel for report in reports for kernel in report.withdrawn],
            unknown=[sha256 for report in reports for sha256 in report.unknown],
        )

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

    def download(self, kernels: Iterable[Kernel], spans: Iterable[Iterable[Span]] | None = None) -> "Kernels":
        """Makes these kernels callable, for example a job's results. Calling them needs no server.

        `spans` say, for each range, which values of M they serve. By default those are their own tables'.
        """
        from tiletune.client.calling import Kernels  # numpy takes longer to import than all of the above
        from tiletune.client.placements import Tuned

        kernels = list(kernels)
        if spans is None:
            spans = [self.table(table_id).spans for table_id in {kernel.table_id for kernel in kernels} if table_id]
        served = served_in(spans)
        return Kernels([Tuned(kernel, self.program(kernel), served.get(kernel.id)) for kernel in kernels])

    def fetch(
        self, *problems: EntryLike, target: str | None = None, pool: str | None = None, allow_emulated: bool = False
    ) -> "Kernels":
        """Downloads the best kernels of each problem or range."""
        entries = _checked(CoverageQuery, problems=problems).problems
        found = self.coverage(*entries, target=target, pool=pool, allow_emulated=allow_emulated)
        ranges = [spans for entry, spans in zip(entries, found.spans, strict=True) if entry.m_range]
        return self.download(found.kernels, ranges)

    def _pages(self, page_type: type[Page[Item]], path: str, **query: Any) -> Iterator[Item]:
        after = None
        while True:
            page = self._connection.ask(page_type, "GET", path, after=after, limit=MAX_PAGE, **query)
            yield from page.items
            if (after := page.next) is None:
                return


def _checked(model: type[Model], /, **fields: Any) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise as_refusal(error.errors()) from None


def _job_path(job_id: str) -> str:
    return f"/v1/jobs/{quote(job_id, safe='')}"
