"""A session is a model loaded on a runtime: OpenVINO, or any `onnx.backend` in its place."""

import copy
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import onnx

from ovaction.config.plan import Settings
from ovaction.protocol import Hooks
from ovaction.records.results import Operator
from ovaction.text import counted
from ovaction.worker.faults import Fault, fault_of_foreign_code
from ovaction.worker.model.external_data import load_externals
from ovaction.worker.model.graph import text_of
from ovaction.worker.model.values import Value


def load_whole(path: str) -> onnx.ModelProto:
    """A validated binary model, with all its values."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    load_externals(path, model)
    return model


class OtherBackend:
    """Its `prepare` counts as the import, and there is nothing to compile."""

    has_requests = False
    computed_in = None
    precision = "f32"

    def __init__(self, backend: Any, device: str) -> None:
        self._backend, self._device = backend, device

    def load(self, path: str, graph: onnx.GraphProto, operators: Sequence[Operator]) -> None:
        self._outputs = [text_of(port.name) for port in graph.output]
        model = load_whole(path)
        try:
            self._prepared = self._backend.prepare(model, self._device)
        except BaseException as error:
            raise fault_of_foreign_code(error, "import-error", "The backend") from None
        if self._prepared is None:
            raise Fault("import-error", "The backend's prepare returned None, not a model to run.")

    def compile(self) -> None:
        pass

    def release(self) -> None:
        del self._prepared

    def without_8_bit_kernels(self) -> None:
        return None

    def new_request(self) -> Callable[[list[Value]], list[Value]]:
        return self.run

    def run(self, inputs: list[Value]) -> list[Value]:
        try:
            # Arrays read from test data are read-only, and a backend may write to its inputs.
            outputs = self._prepared.run(copy.deepcopy(inputs))
        except BaseException as error:
            raise fault_of_foreign_code(error, "execute-error", "The backend") from None
        if isinstance(outputs, Mapping):
            outputs = [outputs[name] for name in self._outputs if name in outputs]
        elif not isinstance(outputs, list | tuple):
            outputs = [] if outputs is None else [outputs]
        if len(outputs) != len(self._outputs):
            message = f"The backend gave {counted(len(outputs), 'output')} for the model's {len(self._outputs)}."
            raise Fault("execute-error", message)
        return [list(value) if isinstance(value, tuple) else value for value in outputs]


if TYPE_CHECKING:
    from ovaction.worker.runtimes.on_openvino import OpenVino

LocalSession: TypeAlias = "OpenVino | OtherBackend"


class Session(Protocol):
    """Values are in the order of the model's ports. Each call raises a Fault."""

    @property
    def precision(self) -> str:
        """What bounds are measured for."""

    def run(self, inputs: list[Value]) -> list[Value]:
        """On a fresh infer request, so that no state or stale buffer carries over."""

    def new_request(self) -> Callable[[list[Value]], list[Value]]:
        """A function like `run`, whose calls all share one infer request."""


class SecondCalls:
    """Gives a stateful model each set twice, since what shapes only its state shows from the second call on."""

    def __init__(self, session: Session) -> None:
        self.precision, self.new_request = session.precision, session.new_request

    def run(self, inputs: list[Value]) -> list[Value]:
        request = self.new_request()
        request(inputs)
        return request(inputs)


def hooks_from(pickled: bytes | None) -> Hooks:
    hooks: Hooks = pickle.loads(pickled) if pickled else Hooks()
    return hooks


def session_for(settings: Settings, hooks: Hooks) -> LocalSession:
    if hooks.backend is not None:
        return OtherBackend(hooks.backend, settings.device)
    # Another backend must work where OpenVINO is not installed.
    from ovaction.worker.runtimes.on_openvino import OpenVino

    return OpenVino(settings)
