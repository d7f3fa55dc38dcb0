"""What a file is, by its first bytes."""

import codecs
import re
from pathlib import Path
from typing import Literal, NamedTuple

from ovaction.errors import SourceError

GZIP, BZIP2, XZ, ZIP = b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0", (b"PK\3\4", b"PK\5\6")
HEAD_SIZE = 1024  # no Git LFS pointer is longer
LFS_FIX = 'Run "git lfs pull", or set "lfs: true" on actions/checkout.'
_LFS_POINTER = re.compile(rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)\.github\.com/spec/")
_LFS_OBJECT = re.compile(rb"^oid sha256:([0-9a-f]{64})\r?\nsize ([0-9]{1,19})\r?$", re.MULTILINE)
_IR = re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--[^>]*>\s*)*<net\s[^>]*\bversion\s*=\s*.[0-9]+[\"']")
_CONTROL_BYTE = re.compile(rb"[\x00-\x06\x0e-\x1a]")
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype\s|!--|\?xml\s|(html|head|body|meta|script|title|h1)[\s>])", re.I)


class LfsPointer(NamedTuple):
    oid: str  # the content's SHA-256
    size: int


class Impostor(NamedTuple):
    """A file that stands where an ONNX model, weights or test data should be."""

    kind: Literal["empty", "lfs-pointer", "ir", "web-page", "zip", "gzip"]
    what: str  # completes "The file is"
    fix: str

    def __str__(self) -> str:
        return f"{self.what}. {self.fix}"


def head_of(path: str | Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(HEAD_SIZE)


def is_text(head: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)  # a head may end within a character
    except UnicodeDecodeError:
        return False
    return not _CONTROL_BYTE.search(head)


def is_lfs_pointer(head: bytes) -> bool:
    return bool(_LFS_POINTER.match(head))


def parse_lfs_pointer(head: bytes) -> LfsPointer | None:
    found = _LFS_OBJECT.search(head) if is_lfs_pointer(head) else None
    return LfsPointer(found[1].decode(), int(found[2])) if found else None


def impostor_in(head: bytes) -> Impostor | None:
    if not head:
        return Impostor("empty", "empty", "Download or export it again.")
    if is_lfs_pointer(head):
        return Impostor("lfs-pointer", "a Git LFS pointer, not the content", LFS_FIX)
    if _IR.match(head):
        return Impostor("ir", "an OpenVINO IR", "Name it .xml, and its weights .bin.")
    if _MARKUP.match(head):
        what = "a web page or other markup, as a wrong URL or a login gives"
        return Impostor("web-page", what, "Download the raw file.")
    if head.startswith(ZIP):
        return Impostor("zip", "a zip archive (PyTorch checkpoints are, too)", "Unpack or export it.")
    if head.startswith(GZIP):
        return Impostor("gzip", "gzip-compressed", "Unpack or export it.")
    return None


def kind_of(path: str | Path) -> str | None:
    impostor = impostor_in(head_of(path))
    return impostor.kind if impostor else None


def is_packed(path: Path) -> bool:
    head = head_of(path)
    return head.startswith((GZIP, BZIP2, XZ, *ZIP)) or head[257:262] == b"ustar"


def refuse_stand_in(path: Path, label: str) -> None:
    """Servers answer 200 with a login page or a pointer. That is a source that can't be had, not a broken model."""
    match kind_of(path):
        case "web-page":
            raise SourceError(
                f"{label} is a web page, not the file itself. Use the direct download link (on Hugging Face, /resolve/ "
                "for /blob/; on GitHub, /raw/), and give credentials if the server asks for a login."
            )
        case "lfs-pointer":
            raise SourceError(
                f"{label} is a Git LFS pointer, not the file itself. "
                "Use a link to the real file, or run `git lfs pull`."
            )
