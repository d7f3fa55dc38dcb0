"""An IR's ports beside another model's, without what conversion does to them."""

from collections.abc import Sequence

import onnx
from msgspec.structs import replace

from ovaction.ports import counterparts
from ovaction.records.results import Interface, Port
from ovaction.text import printable
from ovaction.worker.formats.graph import fed_inputs, interface_of, reads, text_of
from ovaction.worker.formats.ir_graph import facts_of

# Conversion may leave these out, and then their input and their output are one tensor with either name.
_LEFT_OUT = {"Dropout", "Identity", "Cast"}


def named_like(ir: onnx.GraphProto, other: onnx.GraphProto) -> Interface:
    """The IR's ports, each under the other model's name for it where that is only another name of the same tensor."""
    own, theirs, tensors = interface_of(ir), interface_of(other), _tensors_by_name(other)
    inputs = _renamed(own.inputs, ir.input, theirs.inputs, tensors)
    return Interface(inputs, _renamed(own.outputs, ir.output, theirs.outputs, tensors))


def _tensors_by_name(graph: onnx.GraphProto) -> dict[str, str]:
    """For each further name of a tensor, its first one."""
    first: dict[str, str] = {}
    for node in graph.node:
        if node.op_type in _LEFT_OUT and node.input and node.output:
            source = printable(text_of(node.input[0]))
            first[printable(text_of(node.output[0]))] = first.get(source, source)
    return first


def _renamed(
    ports: Sequence[Port], declared: Sequence[onnx.ValueInfoProto], others: Sequence[Port], first: dict[str, str]
) -> tuple[Port, ...]:
    renamed = list(ports)
    free = {at: other.name for at, other in enumerate(others) if other.name not in {port.name for port in ports}}
    for index, port in enumerate(ports):
        if any(other.name == port.name for other in others):
            continue
        tensors = {first.get(name, name) for name in map(printable, facts_of(declared[index], "name"))}
        # A port with no name is known by its place.
        fitting = [at for at, name in free.items() if first.get(name, name) in tensors or (at == index and not tensors)]
        if fitting:
            renamed[index] = replace(port, name=free.pop(fitting[0]))
    return tuple(renamed)


def as_converted(model: onnx.GraphProto, ir: Interface) -> Interface:
    """An ONNX model's ports as this IR would have them, if it were only a conversion.

    That may drop an input that nothing reads. It infers the outputs' shapes, where exporters only declare them.
    """
    declared, kept = interface_of(model), {port.name for port in ir.inputs}
    used = {name for node in model.node for name in reads(node)} | {port.name for port in model.output}
    pairs = zip(declared.inputs, fed_inputs(model), strict=True)
    inputs = tuple(port for port, value in pairs if value.name in used or port.name in kept)
    outputs = list(declared.outputs)
    for index, position in counterparts(declared.outputs, ir.outputs).items():
        port, inferred = outputs[index], ir.outputs[position]
        dtype = inferred.dtype if port.dtype == "unknown" else port.dtype
        outputs[index] = Port(port.name, dtype, inferred.shape if _can_agree(port, inferred) else port.shape)
    return Interface(inputs, tuple(outputs))


def has_ports_of(ir: Interface, source: onnx.GraphProto) -> bool:
    """An IR may fix a dynamic size. The shapes of its outputs are left to the comparison."""
    wanted = as_converted(source, ir)
    for ours, theirs in ((ir.inputs, wanted.inputs), (ir.outputs, wanted.outputs)):
        if sorted((port.name, port.dtype) for port in ours) != sorted((port.name, port.dtype) for port in theirs):
            return False
    return all(_can_agree(ir.inputs[i], wanted.inputs[at]) for i, at in counterparts(ir.inputs, wanted.inputs).items())


def _can_agree(one: Port, other: Port) -> bool:
    if one.shape is None or other.shape is None:
        return True
    sizes = zip(one.shape, other.shape, strict=False)
    return len(one.shape) == len(other.shape) and all(a == b or str in (type(a), type(b)) for a, b in sizes)
