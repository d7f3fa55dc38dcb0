"""What every report says about one model, and which models share a fault."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from ovaction.records.checks import Bound
from ovaction.records.runs import Judged
from ovaction.records.terms import Reason, Record, Stage
from ovaction.text import printable, shape_in_words

MAX_BOUNDS = 8
FEW_MODELS = 20
FEW_GROUPS = 5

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


class Group(Record, frozen=True):
    """Models that stop at one stage, for one reason and cause."""

    stage: Stage
    reason: Reason | None
    cause: str
    models: tuple[Judged, ...]

    @property
    def title(self) -> str:
        return REASONS[self.reason] if self.reason else "Stops early"

    @property
    def code(self) -> str:
        return reason_code(self.models[0])


def grouped(models: Iterable[Judged]) -> list[Group]:
    """The largest group comes first."""
    members: defaultdict[tuple[Stage, Reason | None, str], list[Judged]] = defaultdict(list)
    for model in models:
        members[model.stage, model.reason, model.cause].append(model)
    return sorted((Group(*key, tuple(found)) for key, found in members.items()), key=lambda group: -len(group.models))


def examples_each(groups: Sequence[Group]) -> int:
    """How many models of each cause a summary shows in full: all of a few, and fewer the more there are."""
    if sum(len(group.models) for group in groups) <= FEW_MODELS:
        return FEW_MODELS
    return 3 if len(groups) <= FEW_GROUPS else 1


def first_few(names: Sequence[str], most: int, quote: Callable[[str], str] = str) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quote, names[:most])) + more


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
    if unchecked(model) and "no value" not in model.message.lower():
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
    if not (inputs := model.generated):
        return ""
    shapes = ", ".join(f'"{name}" {shape_in_words(shape)}' for name, shape in inputs.shapes.items()) or "none"
    reference = f" Reference: {inputs.reference}." if inputs.reference else ""
    return f"Inputs generated with seed {inputs.seed}: {shapes}.{reference}"


def bounds(model: Judged) -> list[str]:
    """One line for each bound: those that were missed, or else all, unless the message states it."""
    outputs: dict[Bound, dict[str, None]] = {}
    for check in [check for check in model.checks if not check.passed] or model.checks:
        if check.bound and not check.problem and bound_in_words(check.bound) not in model.message:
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
