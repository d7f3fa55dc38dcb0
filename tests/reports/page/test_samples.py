"""Figures of any metric, agreement, and the samples that differ with both answers."""

import re

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect
from reports.page.reading import PHONE, fits, jpeg, middle, names, unfold, unfold_all
from reports.runs import BETTER, CLASS_LOST, HOSTILE, changed, labelled, run_of

from ovaction.records.quality import METRICS, Agreement, BrokenSample, ClassTally, Disagreement, Gap, View
from ovaction.reports.html import render_html

RIGHT = View(pieces=(("right", "the cat sat"),))
MISREAD = View(pieces=(("right", "the "), ("missing", "cat"), ("wrong", "hat"), ("right", " sat")))
FOUND = View(pieces=(("right", "Paris"), ("wrong", "Lyon")), is_list=True)
NOT_FOUND = View(pieces=(("missing", "Paris"), ("wrong", "Lyon"), ("wrong", "Nice")), is_list=True)
SAMPLES = (
    BrokenSample("street.jpg", "2 cars", "2 cars", "1 car", views=(View(jpeg(64, 48)), View(jpeg(32, 24)))),
    BrokenSample("a.wav", "the cat sat", "the cat sat", "the hat sat", views=(RIGHT, MISREAD)),
    BrokenSample("row 3", "Paris", "rank 1", "rank 9", text="capital of France", views=(FOUND, NOT_FOUND)),
)
AGREEMENT = Agreement(
    "detect",
    500,
    share=0.9,
    low=0.87,
    differing=41,
    in_words="lost 14 of 212 boxes",
    worse_classes=("person",),
    unit="image",
    item="box",
    classes=(ClassTally("person", 30, 16, 30),),
    examples=SAMPLES,
    min_agreement=0.95,
    reached=False,
)


def unlabelled(name="unlabelled", **fields):
    return replace(changed(name, concerns=("quality",)), agreement=replace(AGREEMENT, **fields))


@pytest.mark.parametrize(
    "model", [labelled(quality=replace(CLASS_LOST, broken=SAMPLES)), unlabelled()], ids=["labels", "none"]
)
def test_both_answers_stand_side_by_side_and_are_marked_by_more_than_colour(model, show):
    page = show(run_of(model), viewport=PHONE)
    drawn, read, ranked = page.locator(".sample").all()
    old, new = drawn.locator("img").all()
    expect(old).to_have_js_property("naturalWidth", 64)
    expect(new).to_have_js_property("naturalWidth", 32)
    assert old.bounding_box()["y"] == new.bounding_box()["y"]
    assert middle(old) < middle(new)
    expect(drawn.locator("figcaption")).to_have_text(["old 2 cars", "new 1 car"])
    expect(read.locator(".pieces")).to_have_text(["the cat sat", "the cathat sat"])
    expect(ranked.locator("q")).to_have_text("capital of France")
    expect(ranked.locator("ol").last.locator("li")).to_have_text(["Paris", "Lyon", "Nice"])

    shape = "one => getComputedStyle(one).textDecorationLine + getComputedStyle(one, '::before').content"
    for card in (read, ranked):
        assert len({card.locator(kind).first.evaluate(shape) for kind in (".right", ".wrong", ".missing")}) == 3
    assert fits(page)


def test_agreement_is_drawn_against_its_limit_in_the_tasks_words_and_told_once(show):
    page = show(run_of(unlabelled(cosine=0.9921)))
    panel = page.locator(".evidence > .agreement:first-child")
    expect(panel.locator(".stat b")).to_have_text(["90%", "41", "0.992"])
    expect(panel.locator(".stats")).to_contain_text("500 images")
    limit, same, share = (middle(panel.locator(f".interval {part}")) for part in "usb")
    assert (same - share) / (same - limit) == pytest.approx(2, abs=0.05)
    expect(panel.locator(".losses tr")).to_have_text(["ClassBoxesLost", "person3014"])
    expect(panel.locator(".part > summary")).to_have_text("Images that differ (3 of 41)")
    assert page.inner_text("main").count("lost 14 of 212 boxes") == 1
    assert page.inner_text("main").count("at least 87%") == 1


def test_the_rows_to_label_are_counted_and_left_out():
    rows = tuple(Disagreement(f"to-label/{i}.png", "cat", "dog") for i in range(10_000))
    page = render_html(run_of(unlabelled(to_label=rows)))
    assert b"to-label/" not in page
    assert page.count(b"10,000 of") == 2  # with scripts, and without


def test_each_metric_is_plotted_in_its_own_unit_and_direction(show):
    rose = replace(BETTER, old=0.5, new=0.6, low=0.05, high=0.15, classes=(), broken=())
    page = show(run_of(*(labelled(name, replace(rose, metric=name)) for name in METRICS)))
    unfold_all(page)
    panels = page.locator(".model").evaluate_all(
        """rows => rows.map((row) => [row.querySelector(".name").textContent, [
            row.querySelector(".quality .number").textContent,
            row.querySelector(".interval").classList.contains("good"),
            Math.sign(parseFloat(row.querySelector("s").style.left) - parseFloat(row.querySelector("u").style.left)),
        ]])"""
    )
    assert dict(panels) == {
        name: ["+10.0 points" if metric.is_share else "+0.1", metric.sign > 0, metric.sign]
        for name, metric in METRICS.items()
    }


def test_gaps_groups_and_samples_without_labels_are_shown(show):
    gaps, groups = (Gap("its probabilities are capped at 0.8"),), (ClassTally("night", 50, 20, 40),)
    classes = (*BETTER.classes, ClassTally("never labelled", 0, 0, 0))
    words = {"unit": "query", "item": "box", "classes": classes}
    partial = replace(BETTER, samples=1000, unlabelled=900, old=0.2, new=0.8, fixed=80, broke=30)
    capped = labelled("capped", replace(BETTER, gaps=gaps, groups=groups, **words), concerns=("outputs",))
    page = show(run_of(capped, labelled("partial", partial)))
    panel = unfold(page, "capped").locator(".quality:first-child")
    expect(panel.locator(".callout")).to_contain_text("capped at 0.8")
    expect(panel.locator(".stats").first).to_contain_text("1,197 queries")
    expect(panel.locator("th:nth-child(2)")).to_have_text(["Boxes", "Queries"])
    expect(panel.locator("tbody tr")).to_have_text([re.compile("^eight"), re.compile("^seven"), "night5080.0%40.0%"])

    panel = unfold(page, "partial").locator(".quality")
    expect(panel.locator(".stat b")).to_have_text(["better", "20.0% → 80.0%", "900", "80", "≤ 30"])
    expect(panel.locator(".stats").first).to_contain_text("on 100 samples")
    expect(panel.locator(".bars .number")).to_have_text("+5.0 points")
    page.get_by_label("Search models").fill("cover probabilities")
    expect(names(page)).to_have_text(["capped"])


def test_hostile_answers_stay_text_even_without_the_content_policy(show):
    text = "".join(HOSTILE)
    pieces = tuple((kind, text) for kind in ("right", "wrong", "missing"))
    sample = BrokenSample(text, text, text, text, text, text, (View(text, pieces), View('" onerror="x', pieces, True)))
    tallies = (ClassTally(text, 2, 0, 2),)
    both = {"unit": text, "item": text, "gaps": (Gap(text),), "classes": tallies, "worse_classes": (text,)}
    quality = replace(CLASS_LOST, broken=(sample,), groups=tallies, **both)
    model = replace(unlabelled(in_words=text, examples=(sample,), **both), quality=quality)
    page = show(run_of(model), bypass_csp=True, viewport=PHONE)
    unfold_all(page)
    expect(page.locator(".views .wrong")).to_have_count(4)
    expect(page.locator("img, a, main script, header script")).to_have_count(0)
    assert page.evaluate("[window.pwned, document.scripts.length]") == [None, 2]
    assert "\u202e" not in page.locator("main").text_content()
    assert fits(page)
