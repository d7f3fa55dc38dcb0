"""Reads which content DVC's pointers and locks stand for."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ovaction.sources.git.revision import SideError
from ovaction.text import one_line

LOCK = "dvc.lock"
_HASH = re.compile(r"(?:md5|etag|checksum): (\S+)")


def hashes_in(pointer: str) -> set[str]:
    """Of a .dvc file. Empty where there is none."""
    if not os.path.isfile(pointer):
        return set()
    text = Path(pointer).read_text("utf-8", errors="replace")
    return set(_HASH.findall(text)) or {text}


def outputs_of(lock: str, file_for: Callable[[str], str]) -> dict[str, tuple[str, str]]:
    """Each output's hash and this lock, by its path. `file_for` gives one side's version of a file."""
    folder, outputs = os.path.dirname(lock), {}
    try:
        locked, declared = (_stages_in(file_for(path)) for path in (lock, f"{folder}/dvc.yaml"))
        for name, stage in locked.items():
            # Its paths start from the stage's working folder, which only dvc.yaml has.
            declaration = declared.get(name.partition("@")[0], {})
            start = declaration.get("do", declaration).get("wdir", ".")
            for output in stage.get("outs", ()):
                content = output.get("md5") or output.get("etag") or output.get("checksum") or output.get("files")
                outputs[os.path.normpath(os.path.join(folder, start, output["path"]))] = str(content), lock
    except (ValueError, AttributeError, LookupError, TypeError):
        name = one_line(os.path.relpath(lock))
        raise SideError(
            f"Can't tell which models {name} has changed: it or its dvc.yaml is damaged. Mend it."
        ) from None
    return outputs


def _stages_in(path: str) -> Any:
    import yaml  # slow to import

    if not os.path.isfile(path):
        return {}
    try:
        content = yaml.load(Path(path).read_bytes(), yaml.CBaseLoader) or {}
    except yaml.YAMLError as error:
        raise ValueError from error
    return content.get("stages") or {}
