"""What happened to one model, in a line and in its user's terms. Every report and annotation leads with it."""

from collections.abc import Iterator
from typing import Literal

from ovaction.records.changes import Change, ModelDifference
from ovaction.records.checks import OutputCheck, leading_failure
from ovaction.records.runs import Judged
from ovaction.records.terms import Reason, Record
from ovaction.reports import changes
from ovaction.reports.quality import (
    agreement_in_brief,
    cache_mismatch_in_brief,
    decoding_in_brief,
    finding_in_brief,
    is_a_small_loss,
    measure_of,
    quality_in_brief,
)
from ovaction.text import abridged, counted, first_few, one_line

MAX_CLAUSE = 260  # characters

Tone = Literal["bad", "warn", "good", "idle"]

REASONS: dict[Reason, str] = {
    "not-onnx": "Not an ONNX model",
    "lfs-pointer": "A Git LFS pointer, not the file",
    "external-data-escapes": "A path leads out of the model's folder",
    "external-data-missing": "External data is missing",
    "external-data-corrupt": "External data is corrupt",
    "unsupported-op": "Unsupported operator",
    "import-error": "Import failed",
    "compile-error": "Compiling failed",
    "bad-test-data": "Its samples or test data can't be used",
    "execute-error": "Inference failed",
    "mismatch": "Outputs differ",
    "cache-mismatch": "Its cache disagrees with a full pass",
    "crash": "Crashed",
    "timeout": "Timed out",
    "out-of-memory": "Out of memory",
    "no-inputs": "No inputs to run it on",
    "no-reference": "No reference to compare with",
    "nondeterministic": "Its outputs are random",
}

# The worst first.
LABELS = (
    *("Regressed", "Failing", "Worse", "Breaks callers", "Not compared", "Unsure", "Changed", "Slower", "Larger"),
    *("Flaky", "Accepted", "Small loss", "Better", "No worse", "Fixed", "Known failure", "New", "Passes"),
    *("Same outputs", "Moved", "No value checked", "Passed", "Skipped", "Unchanged"),
)
_CAUSE_ADDS_NOTHING = ("timeout", "out-of-memory", "cache-mismatch")
_DIRECTIONS = {"worse": "Worse", "unsure": "Unsure", "better": "Better", "no-worse": "No worse", None: "Passes"}


class Headline(Record, frozen=True):
    label: str  # one of LABELS
    text: str  # may hold a user's words
    tone: Tone

    def __str__(self) -> str:
        return f"{self.label}: {self.text}"


class _Fact(Record, frozen=True):
    label: str
    clause: str
    aside: str = ""  # stands for it where something else leads


def blamed(model: Judged) -> bool:
    """It closes the gate, or would but for `--fail-on never`."""
    return model.closes_gate or model.verdict in ("failing", "regressed", "changed")


def lacks_a_reference(model: Judged) -> bool:
    return model.status == "passed" and model.stage != "compare"


def unchecked(model: Judged) -> bool:
    """It passed, and nothing at all held its values to anything."""
    return lacks_a_reference(model) and not has_other_oracle(model)


def has_other_oracle(model: Judged) -> bool:
    """Whether labels, its other version or its own full pass judged its outputs, whatever came of its own test."""
    return bool(model.quality or (model.decoding and model.decoding.cache_agrees)) or changes.was_compared(model)


def fails_its_source(model: Judged) -> bool:
    """Whether its samples fail it, so that no node and no generated input is at fault."""
    answers = (one for one in (model.quality, model.agreement) if one)
    return any(not one.passes and one.compared_with in ("source", "onnx") for one in answers)


def changed_under_xfail(model: Judged) -> bool:
    return model.verdict == "known" and model.xfail is not None and bool(model.note)


def headline_of(model: Judged) -> Headline:
    """The worst that is known of the model, and a few words for each other thing that needs a person."""
    lead, *others = [*_faults(model), *_concerns(model)] or [next(_other_facts(model))]
    label, text = lead.label, abridged(lead.clause, MAX_CLAUSE).rstrip(".") + "."
    asides = [fact.aside for fact in others if fact.aside and fact.clause != lead.clause]
    if asides and not (model.failed and model.verdict == "regressed"):
        text += f" Also, {' and '.join(asides)}."
    if model.change and model.change.accepted and not blamed(model):
        label, text = "Accepted", f"{text} Reason: {one_line(model.change.reason or '', MAX_CLAUSE)}"
    return Headline(label, text, _tone(model))


def severity(model: Judged) -> tuple[bool, int, float]:
    """Sorts the worst first."""
    drift = model.change and model.change.drift
    return not blamed(model), LABELS.index(headline_of(model).label), -(drift or 0)


def later_miss(model: Judged) -> OutputCheck | None:
    """The check that closed the gate, where the model's message and cause are about a miss that it had before."""
    check = model.regressed_check
    return check if check and check != leading_failure(model.checks) else None


def cause_of(model: Judged) -> str:
    return "a further check got worse" if later_miss(model) else model.cause


def cause_in_brief(model: Judged) -> str:
    """Of a failure, with nothing that is particular to the model."""
    title = REASONS[model.reason] if model.reason else "It stops early"
    title = title[0].lower() + title[1:]
    if not model.cause or model.reason in _CAUSE_ADDS_NOTHING:
        return title
    return f"{title} ({one_line(cause_of(model), 120)})"


def _tone(model: Judged) -> Tone:
    if blamed(model):
        return "bad"
    if model.status == "skipped" and not model.moved_from:
        return "idle"
    return "warn" if model.verdict in ("known", "flaky") or unchecked(model) else "good"


def _faults(model: Judged) -> Iterator[_Fact]:
    """What its own test found."""
    if model.verdict == "changed" and model.regressed_check:
        yield _Fact("Changed", _failure(model))
    if not blamed(model) or model.verdict == "changed":
        return
    label = "Regressed" if model.verdict == "regressed" else "Failing"
    lost = changes.lost_sets(model)
    if lost:
        yield _Fact(label, changes.lost_in_brief(lost))
    elif model.failed:
        yield _Fact(label, _failure(model))
    else:
        yield _Fact(label, f"less of it can be checked now: {cause_in_brief(model)}")


def _failure(model: Judged) -> str:
    if model.agreement and not model.agreement.passes and fails_its_source(model):
        return f"it differs from what it was made from: {agreement_in_brief(model.agreement)}"
    if model.quality and fails_its_source(model):
        how = "worse" if model.quality.direction == "worse" else "maybe worse"
        return f"it is {how} than what it was made from: {quality_in_brief(model.quality)}"
    if model.reason == "cache-mismatch" and model.decoding and model.decoding.mismatch:
        return cache_mismatch_in_brief(model.decoding.mismatch)
    check = model.regressed_check or leading_failure(model.checks)
    if model.reason != "mismatch" or not (check and check.compared):
        return cause_in_brief(model)
    node = model.diagnosis and model.diagnosis.op_type
    return miss_in_brief(check) + (f"; it diverges at {node}" if node else "")


def miss_in_brief(check: OutputCheck) -> str:
    subject = f'output "{check.output}"'
    if check.problem or not check.worst:
        return f"{subject} {check.problem or 'is wrong'}"
    oracle = "its test data has" if check.origin == "shipped" else "the reference gives"
    return f"{subject} gives {check.worst.got} where {oracle} {check.worst.expected}"


def _concerns(model: Judged) -> list[_Fact]:
    """What makes it `changed`, unless that is accepted."""
    if not model.change:
        return []
    concerns = [each for each in model.change.concerns if each != "outputs" or not _figure_says_it(model, model.change)]
    facts = [_concern(concern, model, model.change) for concern in concerns]
    return sorted(facts, key=lambda fact: LABELS.index(fact.label))


def _figure_says_it(model: Judged, change: Change) -> bool:
    """A class that is lost is also a column that died, and only the first is news."""
    judged = model.quality or model.agreement
    of_outputs = [objection for objection in change.objections if objection.concern == "outputs"]
    if not (judged and judged.worse_classes and of_outputs and "quality" in change.concerns):
        return False
    return all(objection.kind == "died" and objection.subject in judged.outputs for objection in of_outputs)


def _concern(concern: str, model: Judged, change: Change) -> _Fact:
    if concern == "interface":
        breaking = [changes.port_in_brief(port) for port in change.ports if port.breaks]
        return _Fact("Breaks callers", _first_of(breaking or list(change.interface)), "its interface breaks callers")
    if concern == "quality" and model.agreement and (not model.quality or model.quality.passes):
        return _Fact("Changed", agreement_in_brief(model.agreement), "its answers differ")
    if concern == "quality" and model.quality:
        aside = "it is worse" if model.quality.direction == "worse" else "it may be worse"
        return _Fact(_DIRECTIONS[model.quality.direction], quality_in_brief(model.quality), aside)
    if concern == "side-files":
        differences = [one for one in change.side_files if not one.harmless]
        files = first_few(list(dict.fromkeys(one_line(one.file, 60) for one in differences)), 1)
        return _Fact("Changed", _first_of(list(map(changes.side_file_in_brief, differences))), f"{files} changed")
    if concern == "time" and change.timing:
        return _Fact("Slower", changes.time_in_brief(change.timing), "it is slower")
    if concern == "memory" and change.timing:
        return _Fact("Larger", changes.memory_in_brief(change.timing), "it takes more memory")
    return _outputs(model, change.difference or ModelDifference())


def _first_of(differences: list[str]) -> str:
    first, *others = differences or ["see the evidence"]
    return first + (f", and {counted(len(others), 'other difference')}" if others else "")


def _outputs(model: Judged, difference: ModelDifference) -> _Fact:
    if difference.lost:
        return _Fact("Breaks callers", changes.lost_in_brief(difference.lost), "it fails on some inputs")
    moved_by = _how_it_moved(model, difference)
    if moved_by and not difference.problem:
        return _Fact("Changed", moved_by + _cause_of(model), "its outputs moved")
    if difference.unreached_weights and not difference.problem:
        return _Fact("Changed", changes.unreached_in_brief(difference.unreached_weights), "its weights changed")
    return _Fact("Not compared", difference.problem or "its outputs may have moved", "its outputs weren't compared")


def _cause_of(model: Judged) -> str:
    """Where the two versions are not one model's file before and after."""
    change = model.change
    if change and change.circumstances:
        return f" ({change.circumstances[0]})"
    return f' (against "{change.replaces}")' if change and change.replaces else ""


def _how_it_moved(model: Judged, difference: ModelDifference) -> str:
    """The most telling way in which the outputs moved; empty if they didn't."""
    moved = changes.moved_outputs(difference)
    kinds = {objection.kind for objection in model.change.objections} if model.change else set()
    spoilt = [output for output in moved if output.new_nan]
    if spoilt:
        return f'output "{spoilt[0].output}" has a new NaN or infinity{changes.on_set(spoilt[0].data_set)}'
    gaps = [gap for answers in (model.quality, model.agreement) if answers for gap in answers.gaps]
    if gaps and kinds and "died" not in kinds:
        return gaps[0].what.partition(". ")[0]
    # Answers say more than tensors do, where they show the change.
    if model.agreement and model.agreement.differing and not (model.agreement.is_judged and kinds):
        return agreement_in_brief(model.agreement)
    problems = sorted((one for one in model.findings if one.problem), key=lambda one: not one.is_fatal)
    if problems:
        return finding_in_brief(problems[0])
    if not moved:
        return ""
    stopping = {objection.subject for objection in model.change.objections} if model.change else ()
    output = next((one for one in moved if one.output in stopping), moved[0])
    in_tokens = decoding_in_brief(model.decoding)
    clause = changes.output_in_brief(output)
    if in_tokens and not (output.problem or output.only_aimed):
        return f"{clause}; {in_tokens}"
    if output.only_aimed:
        return f"{clause}, but only{changes.on_set(output.data_set)}"
    if model.agreement:
        return f"{agreement_in_brief(model.agreement)}, but {clause}" if kinds else agreement_in_brief(model.agreement)
    if output.top1_agreement is not None:
        return f"{clause}; the top answer is the same for {changes.agreement(output.top1_agreement)} of the samples"
    clause += " on the samples" if difference.on_samples and not output.problem else ""
    measures = [measure_of(one) for one in model.findings if one.output == output.output and not one.part]
    return f"{clause} ({measures[0]})" if measures else clause


def _other_facts(model: Judged) -> Iterator[_Fact]:
    """Of a model that needs no person, the most notable first. There is always one."""
    if model.verdict == "flaky":
        yield _Fact("Flaky", "it failed once, then passed twice in a fresh process")
    if model.verdict == "known":
        xfail = f"xfail: {model.xfail}" if model.xfail else ""
        figure = quality_in_brief(model.quality) if model.quality and model.quality.direction else ""
        yield _Fact("Known failure", "; ".join(filter(None, [figure, cause_in_brief(model), xfail])))
    if model.verdict == "fixed":
        yield _Fact(
            "Fixed", "it passes, though an xfail expects a failure" if model.xfail is not None else "it passes now"
        )
    if model.new and model.status == "passed":
        yield _Fact("New", quality_in_brief(model.quality) if model.quality else "no earlier version to compare with")
    if model.quality:
        label = "Passes" if model.quality.direction == "unsure" else _DIRECTIONS[model.quality.direction]
        yield _Fact("Small loss" if is_a_small_loss(model.quality) else label, quality_in_brief(model.quality))
    if model.agreement and model.agreement.is_judged:
        yield _Fact("Passes", agreement_in_brief(model.agreement))
    if model.change and changes.says_something(model.change):
        yield _harmless_change(model, model.change)
    if model.note and not model.unchanged:
        yield _Fact("Passes", model.note)
    if model.moved_from:
        yield _Fact("Moved", f'it was "{model.moved_from}"')
    if model.unchanged:
        yield _Fact("Unchanged", "it is the same on the other side, so it was not run")
    if model.status == "skipped":
        yield _Fact("Skipped", model.message or "by a rule")
    if unchecked(model):
        yield _Fact("No value checked", cause_in_brief(model) if model.reason else f"it stopped after {model.stage}")
    if lacks_a_reference(model) and model.decoding and model.decoding.cache_agrees:
        yield _Fact("Passed", "decoding through its cache agrees with a full pass")
    yield _Fact("Passed", "its values match")


def _harmless_change(model: Judged, change: Change) -> _Fact:
    difference = change.difference
    moved_by = _how_it_moved(model, difference) if difference else ""
    if moved_by and change.max_drift and (change.drift or 0) <= change.max_drift:
        moved_by += ", within max-drift"
    clauses = [moved_by + _cause_of(model)] if moved_by else []
    clauses += changes.costs_in_brief(change.timing) if change.timing else []
    clauses += map(changes.port_in_brief, change.ports[:1])
    clauses += map(changes.side_file_in_brief, change.side_files[:1])
    if moved_by or not difference:
        return _Fact("Passes", "; ".join(clauses[:2]) or "it is as before")
    nothing_else = (
        "it computes the same, and only the file differs" if difference.identical else "nothing moves beyond rounding"
    )
    return _Fact("Same outputs", "; ".join(clauses[:2]) or nothing_else)
