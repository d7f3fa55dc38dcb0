"""A model in either format, validated and ready to be compiled."""

import contextlib
import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import onnx
from msgspec.structs import replace

from ovaction.config.plan import Settings
from ovaction.config.schema import InputRule
from ovaction.models import Model
from ovaction.protocol import Hooks
from ovaction.records.results import Interface
from ovaction.worker.context import Context
from ovaction.worker.faults import Fault
from ovaction.worker.model.dataflow import known_types, varying
from ovaction.worker.model.external_data import check_externals
from ovaction.worker.model.graph import interface_of, operators_of, text_of, with_nested
from ovaction.worker.model.ir_file import IrFile, read_either
from ovaction.worker.model.ir_ports import as_converted, has_ports_of, named_like
from ovaction.worker.model.meanings import OutputMeaning, meanings_of
from ovaction.worker.model.onnx_file import ModelFile, externals_of_data
from ovaction.worker.model.staging import loadable_path
from ovaction.worker.runtimes.remote import RemoteSession
from ovaction.worker.runtimes.sessions import LocalSession, SecondCalls, Session, session_for

# For each byte of weights: the file, the converted model, the device's layout, and the reference's own.
MEMORY_FACTOR = 6


@dataclass(frozen=True)
class Version:
    """An IR's `file.proto` is an outline in ONNX's form, and its `interface` may use another model's names."""

    model: Model
    settings: Settings
    hooks: Hooks
    file: ModelFile
    path: str  # of `file`, in a form that runtimes load
    interface: Interface
    context: Context
    source: "Version | None" = None  # of an IR that has the ports of the ONNX model that it is derived from
    openvino: tuple[str, ...] | None = None  # what to put first on the path, where it runs on another release
    on_reference: bool = False  # in OpenVINO's place
    calls_twice: bool = False  # its sessions answer as `SecondCalls`

    @property
    def ir(self) -> bool:
        return self.model.is_ir

    @property
    def graph(self) -> onnx.GraphProto:
        return self.file.proto.graph

    @functools.cached_property
    def output_names(self) -> list[str]:
        return [text_of(port.name) for port in (self.interface.outputs if self.ir else self.graph.output)]

    @property
    def size(self) -> int:
        return self.file.size

    @property
    def compiled_as(self) -> object:
        return self.openvino, self.settings.device, self.settings.precision, self.settings.properties

    @functools.cached_property
    def meanings(self) -> tuple[OutputMeaning, ...]:
        return meanings_of(self.file.proto, self.interface)

    @property
    def uses_strings(self) -> bool:
        return any(port.dtype == "string" for port in (*self.interface.inputs, *self.interface.outputs))

    @property
    def is_stateful(self) -> bool:
        """An infer request remembers its earlier calls."""
        return any(node.op_type == "ReadValue" for node in with_nested(self.graph.node))

    @functools.cached_property
    def computed_types(self) -> dict[str, onnx.ValueInfoProto]:
        """Those of its tensors, but for the 16 bits in which an IR only stores weights."""
        types = known_types(self.file.proto)
        return {name: types[name] for name in varying(self.file.proto) & types.keys()} if self.ir else types

    @property
    def data_owners(self) -> list["Version"]:
        """Those whose samples and test data it takes. A derived IR's own go by its source's names and sizes."""
        return [dataclasses.replace(self.source, model=self.model), self.source] if self.source else [self]

    def imported(self, into: "LocalSession | None" = None) -> LocalSession:
        """`into` is a session of its own that was released."""
        if isinstance(self.file, IrFile):
            from ovaction.worker.runtimes.on_openvino import OpenVino, read_ir_model

            on_openvino = into if isinstance(into, OpenVino) else OpenVino(self.settings)
            on_openvino.adopt(read_ir_model(self.path, self.file.weights), self.graph)
            return self._guarded(on_openvino)
        session = self._guarded(into or session_for(self.settings, self.hooks))
        session.load(self.path, self.graph, operators_of(self.file.proto))
        return session

    def compiled(self) -> Session:
        if self.calls_twice:
            return SecondCalls(dataclasses.replace(self, calls_twice=False).compiled())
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
    file = read_either(model.path)
    check_externals(file.externals + externals_of_data(model.data, file.proto.graph))
    return version_from(file, model, settings, hooks, context)


def version_from(file: ModelFile, model: Model, settings: Settings, hooks: Hooks, context: Context) -> Version:
    """The file has been validated."""
    interface = interface_of(file.proto.graph)
    if not model.is_ir:
        return Version(model, settings, hooks, file, loadable_path(file, context), interface, context)
    context.watch([model.path, *model.weights])
    if any(port.name == "beam_idx" for port in interface.inputs):
        # It picks rows of the state, and the first row is there whatever the batch.
        settings = replace(settings, inputs={"beam_idx": InputRule(value=0)} | settings.inputs)
    return _with_source(Version(model, settings, hooks, file, model.path, interface, context))


def _with_source(ir: Version) -> Version:
    with contextlib.suppress(Fault):  # the comparison with the source reports it
        if ir.model.original:
            source = version_of(ir.model.original, ir.settings, ir.hooks, ir.context)
            interface = named_like(ir.graph, source.graph)
            if has_ports_of(interface, source.graph):
                return dataclasses.replace(ir, interface=interface, source=source)
    return ir


def with_same_names(old: Version, new: Version) -> tuple[Version, Version]:
    """An IR takes the other's names for those of its ports that only conversion has renamed."""

    def renamed(ir: Version, other: Version) -> Version:
        return dataclasses.replace(ir, interface=named_like(ir.graph, other.graph, other.ir))

    if new.ir and not new.source:
        return old, renamed(new, old.source or old)
    if old.ir and not old.source:
        return renamed(old, new.source or new), new
    return old, new


def with_state_in_play(old: Version, new: Version) -> tuple[Version, Version]:
    """Where both keep a state. Labels are for a first call, and a language model has a loop of its own."""
    for version in (old, new):
        takes_tokens = any(port.name in ("input_ids", "beam_idx") for port in version.interface.inputs)
        if not version.is_stateful or takes_tokens or version.settings.labels or version.model.scorer:
            return old, new
    return dataclasses.replace(old, calls_twice=True), dataclasses.replace(new, calls_twice=True)


def comparable_interfaces(old: Version, new: Version) -> tuple[Interface, Interface]:
    """For two models with the same names. These lack what only conversion has changed."""
    if old.ir == new.ir:
        return old.interface, new.interface
    if old.ir:
        return old.interface, as_converted(new.graph, old.interface)
    return as_converted(old.graph, new.interface), new.interface
