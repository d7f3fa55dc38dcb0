"""Keeps a change from approving itself: its base sets the gate, and what the change relaxes is listed."""

import os
import shlex
import tempfile
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Protocol, get_args

from msgspec.structs import replace

from ovaction.config.options import Options, overlay
from ovaction.config.schema import DEFAULT_CONFIG, Config, parse_config
from ovaction.errors import ConfigError
from ovaction.gate.baseline import Baseline, load_baseline, parse_baseline
from ovaction.models import Model
from ovaction.records.runs import Run, Weakening
from ovaction.records.terms import FailOn
from ovaction.sources.address import redact
from ovaction.sources.layout import may_be_model, may_be_prose_or_code
from ovaction.text import first_few, printable

_STRICTEST_FIRST = get_args(FailOn)


class BaseFiles(Protocol):
    sha: str
    checkout: Path

    def read(self, path: Path) -> bytes | None:
        """The base's copy of a file of the working folder; None where it has none."""

    def is_committed(self, folder: Path) -> bool:
        """Whether the change under test may have put files into this folder."""


class Review:
    """`options` is what the change asks for. `fail_on`, `cache_dir`, `against` and `baseline` are what it gets."""

    def __init__(self, base: BaseFiles, options: Options) -> None:
        self._base, self.options = base, options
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

    @property
    def has_base_as_other_side(self) -> bool:
        """Then the run itself lists what the change weakens in the config and in the models' files."""
        return self.against == "base" or str(self.against).startswith("git:")

    def _base_options(self) -> Options:
        path = self.options.config_path or DEFAULT_CONFIG
        content = self._base.read(path)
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
        if not self._base.is_committed(folder):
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
            ignored = (path for path in paths if self._base.read(Path(path)) is not None)
            self.weakened += [Weakening("ignored baseline", path, detail) for path in ignored]
            return None, None
        if own and os.path.lexists(own):
            self.proposed = load_baseline(Path(own))
        for path in paths:
            content = self._base.read(Path(path))
            if content is None:
                continue
            label = f"{path} at {self.commit}"
            baseline = parse_baseline(content, label)
            self.accepted = baseline if path == before else None
            if not self.proposed:
                self.weakened.append(Weakening("removed baseline", path, "Later changes won't be judged by it."))
            if own != path or self.proposed != baseline:
                self.baseline_path = "base-baseline.json"
                source = shlex.quote(f"{self._base.sha}:{os.path.relpath(path, self._base.checkout)}")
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


def uncompared_models(run: Run, found: Sequence[Model], modified: Set[str]) -> list[str]:
    """A warning for the changed models that have no test data, and so nothing that remembers what they did."""
    tested = {model.id for model in run.models if model.status != "skipped"}
    weights = [path for path in modified if not (may_be_model(path) or may_be_prose_or_code(path))]
    ids = []
    for model in found if modified else ():
        if model.id in tested and not model.data.present:
            path = os.path.realpath(model.path)
            start = os.path.splitext(path)[0] if model.shares_folder else f"{os.path.dirname(path)}/"
            if path in modified or any(file.startswith(start) and "/" not in file[len(start) :] for file in weights):
                ids.append(model.id)
    if not ids:
        return []
    names = first_few(ids, 5)
    subject = "has no test data, so it was" if len(ids) == 1 else "have no test data, so each was"
    return [
        f"{printable(names)} changed and {subject} not compared with its earlier self: other outputs would pass. "
        'To compare them, add "against: base" to the step.'
    ]


def _relative(path: Path | None) -> str | None:
    return os.path.relpath(path) if path else None
