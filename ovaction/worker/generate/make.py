"""The reference process's job: find valid inputs, run them, and measure the bounds."""

import json

import numpy as np
import onnx
from onnx import numpy_helper

from ovaction.config.tuning import UNFILLED_MATCH
from ovaction.protocol.reference import MadeData, MakeData
from ovaction.records.generated import GeneratedInputs
from ovaction.text import one_line
from ovaction.worker.context import Context
from ovaction.worker.dataflow import known_types
from ovaction.worker.datasets import Value
from ovaction.worker.faults import Fault, fault_from
from ovaction.worker.generate.bounds import Measurer
from ovaction.worker.generate.inputs import Generator
from ovaction.worker.generate.reference import REFERENCES
from ovaction.worker.generate.validity import first_valid
from ovaction.worker.graph import declared_shape, fed_inputs, text_of
from ovaction.worker.skeleton import read_skeleton

_DRAWS = 3  # inputs that land on a near tie are drawn again


def make_data(job: MakeData, context: Context) -> MadeData:
    skeleton = read_skeleton(job.path, onnx.ModelProto)
    try:
        return _make(job, skeleton)
    except Exception as error:
        fault = fault_from(error, "no-reference")
    said = one_line(fault.message.replace(job.path.rpartition("/")[0] + "/", ""), 500).rstrip(".")
    if fault.reason == "bad-test-data":
        return MadeData(reason="bad-test-data", message=fault.message)
    if fault.reason == "no-inputs":
        message = f"The model has no test data, and no valid inputs were found: {said}. {_advice(skeleton.graph)}"
        return MadeData(reason="no-inputs", message=message)
    context.spent = fault.reason == "out-of-memory"
    message = f"The model has no test data, and the reference {job.settings.reference} can't run it: {said}."
    return MadeData(reason="no-reference", message=message, repeatable=not context.spent)


def _make(job: MakeData, skeleton: onnx.ModelProto) -> MadeData:
    graph, types, seed = skeleton.graph, known_types(skeleton), job.settings.seed
    generator = Generator(graph, types, job.settings.inputs)
    reference = REFERENCES[job.settings.reference](job.path)
    for port in (*generator.ports, *graph.output):
        if not reference.carries(kind := port.type.tensor_type.elem_type):
            raise Fault(
                "no-reference", f"it has no {onnx.TensorProto.DataType.Name(kind).lower()}; try --reference onnx"
            )
    model = onnx.load(job.path, format="protobuf", load_external_data=False)
    measurer = Measurer(model, types, reference, job.precision)
    for draw in range(_DRAWS):
        inputs, expected = first_valid(generator.candidates(seed, draw), model, reference)
        bounds = measurer.bounds(inputs, expected)
        left_out = [port for port in graph.output if bounds.get(text_of(port.name), True) is None]
        tied = [port for port in left_out if port.name not in measurer.random and port.type.HasField("tensor_type")]
        if not tied:
            break
    shapes = {one_line(text_of(port.name)): value.shape for port, value in zip(generator.ports, inputs, strict=True)}
    why = "; ".join(f'"{text_of(port.name)}" {_why_left_out(port, measurer.random)}' for port in left_out[:10])
    nothing_left = len(left_out) == len(graph.output)
    if nothing_left and not tied and measurer.random.isdisjoint(port.name for port in left_out):
        raise Fault("no-reference", "its outputs are not tensors")
    return MadeData(
        GeneratedInputs(seed, shapes, reference.name),
        tuple(_stored(value, port) for value, port in zip(inputs, generator.ports, strict=True)),
        tuple(_stored(value, port) for value, port in zip(expected, graph.output, strict=True)),
        bounds,
        reason="nondeterministic" if nothing_left else None,
        message=one_line(f"No output can be compared by value: {why}.") if nothing_left else "",
        warnings=(one_line(f"Not compared by value: {why}."),) if left_out and not nothing_left else (),
    )


def _why_left_out(port: onnx.ValueInfoProto, random: set[str]) -> str:
    if port.name in random:
        return "depends on a random operator"
    return (
        "changes in the reference itself with the least rounding"
        if port.type.HasField("tensor_type")
        else "is no tensor"
    )


def _stored(value: Value, port: onnx.ValueInfoProto) -> bytes:
    if not isinstance(value, np.ndarray):
        return b""
    return numpy_helper.from_array(value, text_of(port.name)).SerializeToString()


def _advice(graph: onnx.GraphProto) -> str:
    ports = fed_inputs(graph)
    if not ports or not all(port.type.tensor_type.elem_type for port in ports):
        return "Ship test data with it."
    lines = ["Ship test data, or put the right shapes and values in this rule:", "[[model]]", UNFILLED_MATCH]
    for port in ports[:20]:
        shape = [size if isinstance(size, int) else 1 for size in declared_shape(port) or ()]
        name = json.dumps(one_line(text_of(port.name), 200), ensure_ascii=False)
        lines.append(f"inputs.{name} = {{ shape = {shape}, range = [0, 1] }}")
    return "\n".join(lines)
