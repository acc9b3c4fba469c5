"""One service and one browser for all. The service needs tokens, and its emulator tunes whatever the tests submit."""

from dataclasses import dataclass

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import NO_GPU
from tests.dashboard.stock import Stock, fill
from tests.services import started
from tests.tools import program
from tiletune.client.queues import broker_identity
from tiletune.client.wire import Role
from tiletune.service import tokens
from tiletune.service.access import COOKIE
from tiletune.service.database import Database

PATIENCE_MS = 120_000


@dataclass
class Site:
    url: str
    secrets: dict[Role, str]
    stock: Stock
    database: Database


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    home = tmp_path_factory.mktemp("dashboard")
    database = Database(home / "tiletune.db")
    with database.writing() as connection:
        secrets = {role: tokens.create(connection, f"<i>{role}</i>", role)[1] for role in Role}
        stock = fill(connection, broker_identity(str(home / "broker")))
    with started("serve", "--port", "0", "--require-token", TILETUNE_HOME=str(home), **NO_GPU) as process:
        yield Site(process.stdout.readline().split()[-1], secrets, stock, database)


@pytest.fixture
def http(site):
    with httpx.Client(base_url=site.url, cookies={COOKIE: site.secrets["submit"]}, timeout=60) as http:
        yield http


# Playwright keeps an event loop running in this thread, so it must end before tests that start their own.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def stranger(browser, site):
    """A page with no token. Anything in its `complaints` at the end fails the test, a breach of the policy included."""
    with browser.new_context(base_url=site.url, permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.complaints = []
        page.on("console", lambda message: message.type == "error" and page.complaints.append(message.text))
        page.on("pageerror", lambda error: page.complaints.append(str(error)))
        page.on("request", lambda r: r.url.startswith((site.url, "data:", "blob:")) or page.complaints.append(r.url))
        yield page
        assert page.complaints == []


@pytest.fixture
def page(stranger, site):
    stranger.context.add_cookies([{"name": COOKIE, "value": site.secrets["submit"], "url": site.url}])
    return stranger
