"""The facts that Geti, OTX and Ultralytics leave in a model for OpenVINO's model_api."""

from typing import Any

from ovaction.side_files.syntax import literal_of
from ovaction.worker.runtimes.side_files import SideFiles


class ModelInfo:
    def __init__(self, side_files: SideFiles) -> None:
        self._entries = side_files.entries
        self.read: list[str] = []  # the keys of the metadata that were asked for

    def __call__(self, key: str) -> Any:
        text = self._text(key)
        return literal_of(text) if text else None

    def words(self, key: str) -> list[str]:
        return self._text(key).split()

    def is_set(self, key: str) -> bool:
        return self._text(key).lower() in ("true", "yes", "1")

    def _text(self, key: str) -> str:
        spellings = f"model_info/{key}", f"model_info {key}"  # in an IR, and in ONNX
        self.read += spellings
        return next((self._entries[each].strip() for each in spellings if each in self._entries), "")
