"""A version's side files, and which of them its answers went through."""

import copy
import filecmp
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ovaction.records.changes import FileUse
from ovaction.side_files.summary import METADATA
from ovaction.side_files.syntax import BY_SUFFIX, TEXT, literal_of
from ovaction.text import size_in_words
from ovaction.worker.model.graph import text_of
from ovaction.worker.model.reading import reading
from ovaction.worker.runtimes.version import Version

PREPROCESSOR, PROCESSOR = "preprocessor_config.json", "processor_config.json"
_METADATA_FILE = "metadata.yaml"  # where Ultralytics keeps that of an IR


class SideFiles:
    def __init__(self, version: Version, other: Version | None = None) -> None:
        """It takes what it lacks from the model that it was made from, and then from `other`."""
        self.paths: dict[str, str] = version.model.side_files
        self.entries: dict[str, str] = {
            text_of(entry.key): text_of(entry.value) for entry in version.file.proto.metadata_props
        }
        self.read_whole: set[str] = set()  # by a scorer, which may use all of a file
        self._keys: dict[str, set[str | None]] = {}
        self._entries: dict[str, set[int]] = {}
        self._earlier: list[SideFiles] = []
        if version.model.original:
            self._borrow(version.model.original.side_files, {})
        if other:
            theirs = SideFiles(other)
            self._borrow(theirs.paths, theirs.entries)

    def _borrow(self, paths: dict[str, str], entries: dict[str, str]) -> None:
        self._earlier.append(copy.copy(self))
        self.paths, self.entries = paths | self.paths, entries | self.entries

    @property
    def in_turn(self) -> list["SideFiles"]:
        """Its own, and then with what it borrows, which must not outrank a file of another name that says the same."""
        return [*(each for each in self._earlier if each.paths or each.entries), self]

    def use(self, name: str, keys: Iterable[str] | None = None, entries: Iterable[int] | None = None) -> None:
        """Notes what shaped the answers: these keys or else all, and of its classes or tokens only these."""
        self._keys.setdefault(name, set()).update([None] if keys is None else keys)
        if entries is not None:
            self._entries.setdefault(name, set()).update(entries)

    @property
    def used(self) -> dict[str, FileUse]:
        def use_of(name: str) -> FileUse:
            keys = None if None in self._keys[name] else tuple(sorted(map(str, self._keys[name])))
            return FileUse(keys, tuple(sorted(self._entries[name])) if name in self._entries else None)

        return {name: use_of(name) for name in self._keys} | dict.fromkeys(self.read_whole, FileUse())

    def is_alike(self, other: "SideFiles") -> bool:
        """Whether the other version has the same content in all that this one used."""

        def is_same(name: str, use: FileUse) -> bool:
            if name == METADATA:
                return all(self.entries.get(key) == other.entries.get(key) for key in use.keys or self.entries)
            return name in other.paths and filecmp.cmp(self.paths[name], other.paths[name], shallow=False)

        return all(is_same(name, use) for name, use in self.used.items())

    def preprocessor(self, part: str) -> tuple[str, dict[str, Any]]:
        """The file that says how inputs are made, and its table. transformers reads the newer file first."""
        nested = self.table(PROCESSOR).get(part)
        return (PROCESSOR, nested) if isinstance(nested, dict) else (PREPROCESSOR, self.table(PREPROCESSOR))

    def content(self, name: str) -> Any:
        """Parsed by its suffix, or else its lines."""
        path, syntax = Path(self.paths[name]), BY_SUFFIX.get(name.rpartition(".")[2].lower(), TEXT)
        with reading(name, str(path), f"{syntax.name} in UTF-8", "Correct it."):
            if path.stat().st_size > syntax.max_bytes:
                raise ValueError(f"it is over the limit of {size_in_words(syntax.max_bytes)}")
            return syntax.parse(path.read_text(encoding="utf-8-sig"))

    def table(self, name: str) -> dict[str, Any]:
        """Empty where there is none."""
        content = self.content(name) if name in self.paths else None
        return content if isinstance(content, dict) else {}

    def metadata(self, key: str) -> Any:
        return literal_of(self.entries[key]) if key in self.entries else self.table(_METADATA_FILE).get(key)

    def home_of(self, key: str) -> str:
        """The side file that `metadata` reads it from."""
        return METADATA if key in self.entries else _METADATA_FILE
