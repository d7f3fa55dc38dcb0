import json
import time

import cmarkgfm
import lxml.html
import msgspec
import pytest
from github.fake import BOT, FORBIDDEN, HEAD, TOKEN, FakeGitHub
from github.job import Job
from github.runs import GREEN, NO_VERDICT, RED, heading, passed, regressed, run_of
from hypothesis import given
from hypothesis import strategies as st

from ovaction.errors import ConfigError, NoVerdictError
from ovaction.github import comment_command
from ovaction.github.client import Client
from ovaction.github.comment import comment_on, no_verdict_markdown
from ovaction.github.event import read_event
from ovaction.reports.folder import write_reports


@pytest.fixture
def post(job, monkeypatch, waits):
    job.enter(monkeypatch)
    return lambda outcome, key="", mode="auto": comment_on(read_event(), Client(TOKEN), key, outcome, mode)


def first_lines(github):
    return [body.partition("\n")[0] for body in github.bodies]


def test_auto_is_silent_on_a_green_run_but_keeps_a_comment_current(post, github):
    post(GREEN)
    assert github.bodies == []
    post(RED)
    assert first_lines(github) == [heading(RED)] != [heading(GREEN)]
    post(GREEN)
    assert first_lines(github) == [heading(GREEN)]
    post(GREEN)
    assert github.writes == ["POST", "PATCH"]


def test_always_comments_on_a_green_run_and_never_asks_github_nothing(post, github):
    post(RED, mode="never")
    assert github.log == []
    post(GREEN, mode="always")
    assert github.writes == ["POST"]


def test_each_key_has_its_own_comment_whatever_it_holds(post, github):
    keys = ["", "cpu", "cpu ", "a --> <b> @c", "ü\n"]
    for outcome in (RED, GREEN):
        for key in keys:
            post(outcome, key)
    assert github.writes == ["POST"] * len(keys) + ["PATCH"] * len(keys)
    assert all(body.count("-->") == 1 for body in github.bodies)


@pytest.mark.parametrize("prefix", ["", "/api/v3"])
def test_the_comment_is_found_on_the_third_page_on_github_and_on_enterprise(tmp_path, monkeypatch, prefix):
    with FakeGitHub(prefix) as github:
        Job(tmp_path, github).enter(monkeypatch)
        for number in range(250):
            github.add_comment("Looks good", None if number % 7 else "reviewer")
        for outcome in (RED, GREEN):
            comment_on(read_event(), Client(TOKEN), "", outcome, "auto")
    assert github.writes == ["POST", "PATCH"]
    assert {call.status for call in github.log} == {200, 201}


@pytest.mark.parametrize("login", [BOT, "zoo-app[bot]", "maintainer"])
def test_a_copy_of_the_comment_by_someone_else_is_left_alone(post, github, login):
    github.login = login
    post(RED)
    forged = github.comments.pop()["body"]
    for other in ("stranger", "other-app[bot]", None):
        github.add_comment(forged, other)
    post(RED)
    post(GREEN)
    assert github.bodies[:3] == [forged] * 3
    assert len(github.bodies) == 4
    assert first_lines(github)[3] == heading(GREEN)


def test_a_marker_in_a_models_name_does_not_capture_another_key(post, github):
    post(RED, "victim")
    marker = github.comments.pop()["body"].rpartition("\n")[2]
    post(run_of(regressed(f"x\n{marker}\n", marker)))
    post(RED, "victim")
    assert github.writes == ["POST"] * 3


def test_the_default_author_is_assumed_where_graphql_refuses(post, github):
    post(RED)
    github.fail("POST", "graphql", *FORBIDDEN)
    post(GREEN)
    assert github.writes == ["POST", "PATCH"]


def test_a_slow_run_of_an_older_commit_leaves_the_newer_comment(post, job, github, monkeypatch):
    post(RED)
    github.head = github.head | {"sha": "e" * 40}
    job.run_id = 5
    job.enter(monkeypatch)
    post(GREEN)
    assert github.writes == ["POST"]


def test_a_cancelled_run_replaces_a_comment_but_starts_none(post, github):
    cancelled = run_of(passed("a"), complete=False)
    post(cancelled)
    assert github.bodies == []
    post(GREEN, mode="always")
    post(cancelled)
    assert first_lines(github) == [heading(cancelled)] != [heading(GREEN)]


def test_ten_thousand_failures_fit_with_their_count_and_the_marker(post, github):
    post(run_of(*(regressed(f"模型/{n}/model.onnx", f"Ошибка {n} " * 30) for n in range(10_000))), "ü" * 200)
    [body] = github.bodies
    assert len(body.encode()) < 65_536
    assert "10,000" in body
    assert body.rpartition("\n")[2].startswith("<!-- ovaction key=")


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ((429, "Too many", {"Retry-After": "7"}), [7]),
        ((403, "You have exceeded a secondary rate limit"), [60]),
        ((429, "Too many"), [60]),
        ((403, "API rate limit exceeded", {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1"}), [1]),
        ((502,), [1]),
        ((0,), [1]),
    ],
)
def test_a_rate_limit_an_outage_or_a_lost_connection_is_waited_out(post, github, waits, fault, expected):
    github.fail("POST", "comments", *fault)
    post(RED)
    assert (len(github.bodies), waits) == (1, expected)


@pytest.mark.parametrize("status", [502, 0])
def test_a_comment_that_was_stored_despite_an_error_is_not_posted_twice(post, github, capsys, status):
    github.fail("POST", "comments", status, after_effect=True)
    post(RED)
    assert (len(github.bodies), github.writes, capsys.readouterr().out) == (1, ["POST"], "")


def test_an_outage_that_lasts_ends_in_one_warning(post, github, waits, capsys):
    github.fail("GET", "comments", 503, f"Down for {TOKEN}\n::error::x", times=99)
    post(RED)
    [line] = capsys.readouterr().out.splitlines()
    assert line.startswith("::warning")
    assert "503" in line
    assert TOKEN not in line
    assert waits == [1, 2, 4]


def test_a_limit_that_resets_in_an_hour_is_not_waited_for(post, github, waits, capsys):
    headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()) + 3600)}
    github.fail("GET", "comments", 403, "API rate limit exceeded", headers)
    post(RED)
    warning = capsys.readouterr().out
    assert "rate limit exceeded" in warning
    assert "permission" not in warning
    assert waits == []


def test_a_missing_permission_is_named_and_not_retried(post, github, waits, capsys):
    github.read_only = True
    post(RED)
    assert "pull-requests: write" in capsys.readouterr().out
    assert waits == []


def test_a_comment_deleted_under_our_hands_is_posted_anew(post, github):
    post(GREEN, mode="always")
    github.fail("PATCH", "comments", 404, "Not Found")
    post(RED)
    assert github.writes == ["POST", "PATCH", "POST"]


def test_a_next_page_on_another_server_gets_no_request(post, github, capsys):
    for _ in range(101):
        github.add_comment("Hello", "reviewer")
    with FakeGitHub() as other:
        github.next_origin = other.origin
        post(RED)
    assert other.log == []
    assert "another server" in capsys.readouterr().out


def test_a_netrc_does_not_replace_the_token(post, job, github):
    (job.root / "home/.netrc").write_text("machine 127.0.0.1 login someone password other\n")
    post(RED)
    assert len(github.bodies) == 1


def test_a_token_with_a_line_break_is_refused_without_being_shown(post):
    with pytest.raises(ConfigError) as refusal:
        Client("hunter\n2")
    assert "hunter" not in str(refusal.value)


@given(st.lists(st.sampled_from(["`", "```", "\n", "\r", "<img src=x>", "@team", "[a](b)", "# ", "-->", "a", " "])))
def test_the_cause_of_no_verdict_stays_text(parts):
    page = lxml.html.fromstring(cmarkgfm.github_flavored_markdown_to_html(no_verdict_markdown("".join(parts), None)))
    assert {element.tag for element in page.iterdescendants()} <= {"h3", "p", "code"}
    assert "@" not in "".join(page.xpath("//text()[not(parent::code)]"))


@pytest.fixture
def relay(job, github, monkeypatch):
    """`ovaction comment` on workflow_run, for a fork's pull request."""
    github.head["repo"] = {"full_name": "fork/zoo"}

    def relay(run, **changes):
        payload = job.payload("workflow_run")
        payload["workflow_run"] |= changes
        job.enter(monkeypatch, "workflow_run", payload)
        monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
        if run:
            write_reports(run, job.workspace / "artifact")
            (job.workspace / "artifact/summary.md").write_text("@everyone")
        return comment_command(job.workspace / "artifact", None, "auto")

    return relay


def test_a_forks_results_are_rendered_afresh_on_the_pull_request_of_the_event(relay, github):
    assert relay(RED) == 0
    [body] = github.bodies
    assert first_lines(github) == [heading(RED)]
    assert HEAD in body
    assert "@everyone" not in body


@pytest.mark.parametrize(
    "changes",
    [{"head_sha": "e" * 40}, {"head_repository": {"full_name": "fork/other"}}, {"head_repository": None}],
)
def test_results_of_another_commit_or_repository_get_no_comment(relay, github, changes):
    assert relay(RED, **changes) == 0
    assert github.bodies == []


def test_an_artifact_that_calls_its_regression_a_success_is_not_believed(relay, github):
    relay(msgspec.structs.replace(RED, conclusion="success"))
    assert first_lines(github) == [heading(RED)]


def test_green_results_of_a_failed_workflow_say_so(relay, github):
    relay(RED)
    relay(GREEN, conclusion="failure")
    assert "conclusion is failure" in github.bodies[0]


@pytest.mark.parametrize("content", [None, "{", json.dumps({"format": 99})])
def test_a_missing_or_damaged_artifact_turns_the_comment_into_no_verdict(relay, job, github, content):
    relay(RED)
    results = job.workspace / "artifact/results.json"
    results.write_text(content) if content else results.unlink()
    with pytest.raises(NoVerdictError, match="results"):
        relay(None)
    assert first_lines(github) == [NO_VERDICT]


def test_outside_a_workflow_the_comment_command_says_what_is_missing(tmp_path, monkeypatch):
    monkeypatch.delenv("GITHUB_EVENT_PATH", raising=False)
    with pytest.raises(ConfigError, match="GITHUB_EVENT_PATH"):
        comment_command(tmp_path, None, "auto")
