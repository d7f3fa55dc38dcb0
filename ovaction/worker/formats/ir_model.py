"""Reads an IR, and puts its ports in the order of its source's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import openvino as ov

from ovaction.records.results import Interface, Port
from ovaction.text import printable
from ovaction.worker.evaluate.likeness import ports_differ
from ovaction.worker.faults import fault_from
from ovaction.worker.formats.graph import fed_inputs, interface_of, reads, text_of
from ovaction.worker.formats.ir_file import IrFile
from ovaction.worker.runtimes.on_openvino import core
from ovaction.worker.runtimes.ov_tensors import RAW_TYPES


def load_ir(file: IrFile) -> Any:
    try:
        return core().read_model(file.path, file.weights)
    except Exception as error:
        raise fault_from(error, "import-error") from None


def interface_of_ir(model: Any) -> Interface:
    return Interface(tuple(map(_port, model.inputs)), tuple(map(_port, model.outputs)))


def in_order_of(source: onnx.GraphProto, model: Any) -> tuple[Any, Interface]:
    """The IR as a stand-in for its source, and the source's ports with the IR's shapes.

    Raises a Fault where the two don't match. An IR may fix a dynamic size, and lack an input that nothing reads.
    """
    wanted, own = interface_of(source), interface_of_ir(model)
    used = {name for node in source.node for name in reads(node)} | {port.name for port in source.output}
    needed = [index for index, port in enumerate(fed_inputs(source)) if port.name in used]
    inner = {printable(text_of(name)) for node in source.node for name in node.output}
    inputs = _positions(wanted.inputs, model.inputs, inner)
    outputs = _positions(wanted.outputs, model.outputs, inner)
    fit = (
        len(set(inputs.values())) == len(own.inputs)
        and inputs.keys() >= set(needed)
        and len(outputs) == len(wanted.outputs) == len(own.outputs)
        and all(_takes_same(wanted.inputs[theirs], own.inputs[ours]) for theirs, ours in inputs.items())
        # Exporters often declare wrong shapes for outputs, so those are left to the comparison.
        and all(wanted.outputs[i].dtype in (own.outputs[position].dtype, "unknown") for i, position in outputs.items())
    )
    if not fit:
        raise ports_differ(own, wanted)
    parameters, results = model.get_parameters(), model.get_results()
    ordered = ov.Model(
        results=[results[position] for position in outputs.values()],
        sinks=model.get_sinks(),
        parameters=[parameters[position] for position in inputs.values()],
    )
    ports = [
        Port(port.name, port.dtype, own.inputs[inputs[index]].shape) if index in inputs else port
        for index, port in enumerate(wanted.inputs)
    ]
    return ordered, Interface(tuple(ports), wanted.outputs)


def _positions(wanted: Sequence[Port], ports: Sequence[Any], inner: set[str]) -> dict[int, int]:
    """For each of the source's ports that the IR has, its position there."""
    names = [set(map(printable, port.get_names())) for port in ports]
    by_name = {name: position for position, known in enumerate(names) for name in known}
    others = inner - {port.name for port in wanted}
    found = {}
    for index, port in enumerate(wanted):
        if port.name in by_name:
            found[index] = by_name[port.name]
        elif len(ports) == len(wanted) and (not names[index] or names[index] & others):
            # A node that conversion leaves out, such as Dropout, gives its output's name to its input.
            found[index] = index
    return found


def _takes_same(source: Port, ir: Port) -> bool:
    if source.dtype != ir.dtype:
        return False
    if source.shape is None or ir.shape is None:
        return True
    if len(source.shape) != len(ir.shape):
        return False
    sizes = zip(source.shape, ir.shape, strict=True)
    return all(theirs == ours or isinstance(theirs, str) or isinstance(ours, str) for theirs, ours in sizes)


def _port(port: Any) -> Port:
    partial = port.get_partial_shape()
    shape = None
    if partial.rank.is_static:
        shape = tuple(size.get_length() if size.is_static else "?" for size in partial)
    return Port(printable(min(port.get_names(), default="")), _dtype(port.get_element_type()), shape)


def _dtype(kind: Any) -> str:
    name: str = kind.get_type_name()
    if name in RAW_TYPES:
        return str(onnx.helper.tensor_dtype_to_np_dtype(RAW_TYPES[name]).name)
    return name if name == "string" or kind.is_dynamic() else np.dtype(kind.to_dtype()).name
