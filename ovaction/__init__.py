"""Tests zoos of ONNX models on OpenVINO. The ONNX backends are `ovaction.backend` and `ovaction.evaluator`."""

import importlib
from typing import TYPE_CHECKING

__version__ = "1.0.0"
__all__ = ["ModelFailedError", "ModelResult", "NoVerdictError", "Results", "Runner"]

if TYPE_CHECKING:
    from ovaction.api.results import ModelFailedError, ModelResult, Results
    from ovaction.api.runner import Runner
    from ovaction.errors import NoVerdictError
else:
    # On first use: every worker imports this package, and so does every pytest session, through the plugin.
    def __getattr__(name: str) -> object:
        if name in ("backend", "evaluator"):
            return importlib.import_module(f"ovaction.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'ovaction' has no attribute '{name}'")
        home = {"Runner": "api.runner", "NoVerdictError": "errors"}.get(name, "api.results")
        return getattr(importlib.import_module(f"ovaction.{home}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
