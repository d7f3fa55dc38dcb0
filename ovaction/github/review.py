"""Keeps a change from approving itself: its base sets the gate, and what the change relaxes is listed."""

import os
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from msgspec.structs import replace

from ovaction.config.options import Options, overlay
from ovaction.config.schema import DEFAULT_CONFIG, Config, parse_config
from ovaction.errors import ConfigError
from ovaction.gate.baseline import Baseline
from ovaction.gate.weakening import joined, weakened_baseline, weakenings
from ovaction.github.base import MAX_LISTED_FILES, Base, ChangedFile
from ovaction.github.changed_files import ChangedFiles
from ovaction.github.client import GitHubError
from ovaction.github.revision import GitHubRevision
from ovaction.github.workflow import weakened_workflow
from ovaction.records.runs import Run, Weakening
from ovaction.records.terms import FailOn
from ovaction.run.pipeline import Gate, Outcome
from ovaction.sources.address import redact
from ovaction.stored import load_baseline, parse_baseline

_STRICTEST_FIRST = get_args(FailOn)


class PullRequestReview:
    """`options` is what the change asks for. `fail_on`, `cache_dir`, `against` and `baseline` are what it gets."""

    def __init__(self, base: Base, options: Options) -> None:
        self.base, self.options = base, options
        self.commit = f"the base commit {base.sha[:7]}"
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.weakened: list[Weakening] = []
        self.accepted: Baseline | None = None  # the baseline in force at the base
        self.proposed: Baseline | None = None  # the change's own baseline
        self.baseline_path: str | None = None  # for the command that repeats the run
        self.before = self._base_options()
        self.fail_on = self._fail_on()
        self.cache_dir = self._cache_dir()
        self.against = self._against()
        self.baseline, self.baseline_label = (None, None) if self.against else self._baseline()
        other_side = GitHubRevision(base) if self.against == "base" else None
        self.gate = Gate(self.baseline, self.baseline_label, tuple(self.notes), other_side)

    @property
    def has_base_as_other_side(self) -> bool:
        """Then the run itself lists what the change weakens in the config and in the models' files."""
        return self.against == "base" or str(self.against).startswith("git:")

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
            changed = ChangedFiles(self.base, files, Path(scratch))
            self.weakened += weakenings(*changed.standards(self.before, self.options, outcome, self.baseline), redact)
        if self.proposed:
            self.weakened += weakened_baseline(self.accepted, self.proposed, self.options)
        return [] if self.against else changed.uncompared_models(outcome.run, outcome.found)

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

    def _base_options(self) -> Options:
        path = self.options.config_path or DEFAULT_CONFIG
        content = self.base.read(path)
        try:
            config = Config() if content is None else parse_config(content, f"{path} of {self.commit}")
        except ConfigError as error:
            # Not exit 2, or the pull request that mends it could never land.
            self.warnings.append(f"The base's config can't be used, so the defaults stand in for it. {error}")
            config = Config()
        return replace(self.options, config=overlay(config, self.options.flags), config_path=path)

    def _fail_on(self) -> FailOn:
        before, after = self.before.config.fail_on, self.options.config.fail_on
        if _STRICTEST_FIRST.index(after) <= _STRICTEST_FIRST.index(before):
            return after
        self.weakened.append(Weakening("looser gate", "fail-on", f"{before} becomes {after} once this is merged."))
        self.notes.append(f'This run kept fail-on = "{before}" from {self.commit}.')
        return before

    def _cache_dir(self) -> Path:
        """Whoever fills the cache chooses the results."""
        folder = self.before.cache_dir
        if folder != self.options.cache_dir:
            self.notes.append(f"This run kept the cache-dir of {self.commit}.")
        if not self.base.is_committed(folder):
            return folder
        self.warnings.append(
            f"The cache {os.path.relpath(folder)} was not used: it is in the commit under test, so its results could "
            'be forged. Remove it from git, or set "cache-dir" to a folder under runner.temp.'
        )
        return Path(tempfile.mkdtemp(prefix="ovaction-cache-"))

    def _against(self) -> str | None:
        """Whoever chooses the other side can choose one that no model differs from."""
        before, after = self.before.config.against or None, self.options.config.against or None
        if before == after or (before is None and after == "base"):
            return after
        old, new = (redact(against or "none") for against in (before, after))
        self.weakened.append(Weakening("changed setting", "against", f"{old} becomes {new} once this is merged."))
        kept = f'kept against = "{old}" from' if before else 'had no "against", like'
        self.notes.append(f"This run {kept} {self.commit}.")
        path = self.before.path_of("against")
        return os.path.relpath(path) if path and before != "base" and path.exists() else before

    def _baseline(self) -> tuple[Baseline | None, str | None]:
        before, own = (_relative(options.path_of("baseline")) for options in (self.before, self.options))
        paths = [path for path in dict.fromkeys((before, own)) if path]
        if self.options.no_baseline:
            detail = "no-baseline is set, so this change was not judged by the base's baseline."
            ignored = (path for path in paths if self.base.read(Path(path)) is not None)
            self.weakened += [Weakening("ignored baseline", path, detail) for path in ignored]
            return None, None
        if own and os.path.lexists(own):
            self.proposed = load_baseline(Path(own))
        for path in paths:
            content = self.base.read(Path(path))
            if content is None:
                continue
            label = f"{path} at {self.commit}"
            baseline = parse_baseline(content, label)
            self.accepted = baseline if path == before else None
            if not self.proposed:
                self.weakened.append(Weakening("removed baseline", path, "Later changes won't be judged by it."))
            if own != path or self.proposed != baseline:
                self.baseline_path = "base-baseline.json"
                source = shlex.quote(f"{self.base.sha}:{os.path.relpath(path, self.base.checkout)}")
                self.notes.append(
                    f"This run kept the baseline {label}; this change's counts once it is merged. To repeat the run, "
                    f"first get that file: git show {source} > {self.baseline_path}"
                )
            return baseline, label
        if not own:
            return None, None
        self.proposed = self.proposed or load_baseline(Path(own))
        self.notes.append(f"There is no baseline yet at {self.commit}, so this change's own {own} was used.")
        return self.proposed, f"{own} of this change"


def _relative(path: Path | None) -> str | None:
    return os.path.relpath(path) if path else None
