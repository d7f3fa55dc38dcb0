"""The runtimes that OpenVINO is held against."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from ovaction.worker.datasets import Value
from ovaction.worker.external_data import load_externals
from ovaction.worker.graph import fed_inputs, with_nested

Session = Callable[[list[Value]], list[Value]]
_INTEGER_PRODUCTS = {"MatMulInteger", "QLinearMatMul", "QLinearConv", "QGemm", "QAttention", "MatMulIntegerToFloat"}
_INTEGER_PRODUCTS |= {"DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}


class OnnxRuntime:
    has_levels = True
    repeats_random_numbers = False

    def __init__(self, path: str) -> None:
        """`path` is where the external data of the models that are opened is looked for."""
        import onnxruntime

        self._library, self._folder = onnxruntime, os.path.dirname(path)
        self.name = f"onnxruntime {onnxruntime.__version__}"
        onnxruntime.set_default_logger_severity(4)

    def open(self, model: onnx.ModelProto, optimised: bool = False) -> Session:
        options, levels = self._library.SessionOptions(), self._library.GraphOptimizationLevel
        kinds = {node.op_type for node in with_nested(model.graph.node)}
        # On x86 without VNNI, its products of uint8 and int8 saturate. The cure works only with optimisations on.
        plain = levels.ORT_DISABLE_ALL if kinds.isdisjoint(_INTEGER_PRODUCTS) else levels.ORT_ENABLE_EXTENDED
        options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimised else plain
        # OpenVINO's kernels for statically quantized models saturate there too, so for those it counts as noise.
        if not (optimised and "QuantizeLinear" in kinds):
            options.add_session_config_entry("session.x64quantprecision", "1")
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", self._folder)
        # Other workers use the other cores, and the order of a sum must not depend on their number.
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        session = self._library.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        inputs, outputs = [port.name for port in fed_inputs(model.graph)], [port.name for port in model.graph.output]
        return lambda values: list(session.run(outputs, dict(zip(inputs, values, strict=True))))

    @staticmethod
    def carries(kind: int) -> bool:
        """Its Python interface has only NumPy's own types."""
        return kind < onnx.TensorProto.COMPLEX64


class OnnxEvaluator:
    has_levels = False
    repeats_random_numbers = True

    def __init__(self, path: str) -> None:
        self._path = path
        self.name = f"onnx {onnx.__version__}"

    def open(self, model: onnx.ModelProto, optimised: bool = False) -> Session:
        from onnx.reference import ReferenceEvaluator

        whole = onnx.ModelProto()
        whole.CopyFrom(model)
        load_externals(self._path, whole)
        evaluator, inputs = ReferenceEvaluator(whole), [port.name for port in fed_inputs(model.graph)]

        def run(values: list[Value]) -> list[Value]:
            with np.errstate(all="ignore"):
                outputs: Any = evaluator.run(None, {n: v.copy() for n, v in zip(inputs, values, strict=True)})
            return [np.asarray(output) if np.isscalar(output) else output for output in outputs]

        return run

    @staticmethod
    def carries(kind: int) -> bool:
        return True


Reference = OnnxRuntime | OnnxEvaluator
REFERENCES: dict[str, type[Reference]] = {"onnxruntime": OnnxRuntime, "onnx": OnnxEvaluator}
