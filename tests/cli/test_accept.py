import os
import re
import resource
import signal
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from zoos import write

from ovaction.cli import main
from ovaction.config.accepting import with_acceptances
from ovaction.config.options import Options
from ovaction.config.plan import plan_for, unmatched_rules
from ovaction.config.rules import accept_rule, tokens_to_accept
from ovaction.config.schema import parse_config
from ovaction.files import rewrite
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

    def accept(models, *arguments, command=()):
        run = Run(conclusion="failure", environment=Environment("1", "cpu"), models=tuple(models), command=command)
        (tmp_path / "results.json").write_bytes(render_results(run))
        code = main(["accept", str(tmp_path / "results.json"), "--reason", "Retrained", *arguments])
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
    for reason in (" ", "Why this change is intended", "why this change is intended."):
        code, output = accept([changed(A, "1")], "--reason", reason)
        assert (code, "--reason" in output) == (2, True)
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


def test_a_config_keeps_its_owner_and_its_other_names_and_the_old_placeholder(accept, tmp_path):
    config = write(tmp_path / "ovaction.toml", accept_rule(B, "2", "Why this change is intended"))
    os.link(config, tmp_path / "same.toml")
    if os.geteuid() == 0:
        os.chown(config, 1001, 1002)
    before = config.stat()
    assert accept([changed(A, "1")])[0] == 0
    assert (config.stat().st_uid, config.stat().st_gid) == (before.st_uid, before.st_gid)
    assert [tokens_for((tmp_path / "same.toml").read_text(), name) for name in (A, B)] == [["1"], ["2"]]


def test_a_read_only_config_is_refused(accept, tmp_path):
    config = write(tmp_path / "ovaction.toml", "# Generated")
    config.chmod(0o444)
    code, output = accept([changed(A, "1")])
    assert (code, "read-only" in output, config.read_text()) == (2, True, "# Generated")


def test_a_config_that_has_no_room_to_grow_stays_whole(tmp_path):
    config = write(tmp_path / "ovaction.toml", "# Ours")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
        with pytest.raises(OSError, match="too large"):
            rewrite(config, b"x" * 20)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert config.read_text() == "# Ours"


@pytest.mark.parametrize(
    ("present", "file", "command", "written"),
    [
        ("ovaction.toml", "zoo/b.onnx", (), "ovaction.toml"),
        ("ovaction.toml", None, (), "ovaction.toml"),
        ("zoo/ovaction.toml", "zoo/b.onnx", (), "ovaction.toml"),
        ("ovaction.toml", "b.onnx", (), "zoo/ovaction.toml"),
        ("ci/zoo.toml", "zoo/b.onnx", ("run", "--config", "ci/zoo.toml"), "ci/zoo.toml"),
        ("ci/zoo.toml", None, ("run", "--config=ci/zoo.toml"), "ci/zoo.toml"),
        ("ovaction.toml", "zoo/b.onnx", ("run", "--config", "gone.toml"), None),
        ("../outside.toml", "zoo/b.onnx", ("run", "--config", "../outside.toml"), None),
    ],
)
def test_from_a_subfolder_it_writes_the_config_of_the_run(
    accept, tmp_path, monkeypatch, present, file, command, written
):
    project = tmp_path / "project"
    for name in (".git/HEAD", "zoo/b.onnx", present):
        write(project / name, "")
    monkeypatch.chdir(project / "zoo")
    code, _ = accept([replace(changed(B, "1"), file=file)], command=command)
    with_rules = [path for path in tmp_path.rglob("*.toml") if path.read_text()]
    assert (code, with_rules) == ((0, [project / written]) if written else (2, []))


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


def test_a_rule_that_sets_more_keeps_its_reason_and_its_comment():
    text = accepted('[[model]]\nmatch = "a"\natol = 1\naccept = "old" # by Kim\nreason = "noisy"\n', changed(A, "1"))
    assert parse_config(text.encode(), "c").model[0].given == {"match": "a", "atol": 1, "reason": "noisy"}
    assert (tokens_for(text, A), "# by Kim" in text) == (["1"], True)


@pytest.mark.parametrize(
    "text",
    [
        accept_rule(A, "x", "r")
        + "\n[[model]] # 1\nmatch = 'a' # 2\n# 3\naccept = 'y' # 1\nreason = '''it's\n# 4''' # 5",
        'model = [\n{match = "a", accept = "x", reason = "r"}, # 1\n# 2\n'
        '{match="a", accept="y", reason="# 4"}, # 3\n# 1\n] # 5',
    ],
)
def test_a_duplicate_rule_goes_and_its_comments_stay(text):
    edited = accepted(text, changed(A, "1"))
    assert (tokens_for(edited, A), sorted(re.findall(r"# (\d)", edited))) == (["1"], list("11235"))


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
