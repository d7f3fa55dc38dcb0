"""The table of changed models. Its cells hold only figures and our own words."""

from collections.abc import Callable, Sequence

from ovaction.records.changes import Change, Concern
from ovaction.records.runs import Judged
from ovaction.records.terms import Record
from ovaction.reports.changes import UNTIMED, agreement, direction, first_moved, percent, position, says_something
from ovaction.reports.evidence import blamed
from ovaction.text import counted


class Cell(Record, frozen=True):
    text: str
    grave: bool = False  # it makes the model `changed`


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
        cells[column] = Cell(say(change), concern in change.concerns and not change.accepted)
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
    parts = []
    if graph.opsets:
        parts.append("opset")
    if graph.operators:
        parts.append("operators")
    if graph.changed_weight_count:
        parts.append(f"{graph.changed_weight_count:,} of {counted(graph.weight_count, 'weight')}")
    first = first_moved(graph)
    if first:
        parts.append(f"moves from tensor {position(first, graph)}")
    if parts:
        return ", ".join(parts)
    # Attributes and wiring aren't compared, so only an identical model has the same graph for sure.
    return "same" if change.difference and change.difference.identical else "same operators and weights"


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
