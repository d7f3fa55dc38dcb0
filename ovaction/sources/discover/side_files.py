"""Finds the files that are deployed with a model and decide what its inputs and outputs mean, by their usual names."""

import functools
import os
import re
from collections.abc import Callable, Sequence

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
# Hub repositories keep a model in onnx/ and model servers in 1/, below its side files.
_INNER_FOLDER = re.compile(r"onnx|openvino|[0-9]+|model\.onnx", re.IGNORECASE)


@functools.lru_cache(4096)
def may_be_side_file(name: str) -> bool:
    """Or a folder that holds one."""
    is_special = name == _POOLING or name.lower().endswith(_OF_ONE_MODEL) or layout.is_tokenizer_ir(name)
    return is_special or bool(_USUAL.fullmatch(name) or _LONGER.fullmatch(name))


def has_side_files_above(folder: str) -> bool:
    return bool(_INNER_FOLDER.fullmatch(folder.rpartition("/")[2]))


class SideFiles:
    """Goes by names alone, so it serves a listing of the Hub as well as a disk."""

    def __init__(self, list_folder: Callable[[str], Sequence[str]], may_leave: Callable[[str], bool]) -> None:
        """`may_leave` says whether the folder above this one may be looked in."""
        self._list_folder, self._may_leave = list_folder, may_leave
        self._candidates: dict[str, list[str]] = {}
        self._stems: dict[str, set[str]] = {}

    def know(self, folder: str, names: Sequence[str]) -> None:
        """Spares a second listing."""
        self._candidates[folder] = sorted(filter(may_be_side_file, names))

    def of(self, model: str) -> dict[str, str]:
        """Each path, by a name that doesn't depend on the model's. The nearest of a name counts."""
        folder = model.rpartition("/")[0]
        found = self._in(folder, model)
        while has_side_files_above(folder) and self._may_leave(folder):
            folder = os.path.dirname(folder)
            found = self._in(folder, model) | found
        return found

    def _in(self, folder: str, model: str) -> dict[str, str]:
        if folder not in self._candidates:
            self.know(folder, self._list_folder(folder))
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
        owner = next((start for start in _starts_of(name) if start in self._stems[folder]), None)
        if owner is None:
            return name
        if owner not in _starts_of(model_name):
            return None
        rest = name[len(owner) + 1 :]
        return rest.lower() if _USUAL.fullmatch(rest) else f"model{name[len(owner) :]}"


def _starts_of(name: str) -> list[str]:
    """The longest first."""
    return [name[: mark.start()] for mark in re.finditer(r"[-_.]", name)][::-1]
