"""Compiles a model with OpenVINO, and runs it."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import openvino as ov
from msgspec.structs import replace

from ovaction.config.plan import Settings
from ovaction.config.schema import Properties
from ovaction.records.results import Operator
from ovaction.records.terms import Precision
from ovaction.worker.faults import Fault, fault_from
from ovaction.worker.model.graph import fed_inputs, text_of
from ovaction.worker.model.values import Value, widened
from ovaction.worker.runtimes.frontend import import_model
from ovaction.worker.runtimes.ov_tensors import to_array, to_tensor

_OVC = "openvino.tools.ovc"


@functools.cache
def core() -> Any:
    return ov.Core()


def read_ir_model(path: str, weights: str) -> Any:
    try:
        return core().read_model(path, weights)
    except Exception as error:
        raise fault_from(error, "import-error") from None


def converted_by_ovc(path: str) -> Any:
    """The workers start with ovc blocked. Where it can't import the telemetry package, it sends nothing."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    if sys.modules.get(_OVC, True) is None:
        del sys.modules[_OVC]
    try:
        return importlib.import_module(_OVC).convert_model(path)
    except Exception as error:
        raise fault_from(error, "import-error") from None


def saved_with_fp16(model: Any, folder: Path) -> Any:
    """Saved as an IR, the way that is OpenVINO's default, and read again."""
    try:
        ov.save_model(model, folder / "model.xml", compress_to_fp16=True)
    except Exception as error:
        raise fault_from(error, "import-error") from None
    return read_ir_model(str(folder / "model.xml"), "")


def compile_properties(device: str, precision: Precision, given: Properties) -> dict[str, str]:
    properties: Properties = {}
    if precision != "native":
        # Otherwise a CPU with bf16 computes in it, and 4-bit weights get dynamic quantization.
        properties = {"INFERENCE_PRECISION_HINT": precision, "EXECUTION_MODE_HINT": "ACCURACY"}
        if ("GPU" in device or device == "AUTO") and "EXECUTION_MODE_HINT" not in given:
            # A GPU quantizes the cache and the activations whatever the mode, unless it is given these.
            properties |= {"KV_CACHE_PRECISION": precision, "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    if device.startswith("AUTO"):
        # Otherwise the CPU infers while the GPU compiles, and again where the GPU fails.
        properties |= {"ENABLE_STARTUP_FALLBACK": False, "ENABLE_RUNTIME_FALLBACK": False}
    if device == "CPU":
        # Workers side by side would all be pinned to the same cores.
        properties["ENABLE_CPU_PINNING"] = False
        # Otherwise two threads of one core, as a small CI runner has them, count as one.
        properties["ENABLE_HYPER_THREADING"] = True
    return {name: _spelled(value) for name, value in (properties | given).items()}


def _spelled(value: object) -> str:
    if isinstance(value, bool):
        return "YES" if value else "NO"
    return str(value)


def precision_of(compiled: Any) -> str | None:
    """What the device really computes in, where it says."""
    hint = _property(compiled, "INFERENCE_PRECISION_HINT")
    # AUTO and HETERO answer only for each of the devices behind them.
    devices = {} if hint is not None else _property(compiled, "DEVICE_PROPERTIES") or {}
    hints = [hint, *(properties.get("INFERENCE_PRECISION_HINT") for properties in devices.values())]
    names = {str(each.get_type_name()) for each in hints if each is not None}
    if not names:
        return None
    # The coarsest. "dynamic" means that nothing is narrowed.
    return next((name for name in ("bf16", "f16") if name in names), "f32")


def _property(compiled: Any, name: str) -> Any:
    try:
        return compiled.get_property(name)
    except RuntimeError:
        return None


def device_precision(settings: Settings) -> str:
    """What bounds must be measured for, where no model is compiled yet."""
    return _with_one_node(settings).precision


def _with_one_node(settings: Settings) -> "OpenVino":
    data = ov.opset13.parameter([4], np.float32)
    session = OpenVino(replace(settings, reshape=False))
    session.adopt(ov.Model([ov.opset13.relu(data)], [data]), onnx.GraphProto())
    session.compile()
    return session


def devices_of(compiled: Any) -> list[str]:
    """Those that really run it."""
    used = compiled.get_property("EXECUTION_DEVICES")
    return [part.strip("()") for part in ([used] if isinstance(used, str) else used)]


def infer(request: Any) -> None:
    # With one thread, the synchronous call swallows run-time errors and damages the process. This one never does.
    request.start_async()
    request.wait()


class OpenVino:
    """One model on its way through OpenVINO. Each step raises a Fault."""

    has_requests = True

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._compiled: Any = None
        self._request: Any = None
        self.cache_folder: str | None = None  # the compile cache that it was written to
        self._properties = compile_properties(settings.device, settings.precision, settings.properties)

    def load(self, path: str, graph: onnx.GraphProto, operators: Sequence[Operator]) -> None:
        self.adopt(import_model(path, self._settings.frontend, operators, graph), graph)

    def adopt(self, model: Any, graph: onnx.GraphProto) -> None:
        """In place of `load`: takes an ov.Model whose ports stand for those of the graph."""
        self.model, self._graph, self._has_state = model, graph, bool(model.get_variables())
        self._inputs = [text_of(port.name) for port in fed_inputs(graph)]
        self._outputs = [text_of(port.name) for port in graph.output]

    def reshape(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """Fixes the sizes of the inputs that are named."""
        names = [self._inputs[source] for source in self._input_sources(self.model)]
        try:
            self.model.reshape({at: ov.PartialShape(list(shapes[n])) for at, n in enumerate(names) if n in shapes})
        except Exception as error:
            fault = fault_from(error, "compile-error")
            raise Fault(fault.reason, f"Its sizes can't be fixed to {dict(shapes)}: {fault.message}") from None

    def compile(self) -> None:
        rules = self._settings.inputs if self._settings.fixes_sizes else {}
        if shapes := {name: rule.shape for name, rule in rules.items() if rule.shape is not None}:
            self.reshape(shapes)
        try:
            self._compiled = core().compile_model(self.model, self._settings.device, self._properties)
        except Exception as error:
            raise fault_from(error, "compile-error") from None

    def compile_into(self, cache_folder: str) -> None:
        """The folder is empty, so this is still a whole compile. A fault of the cache alone shows when it is read."""
        self.cache_folder, usual = cache_folder, self._properties
        self._properties = usual | {"CACHE_DIR": cache_folder}
        with contextlib.suppress(Fault):
            self.compile()
        self._properties = usual
        if self._compiled is None:
            self.compile()

    def with_properties(self, properties: Properties) -> "OpenVino":
        """The same model, in a session of its own that is yet to be compiled."""
        other = OpenVino(replace(self._settings, properties=self._settings.properties | properties))
        other.adopt(self.model, self._graph)
        return other

    @property
    def came_from_cache(self) -> bool:
        return bool(_property(self._compiled, "LOADED_FROM_CACHE"))

    @property
    def device_warnings(self) -> tuple[str, ...]:
        """AUTO takes the next device for a model that its first choice can't compile."""
        if not self._settings.device.startswith("AUTO"):
            return ()
        ours, usual = (", ".join(devices_of(each._compiled)) for each in (self, _with_one_node(self._settings)))
        return () if ours == usual else (f"AUTO ran it on {ours}, so it was not tested on {usual}. Name that device.",)

    def release(self) -> None:
        """Frees its memory. It can then be loaded again."""
        self.model = self._compiled = self._request = None

    @property
    def computed_in(self) -> str | None:
        return precision_of(self._compiled)

    @property
    def precision(self) -> str:
        """What bounds are measured for. Where the device doesn't say, its own choice may be the coarsest."""
        asked = self._settings.precision
        return self.computed_in or ("bf16" if asked == "native" else asked)

    def without_8_bit_kernels(self) -> "OpenVino":
        """The same model, compiled so that the CPU does its quantized arithmetic in floats."""
        other = self.with_properties({"LP_TRANSFORMS_MODE": False})
        other.compile()
        return other

    def first_with_nan(self, inputs: list[Value]) -> tuple[str, str] | None:
        """The type and the name of the first node that gives a NaN."""
        model = self.model.clone()
        ports = [port for node in model.get_ordered_ops() for port in node.outputs() if port.element_type.is_real()]
        inner = [port for port in ports if port.node.get_type_name() not in ("Constant", "Parameter", "Result")]
        watched = [model.add_outputs(port)[0] for port in inner]
        compiled = core().compile_model(model, self._settings.device, self._properties)
        request = compiled.create_infer_request()
        for position, source in enumerate(self._input_sources(compiled)):
            request.set_input_tensor(position, to_tensor(inputs[source], self._inputs[source]))
        infer(request)
        for port, result in zip(inner, watched, strict=True):
            if np.isnan(widened(to_array(request.get_output_tensor(model.get_result_index(result))))).any():
                return port.node.get_type_name(), port.node.get_friendly_name()
        return None

    def run(self, inputs: list[Value]) -> list[Value]:
        """On a fresh infer request, so that no state or stale buffer carries over."""
        return self.new_request()(inputs)

    def new_request(self) -> Callable[[list[Value]], list[Value]]:
        """A function like `run`, whose calls all share one infer request."""
        return functools.partial(self._run_on, functools.cache(self._compiled.create_infer_request))

    def infer_again(self) -> None:
        """The last inputs again, with no copy in or out, and from the first state."""
        if self._has_state:
            self._request.reset_state()
        infer(self._request)

    def _run_on(self, get_request: Callable[[], Any], inputs: list[Value]) -> list[Value]:
        try:
            request = self._request = get_request()
            for position, source in enumerate(self._input_sources(self._compiled)):
                request.set_input_tensor(position, to_tensor(inputs[source], self._inputs[source]))
            infer(request)
            return [to_array(request.get_output_tensor(position)) for position in self._output_positions()]
        except Exception as error:
            raise fault_from(error, "execute-error") from None

    def _input_sources(self, model: Any) -> Sequence[int]:
        """For each of OpenVINO's inputs, which of ONNX's it is. Import may rename one, or drop an unused one."""
        ports = model.inputs
        if len(ports) == len(self._inputs):
            return range(len(ports))
        return [self._source_of(sorted(port.get_names())) for port in ports]

    def _source_of(self, names: list[str]) -> int:
        # A node that import leaves out, such as Dropout, gives its output's name to its first input.
        earlier = {text_of(n.output[0]): text_of(n.input[0]) for n in self._graph.node if n.input and n.output}
        for name in names:
            while name in earlier:
                name = earlier.pop(name)
            if name in self._inputs:
                return self._inputs.index(name)
        raise Fault("execute-error", f"OpenVINO made an input that the model lacks: {names}.")

    def _output_positions(self) -> Sequence[int]:
        ports = self._compiled.outputs
        if len(ports) == len(self._outputs):
            return range(len(ports))
        positions = {name: position for position, port in enumerate(ports) for name in port.get_names()}
        lost = [name for name in self._outputs if name not in positions]
        if lost:
            message = (
                f'OpenVINO gives {len(ports)} outputs for the model\'s {len(self._outputs)}, and none is "{lost[0]}".'
            )
            raise Fault("execute-error", message, "OpenVINO's outputs are not the model's")
        return [positions[name] for name in self._outputs]
