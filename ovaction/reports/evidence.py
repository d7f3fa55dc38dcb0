"""What every report says about one model."""

from functools import lru_cache

from ovaction.config.rules import rule_text
from ovaction.records.checks import Bound, Origin, OutputCheck, bound_in_words, leading_failure
from ovaction.records.runs import Judged
from ovaction.records.terms import Reason
from ovaction.reports.changes import change_lines, percent
from ovaction.reports.commands import Block
from ovaction.text import first_few, printable, shape_in_words

Detail = str | Block

MAX_BOUNDS = 8
MAX_INPUTS = 8

REASONS: dict[Reason, str] = {
    "not-onnx": "Not an ONNX model",
    "lfs-pointer": "A Git LFS pointer, not the file",
    "external-data-escapes": "A path leads out of the model's folder",
    "external-data-missing": "External data is missing",
    "external-data-corrupt": "External data is corrupt",
    "unsupported-op": "Unsupported operator",
    "import-error": "Import failed",
    "compile-error": "Compiling failed",
    "bad-test-data": "The test data can't be used",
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


def blamed(model: Judged) -> bool:
    """It closes the gate, or would but for `--fail-on never`."""
    return model.closes_gate or model.verdict in ("failing", "regressed", "changed")


def unchecked(model: Judged) -> bool:
    return model.status == "passed" and model.stage != "compare"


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
    """All that is known of a result, as lines of plain text. For a log, pass it through `log_safe`."""
    result, change = detail_lines(model), change_lines(model)
    lines = [*result, *change] if model.failed else [*change, *result]
    return printable("\n".join(line.text if isinstance(line, Block) else line for line in lines))


def detail_lines(model: Judged) -> list[Detail]:
    """All but its change."""
    lines: list[Detail] = [message(model) or (REASONS[model.reason] + "." if model.reason else "")]
    if model.rule:
        lines.append(suggested_rule(model))
    if unchecked(model):
        lines.append(f"It passed at {model.stage}: no value was checked.")
    if other_precision(model):
        lines.append(f"Precision: {precision_in_words(model)}.")
    lines += [standing(model), *diagnosis_lines(model), *generated_inputs(model), *bounds(model)]
    lines += [f"Warning: {warning}" for warning in model.warnings]
    return [line for line in lines if line]


def message(model: Judged) -> str:
    """Without the rule at its end, which the reports set apart."""
    rule = suggested_rule(model).text if model.rule else ""
    return model.message.removesuffix(rule).strip()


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
