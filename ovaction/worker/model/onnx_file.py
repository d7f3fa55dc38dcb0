"""The validate stage: is this an ONNX model, and is all that it names in order?"""

import os
import re
import warnings
from dataclasses import dataclass

import onnx
from google.protobuf.message import DecodeError

from ovaction.models import IR_SUFFIX, Model, ShippedData, weights_of_ir
from ovaction.sources.content import head_of, impostor_in
from ovaction.sources.wire import promised_size
from ovaction.text import one_line, size_in_words
from ovaction.worker.faults import Fault, native_text, raise_machine_trouble
from ovaction.worker.model.data_sets import stored_kinds
from ovaction.worker.model.external_data import External, check_externals, externals_in
from ovaction.worker.model.skeleton import MAX_DEPTH, read_skeleton

MAX_MODEL_BYTES = 2**31 - 1  # protobuf's limit
MAX_TEXT_BYTES = 512 * 2**20


@dataclass(frozen=True)
class ModelFile:
    path: str
    proto: onnx.ModelProto  # a binary file's large tensors have no values here
    externals: list[External]  # not yet checked

    @property
    def size(self) -> int:
        return os.path.getsize(self.path) + sum(external.size for external in self.externals)


def text_format_of(path: str) -> str | None:
    name = onnx.serialization.registry.get_format_from_file_extension(os.path.splitext(path)[1].lower())
    return None if name == "protobuf" else name


def read_model(path: str) -> ModelFile:
    try:
        proto = _parse(path)
    except OSError as error:
        raise_machine_trouble(error)
        raise Fault("not-onnx", f"The file can't be read: {error.strerror}. Check its permissions.") from None
    return ModelFile(path, proto, externals_in(path, proto))


def externals_of_data(data: ShippedData, graph: onnx.GraphProto) -> list[External]:
    externals = []
    for data_set in data.sets:
        for path, kind in stored_kinds(data_set, graph).items():
            try:
                if os.path.isfile(path):
                    externals += externals_in(path, read_skeleton(path, kind))
            except (OSError, DecodeError) as error:
                raise_machine_trouble(error)  # the execute stage reports any other
    return externals


def validated(model: Model) -> ModelFile:
    file = read_model(model.path)
    check_externals(file.externals + externals_of_data(model.data, file.proto.graph))
    return file


def locations_named_by(path: str) -> list[str]:
    """What to download with a model or a test tensor. A broken file names nothing; validation reports it."""
    if path.lower().endswith(IR_SUFFIX):
        return [os.path.basename(weights_of_ir(path))]
    try:
        if path.lower().endswith(".pb"):
            externals = externals_in(path, read_skeleton(path, onnx.TensorProto))
        else:
            externals = read_model(path).externals
    except (Fault, OSError, DecodeError) as error:
        raise_machine_trouble(error)
        return []
    return sorted({location for external in externals for location in external.locations})


def _parse(path: str) -> onnx.ModelProto:
    head, size, text_format = head_of(path), os.path.getsize(path), text_format_of(path)
    if impostor := impostor_in(head):
        raise Fault("lfs-pointer" if impostor.kind == "lfs-pointer" else "not-onnx", f"The file is {impostor}")
    limit = MAX_TEXT_BYTES if text_format else MAX_MODEL_BYTES
    if size > limit:
        raise Fault("not-onnx", f"The file is over the limit of {size_in_words(limit)}. Use external data.")
    try:
        proto = _parse_text(path, text_format) if text_format else read_skeleton(path, onnx.ModelProto)
    except DecodeError as error:
        raise_machine_trouble(error)
        raise _unparsable(path, head, size, error) from None
    if not proto.HasField("graph"):
        kind = (
            "is cut off before its graph" if proto.HasField("ir_version") else "is not an ONNX model: it has no graph"
        )
        raise Fault("not-onnx", f"The file {kind}. Download or export it again.")
    if not proto.opset_import and proto.ir_version >= 3:
        raise Fault("not-onnx", "The file names no opset, so it is probably cut off. Download or export it again.")
    return proto


def _parse_text(path: str, text_format: str) -> onnx.ModelProto:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read()
        if text_format == "onnxtxt" and _nesting(text) > MAX_DEPTH:
            raise RecursionError  # its parser is native, and would overflow the stack
        with warnings.catch_warnings(action="ignore"):
            proto = onnx.load_model_from_string(text.encode(), text_format)
        # Through the binary form, so that its limits hold for text too.
        return onnx.ModelProto.FromString(proto.SerializeToString())
    except RecursionError:
        raise DecodeError("Exceeded the maximum depth") from None
    except (OSError, DecodeError):
        raise
    except MemoryError:
        raise
    except Exception as error:
        problem = "it is not UTF-8" if isinstance(error, UnicodeDecodeError) else one_line(native_text(error), 300)
        raise Fault(
            "not-onnx", f"The file is not valid {text_format}: {problem}.", f"not valid {text_format}"
        ) from None


def _nesting(text: str) -> int:
    depth = deepest = 0
    for token in re.finditer(r'"(?:[^"\\]|\\.)*+"|[{}()]', text):
        depth += (token[0] in "{(") - (token[0] in "})")
        deepest = max(deepest, depth)
    return deepest


def _unparsable(path: str, head: bytes, size: int, error: DecodeError) -> Fault:
    if "depth" in str(error).lower():
        return Fault("not-onnx", f"The file nests messages more than {MAX_DEPTH} deep, the limit. Flatten its graphs.")
    if promised := promised_size(path):
        message = f"The file is cut off: it has {size} bytes of at least {promised}. Download or export it again."
        return Fault("not-onnx", message, "The file is cut off")
    if re.fullmatch(rb"[\t\r\n -~]+", head):
        message = f'The file is text, not a binary ONNX model. It starts with "{one_line(head.decode(), 60)}".'
        return Fault("not-onnx", message)
    return Fault("not-onnx", "The file is damaged, or not an ONNX model. Download or export it again.")
