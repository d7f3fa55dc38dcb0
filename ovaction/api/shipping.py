"""Packs a caller's functions and backends for the workers, which must never run the caller's script again."""

import contextlib
import io
import pickle
import sys
import traceback
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from ovaction.errors import ConfigError


class _Packed:
    """Unpickles as the object that was packed."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._content,)


def packed(thing: object, what: str) -> Any:
    """A snapshot. cloudpickle sends the code of `__main__` alone; this adds each module that a worker can't import."""
    content = io.BytesIO()
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    running = {frame.f_globals.get("__name__") for frame in frames if frame.f_code.co_name == "<module>"}
    settled = {"__main__", *cloudpickle.list_registry_pickle_by_value()}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: object) -> Any:
            if (module := _module_of(part)) and module.__name__ not in settled:
                settled.add(module.__name__)
                if module.__name__ in running or not _can_be_imported(module.__name__):
                    cloudpickle.register_pickle_by_value(module)
                    registered.callback(cloudpickle.unregister_pickle_by_value, module)
            return super().reducer_override(part)

    with contextlib.ExitStack() as registered:
        try:
            Pickler(content).dump(thing)
        except Exception as error:
            raise ConfigError(
                f"{what} can't be sent to a worker process: {error}. "
                "Make files, locks and sessions inside the function that uses them."
            ) from None
    return _Packed(content.getvalue())


def _module_of(part: object) -> ModuleType | None:
    """The module of Python source that this is, or that defines it."""
    module = sys.modules.get(part.__module__) if isinstance(part, FunctionType | type) else part
    if not isinstance(module, ModuleType) or sys.modules.get(module.__name__) is not module:
        return None
    in_memory = module.__spec__ is None and isinstance(part, FunctionType) and not hasattr(module, "__file__")
    return module if in_memory or str(getattr(module, "__file__", "")).endswith(".py") else None


def _can_be_imported(name: str) -> bool:
    """By a new process. importlib's own find_spec answers from the modules that are already loaded."""
    parent = name.rpartition(".")[0]
    folders = getattr(sys.modules.get(parent), "__path__", []) if parent else None
    found = any(finder.find_spec(name, folders) for finder in sys.meta_path)
    return found and (not parent or _can_be_imported(parent))
