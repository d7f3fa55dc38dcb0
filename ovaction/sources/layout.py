"""What file names mean: which are models, and which are their test data."""

import functools
import os
import re
import unicodedata
from collections.abc import Collection, Iterable

from ovaction.containment import is_hidden as is_hidden
from ovaction.models import IR_SUFFIX, weights_of_ir

# ONNX's own suffixes. `.pbtxt`, `.prototxt` and `.txtpb` are mostly other frameworks' files, as are `.pb` and `.json`.
MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext", ".onnxjson")
SHARED_TEXT_SUFFIXES = (".textproto", ".txtpb", ".pbtxt", ".prototxt")
ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar", ".zip", ".tar.bz2", ".tar.xz")
OWN_DATA_SUFFIX = ".test_data"
TOLERANCE_FILES = ("config.txt", "data.json")
_TOKENIZER_IR = re.compile(r"openvino_(de)?tokenizer\.(xml|bin)", re.IGNORECASE)
_OF_CLASSES = re.compile(r".*(label|class|categor|synset|names|tags).*\.(txt|[ct]sv|json|ya?ml|pbtxt)|.*\.names", re.I)
_PROSE_OR_CODE = re.compile(r"\.(md|rst|txt|json|toml|ya?ml|py|sh|gitattributes|gitignore)$", re.IGNORECASE)

SET_FOLDER = re.compile(r"test_data_(set.*|\d+)", re.IGNORECASE)
# A folder of such a name may hold a set, or anything else.
LOOSE_FOLDER = re.compile(r"test[-_ ]?data([-_ ]?sets?)?[-_ ]?\d*", re.IGNORECASE)
SET_NPZ = re.compile(r"test_data.*\.npz", re.IGNORECASE)
TENSOR = re.compile(r"(?:test_data_(?P<set>\d+)_)?(?P<kind>input|output)(?:_?(?P<index>\d+))?\.pb", re.IGNORECASE)
# Surely test data, in a layout that can't be read.
STRAY = re.compile(r"test_data.*\.(pb|npy)|(input|output)_\d+\.npy|output_\d+\.npz", re.IGNORECASE)
LOOKS_LIKE_TENSOR = re.compile(r"(test|input|output|expected|golden).*\.(pb|npy)", re.IGNORECASE)
_ONNX_FIELD = re.compile(rb"^[ \t]*(ir_version\s*:|opset_import[\s:]*[{<\[])", re.MULTILINE)


def as_id(path: str) -> str:
    """macOS writes accents apart from their letters, where editors write them as one."""
    return unicodedata.normalize("NFC", os.fsencode(path).decode(errors="backslashreplace"))


def filter_by_glob(paths: Iterable[str], pattern: str) -> list[str]:
    from wcmatch import glob

    return glob.globfilter(paths, os.path.normpath(pattern), flags=glob.GLOBSTAR)


def may_be_model(name: str) -> bool:
    return name.lower().endswith(MODEL_SUFFIXES + SHARED_TEXT_SUFFIXES)


def may_be_ir(name: str) -> bool:
    return name.lower().endswith(IR_SUFFIX)


def is_tokenizer_ir(name: str) -> bool:
    """It is a side file of the IRs beside it, and needs an extension of OpenVINO to run."""
    return bool(_TOKENIZER_IR.fullmatch(name))


def models_among(names: Collection[str]) -> list[str]:
    """Of one folder's files, those that are likely models by their names alone."""
    irs = [name for name in names if may_be_ir(name) and weights_of_ir(name) in names and not is_tokenizer_ir(name)]
    return [*filter(is_surely_onnx, names), *irs]


def is_surely_onnx(name: str) -> bool:
    return name.lower().endswith(MODEL_SUFFIXES)


def may_name_classes(name: str) -> bool:
    return bool(_OF_CLASSES.fullmatch(name))


def may_be_prose_or_code(name: str) -> bool:
    return bool(_PROSE_OR_CODE.search(name))


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def is_npz(name: str) -> bool:
    return name.lower().endswith(".npz")


def is_tolerance_file(name: str) -> bool:
    return name.lower() in TOLERANCE_FILES


def is_model(path: str) -> bool:
    """A text protobuf is a model only if it has ONNX's own fields, which come first or last."""
    if is_surely_onnx(path):
        return True
    with open(path, "rb") as file:
        head = file.read(2**16).removeprefix(b"\xef\xbb\xbf")
        file.seek(max(0, os.fstat(file.fileno()).st_size - 2**16))
        return bool(_ONNX_FIELD.search(head) or _ONNX_FIELD.search(file.read()))


@functools.lru_cache(1024)
def is_data_name(name: str) -> bool:
    """Whether a file or folder of this name, beside a model, is test data for all models there."""
    return any(pattern.fullmatch(name) for pattern in (SET_FOLDER, SET_NPZ, TENSOR, STRAY))


def may_be_data(name: str) -> bool:
    """As `is_data_name`, and also where only the content can tell."""
    return is_data_name(name) or is_npz(name) or bool(LOOSE_FOLDER.fullmatch(name))


def own_data_folder(model_name: str) -> str:
    return os.path.splitext(model_name)[0] + OWN_DATA_SUFFIX


def is_own_data_folder(name: str) -> bool:
    return name.lower().endswith(OWN_DATA_SUFFIX)
