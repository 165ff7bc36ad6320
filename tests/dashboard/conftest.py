import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.dashboard import TOKEN, client_of, serving
from tests.support.needs import require

OFFLINE = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync"""


@pytest.fixture
def address(location):
    with serving() as address:
        yield address


@pytest.fixture
def get(address, recorder):
    """Fetch a page, once all that was recorded is stored."""
    with client_of(address) as client:

        def get(path, **options):
            assert recorder.flush(60)
            return client.get(path, follow_redirects=True, **options)

        yield get


# Not for the session: Playwright's event loop would still be running in other packages' tests.
@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(chromium, "Chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE.split())


@pytest.fixture
def page(browser, address):
    """A signed-in tab. A script error, a dialog or a request to another origin fails its test."""
    context = browser.new_context(base_url=address, viewport={"width": 1280, "height": 700})
    context.request.get("/", params={"token": TOKEN}, max_redirects=0)
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda sent: sent.url.startswith(address) or faults.append(sent.url))
    yield page
    context.close()
    assert not faults
