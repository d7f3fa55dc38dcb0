"""What every report says about a model that is not what it was, in sentences."""

import math
from collections.abc import Iterator

from ovaction.records.changes import (
    Change,
    GraphDifference,
    ModelDifference,
    OutputDrift,
    Ratio,
    TensorDrift,
    Timing,
    TimingState,
)
from ovaction.records.runs import Judged
from ovaction.text import counted, first_few, size_in_words

# Within these ratios either way, a model that is the same in all else is not worth a reader's time.
NOTABLE_TIME = 1.1
NOTABLE_MEMORY = 1.25
MAX_OUTPUTS = 6
MAX_OPERATORS = 8

UNTIMED: dict[TimingState, str] = {"too-quick": "too quick", "noisy": "noisy", "unfinished": "unfinished"}


def says_something(change: Change | None) -> bool:
    """Whether the model gets a row among the changed ones."""
    if change is None:
        return False
    if change.concerns or change.accepted or change.interface or change.difference:
        return True
    memory = change.memory_ratio or 1.0
    memory_moved = not 1 / NOTABLE_MEMORY <= memory <= NOTABLE_MEMORY
    return memory_moved or bool(change.timing and change.timing.time and direction(change.timing.time))


def percent(share: float) -> str:
    if 0 < share < 1e-4:
        return "under 0.01%"
    if not share < 1e4:
        return "over 1,000,000%"
    return f"{float(f'{100 * share:.2g}'):,.10g}%"


def agreement(share: float) -> str:
    """Rounded down, so that only full agreement reads as 100%."""
    return f"{math.floor(1000 * share + 1e-9) / 10:g}%" if 0 <= share <= 1 else "unknown"


def concerns(change: Change) -> list[str]:
    """Why a model is `changed`, in a few words of our own for each reason."""
    words = {
        "interface": "interface breaks",
        "outputs": f"drift of {percent(change.drift)}" if change.drift else "outputs not comparable",
        "time": f"{change.time_ratio or 0:.2f} times the time",
        "memory": f"{change.memory_ratio or 0:.2f} times the memory",
    }
    return [words[concern] for concern in change.concerns]


def concerns_in_words(model: Judged) -> str:
    return ", ".join(concerns(model.change)) if model.change else ""


def change_lines(model: Judged) -> list[str]:
    change = model.change
    if change is None:
        return []
    lines = [f"Interface: {difference}" for difference in change.interface]
    if change.difference:
        lines += _output_lines(change.difference, change.max_drift)
        lines += _file_lines(change.difference)
    if change.timing:
        lines += _timing_lines(change.timing)
    return lines


def _output_lines(difference: ModelDifference, max_drift: float | None) -> Iterator[str]:
    if difference.identical:
        yield "The graph and the weights are the same; only the file differs."
        return
    if difference.problem:
        yield difference.problem
    moved = [output for output in difference.outputs if not output.same]
    moved.sort(key=lambda output: (not output.problem, -(output.drift or 0)))
    yield from map(_output_line, moved[:MAX_OUTPUTS])
    if len(moved) > MAX_OUTPUTS:
        yield f"{counted(len(moved) - MAX_OUTPUTS, 'other output')} moved too."
    if moved and max_drift is not None:
        yield f"max-drift allows {percent(max_drift)}."
    same = [f'"{output.output}"' for output in difference.outputs if output.same]
    if same:
        sets = f", on {counted(difference.set_count, 'set')} of inputs" if difference.set_count else ""
        yield f"The same within rounding{sets}: {first_few(same, 3)}."
    yield from difference.notes


def _output_line(output: OutputDrift) -> str:
    if output.problem or output.drift is None:
        return f'The output "{output.output}" {output.problem or "was not compared"}.'
    where = f' on the set "{output.data_set}"' if output.data_set else ""
    line = f'The output "{output.output}" drifts by {percent(output.drift)}{where}.'
    if output.top1_agreement is not None:
        line += f" Its top-1 answer is the same for {agreement(output.top1_agreement)} of the samples."
    return line


def _file_lines(difference: ModelDifference) -> Iterator[str]:
    if difference.graph and not difference.identical:
        yield from _graph_lines(difference.graph)
    if difference.sizes:
        old, new = map(size_in_words, difference.sizes)
        if old != new:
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
        first = first_moved(graph)
        line = f'The first tensor that moves is "{graph.first_moved}"'
        if first:
            line += (
                f", from {first.operator}: number {first.position:,} of {graph.tensors[-1].position:,} in both graphs"
            )
        yield f"{line}."


def first_moved(graph: GraphDifference) -> TensorDrift | None:
    return next((tensor for tensor in graph.tensors if tensor.name == graph.first_moved), None)


def _timing_lines(timing: Timing) -> Iterator[str]:
    figures = []
    if timing.time:
        remarks = [f"{timing.time.low:.2f} to {timing.time.high:.2f}", direction(timing.time)]
        figures.append(f"time {timing.time.value:.2f} ({', '.join(filter(None, remarks))})")
    if timing.memory_ratio is not None:
        figures.append(f"peak memory {timing.memory_ratio:.2f}")
    if timing.compile_ratio is not None:
        figures.append(f"compile time {timing.compile_ratio:.2f}")
    if figures:
        yield f"As a ratio to before: {', '.join(figures)}."
    if timing.note:
        yield timing.note
    if timing.state == "off" and not figures:
        return
    unjudged = []
    if timing.state != "measured" and not timing.note:
        unjudged.append(f"time ({UNTIMED.get(timing.state, 'turned off')})")
    if timing.memory_ratio is None and timing.state != "unfinished":
        unjudged.append("memory (too little to weigh, or turned off)")
    if unjudged:
        yield f"Not judged: {', '.join(unjudged)}."


def direction(time: Ratio) -> str:
    if time.high < 1 / NOTABLE_TIME:
        return "faster"
    return "slower" if time.low > NOTABLE_TIME else ""
