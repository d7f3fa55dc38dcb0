"""What a change relaxes that no entry shows. It compares what each model gets, not the config's text."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from ovaction.config.differences import weaker_plan, weaker_run
from ovaction.config.options import Options
from ovaction.config.plan import Plan, Settings, plan_for
from ovaction.gate.baseline import Baseline, History
from ovaction.gate.changed_files import Changes, DataFiles, changed_archives, deleted_models
from ovaction.gate.compare import compare
from ovaction.gate.weaker_checks import is_looser, weaker_checks
from ovaction.models import Model
from ovaction.records.checks import Bound, bound_in_words
from ovaction.records.runs import Weakening
from ovaction.sources.fetch.fetching import redact

__all__ = ["Changes", "joined", "weakened_baseline", "weakened_by_sides", "weakened_checks"]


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
    of_the_run = _of_the_run(before, after)
    weakened = [*of_the_run, *_new_exclusions(before, after, old_ids)]
    has_other_rules = replace(before.config, against=None) != replace(after.config, against=None)
    for plan in plans:
        old_plan = old_plans.get(plan.model.id)
        if old_plan or has_other_rules:
            weakened += _of_the_plan(old_plan or plan_for(plan.model, before), plan, of_the_run)
    return weakened


def weakened_checks(
    before: Options,
    after: Options,
    found: Sequence[Model],
    unfetched: Sequence[str],
    baseline: Baseline | None,
    changes: Changes,
) -> list[Weakening]:
    """With the base's config, but not its models. A shard lists its own models, and all that concerns the whole run."""
    present = {model.id for model in found} | set(unfetched)
    of_the_run = _of_the_run(before, after)
    weakened = [*of_the_run, *_new_exclusions(before, after, present)]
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
        weakened += [Weakening(kind, model.id, detail) for kind, detail in findings]
        if earlier is not model or has_other_rules:
            plan = plan_for(model, after)
            weakened += _of_the_plan(plan_for(earlier, before), plan, of_the_run)
            weakened += _changed_input_files(plan, changes)
    return weakened


def weakened_baseline(accepted: Baseline | None, proposed: Baseline, options: Options) -> Iterator[Weakening]:
    """The entries with which a new baseline would let later changes get away with more."""
    history = History.of_baseline(accepted, [entry.id for entry in proposed.models])
    for entry in proposed.models:
        if entry.status == "skipped" or not options.in_shard(entry.id):
            continue
        before = history.before(entry)
        is_worse = compare(before, entry).direction == "worse" if before else entry.failed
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


def _of_the_run(before: Options, after: Options) -> list[Weakening]:
    kept = set(map(os.path.normpath, after.sources))
    dropped = [source for source in before.config.sources if os.path.normpath(source) not in kept]
    removed = [Weakening("removed source", redact(source), "It is no longer among the sources.") for source in dropped]
    return [*weaker_run(before, after, redact), *removed]


def _of_the_plan(before: Plan, after: Plan, of_the_run: Sequence[Weakening]) -> Iterator[Weakening]:
    model_id = after.model.id
    if after.skip is not None:
        if before.skip is None:
            yield Weakening("new skip", model_id, f"Reason: {after.skip}")
        return
    if after.xfail and (not before.xfail or (before.xfail.test, after.xfail.test) == ("execute", "import")):
        yield Weakening("new xfail", model_id, f"Its {after.xfail.test} test may fail. Reason: {after.xfail.reason}")
    if before.skip is not None:
        return  # any check is more than none
    yield from weaker_plan(before, after, of_the_run)
    if looser := _looser_tolerance(before.settings, after.settings, generated=not after.model.data.present):
        yield Weakening("looser tolerance", model_id, looser)


def _changed_input_files(plan: Plan, changes: Changes) -> Iterator[Weakening]:
    if plan.skip or plan.model.data.present:
        return
    for name, rule in plan.settings.inputs.items():
        if rule.file and os.path.realpath(rule.file) in changes.modified:
            yield Weakening("changed inputs", plan.model.id, f'The file of the input "{name}" has changed.')


def _looser_tolerance(old: Settings, new: Settings, generated: bool) -> str | None:
    if generated and old.sets_tolerance != new.sets_tolerance:
        # A measured bound exists only in a run that uses it, so the two can't be set side by side.
        if old.sets_tolerance:
            return f"{_in_words(old.bound)} gives way to a measured bound, which may be looser."
        exact = new.bound.rtol == new.bound.atol == 0
        return None if exact else f"The measured bound gives way to {_in_words(new.bound)}, which may be looser."
    for data_set in old.recorded_sets or [""]:
        old_bounds, new_bounds = (_recorded_bounds(settings, data_set) for settings in (old, new))
        for output in sorted(old_bounds | new_bounds):
            before, after = old_bounds.get(output, old.bound), new_bounds.get(output, new.bound)
            if before and not after:
                return f'The output "{output}" is no longer compared.'
            if before and after and is_looser(before, after):
                return f'Output "{output}": {_becomes(before, after)}'
    return _becomes(old.bound, new.bound) if is_looser(old.bound, new.bound) else None


def _recorded_bounds(settings: Settings, data_set: str) -> dict[str, Bound | None]:
    own = settings.recorded_sets.get(data_set)
    return settings.recorded if own is None or own.outputs is None else own.outputs


def _in_words(bound: Bound) -> str:
    return bound_in_words(bound, with_source=False)


def _becomes(old: Bound, new: Bound) -> str:
    return f"{_in_words(old)} becomes {_in_words(new)}."
