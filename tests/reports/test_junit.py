import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from reports.runs import (
    HOSTILE,
    changed,
    crashed,
    mismatch,
    mixed_run,
    no_inputs,
    passed,
    run_full_of,
    run_of,
    unchanged,
    unsupported,
)

from ovaction.records.runs import Shard
from ovaction.reports.headlines import headline_of
from ovaction.reports.junit import case_outcomes, render_junit

# What Jenkins's schema allows, of the attributes that junit-xml can write.
ALLOWED = {
    "testsuites": {"name", "time", "tests", "failures", "errors"},
    "testsuite": {"name", "time", "tests", "failures", "errors", "skipped"},
    "testcase": {"name", "time", "classname"},
}


def parsed(run):
    root = etree.fromstring(render_junit(run))
    for element in root.iter(*ALLOWED):
        assert set(element.attrib) <= ALLOWED[element.tag]
    for element in root.iter("testsuites", "testsuite"):
        assert re.fullmatch(r"\d+(\.\d{1,3})?", element.get("time"))
        for key, tag in {"tests": "testcase", "failures": "failure", "errors": "error"}.items():
            assert int(element.get(key)) == len(element.findall(f".//{tag}"))
    return root


@pytest.mark.parametrize(
    ("model", "kinds"),
    [
        (passed(), ("passed", "passed")),
        (passed(verdict="fixed"), ("passed", "passed")),
        (passed(verdict="flaky", flaky=True), ("passed", "passed")),
        (passed(status="skipped"), ("skipped", "skipped")),
        (passed(stage="validate"), ("passed", "skipped")),
        (changed(), ("passed", "failure")),
        (changed(accepted=True), ("passed", "passed")),
        (unchanged(), ("skipped", "skipped")),
        (no_inputs(), ("passed", "passed")),
        (no_inputs(verdict="regressed", closes_gate=True), ("passed", "failure")),
        (no_inputs(verdict="known", xfail="accepted"), ("passed", "skipped")),
        (mismatch(), ("passed", "failure")),
        (mismatch(closes_gate=False), ("passed", "failure")),
        (mismatch(verdict="known"), ("passed", "skipped")),
        (mismatch(verdict="known", closes_gate=True), ("passed", "failure")),
        (unsupported(), ("failure", "skipped")),
        (unsupported(verdict="known"), ("skipped", "skipped")),
        (crashed(), ("passed", "error")),
        (crashed(stage="import", status="timed_out", reason="timeout"), ("error", "skipped")),
        (crashed(verdict="known"), ("passed", "skipped")),
    ],
)
def test_one_fault_is_one_failure(model, kinds):
    assert tuple(outcome.kind for outcome in case_outcomes(model)) == kinds
    cases = parsed(run_of(model)).findall(".//testcase")
    assert tuple(next((e.tag for e in case if e.tag != "system-out"), "passed") for case in cases) == kinds


def test_a_failure_with_no_message_still_counts():
    assert parsed(run_of(mismatch(message="", cause="", checks=()))).get("failures") == "1"


def test_cases_carry_the_node_the_xfail_and_what_was_not_checked():
    cases = {case.get("name"): case for case in parsed(mixed_run()).iter("testcase")}
    assert "block3/mod" in cases["execution[broke]"].findtext("failure")
    assert "Needs a custom kernel" in cases["import[expected]"].find("skipped").get("message")
    assert "no value was checked" in cases["execution[bare]"].findtext("system-out")
    assert "seed 7" in cases["execution[generated]"].findtext("system-out")


@pytest.mark.parametrize("models", [(), (passed(),)])
def test_a_cancelled_run_holds_an_error(models):
    assert "Cancelled" in parsed(run_of(*models, complete=False)).find(".//error").get("message")


def test_an_empty_shard_is_one_empty_suite():
    assert [suite.get("tests") for suite in parsed(run_of(shard=Shard(1, 2)))] == ["0"]


def test_each_device_is_a_suite_and_a_large_one_is_whole():
    root = parsed(run_of(*(passed(f"m{i}") for i in range(1200)), mismatch("m0", device="GPU")))
    suites = [(suite.get("name"), suite.get("tests"), suite.get("failures")) for suite in root]
    assert suites == [("ovaction.CPU.f32", "2400", "0"), ("ovaction.GPU.f32", "2", "1")]


@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_text_adds_and_hides_no_case(text):
    root = parsed(run_full_of(text))
    assert (root.get("tests"), root.get("failures")) == ("18", "2")


@given(st.text(st.characters(exclude_categories=())))
def test_any_name_gives_well_formed_xml(text):
    assert parsed(run_of(mismatch(text, message=text, device=text), notes=(text,))).get("failures") == "1"


def test_a_change_says_what_it_is_and_a_cancelled_run_names_what_it_left():
    root = parsed(run_of(changed(), complete=False, unfinished_ids=("late",)))
    assert root.find(".//failure").get("message") == str(headline_of(changed()))
    assert "fc.weight" in root.findtext(".//failure")
    assert root.findtext(".//error").endswith("late")


def test_another_backend_has_no_precision():
    run = run_of(passed(precision=None), precision=None, backend="onnxruntime")
    assert parsed(run)[0].get("name") == "ovaction.CPU"
    assert not re.search(b"Precision|f32|None", render_junit(run))
