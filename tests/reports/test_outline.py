import os
import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from reports.runs import (
    AS_FAST,
    BETTER,
    GENERATED,
    MATCH,
    MISS,
    NODE,
    RESAVED,
    changed,
    crashed,
    labelled,
    mismatch,
    mixed_run,
    nine_changes,
    no_inputs,
    passed,
    rarer_changes,
    run_of,
    unchanged,
    unsupported,
)

from ovaction.records.changes import Ratio, Timing
from ovaction.records.checks import Bound
from ovaction.records.runs import Removed, Shard, Weakening
from ovaction.reports import outline
from ovaction.reports.causes import grouped
from ovaction.reports.commands import command_line, repeat_commands
from ovaction.reports.evidence import details
from ovaction.reports.facts import namer, remarks
from ovaction.reports.headlines import headline_of, severity

WEAKENED = (Weakening("new skip", "a", "skipped"),)
FASTER = Timing("measured", Ratio(0.5, 0.45, 0.55))
HEADLINES = {
    "Gate failed: 1 worse, 1 changed, out of 3 models; 1 got better": (
        "failed",
        run_of(labelled(), changed(), labelled("b", BETTER)),
    ),
    "Gate passed: 1 model got better, 1 unchanged": ("passed", run_of(labelled(quality=BETTER), unchanged())),
    "Gate failed: 1 changed, out of 2 models": ("failed", run_of(changed(), unchanged())),
    "Gate passed: no model changed, out of 1 model": ("passed", run_of(unchanged())),
    "Gate passed: 1 model removed, and no other changed": (
        "passed",
        run_of(unchanged(), removed=(Removed("gone", "CPU", "f32"),), against="git:main"),
    ),
    "Gate passed: 1 of 1 model passed, 1 accepted change, 1 unchanged": (
        "passed",
        run_of(changed(accepted=True), unchanged()),
    ),
    "Gate passed: 1 of 1 model passed; computed in f32 where bf16 was asked for": (
        "caution",
        run_of(passed(precision="bf16", computed_in="f32")),
    ),
    "Gate passed: 2 of 2 models passed": (
        "passed",
        run_of(passed(computed_in="f32"), passed("b", precision="native", computed_in="bf16")),
    ),
    "Gate passed: 1 of 1 model passed; see 1 important warning": ("caution", run_of(passed(), alerts=("Doubt.",))),
    "Gate passed: 1 of 1 model passed": ("passed", run_of(passed())),
    "Gate passed: 1 of 2 models passed, 1 known failure": ("passed", run_of(passed(), mismatch(verdict="known"))),
    "Gate passed: 2 of 2 models passed, 1 with no value checked": ("passed", run_of(passed(), no_inputs())),
    "Gate passed: 1 of 1 model passed, no value was checked": ("caution", run_of(no_inputs())),
    "Gate passed: 0 of 1 model passed, 1 skipped, no value was checked": ("caution", run_of(passed(status="skipped"))),
    "Gate passed: 2 of 2 results for 1 model passed": ("passed", run_of(passed(), passed(device="GPU"))),
    "Gate passed: no model to test (shard 2/4)": ("passed", run_of(shard=Shard(2, 4))),
    "Gate passed: 1 of 1 model passed; this change weakens its own check": (
        "caution",
        run_of(passed(), weakened=WEAKENED),
    ),
    "Gate failed: 1 regressed, 1 failing, out of 3 models": (
        "failed",
        run_of(passed(), mismatch(verdict="regressed"), crashed()),
    ),
    "Gate failed: 1 known failure with no xfail, out of 1 model": (
        "failed",
        run_of(mismatch(verdict="known", closes_gate=True), fail_on="failure"),
    ),
    "Gate not enforced (--fail-on never): 1 failing, out of 1 model": (
        "caution",
        run_of(mismatch(closes_gate=False), fail_on="never"),
    ),
    "Validation passed: 1 of 1 model valid, nothing was run": (
        "passed",
        run_of(passed(stage="validate"), mode="validate"),
    ),
    "Cancelled, so there is no verdict: 1 model finished, 4 did not": (
        "cancelled",
        run_of(passed(), complete=False, unfinished=4),
    ),
    "Cancelled, so there is no verdict: 1 model finished; so far 1 failing": (
        "cancelled",
        run_of(mismatch(), complete=False),
    ),
}


@pytest.mark.parametrize("headline", HEADLINES)
def test_the_headline_and_its_colour_fit_the_run(headline):
    mood, run = HEADLINES[headline]
    assert (outline.headline(run), outline.mood(run)) == (headline, mood)


def test_the_statuses_add_up_to_the_total():
    counts = outline.Counts.of(mixed_run())
    assert (counts.total, counts.passed, counts.failed, counts.skipped) == (12, 6, 5, 1)
    assert (counts.regressed, counts.failing, counts.known, counts.fixed, counts.flaky) == (1, 2, 2, 1, 1)
    assert (counts.compared, counts.unchecked, counts.cached, counts.closing) == (5, 1, 1, 3)


@pytest.mark.parametrize(
    ("run", "news"),
    [
        (run_of(passed(), no_inputs(), mismatch(verdict="known")), False),
        (run_of(mismatch()), True),
        (run_of(unchanged(), against="git:main"), False),
        (run_of(changed(accepted=True)), True),
        (run_of(changed(concerns=(), difference=RESAVED)), True),
        (run_of(changed(concerns=(), difference=None, timing=AS_FAST)), False),
        (run_of(changed(concerns=(), difference=None, timing=FASTER)), True),
        (run_of(mismatch(verdict="known", note="It crashed before.", xfail="Known")), True),
        (run_of(mismatch(verdict="known", note="The baseline lacks this check.")), False),
        (run_of(passed(), alerts=("Doubt.",)), True),
        (run_of(mismatch(closes_gate=False), fail_on="never"), True),
        (run_of(passed(verdict="fixed")), True),
        (run_of(passed(verdict="flaky", flaky=True)), True),
        (run_of(passed(), weakened=WEAKENED), True),
        (run_of(passed(), removed=(Removed("gone", "CPU", "f32"),)), True),
        (run_of(passed(), complete=False), True),
    ],
)
def test_only_a_change_or_a_fault_is_news(run, news):
    assert outline.has_news(run) is news


def test_details_give_the_note_the_node_the_inputs_and_the_bound():
    missed = (replace(MISS, bound=Bound(1, 1, "in the message")), MISS)
    model = mismatch(note="It passed before.", diagnosis=NODE, generated=GENERATED, checks=missed)
    facts = (model.message, model.note, NODE.node, NODE.message, *NODE.hints, "1x16", GENERATED.reference, "1e-07")
    assert sorted(facts, key=details(model).index) == list(facts)


def test_details_of_a_model_with_many_bounds_say_where_the_rest_are():
    checks = tuple(replace(MATCH, output=f"y{i}", bound=Bound(0, i, "measured")) for i in range(20))
    assert re.search("12 .*results.json", details(passed(checks=checks)))


def test_models_sort_worst_first_and_each_has_its_label():
    models = sorted([*nine_changes().models, *rarer_changes().models], key=severity)
    assert [(model.id, headline_of(model).label) for model in models] == [
        ("two-outputs", "Regressed"),
        ("copy", "Failing"),
        ("classifier", "Worse"),
        ("baked", "Breaks callers"),
        ("few-samples", "Unsure"),
        *((name, "Changed") for name in ("ml-ops", "relu6", "llm", "served/2", "detector", "embedder", "rare-row")),
        ("improved", "Better"),
        ("llm-int8", "No worse"),
        ("ir/model.xml", "New"),
        ("bf16", "Passes"),
        ("alone", "Passes"),
    ]


def test_a_regression_leads_with_the_check_that_got_worse():
    model = nine_changes().models[-1]
    assert "-1200" in headline_of(model).text
    assert grouped([model])[0].cause != model.cause
    assert details(model).rindex("-1200") < details(model).index(model.message)


def test_failures_with_one_cause_form_one_group_and_the_largest_comes_first():
    groups = grouped([unsupported("a", cause="Other"), unsupported("b"), mismatch(), unsupported("c")])
    assert [[model.id for model in group.models] for group in groups] == [["b", "c"], ["a"], ["wrong"]]


def test_results_of_one_model_are_named_apart():
    run = run_of(passed(), passed(precision="bf16"), passed(device="GPU"))
    names = set(map(namer(run), run.models))
    assert names == {"good on CPU at f32", "good on CPU at bf16", "good on GPU at f32"}


@settings(max_examples=40)
@given(st.lists(st.text("a '\"\\$`#[:\n\r\x1b*é\u202e\udcff", max_size=8), min_size=1, max_size=4))
def test_a_shell_reads_the_command_back_as_the_same_arguments(arguments):
    line = command_line(("ovaction", *arguments))
    echoed = subprocess.run(["bash", "-c", f"ovaction() {{ printf '%s\\0' \"$@\"; }}; {line}"], capture_output=True)
    assert echoed.stdout.split(b"\0")[:-1] == list(map(os.fsencode, arguments))
    assert line.isprintable()


def test_a_results_file_cannot_suggest_another_program():
    assert repeat_commands(run_of(command=("sh", "-c", "echo hi"))) == ["ovaction sh -c 'echo hi'"]


def test_details_give_the_sets_and_what_the_device_computed_in():
    inputs = replace(GENERATED, sets=("plain", "padded"), dropped={"batch": "it runs only at 1."})
    text = details(passed(generated=inputs, precision="bf16", computed_in="f32"))
    assert all(word in text for word in ("bf16", "f32", "padded", "batch", "it runs only at 1."))


def test_models_that_are_the_same_on_two_releases_are_only_counted():
    timings = [AS_FAST, Timing("too-quick"), Timing("too-quick"), Timing("noisy")]
    run = run_of(*(changed(f"m{i}", concerns=(), difference=None, timing=timing) for i, timing in enumerate(timings)))
    assert not any(map(outline.noteworthy, run.models))
    assert re.findall("[0-9]", " ".join(remarks(run)[:2])) == ["1", "2", "1"]
