"""Finds the files that are deployed with a model by their names: its side files, other data files and other parts."""

import functools
import os
import re
from collections.abc import Callable, Collection, Sequence

from ovaction.models import weights_of_ir
from ovaction.sources import layout

_USUAL = re.compile(
    r"""config\.(json|ya?ml) | metadata\.ya?ml | inference\.yml | am\.mvn
    | (generation|genai|tokenizer|processor|(video_|audio_)?preprocessor|feature_extractor|open_clip)_config\.json
    | (tokenizer|special_tokens_map|added_tokens|normalizer|tekken|id2label)\.json | chat_template\.(jinja|json)
    | (modules|sentence_bert_config|config_sentence_transformers)\.json
    | (merges|tokens|lexicon|synset|synset_words|dict|keys|charset)\.txt | selected_tags\.csv
    | (vocab|vocabulary|labels|label_?map|classes|class_names)\.(txt|json)
    | (tokenizer|spiece|spm|bpe|sentencepiece(\.bpe)?)\.model""",
    re.VERBOSE | re.IGNORECASE,
)
# Under a longer name, such as imagenet_classes.txt or tiny-tokens.txt. val_labels.txt holds a data set's answers.
_LONGER = re.compile(
    r"""(?!(.*[-_.])?(train|val|valid|validation|dev|test|eval)[-_.])
    (.+[-_.](labels|classes|class_index|vocab)\.(txt|json) | .+[-_.](tokens|dict)\.txt | .+[-_.]class_map\.csv
    | (labels|classes|vocab)[-_.].+\.txt | .+\.(names|labels|spm|tiktoken))""",
    re.VERBOSE | re.IGNORECASE,
)
_OF_ONE_MODEL = ".onnx.json"
# sentence-transformers says here how a model's output becomes one vector.
_POOLING = "1_Pooling"
_MODULE = re.compile(r"[0-9]+_[A-Z]\w*")  # its other modules, such as 2_Dense
# Prose, code and its settings, checkpoints and weights, pointers, pictures and sounds.
_NO_DATA = re.compile(
    r"""(readme|licen[sc]e|copying|notice|change(log|s)|authors|requirements|cmakelists|makefile|dockerfile)\b.*
    | (.*[-_.])?(ovaction|baseline|pyproject|package|dvc)([-_.].*)?\.(toml|json|ya?ml)
    | .*\.(md|rst|html?|pdf|log|lock|dvc|sha\d*|md5|py[ci]?|ipynb|sh|bat|[jt]s|[ch](pp)?|cc|rs|go|java|whl
    | pth?|ckpt|safetensors|h5|keras|tflite|gguf|mapping|data|onnx_data(_\d+)?|jpe?g|png|bmp|gif|webp|svg|tiff?
    | wav|flac|ogg|mp[34]) | pytorch_model.*\.bin""",
    re.VERBOSE | re.IGNORECASE,
)
# Hub repositories keep a model in onnx/ and model servers in 1/, below its side files.
_INNER_FOLDER = re.compile(r"onnx|openvino|[0-9]+|model\.onnx", re.IGNORECASE)
# As optimum-onnx and optimum-intel name them.
_ROLES = {
    "encoder": "encoder_model",
    "decoder": "decoder_model",
    "decoder_with_past": "decoder_with_past_model",
    "decoder_merged": "decoder_model_merged",
}
_PART = re.compile(
    rf"(?P<prefix>(openvino_)?)({'|'.join(reversed(_ROLES.values()))})(?P<suffix>([-_.].+)?)(?P<format>\.(onnx|xml))"
)


@functools.lru_cache(4096)
def may_be_side_file(name: str) -> bool:
    """Or a folder that holds one."""
    is_special = name == _POOLING or name.lower().endswith(_OF_ONE_MODEL) or layout.is_tokenizer_ir(name)
    return is_special or bool(_USUAL.fullmatch(name) or _LONGER.fullmatch(name))


@functools.lru_cache(4096)
def may_be_data_file(name: str) -> bool:
    """Whether a program that runs a model may read a file of this name, which is neither a model nor test data."""
    is_of_a_test = layout.may_be_data(name) or layout.is_tolerance_file(name) or layout.is_own_data_folder(name)
    is_model = layout.may_be_model(name) and not name.endswith(".pbtxt")
    return not (is_of_a_test or is_model or layout.is_archive(name) or _NO_DATA.fullmatch(name))


def is_module(folder_name: str) -> bool:
    return bool(_MODULE.fullmatch(folder_name))


def has_side_files_above(folder: str) -> bool:
    return bool(_INNER_FOLDER.fullmatch(folder.rpartition("/")[2]))


class SideFileFinder:
    """Goes by names alone, so it serves a listing of the Hub as well as a disk."""

    def __init__(self, list_folder: Callable[[str], Sequence[str]], may_leave: Callable[[str], bool]) -> None:
        """`may_leave` says whether the folder above this one may be looked in."""
        self._read_folder, self._may_leave = list_folder, may_leave
        self._listings: dict[str, Sequence[str]] = {}
        self._candidates: dict[str, list[str]] = {}
        self._stems: dict[str, set[str]] = {}
        self._by_owner: dict[tuple[str, object], dict[str | None, list[str]]] = {}

    def know(self, folder: str, names: Sequence[str]) -> None:
        """Spares a second listing."""
        self._listings[folder] = names
        self._candidates[folder] = sorted(filter(may_be_side_file, names))

    def of(self, model: str) -> dict[str, str]:
        """Each path, by a name that doesn't depend on the model's. The nearest of a name counts."""
        found: dict[str, str] = {}
        for folder in self._homes_of(model):
            found = self._in(folder, model) | found
        return found

    def others_of(self, model: str) -> dict[str, str]:
        """The other data files beside a model, and in the folders of its modules. Some of the paths may be folders."""
        found: dict[str, str] = {}
        for home in reversed(self._homes_of(model)):
            found |= self._named_in(home, model, may_be_data_file)
            names = self._list_folder(home)
            for module in filter(is_module, names) if "modules.json" in names else ():
                folder = os.path.join(home, module)
                found |= {f"{module}/{name}": f"{folder}/{name}" for name in self._list_folder(folder)}
        taken = set(self.of(model).values()) if found else ()
        return {name: path for name, path in found.items() if path not in taken}

    def lists_above(self, model: str) -> dict[str, str]:
        """The files one folder up that may name a model's classes, where its side files don't come from there."""
        folder = model.rpartition("/")[0]
        if has_side_files_above(folder) or not self._may_leave(folder):
            return {}
        above = self._named_in(os.path.dirname(folder), model, layout.may_name_classes)
        return {f"../{name}": path for name, path in above.items()}

    def _homes_of(self, model: str) -> list[str]:
        """The nearest first."""
        homes = [model.rpartition("/")[0]]
        while has_side_files_above(homes[-1]) and self._may_leave(homes[-1]):
            homes.append(os.path.dirname(homes[-1]))
        return homes

    def _named_in(self, folder: str, model: str, fits: Callable[[str], bool]) -> dict[str, str]:
        """A file with the stem of this model gets "model" in its place, and one with another model's is left out."""
        if (folder, fits) not in self._by_owner:
            names = self._list_folder(folder)
            models = layout.models_among(set(names))
            taken = {*models, *map(weights_of_ir, filter(layout.may_be_ir, models))}
            stems = {os.path.splitext(name)[0] for name in models}
            by_owner = self._by_owner[folder, fits] = {}
            for name in filter(fits, names):
                if name not in taken and not layout.is_tokenizer_ir(name):
                    by_owner.setdefault(_owner_of(name, stems), []).append(name)
        found = {}
        for owner in (None, *reversed(_starts_of(os.path.basename(model)))):
            for name in self._by_owner[folder, fits].get(owner, ()):
                found[f"model{name[len(owner) :]}" if owner else name] = os.path.join(folder, name)
        return found

    def parts_of(self, model: str) -> dict[str, str]:
        """The paths of an encoder and its decoders by role, if this is one. A suffix that lacks one takes the plain."""
        folder, name = os.path.split(model)
        own = _PART.fullmatch(name)
        if not own:
            return {}
        parts = {}
        for role, stem in _ROLES.items():
            rivals = (f"{own['prefix']}{stem}{suffix}{own['format']}" for suffix in (own["suffix"], ""))
            if found := next((rival for rival in rivals if rival in self._list_folder(folder)), None):
                parts[role] = os.path.join(folder, found)
        return parts if "encoder" in parts and len(parts) > 1 else {}

    def _list_folder(self, folder: str) -> Sequence[str]:
        if folder not in self._listings:
            self.know(folder, self._read_folder(folder))
        return self._listings[folder]

    def _in(self, folder: str, model: str) -> dict[str, str]:
        self._list_folder(folder)
        shared, own = {}, {}
        for name in self._candidates[folder]:
            path = os.path.join(folder, name)
            if name == _POOLING:
                if "config.json" in self._list_folder(path):
                    shared[f"{name}/config.json"] = f"{path}/config.json"
            elif name.lower().endswith(_OF_ONE_MODEL):
                if name[: -len(".json")] == os.path.basename(model):
                    own[f"model{_OF_ONE_MODEL}"] = path
            elif layout.is_tokenizer_ir(name):
                if layout.may_be_ir(model) and not layout.is_tokenizer_ir(os.path.basename(model)):
                    shared[name.lower()] = path
            elif _USUAL.fullmatch(name):
                shared[name.lower()] = path
            elif key := self._name_for(name, model):
                (shared if key == name else own)[key] = path
        return shared | own

    def _name_for(self, name: str, model: str) -> str | None:
        """net_labels.txt is the labels.txt of net.onnx and of net_int8.onnx. None where it is other models'."""
        folder, model_name = os.path.split(model)
        if folder not in self._stems:
            models = (
                other for other in self._list_folder(folder) if layout.may_be_model(other) or layout.may_be_ir(other)
            )
            self._stems[folder] = {os.path.splitext(other)[0] for other in models}
        owner = _owner_of(name, self._stems[folder])
        if owner is None:
            return name
        if owner not in _starts_of(model_name):
            return None
        rest = name[len(owner) + 1 :]
        return rest.lower() if _USUAL.fullmatch(rest) else f"model{name[len(owner) :]}"


def _owner_of(name: str, stems: Collection[str]) -> str | None:
    """The stem of the model that a file is named after."""
    return next((start for start in _starts_of(name) if start in stems), None)


def _starts_of(name: str) -> list[str]:
    """The longest first."""
    return [name[: mark.start()] for mark in re.finditer(r"[-_.]", name)][::-1]
