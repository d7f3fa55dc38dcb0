"""Knows a side file by what it is: it has the model's stem, another names it, or it is a list as long as an output."""

import functools
import json
import os
import re
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from ovaction.config.options import Disk
from ovaction.models import Model
from ovaction.sources import layout
from ovaction.sources.discover.model_ports import ports_of
from ovaction.trouble import stop_for_trouble

_MOST_BYTES = 2**21  # of a file that is searched for names, or whose entries are counted
_MOST_LISTS = 50  # more than that in a folder are a data set
_TEXT = re.compile(r".*\.(txt|[ct]sv|json|ya?ml|toml|pbtxt|ini|cfg|conf|names|labels|jinja2?)", re.IGNORECASE)
_CONFIG = re.compile(r"(?!.*(vocab|tokenizer\.json)).*\.(json|ya?ml|toml|pbtxt|ini|cfg|conf)", re.IGNORECASE)
_OF_THE_MODEL = re.compile(r"model[-_.].*|config\.pbtxt", re.DOTALL)
_RECORD = re.compile(
    r"(.*[-_./])?(train(ing)?|val|valid(ation)?|dev|test|eval(uation)?|metrics|results?|report|benchmarks?|history"
    r"|calibration|samples?|card|notes?|logs?|plots?)([-_.].*)?",
    re.IGNORECASE,
)
_WORD = re.compile(r"""[^\s"'`:=,;<>(){}\[\]/\\]+""")


def is_record(name: str) -> bool:
    """Whether its name says that training or an evaluation left it behind."""
    return bool(_RECORD.fullmatch(name))


def may_be_weights(name: str) -> bool:
    return not _TEXT.fullmatch(name)


def worth_reading(names: Iterable[str]) -> list[str]:
    """Those of a model's other files whose content may show them to be side files."""
    texts = [name for name in names if _TEXT.fullmatch(name) and not is_record(name)]
    return texts if len(texts) <= _MOST_LISTS else list(filter(layout.may_name_classes, texts))[:_MOST_LISTS]


def is_side_file_by_name(name: str) -> bool:
    """For a name in `Model.other_files`, where a folder in front is a module's, or the one above."""
    if "/" in name:
        return not name.startswith("../")
    return bool(_OF_THE_MODEL.fullmatch(name) and _TEXT.fullmatch(name) and not is_record(name))


def unclaimed_files(model: Model) -> dict[str, str]:
    """Its other files, but for those that the config has given a use."""
    if not model.other_files:
        return {}
    taken = {*model.files, *model.listed_samples, *model.label_files, *model.side_files.values()}
    free = {name: path for name, path in model.other_files.items() if name not in model.side_files}
    return {name: path for name, path in free.items() if path not in taken}


def with_inferred(model: Model, names: Collection[str]) -> Model:
    inferred = {name: path for name, path in unclaimed_files(model).items() if name in names}
    return replace(model, side_files=model.side_files | inferred, inferred_side_files=tuple(inferred), other_files={})


class Inference:
    """For one side. It reads each file once, however many models lie beside it."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._words_in = functools.cache(lambda path: frozenset(_WORD.findall(self._text_of(path))))
        self._counts_of = functools.cache(lambda path: _counts_of(path, self._text_of(path)))

    def side_files_of(self, model: Model) -> set[str]:
        """The names of those of its other files that are side files."""
        others = unclaimed_files(model)
        found = set(filter(is_side_file_by_name, others))
        lists = [name for name in worth_reading(others) if name not in found and self._counts_of(others[name])]
        if lists:
            lengths = self._output_lengths(model)
            found.update(name for name in lists if lengths & self._counts_of(others[name]))
        if any(map(layout.may_name_classes, [*model.side_files, *(name for name in found if "/" not in name)])):
            found = {name for name in found if not name.startswith("../")}  # the nearest list counts
        pending = [*model.side_files.values(), *(others[name] for name in found)]
        while pending and len(found) < len(others):
            path = pending.pop()
            words = self._words_in(path) if _CONFIG.fullmatch(os.path.basename(path)) else ()
            for name in others.keys() - found if words else ():
                if os.path.basename(others[name]) in words and not is_record(name):
                    found.add(name)
                    pending.append(others[name])
        return found

    def _output_lengths(self, model: Model) -> set[int]:
        self._disk.fill(model.path)
        ports = ports_of(model.path)
        shapes = ports.outputs.values() if ports else ()
        return {size for shape in shapes for size in shape[1:] or shape if size > 1}

    def _text_of(self, path: str) -> str:
        self._disk.fill(path)
        try:
            with open(path, "rb") as file:
                content = file.read(_MOST_BYTES + 1)
        except OSError as error:
            stop_for_trouble(error, f"reading {path}")
            return ""
        return content.decode(json.detect_encoding(content), "replace") if len(content) <= _MOST_BYTES else ""


def _counts_of(path: str, text: str) -> set[int]:
    """How many entries a file may list. A table may have a header, and a config may hold its list under a key."""
    from ovaction.side_files.syntax import BY_SUFFIX, TEXT

    suffix = path.rpartition(".")[2].lower()
    syntax = BY_SUFFIX.get(suffix, TEXT)
    try:
        content = syntax.parse(text) if 0 < len(text) <= syntax.max_bytes else None
    except (ValueError, RecursionError):
        return set()
    if isinstance(content, list):
        if syntax is TEXT and len(content) == 1:
            return {content[0].count(",") + 1} - {1}
        return {len(content), len(content) - (suffix in ("csv", "tsv"))}
    tables = [content, *content.values()] if isinstance(content, dict) else []
    return {len(table) for table in tables if _is_a_list_of_names(table)}


def _is_a_list_of_names(part: object) -> bool:
    if not isinstance(part, dict):
        return isinstance(part, list) and all(isinstance(item, str | dict) for item in part)
    numberings = (set(map(str, range(first, first + len(part)))) for first in (0, 1))
    return any(numbers in (set(map(str, part)), set(map(ascii, part.values()))) for numbers in numberings)
