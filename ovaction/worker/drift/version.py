"""One of the two models, validated and ready to be compiled."""

from dataclasses import dataclass, replace
from typing import Any

import onnx

from ovaction.config.plan import Settings
from ovaction.models import Model
from ovaction.protocol.checking import Hooks
from ovaction.records.results import Interface
from ovaction.worker.context import Context
from ovaction.worker.engines import Engine, engine_for
from ovaction.worker.faults import Fault
from ovaction.worker.graph import operators_of, text_of
from ovaction.worker.interface import interface_of
from ovaction.worker.ir_file import IrFile, read_ir
from ovaction.worker.staging import loadable_path
from ovaction.worker.validate import ModelFile, validated

# For each byte of weights: the file, the converted model, the device's layout, and the reference's own.
MEMORY_FACTOR = 6


@dataclass(frozen=True)
class Version:
    """An IR stands in for its source: it takes the same inputs in the same order, and `file` is the source's."""

    model: Model
    settings: Settings
    hooks: Hooks
    file: ModelFile
    path: str  # of `file`, in a form that runtimes load
    interface: Interface
    context: Context
    ir: IrFile | None = None

    @property
    def graph(self) -> onnx.GraphProto:
        return self.file.proto.graph

    @property
    def output_names(self) -> list[str]:
        return [text_of(port.name) for port in self.graph.output]

    @property
    def size(self) -> int:
        return (self.ir or self.file).size

    @property
    def uses_strings(self) -> bool:
        return any(port.dtype == "string" for port in (*self.interface.inputs, *self.interface.outputs))

    def imported(self) -> Engine:
        if self.ir:
            from ovaction.worker.ir_model import in_order_of, load_ir

            model, _ = in_order_of(self.graph, load_ir(self.ir))
            return self.engine_with(model, self.graph)
        engine = self._guarded(engine_for(self.settings, self.hooks))
        engine.load(self.path, self.graph, operators_of(self.file.proto))
        return engine

    def compiled(self) -> Engine:
        engine = self.imported()
        engine.compile()
        return engine

    def engine_with(self, model: Any, graph: onnx.GraphProto) -> Engine:
        """For an OpenVINO model that has the ports of this graph."""
        from ovaction.worker.runtime import OpenVino

        engine = OpenVino(self.settings)
        engine.adopt(model, graph)
        return self._guarded(engine)

    def _guarded(self, engine: Engine) -> Engine:
        # Strings can corrupt OpenVINO's heap, which shows when the model is released, or in the next job.
        if self.uses_strings:
            self.context.spent = True
            self.context.hold(engine)
        return engine


def version_of(model: Model, settings: Settings, hooks: Hooks, context: Context) -> Version:
    """Raises a Fault where it isn't valid."""
    if model.refusal:
        raise Fault(model.refusal.reason or "not-onnx", model.refusal.message)
    if model.is_ir:
        return _version_of_ir(model, settings, hooks, context)
    file = validated(model)
    return Version(model, settings, hooks, file, loadable_path(file, context), interface_of(file.proto.graph), context)


def _version_of_ir(model: Model, settings: Settings, hooks: Hooks, context: Context) -> Version:
    from ovaction.worker.ir_model import in_order_of, load_ir

    if not model.source:
        raise Fault("not-onnx", "An IR needs a derived-from rule that names its ONNX source.")
    ir = read_ir(model.path)
    source = version_of(model.source, settings, hooks, context)
    _, interface = in_order_of(source.graph, load_ir(ir))
    return replace(source, model=model, interface=interface, ir=ir)
