"""The one comment that each key has on a pull request, posted for a fork from another workflow's run."""

import contextlib
import os
import re
from pathlib import Path
from urllib.parse import quote

import msgspec

from ovaction.errors import GATE_PASSED, ConfigError, NoVerdictError
from ovaction.gate.judge import conclude
from ovaction.github.client import AlreadyDone, Client, GitHubError, decode
from ovaction.github.event import Event, PullRequest, WorkflowRun, read_event, run_url
from ovaction.github.runner import annotate
from ovaction.records.runs import Run
from ovaction.records.terms import Record
from ovaction.reports.folder import read_results
from ovaction.reports.markdown import render_markdown
from ovaction.reports.outline import has_news
from ovaction.reports.quoting import prose

MAX_COMMENT_BYTES = 65_535
MAX_KEY_CHARACTERS = 200
DEFAULT_AUTHOR = "github-actions[bot]"
_MARKER = re.compile(r"<!-- ovaction key=(?P<key>\S*) commit=(?P<commit>\S*) run=(?P<run>[0-9]{1,20}) -->")


class Target(Record, frozen=True):
    """A pull request, and the commit and workflow run that the comment is about."""

    number: int
    commit: str
    run_id: int
    run_url: str | None = None


class _User(Record, frozen=True):
    login: str


class _Comment(Record, frozen=True):
    id: int
    user: _User | None
    body: str | None = None

    @property
    def marker(self) -> re.Match[str] | None:
        # Only the last line counts: anywhere else it may be a model's name.
        return _MARKER.fullmatch((self.body or "").rstrip().rpartition("\n")[2])


class _Viewer(Record, frozen=True):
    viewer: _User | None = None


class _ViewerReply(Record, frozen=True):
    data: _Viewer | None = None


def check_key(key: str) -> str:
    if len(key) > MAX_KEY_CHARACTERS:
        raise ConfigError(f"The comment key has {len(key):,} characters. Keep it to {MAX_KEY_CHARACTERS}.")
    return key


def no_verdict_markdown(problem: str, url: str | None) -> str:
    link = f"\n[The run's log]({url}) has more.\n" if url else ""
    return f"### ⚠️ No verdict: the models could not be judged\n\n{prose(problem, 2000)}\n{link}"


def post_comment(client: Client, target: Target, key: str, outcome: Run | str, mode: str) -> None:
    """`outcome` is a run, or why there is no verdict. A comment that can't be posted is only a warning."""
    key = quote(key, safe="", errors="backslashreplace")
    footer = f"\n\n<sub>Commit {target.commit}</sub>\n\n"
    footer += f"<!-- ovaction key={key} commit={target.commit} run={target.run_id} -->"
    if isinstance(outcome, str):
        text, wanted = no_verdict_markdown(outcome, target.run_url), True
    else:
        text = render_markdown(outcome, MAX_COMMENT_BYTES - len(footer.encode()), target.run_url)
        # A cancelled run is mostly one that a newer push has replaced.
        wanted = outcome.complete and (mode == "always" or has_news(outcome))
    try:
        _write(client, target, key, text.rstrip() + footer, create=wanted)
    except GitHubError as error:
        refused = error.status in (401, 403, 404) and not error.passing
        fix = (
            ' The job needs the permission "pull-requests: write". A fork\'s token never has it: '
            'comment for forks from a workflow on workflow_run, with "command: comment".'
        )
        annotate("warning", f"{error}{fix if refused else ''}", title="The comment was not posted")


def _write(client: Client, target: Target, key: str, body: str, create: bool) -> None:
    route = f"issues/{target.number}/comments"

    def edit_if_there() -> None:
        ours = _find(client, route, key)
        if ours is None:
            return
        marker = ours.marker
        superseded = marker and marker["commit"] != target.commit and int(marker["run"]) > target.run_id
        if ours.body != body and not superseded:
            try:
                client.send("PATCH", f"{client.repository}/issues/comments/{ours.id}", json={"body": body})
            except GitHubError as error:
                if error.status == 404:  # someone has just deleted it
                    return
                raise
        raise AlreadyDone

    with contextlib.suppress(AlreadyDone):
        edit_if_there()
        if create:
            # GitHub may store a comment and still answer with an error, so look again before each further try.
            client.send("POST", f"{client.repository}/{route}", json={"body": body}, before_retry=edit_if_there)


def _find(client: Client, route: str, key: str) -> _Comment | None:
    author = None
    for comment in client.pages(route, list[_Comment]):
        marker = comment.marker
        if comment.user and marker and marker["key"] == key:
            author = author or _own_login(client)
            if comment.user.login in (author, f"{author}[bot]"):
                return comment
    return None


def _own_login(client: Client) -> str:
    # An app's token, the default one included, may not call GET /user.
    try:
        reply = decode(client.send("POST", client.graphql, json={"query": "query { viewer { login } }"}), _ViewerReply)
    except GitHubError as error:
        if error.passing:
            raise
        return DEFAULT_AUTHOR
    return reply.data.viewer.login if reply.data and reply.data.viewer else DEFAULT_AUTHOR


def comment_command(folder: Path, key: str | None, mode: str) -> int:
    """`ovaction comment`. The exit code is not the gate's: the run that made the results has given that."""
    key, event = check_key(key or ""), read_event()
    client = Client(os.environ.get("GITHUB_TOKEN", "").strip())
    try:
        run = read_artifact(folder, event)
    except NoVerdictError as error:
        comment_on(event, client, key, str(error), mode)
        raise
    comment_on(event, client, key, run, mode)
    return GATE_PASSED


def read_artifact(folder: Path, event: Event) -> Run:
    """The results are the pull request's own word, so check them against what GitHub says of their run."""
    try:
        run = read_results(folder)
    except NoVerdictError as error:
        raise NoVerdictError(f"The run left no usable results; its log says why. {error}") from None
    run = msgspec.structs.replace(run, conclusion=conclude(run.models, run.complete))
    if event.workflow_run and run.conclusion == "success" and event.workflow_run.conclusion != "success":
        doubt = f"These results pass, but their workflow's conclusion is {event.workflow_run.conclusion}. See its log."
        return msgspec.structs.replace(run, warnings=(doubt, *run.warnings))
    return run


def comment_on(event: Event, client: Client, key: str, outcome: Run | str, mode: str) -> None:
    if mode == "never":
        return
    if not isinstance(outcome, str) and not outcome.complete:
        client.patience, client.timeout = 0, 2  # the runner kills a cancelled step within seconds
    try:
        targets = _targets(event, client)
    except GitHubError as error:
        annotate("warning", str(error), title="The comment was not posted")
        return
    for target in targets:
        post_comment(client, target, key, outcome, mode)


def _targets(event: Event, client: Client) -> list[Target]:
    pull, run = event.pull_request, event.workflow_run
    if pull:
        run_id = os.environ.get("GITHUB_RUN_ID", "")
        return [Target(pull.number, pull.head.sha, int(run_id) if run_id.isdecimal() else 0, run_url())]
    if run and run.event == "pull_request":
        pulls = _pulls_of(run, client)
        if not pulls:
            annotate("notice", f"No open pull request is at {run.head_sha} any more, so there is no comment.")
        return [Target(pull.number, run.head_sha, run.id, run.html_url) for pull in pulls]
    return []


def _pulls_of(run: WorkflowRun, client: Client) -> list[PullRequest]:
    """The payload lists no pull request for a fork, and a number in the artifact could be anyone's."""
    if not run.head_repository or not run.head_branch:
        return []
    head = f"{run.head_repository.full_name.partition('/')[0]}:{run.head_branch}"
    pulls = client.pages("pulls", list[PullRequest], head=head, state="open")
    return [pull for pull in pulls if (pull.head.sha, pull.head.repo) == (run.head_sha, run.head_repository)]
