import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from ovaction.cli import main
from ovaction.config.accepting import with_acceptances
from ovaction.config.options import Options
from ovaction.config.plan import plan_for, unmatched_rules
from ovaction.config.rules import accept_rule, tokens_to_accept
from ovaction.config.schema import parse_config
from ovaction.models import Model
from ovaction.records.changes import Change
from ovaction.records.runs import Environment, Judged, Run
from ovaction.reports.results import render_results

A, B = "a/model.onnx", "b.onnx"


def changed(model_id, token, device="CPU", accepted=False):
    verdict, change = "ok" if accepted else "changed", Change(token=token, accepted=accepted)
    fields = {"id": model_id, "device": device, "precision": "f32", "verdict": verdict, "change": change}
    return Judged("passed", "compare", closes_gate=not accepted, **fields)


def accepted(text, *models, reason="new"):
    return with_acceptances(text.encode(), "c", tokens_to_accept(models), reason, models).decode()


def tokens_for(text, model_id, device="CPU"):
    config = replace(parse_config(text.encode(), "c"), device=device)
    return [one.token for one in plan_for(Model(model_id, "/nowhere/m.onnx"), Options(config=config)).accepts]


@pytest.fixture
def accept(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def accept(models, *arguments):
        run = Run(conclusion="failure", environment=Environment("1", "cpu"), models=tuple(models))
        (tmp_path / "results.json").write_bytes(render_results(run))
        code = main(["accept", "results.json", "--reason", "Retrained", *arguments])
        return code, "".join(capsys.readouterr())

    return accept


def test_it_creates_the_config_with_the_rules_that_the_comment_shows(accept, tmp_path):
    regressed = replace(changed("c.onnx", "3"), verdict="regressed")
    code, output = accept([changed(A, "1"), changed(B, "2"), regressed, changed("d.onnx", "4", accepted=True)])
    rules = [accept_rule(A, "1", "Retrained"), accept_rule(B, "2", "Retrained")]
    assert (code, (tmp_path / "ovaction.toml").read_text()) == (0, "\n\n".join(rules) + "\n")
    assert "c.onnx" in output


def test_include_picks_models_and_must_pick_one(accept, tmp_path):
    code, output = accept([changed(A, "1"), changed(B, "2")], "--include", "typo")
    assert (code, "--include" in output) == (2, True)
    assert accept([changed(A, "1"), changed(B, "2")], "--include", "^b", "--config", "ci/zoo.toml")[0] == 0
    assert [rule["accept"] for rule in tomllib.loads((tmp_path / "ci/zoo.toml").read_text())["model"]] == ["2"]


def test_nothing_is_written_without_a_change_or_a_reason_or_over_a_broken_config(accept, tmp_path):
    assert accept([])[0] == 0
    assert accept([changed(A, "1")], "--reason", " ")[0] == 2
    assert not (tmp_path / "ovaction.toml").exists()
    (tmp_path / "ovaction.toml").write_text("rtol = ")
    assert accept([changed(A, "1")])[0] == 2
    assert (tmp_path / "ovaction.toml").read_text() == "rtol = "


def test_a_linked_config_stays_a_link_with_its_mode(accept, tmp_path):
    (tmp_path / "real.toml").touch(0o600)
    (tmp_path / "ovaction.toml").symlink_to("real.toml")
    accept([changed(A, "1")])
    assert tokens_for((tmp_path / "real.toml").read_text(), A) == ["1"]
    assert (tmp_path / "real.toml").stat().st_mode & 0o777 == 0o600


KEPT = """\
# Our zoo
rtol = 1e-2   # loose

[[model]]  # the big one
match = 'a'
accept = "old"  # by Kim
reason = "earlier"

[properties]
NUM_STREAMS = 1

# Strings are not supported
[[model]]
match = "text"
xfail = "import"
reason = '''
[[model]]
'''
"""


@pytest.mark.parametrize(("mark", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_it_replaces_the_outdated_rule_and_keeps_every_other_byte(mark, ending):
    expected = KEPT.replace('"old"', '"1"').replace('"earlier"', '"new"') + "\n" + accept_rule(B, "2", "new") + "\n"
    once = accepted(mark + KEPT.replace("\n", ending), changed(A, "1"), changed(B, "2"))
    assert once == mark + expected.replace("\n", ending)
    assert accepted(once, changed(A, "1"), changed(B, "2")) == once


def test_of_several_outdated_rules_one_is_left_and_every_comment():
    rules = [f"# about {n}\n{accept_rule(A, n, 'r')}\n" for n in "xyz"]
    text = accepted("\n".join([*rules, '# about b\n[[model]]\nmatch = "b"\natol = 1']), changed(A, "1"))
    assert tokens_for(text, A) == ["1"]
    assert [line for line in text.splitlines() if "#" in line] == [f"# about {name}" for name in "xyzb"]
    assert parse_config(text.encode(), "c").model[-1].atol == 1


@pytest.mark.parametrize(
    "text",
    [
        "model = []",
        'model = [{ match = "a", accept = "old", reason = "r" }] # here\njobs = 1',
        'model = [\n  # here\n  {match = "a", accept = "x", reason = "r"},\n  {match="a", accept="y", reason="r"},\n]',
    ],
)
def test_rules_in_an_inline_list_stay_there(text):
    edited = accepted(text, changed(A, "1"), changed(B, "2"))
    assert (tokens_for(edited, A), tokens_for(edited, B)) == (["1"], ["2"])
    assert edited.count("# here") == text.count("# here")


def test_an_xfails_reason_a_glob_and_another_devices_rule_are_left_alone():
    text = '[[model]]\nmatch = "a"\nxfail = "execute"\naccept = "old"\nreason = "known"\n'
    text += '[[model]]\nmatch = "*.onnx"\naccept = "glob"\nreason = "r"\n' + accept_rule(A, "gpu", "r", "GPU")
    edited = accepted(text, changed(A, "1"))
    assert tokens_for(edited, A) == ["glob", "1"]
    assert "gpu" in tokens_for(edited, A, "GPU")
    assert parse_config(edited.encode(), "c").model[0].given == {"match": "a", "xfail": "execute", "reason": "known"}


def test_a_merge_of_devices_gets_each_token_that_it_needs():
    same = accepted("", changed(A, "1"), changed(A, "1", "GPU"))
    assert same == accept_rule(A, "1", "new") + "\n"
    differing = accepted(same, changed(A, "2"), changed(A, "3", "GPU"))
    assert "2" in tokens_for(differing, A) and "3" in tokens_for(differing, A, "GPU") and '"1"' not in differing
    half = accepted(differing, changed(A, "2", accepted=True), changed(A, "4", "GPU"))
    assert "2" in tokens_for(half, A) and "4" in tokens_for(half, A, "GPU") and '"3"' not in half


def test_a_spent_rule_draws_no_warning_when_its_model_is_gone():
    config = parse_config(accepted("", changed(A, "1")).encode(), "c")
    assert unmatched_rules(Options(config=config), ["other.onnx"]) == []


NAMES = st.lists(st.text("ab*?[]\\\"'#,{}=é \n\x85", min_size=1), min_size=1, max_size=2).map("/".join)


@settings(max_examples=40)
@given(st.sampled_from(["", "model = []", "[properties]\nA = 1"]), NAMES, st.text(min_size=1).filter(str.strip))
def test_any_id_and_reason_read_back_and_the_next_change_replaces_them(start, model_id, reason):
    text = accepted(accepted(start, changed(model_id, "1"), reason=reason), changed(model_id, "2"), reason=reason)
    assert tokens_for(text, model_id) == ["2"]
    assert parse_config(text.encode(), "c").model[0].reason == reason
