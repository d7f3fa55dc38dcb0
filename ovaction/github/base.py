"""The commit that a change would be merged into, read through the API because a shallow checkout lacks it."""

import functools
import os
import re
from pathlib import Path
from urllib.parse import quote

from ovaction.errors import NoVerdictError
from ovaction.github.client import RAW, Client, GitHubError, variable
from ovaction.github.event import Event, PullRequest
from ovaction.github.runner import path_below
from ovaction.records.terms import Record
from ovaction.sources.git.repository import recent_commits

MAX_LISTED_FILES = 3000  # GitHub lists no more of a pull request


class ChangedFile(Record, frozen=True):
    filename: str
    status: str
    previous_filename: str | None = None
    patch: str | None = None


class _Parent(Record, frozen=True):
    sha: str


class _Commit(Record, frozen=True):
    parents: tuple[_Parent, ...]


class _Comparison(Record, frozen=True):
    merge_base_commit: _Parent


class UnreadableBaseError(NoVerdictError):
    def __init__(self, cause: GitHubError) -> None:
        fix = "Run the job again." if cause.passing else 'The token needs the permission "contents: read".'
        problem = f"Can't read the base commit, so there is nothing to judge this change by. {cause}"
        super().__init__(f"{problem} {fix}" if cause.passing or cause.status else problem)


class Base:
    def __init__(self, client: Client, event: Event) -> None:
        self.client, self.event = client, event
        self.checkout = find_checkout()
        self.tested = variable("GITHUB_SHA")
        self.seen: set[str] = set()  # the commits that this token is known to see
        pull = event.pull_request
        if pull:
            self.sha = self._base_of_checkout(pull)
        else:
            assert event.merge_group
            self.sha = event.merge_group.base_sha

    def read(self, path: Path) -> bytes | None:
        """The base's copy of a file of the workspace; None where it has none."""
        # The API follows a link to a file, but not one to a folder.
        for spelling in dict.fromkeys((os.path.abspath(path), os.path.realpath(path))):
            below = path_below(self.checkout, spelling)
            content = self._contents(below, self.sha) if below else None
            if content is not None:
                return content
        return None

    def is_committed(self, folder: Path) -> bool:
        """Whether the change under test may have put files into this folder."""
        real = Path(os.path.realpath(folder))
        spelt, below = (path_below(self.checkout, path) for path in (folder, real))
        if spelt != below or below == ".":
            return True  # a link of the checkout's decides where it is
        if below is None:
            return False
        in_submodule = any((self.checkout / part / ".git").exists() for part in Path(below).parents[:-1])
        return in_submodule or (real.exists() and self._contents(below, self.tested) is not None)

    @functools.cached_property
    def changed_files(self) -> list[ChangedFile]:
        """Empty in a merge queue, whose pull requests have each been through this."""
        pull = self.event.pull_request
        return list(self.client.pages(f"pulls/{pull.number}/files", list[ChangedFile])) if pull else []

    def _base_of_checkout(self, pull: PullRequest) -> str:
        """The newest commit of the base branch that the checkout holds. What came later is no part of this change."""
        parents = self._parents(self.tested)
        is_trial_merge = len(parents) == 2 and self.tested != pull.head.sha
        # The payload's base can be older than the one that the trial merge was made on.
        tip = parents[0] if is_trial_merge else pull.base.sha
        history = recent_commits(str(self.checkout)) or [self.tested]
        if is_trial_merge and self.tested in history:
            return tip
        # GitHub doesn't know the commits that an earlier step has made.
        head = pull.head.sha if pull.head.sha in history else history[0]
        base = tip if tip in history else self._merge_base(tip, head)
        if base == history[0]:
            raise NoVerdictError(
                f"The checkout is at {base[:7]}, a commit of the base branch, so it holds nothing of this pull "
                'request. Leave "ref" out of the checkout step.'
            )
        return base

    def _merge_base(self, one: str, other: str) -> str:
        try:
            return self.client.get(f"compare/{one}...{other}", _Comparison, per_page="1").merge_base_commit.sha
        except GitHubError as error:
            if error.status != 404:
                raise UnreadableBaseError(error) from None
        raise NoVerdictError(
            f"GitHub can't tell where the checked-out commit {other[:7]} left the base branch. Check out the pull "
            "request's merge or head commit."
        )

    def _contents(self, path: str, commit: str) -> bytes | None:
        url = f"{self.client.repository}/contents/{quote(os.fsencode(path))}"
        try:
            return self.client.send("GET", url, RAW, params={"ref": commit}).content
        except GitHubError as error:
            if error.status != 404:
                raise UnreadableBaseError(error) from None
        # What a token may not see is 404 too. It means "no such file" only where the commit itself can be read.
        if commit not in self.seen:
            self._parents(commit)
        return None

    def _parents(self, commit: str) -> list[str]:
        try:
            parents = [parent.sha for parent in self.client.get(f"git/commits/{commit}", _Commit).parents]
        except GitHubError as error:
            raise UnreadableBaseError(error) from None
        self.seen.update((commit, *parents))
        return parents


def find_checkout() -> Path:
    """The workspace, or the folder in it that actions/checkout was told to put this repository into."""
    workspace, name = Path.cwd(), re.escape(os.environ.get("GITHUB_REPOSITORY", ""))
    for depth in range(4):
        for config in sorted(workspace.glob("*/" * depth + ".git/config")):
            if re.search(rf"(?im)[/:]{name}(\.git)?$", config.read_text(errors="replace")):
                return config.parent.parent
    return workspace
