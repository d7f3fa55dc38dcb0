"""What a change relaxes in its own check: the difference between what two sides hold their models to.

The other side, a baseline and a pull request's list of files each tell a part of the earlier standard.
"""

import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal

from ovaction.config.differences import weaker_plan, weaker_run
from ovaction.config.options import Options
from ovaction.config.plan import Plan, Settings
from ovaction.gate.baseline import Baseline, History
from ovaction.gate.compare import compare
from ovaction.gate.entries import Entry
from ovaction.gate.weaker_checks import is_looser, weaker_checks
from ovaction.records.checks import Bound, bound_in_words
from ovaction.records.runs import Weakening
from ovaction.records.terms import Record
from ovaction.text import first_few

Role = Literal["test data", "tolerance", "inputs", "samples", "labels", "scorer"]
Files = dict[Role, Mapping[str, object]]  # by name, anything that differs where the content does


class Terms(Record, frozen=True):
    """What one model is held to on one side, as far as that is known."""

    entry: Entry | None = None
    plan: Plan | None = None
    files: Files = {}


class Standard(Record, frozen=True):
    """What one side holds its models to."""

    terms: Mapping[str, Terms]  # by the model's id on the later side, or by an archive's name
    options: Options | None = None  # None where the side has no config of its own
    ids: Collection[str] = ()  # before filters and shards
    gone: Mapping[str, str] = {}  # the models that the later side lacks, and a sentence on how that is known


def weakenings(before: Standard, after: Standard, redact: Callable[[str], str]) -> tuple[Weakening, ...]:
    """A shard lists its own models, and all that concerns the whole run. `redact` takes credentials from a URL."""
    found = [Weakening("removed model", model_id, how) for model_id, how in before.gone.items()]
    of_the_run: list[Weakening] = []
    if before.options and after.options:
        of_the_run = _of_the_run(before.options, after.options, redact)
        found += [*of_the_run, *_new_exclusions(before.options, after.options, before.ids)]
    for subject, old in before.terms.items():
        found += weaker_terms(subject, old, after.terms[subject], of_the_run)
    return joined(found)


def weaker_terms(subject: str, old: Terms, new: Terms, of_the_run: Sequence[Weakening] = ()) -> tuple[Weakening, ...]:
    by_entry = weaker_checks(old.entry, new.entry) if old.entry and new.entry else []
    by_plan = _of_the_plan(old.plan, new.plan, of_the_run) if old.plan and new.plan else ()
    return joined(by_entry, [*_of_the_files(subject, old.files, new.files), *by_plan])


def joined(*lists: Iterable[Weakening]) -> tuple[Weakening, ...]:
    """Where several lists tell of one kind for one subject, the first of them is heard."""
    kept: list[Weakening] = []
    for listed in lists:
        told = {(one.kind, one.subject) for one in kept}
        kept += [one for one in listed if (one.kind, one.subject) not in told]
    return tuple(sorted(set(kept)))


def weakened_baseline(accepted: Baseline | None, proposed: Baseline, options: Options) -> Iterator[Weakening]:
    """The entries with which a new baseline would let later changes get away with more."""
    history = History.of_baseline(accepted.models if accepted else (), [entry.id for entry in proposed.models])
    for entry in proposed.models:
        if entry.status == "skipped" or not options.in_shard(entry.id):
            continue
        before = history.before(entry)
        is_worse = compare(before, entry).direction == "worse" if before else entry.failed
        if is_worse:
            detail = f"The new baseline accepts that it {entry.status.replace('_', ' ')} at {entry.stage}."
            yield Weakening("weaker baseline", entry.id, detail)
        elif before and before.digest and not entry.digest:
            yield Weakening("weaker baseline", entry.id, "The new baseline holds only its status.")
        elif before and before.digest and weaker_checks(before, entry):
            yield Weakening("weaker baseline", entry.id, "The new baseline holds it to less, or to other data.")


def _new_exclusions(before: Options, after: Options, ids: Iterable[str]) -> Iterator[Weakening]:
    for model_id in ids:
        if before.wants(model_id) and not after.selects(model_id):
            yield Weakening("new exclusion", model_id, "The new include or exclude leaves it out.")


def _of_the_run(before: Options, after: Options, redact: Callable[[str], str]) -> list[Weakening]:
    kept = set(map(posixpath.normpath, after.sources))
    dropped = [source for source in before.config.sources if posixpath.normpath(source) not in kept]
    removed = [Weakening("removed source", redact(source), "It is no longer among the sources.") for source in dropped]
    return [*weaker_run(before, after, redact), *removed]


def _of_the_files(subject: str, before: Files, after: Files) -> Iterator[Weakening]:
    """More files hold a model to more, unless they are its first, and so take the place of the reference."""
    for role, old in before.items():
        new = after.get(role, {})
        lost = [name for name, content in old.items() if new.get(name) != content]
        if lost:
            yield Weakening(f"changed {role}", subject, f"Changed or removed: {first_few(lost, 3)}.")
        elif role == "test data" and new and not old:
            yield Weakening(f"changed {role}", subject, "New data takes the place of what it was compared with.")
        elif role == "labels" and new and not old:
            yield Weakening("new labels", subject, "The change brings the first samples that judge it.")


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
