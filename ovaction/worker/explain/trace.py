"""The reference's value of every tensor, and how far another runtime may stray from it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import onnx

from ovaction.records.checks import Bound
from ovaction.worker.datasets import Value
from ovaction.worker.faults import native_text
from ovaction.worker.generate.bounds import Measurer
from ovaction.worker.generate.reference import REFERENCES
from ovaction.worker.graph import fed_inputs

# The evaluator is Python. Above this size it is asked only if the user chose it.
_SMALL_MODEL = 8 * 2**20

Types = dict[str, onnx.ValueInfoProto]


@dataclass
class ReferenceTrace:
    name: str = ""  # of the reference
    values: dict[str, Value] = field(default_factory=dict)
    bounds: dict[str, Bound | None] = field(default_factory=dict)
    agrees: bool = True  # with the expected outputs
    problem: str = "there are no inputs to run it on"  # why there are no values


class Tracer:
    """Traces a model and its parts, whose external data lies beside `path`."""

    def __init__(self, path: str, size: int, chosen: str, precision: str) -> None:
        self._path, self._precision = path, precision
        others = ["onnxruntime", "onnx"] if size < _SMALL_MODEL else ["onnxruntime"]
        self._references = [] if chosen == "none" else list(dict.fromkeys([chosen, *others]))

    def trace(
        self,
        model: onnx.ModelProto,
        types: Types,
        given: dict[str, Value],
        agrees: Callable[[list[Value]], bool] = lambda outputs: True,
    ) -> ReferenceTrace:
        """By the chosen reference; or by the other one, if only that runs the model or agrees with the data."""
        names = [port.name for port in fed_inputs(model.graph)]
        if not self._references:
            return ReferenceTrace(problem="the reference is turned off")
        if not given.keys() >= set(names):
            return ReferenceTrace()
        inputs, exposed = [given[name] for name in names], _with_every_tensor(model)
        runs, problems = {}, []
        for name in self._references:
            try:
                outputs = self._run(name, exposed, types, inputs)
                runs[name] = outputs, agrees(outputs[: len(model.graph.output)])
            except Exception as error:
                problems.append(f"{name} can't run it ({native_text(error)[:200]})")
                continue
            if runs[name][1]:
                break
        if not runs:
            return ReferenceTrace(problem=problems[0])
        best = max(runs, key=lambda name: runs[name][1])
        # Parts of the model must be held against the reference that the whole was.
        self._references = [best]
        (outputs, agreed), reference = runs[best], REFERENCES[best](self._path)
        names += [port.name for port in exposed.graph.output]
        bounds = Measurer(exposed, types, reference, self._precision).bounds(inputs, outputs)
        return ReferenceTrace(reference.name, dict(zip(names, inputs + outputs, strict=True)), bounds, agreed)

    def _run(self, name: str, model: onnx.ModelProto, types: Types, inputs: list[Value]) -> list[Value]:
        reference = REFERENCES[name](self._path)
        if not all(reference.carries(value.type.tensor_type.elem_type) for value in types.values()):
            raise TypeError("it lacks one of the model's types")
        return reference.open(model)(inputs)


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def _with_every_tensor(model: onnx.ModelProto) -> onnx.ModelProto:
    exposed, declared = copy_of(model), {port.name for port in model.graph.output}
    inner = [name for node in model.graph.node if node.op_type != "Constant" for name in node.output]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner if name and name not in declared)
    return exposed
