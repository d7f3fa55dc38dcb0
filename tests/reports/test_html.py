"""report.html, in Chromium."""

import os
import re
import shutil
from urllib.parse import quote

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright
from reports.runs import (
    HOSTILE,
    MISS,
    NODE,
    changed_run,
    changes_full_of,
    merged_run,
    mismatch,
    mixed_run,
    passed,
    run_full_of,
    run_of,
    unsupported,
)

from ovaction.records.results import Operator
from ovaction.records.runs import Selection, Shard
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


def opened(page):
    return page.locator(".model[open] .name")


def copied(page, button):
    """What the button puts on the clipboard, as pasting it shows."""
    button.click()
    expect(page.get_by_role("button", name="Copied")).to_be_focused()
    page.evaluate("document.body.append(Object.assign(document.createElement('textarea'), {id: 'pad'}))")
    page.locator("#pad").press("Control+v")
    return page.locator("#pad").evaluate("pad => (pad.remove(), pad.value)")


def test_a_merge_shows_each_part_with_its_own_command_and_filter(show):
    page = show(merged_run())
    expect(names(page)).to_have_text(["classifier at bf16", "good at f32"])
    parts = ["Part 1: zoo on CPU at f32; exclude classifier", "Part 2: zoo on CPU at bf16"]
    expect(page.locator(".scope > span")).to_have_text(parts)
    page.get_by_role("tab", name="Run").click()
    commands = ["ovaction run zoo --exclude=classifier", "ovaction run zoo --precision bf16"]
    expect(page.locator(".pasteable:visible pre")).to_have_text(commands)
    expect(page.locator("dt", has_text="Exclude")).to_have_count(0)
    assert copied(page, page.get_by_role("button", name="Copy command").last) == commands[1]


def test_a_link_opens_on_its_model_however_far_down_it_is(show):
    wanted = "zz/a+b &model=c  #é%20.onnx"
    crowd = [unsupported(f"m{i}", cause=f"Op{i % 40}") for i in range(400)]
    rare = [unsupported(name, cause="Rare") for name in (*"abcdefgh", wanted)]
    page = show(run_of(*crowd, *rare), f"#model={quote(wanted, safe='')}")
    expect(opened(page)).to_be_in_viewport()
    assert opened(page).inner_text() == wanted  # as drawn, so its two spaces are kept
    assert copied(page, page.get_by_role("button", name="Copy link")) == page.url
    page.goto(page.url.partition("#")[0] + "#model=100%")
    expect(page.get_by_text("This report has no model 100%.")).to_be_visible()


def test_a_link_tells_the_results_of_one_model_apart(show):
    page = show(run_of(passed(), mismatch("good", device="GPU")), "#model=good")
    expect(opened(page)).to_have_text("good on GPU")
    page.get_by_text("good on CPU").click()
    page.reload()
    expect(opened(page)).to_have_text("good on CPU")


def test_back_and_reload_keep_the_search_the_model_and_the_tab(show):
    page = show(run_of(passed("alpha"), passed("beta-1"), passed("beta-2")))
    search = page.get_by_label("Search models")
    search.press_sequentially("beta")
    page.get_by_text("beta-2").click()
    page.get_by_role("tab", name="Operators").click()
    assert page.url.endswith("#model=beta-2&tab=operators&q=beta")
    page.reload()
    expect(page.get_by_role("tab", selected=True)).to_have_text("Operators")
    page.go_back()
    expect(opened(page)).to_be_visible()
    expect(opened(page)).to_have_text("beta-2")
    page.go_back()
    expect(opened(page)).to_have_count(0)
    expect(search).to_have_value("beta")
    page.go_back()
    expect(names(page)).to_have_text(["alpha", "beta-1", "beta-2"])


def test_many_causes_get_an_overview_that_leads_to_their_models_and_fits_a_phone(show):
    imports = [unsupported(f"u{i}", cause=f"ai.onnx.ml::LabelEncoder{i % 30}") for i in range(60)]
    page = show(run_of(*imports, *(mismatch(f"m{i}") for i in range(25))), viewport={"width": 1200, "height": 720})
    rows = page.locator(".overview tbody tr")
    expect(rows).to_have_text(["import 60Unsupported operator6030", "compare 25Outputs differ251"])
    expect(rows.last).to_be_in_viewport()
    expect(opened(page)).to_have_count(0)
    page.get_by_role("button", name="Unsupported operator").click()
    expect(page.get_by_role("status")).to_have_text("60 of 85")
    page.set_viewport_size({"width": 360, "height": 720})
    cause = page.locator(".group:not([open]) .cause").first
    cause.scroll_into_view_if_needed()
    expect(cause).to_be_in_viewport(ratio=1)


def test_search_finds_operators_as_the_page_prints_them_and_any_other_of_its_words(show):
    def using(name, domain, op_type, opset):
        return passed(name, operators=(Operator(domain, op_type, opset, 1),))

    page = show(
        run_of(
            using("text", "ai.onnx", "StringNormalizer", 10),
            using("labels", "ai.onnx.ml", "LabelEncoder", 2),
            using("old", "ai.onnx", "Conv", 11),
            using("new", "ai.onnx", "Conv", 22),
            using("namesake", "custom", "Conv", 11),
            mismatch(diagnosis=NODE, checks=(replace(MISS, output="boxes"),), cached=True),
        )
    )
    found = {
        "op:ai.onnx::StringNormalizer": ["text"],
        "op:LabelEncoder": ["labels"],
        "op: Conv": ["namesake", "new", "old"],
        "op:conv@22": ["new"],
        '"try int32" boxes reused': ["wrong"],
    }
    for query, models in found.items():
        page.get_by_label("Search models").fill(query)
        expect(names(page)).to_have_text(models)
    page.get_by_role("tab", name="Operators").click()
    page.get_by_role("row", name=re.compile(r"^Conv 11")).get_by_role("button").click()
    expect(names(page)).to_have_text(["old"])


def test_what_was_not_checked_is_visible(show):
    run = run_of(
        mismatch(checks=(replace(MISS, passing_atol=None, passing_rtol=None),)),
        complete=False,
        unfinished=1,
        unfinished_ids=("late",),
        selection=Selection(exclude=("^huge/",)),
    )
    page = show(run)
    expect(page.locator(".verdict")).to_contain_text("Exclude: ^huge/")
    expect(page.locator("section", has_text="Not finished").locator(".name")).to_have_text("late")
    expect(page.locator(".miss")).to_contain_text("No rtol or atol would make it pass.")
    expect(page.locator(".miss")).not_to_contain_text("Would pass with")
    expect(page.locator(".evidence")).to_contain_text("docs/troubleshooting.md, under failing and mismatch")
    assert (
        copied(page, page.get_by_role("button", name="Copy command"))
        == "ovaction explain --include '^wrong$' 'my models'"
    )
    page.get_by_role("tab", name="Operators").click()
    expect(page.get_by_role("tabpanel")).not_to_contain_text(re.compile("Abs|never tested|no model uses"))


def test_keys_leave_the_search_and_go_past_the_last_drawn_row(show):
    page = show(run_of(*(passed(f"m{i:02}") for i in range(25))))
    expect(page.get_by_text("Keys: / to search")).to_be_visible()
    for key in ("/", "m", "Escape", *"j" * 23, "k", "Enter"):
        page.keyboard.press(key)
    expect(opened(page)).to_have_text("m21")
    expect(page.get_by_label("Search models")).to_have_value("m")
    for key in ("/", "Enter", "Enter"):
        page.keyboard.press(key)
    expect(opened(page)).to_have_text(["m00", "m21"])


def test_changed_models_lead_and_each_has_its_plots_and_its_rule(show):
    page = show(changed_run())
    expect(page.locator(".changes .link")).to_have_text(["retrained", "frozen", "heavy", "quantized", "resaved"])
    expect(page.locator(".tile")).to_contain_text(["3 Changed", "1 Accepted", "1 Values match", "1 Unchanged"])
    page.get_by_role("button", name="retrained").click()
    evidence = page.locator(".model[open] .evidence")
    expect(evidence).to_contain_text('The first tensor that moves is "/fc/out", from Gemm: number 49 of 49')
    expect(evidence.locator(".bars")).to_have_text("generated0.4%sample_13.2%")
    smaller, larger = (bar.bounding_box()["width"] for bar in evidence.locator(".bars i").all())
    assert smaller < larger
    expect(evidence.locator(".trace .first")).to_have_attribute("title", "/fc/out (Gemm): 3.2%")
    assert 'match = "./retrained"\naccept = "0123456789ab"' in copied(page, evidence.get_by_text("Copy rule"))


def test_hostile_text_in_a_change_or_a_part_stays_text(show):
    page = show(changes_full_of("".join(HOSTILE)), bypass_csp=True, viewport={"width": 400, "height": 800})
    for depth in ("details", "details.model"):
        page.locator(depth).evaluate_all("all => all.forEach((one) => one.open = true)")
        expect(page.locator(f"{depth}:not(:has(> :nth-child(2)))")).to_have_count(0)
    expect(page.locator(".trace")).to_have_count(2)
    expect(page.locator("img, a, main script, header script")).to_have_count(0)
    assert page.evaluate("[window.pwned, document.scripts.length]") == [None, 2]
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
