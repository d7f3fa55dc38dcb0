"""ONNX's reference evaluator as an `onnx.backend`: a second opinion on a model and its test data."""

from collections.abc import Callable
from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator

from ovaction.errors import RuntimeUnavailableError
from ovaction.worker.model.graph import fed_inputs
from ovaction.worker.runtimes.onnx_interface import AnyModel, OutputsInfo, PreparedModel, node_as_model, validated
from ovaction.worker.runtimes.sessions import load_whole

__all__ = ["EvaluatorBackend"]


class EvaluatorBackend:
    """`evaluator(model, **options)` must give an object with `run(None, inputs_by_name)`. Its errors pass through."""

    def __init__(self, evaluator: Callable[..., Any] = ReferenceEvaluator, **options: Any) -> None:
        self._evaluator, self._options = evaluator, options

    def __repr__(self) -> str:
        return f"EvaluatorBackend({getattr(self._evaluator, '__name__', type(self._evaluator).__name__)})"

    def prepare(self, model: AnyModel, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not self.supports_device(device):
            raise RuntimeUnavailableError(f'An evaluator runs on "CPU", not on "{device}".')
        with validated(model) as (path, outline):
            evaluator = self._evaluator(load_whole(path), **self._options)
        names = [port.name for port in fed_inputs(outline.graph)]
        return PreparedModel(outline.graph, lambda values: evaluator.run(None, dict(zip(names, values, strict=True))))

    def run_model(self, model: AnyModel, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return self.prepare(model, device, **kwargs).run(inputs)

    def run_node(
        self,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: OutputsInfo | None = None,
        *,
        opset_version: int | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        return self.run_model(*node_as_model(node, inputs, outputs_info, opset_version), device, **kwargs)

    def supports_device(self, device: str) -> bool:
        return device == "CPU"

    def is_compatible(self, model: AnyModel, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            self.prepare(model, device)
        except FileNotFoundError:
            raise
        except Exception:
            return False
        return True
