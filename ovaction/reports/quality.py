"""How good a model's answers are, in sentences: on labelled samples, as a decoder, and by any other metric."""

from collections.abc import Iterator

from ovaction.records.decoding import CacheMismatch, Continuation, Decoding
from ovaction.records.quality import METRICS, Quality, QualityMetric
from ovaction.records.results import Finding
from ovaction.reports.changes import agreement, on_set, percent
from ovaction.reports.commands import Block
from ovaction.text import counted, first_few, one_line

MAX_CLASSES = 4
MAX_BROKEN = 3
MAX_CONTINUATIONS = 3
MAX_TEXT = 200  # characters of a prompt, and of each part of a continuation

_COMPARED_WITH = {"source": " in its source", "onnx": " in ONNX"}


def figure(metric: QualityMetric, value: float) -> str:
    return METRICS[metric].spelt(value)


def quality_in_brief(quality: Quality) -> str:
    """Both figures and what decided the direction, as a clause."""
    if quality.old is None:
        new = figure(quality.metric, quality.new)
        return f"{METRICS[quality.metric].title} is {new} on {counted(quality.samples, 'sample')}"
    figures = _both_figures(quality, quality.old)
    losses = _class_losses(quality)
    if losses:
        link = "and" if quality.new < quality.old else "but"
        name, loss = next(iter(losses.items()))
        others = f" ({len(losses):,} classes lost in all)" if len(losses) > 1 else ""
        return f"{figures}, {link} {name} lost {loss}{others}"
    if quality.direction == "unsure":
        needed = f"; about {quality.samples_needed:,} would settle it" if quality.samples_needed else ""
        return f"{figures}, but {counted(quality.samples, 'sample')} can't tell{needed}"
    return figures


def _both_figures(quality: Quality, old: float) -> str:
    was, now = figure(quality.metric, old), figure(quality.metric, quality.new)
    where = _COMPARED_WITH.get(quality.compared_with or "", "")
    if was == now:
        return f"{METRICS[quality.metric].title} is {now}, as{where or ' before'}"
    return f"{METRICS[quality.metric].title} {'rose' if quality.new > old else 'fell'} from {was}{where} to {now}"


def _class_losses(quality: Quality) -> dict[str, str]:
    """By the quoted name of each class that got worse, the worst first."""
    lost = {
        tally.name: f"{tally.old - tally.new:,} of its {counted(tally.samples, 'sample')}"
        for tally in quality.classes
        if tally.old is not None
    }
    return {f'"{one_line(name, 60)}"': lost.get(name, "samples") for name in quality.worse_classes}


def quality_lines(quality: Quality, said: str = "") -> Iterator[str]:
    """The first gives the figures, unless `said`, the headline above, has them."""
    is_said = quality_in_brief(quality) in said
    samples, new = counted(quality.samples, "sample"), figure(quality.metric, quality.new)
    counts = "" if quality.fixed is None else f" {quality.fixed:,} fixed, {quality.broke or 0:,} broken."
    if is_said:
        yield counts and f"Of {samples}:{counts}"
    else:
        figures = new if quality.old is None else f"was {figure(quality.metric, quality.old)}, is {new}"
        direction = f" ({quality.direction.replace('-', ' ')})" if quality.direction else ""
        yield f"{METRICS[quality.metric].title.capitalize()} on {samples}: {figures}{direction}.{counts}"
    if quality.low is not None and quality.high is not None:
        yield _bounds(quality, quality.low, quality.high)
    unnamed_classes = quality.worse_classes[1:] if is_said else quality.worse_classes
    if unnamed_classes:
        losses = [f"{name} {loss}" for name, loss in _class_losses(quality).items()]
        yield f"Lost beyond chance: {first_few(losses, MAX_CLASSES)}."
    if quality.broken and not quality.passes and quality.metric != "perplexity":
        examples = [f"{one.name} (was {one.old}, is {one.new})" for one in quality.broken[:MAX_BROKEN]]
        yield f"Among the broken: {', '.join(examples)}."


def _bounds(quality: Quality, low: float, high: float) -> str:
    in_points = METRICS[quality.metric].is_share
    span = " and ".join(f"{100 * one:.1f}" if in_points else figure(quality.metric, one) for one in (low, high))
    line = (
        f"The true change in {METRICS[quality.metric].title} lies between {span}{' points' * in_points} (each at 95%)"
    )
    if quality.max_drop is None:
        return f"{line}."
    allowed = f"{100 * quality.max_drop:g}" if in_points else percent(quality.max_drop)
    return f"{line}; max-drop allows a loss of {allowed}."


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
    line = f"{subject} ({measure})." if finding.problem else f"For {subject}, {measure}."
    return line[0].upper() + line[1:]


def measure_of(finding: Finding) -> str:
    if finding.value is None:
        return finding.metric
    nearly_all = 0.9 < finding.value <= 1
    share = agreement(finding.value) if nearly_all else percent(finding.value)
    return f"{finding.metric}: {share if finding.is_share else format(finding.value, '.3g')}"
