"""What a change relaxes that no entry shows. It compares what each model gets, not the config's text."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from ovaction.config.options import Options
from ovaction.config.plan import Plan, Settings, plan_for
from ovaction.config.schema import parse_size
from ovaction.gate.baseline import Baseline
from ovaction.gate.changed_files import Changes, DataFiles, KindAndDetail, changed_archives, deleted_models
from ovaction.gate.compare import compare
from ovaction.gate.history import History
from ovaction.gate.weaker_checks import is_looser, weaker_checks
from ovaction.models import Model
from ovaction.records.checks import Bound, bound_in_words
from ovaction.records.runs import Run, Weakening
from ovaction.zoo.sources import redact

__all__ = ["Changes", "joined", "weakened_baseline", "weakened_by_sides", "weakened_checks"]

# Changing one of these changes what is tested, or on what.
_RUN_KEYS = ("device", "frontend", "openvino", "zoo_url", "zoo_index")


def joined(*lists: Iterable[Weakening]) -> tuple[Weakening, ...]:
    """Where several lists tell of one kind for one subject, the first of them is heard."""
    kept: list[Weakening] = []
    for weakenings in lists:
        told = {(one.kind, one.subject) for one in kept}
        kept += [one for one in weakenings if (one.kind, one.subject) not in told]
    return tuple(sorted(set(kept)))


def weakened_by_sides(
    before: Options, after: Options, plans: Sequence[Plan], old_plans: Mapping[str, Plan], old_ids: Sequence[str]
) -> list[Weakening]:
    """Against another side that has a config of its own."""
    weakened = [*_of_the_run(before, after), *_new_exclusions(before, after, old_ids)]
    has_other_rules = before.config != after.config
    for plan in plans:
        model_id = plan.model.id
        if model_id in old_plans:
            findings = _of_the_plan(old_plans[model_id], plan, Changes())
        elif has_other_rules:
            # It is new, or its settings are the same on both sides.
            findings = _of_expectations(plan_for(plan.model, before), plan)
        else:
            continue
        weakened += [Weakening(kind, model_id, detail) for kind, detail in findings]
    return weakened


def weakened_checks(
    before: Options,
    after: Options,
    run: Run,
    found: Sequence[Model],
    unfetched: Sequence[str],
    baseline: Baseline | None,
    changes: Changes,
) -> list[Weakening]:
    """With the base's config, but not its models. A shard lists its own models, and all that concerns the whole run."""
    present = {model.id for model in found} | set(unfetched)
    weakened = [*_of_the_run(before, after), *_new_exclusions(before, after, present)]
    if not baseline:
        detail = "This archive has changed, with any test data in it."
        weakened += [Weakening("changed test data", source, detail) for source in changed_archives(after, changes)]
    detailed = {entry.id for entry in baseline.models if entry.is_detailed} if baseline else set()
    for model_id in set(deleted_models(before, changes)) - present - detailed:
        if before.selects(model_id):
            weakened.append(Weakening("removed model", model_id, "This change deletes or moves it."))
    files = DataFiles(changes)
    has_other_rules = before.config != after.config or bool(after.config.model and changes.modified)
    for model in found:
        if not (before.wants(model.id) and after.selects(model.id)):
            continue
        earlier, findings = (model, []) if model.id in detailed else files.compare(model)
        if earlier is not model or has_other_rules:
            findings += _of_the_plan(plan_for(earlier, before), plan_for(model, after), changes)
        weakened += [Weakening(kind, model.id, detail) for kind, detail in findings]
    return weakened


def weakened_baseline(accepted: Baseline | None, proposed: Baseline, options: Options) -> Iterator[Weakening]:
    """The entries with which a new baseline would let later changes get away with more."""
    history = History.of_baseline(accepted, [entry.id for entry in proposed.models])
    for entry in proposed.models:
        if entry.status == "skipped" or not options.in_shard(entry.id):
            continue
        before = history.before(entry)
        is_worse = compare(before, entry).trend == "worse" if before else entry.failed
        if is_worse:
            detail = f"The new baseline accepts that it {entry.status.replace('_', ' ')} at {entry.stage}."
            yield Weakening("weaker baseline", entry.id, detail)
        elif before and before.is_detailed and not entry.is_detailed:
            yield Weakening("weaker baseline", entry.id, "The new baseline holds only its status.")
        elif before and before.is_detailed and weaker_checks(before, entry):
            yield Weakening("weaker baseline", entry.id, "The new baseline holds it to less, or to other data.")


def _new_exclusions(before: Options, after: Options, ids: Iterable[str]) -> Iterator[Weakening]:
    for model_id in ids:
        if before.wants(model_id) and not after.selects(model_id):
            yield Weakening("new exclusion", model_id, "The new include or exclude leaves it out.")


def _of_the_run(before: Options, after: Options) -> Iterator[Weakening]:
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


def _of_expectations(before: Plan, after: Plan) -> Iterator[KindAndDetail]:
    if after.skip is not None:
        if before.skip is None:
            yield "new skip", f"Reason: {after.skip}"
    elif after.xfail and (not before.xfail or (before.xfail.test, after.xfail.test) == ("execute", "import")):
        yield "new xfail", f"Its {after.xfail.test} test may fail. Reason: {after.xfail.reason}"


def _of_the_plan(before: Plan, after: Plan, changes: Changes) -> Iterator[KindAndDetail]:
    yield from _of_expectations(before, after)
    # Any check is more than none.
    if before.skip is not None or after.skip is not None:
        return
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


def _of_generated_inputs(old: Settings, new: Settings, changes: Changes) -> Iterator[KindAndDetail]:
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
        if before and after and is_looser(before, after):
            return f'Output "{output}": {_becomes(_in_words(before), _in_words(after))}'
    return _becomes(_in_words(old.bound), _in_words(new.bound)) if is_looser(old.bound, new.bound) else None


def _in_words(bound: Bound) -> str:
    return bound_in_words(bound, with_source=False)


def _becomes(old: object, new: object) -> str:
    return f"{old or 'The default'} becomes {new or 'the default'}."
