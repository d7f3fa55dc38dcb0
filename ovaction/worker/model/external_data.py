"""Checks the tensors that a file keeps in other files, without holding their values."""

import hashlib
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

import onnx
from google.protobuf.message import Message

from ovaction.containment import EscapeError, locate
from ovaction.sources.content import LFS_FIX, head_of, is_lfs_pointer
from ovaction.worker.faults import Fault
from ovaction.worker.model.graph import tensors_in, text_of

# ONNX Runtime and OpenVINO take the offset of this location for an address in their own memory.
_MEMORY_ADDRESS = re.compile(r"\*/_ORT_\w*ADDR_/\*")
_PACKED_BITS = re.compile(r"(?:U?INT|FLOAT)([246])(?:E\w+)?")


@dataclass(frozen=True)
class External:
    owner: str  # the file that names it
    tensor: onnx.TensorProto

    @property
    def locations(self) -> list[str]:
        return [os.fsdecode(entry.value) for entry in self.tensor.external_data if entry.key == "location"]

    @property
    def keys(self) -> dict[str, str]:
        return {entry.key: text_of(entry.value) for entry in self.tensor.external_data}

    @property
    def path(self) -> str:
        return locate(self.owner, self.locations[0])

    @property
    def size(self) -> int:
        kind = self.tensor.data_type
        packed = _PACKED_BITS.fullmatch(onnx.TensorProto.DataType.Name(kind))
        bits = int(packed[1]) if packed else 8 * onnx.helper.tensor_dtype_to_np_dtype(kind).itemsize
        return (math.prod(self.tensor.dims) * bits + 7) // 8

    def describe(self, location: str) -> str:
        data_file = f" of {os.path.basename(self.owner)}" if self.owner.lower().endswith(".pb") else ""
        return f'The tensor "{text_of(self.tensor.name)}"{data_file} is stored in "{location}"'

    def corrupt(self, problem: str, cause: str) -> Fault:
        message = f"{self.describe(self.keys.get('location', ''))}, but {problem}. Export or download both again."
        return Fault("external-data-corrupt", message, cause)


def externals_in(owner: str, message: Message) -> list[External]:
    return [External(owner, t) for t in tensors_in(message) if t.data_location == onnx.TensorProto.EXTERNAL]


def load_externals(owner: str, message: Message) -> None:
    """Moves the values into the message. onnx's own loader refuses links and hard links."""
    for external in externals_in(owner, message):
        with open(external.path, "rb") as file:
            file.seek(int(external.keys.get("offset", 0)))
            external.tensor.raw_data = file.read(external.size)
        external.tensor.ClearField("external_data")
        external.tensor.ClearField("data_location")


def check_externals(externals: Sequence[External]) -> None:
    # Escapes first: no xfail covers one, so it mustn't hide behind a milder fault.
    paths: dict[tuple[str, str], str] = {}
    for external in externals:
        for location in external.locations:
            if (external.owner, location) not in paths:
                paths[external.owner, location] = _locate(external, location)
    sizes: dict[str, int] = {}
    digests: dict[str, str] = {}
    for external in externals:
        if len(external.keys) < len(external.tensor.external_data) or not external.keys.get("location"):
            raise external.corrupt("its location is empty, or one of its keys is given twice", "unclear location")
        path = paths[external.owner, external.locations[0]]
        if path not in sizes:
            sizes[path] = _size_of_file(external, path)
        offset = _check_range(external, sizes[path])
        if checksum := external.keys.get("checksum", "").strip().lower():
            digests[path] = digests.get(path) or _sha1(path, 0, sizes[path])
            # ONNX asks for the file's digest. Some writers give that of the tensor's own bytes.
            if checksum != digests[path] and checksum != _sha1(path, offset, external.size):
                raise external.corrupt(f"its SHA-1 is {digests[path]}, not {checksum}", "wrong checksum")


def _locate(external: External, location: str) -> str:
    try:
        if _MEMORY_ADDRESS.search(location):
            raise EscapeError("stands for an address in memory")
        return locate(external.owner, location)
    except EscapeError as error:
        message = f"{external.describe(location)}, which {error}. Keep the data beside the model, or below it."
        raise Fault("external-data-escapes", message, f"the location {error}") from None


def _size_of_file(external: External, path: str) -> int:
    subject = external.describe(external.keys["location"])
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        problem = "is not a readable file" if os.path.exists(path) else "isn't there"
        hint = " A backslash separates folders only on Windows." if "\\" in external.keys["location"] else ""
        message = f"{subject}, which {problem}. Ship that file with the model.{hint}"
        raise Fault("external-data-missing", message, "a data file is missing")
    if is_lfs_pointer(head_of(path)):
        raise Fault("lfs-pointer", f"{subject}, which is a Git LFS pointer. {LFS_FIX}", "Git LFS pointer")
    return os.path.getsize(path)


def _check_range(external: External, file_size: int) -> int:
    tensor, keys = external.tensor, external.keys
    for key in ("offset", "length"):
        if not re.fullmatch(r"[0-9]{1,19}", keys.get(key, "0")):
            raise external.corrupt(f'its {key} "{keys[key]}" is not a count of bytes', f"bad {key}")
    sized = set(onnx.helper.get_all_tensor_dtypes()) - {onnx.TensorProto.STRING}
    if tensor.data_type not in sized or min(tensor.dims, default=0) < 0 or len(tensor.dims) > 64:
        raise external.corrupt("its type and shape give it no size", "bad type or shape")
    offset, needed = int(keys.get("offset", 0)), external.size
    # Without a length, the type and the shape give it, and other tensors may follow in the file.
    length = int(keys.get("length", needed))
    if needed and not length:
        length = max(needed, file_size - offset)  # as OpenVINO reads it
    if length != needed:
        kind = onnx.TensorProto.DataType.Name(tensor.data_type).lower()
        raise external.corrupt(
            f"it has {length} bytes there, and {kind} {list(tensor.dims)} takes {needed}", "bad length"
        )
    if offset + length > file_size:
        raise external.corrupt(f"it ends at byte {offset + length}, and the file has {file_size}", "file too short")
    return offset


def _sha1(path: str, offset: int, length: int) -> str:
    digest = hashlib.sha1(usedforsecurity=False)
    with open(path, "rb") as file:
        file.seek(offset)
        while chunk := file.read(min(length, 2**20)):
            digest.update(chunk)
            length -= len(chunk)
    return digest.hexdigest()
