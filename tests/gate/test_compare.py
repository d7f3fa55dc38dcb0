"""The comparison of two entries, with no model run."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from ovaction.config.plan import Xfail
from ovaction.gate.baseline import Baseline, History
from ovaction.gate.compare import compare
from ovaction.gate.entries import CheckEntry, Entry, Labelled, entry_of
from ovaction.gate.interface import in_a_line, interface_differences
from ovaction.gate.judge import judge
from ovaction.gate.weaker_checks import weaker_checks
from ovaction.records.checks import Bound, OutputCheck
from ovaction.records.results import Interface, Port, Result
from ovaction.records.runs import FORMAT
from ovaction.stored import encode_baseline, parse_baseline

BOUND = Bound(1e-3, 1e-7, "the default")


def check(output="y", fault=None, error=None, set="set 0", **more):
    return CheckEntry(set, output, fault is None, fault, error, **{"inputs": "i", "bound": BOUND} | more)


def new_check(fault, **more):
    return check(fault=fault, set="two rows", origin="generated", **more)


def entry(*checks, **more):
    outcome = {"status": "passed", "stage": "compare"}
    if any(not one.gave_output for one in checks):
        outcome = {"status": "failed", "stage": "execute", "reason": "execute-error"}
    elif any(not one.passed for one in checks):
        outcome = {"status": "failed", "stage": "compare", "reason": "mismatch"}
    return Entry("m", "CPU", "f32", checks=checks, **outcome | {"digest": "d", "data": "t"} | more)


def stored(file_format, *entries):
    return parse_baseline(encode_baseline(Baseline(file_format, None, "", entries)), "baseline")


def format_1(detailed):
    return stored(1, replace(detailed, digest=None, checks=(), interface=None)).models[0]


def judged(before, after, xfail=None):
    return judge(after, before, compare(before, after), xfail)


def ports(*specs):
    return tuple(Port(name, "float32", shape) for name, shape in specs)


OFF = check(fault="values", error=0.01)
CRASH = {"status": "crashed", "reason": "crash"}


@pytest.mark.parametrize(
    ("before", "after", "verdict", "output"),
    [
        (entry(OFF, check("z")), entry(OFF, check("z", "values", 5)), "regressed", "z"),
        (entry(OFF), entry(check(fault="values", error=0.1)), "known", None),
        (entry(OFF), entry(check(fault="values", error=0.11)), "regressed", "y"),
        (entry(OFF), entry(check(fault="nan")), "regressed", "y"),
        (entry(OFF), entry(check(fault="shape")), "regressed", "y"),
        (entry(check(fault="shape")), entry(check(fault="type")), "regressed", "y"),
        (entry(check(fault="nan")), entry(OFF), "known", None),
        (entry(OFF), entry(OFF, check("z", "values", 5), digest="other"), "regressed", "z"),
        (
            entry(check(), check(set="1", fault="error")),
            entry(OFF, check(set="1", fault="error")),
            "regressed",
            "y",
        ),
        (entry(check("y[0]")), entry(check("y", "type")), "regressed", "y"),
        (entry(check()), entry(check(fault="error", inputs="")), "regressed", "y"),
        (entry(check()), entry(OFF, computed_in="bf16"), "regressed", "y"),
    ],
)
def test_a_known_failure_hides_no_other(before, after, verdict, output):
    judgement = judged(before, after)
    assert (judgement.verdict, judgement.check and judgement.check.output) == (verdict, output)


def test_a_regression_names_another_precision_of_the_device():
    assert "bf16" in judged(entry(check()), entry(OFF, computed_in="bf16")).note


@pytest.mark.parametrize("first", [check(), OFF], ids=["passing", "failing"])
@pytest.mark.parametrize(("fault", "more"), [("values", {}), ("error", {}), ("error", CRASH)], ids=str)
def test_a_check_that_the_baseline_never_made_closes_no_gate(first, fault, more):
    after = entry(first, new_check(fault), **more)
    assert judged(entry(first), after).verdict == "known"


def test_an_output_of_unset_memory_gives_one_entry_whatever_it_holds():
    def held(fault, error):
        varying = OutputCheck("set 0", "y", "float32", (), False, fault=fault, largest_error=error, unstable=True)
        return entry_of(("m", "CPU", "f32"), Result("failed", "compare", "mismatch", checks=(varying,)), "t", "d")

    assert held("values", 0.9) == held("values", 2e16) == held("nan", 0)


def test_a_new_finding_names_its_set():
    assert "two rows" in judged(entry(check()), entry(check(), new_check("values"))).note


@pytest.mark.parametrize(
    "after",
    [
        entry(check(), new_check("values"), digest="retrained"),
        entry(check(), check(fault="values", set="set 1"), data="more"),
        entry(check(), check(fault="values", set="cat.npz", origin="sample", inputs="new")),
        entry(check(), check(fault="values", set="io.npz"), data="more"),
        entry(OFF, new_check("values")),
    ],
)
def test_a_new_check_excuses_neither_a_changed_model_nor_new_data_nor_an_old_check(after):
    assert judged(entry(check()), after).verdict == "regressed"


@pytest.mark.parametrize("origin", ["generated", "sample"])
def test_a_check_that_a_baseline_does_not_list_excuses_only_an_unchanged_model(origin):
    cache = check(fault="values", set="through the cache", origin=origin)
    after = entry(check(), cache, reason="cache-mismatch")
    (older,) = stored(2, entry(check())).models
    assert judged(older, after).verdict == "known"
    assert judged(older, replace(after, digest="exported anew")).verdict == "regressed"
    assert judged(entry(check(), replace(cache, passed=True, fault=None)), after).verdict == "regressed"


@pytest.mark.parametrize(
    ("now", "kinds"),
    [(Labelled(11, "b"), []), (Labelled(10, "b"), ["changed samples"]), (None, ["changed samples"])],
)
def test_a_baseline_shows_that_labelled_samples_are_gone_or_relabelled(now, kinds):
    before = entry(check(set="a.png", origin="sample"), labelled=Labelled(10, "a"))
    after = entry(check(set="b.png", origin="sample"), labelled=now)
    assert [one.kind for one in weaker_checks(before, after)] == kinds


def test_against_a_baseline_that_lists_no_checks_every_failure_counts():
    assert judged(format_1(entry(check())), entry(check(), new_check("values"))).verdict == "regressed"


@pytest.mark.parametrize("as_stored", [format_1, lambda detailed: detailed], ids=["format 1", "format 2"])
@pytest.mark.parametrize("xfail", [None, Xfail("execute", "drifts")])
def test_deleting_the_data_that_failed_is_no_fix(as_stored, xfail):
    before, after = as_stored(entry(OFF)), entry(check(set="generated", origin="generated"), data=None)
    assert judged(before, after, xfail).verdict == "ok"
    assert [one.kind for one in weaker_checks(before, after)] == ["changed test data"]


def test_ignoring_the_output_that_failed_is_no_fix():
    before, after = entry(check(), check("z", "values", 1)), entry(check())
    assert (compare(before, after).direction, judged(before, after).verdict) == ("unproven", "ok")
    assert judged(before, entry(check(), check("z"))).verdict == "fixed"


def test_a_renamed_output_keeps_its_checks():
    before = entry(OFF, interface=Interface((), ports(("y", ()))))
    after = entry(check("z", "values", 0.01), interface=Interface((), ports(("z", ()))), digest="renamed")
    assert (judged(before, after).verdict, weaker_checks(before, after)) == ("known", [])


def test_under_an_xfail_only_another_kind_of_failure_has_a_note():
    xfail = Xfail("execute", "drifts")
    assert "mismatch" in judged(entry(OFF), entry(check(fault="error")), xfail).note
    assert judged(entry(OFF), entry(OFF), xfail).note == ""


def test_a_moved_model_finds_its_entry_and_a_copy_doesnt():
    old, other = entry(OFF), replace(entry(check(), data="other"), id="a")
    baseline, moved = (other, old), replace(old, id="moved")
    assert History.of_baseline(baseline, ["moved"]).before(moved) == old
    assert History.of_baseline(baseline, ["moved", "m", "a"]).before(moved) is None


X, Y, Z = ("x", ("batch", 3)), ("y", (2,)), ("z", None)


@pytest.mark.parametrize(
    ("side", "old", "new", "line", "breaks"),
    [
        ("input", [X], [("x", (1, 3))], 'input "x": batch was dynamic, is now 1', True),
        ("input", [("x", (1, 3))], [X], 'input "x": batch was 1, is now dynamic', False),
        ("output", [X], [("x", (1, 3))], 'output "x": batch was dynamic, is now 1', False),
        ("input", [X], [("x", ("1..8", 3))], 'input "x": batch was dynamic, is now 1..8', True),
        ("input", [("x", ("..8",))], [("x", ("1..9",))], 'input "x": axis 0 was ..8, is now 1..9', False),
        ("output", [Y], [("y", (5,))], 'output "y": axis 0 was 2, is now 5', True),
        ("output", [Y], [("y", (2, 1))], 'output "y": the shape was 2, is now 2x1', True),
        ("input", [Z], [("z", (2,))], 'input "z": the shape was unknown, is now 2', True),
        ("output", [Z], [("z", (2,))], 'output "z": the shape was unknown, is now 2', False),
        ("input", [Y], [("w", (2,))], 'input "y": renamed to "w"', True),
        ("input", [X], [X, Y], 'input "y": added at position 1', True),
        ("output", [X], [X, Y], 'output "y": added at the end', False),
        ("output", [X], [Y, X], 'output "y": added at position 0', True),
        ("output", [X, Y], [Y], 'output "x": removed', True),
        ("input", [X, Y], [Y, X], 'inputs: the order was "x", "y", is now "y", "x"', True),
    ],
)
def test_a_difference_of_the_interface_is_one_line(side, old, new, line, breaks):
    def interface(specs):
        return Interface(ports(*specs), ()) if side == "input" else Interface((), ports(*specs))

    assert [(in_a_line(one), one.breaks) for one in interface_differences(interface(old), interface(new))] == [
        (line, breaks)
    ]


def test_another_type_breaks_and_another_name_for_an_axis_is_nothing():
    old = Interface(ports(X), ())
    assert interface_differences(old, Interface(ports(("x", ("n", 3))), ())) == []
    (difference,) = interface_differences(old, Interface((Port("x", "float16", X[1]),), ()))
    assert difference.breaks


figures = st.floats(0, 1e6)
bounds = st.none() | st.builds(Bound, figures, figures, st.text(), st.integers(0, 9), st.none() | figures)
checks = st.builds(
    check,
    output=st.text("abc", min_size=1, max_size=2),
    fault=st.sampled_from([None, None, "values", "norm", "nan"]),
    error=st.none() | figures,
    set=st.sampled_from(["sample 0.npz", "sample 1.npz", "sample 2.npz"]),
    origin=st.sampled_from(["shipped", "generated", "sample", "source"]),
    bound=bounds,
)
check_lists = st.lists(checks, min_size=1, max_size=6, unique_by=lambda one: (one.set, one.output))


@given(check_lists, st.sampled_from([None, "shape", "error"]))
def test_a_run_against_its_own_baseline_is_green_with_nothing_weakened(some, fault):
    own = entry(*some, check("last", fault))
    (kept,) = stored(FORMAT, own).models
    assert kept == own
    assert not judged(kept, own).closes_gate("regression")
    assert weaker_checks(kept, own) == []


@given(check_lists, st.data())
def test_loosening_or_removing_any_one_check_is_listed(some, data):
    position = data.draw(st.integers(0, len(some) - 1))
    bound = some[position].bound or Bound(0, 0, "")
    looser = [replace(bound, **{name: getattr(bound, name) + 1}) for name in ("rtol", "atol", "outliers")]
    if bound.relative_rms is not None:
        looser += [replace(bound, relative_rms=None), replace(bound, relative_rms=bound.relative_rms + 1)]
    for replacement in [[], *([replace(some[position], bound=one)] for one in looser)]:
        after = entry(*some[:position], *replacement, *some[position + 1 :])
        assert {one.subject for one in weaker_checks(entry(*some), after)} == {"m"}


def test_a_bound_that_another_machine_measures_wider_is_no_weakening():
    old, new = (check(origin="generated", bound=Bound(1e-3, atol, "", measured=True)) for atol in (1e-5, 2e-5))
    assert weaker_checks(entry(old), entry(new)) == []
    assert weaker_checks(entry(old), entry(replace(new, bound=replace(new.bound, measured=False))))
