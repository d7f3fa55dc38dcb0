"""Finds the first node whose output is wrong though its inputs are right, be it inside an If or a Loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import onnx

from ovaction.worker.explain.bodies import bodies_of
from ovaction.worker.explain.cutouts import Cutout, Cutter
from ovaction.worker.explain.subject import Tracer
from ovaction.worker.explain.trials import Failure, Trials

T = TypeVar("T")

_MOST_PRUNED = 32


def first_failing(count: int, fails: Callable[[int], bool]) -> int:
    """A length that fails though the one before it passes. `count` must fail."""
    passing, failing = 0, count
    while failing - passing > 1:
        middle = (passing + failing) // 2
        passing, failing = (passing, middle) if fails(middle) else (middle, failing)
    return failing


def smallest_failing(nearest_first: list[int], fails: Callable[[list[int]], bool]) -> list[int] | None:
    """Widens from the first node until the fault shows, then drops what it doesn't need. None if it never shows."""
    size = 1
    while not fails(kept := nearest_first[:size]):
        if size >= len(nearest_first):
            return None
        size *= 2
    # Again and again, since dropping one node can make another needless.
    before = _MOST_PRUNED + 1
    while len(kept) < before:
        before = len(kept)
        for node in reversed(kept[1:]):
            if fails(fewer := [other for other in kept if other != node]):
                kept = fewer
    return kept


def fewest_failing(items: Sequence[T], fails: Callable[[list[T]], bool]) -> list[T]:
    """Drops all, then halves, quarters and so on, the last ones first, wherever the rest still fails."""
    kept, size = list(items), len(items)
    while size and kept:
        for end in range(len(kept), 0, -size):
            fewer = kept[: max(0, end - size)] + kept[end:]
            if fails(fewer):
                kept = fewer
        size = (min(size, len(kept) + 1) + 1) // 2 if size > 1 else 0
    return kept


@dataclass(frozen=True)
class Suspect:
    """The node at fault is the last one of the failure's cut-out."""

    failure: Failure
    inside: tuple[onnx.NodeProto, ...] = ()  # the nodes in whose subgraphs it lies, the innermost first

    @property
    def node(self) -> onnx.NodeProto:
        node: onnx.NodeProto = self.failure.cutout.model.graph.node[-1]
        return node


class NodeSearch:
    def __init__(self, cutter: Cutter, outputs: list[str], trials: Trials, tracer: Tracer) -> None:
        self._cutter, self._outputs, self._trials, self._tracer = cutter, outputs, trials, tracer
        self.steps = cutter.steps(outputs)

    def suspect(self) -> Suspect | None:
        """None where the failure doesn't show in a copy of the nodes."""
        if not self.steps or not self._prefix_failure(len(self.steps)):
            return None
        # A prefix keeps every fusion but the last, which exposing all tensors at once would undo.
        count = first_failing(len(self.steps), lambda length: bool(self._prefix_failure(length)))
        # Where the node never fails by its own outputs, the fault shows in another tensor once this node reads it.
        failure = self._narrowed(self.steps[count - 1]) or self._prefix_failure(count)
        assert failure
        return self._inside(failure) or Suspect(failure)

    def comparable(self, names: list[str]) -> list[str]:
        if not self._trials.compares_values:
            return names
        return [name for name in names if self._cutter.is_array(name) and self._cutter.trace.bounds.get(name, True)]

    def _prefix_failure(self, count: int) -> Failure | None:
        crossing = self._cutter.crossing(self.steps, count, self._outputs)
        return self._trials.failure_of(self._cutter.cut(self.steps[:count], self.comparable(crossing)))

    def _narrowed(self, suspect: int) -> Failure | None:
        cutter = self._cutter
        outputs = self.comparable([name for name in cutter.nodes[suspect].output if name])

        def variants(chosen: list[int]) -> list[Cutout]:
            static, dynamic = (cutter.cut(chosen, outputs, dynamic) for dynamic in (False, True))
            # OpenVINO takes other paths for dynamic shapes.
            return [static] if static.model.graph.input == dynamic.model.graph.input else [static, dynamic]

        def failure_of(chosen: list[int]) -> Failure | None:
            return next(filter(None, map(self._trials.failure_of, variants(chosen))), None)

        for fed_only in (True, False):
            kept = smallest_failing(cutter.ancestors([suspect], fed_only), lambda chosen: bool(failure_of(chosen)))
            if kept:
                return failure_of(kept)
        return None

    def _inside(self, failure: Failure) -> Suspect | None:
        """The suspect in the last node's subgraphs, if one of them fails without that node around it."""
        for body in bodies_of(failure.cutout, self._tracer, self._trials.runs):
            outputs = [port.name for port in body.model.graph.output]
            cutter = Cutter(body.model, body.types, body.trace)
            inner = NodeSearch(cutter, outputs, self._trials, self._tracer).suspect()
            if inner:
                return replace(inner, inside=(*inner.inside, failure.cutout.model.graph.node[-1]))
        return None
