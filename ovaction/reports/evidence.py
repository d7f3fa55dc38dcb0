"""What every report says about one model."""

from functools import lru_cache

from ovaction.records.checks import Bound
from ovaction.records.runs import Judged
from ovaction.records.terms import Reason
from ovaction.text import first_few, printable, shape_in_words

MAX_BOUNDS = 8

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


def details(model: Judged) -> str:
    """All that is known of a result, as lines of plain text. For a log, pass it through `log_safe`."""
    return printable("\n".join(detail_lines(model)))


def detail_lines(model: Judged) -> list[str]:
    lines = [model.message.strip() or (REASONS[model.reason] + "." if model.reason else "")]
    if unchecked(model):
        lines.append(f"It passed at {model.stage}: no value was checked.")
    lines += [standing(model), *diagnosis_lines(model), generated_inputs(model), *bounds(model)]
    lines += [f"Warning: {warning}" for warning in model.warnings]
    return [line for line in lines if line]


def standing(model: Judged) -> str:
    """Why the model has its verdict."""
    parts = [model.note]
    if model.xfail is not None:
        parts.append(f"Xfail: {model.xfail}" if model.xfail else "It has an xfail.")
    if model.flaky and not model.message:
        parts.append("It failed once, then passed twice in a fresh process.")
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


def generated_inputs(model: Judged) -> str:
    inputs = model.generated
    if not inputs:
        return ""
    shapes = ", ".join(f'"{name}" {shape_in_words(shape)}' for name, shape in inputs.shapes.items()) or "none"
    reference = f" Reference: {inputs.reference}." if inputs.reference else ""
    return f"Inputs generated with seed {inputs.seed}: {shapes}.{reference}"


def bounds(model: Judged) -> list[str]:
    """One line for each bound: those that were missed, or else all. A mismatch's message has the first."""
    missed = [check for check in model.checks if not check.passed]
    stated = missed[0].bound if missed and model.reason == "mismatch" else None
    outputs: dict[Bound, dict[str, None]] = {}
    for check in missed or model.checks:
        if check.bound and check.bound != stated and not check.problem:
            outputs.setdefault(check.bound, {})[f'"{check.output}"'] = None
    lines = [
        f"Bound for {first_few(list(names), 3)}: {bound_in_words(bound)}"
        for bound, names in list(outputs.items())[:MAX_BOUNDS]
    ]
    if len(outputs) > MAX_BOUNDS:
        lines.append(f"The other {len(outputs) - MAX_BOUNDS:,} bounds are in results.json.")
    return lines


@lru_cache(maxsize=256)
def bound_in_words(bound: Bound) -> str:
    limits = f"rtol={bound.rtol:g}, atol={bound.atol:g}"
    if bound.relative_rms is not None:
        limits += f", relative RMS error up to {bound.relative_rms:.3g}"
    if bound.outliers:
        limits += f", {bound.outliers:,} may miss it"
    return f"{limits} ({bound.source})"
