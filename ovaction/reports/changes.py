"""What every report says about a model that is not what it was, in sentences."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from ovaction.records.changes import (
    Change,
    GraphDifference,
    LostSets,
    ModelDifference,
    OutputDrift,
    PortChange,
    Ratio,
    SideFileChange,
    TensorDrift,
    Timing,
    TimingState,
)
from ovaction.records.runs import Judged
from ovaction.text import counted, first_few, one_line, percent, shape_in_words, size_in_words

# Within these ratios either way, a figure counts as unchanged.
NOTABLE_TIME = 1.1
NOTABLE_MEMORY = 1.25
NOTABLE_COMPILE_TIME = 1.5
NOTABLE_SIZE = 1.01
MAX_SIDE_FILES = 8
MAX_HARMLESS_PORTS = 2
MAX_OUTPUTS = 6
MAX_OPERATORS = 8

UNTIMED: dict[TimingState, str] = {"too-quick": "too quick", "noisy": "noisy", "unfinished": "unfinished"}


def says_something(change: Change | None) -> bool:
    """Whether the change is worth a reader's time."""
    if change is None:
        return False
    if change.concerns or change.accepted or change.interface or change.difference or change.side_files:
        return True
    return bool(change.timing and costs_in_brief(change.timing))


def is_notable(ratio: float | None, either_way: float) -> bool:
    return ratio is not None and not 1 / either_way <= ratio <= either_way


def agreement(share: float) -> str:
    """Rounded down, so that only full agreement reads as 100%."""
    return f"{math.floor(1000 * share + 1e-9) / 10:g}%" if 0 <= share <= 1 else "unknown"


def on_set(name: str) -> str:
    return f" on {name}" if name else ""


def change_lines(model: Judged, said: str) -> list[str]:
    """Only what differs, and what couldn't be compared. `said` is the headline above, which they don't repeat."""
    change = model.change
    if change is None:
        return []
    lines = [f'Compared with "{change.replaces}".'] if change.replaces else []
    lines += [f"Also differs: {'; '.join(change.circumstances)}."] if change.circumstances else []
    lines += _interface_lines(change)
    lines += _side_file_lines(change)
    if change.difference and not change.difference.identical:
        difference = _without_top1(change.difference) if model.quality or model.agreement else change.difference
        lines += _output_lines(difference, change.max_drift, said)
        lines += [f"The parts that differ: {', '.join(change.difference.parts)}."] if change.difference.parts else []
        lines += _file_lines(change.difference)
    if change.timing:
        lines += _timing_lines(change.timing)
    return lines


def _without_top1(difference: ModelDifference) -> ModelDifference:
    """A task says it better, and in its own units."""
    return replace(difference, outputs=tuple(replace(each, top1_agreement=None) for each in difference.outputs))


def _interface_lines(change: Change) -> Iterator[str]:
    """All that can break a caller, and the first few of the rest."""
    harmless = [line for line, port in zip(change.interface, change.ports, strict=False) if not port.breaks]
    unlisted = harmless[MAX_HARMLESS_PORTS:]
    yield from (f"Interface: {line}" for line in change.interface if line not in unlisted)
    if unlisted:
        yield f"The interface has {counted(len(unlisted), 'more difference')} that no caller will notice."


def _side_file_lines(change: Change) -> Iterator[str]:
    gravest_first = sorted(change.side_files, key=lambda one: one.harmless)
    for one in gravest_first[:MAX_SIDE_FILES]:
        yield f"Side file {one.file}: {one.what}"
    if gravest_first[MAX_SIDE_FILES:]:
        yield f"The side files have {counted(len(gravest_first) - MAX_SIDE_FILES, 'more difference')}."


def side_file_in_brief(change: SideFileChange) -> str:
    return f"{one_line(change.file, 60)} ({one_line(change.what, 100)})"


def port_in_brief(change: PortChange) -> str:
    subject = f'{change.side} "{change.port}"'
    match change.kind:
        case "removed":
            return f"{subject} is gone"
        case "added":
            return f"{subject} is new"
        case "renamed":
            return f'{subject} is now called "{change.now}"'
        case "order":
            return f"the {change.side}s come in another order"
        case "type":
            return f"{subject} is now {change.now}, not {change.was}"
        case "shape":
            return f"{subject} now has the shape {change.now}, not {change.was}"
        case "axis" if change.side == "input" and change.was == "dynamic":
            return f"{subject} now has {change.axis} fixed at {change.now}"
        case "axis" if change.side == "input" and change.now == "dynamic":
            return f"{subject} now takes any size for {change.axis}"
        case _:
            return f"{change.axis} of {subject} is now {change.now}, not {change.was}"


def was_compared(model: Judged) -> bool:
    """Whether its outputs were held to those of its other version."""
    return bool(model.change and model.change.difference and model.change.difference.set_count)


def lost_sets(model: Judged) -> LostSets | None:
    return model.change.difference.lost if model.change and model.change.difference else None


def lost_in_brief(lost: LostSets) -> str:
    shapes = [f'"{name}" {shape_in_words(shape)}' for name, shape in lost.shapes.items()]
    example = f", such as {shapes[0]}" if shapes else ""
    return f"the new version fails on inputs that the old one runs{example}"


def unreached_in_brief(names: tuple[str, ...]) -> str:
    listed = first_few([f'"{name}"' for name in names], 2)
    return f"no input could be made to reach what differs in the weight{'s' if names[1:] else ''} {listed}"


def moved_outputs(difference: ModelDifference) -> list[OutputDrift]:
    """The worst first."""
    moved = [output for output in difference.outputs if not output.same]
    return sorted(moved, key=lambda output: (not output.problem, -(output.drift or 0)))


def _output_lines(difference: ModelDifference, max_drift: float | None, said: str) -> Iterator[str]:
    lost = difference.lost
    if lost:
        sets = counted(lost.count, "set")
        yield f"The new version fails on {sets} of inputs that the old one runs. On {lost.first}: {lost.error}"
    elif difference.problem:
        yield difference.problem
    if difference.on_reference:
        yield "OpenVINO runs neither version, so they were compared on the reference."
    moved = moved_outputs(difference)
    for output in moved[:MAX_OUTPUTS]:
        yield _where_it_moves(output) if output_in_brief(output) in said else _output_line(output)
    if len(moved) > MAX_OUTPUTS:
        yield f"{counted(len(moved) - MAX_OUTPUTS, 'other output')} moved too."
    if max_drift is not None and any(output.drift and not output.problem for output in moved):
        yield f"max-drift allows {percent(max_drift)}."
    if difference.unreached_weights:
        yield f"Outputs may differ unseen: {unreached_in_brief(difference.unreached_weights)}."
    elif difference.outputs and not moved and difference.set_count:
        yield f"Outputs: the same within rounding, on {counted(difference.set_count, 'set')} of inputs."
    yield from difference.notes


def output_in_brief(output: OutputDrift) -> str:
    if output.problem or output.drift is None:
        return f'output "{output.output}" {output.problem or "was not compared"}'
    return f'output "{output.output}" drifts by {percent(output.drift)}'


def _where_it_moves(output: OutputDrift) -> str:
    if output.only_aimed:
        return "The usual inputs don't show it."
    return f"It shows most{on_set(output.data_set)}." if output.data_set else ""


def _output_line(output: OutputDrift) -> str:
    line = f"The {output_in_brief(output)}{on_set(output.data_set)}."
    if output.only_aimed:
        line += " The usual inputs don't show it."
    if output.top1_agreement is not None:
        line += f" Its top-1 answer is the same for {agreement(output.top1_agreement)} of the samples."
    return line


def _file_lines(difference: ModelDifference) -> Iterator[str]:
    if difference.graph:
        yield from _graph_lines(difference.graph)
    if difference.sizes:
        old, new = map(size_in_words, difference.sizes)
        if is_notable(difference.sizes[1] / max(difference.sizes[0], 1), NOTABLE_SIZE):
            yield f"Size: was {old}, is now {new}."


def _graph_lines(graph: GraphDifference) -> Iterator[str]:
    if graph.opsets:
        opsets = [f"{domain} {old or 'none'} to {new or 'none'}" for domain, (old, new) in graph.opsets.items()]
        yield f"Opset: {first_few(opsets, MAX_OPERATORS)}."
    if graph.operators:
        counts = [f"{operator} {old:,} to {new:,}" for operator, (old, new) in graph.operators.items()]
        yield f"Operator counts: {first_few(counts, MAX_OPERATORS)}."
    if graph.changed_weight_count:
        names = [f'"{name}"' for name in graph.changed_weights[:3]]
        if graph.changed_weight_count > len(names) > 0:
            names[-1] += f" and {graph.changed_weight_count - len(names):,} more"
        share = f"{graph.changed_weight_count:,} of {graph.weight_count:,}"
        yield f"Weights that differ ({share}): {', '.join(names)}."
    if graph.first_moved is not None:
        first = _first_moved(graph)
        line = f'The first tensor that moves is "{graph.first_moved}"'
        if first:
            line += (
                f", from {first.operator}: number {first.position:,} of {graph.tensors[-1].position:,} in both graphs"
            )
        yield f"{line}."


def _first_moved(graph: GraphDifference) -> TensorDrift | None:
    return next((tensor for tensor in graph.tensors if tensor.name == graph.first_moved), None)


def _times(timing: Timing) -> dict[str, Ratio]:
    of_decoder = {"the first token": timing.first_token, "each following token": timing.time}
    times = of_decoder if timing.first_token else {"inference": timing.time}
    return {subject: ratio for subject, ratio in times.items() if ratio}


def time_in_brief(timing: Timing) -> str:
    """Of what moved most."""
    times = _times(timing)
    if not times:
        return ""
    subject = max(times, key=lambda name: times[name].value if timing.slower else bool(direction(times[name])))
    if not (timing.slower or direction(times[subject])):
        return ""
    return f"{subject} takes {times[subject].value:.2f} times as long"


def memory_in_brief(timing: Timing) -> str:
    if not (timing.larger or is_notable(timing.memory_ratio, NOTABLE_MEMORY)):
        return ""
    return f"it takes {timing.memory_ratio or 0:.2f} times the memory"


def costs_in_brief(timing: Timing) -> list[str]:
    """Empty where time and memory are about as before."""
    return [clause for clause in (time_in_brief(timing), memory_in_brief(timing)) if clause]


def _timing_lines(timing: Timing) -> Iterator[str]:
    if time_in_brief(timing):
        for subject, ratio in _times(timing).items():
            yield f"Time: {subject} takes {ratio.value:.2f} times as long ({ratio.low:.2f} to {ratio.high:.2f})."
    if memory_in_brief(timing):
        yield f"Memory: at its peak {memory_in_brief(timing)}."
    if is_notable(timing.compile_ratio, NOTABLE_COMPILE_TIME):
        yield f"Compiling takes {timing.compile_ratio:.2f} times as long."
    if timing.note:
        yield timing.note


def direction(time: Ratio) -> str:
    if time.high < 1 / NOTABLE_TIME:
        return "faster"
    return "slower" if time.low > NOTABLE_TIME else ""
