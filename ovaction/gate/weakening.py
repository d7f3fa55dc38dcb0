"""The ways in which a change relaxes its own check. It compares what each model gets, not the config's text."""

import os
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path

import msgspec

from ovaction.config.options import Options
from ovaction.config.plan import Plan, Settings, plan_for
from ovaction.config.schema import parse_size
from ovaction.gate.baseline import Baseline
from ovaction.gate.judge import judge
from ovaction.models import Model
from ovaction.records.checks import Bound
from ovaction.records.results import Result
from ovaction.records.runs import Run, Weakening
from ovaction.zoo import layout
from ovaction.zoo.sources import is_local, redact, split_name

# Changing one of these changes what is tested, or on what.
_RUN_KEYS = ("device", "frontend", "openvino", "zoo_url", "zoo_index")

Finding = tuple[str, str]  # the kind and the detail


class Changes(msgspec.Struct, frozen=True):
    """The files that a change touches, by real path. A renamed file is removed and added."""

    added: Set[str] = frozenset()
    modified: Set[str] = frozenset()
    removed: Set[str] = frozenset()
    old_tolerances: Mapping[str, str] = {}  # where the base's copy of a tolerance file lies


def weakened_checks(
    before: Options,
    after: Options,
    run: Run,
    found: Sequence[Model],
    unfetched: Sequence[str],
    baseline: Baseline | None,
    changes: Changes,
) -> list[Weakening]:
    """A shard lists its own models, and all that concerns the whole run."""
    weakened = list(_of_the_run(before, after, baseline, changes))
    present = {model.id for model in found} | set(unfetched)
    gone = {entry.id: "The baseline lists it, and no source has it." for entry in run.removed}
    gone |= dict.fromkeys(_deleted_models(before, changes), "This change deletes or moves it.")
    for model_id, detail in gone.items():
        if model_id not in present and before.selects(model_id):
            weakened.append(Weakening("removed model", model_id, detail))
    for model_id in present:
        if before.wants(model_id) and not after.selects(model_id):
            weakened.append(Weakening("new exclusion", model_id, "The new include or exclude leaves it out."))

    recorded = {entry.id: entry.data for entry in baseline.models} if baseline else {}
    other_data = {m.id for m in run.models if m.status != "skipped" and recorded.get(m.id) not in (None, m.data_digest)}
    files = _DataFiles(changes)
    for model in found:
        if before.wants(model.id) and after.selects(model.id):
            earlier, findings = files.compare(model, model.id in other_data)
            if earlier is not model or before.config != after.config or (after.config.model and changes.modified):
                findings += _of_the_plan(plan_for(earlier, before), plan_for(model, after), changes)
            weakened += [Weakening(kind, model.id, detail) for kind, detail in findings]
    return weakened


def weakened_baseline(accepted: Baseline | None, proposed: Baseline, options: Options) -> Iterator[Weakening]:
    """The entries with which a new baseline would let later changes get away with more."""
    entries = accepted.by_key() if accepted else {}
    for entry in proposed.models:
        verdict = judge(Result(entry.status, entry.stage, entry.reason), None, entries.get(entry.key)).verdict
        if verdict in ("regressed", "failing") and options.in_shard(entry.id):
            detail = f"The new baseline accepts that it {entry.status.replace('_', ' ')} at {entry.stage}."
            yield Weakening("weaker baseline", entry.id, detail)


def _of_the_run(before: Options, after: Options, baseline: Baseline | None, changes: Changes) -> Iterator[Weakening]:
    for key in _RUN_KEYS:
        old, new = (getattr(options.config, key) for options in (before, after))
        if old != new:
            yield Weakening("changed setting", key.replace("_", "-"), _becomes(redact(old or ""), redact(new or "")))
    old, new = before.config.memory_limit, after.config.memory_limit
    if old and (not new or parse_size(new) > parse_size(old)):
        yield Weakening("looser limit", "memory-limit", _becomes(old, new))
    kept = set(map(os.path.normpath, after.sources))
    for source in before.config.sources:
        if os.path.normpath(source) not in kept:
            yield Weakening("removed source", redact(source), "It is no longer among the sources.")
    for source, _, path in _local_sources(after):
        # With a baseline, its ids and digests tell what has changed inside.
        if path in changes.modified and not layout.may_be_model(path) and not baseline:
            yield Weakening("changed test data", source, "This archive has changed, with any test data in it.")


def _local_sources(options: Options) -> Iterator[tuple[str, str, str]]:
    """Each with the prefix of its ids, and its real path."""
    start = options.folder_of("sources")
    for source in options.sources:
        prefix, location = split_name(source, start)
        if is_local(location):
            yield source, prefix, os.path.realpath(start / location)


def _deleted_models(before: Options, changes: Changes) -> Iterator[str]:
    deleted = [Path(path) for path in changes.removed if path.lower().endswith(layout.MODEL_SUFFIXES)]
    for _, prefix, folder in _local_sources(before):
        for path in deleted:
            if path.is_relative_to(folder):
                yield prefix + os.path.relpath(path, "." if str(path) == folder else folder)


class _DataFiles:
    """Tells from the changed files what has become of a model's test data."""

    def __init__(self, changes: Changes) -> None:
        self.changes = changes
        self.touched: dict[str, dict[str, list[str]]] = {}  # by a folder, and by the name in it that leads to them
        for path in sorted({*changes.added, *changes.modified, *changes.removed}):
            for entry in (Path(path), *Path(path).parents[:-1]):
                self.touched.setdefault(str(entry.parent), {}).setdefault(entry.name, []).append(path)

    def compare(self, model: Model, differs_from_baseline: bool) -> tuple[Model, list[Finding]]:
        """The model with the base's tolerance files, and what has changed in its data."""
        folder, name = os.path.split(model.path)
        folder = os.path.realpath(folder) if self.touched else folder
        touched, own = self.touched.get(folder, {}), layout.own_data_folder(name)
        unexplained = [("changed test data", "It is not the data that the baseline was written from.")]
        if not touched or f"{folder}/{name}" in self.changes.added:
            return model, unexplained if differs_from_baseline else []
        shared = [] if os.path.isdir(f"{folder}/{own}") else list(filter(layout.is_data_name, touched))
        paths = [path for entry in (own, *shared) for path in touched.get(entry, ())]
        data = [path for path in paths if os.path.basename(path) not in layout.TOLERANCE_FILES]
        in_use = [os.path.realpath(file) for data_set in model.data.sets for file in data_set.files]
        findings = []
        if lost := [os.path.relpath(path, folder) for path in data if path not in self.changes.added]:
            more = f" and {len(lost) - 3:,} more" if len(lost) > 3 else ""
            findings.append(("changed test data", f"Changed or removed: {', '.join(lost[:3])}{more}."))
        elif in_use and all(path in self.changes.added for path in in_use):
            findings.append(("changed test data", "New data takes the place of what it was compared with."))
        elif differs_from_baseline and not data:
            findings += unexplained
        old = self._old_tolerances(f"{folder}/{own}") or self._old_tolerances(folder)
        if unread := [path for path in old if path in self.changes.modified or path in self.changes.removed]:
            findings.append(("changed tolerance", f"{os.path.basename(unread[0])} has changed, and was not compared."))
        return msgspec.structs.replace(model, data=msgspec.structs.replace(model.data, tolerance_files=old)), findings

    def _old_tolerances(self, folder: str) -> tuple[str, ...]:
        paths = (f"{folder}/{name}" for name in layout.TOLERANCE_FILES)
        added, removed = self.changes.added, self.changes.removed
        there = (path for path in paths if path in removed or (os.path.isfile(path) and path not in added))
        return tuple(self.changes.old_tolerances.get(path, path) for path in there)


def _of_the_plan(before: Plan, after: Plan, changes: Changes) -> Iterator[Finding]:
    if after.skip is not None:
        if before.skip is None:
            yield "new skip", f"Reason: {after.skip}"
        return
    if before.skip is not None:
        before = msgspec.structs.replace(after, xfail=before.xfail)  # any check is more than none
    if after.xfail and (not before.xfail or (before.xfail.test, after.xfail.test) == ("execute", "import")):
        yield "new xfail", f"Its {after.xfail.test} test may fail. Reason: {after.xfail.reason}"
    old, new = before.settings, after.settings
    generated = not after.model.data.present
    if old.precision != new.precision:
        yield "changed precision", _becomes(old.precision, new.precision)
    if old.properties != new.properties:
        yield "changed properties", _becomes(old.properties, new.properties)
    if new.timeout > old.timeout:
        yield "looser limit", f"The timeout of {old.timeout:g} s becomes {new.timeout:g} s."
    if new.postprocess and new.postprocess != old.postprocess:
        steps = [step for step in new.postprocess if step not in old.postprocess] or new.postprocess
        yield "new post-processing", f"Outputs are changed before comparing: {msgspec.json.encode(steps).decode()}"
    if generated:
        yield from _of_generated_inputs(old, new, changes)
    if looser := _looser_tolerance(old, new, generated):
        yield "looser tolerance", looser


def _of_generated_inputs(old: Settings, new: Settings, changes: Changes) -> Iterator[Finding]:
    if old.reference not in ("none", new.reference):
        kind = "reference turned off" if new.reference == "none" else "changed reference"
        yield kind, _becomes(old.reference, new.reference)
    if old.seed != new.seed:
        yield "changed inputs", f"The seed {old.seed} becomes {new.seed}."
    for name in sorted(old.inputs | new.inputs):
        rule = new.inputs.get(name)
        if rule != old.inputs.get(name):
            yield "changed inputs", f'The rule for the input "{name}" has changed.'
        elif rule and rule.file and os.path.realpath(rule.file) in changes.modified:
            yield "changed inputs", f'The file of the input "{name}" has changed.'


def _looser_tolerance(old: Settings, new: Settings, generated: bool) -> str | None:
    if generated and old.sets_tolerance != new.sets_tolerance:
        # A measured bound exists only in a run that uses it, so the two can't be set side by side.
        if old.sets_tolerance:
            return f"{_in_words(old.bound)} gives way to a measured bound, which may be looser."
        exact = new.bound.rtol == new.bound.atol == 0
        return None if exact else f"The measured bound gives way to {_in_words(new.bound)}, which may be looser."
    for output in sorted(old.recorded | new.recorded):
        before, after = old.recorded.get(output, old.bound), new.recorded.get(output, new.bound)
        if before and not after:
            return f'The output "{output}" is no longer compared.'
        if before and after and _is_looser(before, after):
            return f'Output "{output}": {_becomes(_in_words(before), _in_words(after))}'
    return _becomes(_in_words(old.bound), _in_words(new.bound)) if _is_looser(old.bound, new.bound) else None


def _is_looser(old: Bound, new: Bound) -> bool:
    if old.relative_rms is not None and (new.relative_rms is None or new.relative_rms > old.relative_rms):
        return True
    return new.rtol > old.rtol or new.atol > old.atol or new.outliers > old.outliers


def _in_words(bound: Bound) -> str:
    outliers = f", outliers={bound.outliers}" if bound.outliers else ""
    rms = "" if bound.relative_rms is None else f", relative RMS={bound.relative_rms:g}"
    return f"rtol={bound.rtol:g}, atol={bound.atol:g}{outliers}{rms}"


def _becomes(old: object, new: object) -> str:
    return f"{old or 'The default'} becomes {new or 'the default'}."
