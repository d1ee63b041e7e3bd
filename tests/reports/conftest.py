import os

import pytest
from made_up_conversations import release, write_comparison
from playwright.sync_api import expect

from benchmarks.browser import chromium, find_chromium
from dialoflow.reports.reporter import Reporter, by_system

PATIENCE_MS = 15_000


@pytest.fixture(scope="package")
def browser():
    if not find_chromium() and os.environ.get("CI") != "true":
        pytest.skip("Chromium is not on the PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as started:
        yield started


@pytest.fixture(scope="session")
def regression(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_comparison(release("old"), release("new", broken=True), report=str(path))
    return path


@pytest.fixture
def visit(browser):
    """Open a report. The test fails if the page logs an error, breaks its policy or asks the network for anything."""
    contexts, faults = [], []

    def open_page(path, address="", script=None, **settings):
        contexts.append(browser.new_context(offline=True, **{"viewport": {"width": 1400, "height": 900}} | settings))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(path.as_uri()) or faults.append(request.url))
        if script:
            page.add_init_script(script)
        page.goto(f"{path.as_uri()}#{address}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def report_of(tmp_path):
    """The page that `score --report` writes on these conversations."""

    def write(conversations):
        Reporter(str(tmp_path / "report.html")).write(by_system(conversations))
        return tmp_path / "report.html"

    return write


@pytest.fixture
def export(tmp_path):
    def download(page):
        with page.expect_download() as pending:
            page.locator("#export").click()
        pending.value.save_as(tmp_path / pending.value.suggested_filename)
        return tmp_path / pending.value.suggested_filename

    return download
