"""The reference's value of every tensor, and how far another runtime may stray from it."""

from dataclasses import dataclass, field

import onnx

from ovaction.records.checks import Bound
from ovaction.worker.comparison import Comparison
from ovaction.worker.datasets import Sample, Value
from ovaction.worker.faults import native_text
from ovaction.worker.generate.bounds import Measurer
from ovaction.worker.generate.reference import REFERENCES, Reference
from ovaction.worker.graph import fed_inputs

# The evaluator is Python. Above this size it is asked only if the user chose it.
_SMALL_MODEL = 8 * 2**20


@dataclass
class ReferenceTrace:
    name: str = ""
    values: dict[str, Value] = field(default_factory=dict)
    bounds: dict[str, Bound | None] = field(default_factory=dict)
    agrees: bool = True  # with the expected outputs
    problem: str = "the reference is turned off"  # why there are no values


def trace_reference(
    path: str,
    size: int,
    types: dict[str, onnx.ValueInfoProto],
    sample: Sample,
    comparison: Comparison,
    precision: str,
) -> ReferenceTrace:
    """The chosen reference; or the other one, if only that runs the model or agrees with the data."""
    chosen, trace = comparison.settings.reference, ReferenceTrace()
    if chosen == "none":
        return trace
    model = onnx.load(path, format="protobuf", load_external_data=False)
    count, declared = len(model.graph.output), {port.name for port in model.graph.output}
    inner = [name for node in model.graph.node if node.op_type != "Constant" for name in node.output]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner if name and name not in declared)
    problems = []
    used: tuple[Reference, list[Value]] | None = None
    for name in dict.fromkeys([chosen, "onnxruntime", *(["onnx"] if size < _SMALL_MODEL else [])]):
        try:
            reference = REFERENCES[name](path)
            if not all(reference.carries(value.type.tensor_type.elem_type) for value in types.values()):
                raise TypeError("it lacks one of the model's types")
            values = reference.open(model)(sample.inputs)
            agrees = all(check.passed for check in comparison.checks(values[:count], sample))
        except Exception as error:
            problems.append(f"{name} can't run it ({native_text(error)[:200]})")
            continue
        if agrees or not used:
            used, trace.agrees = (reference, values), agrees
        if agrees:
            break
    if not used:
        return ReferenceTrace(problem=problems[0])
    reference, values = used
    ports = (*fed_inputs(model.graph), *model.graph.output)
    named = {port.name: value for port, value in zip(ports, sample.inputs + values, strict=True)}
    bounds = Measurer(model, types, reference, precision).bounds(sample.inputs, values)
    return ReferenceTrace(reference.name, named, bounds, trace.agrees)
