"""report.html, in Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from reports.runs import HOSTILE, mismatch, mixed_run, passed, run_full_of, run_of, unsupported

from ovaction.records.runs import Shard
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

    def open_report(run, **settings):
        file = tmp_path / "report.html"
        file.write_bytes(render_html(run))
        page = browser.new_page(offline=True, **settings)
        pages.append(page)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))
        page.goto(file.as_uri())
        return page

    yield open_report
    for page in pages:
        page.close()
    assert trouble == []


def names(page):
    return page.locator(".name:visible")


def test_the_verdict_leads_and_the_first_regression_is_open_with_its_evidence(show):
    page = show(mixed_run())
    expect(page.locator(".verdict.failed h1")).to_contain_text("Gate failed: 1 regressed")
    evidence = page.locator(".evidence")
    for text in ('Mod "block3/mod"', "2 of 6 values", "got 6.0, expected 6.6", "atol=1e-07 (the default)", "atol=0.6"):
        expect(evidence).to_contain_text(text)
    expect(evidence.get_by_role("img")).to_have_accessible_name("Errors: 4 within the tolerance, 2 beyond it")


def test_search_and_filters_narrow_the_list(show):
    page = show(mixed_run())
    search = page.get_by_label("Search models")
    search.fill("BLOCK3 broke")
    expect(names(page)).to_have_text(["broke"])
    search.fill("generated")
    expect(page.locator(".evidence")).to_contain_text("seed 7")
    expect(page.locator(".evidence")).to_contain_text("(measured noise)")
    search.fill("nothing like it")
    expect(page.get_by_text("No model matches.")).to_be_visible()
    search.fill("")
    page.get_by_role("button", name="Known failures").click()
    expect(names(page)).to_have_text(["expected", "shifted"])
    page.get_by_role("button", name="Known failures").click()
    page.get_by_label("With warnings").check()
    expect(names(page)).to_have_text(["vacuous"])


def test_one_device_can_be_picked(show):
    page = show(run_of(passed(), mismatch("good", device="GPU")))
    page.get_by_label("Device").select_option("GPU")
    expect(names(page)).to_have_text(["good on GPU"])


def test_an_operator_leads_to_its_models(show):
    page = show(mixed_run())
    page.get_by_role("tab", name="Operators").click()
    expect(page.locator(".cloud")).to_have_text("Abs")
    page.get_by_role("button", name="custom::Unheard").first.click()
    expect(names(page)).to_have_text(["unheard", "expected"])


def test_the_keyboard_alone_finds_and_opens_a_model(show):
    page = show(run_of(passed("alpha"), passed("beta-1"), passed("beta-2")))
    for key in ("/", *"beta", "Tab", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".model[open] .name")).to_have_text("beta-2")
    expect(page.locator(".evidence")).to_contain_text("rtol=0.001")
    page.get_by_role("tab", name="Models").focus()
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_text("ovaction run 'my models'")).to_be_visible()


def test_the_theme_follows_the_system_and_the_button(show):
    page = show(mixed_run(), color_scheme="dark")
    expect(page.locator("html")).to_have_css("background-color", "rgb(14, 17, 22)")
    page.get_by_role("button", name="Light theme").click()
    expect(page.locator("html")).to_have_css("background-color", "rgb(245, 246, 248)")


@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_text_stays_text_even_without_the_content_policy(text, show):
    page = show(run_full_of(text), bypass_csp=True, viewport={"width": 400, "height": 800})
    for depth in ("details.group", "details.model", "details.notice"):
        page.locator(depth).evaluate_all("all => all.forEach((one) => one.open = true)")
        expect(page.locator(f"{depth}:not(:has(> :nth-child(2)))")).to_have_count(0)
    expect(page.locator(".evidence")).to_have_count(9)
    expect(names(page).first).to_contain_text(text[:12].split("\r")[0])
    expect(page.locator("img, a, main script")).to_have_count(0)
    assert page.evaluate("[window.pwned, document.scripts.length]") == [None, 2]
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert "\u202e" not in page.locator("main").text_content()


def test_eighteen_thousand_models_draw_few_elements_and_all_can_be_found(show):
    failures = [unsupported(f"bad/{i}", cause=f"Op{i % 3000}") for i in range(9000)]
    page = show(run_of(*failures, *(passed(f"good/{i}.onnx") for i in range(9000))))
    assert page.locator("*").count() < 1500
    page.get_by_role("button", name="Show 200 more of 8,980").click()
    expect(page.locator(".name", has_text="good/")).to_have_count(220)
    page.get_by_label("Search models").fill("good/8999.")
    expect(names(page)).to_have_text(["good/8999.onnx"])
    expect(page.get_by_role("status")).to_have_text("1 of 18,000")


@pytest.mark.parametrize(
    ("run", "mood", "text"),
    [
        (run_of(passed(), complete=False), "cancelled", "these results are partial"),
        (run_of(shard=Shard(2, 4)), "passed", "No model was tested."),
        (run_of(passed(stage="validate", checks=()), mode="validate"), "passed", "only validated"),
        (run_of(mismatch(closes_gate=False), fail_on="never"), "caution", "not enforced"),
    ],
)
def test_a_run_that_is_no_plain_verdict_says_so(run, mood, text, show):
    page = show(run)
    expect(page.locator(f".verdict.{mood}")).to_be_visible()
    expect(page.get_by_text(text)).to_be_visible()


def test_with_scripts_off_the_page_still_gives_the_verdict_and_the_failures(show):
    page = show(mixed_run(), java_script_enabled=False)
    assert "Gate failed" in page.inner_text("h1")
    assert 'Diverging node: Mod "block3/mod"' in page.inner_text("main")
