"""What the base held its models to, as far as its config and a pull request's list of changed files tell."""

import os
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path

from msgspec.structs import replace

from ovaction.config.options import Options
from ovaction.config.plan import Plan, plan_for
from ovaction.gate.baseline import Baseline
from ovaction.gate.weakening import Files, Standard, Terms
from ovaction.github.base import Base, ChangedFile
from ovaction.models import Model
from ovaction.records.runs import Run
from ovaction.run.pipeline import Outcome
from ovaction.sources import layout
from ovaction.sources.fetch.fetching import is_local, split_name
from ovaction.text import first_few, printable

MAX_TOLERANCE_FILES = 200  # each costs one of the token's 1,000 requests an hour

Paths = Mapping[str, str]  # real paths, by the name that a report gives them


class ChangedFiles:
    """By real path. A renamed file is removed and added."""

    def __init__(self, base: Base, files: Sequence[ChangedFile], scratch: Path) -> None:
        """The base's copies of tolerance files last as long as `scratch`."""
        self._added, self._modified, self._removed = set[str](), set[str](), set[str]()
        for file in files:
            path = str(base.checkout / file.filename)
            if file.status == "renamed" and file.previous_filename:
                self._removed.add(str(base.checkout / file.previous_filename))
            if file.status == "removed":
                self._removed.add(path)
            elif file.status != "unchanged":
                (self._added if file.status in ("added", "renamed", "copied") else self._modified).add(path)
        self._lost = self._modified | self._removed
        self._old_tolerances = _copies_of_tolerances(base, self._lost, scratch)
        self._touched: dict[str, dict[str, list[str]]] = {}  # by a folder, and by the name in it that leads to them
        for path in sorted(self._added | self._lost):
            for entry in (Path(path), *Path(path).parents[:-1]):
                self._touched.setdefault(str(entry.parent), {}).setdefault(entry.name, []).append(path)

    def standards(
        self, before: Options, after: Options, outcome: Outcome, baseline: Baseline | None
    ) -> tuple[Standard, Standard]:
        """The base's and the change's. They leave out what the baseline's entries have told the run already."""
        present = {model.id for model in outcome.found} | set(outcome.unfetched)
        in_baseline = {entry.id for entry in baseline.models if entry.digest} if baseline else set()
        pairs = {} if baseline else dict(self._archives(after))
        has_other_rules = before.config != after.config or bool(after.config.model and self._lost)
        for model in outcome.found:
            if not (before.wants(model.id) and after.selects(model.id)):
                continue
            earlier, old_files, new_files = (model, {}, {}) if model.id in in_baseline else self._data_of(model)
            if earlier is not model or has_other_rules:
                plan = plan_for(model, after)
                old_files |= self._named_by_rules(plan)
                pairs[model.id] = Terms(None, plan_for(earlier, before), old_files), Terms(None, plan, new_files)
        deleted = set(self._deleted_models(before)) - present - in_baseline
        gone = dict.fromkeys(filter(before.selects, deleted), "This change deletes or moves it.")
        old, new = ({subject: pair[side] for subject, pair in pairs.items()} for side in (0, 1))
        return Standard(old, before, present, gone), Standard(new, after)

    def uncompared_models(self, run: Run, found: Sequence[Model]) -> list[str]:
        """A warning for the changed models that have no test data, and so nothing that remembers what they did."""
        tested = {model.id for model in run.models if model.status != "skipped"}
        modified = self._modified
        weights = [path for path in modified if not (layout.may_be_model(path) or layout.may_be_prose_or_code(path))]
        ids = []
        for model in found if modified else ():
            if model.id in tested and not model.data.present:
                path = os.path.realpath(model.path)
                start = os.path.splitext(path)[0] if model.shares_folder else f"{os.path.dirname(path)}/"
                beside = (file.startswith(start) and "/" not in file[len(start) :] for file in weights)
                if path in modified or any(beside):
                    ids.append(model.id)
        if not ids:
            return []
        subject = "has no test data, so it was" if len(ids) == 1 else "have no test data, so each was"
        return [
            f"{printable(first_few(ids, 5))} changed and {subject} not compared with its earlier self: other outputs "
            'would pass. To compare them, add "against: base" to the step.'
        ]

    def _archives(self, options: Options) -> Iterator[tuple[str, tuple[Terms, Terms]]]:
        """Any test data in one may have changed with it."""
        for source, _, path in _local_sources(options):
            if path in self._modified and not layout.may_be_model(path):
                yield source, (Terms(files={"test data": self._at_the_base({source: path})}), Terms())

    def _deleted_models(self, before: Options) -> Iterator[str]:
        deleted = [Path(path) for path in self._removed if path.lower().endswith(layout.MODEL_SUFFIXES)]
        for _, prefix, folder in _local_sources(before):
            for path in deleted:
                if path.is_relative_to(folder):
                    yield prefix + os.path.relpath(path, "." if str(path) == folder else folder)

    def _data_of(self, model: Model) -> tuple[Model, Files, Files]:
        """The model with the base's tolerance files, and its data at the base and now."""
        folder, name = os.path.split(model.path)
        folder = os.path.realpath(folder) if self._touched else folder
        touched, own = self._touched.get(folder, {}), layout.own_data_folder(name)
        if not touched or f"{folder}/{name}" in self._added:
            return model, {}, {}
        shared = [] if os.path.isdir(f"{folder}/{own}") else list(filter(layout.is_data_name, touched))
        paths = [path for entry in (own, *shared) for path in touched.get(entry, ())]
        data = [path for path in paths if os.path.basename(path) not in layout.TOLERANCE_FILES]
        in_use = [os.path.realpath(file) for file in model.data.files]
        named = {os.path.relpath(path, folder): path for path in (*data, *in_use)}
        tolerances = self._tolerances_in(f"{folder}/{own}") or self._tolerances_in(folder)
        unread = {os.path.basename(path): path for path in tolerances if path in self._lost}
        before: Files = {"test data": self._at_the_base(named), "tolerance": self._at_the_base(unread)}
        now: Files = {"test data": {name: path for name, path in named.items() if path in in_use}}
        return replace(model, data=replace(model.data, tolerance_files=tolerances)), before, now

    def _named_by_rules(self, plan: Plan) -> Files:
        """Only those that the change edits or removes."""
        model = plan.model
        if plan.skip:
            return {}
        inputs = [] if model.data.present else [rule.file for rule in plan.settings.inputs.values() if rule.file]
        return {
            "inputs": self._lost_among(inputs),
            "samples": self._lost_among(
                [*model.samples, *model.listed_samples, *model.label_files, *self._removed_beside(plan)]
            ),
            "scorer": self._lost_among([model.scorer] if model.scorer else []),
        }

    def _lost_among(self, paths: Sequence[str]) -> dict[str, str]:
        lost = self._lost.intersection(map(os.path.realpath, paths))
        return self._at_the_base({os.path.relpath(path): path for path in sorted(lost)})

    def _removed_beside(self, plan: Plan) -> list[str]:
        """The removed files that were most likely samples too: of their kind, and within their common folder."""
        samples, by_folder = plan.model.samples, plan.settings.labels == "folder"
        if not (samples and self._removed):
            return []
        folders = {os.path.realpath(folder) for folder in set(map(os.path.dirname, samples))}
        # A whole class may be gone, and only one be left.
        top = os.path.commonpath({os.path.dirname(folder) for folder in folders} if by_folder else folders)
        suffixes = tuple({os.path.splitext(path)[1] for path in samples})
        return [path for path in self._removed if path.startswith(f"{top}/") and path.endswith(suffixes)]

    def _at_the_base(self, paths: Paths) -> dict[str, str]:
        """A file's path stands for the content that it has now."""
        there = {name: path for name, path in paths.items() if path not in self._added}
        return {name: "the base's content" if path in self._lost else path for name, path in there.items()}

    def _tolerances_in(self, folder: str) -> tuple[str, ...]:
        paths = (f"{folder}/{name}" for name in layout.TOLERANCE_FILES)
        there = (path for path in paths if path in self._removed or (os.path.isfile(path) and path not in self._added))
        return tuple(self._old_tolerances.get(path, path) for path in there)


def _local_sources(options: Options) -> Iterator[tuple[str, str, str]]:
    """Each with the prefix of its ids, and its real path."""
    start = options.folder_of("sources")
    for source in options.sources:
        prefix, location = split_name(source, start)
        if is_local(location):
            yield source, prefix, os.path.realpath(start / location)


def _copies_of_tolerances(base: Base, paths: Set[str], scratch: Path) -> dict[str, str]:
    copies = {}
    wanted = sorted(path for path in paths if os.path.basename(path) in layout.TOLERANCE_FILES)
    for number, path in enumerate(wanted[:MAX_TOLERANCE_FILES]):
        content = base.read(Path(path))
        if content is not None:
            copy = scratch / str(number) / os.path.basename(path)
            copy.parent.mkdir()
            copy.write_bytes(content)
            copies[path] = str(copy)
    return copies
