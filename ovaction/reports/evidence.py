"""What stands behind a model's headline, the same in every report."""

from functools import lru_cache

from ovaction.config.rules import rule_text
from ovaction.records.checks import Bound, Origin, OutputCheck, bound_in_words, leading_failure
from ovaction.records.runs import Judged
from ovaction.reports.changes import change_lines, lost_sets, was_compared
from ovaction.reports.commands import Block
from ovaction.reports.headlines import (
    REASONS,
    fails_its_source,
    has_other_oracle,
    headline_of,
    later_miss,
    miss_in_brief,
    unchecked,
)
from ovaction.reports.quality import agreement_lines, decoding_lines, finding_line, quality_lines
from ovaction.text import first_few, percent, printable, shape_in_words

Detail = str | Block

MAX_BOUNDS = 8
MAX_INPUTS = 8
MAX_FINDINGS = 8


def reason_code(model: Judged) -> str:
    return f"{model.reason or model.status} at {model.stage}"


def target(device: str, precision: str | None) -> str:
    return f"on {device} at {precision}" if precision else f"on {device}"


def other_precision(model: Judged) -> str | None:
    """What the device computed in, where that is not what was asked for by name."""
    return model.computed_in if model.precision and model.computed_in != model.precision else None


def precision_in_words(model: Judged) -> str:
    other = other_precision(model)
    return f"{model.precision} (computed in {other})" if other else model.precision or ""


def details(model: Judged) -> str:
    """The headline and all that is known of a result, as plain text. For a log, pass it through `log_safe`."""
    headline = str(headline_of(model))
    lines = [headline, *evidence_of(model, in_full=True, said=headline), advice(model)]
    return printable("\n".join(line.text if isinstance(line, Block) else line for line in lines if line))


def evidence_of(model: Judged, in_full: bool = False, said: str = "") -> list[Detail]:
    """What closed the gate comes first. Only `in_full` gives the inputs and the bounds of a test that passed.

    `said` is a headline that the reader has just seen, which the evidence then doesn't repeat.
    """
    own, compared = _own_test(model), _comparisons(model, said)
    own_test_leads = model.failed and model.verdict != "changed" and not lost_sets(model)
    lines = [*own, *compared] if own_test_leads else [*compared, *own]
    misses_values = leading_failure(model.checks) and model.reason != "cache-mismatch" and not fails_its_source(model)
    if misses_values or in_full:
        lines += [*generated_inputs(model), *bounds(model)]
    lines += [f"Warning: {warning}" for warning in model.warnings]
    return _each_once([line for line in lines if line])


def _each_once(lines: list[Detail]) -> list[Detail]:
    """Without the lines that an earlier one holds whole, as where a model's own test and its comparison fail alike."""
    kept: list[Detail] = []
    for line in lines:
        text = line if isinstance(line, str) else line.text
        bare = text.removeprefix("Warning: ").removeprefix("The samples can't be used: ").rstrip(".")
        if not (isinstance(line, str) and any(isinstance(one, str) and bare in one for one in kept)):
            kept.append(line)
    return kept


def advice(model: Judged) -> str:
    """What a person can do about the verdict, other than accept it. Many models share one sentence."""
    if model.verdict == "regressed":
        return "A regression can't be accepted: fix the model or its test data, or add an xfail rule."
    if not is_only_different(model):
        return ""
    if model.agreement:
        return "With labels, the gate can tell better from worse. Without them, set min-agreement."
    is_text = model.decoding and not model.parts
    needed = "some text as samples" if is_text else "labels" if has_samples(model) else "samples and labels"
    return f"With {needed} in the config, the gate can tell better from worse."


def has_samples(model: Judged) -> bool:
    on_samples = model.change and model.change.difference and model.change.difference.on_samples
    return bool(on_samples or model.agreement or any(check.origin == "sample" for check in model.checks))


def is_only_different(model: Judged) -> bool:
    """It is stopped for outputs that moved, which labelled samples could judge."""
    change = model.change
    if (
        model.verdict != "changed"
        or model.quality
        or (model.agreement and model.agreement.is_judged)
        or not (change and change.difference)
    ):
        return False
    difference = change.difference
    beyond_labels = difference.problem or difference.unreached_weights or difference.on_reference
    if beyond_labels or any(output.only_aimed or output.problem for output in difference.outputs):
        return False
    return change.concerns == ("outputs",) and bool(change.drift)


def _own_test(model: Judged) -> list[Detail]:
    lines: list[Detail] = [model.message or (REASONS[model.reason] + "." if model.reason else "")]
    if model.rule:
        # The rule would ask for the very shapes that the new version fails on.
        lines = [] if lost_sets(model) else [*lines, suggested_rule(model)]
    if model.reason == "no-reference" and has_other_oracle(model):
        oracle = "the other version" if was_compared(model) else "the labels" if model.quality else "its own full pass"
        lines = [f"No reference runs it, so its answers were held only to {oracle}."]
    elif unchecked(model):
        lines.append(f"It passed at {model.stage}: no value was checked against a reference.")
    regressed = later_miss(model)
    if regressed:
        lines = [standing(model), f"On {regressed.data_set}, {miss_in_brief(regressed)}.", *lines]
    else:
        lines.append(standing(model))
    if other_precision(model):
        lines.append(f"Precision: {precision_in_words(model)}.")
    return [*lines, *diagnosis_lines(model)]


def _comparisons(model: Judged, said: str) -> list[Detail]:
    findings = sorted(model.findings, key=lambda finding: not finding.problem)
    lines: list[Detail] = [*quality_lines(model.quality, said)] if model.quality else []
    lines += agreement_lines(model.agreement, said) if model.agreement else []
    lines += decoding_lines(model.decoding) if model.decoding else []
    lines += map(finding_line, findings[:MAX_FINDINGS])
    if findings[MAX_FINDINGS:]:
        lines.append(f"{len(findings) - MAX_FINDINGS:,} more findings are in results.json.")
    return [*lines, *change_lines(model, said)]


def suggested_rule(model: Judged) -> Block:
    return Block("toml", rule_text(model.id, model.rule))


def standing(model: Judged) -> str:
    """Why the model has its verdict."""
    parts = [model.note]
    if model.change and model.change.accepted:
        parts.append(f"Accepted: {model.change.reason}")
    if model.xfail is not None:
        parts.append(f"Xfail: {model.xfail}" if model.xfail else "It has an xfail.")
    if model.flaky and not model.message:
        parts.append("It failed once, then passed twice in a fresh process.")
    if model.moved_from:
        parts.append(f'It moved here from "{model.moved_from}".')
    return " ".join(filter(None, parts))


def diverging_node(model: Judged) -> str:
    found = model.diagnosis
    if not found or not (found.node or found.op_type):
        return ""
    parts = (found.op_type, found.node and f'"{found.node}"', found.output and f'(output "{found.output}")')
    return " ".join(filter(None, parts))


def diagnosis_lines(model: Judged) -> list[str]:
    if not model.diagnosis:
        return []
    node = diverging_node(model)
    hints = [f"Hint: {hint}" for hint in model.diagnosis.hints]
    return [line for line in (node and f"Diverging node: {node}", model.diagnosis.message, *hints) if line]


def generated_inputs(model: Judged) -> list[str]:
    inputs = model.generated
    if not inputs:
        return []
    shapes = [f'"{name}" {shape_in_words(shape)}' for name, shape in inputs.shapes.items()]
    reference = f" Reference: {inputs.reference}." if inputs.reference else ""
    lines = [f"Inputs generated with seed {inputs.seed}: {first_few(shapes, MAX_INPUTS) or 'none'}.{reference}"]
    if len(inputs.sets) > 1:
        lines.append(f"Sets compared: {'; '.join(inputs.sets)}.")
    return lines + [f'The set "{name}" was dropped: {why}' for name, why in inputs.dropped.items()]


def bounds(model: Judged) -> list[str]:
    """A line for each bound that was missed, but the one in the message; or else for each of the first set."""
    missed = [check for check in model.checks if not check.passed]
    leading = leading_failure(missed)
    outputs: dict[str, list[OutputCheck]] = {}
    for check in missed or model.checks:
        if check.bound and not check.problem and not (leading and check.bound == leading.bound):
            outputs.setdefault(check_bound(check.bound, check.origin), []).append(check)
    lines: list[str] = []
    for words, checks in outputs.items():
        if len(lines) < MAX_BOUNDS and (missed or checks[0].data_set == model.checks[0].data_set):
            names = list(dict.fromkeys(f'"{check.output}"' for check in checks))
            elsewhere = f" on {checks[0].data_set}" if leading and checks[0].data_set != leading.data_set else ""
            lines.append(f"Bound for {first_few(names, 3)}{elsewhere}: {words}")
    others = len(outputs) - len(lines)
    if others:
        lines.append(f"The other {f'{others:,} bounds are' if others > 1 else 'bound is'} in results.json.")
    return lines


@lru_cache(maxsize=256)
def check_bound(bound: Bound, origin: Origin) -> str:
    if origin == "source" and bound.relative_rms is not None:
        return f"drift up to {percent(bound.relative_rms)} ({bound.source})"
    return bound_in_words(bound)
