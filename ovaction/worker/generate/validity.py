"""Decides whether inputs are valid for a model, by running them on the reference."""

import itertools

import numpy as np
import onnx

from ovaction.worker.compare import is_float
from ovaction.worker.dataflow import varying
from ovaction.worker.datasets import Value
from ovaction.worker.faults import Fault, fault_from
from ovaction.worker.generate.operators import DEFINED_FOR_NAN
from ovaction.worker.generate.recipes import Recipe
from ovaction.worker.generate.reference import ReferenceRuntime
from ovaction.worker.generate.search import RunFailedError
from ovaction.worker.generate.undefined import Condition, conditions
from ovaction.worker.graph import text_of, with_nested


class Validator:
    """One session gives the outputs, and the inner tensors that the conditions watch."""

    def __init__(
        self, model: onnx.ModelProto, types: dict[str, onnx.ValueInfoProto], reference: ReferenceRuntime
    ) -> None:
        graph, self._count = model.graph, len(model.graph.output)
        variable = varying(model)
        reached = {text_of(node.op_type) for node in with_nested(graph.node) if not variable.isdisjoint(node.output)}
        self._undefined_for_nan = sorted(reached - DEFINED_FOR_NAN)

        def can_be_watched(name: str) -> bool:
            kind = types[name].type.tensor_type.elem_type if name in types else 0
            return isinstance(name, str) and reference.carries(kind)

        found = conditions(graph, types, variable)
        self._conditions = [each for each in found if each.of_shapes or all(map(can_be_watched, each.tensors))]
        watchers = _watchers(self._conditions)
        graph.node.extend(watchers)
        graph.output.extend(onnx.ValueInfoProto(name=watcher.output[0]) for watcher in watchers)
        try:
            self._run = reference.open(model)
        finally:
            del graph.node[len(graph.node) - len(watchers) :], graph.output[self._count :]

    def run(self, inputs: list[Value]) -> list[Value]:
        return self._run(inputs)[: self._count]

    def judge(self, inputs: list[Value], recipe: Recipe | None) -> list[Value]:
        """The outputs of valid inputs. The first set, which has no recipe here, is held to less."""
        wants_nan = recipe is not None and recipe.corner in ("NaN", "infinity")
        if wants_nan and self._undefined_for_nan:
            raise Fault("no-inputs", f"ONNX doesn't say what {self._undefined_for_nan[0]} makes of such values")
        try:
            values = self._run(inputs)
        except Exception as error:
            raise RunFailedError.of(fault_from(error, "no-inputs")) from None
        outputs, watched = values[: self._count], iter(values[self._count :])
        for condition in self._conditions:
            tensors = list(itertools.islice(watched, len(condition.tensors)))
            applies = condition.of_shapes or (recipe is not None and not (wants_nan and condition.of_floats))
            if applies and not condition.holds(*tensors):
                raise Fault("no-inputs", condition.otherwise)
        floats = [value for value in outputs if isinstance(value, np.ndarray) and is_float(value)]
        if not wants_nan and any(np.isnan(value).any() for value in floats):
            raise Fault("no-inputs", "the reference gives NaN")
        return outputs


def _watchers(watched: list[Condition]) -> list[onnx.NodeProto]:
    reads = [("Shape" if each.of_shapes else "Identity", tensor) for each in watched for tensor in each.tensors]
    return [onnx.helper.make_node(kind, [name], [f"ovaction watched {n}"]) for n, (kind, name) in enumerate(reads)]
