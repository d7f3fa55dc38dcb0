"""The one comment that each key has on a pull request."""

import contextlib
import re
from urllib.parse import quote

from ovaction.errors import ConfigError
from ovaction.github.client import AlreadyDone, Client, GitHubError, decode
from ovaction.github.runner import annotate
from ovaction.records.runs import Run
from ovaction.records.terms import Record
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
