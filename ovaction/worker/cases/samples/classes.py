"""Which of a version's classes each label means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from ovaction.side_files.summary import METADATA
from ovaction.text import first_few
from ovaction.worker.cases.samples.model_info import ModelInfo
from ovaction.worker.faults import bad_data
from ovaction.worker.runtimes.side_files import SideFiles

_LIST_OF_NAMES = re.compile(r".*(label|class|synset)[^/]*\.(txt|json)|.*\.names", re.IGNORECASE)
_METADATA_KEYS = ("names", "id2label", "labels", "classes", "class_names")
_SYNSET = re.compile(r"n\d{8}(?= )")
_INDEX = re.compile(r"-?[0-9]{1,18}")


@dataclass(frozen=True)
class Classes:
    """`file` is None where the labels are indices."""

    meant: dict[str, set[int]]  # by label; ImageNet has two classes called "crane"
    names: dict[int, str]
    file: str | None = None
    keys: tuple[str, ...] | None = None  # those of the file that hold the names; None where that is all it holds

    def refuse_unknown(self, labels: Collection[str], count: int | None = None) -> None:
        """`count` is how many scores the model gives."""
        if self.file and count is not None and len(self.names) != count:
            message = f"{self.file} names {len(self.names):,} classes, but the model tells {count:,} apart."
            raise bad_data(f"{message} Give each class one name.", "the class names don't fit the model")
        unknown = [label for label in labels if not self.knows(label, count)]
        if not unknown:
            return
        problem = f"{first_few(unknown, 5, _quoted)} {'match' if unknown[1:] else 'matches'} no class of the model"
        if self.file or (self.names and not _INDEX.fullmatch(unknown[0])):
            fix = f"Its classes are {first_few(list(self.names.values()), 8, _quoted)}. Correct the label or the names."
        elif count is not None and _INDEX.fullmatch(unknown[0]):
            fix = f"Its classes are 0 to {count - 1}. Count from 0, or name them in a labels.txt beside the model."
        else:
            fix = "It has no class names. Put a labels.txt beside it, with a name on each line, or label by index."
        raise bad_data(f"The label{'s' if unknown[1:] else ''} {problem}. {fix}", "a label matches no class")

    def knows(self, label: str, count: int | None) -> bool:
        return any(count is None or 0 <= index < count for index in self.meant.get(label, ()))


def classes_for(labels: Collection[str], side_files: SideFiles) -> Classes:
    """The reading that explains the most labels. Names come before indices, and the two are never mixed."""
    named: list[Classes] = []
    for files in side_files.in_turn:
        lists = () if named else _lists(files)
        named += [Classes(_matches(labels, names), names, file, keys) for names, file, keys in lists if names]
    indices = {label: {int(label)} for label in labels if _INDEX.fullmatch(label)}
    indices |= {label: {int(label.lower() == "true")} for label in labels if label.lower() in ("true", "false")}
    by_index = Classes(indices, named[0].names if named else {})
    return max([*named, by_index], key=lambda classes: len(classes.meant))


def plain(name: str) -> str:
    """As a folder's name and a class's may differ."""
    name = unicodedata.normalize("NFC", name)
    return " ".join(re.split(r"[\s_-]+", name.strip().casefold())) if name[1:] else name.casefold()


def _lists(side_files: SideFiles) -> Iterator[tuple[dict[int, str], str, tuple[str, ...] | None]]:
    config = side_files.table("config.json")
    yield _numbered(config.get("id2label") or config.get("label_names")), "config.json", ("id2label", "label_names")
    for name in sorted(filter(_LIST_OF_NAMES.fullmatch, side_files.paths), key=lambda name: name != "labels.txt"):
        yield _numbered(side_files.content(name)), name, None
    for key in _METADATA_KEYS:
        yield _numbered(side_files.metadata(key)), side_files.home_of(key), (key,)
    info = ModelInfo(side_files)
    yield _numbered(info.words("labels")), METADATA, tuple(info.read)


def _numbered(names: Any) -> dict[int, str]:
    if isinstance(names, list | tuple):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not all(_INDEX.fullmatch(str(index)) for index in names):
        return {}
    return {int(index): str(name).strip() for index, name in names.items()}


def _matches(labels: Collection[str], names: dict[int, str]) -> dict[str, set[int]]:
    """A whole name counts before one of its synonyms, as "tabby" is one of "n02123045 tabby, tabby cat"."""
    exact, whole, synonyms = defaultdict(set), defaultdict(set), defaultdict(set)
    for index, name in names.items():
        words = _SYNSET.sub("", name)
        exact[name].add(index)
        whole[plain(words)].add(index)
        for synonym in (*words.split(","), *_SYNSET.findall(name)):
            synonyms[plain(synonym)].add(index)
    found = {label: exact.get(label) or whole.get(plain(label)) or synonyms.get(plain(label)) for label in labels}
    return {label: indices for label, indices in found.items() if indices}


def _quoted(name: str) -> str:
    return f'"{name}"'
