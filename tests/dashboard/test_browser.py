"""The dashboard in Chromium."""

import csv
import hashlib
import json
import re
import shlex

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from tests.dashboard.stock import ESTIMATE_US, FOREVER_S, LADDER, MARKUP, start
from tests.service.records import trial
from tiletune.cli import tiletune
from tiletune.client.api import Client
from tiletune.client.worker_wire import Ending, Report
from tiletune.service import leases


def plotted(page, chart=0):
    """The heights of the points that Chart.js holds, by series."""
    drawn = f"window.Chart?.getChart(document.querySelectorAll('canvas')[{chart}])"
    page.wait_for_function(f"() => !!{drawn}")
    series = page.evaluate(f"{drawn}.data.datasets.map(d => [d.label, d.data])")
    return {label: [point["y"] for point in points] for label, points in series}


def stat(page, label):
    return page.locator(".stat", has=page.locator("dt", has_text=label))


def test_sign_in_submit_watch_open_the_winner_download_and_call_it(stranger, site, monkeypatch, tmp_path):
    page = stranger
    page.goto("/jobs/new?trials=1&target=h100")
    page.get_by_label("Token").fill(site.secrets["submit"])
    page.keyboard.press("Enter")
    page.get_by_label("Shapes").fill("72 X 40 x 56")
    page.get_by_label("as in Linear").check()
    page.get_by_label("Add a bias").check()
    expect(page.locator("#preview")).to_contain_text("72x40x56 f16 trans_b bias")
    page.get_by_role("button", name="Tune 1 problem").click()

    expect(page.locator("h1")).to_contain_text("succeeded")
    expect(page.locator("#search")).to_contain_text("nothing is timed")
    expect(page.locator("#trials tbody tr")).to_have_count(1)
    assert page.locator("canvas").count() == 0
    page.get_by_role("link", name="Open the winner").click()

    expect(page.locator("h1")).to_have_text("72x40x56 f16 trans_b bias on h100 emulated")
    expect(page.get_by_role("region", name="Checks")).to_contain_text("random values")
    assert "µs" not in page.locator("main").inner_text()
    with Client(site.url, site.secrets["read"]) as client:
        kernel = client.kernel(int(page.url.rpartition("/")[2]))
    for name, suffix, sha256 in ("binary", ".cubin", kernel.binary_sha256), ("source", ".cu", kernel.source_sha256):
        with page.expect_download() as download:
            page.get_by_role("link", name=f"Download {name}").click()
        assert download.value.suggested_filename.endswith(suffix)
        assert hashlib.sha256(download.value.path().read_bytes()).hexdigest() == sha256
    page.locator("[data-load]").scroll_into_view_if_needed()
    assert page.locator(".numbered pre").last.text_content().strip() == download.value.path().read_text().strip()

    page.get_by_role("button", name="Copy").first.click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    monkeypatch.setenv("TILETUNE_TOKEN", site.secrets["read"])
    exec(page.evaluate("navigator.clipboard.readText()"), names := {})
    assert names["c"].shape == (72, 40)
    assert (names["c"] == 56 + 1).all()

    monkeypatch.chdir(tmp_path)
    for command in page.locator("#pinning").inner_text().splitlines():
        assert CliRunner().invoke(tiletune, [*shlex.split(command)[1:], "--server", site.url]).exit_code == 0
    assert kernel.binary_sha256 in (tmp_path / "tiletune.lock").read_text()

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_a_wrong_token_is_explained_and_a_reader_cannot_submit(stranger, site):
    page = stranger
    page.goto("/sign-in?next=//127.0.0.1:1/")
    page.get_by_label("Token").fill("mistyped")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not known here")
    assert "401" in page.complaints.pop()
    page.get_by_label("Token").fill(site.secrets["read"])
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{site.url}/")
    page.get_by_role("link", name="New job").click()
    expect(page.locator("main")).to_contain_text("cannot submit jobs")


def test_the_list_filters_sorts_pages_and_exports_from_the_keyboard(page, site):
    page.goto("/")
    page.keyboard.press("/")
    page.keyboard.type("a100")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{site.url}/?target=a100")
    expect(stat(page, "Against the vendor")).to_contain_text("20 : 40")
    page.get_by_role("link", name="Time", exact=True).press("Enter")
    page.wait_for_url("**sort=time")
    assert page.locator("td.m").all_inner_texts() == [str(m) for m in LADDER[:50]]
    page.keyboard.press("]")
    page.wait_for_url("**page=2")
    assert page.locator("td.m").all_inner_texts() == [str(m) for m in LADDER[50:]]
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").press("Enter")
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    assert [(int(row["m"]), float(row["time_us"])) for row in rows] == [(m, 10 + m) for m in LADDER]
    for key in "j", "j", "j", "k", "Enter":
        page.keyboard.press(key)
    expect(page.locator("h1")).to_contain_text("52x512x512")
    assert plotted(page)["tiletune"] == [10 + m for m in LADDER]


def test_losses_are_as_plain_as_wins_and_an_emulated_kernel_has_no_speed(page):
    page.goto("/?target=l4&sort=speedup")
    win, loss, emulated = page.locator("tbody tr").all_inner_texts()
    assert re.search(r"measured\s+10.0 µs\s+53.7\s+87%\s+▲ 1.50×", win)  # noqa: RUF001
    assert re.search(r"measured\s+40.0 µs\s+6.71\s+\d+%\s+▼ 0.50×", loss)  # noqa: RUF001
    assert re.search(r"emulated\s+not timed", emulated)
    assert plotted(page)["l4 f16"] == pytest.approx([2 * 1024 * 512**2 / 10e6, 2 * 512**3 / 40e6])
    assert str(int(ESTIMATE_US)) not in page.locator("main").inner_text()
    page.goto("/?target=l4&evidence=emulated")
    expect(page.locator(".overview")).to_contain_text("Nothing on this page has been timed")


def test_a_measured_job_is_live_and_can_be_cancelled(page, site):
    def report(**fields):
        with site.database.writing() as db:
            leases.accept(db, task, Report(epoch=epoch, planned_trials=10, **fields), FOREVER_S)

    with site.database.writing() as db:
        job, task, epoch = start(db, trials=100, sampler="random")
    with Client(site.url, site.secrets["submit"]) as client:
        behind = client.submit({"m": 8, "n": 8, "k": 8, "dtype": "f16"}, target="h200").id
    page.goto("/fleet")
    expect(page.get_by_role("region", name="Waiting jobs")).to_contain_text("is busy")
    page.get_by_role("link", name=behind[:8]).click()
    expect(stat(page, "Queue position").locator("strong")).to_have_text("1")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel job").click()
    expect(page.locator("h1")).to_contain_text("cancelled")

    page.goto(f"/jobs/{job}")
    page.get_by_role("button", name="Cancel job").focus()
    report(trials=[trial(0, time_us=30), trial(1, time_us=40), trial(2, time_us=20)])
    expect(page.locator("#trials tbody tr")).to_have_count(3)
    expect(stat(page, "Time left")).to_contain_text("about")
    series = plotted(page)
    assert series["best so far"] == [30, 30, 20]
    assert series["cuBLASLt in an earlier job: 24.0 µs"] == [24, 24]
    page.keyboard.press("Enter")
    expect(page.locator("#progress")).to_contain_text("Stopping")
    report(ending=Ending())
    expect(page.locator("[data-live]")).to_have_count(0)


def test_a_finished_search_shows_its_factors_failures_and_sources(page, site):
    page.goto(f"/jobs/{site.stock.job}")
    expect(stat(page, "Trials")).to_contain_text("1 hung, 1 wrong")
    expect(page.locator(".importances dt").first).to_have_text("tile_m")
    page.get_by_role("link", name="wrong 1").click()
    expect(page.locator("#trials tbody tr")).to_have_count(1)
    page.get_by_text(MARKUP).click()
    expect(page.locator("h1")).to_contain_text("Trial 41")
    expect(page.get_by_role("region", name="Source")).to_contain_text("TILE_M")


def test_a_range_shows_time_against_m_and_a_search_for_each_m(page, site):
    page.goto(f"/jobs/{site.stock.range_job}")
    expect(page.locator("#problems")).to_contain_text("1..256x1024x512 f16")
    assert plotted(page)["tiletune"] == [1, 16, 17, 256]
    page.get_by_role("link", name="M = 16").click()
    expect(page.get_by_role("heading", name="Best so far at M = 16")).to_be_visible()
    assert plotted(page, 1)["trial"] == [18, 16]
    page.get_by_role("region", name="Range").get_by_text("17..256").click()
    expect(page.locator("h1")).to_contain_text("256x1024x512")
    assert plotted(page)["tiletune"] == [1, 16, 17, 256]
    expect(page.locator("#pinning")).to_contain_text("tiletune lock 1024x512 --m 1..256 --dtype f16 --target h200")


def test_an_upload_is_previewed_and_nothing_is_left_out_unseen(page, site):
    text = "name,m,n,k,dtype\n<img src=x id=planted>,8,16,32,f16\nbroken,0,1,1,f16\nwide,8,8,8,f32\n"
    page.goto("/jobs/new?target=h200")
    page.get_by_label("workload file").set_input_files(
        {"name": "a.csv", "mimeType": "text/csv", "buffer": text.encode()}
    )
    preview = page.locator("#preview")
    for words in "line 3", "8x8x8 f32", "tf32", "<img src=x id=planted>":
        expect(preview).to_contain_text(words)
    page.get_by_label("Shapes").fill("8x8")
    expect(preview).to_contain_text("'8x8' is not MxNxK")
    page.get_by_label("or a range").fill("1..64")
    expect(preview).to_contain_text("1..64x8x8 f16")
    page.get_by_label("or a range").clear()
    # Typed and sent at once, before the preview could show what would be left out.
    page.get_by_label("Shapes").evaluate(
        "box => { box.value = ''; box.dispatchEvent(new Event('input', {bubbles: true})); box.form.requestSubmit() }"
    )
    page.get_by_role("button", name="Tune 1 problem, leaving out 2").click()
    expect(page.locator("#problems tbody")).to_contain_text("8x16x32 f16")
    with Client(site.url, site.secrets["submit"]) as client:
        assert len(client.cancel(page.url.rpartition("/")[2]).tasks) == 1


def test_a_lane_is_picked_out_as_its_record_says(page):
    page.goto("/intrinsics?target=a100")
    page.get_by_role("link", name="mma.m16n8k16.bf16").click()
    page.get_by_label("Lane", exact=True).fill("5")
    held = page.get_by_role("region", name="Accumulator").locator("path:not(.dim)")
    assert held.text_content().endswith("(1, 2) (1, 3) (9, 2) (9, 3)")
    assert held.get_attribute("d").startswith("M2 1h1v1h-1zM3 1")
    assert page.url.endswith("?lane=5")


def test_every_page_fits_a_phone_in_the_dark_and_keeps_text_as_text(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    stock = site.stock
    paths = ["/", "/jobs", "/jobs/new?shapes=</textarea>" + MARKUP, f"/jobs/{stock.job}", "/fleet", "/intrinsics"]
    paths += [f"/kernels/{each}" for each in (stock.win, stock.emulated, stock.withdrawn)] + [
        f"/jobs/{stock.range_job}"
    ]
    for path in *paths, "/intrinsics/mma.m16n8k64.s4", f"/?intrinsic={MARKUP}":
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        assert page.locator("#planted, header i").count() == 0, path

    def brightness():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    assert brightness() < 64
    page.keyboard.press("t")
    page.reload()
    assert brightness() > 192


def test_a_live_page_says_when_the_service_is_away(page):
    page.goto("/fleet")
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("no longer live")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_be_hidden()
    page.complaints[:] = [text for text in page.complaints if "ERR_INTERNET_DISCONNECTED" not in text]


def test_the_http_reference_needs_no_other_site(page):
    page.goto("/docs")
    page.get_by_text("Submit Job").click()
    assert json.loads(page.locator(".body-param__example").inner_text())["target"] == "h100"
