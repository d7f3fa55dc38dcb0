"""One of the two models, validated and ready to be compiled."""

from dataclasses import dataclass, replace
from typing import Any

import onnx

from ovaction.config.plan import Settings
from ovaction.models import Model
from ovaction.protocol import Hooks
from ovaction.records.results import Interface
from ovaction.worker.context import Context
from ovaction.worker.faults import Fault
from ovaction.worker.formats.graph import interface_of, operators_of, text_of
from ovaction.worker.formats.ir_file import IrFile, read_ir
from ovaction.worker.formats.onnx_file import ModelFile, validated
from ovaction.worker.formats.staging import loadable_path
from ovaction.worker.runtimes.remote import RemoteSession
from ovaction.worker.runtimes.sessions import LocalSession, Session, session_for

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
    openvino: tuple[str, ...] | None = None  # what to put first on the path, where it runs on another release
    on_reference: bool = False  # in OpenVINO's place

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

    def imported(self) -> LocalSession:
        if self.ir:
            from ovaction.worker.formats.ir_model import in_order_of, load_ir

            model, _ = in_order_of(self.graph, load_ir(self.ir))
            return self.session_with(model, self.graph)
        session = self._guarded(session_for(self.settings, self.hooks))
        session.load(self.path, self.graph, operators_of(self.file.proto))
        return session

    def compiled(self) -> Session:
        if self.on_reference or self.openvino is not None:
            return RemoteSession(self)
        session = self.imported()
        session.compile()
        return session

    def session_with(self, model: Any, graph: onnx.GraphProto) -> LocalSession:
        """For an OpenVINO model that has the ports of this graph."""
        from ovaction.worker.runtimes.on_openvino import OpenVino

        session = OpenVino(self.settings)
        session.adopt(model, graph)
        return self._guarded(session)

    def _guarded(self, session: LocalSession) -> LocalSession:
        # Strings can corrupt OpenVINO's heap, which shows when the model is released, or in the next job.
        if self.uses_strings:
            self.context.spent = True
            self.context.hold(session)
        return session


def version_of(model: Model, settings: Settings, hooks: Hooks, context: Context) -> Version:
    """Raises a Fault where it isn't valid."""
    if model.refusal:
        raise Fault(model.refusal.reason or "not-onnx", model.refusal.message)
    if model.is_ir:
        return _version_of_ir(model, settings, hooks, context)
    file = validated(model)
    return Version(model, settings, hooks, file, loadable_path(file, context), interface_of(file.proto.graph), context)


def _version_of_ir(model: Model, settings: Settings, hooks: Hooks, context: Context) -> Version:
    from ovaction.worker.formats.ir_model import in_order_of, load_ir

    if not model.original:
        raise Fault("not-onnx", "An IR needs a derived-from rule that names its ONNX source.")
    ir = read_ir(model.path)
    source = version_of(model.original, settings, hooks, context)
    _, interface = in_order_of(source.graph, load_ir(ir))
    return replace(source, model=model, interface=interface, ir=ir)
