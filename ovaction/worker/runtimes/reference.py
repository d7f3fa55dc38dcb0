"""The runtimes that OpenVINO is held against. A model's large weights stay in its file, so copies cost little."""

import contextlib
import mmap
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto

from ovaction.sources.wire import fields, mapped
from ovaction.worker.faults import raise_machine_trouble
from ovaction.worker.model.external_data import load_externals
from ovaction.worker.model.graph import fed_inputs
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.exact import with_exact_products

_LARGE = 2**16


def read_with_weights_on_disk(path: str) -> ModelProto:
    """The large weights become external data, whose location is the file itself. The path must not be a link."""
    model, location = ModelProto(), os.path.basename(path)
    if os.path.getsize(path) <= _LARGE or not location.isprintable():
        return onnx.load(path, format="protobuf", load_external_data=False)
    with mapped(path) as content:
        for number, begin, payload, stop in fields(content, 0, len(content)):
            if number == ModelProto.GRAPH_FIELD_NUMBER:
                _read_graph(model.graph, content, payload, stop, location)
            else:
                model.MergeFromString(content[begin:stop])
    return model


def _read_graph(graph: GraphProto, content: mmap.mmap, start: int, end: int, location: str) -> None:
    for number, begin, payload, stop in fields(content, start, end):
        if number == GraphProto.INITIALIZER_FIELD_NUMBER and stop - payload > _LARGE:
            _read_weight(graph.initializer.add(), content, payload, stop, location)
        else:
            graph.MergeFromString(content[begin:stop])


def _read_weight(tensor: TensorProto, content: mmap.mmap, start: int, end: int, location: str) -> None:
    place = {}
    for number, begin, payload, stop in fields(content, start, end):
        if number == TensorProto.RAW_DATA_FIELD_NUMBER:
            place = {"location": location, "offset": str(payload), "length": str(stop - payload)}
        else:
            tensor.MergeFromString(content[begin:stop])
    if place and tensor.data_location != TensorProto.EXTERNAL:
        tensor.data_location = TensorProto.EXTERNAL
        tensor.ClearField("external_data")
        for key, value in place.items():
            tensor.external_data.add(key=key, value=value)


RunModel = Callable[[list[Value]], list[Value]]


@contextlib.contextmanager
def unless_refused() -> Iterator[None]:
    """For a variant of the model, which the reference may not run. A lack of memory says nothing of the variant."""
    try:
        yield
    except Exception as error:
        raise_machine_trouble(error)


class OnnxRuntime:
    repeats_random_numbers = False

    def __init__(self, path: str) -> None:
        """`path` is where the external data of the models that are opened is looked for."""
        import onnxruntime

        self._library, self._path = onnxruntime, os.path.realpath(path)
        self.name = f"onnxruntime {onnxruntime.__version__}"
        onnxruntime.set_default_logger_severity(4)

    def read(self) -> onnx.ModelProto:
        return read_with_weights_on_disk(self._path)

    def open(self, model: onnx.ModelProto) -> RunModel:
        """Computes what the graph says, with no short cut that loses more than rounding does."""
        options, levels = self._library.SessionOptions(), self._library.GraphOptimizationLevel
        exact = with_exact_products(model)
        # The basic level converts the weights once, and not in every run.
        options.graph_optimization_level = levels.ORT_DISABLE_ALL if exact is model else levels.ORT_ENABLE_BASIC
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        options.add_session_config_entry("session.disable_double_qdq_remover", "1")
        folder = os.path.dirname(self._path)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        # Other workers use the other cores, and the order of a sum must not depend on their number.
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        session = self._library.InferenceSession(exact.SerializeToString(), options, ["CPUExecutionProvider"])
        inputs = [port.name for port in fed_inputs(model.graph)]
        outputs = [port.name for port in model.graph.output]
        return lambda values: list(session.run(outputs, dict(zip(inputs, values, strict=True))))

    @staticmethod
    def carries(kind: int) -> bool:
        """Its Python interface has only NumPy's own types."""
        return kind < onnx.TensorProto.COMPLEX64


class OnnxEvaluator:
    repeats_random_numbers = True

    def __init__(self, path: str) -> None:
        self._path = path
        self.name = f"onnx {onnx.__version__}"

    def read(self) -> onnx.ModelProto:
        return onnx.load(self._path, format="protobuf", load_external_data=False)

    def open(self, model: onnx.ModelProto) -> RunModel:
        from onnx.reference import ReferenceEvaluator

        whole = onnx.ModelProto()
        whole.CopyFrom(model)
        load_externals(self._path, whole)
        evaluator = ReferenceEvaluator(whole)
        names = [port.name for port in fed_inputs(model.graph)]

        def run(values: list[Value]) -> list[Value]:
            inputs = {name: value.copy() for name, value in zip(names, values, strict=True)}
            with np.errstate(all="ignore"):
                outputs: Any = evaluator.run(None, inputs)
            return [np.asarray(output) if np.isscalar(output) else output for output in outputs]

        return run

    @staticmethod
    def carries(kind: int) -> bool:
        return True


ReferenceRuntime = OnnxRuntime | OnnxEvaluator
REFERENCES: dict[str, type[ReferenceRuntime]] = {"onnxruntime": OnnxRuntime, "onnx": OnnxEvaluator}
