"""What a file is, by its first bytes."""

import re
from pathlib import Path

from ovaction.errors import SourceError

GZIP, BZIP2, XZ, ZIP = b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0", (b"PK\3\4", b"PK\5\6")
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype\s|!--|\?xml\s|(html|head|body|meta|script|title)[\s>])", re.I)


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)


def is_packed(path: Path) -> bool:
    head = head_of(path)
    return head.startswith((GZIP, BZIP2, XZ, *ZIP)) or head[257:262] == b"ustar"


def refuse_stand_in(path: Path, label: str) -> None:
    """Servers answer 200 with a login page or a pointer. That is a source that can't be had, not a broken model."""
    head = head_of(path)
    if _WEB_PAGE.match(head):
        raise SourceError(
            f"{label} is a web page, not the file itself. Use the direct download link (on Hugging Face, /resolve/ "
            "for /blob/; on GitHub, /raw/), and give credentials if the server asks for a login."
        )
    if head.startswith(b"version https://git-lfs"):
        raise SourceError(
            f"{label} is a Git LFS pointer, not the file itself. Use a link to the real file, or run `git lfs pull`."
        )
