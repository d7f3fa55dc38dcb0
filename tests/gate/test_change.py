"""What a comparison's findings mean for the verdict, with no model run."""

import pytest
from msgspec.structs import replace

from ovaction.config.plan import AcceptRule, Plan, Settings
from ovaction.gate.change import BothSides, Circumstances, change_between, with_comparison
from ovaction.gate.entries import CheckEntry, Entry
from ovaction.models import Model
from ovaction.protocol import Measurements
from ovaction.records.changes import FileUse, LostSets, ModelDifference, OutputDrift
from ovaction.records.decoding import Decoding
from ovaction.records.quality import Quality
from ovaction.records.results import Finding, Result

PLAN = Plan(Model("m", "/m.onnx"), Settings())
OLD = Entry("m", "CPU", "f32", "passed", "compare", digest="old", checks=(CheckEntry("set", "y", True),))
NEW = replace(OLD, digest="new")
UNCHECKED = replace(OLD, stage="execute", reason="no-reference", checks=())
UNSUPPORTED = replace(OLD, status="failed", stage="import", reason="unsupported-op", checks=())
MOVED, STEADY = OutputDrift("y", 0.5, "set"), OutputDrift("y", 0.0, "set", same=True)
RANDOM = OutputDrift("y", problem="is random")
HERE = Circumstances("2026.1.0-1", "CPU", "f32", [])
RELEASES, PRECISIONS = (HERE._replace(build="2025.4.1-9"), HERE), (HERE._replace(precision="bf16"), HERE)


def quality(direction, **more):
    shown = {"gain_shown": direction == "better", "loss_shown": direction == "worse"}
    shown["within_drop"] = direction in ("better", "no-worse")
    old = direction and 0.9
    return Quality("accuracy", 100, 0.9, old=old, **{"outputs": ("y",), "broke": 3} | shown | more)


def compared(*outputs, quality=None, findings=(), circumstances=None, **difference):
    answer = Measurements(ModelDifference(outputs, **difference), quality=quality, findings=findings)
    return BothSides(answer, circumstances=circumstances)


def concerns(measured, before=OLD, after=NEW):
    return change_between(before, after, measured, PLAN).concerns


@pytest.mark.parametrize(
    ("measured", "expected"),
    [
        (compared(MOVED, quality=quality("better")), ()),
        (compared(MOVED, quality=quality("no-worse")), ()),
        (compared(MOVED, quality=quality("worse")), ("quality",)),
        (compared(MOVED, quality=quality("unsure")), ("quality",)),
        (compared(STEADY, quality=quality("unsure", broke=0)), ()),
        (compared(replace(MOVED, only_aimed=True), quality=quality("no-worse")), ("outputs",)),
        (compared(MOVED, quality=quality(None)), ("outputs",)),
        (compared(MOVED, replace(MOVED, output="z"), quality=quality("better")), ("outputs",)),
        (compared(MOVED, quality=quality("better"), lost=LostSets(1, "long", {}, "")), ("outputs",)),
        (compared(MOVED, quality=quality("better"), unreached_weights=("w",)), ("outputs",)),
        (compared(MOVED, quality=quality("better"), findings=(Finding("parts", "y", problem="is 0"),)), ()),
        (compared(STEADY, findings=(Finding("parts", "y", problem="is 0"),)), ("outputs",)),
        (compared(STEADY, findings=(Finding("agreement", "y", 1.0),)), ()),
        (compared(RANDOM), ("outputs",)),
    ],
)
def test_labels_cover_only_what_they_see(measured, expected):
    assert concerns(measured) == expected


@pytest.mark.parametrize(("used", "expected"), [([0, 1], ()), ([0], ("side-files",)), (None, ("side-files",))])
def test_labels_cover_only_the_side_files_that_they_went_through(used, expected):
    before, after = (replace(OLD, side_files={"labels.txt": names}) for names in (["a", "b"], ["b", "a"]))
    measured = compared(MOVED, quality=quality("no-worse")).compared
    measured = replace(measured, used={"labels.txt": FileUse(entries=used)} if used else {})
    assert concerns(BothSides(measured), before, after) == expected


@pytest.mark.parametrize(
    ("entry", "measured", "expected"),
    [
        (OLD, compared(MOVED, circumstances=RELEASES), ()),
        (OLD, compared(MOVED, circumstances=PRECISIONS), ("outputs",)),
        (UNCHECKED, compared(MOVED, circumstances=RELEASES), ("outputs",)),
        (UNCHECKED, compared(RANDOM, circumstances=RELEASES), ()),
        (UNCHECKED, compared(problem="No inputs", circumstances=PRECISIONS), ()),
    ],
)
def test_the_older_release_is_the_oracle_only_where_there_is_no_truth(entry, measured, expected):
    assert concerns(measured, entry, entry) == expected


def test_two_models_that_cant_be_compared_pass_only_as_a_fix():
    uncompared = compared(problem="The old model doesn't run")
    assert concerns(uncompared, UNSUPPORTED, NEW) == ()
    assert concerns(uncompared, UNSUPPORTED, replace(UNSUPPORTED, digest="new")) == ("outputs",)
    assert concerns(compared(MOVED, on_reference=True), UNSUPPORTED, NEW) == ("outputs",)


def test_samples_that_were_left_to_a_comparison_that_failed_dont_pass():
    plan = replace(PLAN, settings=Settings(compared_later=True))
    assert change_between(OLD, OLD, compared(problem="A photo is damaged"), plan).concerns == ("outputs",)


def test_a_models_own_findings_outlast_the_comparison():
    answer = replace(compared(MOVED, quality=quality("better")).compared, decoding=Decoding(kl=0.1))
    own = Result("passed", "compare", decoding=Decoding(cache_agrees=True), quality=quality("no-worse"))
    joined = with_comparison(own, OLD, NEW, BothSides(answer), PLAN)
    assert (joined.decoding, joined.quality.direction) == (Decoding(True, 0.1), "better")
    bad_copy = replace(own, quality=replace(quality("worse"), direction="worse", compared_with="source"))
    assert with_comparison(bad_copy, OLD, NEW, BothSides(answer), PLAN).quality == bad_copy.quality


def test_a_token_stops_accepting_once_a_side_file_is_edited():
    def change(names, token=""):
        before, after = replace(OLD, side_files={"labels.txt": ["a"]}), replace(NEW, side_files={"labels.txt": names})
        return change_between(before, after, compared(MOVED), replace(PLAN, accepts=(AcceptRule(token, "Meant"),)))

    token = change(["a"]).token
    assert (change(["a"], token).accepted, change(["b"], token).accepted) == (True, False)


def test_no_token_of_the_model_alone_accepts_a_change_of_only_a_side_file():
    token = change_between(OLD, OLD, compared(MOVED), PLAN).token
    before, plan = replace(OLD, side_files={"labels.txt": ["a"]}), replace(PLAN, accepts=(AcceptRule(token, "Meant"),))
    assert not change_between(before, OLD, BothSides(), plan).accepted
