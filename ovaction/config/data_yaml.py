"""Ultralytics' data.yaml, which names the images of `val` and their classes, and implies where their labels lie."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from ovaction.models import IMAGE_SUFFIXES

CLASS_LIST = "classes.txt"  # as labelling tools put it among YOLO's files
_MAX_BYTES = 2**20


def is_data_yaml(path: str) -> bool:
    return path.lower().endswith((".yaml", ".yml"))


def names_in(path: str) -> dict[int, str]:
    names = _table_in(path).get("names") or {}
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return {int(index): name for index, name in pairs if isinstance(name, str)}


def images_in(path: str, files_at: Callable[[str], Sequence[str]], readable: Callable[[str], str]) -> list[str]:
    """Raises ValueError or OSError.

    `files_at` gives the file at a path or those below it, and `readable` gives where a file's content can be read.
    """
    table, folder = _table_in(readable(path)), os.path.dirname(path)
    entries, root = table.get("val") or table.get("validation"), table.get("path") or ""
    entries = entries if isinstance(entries, list) else [entries]
    if not all(entry and isinstance(entry, str) for entry in entries) or not isinstance(root, str):
        raise ValueError("it names no folder under val")
    images = []
    for entry in (entry.replace("\\", "/") for entry in entries):
        # `path` is often that of the machine that trained, and Roboflow writes "../valid/images" for a subfolder.
        places = [(root, entry), ("", entry), ("", entry.removeprefix("../")), ("..", root, entry)]
        found = next(filter(None, (files_at(os.path.normpath(os.path.join(folder, *place))) for place in places)), ())
        if entry.endswith(".txt") and found:
            found = [image for line in _lines_of(readable(found[0])) for image in _listed(line, found[0], files_at)]
        found = [file for file in found if file.lower().endswith(IMAGE_SUFFIXES)]
        if not found:
            raise ValueError(f'its val, "{entry}", has no image inside the sources')
        images += found
    return list(dict.fromkeys(images))


def label_file_of(image: str) -> str:
    """The last `images` in its path becomes `labels`."""
    return "/labels/".join(f"{os.path.splitext(image)[0]}.txt".rsplit("/images/", 1))


def _listed(line: str, list_file: str, files_at: Callable[[str], Sequence[str]]) -> Sequence[str]:
    found = files_at(os.path.normpath(os.path.join(os.path.dirname(list_file), line.replace("\\", "/"))))
    if not found:
        raise ValueError(f'{os.path.basename(list_file)} lists "{line}", which is no file inside the sources')
    return found


def _lines_of(path: str) -> Iterable[str]:
    return filter(None, map(str.strip, Path(path).read_text(encoding="utf-8-sig").splitlines()))


def _table_in(path: str) -> dict[str, Any]:
    import yaml

    if os.path.getsize(path) > _MAX_BYTES:
        raise ValueError("it is over the limit of 1 MiB")
    try:
        # This loader obeys no tag, and keeps a class called "no" as text.
        table = yaml.load(Path(path).read_text(encoding="utf-8-sig"), yaml.BaseLoader)
    except (yaml.YAMLError, UnicodeDecodeError, RecursionError):
        raise ValueError("it is no YAML in UTF-8") from None
    return table if isinstance(table, dict) else {}
