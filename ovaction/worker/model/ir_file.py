"""The validate stage for an OpenVINO IR: is this one, and are its weights all there? OpenVINO isn't asked."""

import functools
import os
import re
from dataclasses import dataclass
from typing import BinaryIO, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from onnx import TensorProto

from ovaction.containment import EscapeError, locate
from ovaction.models import weights_of_ir
from ovaction.sources.content import LFS_FIX, head_of, is_lfs_pointer
from ovaction.sources.layout import may_be_ir
from ovaction.text import one_line, size_in_words
from ovaction.worker.faults import Fault
from ovaction.worker.model.external_data import External
from ovaction.worker.model.ir_graph import model_of
from ovaction.worker.model.ir_layers import CONSTANTS, shape_of
from ovaction.worker.model.ir_operators import element_type
from ovaction.worker.model.onnx_file import ModelFile, read_model

MAX_XML_BYTES = 512 * 2**20
MAX_DEPTH = 100  # OpenVINO reads the bodies of loops by recursion
_MOST_INLINE_BYTES = 2**10
_FIX = "Convert the model again."


@dataclass(frozen=True)
class IrFile(ModelFile):
    """`proto` is an outline, whose constants point into `weights`. They are checked, so none is among `externals`."""

    weights: str  # a real path; empty where the model has no constants

    @property
    def size(self) -> int:
        return sum(os.path.getsize(path) for path in (self.path, self.weights) if path)


def read_either(path: str) -> ModelFile:
    return read_ir(path) if may_be_ir(path) else read_model(path)


def read_ir(path: str) -> IrFile:
    name = os.path.basename(weights_of_ir(path))
    subject = f'The IR\'s weights are in "{name}"'
    try:
        weights = locate(path, name)
    except EscapeError as error:
        message = f"{subject}, which {error}. Keep that file beside the .xml."
        raise Fault("external-data-escapes", message, f"the location {error}") from None
    net, needed = _parsed(path)
    if needed:
        _check_weights(weights, needed, subject)
    with open(weights if needed else os.devnull, "rb") as file:
        proto = model_of(net, functools.partial(_constant, name, file))
    return IrFile(path, proto, [], weights if needed else "")


def _check_weights(weights: str, needed: int, subject: str) -> None:
    if not os.path.isfile(weights) or not os.access(weights, os.R_OK):
        problem = "is not a readable file" if os.path.exists(weights) else "isn't there"
        message = f"{subject}, which {problem}. Ship that file with the .xml."
        raise Fault("external-data-missing", message, "a data file is missing")
    if is_lfs_pointer(head_of(weights)):
        raise Fault("lfs-pointer", f"{subject}, which is a Git LFS pointer. {LFS_FIX}", "Git LFS pointer")
    size = os.path.getsize(weights)
    if size < needed:
        message = f"{subject}, which has {size} bytes, and the .xml needs {needed}. {_FIX}"
        raise Fault("external-data-corrupt", message, "file too short")


def _constant(location: str, weights: BinaryIO, data: dict[str, str]) -> TensorProto:
    """Plain bytes where ONNX lacks its type. A small one holds its values too."""
    offset, size = _count(data, "offset"), _count(data, "size")
    tensor = TensorProto(data_type=TensorProto.UINT8, dims=[size])
    sizes = [each for each in (shape_of(data) or [])[:64] if isinstance(each, int)]
    typed = TensorProto(data_type=element_type(data.get("element_type", "")), dims=sizes)
    if typed.data_type not in (TensorProto.UNDEFINED, TensorProto.STRING) and External("", typed).size == size:
        tensor = typed
    for key, value in {"location": location, "offset": offset, "length": size}.items():
        tensor.external_data.add(key=key, value=str(value))
    if size > _MOST_INLINE_BYTES:
        tensor.data_location = TensorProto.EXTERNAL
    else:
        tensor.raw_data = os.pread(weights.fileno(), size, offset)
    return tensor


def _parsed(path: str) -> tuple[Element, int]:
    """The XML, and where its last constant ends."""
    reader = _Reader()
    parser = expat.ParserCreate()
    parser.StartElementHandler = reader.start
    parser.EndElementHandler = reader.end
    parser.CharacterDataHandler = reader.text
    # Only a document type can declare entities, which may expand without end or name other files.
    parser.StartDoctypeDeclHandler = lambda *_: _refuse("it has a document type, as web pages do")
    try:
        if is_lfs_pointer(head_of(path)):
            raise Fault("lfs-pointer", f"The file is a Git LFS pointer, not the content. {LFS_FIX}")
        if os.path.getsize(path) > MAX_XML_BYTES:
            _refuse(f"it is over the limit of {size_in_words(MAX_XML_BYTES)}")
        with open(path, "rb") as file:
            parser.ParseFile(file)
    except OSError as error:
        raise Fault("not-onnx", f"The file can't be read: {error.strerror}. Check its permissions.") from None
    except (expat.ExpatError, LookupError, ValueError) as error:
        _refuse(f"it is cut off, or not XML ({error})")
    return reader.tree.close(), reader.needed


class _Reader:
    def __init__(self) -> None:
        self.needed = 0
        self.tree = TreeBuilder()
        self._open: list[str | None] = []  # the `type` of each element that hasn't ended

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._open and tag != "net":
            _refuse(f"it starts with <{one_line(tag, 40)}>, not <net>")
        if len(self._open) >= MAX_DEPTH:
            _refuse(f"it nests elements more than {MAX_DEPTH} deep, the limit")
        if tag == "data" and self._open[-1] in CONSTANTS:
            end = _count(attributes, "offset") + _count(attributes, "size")
            self.needed = max(self.needed, end)
        self._open.append(attributes.get("type"))
        self.tree.start(tag, attributes)

    def text(self, text: str) -> None:
        self.tree.data(text.strip())

    def end(self, tag: str) -> None:
        self._open.pop()
        self.tree.end(tag)


def _count(attributes: dict[str, str], key: str) -> int:
    text = attributes.get(key, "0")
    if not re.fullmatch(r"[0-9]{1,19}", text):
        _refuse(f'a constant\'s {key} "{one_line(text, 40)}" is not a count of bytes')
    return int(text)


def _refuse(problem: str) -> NoReturn:
    raise Fault("not-onnx", f"The file is not an OpenVINO IR: {problem}. {_FIX}", "not an OpenVINO IR") from None
