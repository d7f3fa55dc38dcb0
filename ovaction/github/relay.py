"""Finds the pull requests that an event is about, and comments on them: for a fork, from another workflow's results."""

import os
from pathlib import Path

import msgspec

from ovaction.errors import GATE_PASSED, NoVerdictError
from ovaction.gate.judge import conclude
from ovaction.github.client import Client, GitHubError
from ovaction.github.comment import Target, check_key, post_comment
from ovaction.github.event import Event, PullRequest, WorkflowRun, read_event, run_url
from ovaction.github.runner import annotate
from ovaction.records.runs import Run
from ovaction.reports.folder import read_results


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
