"""report.html, in Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from ovaction.reports.html import render_html

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*OFFLINE, "--no-first-run", "--disable-sync"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a run's report. The test fails on any error in the page, and on any request but that for the file."""
    trouble, pages = [], []

    def open_report(run, address="", **settings):
        file = tmp_path / "report.html"
        file.write_bytes(render_html(run))
        page = browser.new_page(offline=True, **settings)
        pages.append(page)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.on(
            "request", lambda request: request.url.partition("#")[0] == file.as_uri() or trouble.append(request.url)
        )
        page.goto(file.as_uri() + address)
        return page

    yield open_report
    for page in pages:
        page.close()
    assert trouble == []
