"""Keeps a pull request from approving itself: the base sets the gate, and what the change relaxes is listed."""

import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import msgspec

from ovaction.config.options import Options, overlay
from ovaction.config.schema import DEFAULT_CONFIG, Config, parse_config
from ovaction.errors import ConfigError
from ovaction.gate.baseline import Baseline, load_baseline, parse_baseline
from ovaction.gate.weakening import Changes, weakened_baseline, weakened_checks
from ovaction.github.base import MAX_LISTED_FILES, Base, ChangedFile
from ovaction.github.client import GitHubError
from ovaction.github.inputs import OPTIONS
from ovaction.records.runs import Run, Weakening
from ovaction.records.terms import FailOn
from ovaction.run.pipeline import Gate, Outcome
from ovaction.zoo.layout import TOLERANCE_FILES

MAX_TOLERANCE_FILES = 200  # each costs one of the token's 1,000 requests an hour
_STRICTEST_FIRST = get_args(FailOn)
_CHANGED_INPUT = re.compile(rf"(?m)^[+-]\s*({'|'.join(('models', *OPTIONS))})\s*:")
# A changed line that is not blank, a comment or the version of an action.
_EDIT = re.compile(r"(?m)^[+-](?![ \t-]*(uses:|#|\r?$))")


class Review:
    """`options` is what the change asks for. `fail_on`, `cache_dir` and `gate` are what it gets."""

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
        baseline, label = self._baseline()
        self.gate = Gate(baseline, label, tuple(self.notes))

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

    def _base_options(self) -> Options:
        path = self.options.config_path or DEFAULT_CONFIG
        content = self.base.read(path)
        try:
            config = Config() if content is None else parse_config(content, f"{path} of {self.commit}")
        except ConfigError as error:
            # Not exit 2, or the pull request that mends it could never land.
            self.warnings.append(f"The base's config can't be used, so the defaults stand in for it. {error}")
            config = Config()
        return msgspec.structs.replace(self.options, config=overlay(config, self.options.flags), config_path=path)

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

    def _baseline(self) -> tuple[Baseline | None, str | None]:
        before, own = (_relative(options.path_of("baseline")) for options in (self.before, self.options))
        if own and os.path.lexists(own):
            self.proposed = load_baseline(Path(own))
        for path in filter(None, dict.fromkeys((before, own))):
            if (content := self.base.read(Path(path))) is None:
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


def _relative(path: Path | None) -> str | None:
    return os.path.relpath(path) if path else None


def _changed_inputs(files: list[ChangedFile]) -> Iterator[Weakening]:
    """GitHub runs a pull request's own copy of the workflow, so the base's inputs can't be kept, only pointed to."""
    workflow = os.environ.get("GITHUB_WORKFLOW_REF", "").split("/", 2)[-1].partition("@")[0]
    for file in files:
        if file.filename == workflow and file.status != "added" and (not file.patch or _EDIT.search(file.patch)):
            names = sorted(set(_CHANGED_INPUT.findall(file.patch or "")))
            lines = f"Lines that set {', '.join(names)} have changed" if names else "It has changed"
            yield Weakening("changed workflow", workflow, f"{lines}, and this run used the new version.")
