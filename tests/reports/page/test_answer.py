"""What the page leads with, and what it offers to do about it."""

import re
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect
from reports.page.reading import PHONE, copied, names, row, tile, unfold, unfold_all
from reports.runs import (
    MISS,
    changed,
    changed_run,
    labelled,
    merged_run,
    mismatch,
    mixed_run,
    no_inputs,
    passed,
    run_of,
    unchanged,
    unsupported,
)
from zoos import add, add_good, add_unsupported, ovaction

from ovaction.records.runs import Selection, Shard
from ovaction.reports.evidence import advice
from ovaction.reports.folder import read_results
from ovaction.reports.headlines import headline_of

X = np.float32([[1, 2], [3, 4]])


def scaling(a, b):
    steps = f"j = Constant<value_float={a}>() k = Constant<value_float={b}>() s = Mul(x, k) a = Mul(x, j) b = Sqrt(s)"
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[2,2] x) => (float[2,2] a, float[2,2] b) {{ {steps} }}'
    )


def test_a_real_change_is_counted_as_in_the_answer_and_each_model_leads_with_what_closed_the_gate(show, tmp_path):
    data = [X], [2 * X, np.sqrt(X)]
    for side, miss, nan in (("before", 1.0, 1.0), ("after", 900.0, -1.0)):
        add(tmp_path / side / "known", scaling(2.01, miss), *data)
        add(tmp_path / side / "nan", scaling(2.0, nan), *data)
        add_good(tmp_path / side / "same")
    add_good(tmp_path / "before/unheard")
    add_unsupported(tmp_path / "after/unheard")
    add(tmp_path / "after/new", scaling(3.0, 1.0))
    done = ovaction(tmp_path, "run", "after", "--against", "before", "--explain-budget", "0")
    run = read_results(done.out)
    models = {model.id.partition("/")[0]: model for model in run.models}
    page = show(run)

    expect(page.locator("h1")).to_contain_text("3 regressed")
    expect(page.locator(".tile.bad")).to_have_text(["3 Regressed"])
    assert sorted(names(page).all_inner_texts()) == [
        f"{name}/model.onnx" for name in ("known", "nan", "new", "unheard")
    ]
    expect(row(page, "new/model.onnx").locator(".line b")).to_have_text("New:")
    expect(row(page, "known/model.onnx").locator(".line")).to_have_text(str(headline_of(models["known"])))
    known = unfold(page, "known/model.onnx")
    expect(known.locator(".miss h4 code")).to_have_text(["b", "a"])
    expect(known.locator(".advice")).to_have_text(advice(models["known"]))
    expect(page.locator(".acceptance, .accept")).to_have_count(0)

    nan = unfold(page, "nan/model.onnx")
    expect(nan.locator(".trace i.incomparable")).to_have_attribute("title", re.compile(r"^b \(Sqrt\): \D+$"))
    expect(nan.locator(".bin.incomparable")).to_have_text("4")


def test_on_a_phone_failures_come_before_the_notes_and_open_on_their_evidence(show):
    page = show(mixed_run(), viewport=PHONE)
    expect(page.locator(".verdict.failed h1")).to_contain_text("Gate failed: 1 regressed")
    expect(row(page, "broke").locator(".line")).to_be_in_viewport(ratio=1)
    assert row(page, "unheard").bounding_box()["y"] < page.locator(".notice").first.bounding_box()["y"]
    evidence = unfold(page, "broke")
    for text in ('Mod "block3/mod"', "2 of 6 values", "got 6.0, expected 6.6", "atol=1e-07 (the default)", "atol=0.6"):
        expect(evidence).to_contain_text(text)
    expect(evidence.get_by_role("img")).to_have_accessible_name("Errors: 4 within the tolerance, 2 beyond it")


def test_no_model_that_closes_the_gate_waits_for_a_later_page(show):
    failures = [unsupported(f"u{i}", cause=f"Op{i % 2}") for i in range(60)]
    page = show(run_of(*failures, *(changed(f"c{i}") for i in range(60)), labelled()))
    expect(page.locator(".tile.bad")).to_have_text(["60 Failing", "1 Worse", "60 Changed"])
    expect(page.locator(".model")).to_have_count(121)
    expect(page.locator("details:not([open], .model, .acceptance), .more:not([hidden])")).to_have_count(0)


def test_hundreds_of_changes_are_folded_by_label_and_a_fold_holds_all_of_its_own(show):
    page = show(run_of(*(changed(f"c{i}") for i in range(300)), changed("broken", concerns=("interface",))))
    expect(page.locator(".group .count")).to_have_text(["1", "300"])
    page.locator(".group > summary").last.click()
    expect(page.locator(".model")).to_have_count(300)


def test_many_regressions_are_not_grouped_under_a_miss_that_they_had_before(show):
    new_miss = replace(MISS, output="b")
    fields = {"checks": (MISS, new_miss), "regressed_check": new_miss, "cause": "slightly off"}
    page = show(run_of(*(mismatch(f"m{i}", "regressed", **fields) for i in range(21))))
    expect(page.locator(".group > summary")).not_to_contain_text("slightly off")


def test_an_unchanged_model_shows_only_when_asked_for(show):
    page = show(changed_run())
    expect(names(page)).to_have_text(["frozen", "retrained", "heavy", "quantized", "resaved"])
    page.get_by_label("Search models").fill("unchanged")
    expect(names(page)).to_have_text(["same"])


def test_accepting_stays_in_view_under_a_filter_and_needs_a_reason(show):
    page = show(changed_run())
    tile(page, "3 Changed").click()
    page.locator(".acceptance > summary").click()
    rules, command = page.locator(".acceptance .copy").all()
    box = page.locator(".acceptance input")
    box.fill("  ")
    expect(rules).to_be_disabled()
    expect(command).to_be_disabled()

    reason = '-jk/ it\'s "$& $HOME" \\ é'
    box.fill("")
    box.press_sequentially(reason)
    accepted = tomllib.loads(copied(page, rules))["model"]
    assert [(rule["accept"], rule["reason"]) for rule in accepted] == [("0123456789ab", reason)] * 3
    script = 'ovaction() { printf "%s\\n" "$@"; }; ' + copied(page, command)
    arguments = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout
    assert arguments.splitlines() == ["accept", "ovaction-report", f"--reason={reason}"]

    one = unfold(page, "retrained").locator(".part").last
    one.locator("summary").click()
    one.locator("input").fill("Retrained")
    assert [rule["match"] for rule in tomllib.loads(copied(page, one.locator(".copy")))["model"]] == ["./retrained"]


@pytest.mark.parametrize(
    ("run", "mood", "text"),
    [
        (run_of(passed(), complete=False), "cancelled", "no verdict"),
        (run_of(shard=Shard(2, 4)), "passed", "No model was tested."),
        (run_of(passed(stage="validate", checks=()), mode="validate"), "passed", "nothing was run"),
        (run_of(mismatch(closes_gate=False), fail_on="never"), "caution", "not enforced"),
    ],
)
def test_a_run_that_is_no_plain_verdict_says_so(run, mood, text, show):
    page = show(run)
    expect(page.locator(f".verdict.{mood}")).to_be_visible()
    expect(page.get_by_text(text).first).to_be_visible()


def test_with_scripts_off_the_page_still_gives_the_verdict_and_the_failures(show):
    page = show(mixed_run(), java_script_enabled=False)
    assert "Gate failed" in page.inner_text("h1")
    assert 'Diverging node: Mod "block3/mod"' in page.inner_text("main")


def test_a_merge_shows_each_part_with_its_own_command_and_filter(show):
    page = show(merged_run())
    expect(names(page)).to_have_text(["classifier at bf16"])
    parts = ["Part 1: zoo on CPU at f32; exclude classifier", "Part 2: zoo on CPU at bf16"]
    expect(page.locator(".scope > span")).to_have_text(parts)
    page.get_by_role("tab", name="Run").click()
    commands = ["ovaction run zoo --exclude=classifier", "ovaction run zoo --precision bf16"]
    expect(page.locator(".pasteable:visible pre")).to_have_text(commands)
    expect(page.locator("dt", has_text="Exclude")).to_have_count(0)
    assert copied(page, page.get_by_role("button", name="Copy command").last) == commands[1]


def test_an_operator_is_counted_for_each_precision_of_a_merge(show):
    page = show(run_of(passed("m"), mismatch("m", precision="bf16")), "#tab=operators")
    rows = page.get_by_role("tabpanel").locator("tbody tr")
    expect(rows.locator("[data-label=Where]")).to_have_text([re.compile("bf16"), re.compile("f32")])
    expect(rows.locator("[data-label='Values match']")).to_have_text(["0", "1"])


def test_what_was_not_checked_is_visible(show):
    run = run_of(
        mismatch(checks=(replace(MISS, passing_atol=None, passing_rtol=None),)),
        complete=False,
        unfinished=1,
        unfinished_ids=("late",),
        selection=Selection(exclude=("^huge/",), left_out=7),
    )
    page = show(run)
    expect(page.locator(".gaps")).to_contain_text(re.compile(r"7 models .*--exclude \^huge/"))
    expect(page.locator(".section", has_text="Not finished").locator(".name")).to_have_text("late")
    unfold(page, "wrong")
    expect(page.locator(".miss")).to_contain_text("No rtol or atol would make it pass.")
    expect(page.locator(".miss")).not_to_contain_text("Would pass with")
    expect(page.locator(".evidence")).to_contain_text("docs/troubleshooting.md, under failing and mismatch")
    assert (
        copied(page, page.get_by_role("button", name="Copy command"))
        == "ovaction explain --include '^wrong$' 'my models'"
    )
    page.get_by_role("tab", name="Operators").click()
    expect(page.get_by_role("tabpanel")).not_to_contain_text(re.compile("Abs|never tested|no model uses"))


def test_an_ir_whose_values_nothing_checked_is_never_among_those_that_match(show):
    fields = {"stage": "execute", "reason": "no-reference"}
    page = show(run_of(no_inputs("old.xml", **fields), no_inputs("new.xml", new=True, **fields)))
    expect(page.locator(".verdict.caution .gaps")).to_contain_text("2 models")
    expect(page.locator(".tile.good")).to_have_count(0)
    expect(page.locator(".tile.warn b")).to_have_text("1")
    expect(row(page, "new.xml").locator(".tag.warn")).to_be_visible()


@pytest.mark.parametrize("models", [[changed()], [changed(), labelled(), mismatch(verdict="regressed"), unchanged()]])
def test_the_page_of_a_diff_speaks_of_no_gate_and_no_token(models, show):
    page = show(run_of(*models, against="old", diff=True, command=()))
    unfold_all(page)
    expect(page.locator(".bars").first).to_be_visible()
    words = " ".join([page.title(), page.locator("header").text_content(), page.locator("main").text_content()])
    assert not re.search(r"(?i)\bgate|accept|token|0123456789ab|fail on|xfail", words)


@pytest.mark.parametrize(
    "file", sorted(Path(__file__).parents[2].glob("stored/*/results.json")), ids=lambda file: file.parent.name
)
def test_stored_results_show_each_of_their_models(file, show):
    run = read_results(file)
    page = show(run, "#q=.")
    unfold_all(page)
    expect(page.locator(".evidence")).to_have_count(len(run.models))
    expect(page.locator("main")).not_to_contain_text(re.compile(r"undefined|\bnull\b|\[object"))
