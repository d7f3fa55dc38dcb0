"""What runs a model: OpenVINO, or the backend that a `Runner` was given."""

import pickle
from typing import TYPE_CHECKING, TypeAlias

from ovaction.config.plan import Settings
from ovaction.protocol.checking import Hooks
from ovaction.worker.other_backend import OtherBackend

if TYPE_CHECKING:
    from ovaction.worker.runtime import OpenVino

Engine: TypeAlias = "OpenVino | OtherBackend"


def hooks_from(pickled: bytes | None) -> Hooks:
    hooks: Hooks = pickle.loads(pickled) if pickled else Hooks()
    return hooks


def engine_for(settings: Settings, hooks: Hooks) -> Engine:
    if hooks.backend is not None:
        return OtherBackend(hooks.backend, settings.device)
    # Another backend must work where OpenVINO is not installed.
    from ovaction.worker.runtime import OpenVino

    return OpenVino(settings)
