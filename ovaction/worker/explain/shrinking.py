"""Makes a reproducer small: drops what it doesn't need inside an If, a Loop or a Scan, and its large weights."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import onnx

from ovaction.worker.dataflow import known_types
from ovaction.worker.explain.bodies import CONTROL_FLOW, bodies_of
from ovaction.worker.explain.cutouts import Cutout, prune
from ovaction.worker.explain.search import fewest_failing
from ovaction.worker.explain.subgraph_edits import InnerNodes, keep_outputs
from ovaction.worker.explain.trace import ReferenceTrace, Tracer, copy_of
from ovaction.worker.explain.trials import Failure, Trials
from ovaction.worker.explain.weights import large_weights, repeat_slices

T = TypeVar("T")

# For each kind of change.
_MOST_TRIALS = 150


class Shrinker:
    """Each change is kept only if the failure still shows, against values that the reference gives anew."""

    def __init__(self, failure: Failure, trials: Trials, tracer: Tracer, source: str) -> None:
        self._failure, self._trials, self._tracer, self._source = failure, trials, tracer, source
        self._inputs = dict(failure.cutout.trace.values)

    def smallest(self) -> Failure:
        first = self._failure
        node = first.cutout.model.graph.node[-1]
        if node.op_type == "If":
            self._keep_fewest(range(len(node.output)), keep_outputs)
        if node.op_type in CONTROL_FLOW:
            cutout = Cutout(self._failure.cutout.model, ReferenceTrace(values=self._inputs))
            inner = InnerNodes(cutout.model, list(bodies_of(cutout, self._tracer, runs=False)))
            self._inputs |= inner.values
            self._keep_fewest(inner.replaceable, inner.keep)
        weights = large_weights(self._failure.cutout.model)
        self._keep_fewest(weights, lambda model, kept: repeat_slices(model, set(weights) - set(kept), self._source))
        if self._failure is first or self._trials.runs:
            return self._failure
        return Failure(self._traced(self._failure.cutout.model), self._failure.result)

    def _keep_fewest(self, items: Sequence[T], keep: Callable[[onnx.ModelProto, list[T]], None]) -> None:
        """`keep` changes a model so that, of the items, only the given ones are left."""
        whole, last_trial = self._failure.cutout.model, self._trials.count + _MOST_TRIALS

        def fails(kept: list[T]) -> bool:
            if self._trials.count >= last_trial:
                return False
            model = copy_of(whole)
            try:
                keep(model, kept)
            except (IndexError, TypeError, ValueError):
                return False  # a malformed node or weight, which may be the very fault
            prune(model)
            if model == self._failure.cutout.model:
                return True
            # A copy, since a message keeps the memory of all that was removed from it.
            model = copy_of(model)
            cutout = self._traced(model) if self._trials.runs else Cutout(model, ReferenceTrace())
            failure = self._trials.failure_of(cutout)
            self._failure = failure or self._failure
            return failure is not None

        fewest_failing(items, fails)

    def _traced(self, model: onnx.ModelProto) -> Cutout:
        return Cutout(model, self._tracer.trace(model, known_types(model), self._inputs))
