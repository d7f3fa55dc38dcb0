"""What opens below a model's line."""

import base64
import re

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect
from reports.page.reading import PHONE, fits, jpeg, middle, row, unfold, unfold_all
from reports.runs import (
    BETTER,
    CLASS_LOST,
    HOSTILE,
    changed,
    changed_run,
    changes_full_of,
    labelled,
    moved,
    nine_changes,
    rarer_changes,
    run_full_of,
    run_of,
)

from ovaction.records.changes import OutputDrift, SideFileChange
from ovaction.records.quality import BrokenSample, ClassTally
from ovaction.records.results import Finding
from ovaction.reports.evidence import evidence_of
from ovaction.reports.headlines import headline_of


@pytest.mark.parametrize("run", [nine_changes(), rarer_changes(), changed_run()], ids=["nine", "rarer", "costs"])
def test_each_model_has_the_line_and_the_sentences_of_the_other_reports_and_fits_a_phone(run, show):
    page = show(run, viewport=PHONE)
    unfold_all(page)
    for model in run.models:
        if not model.unchanged:
            text = row(page, model.id).text_content()
            plain = replace(model, quality=None, decoding=None)
            lines = [line for line in evidence_of(plain) if line in evidence_of(model)]
            assert [line for line in [str(headline_of(model)), *lines] if line not in text] == []
    assert fits(page)


def test_drift_is_plotted_for_each_set_and_along_the_graph(show):
    nan = OutputDrift("y", None, "zeros", problem="differs by a NaN", by_set={"generated": 0.0})
    page = show(run_of(changed(), changed("nan", difference=moved(nan))))
    evidence = unfold(page, "retrained")
    expect(evidence.locator(".bars")).to_have_text("generated0.4%sample_13.2%")
    smaller, larger = (bar.bounding_box()["width"] for bar in evidence.locator(".bars i").all())
    assert larger == pytest.approx(8 * smaller, rel=0.01)
    expect(evidence.locator(".trace .first")).to_have_attribute("title", "/fc/out (Gemm): 3.2%")
    expect(evidence.locator(".costs")).to_have_count(0)
    expect(unfold(page, "nan").locator(".bars")).to_have_text(re.compile(r"^zeros\D+generated0%$"))


def test_time_and_memory_are_plotted_and_a_decoder_has_its_first_token_apart(show):
    llm = next(model for model in nine_changes().models if model.id == "llm")
    page = show(run_of(llm, *changed_run().models))
    costs = unfold(page, "heavy").locator(".costs")
    expect(costs.locator(".number")).to_have_text([re.compile("^1.52"), re.compile("^2.00")])
    time, memory = map(middle, costs.locator(".interval.bad b").all())
    same = middle(costs.locator("s").first)
    assert (time - same) / (memory - same) == pytest.approx(0.52, abs=0.01)

    evidence = unfold(page, "llm")
    expect(evidence.locator(".costs .number")).to_contain_text(["1.90", "1.05"])
    expect(evidence.locator(".costs .interval.bad")).to_have_count(1)
    expect(evidence.locator(".sentences")).to_contain_text(re.compile(r"92\.5%.*KL 0\.021"))
    expect(evidence.locator(".continuations dd")).to_have_text(["The cat", "sat on the mat.", r"sat on the\n dog"])
    expect(evidence.locator("mark")).to_have_text(["mat", r"\n"])


def test_quality_leads_with_its_figures_its_bounds_its_classes_and_the_samples_that_broke(show):
    broken = (
        BrokenSample("a.png", "eight", "eight", "three", picture=jpeg()),
        BrokenSample("row 2", "eight", "eight", "one", text="Ate it"),
        BrokenSample("hidden.png", "eight", "eight", "two"),
    )
    page = show(run_of(labelled(quality=replace(CLASS_LOST, broken=broken))))
    quality = page.locator(".evidence > .quality:first-child")
    expect(quality.locator(".stat b")).to_have_text(["worse", "88.5% → 92.9%", "98", "45"])
    limit, same, gain = (middle(quality.locator(f".interval {part}")) for part in "usb")
    band, point = quality.locator(".interval i").bounding_box(), same - limit
    drawn = [(at - same) / point for at in (band["x"], gain, band["x"] + band["width"])]
    assert drawn == pytest.approx([2.7, 4.4, 6.1], abs=0.1)
    expect(quality.locator("tbody tr")).to_have_text(["eight11081.8%50.0%", "seven12082.5%98.3%"])

    picture, text, hidden = quality.locator(".sample").all()
    expect(picture.locator("img")).to_have_js_property("naturalWidth", 8)
    expect(picture.locator("dd")).to_have_text(["eight", "eight", "three"])
    expect(text.locator("q")).to_have_text("Ate it")
    expect(hidden.locator("img, q")).to_have_count(0)
    expect(hidden.locator("dd").last).to_have_text("two")


def test_quality_gives_way_to_what_closed_the_gate(show):
    page = show(run_of(labelled(quality=BETTER, concerns=("interface",), interface=("The input is gone.",))))
    expect(page.locator(".evidence > :first-child")).to_contain_text("The input is gone.")
    expect(page.locator(".quality")).to_be_visible()


def test_of_a_thousand_classes_the_worst_come_first_and_any_can_be_found(show):
    classes = [ClassTally(f"class {i}", 50, 40 - i % 7, 40) for i in range(999)] + [ClassTally("eight", 500, 380, 400)]
    page = show(run_of(labelled(quality=replace(CLASS_LOST, classes=tuple(classes)))))
    listed = page.locator(".classes td:first-child")
    expect(listed).to_have_text(["eight", *(f"class {i}" for i in range(6, 69, 7))])
    page.locator(".classes .more").press("Enter")
    expect(page.locator(".classes tbody tr").nth(10)).to_be_focused()
    page.get_by_label("Find a class").fill("class 994")
    expect(listed).to_have_text(["class 994"])


def test_findings_of_any_metric_and_side_files_are_all_listed(show):
    findings = tuple(Finding("unheard-of metric", "y", 0.5, part=f"column {i}") for i in range(12))
    side_files = tuple(SideFileChange("config.json", f"key {i} is gone") for i in range(12))
    page = show(run_of(replace(changed(side_files=side_files), findings=findings)))
    unfold_all(page)
    expect(page.locator(".part li", has_text="unheard-of metric: 0.5")).to_have_count(12)
    expect(page.locator(".part li", has_text="config.json")).to_have_count(12)


def test_a_picture_can_only_be_an_image(show):
    markup = b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="top.pwned=1"/>'
    pictures = [base64.b64encode(markup).decode(), "elsewhere.png", '" onerror="window.pwned=1', "A", *HOSTILE]
    broken = tuple(BrokenSample("a", "b", "c", "d", picture=picture) for picture in pictures)
    page = show(run_of(labelled(quality=replace(CLASS_LOST, broken=broken))), bypass_csp=True)
    expect(page.locator("img")).to_have_attribute("src", f"data:image/jpeg;base64,{pictures[0]}")
    expect(page.locator("img")).to_have_js_property("complete", True)
    assert page.evaluate("[window.pwned, document.images[0].naturalWidth]") == [None, 0]


@pytest.mark.parametrize(("full_of", "diff"), [(run_full_of, False), (changes_full_of, False), (changes_full_of, True)])
def test_hostile_text_stays_text_even_without_the_content_policy(full_of, diff, show):
    run = replace(full_of("".join(HOSTILE)), diff=diff)
    page = show(run, bypass_csp=True, viewport=PHONE)
    unfold_all(page)
    expect(page.locator(".evidence")).to_have_count(len(run.models) + len(run.unfinished_ids))
    expect(page.locator("img, a, main script, header script")).to_have_count(0)
    assert page.evaluate("[window.pwned, document.scripts.length]") == [None, 2]
    assert fits(page)
    assert "\u202e" not in page.locator("main").text_content() + page.locator("header").text_content()
