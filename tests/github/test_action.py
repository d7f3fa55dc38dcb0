"""The Action from end to end, in a process of its own."""

import json
import os
import shutil

import pytest
from github.fake import BASE, TOKEN
from github.runs import NO_VERDICT
from github.stories import COMMAND, INPUTS, break_model, red_then_edited_then_self_approved_then_fixed, start_zoo
from zoos import add_good, add_wrong, ovaction, write

from ovaction import action


def test_one_comment_follows_a_pull_request_from_red_to_green_and_its_own_baseline_is_no_way_out(job):
    red_then_edited_then_self_approved_then_fixed(job)


def test_a_config_cant_switch_the_gate_off_and_the_reported_command_gives_the_same_verdict(job, github):
    write(job.workspace / "ovaction.toml", 'sources = ["models"]\nbaseline = "baseline.json"')
    start_zoo(job)
    break_model(job)
    write(job.workspace / "ovaction.toml", 'sources = ["models"]\nfail-on = "never"')
    ended = job.step(cache_dir=f"{job.root}/runner_temp/cache", exclude="-x\n\n--y")
    assert ended.code == 1
    assert {entry["kind"] for entry in ended.results["weakened"]} == {"looser gate", "removed baseline"}
    assert any((job.root / "runner_temp/cache").iterdir())

    command = ended.results["command"]
    assert str(job.root) not in " ".join(command)
    write(job.workspace / "base-baseline.json", github.commits[BASE]["baseline.json"])
    repeated = ovaction(job.workspace, *command[1:])
    assert (repeated.code, repeated.verdicts) == (1, {"good": "regressed", "old": "known"})


def test_an_xfail_accepts_a_regression_in_plain_view(job, github):
    start_zoo(job)
    break_model(job)
    write(job.workspace / "ovaction.toml", '[[model]]\nmatch = "good"\nxfail = "execute"\nreason = "Retrained"')
    ended = job.step(**INPUTS)
    assert (ended.code, [entry["kind"] for entry in ended.results["weakened"]]) == (0, ["new xfail"])
    assert "Retrained" in github.bodies[0]


def test_a_merge_queue_is_gated_by_the_bases_baseline_and_gets_no_comment(job, github):
    start_zoo(job)
    break_model(job)
    (job.workspace / "baseline.json").unlink()
    ended = job.step("merge_group", **INPUTS)
    assert (ended.code, ended.verdicts["good"], github.writes) == (1, "regressed", [])


def test_a_push_uses_the_workspaces_baseline_and_config_and_asks_github_nothing(job, github):
    start_zoo(job)
    write(job.workspace / "ovaction.toml", 'sources = ["models"]\nbaseline = "baseline.json"\nfail-on = "failure"')
    ended = job.step("push", output_dir=f"{job.workspace}/out/put")
    assert (ended.code, ended.verdicts["old"], github.log) == (1, "known", [])
    assert ended.outputs["junit"] == "out/put/junit.xml"


def test_a_fork_is_gated_without_a_comment_and_the_second_workflow_posts_it(job, github):
    start_zoo(job)
    break_model(job)
    github.head["repo"], github.read_only = {"full_name": "fork/zoo"}, True
    ended = job.step(**INPUTS)
    assert (ended.code, github.bodies) == (1, [])
    assert ended.commands[-1].startswith("::warning")
    assert "workflow_run" in ended.commands[-1]

    github.read_only, heading = False, ended.heading
    artifact = shutil.move(job.workspace / "ovaction-report", job.root / "runner_temp/artifact")
    assert job.step("workflow_run", command="comment", models=str(artifact)).code == 0
    assert github.bodies[0].startswith(heading)


def test_shards_stay_silent_and_their_merge_gates_and_comments_once(job, github):
    start_zoo(job)
    break_model(job)
    write(job.workspace / "ovaction.toml", "atol = 1e-6")
    codes = [job.step(shard=f"{n}/2", output_dir=f"shards/{n}", **INPUTS).code for n in (1, 2)]
    assert (sorted(codes), github.bodies) == ([0, 1], [])
    merged = job.step(command="merge", models="shards/*")
    assert (merged.code, merged.verdicts) == (1, {"good": "regressed", "old": "known"})
    assert [entry["subject"] for entry in merged.results["weakened"]] == ["good/model.onnx", "old/model.onnx"]
    assert merged.results["command"] == COMMAND
    assert github.bodies[0].startswith(merged.heading)

    shutil.rmtree(job.workspace / "shards/2")
    assert job.step(command="merge", models="shards/*").code == 2
    [comment] = github.bodies
    assert comment.startswith(NO_VERDICT)


def test_hostile_names_and_files_give_no_command_and_no_code_runs(job, github):
    job.commit_base()
    for number in range(12):
        add_wrong(job.workspace / f"models/{number}\n::set-env name=A::b ##[add-mask]c,%0A\r @team")
    for module in ("json", "msgspec", "numpy", "sitecustomize", "ovaction/__init__"):
        write(job.workspace / f"{module}.py", "open('imported', 'w')")
    ended = job.finish(job.start(job.variables(models="models") | {"PYTHONPATH": "."}))
    assert (ended.code, len(ended.commands)) == (1, 10)
    assert all(line.startswith("::error") and "##[" not in line for line in ended.commands)
    assert "::error::3 " in ended.commands[-1]
    assert not (job.workspace / "imported").exists()
    assert not any(TOKEN.encode() in path.read_bytes() for path in (job.workspace / "ovaction-report").iterdir())


@pytest.fixture
def in_process(job, monkeypatch, capsys):
    def step(*arguments, **inputs):
        job.enter(monkeypatch, *arguments, **inputs)
        code = action.main()
        return code, capsys.readouterr().out, (job.root / "file_commands/output").read_text()

    return step


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"models": "absent"}, "absent"),
        ({"rtol": "-1"}, "rtol"),
        ({"fail_on": "--help"}, "--help"),
        ({"device": "CPU\nGPU"}, "one value"),
        ({"command": "test"}, "run, merge, comment"),
        ({"command": "merge"}, "output folders"),
        ({"output_dir": "../home"}, "out of the workspace"),
    ],
)
def test_no_verdict_shows_in_the_outputs_and_replaces_a_green_comment(in_process, github, inputs, cause):
    github.add_comment("Gate passed\n<!-- ovaction key= commit=a run=1 -->", github.login)
    code, log, outputs = in_process(**inputs)
    assert (code, outputs) == (2, "conclusion=error\n")
    assert log.startswith("::error title=No verdict::")
    assert cause in log
    [comment] = github.bodies
    assert comment.startswith(NO_VERDICT)
    assert "Gate passed" not in comment


def test_an_unreadable_base_gives_no_verdict_and_leaves_no_old_report_to_upload(in_process, job, github):
    stale = write(job.workspace / "ovaction-report/results.json", json.dumps({"conclusion": "success"}))
    github.fail("GET", "git/commits", 404, "Not Found")
    code, log, _ = in_process(**INPUTS)
    assert (code, stale.exists()) == (2, False)
    assert "contents: read" in log


def test_a_fault_of_our_own_is_no_verdict_and_not_a_failed_gate(in_process, github, monkeypatch):
    monkeypatch.setattr(action, "run_zoo", lambda *_: 1 / 0)
    assert in_process()[::2] == (2, "conclusion=error\n")
    assert "ZeroDivisionError" in github.bodies[0]


@pytest.mark.parametrize("event", ["pull_request_target", "workflow_run"])
def test_a_forks_models_are_not_run_with_secrets(in_process, job, github, event):
    add_good(job.workspace / "models/good")
    github.head["repo"] = {"full_name": "fork/zoo"}
    code, log, _ = in_process(event, models="models")
    assert code == 2
    assert "on pull_request" in log
    assert not (job.workspace / "ovaction-report").exists()


def test_the_tokens_leave_the_environment_but_for_hugging_faces_own_variable(in_process, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "the job's")
    in_process("push", models="absent", hf_token="hf_given")
    assert [name for name, value in os.environ.items() if value in (TOKEN, "hf_given")] == ["HF_TOKEN"]
