"""`against: base`: the base's files through the API, and a checkout of Git LFS pointers."""

import hashlib
import re
import shutil

import numpy as np
import pytest
from github.fake import BASE, FORBIDDEN, HEAD, OLD_BASE, REPOSITORY, TOKEN
from github.job import WORKFLOW
from github.stories import SIN, THREE, change_one_of_three
from sources.pairs import ABS, COS, GIT, NEG, change, commit, git, pair
from zoos import W, ovaction, stored_in, times

from ovaction.errors import NoVerdictError
from ovaction.github.base import Base, ChangedFile
from ovaction.github.client import Client
from ovaction.github.event import read_event
from ovaction.github.revision import GitHubRevision
from ovaction.github.runner import workspace_path
from ovaction.github.workflow import weakened_workflow


@pytest.fixture
def against_base(job, monkeypatch, waits):
    def against_base(*sources, event="pull_request"):
        job.enter(monkeypatch, event)
        return pair(*sources, against="base", base=GitHubRevision(Base(Client(TOKEN), read_event())))

    return against_base


def test_a_change_to_one_of_three_models_downloads_two_objects_and_the_command_repeats_the_run(job, github):
    change_one_of_three(job, {".lfsconfig": f"[lfs]\nurl = {github.origin}/elsewhere"})
    ended = job.step(models="models", against="base", baseline="absent.json")
    assert (ended.code, ended.verdicts) == (1, {"a.onnx": "ok", "b.onnx": "changed", "c.onnx": "ok"}), ended.log
    assert (sorted(github.downloads), ended.outputs["changed"]) == (sorted([ABS, SIN]), "1")
    assert ended.commands[0].startswith("::error file=models/b.onnx,title=")
    assert (job.workspace / "models/b.onnx").read_bytes() == github.store(SIN)
    assert not any("elsewhere" in call.route for call in github.log)

    clone = job.root / "clone"
    git("init", "-q", clone)
    commit(THREE, clone)
    base = git("-C", clone, "rev-parse", "HEAD")
    commit({"models/b.onnx": SIN}, clone)
    command = [word.replace(BASE, base) for word in ended.results["command"]]
    assert ovaction(clone, *command[1:]).verdicts == ended.verdicts


def test_a_forks_change_is_gated_and_the_second_workflow_posts_its_accept_rule(job, github):
    change_one_of_three(job)
    github.head["repo"], github.read_only = {"full_name": "fork/zoo"}, True
    ended = job.step(models="models", against="base")
    assert (ended.code, github.bodies) == (1, [])
    token = ended.results["models"][1]["change"]["token"]
    github.read_only = False
    assert job.step("workflow_run", command="comment", models="ovaction-report").code == 0
    assert f'accept = "{token}"' in github.bodies[0]


@pytest.mark.parametrize("event", ["pull_request", "merge_group"])
def test_requests_follow_the_change_and_not_the_zoo(against_base, job, github, event):
    data = {f"models/{n}/{name}": github.store(b"%d" % n) for n in range(20) for name in ("model.onnx", "input_0.pb")}
    change_one_of_three(job, data | {f"models/{n}/data.json": f'{{"atol": {n}}}' for n in range(20)})
    paired = against_base("models", event=event)
    assert (paired.old["b.onnx"]["b.onnx"], paired.new["b.onnx"]["b.onnx"], len(paired.unchanged)) == (ABS, SIN, 22)
    assert len(github.downloads) == 2
    assert len([call for call in github.log if call.route.startswith("/repos")]) <= 3


@pytest.mark.parametrize("name", ["w.bin", "w.md", "w.toml", "w.onnx", "sub/w.py"])
@pytest.mark.parametrize("weights", [2 * W, np.full_like(W, 0.1), None], ids=["other", "no control byte", "gone"])
def test_weights_under_any_name_are_a_change_of_their_model(against_base, job, github, name, weights):
    files = {"models/m.onnx": times(stored_in(name)).SerializeToString(), f"models/{name}": W.tobytes()}
    change({path: github.store(content) for path, content in files.items()}, job.workspace)
    change({"ovaction.toml": 'exclude = ["w.onnx"]'}, job.workspace)
    job.commit_base()
    change({f"models/{name}": None if weights is None else github.store(weights.tobytes())}, job.workspace)
    assert against_base("models").differ == {"m.onnx"}


def test_text_and_other_models_beside_a_model_are_no_reason_to_download_it(against_base, job, github):
    change_one_of_three(job, {"models/README.md": "Old", "models/old.py": "pass", "models/notes.json": "{}"})
    change({"models/README.md": "Né", "models/old.py": None, "models/notes.json": "[]"}, job.workspace)
    change({"models/c.onnx": None}, job.workspace)
    paired = against_base("models")
    assert (paired.unchanged, sorted(github.downloads)) == ({"a.onnx"}, sorted([ABS, SIN]))


def test_a_checkout_with_content_downloads_only_the_old_version(against_base, job, github):
    change_one_of_three(job)
    change(THREE | {"models/b.onnx": SIN}, job.workspace)
    assert (against_base("models").differ, github.downloads) == ({"b.onnx"}, [ABS])


def test_more_objects_than_one_batch_takes_all_arrive(against_base, job, github):
    job.commit_base()
    change({f"models/{n}/model.onnx": github.store(b"%d" % n) for n in range(101)}, job.workspace)
    assert against_base("models").new == {str(n): {"model.onnx": b"%d" % n} for n in range(101)}


def test_a_truncated_tree_is_listed_by_folders_or_gives_no_verdict(against_base, job, github):
    change_one_of_three(job, {"docs/a": "", "docs/b": ""})
    github.most_listed = 3
    paired = against_base("models")
    assert (paired.differ, paired.unchanged) == ({"b.onnx"}, {"a.onnx", "c.onnx"})
    github.most_listed = 2
    with pytest.raises(NoVerdictError, match="more entries than GitHub lists"):
        against_base("models")


@pytest.mark.parametrize(
    ("fault", "fix"),
    [
        (("POST", "batch", *FORBIDDEN), "contents: read"),
        (("POST", "batch", 503), "Run the job again"),
        (("POST", "batch", 307, "Moved", {"Location": "/elsewhere"}), "refused the download with 307"),
        (("POST", "batch", 200, "Hello"), "can't be understood"),
        (("GET", "storage", 403), "models/b.onnx"),
        (("GET", "git/trees", 404), "contents: read"),
        (("GET", "git/blobs", 200, b"other"), "other content than its hash"),
        (NEG, "Git LFS gave other content for models/b.onnx"),
        (ABS * 2, "Can't get models/b.onnx"),
        (404, "git lfs push"),
        (410, "removed"),
        (403, "bandwidth"),
        (500, "Run the job again"),
    ],
    ids=range(13),
)
def test_a_base_that_cant_be_had_gives_no_verdict(against_base, job, github, fault, fix):
    change_one_of_three(job)
    oid = hashlib.sha256(ABS).hexdigest()
    if isinstance(fault, tuple):
        github.fail(*fault, times=99)
    elif isinstance(fault, bytes):
        github.lfs[oid] = fault
    else:
        del github.lfs[oid]
        github.lfs_errors[oid] = fault
    with pytest.raises(NoVerdictError, match=fix) as raised:
        against_base("models")
    assert not re.search(f"{TOKEN}|secret|max-unpacked", str(raised.value))


def test_a_url_that_changes_in_a_called_workflow_is_compared_with_the_old_one(against_base, job, github):
    old, new = (f"{github.origin}/{version}/c.onnx" for version in ("v1", "v2"))
    github.fail("GET", "v1/", 200, COS, times=99)
    github.fail("GET", "v2/", 200, SIN, times=99)
    called, text = ".github/workflows/called.yml", "jobs:\n  a:\n    steps:\n      - with:\n          models: {}\n"
    change({WORKFLOW: f"jobs:\n  a:\n    uses: ./{called}\n", called: text.format(old)}, job.workspace)
    job.commit_base()
    change({called: "name: Edited\n" + text.format(old)}, job.workspace)
    assert against_base(old).unchanged == {"c.onnx"}
    change({called: text.format(new)}, job.workspace)
    paired = against_base(new)
    assert (paired.old["c.onnx"]["c.onnx"], paired.new["c.onnx"]["c.onnx"]) == (COS, SIN)
    change({called: text.format("${{ vars.MODEL }}")}, job.workspace)
    with pytest.raises(NoVerdictError, match="in the config"):
        against_base(new)


def test_a_link_that_has_expired_is_asked_for_again(against_base, job, github):
    change_one_of_three(job)
    github.expired_links = 1
    paired = against_base("models")
    assert (paired.old["b.onnx"]["b.onnx"], paired.new["b.onnx"]["b.onnx"]) == (ABS, SIN)


def check_out(job, files):
    """Makes the workspace a clone at a new commit."""
    git("init", "-q", job.workspace)
    commit(files, job.workspace)
    return git("-C", job.workspace, "rev-parse", "HEAD")


@pytest.mark.parametrize("later_step_commits", [False, True])
def test_a_checkout_of_the_head_is_not_blamed_for_what_the_base_did_since(
    against_base, job, github, later_step_commits
):
    github.commits[OLD_BASE] = THREE
    github.commits[BASE] = THREE | {"models/a.onnx": SIN}
    github.head["sha"] = check_out(job, THREE | {"models/b.onnx": SIN})
    github.commits[github.head["sha"]] = {}
    if later_step_commits:
        check_out(job, {"formatted": ""})
    paired = against_base("models")
    assert (paired.differ, paired.unchanged) == ({"b.onnx"}, {"a.onnx", "c.onnx"})


def test_a_checkout_without_the_pull_request_gives_no_verdict(job, github, monkeypatch):
    checked_out = check_out(job, THREE)
    job.enter(monkeypatch)
    with pytest.raises(NoVerdictError, match="merge or head commit"):
        Base(Client(TOKEN), read_event())
    pull = github.pull_request | {"base": {"sha": checked_out}}
    job.enter(monkeypatch, payload={"pull_request": pull})
    monkeypatch.setenv("GITHUB_SHA", HEAD)
    with pytest.raises(NoVerdictError, match='"ref"'):
        Base(Client(TOKEN), read_event())


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_git_itself_serves_in_a_merge_queue_and_gets_private_objects_with_the_token(job, github):
    base = check_out(job, {name: github.store(content) for name, content in THREE.items()})
    check_out(job, {"models/b.onnx": github.store(SIN)})
    git("-C", job.workspace, "remote", "add", "origin", f"{github.origin}/{REPOSITORY}")
    github.commits[base] = {}
    payload = {"merge_group": {"base_sha": base}}
    variables = job.variables("merge_group", payload, models="models", against="git:origin/")
    ended = job.finish(job.start(variables | GIT | {"GIT_TERMINAL_PROMPT": "0"}))
    assert (ended.code, sorted(github.downloads)) == (1, sorted([ABS, SIN])), ended.log
    assert ended.verdicts == {"a.onnx": "ok", "b.onnx": "changed", "c.onnx": "ok"}
    assert TOKEN not in (job.workspace / ".git/config").read_text()


def test_an_input_that_changes_in_a_called_workflow_or_action_is_called_out(job, monkeypatch):
    called, action = ".github/workflows/called.yml", "ci/gate/action.yml"
    change({WORKFLOW: f"uses: ./{called}", called: "- uses: './ci/gate'", action: ""}, job.workspace)
    job.enter(monkeypatch)
    patches = {called: "+ name: Gate", action: "+ fail-on: never", ".github/workflows/other.yml": "+ include:"}
    files = [ChangedFile(name, "modified", patch=patch) for name, patch in patches.items()]
    assert [weakening.subject for weakening in weakened_workflow(files, on_both_sides=True)] == [action]


def test_other_events_have_no_other_side(job, github):
    change({"models/a.onnx": NEG, "ovaction.toml": 'against = "base"'}, job.workspace)
    ended = job.step("push", models="models")
    assert (ended.code, ended.outputs["passed"], ended.results["against"], github.log) == (0, "1", None, [])
    assert ovaction(job.workspace, *ended.results["command"][1:]).code == 0


@pytest.mark.parametrize(
    ("line", "translated"),
    [
        ("/host/work/zoo/zoo/models", "models"),
        ("/host/work/zoo/zoo", "."),
        ("old=/host/work/zoo/zoo/old", "old=old"),
        ("/host/work/_temp/built", "/github/runner_temp/built"),
        ("/host/work/zoo/zoo2", "/host/work/zoo/zoo2"),
        ("https://example.com/a.onnx?to=/host/work/zoo/zoo/", "https://example.com/a.onnx?to=/host/work/zoo/zoo/"),
    ],
)
def test_a_hosts_path_is_translated_on_any_line(job, monkeypatch, line, translated):
    job.enter(monkeypatch)
    monkeypatch.setenv("RUNNER_WORKSPACE", "/host/work/zoo")
    monkeypatch.setenv("RUNNER_TEMP", "/github/runner_temp")
    assert workspace_path(line) == translated
