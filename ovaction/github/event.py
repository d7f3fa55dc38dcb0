"""The event that started the workflow: only the parts of its payload that we use."""

import os
from pathlib import Path

import msgspec

from ovaction.errors import ConfigError
from ovaction.files import read_limited
from ovaction.github.client import variable
from ovaction.records.terms import Record


class Repository(Record, frozen=True):
    full_name: str


class Branch(Record, frozen=True):
    sha: str
    repo: Repository | None = None  # None once a fork is deleted


class PullRequest(Record, frozen=True):
    number: int
    head: Branch
    base: Branch


class MergeGroup(Record, frozen=True):
    base_sha: str


class WorkflowRun(Record, frozen=True):
    id: int
    event: str
    head_sha: str
    html_url: str
    head_branch: str | None = None
    head_repository: Repository | None = None
    conclusion: str | None = None


class Event(Record, frozen=True):
    pull_request: PullRequest | None = None
    merge_group: MergeGroup | None = None
    workflow_run: WorkflowRun | None = None


def read_event() -> Event:
    path, fix = Path(variable("GITHUB_EVENT_PATH")), "GITHUB_EVENT_PATH must name the runner's event file."
    try:
        return msgspec.json.decode(read_limited(path, 100 * 2**20, fix).decode("utf-8-sig"), type=Event)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ConfigError(f"The event in {path} can't be understood: {error}. {fix}") from None


def is_privileged(event: Event) -> bool:
    """Whether a fork may have started this job, which still has the secrets and a write token."""
    if event.workflow_run:
        return event.workflow_run.head_repository != Repository(variable("GITHUB_REPOSITORY"))
    return os.environ.get("GITHUB_EVENT_NAME") == "pull_request_target"


def run_url() -> str | None:
    server, repository, run = (os.environ.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID"))
    return f"{server}/{repository}/actions/runs/{run}" if server and repository and run else None
