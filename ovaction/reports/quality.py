"""How good a model's answers are, in sentences: on labelled samples, as a decoder, and by any other metric."""

import math
from collections.abc import Iterator, Sequence

from ovaction.records.decoding import CacheMismatch, Continuation, Decoding
from ovaction.records.quality import METRICS, Agreement, BrokenSample, ClassTally, Gap, Quality, QualityMetric
from ovaction.records.results import Finding
from ovaction.reports.changes import agreement, on_set
from ovaction.reports.commands import Block
from ovaction.text import counted, first_few, one_line, percent

MAX_CLASSES = 4
MAX_BROKEN = 3
MAX_CONTINUATIONS = 3
MAX_TEXT = 200  # characters of a prompt, and of each part of a continuation

_COMPARED_WITH = {"source": " in its source", "onnx": " in ONNX"}


def figure(metric: QualityMetric, value: float) -> str:
    return METRICS[metric].spelt(value)


def quality_in_brief(quality: Quality) -> str:
    """Both figures and what decided the direction, as a clause."""
    samples = counted(quality.samples, quality.unit)
    if quality.old is None:
        labelled = counted(quality.samples - quality.unlabelled, quality.unit)
        return f"{METRICS[quality.metric].title} is {figure(quality.metric, quality.new)} on {labelled}"
    figures = _both_figures(quality, quality.old)
    losses = _class_losses(quality.worse_classes, (*quality.classes, *quality.groups), quality.item)
    if losses:
        link = "and" if (quality.new - quality.old) * METRICS[quality.metric].sign < 0 else "but"
        return f"{figures}, {link} {_first_loss(losses)}"
    if quality.fell_to_guessing:
        return f"{figures}, which is no better than guessing"
    if quality.direction == "unsure" and quality.within_drift:
        return f"its outputs stay within max-drift; {figures}, but {samples} can't tell"
    if quality.direction == "unsure" and quality.gaps:
        return f"{quality.gaps[0].what.partition('. ')[0]}; {figures}"
    if quality.direction == "unsure":
        needed = f"; about {quality.samples_needed:,} would settle it" if quality.samples_needed else ""
        return f"{figures}, but {samples} can't tell{needed}"
    return f"{figures}, within max-drop" if is_a_small_loss(quality) else figures


def is_a_small_loss(quality: Quality) -> bool:
    """Whether it is beyond chance, and passes all the same."""
    return quality.direction == "no-worse" and quality.loss_shown


def agreement_in_brief(found: Agreement) -> str:
    losses = _class_losses(found.worse_classes, found.classes, found.item)
    if losses:
        return f"{found.in_words}; {_first_loss(losses)}"
    if found.passes or found.min_agreement is None:
        return found.in_words
    if found.share >= found.min_agreement:
        return f"{found.in_words}, but {counted(found.samples, found.unit)} can't show the {_least(found)}"
    return f"{found.in_words}, which is below the {_least(found)}"


def _least(found: Agreement) -> str:
    return f"min-agreement of {100 * (found.min_agreement or 0):g}%"


def agreement_lines(found: Agreement, said: str = "") -> Iterator[str]:
    if found.in_words not in said:
        yield f"Without labels: {agreement_in_brief(found)}."
    if found.differing or found.is_judged:
        limit = f", against a {_least(found)}" if found.is_judged else ""
        yield f"Agreement is {agreement(found.share)}, and at least {math.floor(1000 * found.low) / 10:g}%{limit}."
    yield from _gap_lines(found.gaps, said)
    if found.to_label:
        some = f"{len(found.to_label):,} of {counted(found.samples, found.unit)}"
        yield f"Label these {some} to tell better from worse: fill in to-label.csv, and give it as labels."
    elif found.examples and not found.passes:
        yield f"Among those that differ: {_first_examples(found.examples)}."


def _gap_lines(gaps: Sequence[Gap], said: str) -> Iterator[str]:
    yield from (f"The samples don't cover this: {gap.what.rstrip('.')}." for gap in gaps if gap.what[:60] not in said)


def _first_examples(examples: Sequence[BrokenSample]) -> str:
    return ", ".join(f"{one.name} (was {one.old}, is {one.new})" for one in examples[:MAX_BROKEN])


def _both_figures(quality: Quality, old: float) -> str:
    if quality.unlabelled:
        samples = counted(quality.samples, quality.unit)
        return f"it mends {quality.fixed or 0:,} of {samples}, and breaks at most {quality.broke or 0:,}"
    was, now = figure(quality.metric, old), figure(quality.metric, quality.new)
    where = _COMPARED_WITH.get(quality.compared_with or "", "")
    if was == now:
        return f"{METRICS[quality.metric].title} is {now}, as{where or ' before'}"
    return f"{METRICS[quality.metric].title} {'rose' if quality.new > old else 'fell'} from {was}{where} to {now}"


def _class_losses(worse: Sequence[str], tallies: Sequence[ClassTally], item: str) -> list[str]:
    """A clause for each class or group that got worse, the worst first."""
    lost = {
        tally.name: f"lost {tally.old - tally.new:,} of its {counted(tally.samples, item)}"
        for tally in tallies
        if tally.old is not None and tally.old > tally.new
    }
    return [f'"{one_line(name, 60)}" {lost.get(name, "got worse")}' for name in worse]


def _first_loss(losses: Sequence[str]) -> str:
    return losses[0] + (f" ({len(losses):,} classes lost in all)" if losses[1:] else "")


def quality_lines(quality: Quality, said: str = "") -> Iterator[str]:
    """The first gives the figures, unless `said`, the headline above, has them."""
    is_said = quality_in_brief(quality) in said
    samples, new = counted(quality.samples, quality.unit), figure(quality.metric, quality.new)
    counts = ""
    if quality.fixed is not None and quality.metric == "accuracy":
        counts = f" {quality.fixed:,} fixed, {quality.broke or 0:,} broken."
    if is_said or quality.unlabelled:
        yield counts and f"Of {samples}:{counts}"
    else:
        figures = new if quality.old is None else f"was {figure(quality.metric, quality.old)}, is {new}"
        direction = f" ({quality.direction.replace('-', ' ')})" if quality.direction else ""
        title = METRICS[quality.metric].title
        yield f"{title.capitalize() if title.islower() else title} on {samples}: {figures}{direction}.{counts}"
    if quality.low is not None and quality.high is not None:
        yield _bounds(quality, quality.low, quality.high)
    unnamed_classes = quality.worse_classes[1:] if is_said else quality.worse_classes
    if unnamed_classes:
        losses = _class_losses(quality.worse_classes, (*quality.classes, *quality.groups), quality.item)
        yield f"Beyond chance: {first_few(losses, MAX_CLASSES)}."
    yield from _gap_lines(quality.gaps, said)
    if quality.broken and not quality.passes and quality.metric != "perplexity":
        yield f"Among the broken: {_first_examples(quality.broken)}."


def _bounds(quality: Quality, low: float, high: float) -> str:
    in_points = METRICS[quality.metric].is_share
    span = " and ".join(f"{100 * one:.1f}" if in_points else figure(quality.metric, one) for one in (low, high))
    line = (
        f"The true change in {METRICS[quality.metric].title} lies between {span}{' points' * in_points} (each at 95%)"
    )
    if quality.max_drop is None:
        return f"{line}."
    allowed = counted_points(quality.max_drop) if in_points else percent(quality.max_drop)
    return f"{line}; max-drop allows a loss of {allowed}."


def counted_points(share: float) -> str:
    return f"{100 * share:g} point{'' if share == 0.01 else 's'}"


def decoding_in_brief(decoding: Decoding | None) -> str:
    """Empty where there was nothing to compare."""
    if decoding is None or decoding.kl is None or decoding.same_token is None:
        return ""
    return f"the top token is the same at {agreement(decoding.same_token)} of the steps (mean KL {decoding.kl:.2g})"


def cache_mismatch_in_brief(mismatch: CacheMismatch) -> str:
    row = " of a left-padded row" if mismatch.padded else ""
    layer = "" if mismatch.layer is None else f", in layer {mismatch.layer}"
    return f"its cache disagrees with a full pass from step {mismatch.step}{row}{layer}"


def decoding_lines(decoding: Decoding) -> Iterator[str | Block]:
    if decoding.cache_agrees:
        yield "Decoding through its cache agrees with a full pass."
    brief = decoding_in_brief(decoding)
    if brief:
        yield f"Given the same text, {brief}."
    parted = [one for one in decoding.continuations if one.old or one.new]
    if parted:
        yield "Greedy continuations, with the first token that differs in double brackets:"
        yield Block("text", "\n\n".join(map(_both_texts, parted[:MAX_CONTINUATIONS])))
    elif decoding.continuations:
        yield f"Both versions continue {counted(len(decoding.continuations), 'prompt')} alike."


def _both_texts(continuation: Continuation) -> str:
    def marked(tokens: tuple[str, ...]) -> str:
        first, *rest = tokens or ("",)
        return f"{_spelt(continuation.shared)}[[{_spelt(first)}]]{_spelt(''.join(rest))}"

    lines = {"prompt": _spelt(continuation.prompt), "old": marked(continuation.old), "new": marked(continuation.new)}
    return "\n".join(f"{label + ':':<8}{text}" for label, text in lines.items())


def _spelt(text: str) -> str:
    """A line feed may be the very token that differs."""
    return one_line(text.replace("\n", r"\n"), MAX_TEXT)


def finding_in_brief(finding: Finding) -> str:
    subject = " of ".join(filter(None, [finding.part, f'output "{finding.output}"']))
    return " ".join(filter(None, [subject, finding.problem]))


def finding_line(finding: Finding) -> str:
    subject, measure = finding_in_brief(finding) + on_set(finding.data_set), measure_of(finding)
    line = f"For {subject}, {measure}."
    if finding.problem:
        # What is wrong with a part holds its figure.
        line = f"{subject}." if finding.part or finding.value is None else f"{subject} ({measure})."
    return line[0].upper() + line[1:]


def measure_of(finding: Finding) -> str:
    if finding.value is None:
        return finding.metric
    nearly_all = 0.9 < finding.value <= 1
    share = agreement(finding.value) if nearly_all else percent(finding.value)
    return f"{finding.metric}: {share if finding.is_share else format(finding.value, '.3g')}"
