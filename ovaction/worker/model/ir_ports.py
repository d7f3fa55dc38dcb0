"""An IR's ports beside another model's, without what conversion does to them."""

from collections.abc import Callable, Sequence

import onnx
from msgspec.structs import replace

from ovaction.ports import counterparts
from ovaction.records.results import Interface, Port
from ovaction.text import printable
from ovaction.worker.model.graph import fed_inputs, interface_of, reads, text_of
from ovaction.worker.model.ir_graph import facts_of
from ovaction.worker.model.ir_layers import NUMBERED


def named_like(ir: onnx.GraphProto, other: onnx.GraphProto, other_is_ir: bool = False) -> Interface:
    """The IR's ports, each under the other model's name for it where only conversion has renamed it."""
    own, theirs = interface_of(ir), interface_of(other)
    needed = theirs.inputs if len(own.inputs) == len(theirs.inputs) else _needed_inputs(other, own)
    # A node that conversion leaves out, such as Dropout, gives its output's name to its input.
    inner = {printable(text_of(name)) for node in other.node for name in node.output}

    def is_by_place(names: set[str], wanted: str) -> bool:
        if other_is_ir:
            return not names and bool(NUMBERED.fullmatch(wanted))
        return not names or not names.isdisjoint(inner)

    inputs = _renamed(own.inputs, ir.input, needed, is_by_place)
    return Interface(inputs, _renamed(own.outputs, ir.output, theirs.outputs, is_by_place))


def _renamed(
    ports: Sequence[Port],
    declared: Sequence[onnx.ValueInfoProto],
    others: Sequence[Port],
    is_by_place: Callable[[set[str], str], bool],
) -> tuple[Port, ...]:
    names = [set(map(printable, facts_of(value, "name"))) for value in declared]
    wanted = {other.name for other in others}
    # OpenVINO knows a port by all the names of its tensor.
    renamed = [
        port if port.name in wanted else replace(port, name=min(known & wanted, default=port.name))
        for port, known in zip(ports, names, strict=True)
    ]
    for index, position in counterparts(renamed, others).items():
        if is_by_place(names[index], others[position].name):
            renamed[index] = replace(ports[index], name=others[position].name)
    return tuple(renamed)


def as_converted(model: onnx.GraphProto, ir: Interface) -> Interface:
    """An ONNX model's ports as this IR would have them, if it were only a conversion.

    That may drop an input that nothing reads. It infers the outputs' shapes, where exporters only declare them.
    """
    declared = interface_of(model)
    outputs = list(declared.outputs)
    for index, position in counterparts(declared.outputs, ir.outputs).items():
        port, inferred = outputs[index], ir.outputs[position]
        dtype = inferred.dtype if port.dtype == "unknown" else port.dtype
        outputs[index] = Port(port.name, dtype, inferred.shape if _can_agree(port, inferred) else port.shape)
    return Interface(_needed_inputs(model, ir), tuple(outputs))


def _needed_inputs(model: onnx.GraphProto, ir: Interface) -> tuple[Port, ...]:
    kept = {port.name for port in ir.inputs}
    used = {name for node in model.node for name in reads(node)} | {port.name for port in model.output}
    pairs = zip(interface_of(model).inputs, fed_inputs(model), strict=True)
    return tuple(port for port, value in pairs if value.name in used or port.name in kept)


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
