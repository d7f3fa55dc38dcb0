"""The part of a change's review that needs GitHub's list of the changed files."""

import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ovaction.config.options import Options
from ovaction.gate.review import Review
from ovaction.gate.weakening import Changes, weakened_baseline, weakened_checks
from ovaction.github.base import MAX_LISTED_FILES, Base, ChangedFile
from ovaction.github.client import GitHubError
from ovaction.github.inputs import OPTIONS
from ovaction.records.runs import Run, Weakening
from ovaction.run.pipeline import Gate, Outcome
from ovaction.zoo.layout import TOLERANCE_FILES

MAX_TOLERANCE_FILES = 200  # each costs one of the token's 1,000 requests an hour
_CHANGED_INPUT = re.compile(rf"(?m)^[+-]\s*({'|'.join(('models', *OPTIONS))})\s*:")
# A changed line that is not blank, a comment or the version of an action.
_EDIT = re.compile(r"(?m)^[+-](?![ \t-]*(uses:|#|\r?$))")


class PullRequestReview(Review):
    def __init__(self, base: Base, options: Options) -> None:
        super().__init__(base, options)
        self.base = base
        self.gate = Gate(self.baseline, self.baseline_label, tuple(self.notes))

    def reviewed(self, outcome: Outcome) -> Run:
        """The run, with the checks that the change weakens."""
        run = outcome.run
        if not run.complete:
            return run
        with tempfile.TemporaryDirectory() as scratch:
            changes = self._changes(Path(scratch))
            self.weakened += weakened_checks(
                self.before, self.options, run, outcome.found, outcome.unfetched, self.gate.baseline, changes
            )
        if self.proposed:
            self.weakened += weakened_baseline(self.accepted, self.proposed, self.options)
        weakened = tuple(sorted({*run.weakened, *self.weakened}))
        return msgspec.structs.replace(run, weakened=weakened, warnings=(*run.warnings, *self.warnings))

    def _changes(self, scratch: Path) -> Changes:
        try:
            files = self.base.changed_files()
        except GitHubError as error:
            self.warnings.append(
                f"Changes to test data and to tolerance files may have gone unseen. {error} "
                'Listing them needs the permission "pull-requests: read".'
            )
            return Changes()
        if len(files) >= MAX_LISTED_FILES:
            detail = f"GitHub lists only {MAX_LISTED_FILES:,} files. Any test data or tolerance may have changed."
            self.weakened.append(Weakening("too large to review", "changed files", detail))
        self.weakened += _changed_inputs(files)
        added, modified, removed = set[str](), set[str](), set[str]()
        for file in files:
            path = str(self.base.checkout / file.filename)
            if file.status == "renamed" and file.previous_filename:
                removed.add(str(self.base.checkout / file.previous_filename))
            if file.status == "removed":
                removed.add(path)
            elif file.status != "unchanged":
                (added if file.status in ("added", "renamed", "copied") else modified).add(path)
        return Changes(added, modified, removed, self._old_tolerances(modified | removed, scratch))

    def _old_tolerances(self, paths: set[str], scratch: Path) -> dict[str, str]:
        copies = {}
        wanted = sorted(path for path in paths if os.path.basename(path) in TOLERANCE_FILES)
        for number, path in enumerate(wanted[:MAX_TOLERANCE_FILES]):
            if (content := self.base.read(Path(path))) is not None:
                copy = scratch / str(number) / os.path.basename(path)
                copy.parent.mkdir()
                copy.write_bytes(content)
                copies[path] = str(copy)
        return copies


def _changed_inputs(files: list[ChangedFile]) -> Iterator[Weakening]:
    """GitHub runs a pull request's own copy of the workflow, so the base's inputs can't be kept, only pointed to."""
    workflow = os.environ.get("GITHUB_WORKFLOW_REF", "").split("/", 2)[-1].partition("@")[0]
    for file in files:
        if file.filename == workflow and file.status != "added" and (not file.patch or _EDIT.search(file.patch)):
            names = sorted(set(_CHANGED_INPUT.findall(file.patch or "")))
            lines = f"Lines that set {', '.join(names)} have changed" if names else "It has changed"
            yield Weakening("changed workflow", workflow, f"{lines}, and this run used the new version.")
