"""`tiletune jobs`, `best` and `cancel`. The kernels' times are invented."""

import json

import pytest
from click.testing import CliRunner

from tests.service.records import H100, PROBLEM, covering
from tests.service.storing import store, submit
from tests.services import run
from tiletune.cli import tiletune
from tiletune.client.errors import NotFound
from tiletune.client.workload import Entry
from tiletune.kernels.errors import Refusal
from tiletune.kernels.problem import Problem
from tiletune.service import ranges
from tiletune.service.database import Database


def invoke(*arguments):
    return CliRunner().invoke(tiletune, arguments, catch_exceptions=False)


@pytest.fixture
def job_ids(home):
    with Database(home / "tiletune.db").writing() as db:
        store(db, time_us=10, vendor_time_us=5)
        store(db, Problem(m=512, n=512, k=512, dtype="bf16", trans_b=True), time_us=4, vendor_time_us=8)
        store(db, PROBLEM.resized(m=16), estimate_us=987)
        return [submit(db, PROBLEM.resized(k=64)) for _ in range(17)]  # so two ids start alike


def test_best_lists_wins_losses_and_emulated_kernels(job_ids):
    _, win, loss, emulated = (" ".join(line.split()) for line in invoke("best", "--sort", "time").stdout.splitlines())
    assert win.startswith("2 512x512x512 bf16 trans_b h100 measured 4.00 us 67.11 2.00x wins")
    assert "0.50x loses" in loss
    assert emulated.startswith("3 16x512x512 f16 h100 emulated not timed - -")


def test_best_matches_only_what_is_said(job_ids, tmp_path):
    def found(*arguments):
        result = invoke("best", "--json", *arguments)
        return result.exit_code, [kernel["id"] for kernel in json.loads(result.stdout)]

    (tmp_path / "list.csv").write_text("m,n,k,dtype\n512,512,512,f16\n")
    assert found("512x512x512") == (0, [2, 1])
    assert found("512x512x512", "--trans-b") == (0, [2])
    assert found("--m", "1..100") == found("--limit", "1") == (0, [3])
    assert found("--from", str(tmp_path / "list.csv")) == (0, [1])
    assert found("16x512x512", "8x8x8") == (1, [3])
    assert found("--target", "a100") == (0, [])


def test_best_finds_an_m_that_a_range_serves(home):
    with Database(home / "tiletune.db").writing() as db:
        ranges.store(db, Entry.from_flat(dict(PROBLEM) | {"m": "1..256"}), H100, covering("1..16", "17..256"), False)
    _, row = invoke("best", "100x512x512").stdout.splitlines()
    assert " ".join(row.split()).startswith("2 100x512x512 f16 (tuned at M = 256) h100 measured not timed")
    assert invoke("best", "300x512x512").exit_code == 1


def test_jobs_are_listed_shown_and_cancelled_by_the_start_of_an_id(job_ids):
    job = job_ids[-1]
    assert invoke("jobs").stdout.splitlines()[1].split()[:4] == [job[:8], "queued", "h100", "0/1"]
    assert "no live worker" in invoke("jobs", job[:8]).stdout
    assert f"Cancelled job {job}" in invoke("cancel", job[:8].upper()).stdout
    assert [each["id"] for each in json.loads(invoke("jobs", "--state", "cancelled", "--json").stdout)] == [job]
    starts = [each[0] for each in job_ids]
    with pytest.raises(Refusal, match="Give more of it"):
        invoke("cancel", max(starts, key=starts.count))
    with pytest.raises(Refusal, match="not a job's id"):
        invoke("cancel", "")
    with pytest.raises(NotFound):
        invoke("jobs", "0" * 31)


def test_a_server_is_asked_instead_of_the_home_folder(job_ids, client, service):
    job = client.submit(PROBLEM.resized(m=8, n=8, k=8), priority=-100, trials=1).id
    result = run("cancel", job, "--server", service.url, "--json")
    assert (result.returncode, json.loads(result.stdout)["id"]) == (0, job)
    listed = json.loads(invoke("jobs", "--server", service.url, "--json").stdout)
    assert listed[0]["id"] == job
    assert not {each["id"] for each in listed} & set(job_ids)
