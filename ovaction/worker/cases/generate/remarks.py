"""What the user is told about generated inputs and measured bounds."""

import json
from collections.abc import Sequence

import onnx

from ovaction.protocol import Bounds, MadeData, NoData
from ovaction.text import one_line
from ovaction.worker.model.graph import declared_shape, fed_inputs, text_of

GIVES_NAN = "the reference gives NaN"
_WIDE = 0.1  # of an output's norm
_MOST_NAMED = 10


def no_data(reason: NoData, why: str, advice: str = "") -> MadeData:
    message = f"The model has no test data, and {why}. {advice}".strip()
    return MadeData(reason=reason, why=why, message=message)


def rule_to_fill_in(graph: onnx.GraphProto) -> tuple[str, ...]:
    ports = fed_inputs(graph)
    if not all(port.type.tensor_type.elem_type for port in ports):
        return ()
    lines = []
    for port in ports[:20]:
        shape = [size if isinstance(size, int) else 1 for size in declared_shape(port) or ()]
        name = json.dumps(one_line(text_of(port.name), 200), ensure_ascii=False)
        lines.append(f"inputs.{name} = {{ shape = {shape}, range = [0, 1] }}")
    return tuple(lines)


def why_left_out(ports: Sequence[onnx.ValueInfoProto], random: set[str]) -> str:
    def why(port: onnx.ValueInfoProto) -> str:
        if port.name in random:
            return "depends on a random operator"
        if port.type.HasField("tensor_type"):
            return "changes in the reference itself with the least rounding"
        return "is no tensor"

    return one_line("; ".join(f'"{text_of(port.name)}" {why(port)}' for port in ports[:_MOST_NAMED]))


def batch_warning(refusal: str) -> str:
    return (
        f"The model declares a dynamic batch, but runs only with a batch of 1: {one_line(refusal, 300).rstrip('.')}. "
        "Export it with a batch that is really dynamic, or with a fixed one."
    )


def wide_bound_warnings(bounds_of_sets: Sequence[Bounds]) -> list[str]:
    """For the outputs that even their sharpest set holds loosely."""
    limits: dict[str, float] = {}
    for bounds in bounds_of_sets:
        for name, bound in bounds.items():
            if bound and bound.relative_rms is not None:
                limits[name] = min(bound.relative_rms, limits.get(name, bound.relative_rms))
    wide = sorted((name for name, limit in limits.items() if limit > _WIDE), key=lambda name: -limits[name])
    if not wide:
        return []
    more = f", and {len(wide) - 1} more" if wide[1:] else ""
    subject = f'Wide bound for the output "{one_line(wide[0], 200)}"{more}'
    return [
        f"{subject}: an error of {limits[wide[0]]:.0%} of its norm would pass, because rounding alone moves the "
        "reference a long way. Smaller damage goes unseen; real inputs in `samples` may give a sharper test."
    ]
