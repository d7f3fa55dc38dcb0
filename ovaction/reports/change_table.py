"""The table of changed models. A row is meant to be taken in at a glance."""

from collections.abc import Callable, Iterator, Sequence

from ovaction.records.changes import Change, Concern, GraphDifference
from ovaction.records.runs import Judged
from ovaction.records.terms import Record
from ovaction.reports.changes import UNTIMED, agreement, direction, first_moved, percent, says_something
from ovaction.reports.coverage import STANDARD_DOMAIN
from ovaction.reports.evidence import blamed
from ovaction.text import counted, shorten

MAX_NAMED = 3  # operators
MAX_NAME = 40  # characters


class Cell(Record, frozen=True):
    text: str
    grave: bool = False  # it makes the model `changed`
    has_names: bool = False  # else it holds only figures and our own words


class ChangeTable(Record, frozen=True):
    columns: tuple[str, ...]  # after the model's name; only those that some row fills
    rows: tuple[tuple[Cell, ...], ...]


def changed_models(models: Sequence[Judged]) -> list[Judged]:
    """Those that close the gate come first, then the accepted ones; among each, the largest drift."""

    def rank(model: Judged) -> tuple[bool, bool, float]:
        assert model.change
        return not blamed(model), not model.change.accepted, -(model.change.drift or 0)

    return sorted((model for model in models if says_something(model.change)), key=rank)


def change_table(models: Sequence[Judged]) -> ChangeTable:
    rows = [_cells(model, model.change) for model in models if model.change]
    columns = tuple(column for column in ("Verdict", *_COLUMNS) if any(row[column].text for row in rows))
    return ChangeTable(columns, tuple(tuple(row[column] for column in columns) for row in rows))


def _cells(model: Judged, change: Change) -> dict[str, Cell]:
    verdict = model.verdict if model.verdict != "ok" else "accepted" if change.accepted else "passes"
    cells = {"Verdict": Cell(verdict, blamed(model))}
    for column, (say, concern) in _COLUMNS.items():
        cells[column] = Cell(say(change), concern in change.concerns and not change.accepted, has_names=say is _graph)
    return cells


def _interface(change: Change) -> str:
    if "interface" in change.concerns:
        return "breaks"
    if change.interface:
        return "compatible"
    return "same" if change.difference else ""


def _drift(change: Change) -> str:
    difference = change.difference
    if difference is None:
        return "not compared" if "outputs" in change.concerns else ""
    if difference.identical:
        return "none"
    if change.drift is None:
        return "not comparable"
    figure = "none" if all(output.same or output.problem for output in difference.outputs) else percent(change.drift)
    partly = difference.problem or any(output.problem for output in difference.outputs)
    return f"{figure}, partly not comparable" if partly else figure


def _top1(change: Change) -> str:
    outputs = change.difference.outputs if change.difference else ()
    shares = [output.top1_agreement for output in outputs if output.top1_agreement is not None]
    return agreement(min(shares)) if shares else ""


def _graph(change: Change) -> str:
    graph = change.difference.graph if change.difference else None
    if graph is None:
        return ""
    parts = [*_opsets(graph), *_operators(graph), *_weights(graph)]
    first = first_moved(graph)
    if first:
        parts.append(f"moves from {first.operator}, tensor {first.position:,} of {graph.tensors[-1].position:,}")
    if parts:
        return "; ".join(parts)
    # Attributes and wiring aren't compared, so only an identical model has the same graph for sure.
    return "same" if change.difference and change.difference.identical else "same operators and weights"


def _opsets(graph: GraphDifference) -> Iterator[str]:
    old, new = graph.opsets.get(STANDARD_DOMAIN, (0, 0))
    if old and new:
        yield f"opset {old} to {new}"
    elif graph.opsets:
        yield "opsets"


def _operators(graph: GraphDifference) -> Iterator[str]:
    if len(graph.operators) > MAX_NAMED:
        yield f"counts of {len(graph.operators):,} operators"
    elif graph.operators:
        counts = graph.operators.items()
        yield ", ".join(f"{abs(new - old):,} {'more' if new > old else 'fewer'} {name}" for name, (old, new) in counts)


def _weights(graph: GraphDifference) -> Iterator[str]:
    if graph.changed_weight_count == len(graph.changed_weights) == 1:
        yield f"the weight {shorten(graph.changed_weights[0], MAX_NAME)}"
    elif graph.changed_weight_count:
        yield f"{graph.changed_weight_count:,} of {counted(graph.weight_count, 'weight')}"


def _time(change: Change) -> str:
    timing = change.timing
    if timing is None:
        return ""
    untimed = UNTIMED.get(timing.state, "")
    if timing.time is None:
        return untimed
    figure = f"{_times(timing.time.value)} ({timing.time.low:.2f} to {timing.time.high:.2f})"
    return " ".join(filter(None, [figure, untimed or direction(timing.time)]))


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}\N{MULTIPLICATION SIGN}"


_COLUMNS: dict[str, tuple[Callable[[Change], str], Concern | None]] = {
    "Interface": (_interface, "interface"),
    "Drift": (_drift, "outputs"),
    "Top-1": (_top1, None),
    "Graph": (_graph, None),
    "Size": (lambda change: _times(change.size_ratio), None),
    "Time": (_time, "time"),
    "Memory": (lambda change: _times(change.memory_ratio), "memory"),
}
