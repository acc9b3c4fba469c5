"""What needs no browser: statuses, headers, the export, the drawings and the examples."""

import csv
import re

import httpx
import pytest

from tests.dashboard import stock
from tests.service.conftest import database, location, postgres  # noqa: F401
from tests.service.records import PROBLEM
from tiletune.client.importers import import_bytes
from tiletune.client.settings import Settings
from tiletune.client.wire import JobRequest
from tiletune.embedded import LocalService
from tiletune.kernels.intrinsics import INTRINSICS, intrinsic
from tiletune.kernels.support import legal_schedules
from tiletune.kernels.targets import find_target
from tiletune.service import jobs
from tiletune.service.dashboard.drawings import fragments, tile_levels


@pytest.fixture
def fresh(location):  # noqa: F811
    with LocalService(Settings(database=location), "127.0.0.1", 0, ()) as own, httpx.Client(base_url=own.url) as http:
        yield http


def test_every_page_works_empty_and_filled_on_each_database(fresh, database):  # noqa: F811
    http = fresh
    for path, advice in ("/", "Tune a first shape"), ("/jobs", "Submit shapes"), ("/fleet", "tiletune worker"):
        assert advice in http.get(path).text
    with database.writing() as db:
        held = stock.fill(db)
        running, *_ = stock.start(db, budget_s=60)
        jobs.create(db, JobRequest(problems=[PROBLEM]), find_target("mi300x"))
    assert "No live rocm worker has the target mi300x" in http.get("/fleet").text
    for path in "/jobs", f"/jobs/{running}", f"/jobs/{held.job}", f"/kernels/{held.loss}", "/kernels.csv":
        assert http.get(path).status_code == 200, path

    def listed(query):
        return [int(found) for found in re.findall(r'class="row" href="/kernels/(\d+)', http.get(f"/?{query}").text)]

    assert listed("target=l4&sort=time") == [held.win, held.loss, held.emulated]
    assert listed("target=L4&sort=time&order=desc&m=&page=99") == [held.loss, held.win, held.emulated]
    assert listed("sort=target&order=desc")[:3] == [held.emulated, held.win, held.loss]
    assert listed("m=1024&n=512&dtype=half&intrinsic=wgmma.m64nNk16.f16") == [held.win]


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/?m=many", 422, "m: must be a whole number"),
        ("/?sort=colour", 422, "sort:"),
        ("/?page=0", 422, "page:"),
        ("/?target=l4&m=7", 200, "No kernel matches"),
        ("/kernels.csv?dtype=f17", 422, "unknown type"),
        ("/kernels/999999", 404, "there is no kernel 999999"),
        ("/jobs/nope", 404, "there is no job"),
        ("/jobs/{job}?problem=2", 404, "no problem 2"),
        ("/jobs/{job}/problems/1/trials/99", 404, "no trial 99"),
        ("/intrinsics?target=h9000", 422, "unknown target"),
        ("/intrinsics/nope", 404, "unknown intrinsic"),
        ("/static/nope.js", 404, "no page"),
        ("/nowhere", 404, "no page"),
    ],
)
def test_a_bad_address_gets_a_page_that_says_why(http, site, path, status, words):
    reply = http.get(path.format(job=site.stock.job), headers={"Accept": "text/html"})
    assert (reply.status_code, reply.headers["content-type"]) == (status, "text/html; charset=utf-8")
    assert words in reply.text
    assert "default-src 'none'; script-src 'self'; style-src 'self';" in reply.headers["content-security-policy"]


def test_no_data_is_shown_without_a_token(http, site):
    kernel, job = f"/kernels/{site.stock.win}", f"/jobs/{site.stock.job}"
    http.cookies.clear()
    for path in "/", "/kernels.csv", kernel, f"{kernel}/source", job, f"{job}/problems/1/trials/1", "/fleet":
        assert http.get(path).status_code == 401
        assert http.get(path, headers={"Accept": "text/html"}).headers["location"].startswith("/sign-in?next=")
    assert http.get("/v1/kernels", headers={"Accept": "text/html"}).status_code == 401
    assert http.post("/jobs/preview", headers={"Authorization": f"Bearer {site.secrets['read']}"}).status_code == 403


def test_the_export_keeps_text_as_text_and_can_be_imported(http):
    (odd,) = csv.DictReader(http.get("/kernels.csv?target=1e5").text.splitlines())
    assert (odd["target"], odd["binary"][:7]) == ("'1e5", "sha256:")
    export = http.get("/kernels.csv?target=l4&sort=m")
    loss, win, emulated = csv.DictReader(export.text.splitlines())
    assert (loss["speedup"], win["speedup"]) == ("0.5", "1.5")
    assert [emulated[name] for name in ("evidence", "time_us", "tflops", "roofline_share")] == ["emulated", "", "", ""]
    problems = [entry.problem for entry in import_bytes(export.content, "kernels.csv").entries]
    assert problems == [PROBLEM.resized(m=m) for m in (512, 1024, 2048)]


def test_a_kernel_says_how_it_stands(http, site):
    assert "Withdrawn</b> by admin" in http.get(f"/kernels/{site.stock.withdrawn}").text
    loss = http.get(f"/kernels/{site.stock.loss}").text
    for words in "and wins, so the client calls it", "Won a race", f'href="/kernels/{site.stock.withdrawn}"':
        assert words in loss


def test_every_element_is_numbered_with_the_lowest_lane_that_holds_it():
    drawn = [fragment for record in INTRINSICS.values() for fragment in fragments(record) if fragment.layout]
    assert len(drawn) > 100
    for fragment in drawn:
        assert len(fragment.numbers) == fragment.rows
        assert all(len(digits) == len(places.split()) for digits, places in fragment.numbers)
    assert fragments(intrinsic("mma.m16n8k16.f16"))[2].numbers[2][0] == "8899" + "1010" + "1111"
    assert fragments(intrinsic("wmma.rdna3.16x16x16.f16"))[0].numbers[3][0] == "3" * 16  # lane 19 has it too


@pytest.mark.parametrize("target", ["h100", "v100", "mi300x", "rx-7900-xtx"])
def test_the_drawn_tiles_add_up_to_the_schedule(target):
    for schedule in legal_schedules(PROBLEM.resized(m=100), find_target(target))[::17]:
        record = intrinsic(schedule.intrinsic)
        _, block, warp = tile_levels(PROBLEM, schedule, record)
        warps = block.down * block.across * (4 if record.family == "hopper" else 1)
        assert warps == schedule.warps_m * schedule.warps_n
        sums = warp.down * warp.piece_rows * warp.across * warp.piece_columns
        assert sums * block.down * block.across == schedule.tile_m * schedule.tile_n


def test_the_example_jobs_are_ones_that_the_service_takes(http):
    operation = http.get("/openapi.json").json()["paths"]["/v1/jobs"]["post"]
    examples = operation["requestBody"]["content"]["application/json"]["examples"].values()
    assert len(examples) > 1
    for example in examples:
        request = JobRequest(**example["value"])
        request.check(find_target(request.target))
    assert operation["responses"]["202"]["content"]["application/json"]["example"]["state"] == "queued"
