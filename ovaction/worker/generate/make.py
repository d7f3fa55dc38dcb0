"""The reference process's job: find valid inputs, run them, and measure the bounds."""

import json

import onnx

from ovaction.protocol.reference import MadeData, MadeSet, MakeData
from ovaction.records.checks import Origin
from ovaction.records.generated import GeneratedInputs
from ovaction.text import one_line
from ovaction.worker.context import Context
from ovaction.worker.dataflow import known_types
from ovaction.worker.datasets import Value
from ovaction.worker.faults import Fault, fault_from
from ovaction.worker.generate.bounds import Measurer
from ovaction.worker.generate.inputs import Generator
from ovaction.worker.generate.reference import REFERENCES
from ovaction.worker.generate.tensors import packed, unpacked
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
        rule = _rule_to_fill_in(skeleton.graph)
        advice = (
            "Ship test data, or put the right shapes and values in this rule:" if rule else "Ship test data with it."
        )
        message = f"The model has no test data, and no valid inputs were found: {said}. {advice}"
        return MadeData(reason="no-inputs", message=message, rule=rule)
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
    sets, refused, generated, left_out = [], {}, None, []

    def made_set(name: str, origin: Origin, since: int, inputs: list[Value], outputs: list[Value]) -> MadeSet:
        bounds = measurer.bounds(inputs, outputs)
        return MadeSet(
            name,
            origin,
            since,
            tuple(packed(value, text_of(port.name)) for value, port in zip(inputs, generator.ports, strict=True)),
            tuple(packed(value, text_of(port.name)) for value, port in zip(outputs, graph.output, strict=True)),
            bounds,
            bounds if since == 1 else {},
        )

    for draw in range(_DRAWS * job.generate):
        inputs, expected = first_valid(generator.candidates(seed, draw), model, reference)
        sets = [made_set(f"generated inputs (seed {seed})", "generated", 1, inputs, expected)]
        shapes = {one_line(text_of(p.name)): value.shape for p, value in zip(generator.ports, inputs, strict=True)}
        generated = GeneratedInputs(seed, shapes, reference.name, (sets[0].name,))
        left_out = [port for port in graph.output if sets[0].bounds.get(text_of(port.name), True) is None]
        tied = [port for port in left_out if port.name not in measurer.random and port.type.HasField("tensor_type")]
        if not tied:
            break
    for given in job.given:
        try:
            inputs = unpacked(given.inputs)
            sets.append(made_set(given.name, given.origin, 2, inputs, reference.open(model)(inputs)))
        except Exception as error:
            refused[given.name] = fault_from(error, "no-reference").message
    why = "; ".join(f'"{text_of(port.name)}" {_why_left_out(port, measurer.random)}' for port in left_out[:10])
    nothing_left = len(left_out) == len(graph.output)
    if nothing_left and not tied and measurer.random.isdisjoint(port.name for port in left_out):
        raise Fault("no-reference", "its outputs are not tensors")
    return MadeData(
        generated,
        tuple(sets),
        refused,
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


def _rule_to_fill_in(graph: onnx.GraphProto) -> tuple[str, ...]:
    ports = fed_inputs(graph)
    if not all(port.type.tensor_type.elem_type for port in ports):
        return ()
    lines = []
    for port in ports[:20]:
        shape = [size if isinstance(size, int) else 1 for size in declared_shape(port) or ()]
        name = json.dumps(one_line(text_of(port.name), 200), ensure_ascii=False)
        lines.append(f"inputs.{name} = {{ shape = {shape}, range = [0, 1] }}")
    return tuple(lines)
