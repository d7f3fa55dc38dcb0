"""The part of a change's review that needs GitHub's list of the changed files."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ovaction.config.options import Options
from ovaction.gate.review import Review, uncompared_models
from ovaction.gate.weakening import Changes, joined, weakened_baseline, weakened_checks
from ovaction.github.base import MAX_LISTED_FILES, Base, ChangedFile
from ovaction.github.client import GitHubError
from ovaction.github.revision import GitHubRevision
from ovaction.github.workflow import weakened_workflow
from ovaction.records.runs import Run, Weakening
from ovaction.run.pipeline import Gate, Outcome
from ovaction.sources.layout import TOLERANCE_FILES

MAX_TOLERANCE_FILES = 200  # each costs one of the token's 1,000 requests an hour


class PullRequestReview(Review):
    def __init__(self, base: Base, options: Options) -> None:
        super().__init__(base, options)
        self.base = base
        other_side = GitHubRevision(base) if self.against == "base" else None
        self.gate = Gate(self.baseline, self.baseline_label, tuple(self.notes), other_side)

    def reviewed(self, outcome: Outcome) -> Run:
        """The run, with the checks that the change weakens."""
        run = outcome.run
        if not run.complete:
            return run
        files = self._changed_files()
        self.weakened += weakened_workflow(files, on_both_sides=bool(self.against))
        alerts = [] if self.has_base_as_other_side else self._review_files(outcome, files)
        return replace(
            run,
            weakened=joined(run.weakened, self.weakened),
            warnings=(*alerts, *run.warnings, *self.warnings),
            alerts=(*alerts, *run.alerts),
        )

    def _review_files(self, outcome: Outcome, files: Sequence[ChangedFile]) -> list[str]:
        """Without the base's models, the names of the changed files have to tell. Gives the alerts."""
        if len(files) >= MAX_LISTED_FILES:
            detail = f"GitHub lists only {MAX_LISTED_FILES:,} files. Any test data or tolerance may have changed."
            self.weakened.append(Weakening("too large to review", "changed files", detail))
        with tempfile.TemporaryDirectory() as scratch:
            changes = self._changes(files, Path(scratch))
            self.weakened += weakened_checks(
                self.before, self.options, outcome.found, outcome.unfetched, self.baseline, changes
            )
        if self.proposed:
            self.weakened += weakened_baseline(self.accepted, self.proposed, self.options)
        return [] if self.against else uncompared_models(outcome.run, outcome.found, changes.modified)

    def _changed_files(self) -> list[ChangedFile]:
        try:
            return self.base.changed_files
        except GitHubError as error:
            unseen = "the workflow" if self.has_base_as_other_side else "test data and to tolerance files"
            self.warnings.append(
                f"Changes to {unseen} may have gone unseen. {error} "
                'Listing them needs the permission "pull-requests: read".'
            )
            return []

    def _changes(self, files: Sequence[ChangedFile], scratch: Path) -> Changes:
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
            content = self.base.read(Path(path))
            if content is not None:
                copy = scratch / str(number) / os.path.basename(path)
                copy.parent.mkdir()
                copy.write_bytes(content)
                copies[path] = str(copy)
        return copies
