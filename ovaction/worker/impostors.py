"""Files that stand where a model, weights or test data should be."""

import re

LFS_FIX = 'Run "git lfs pull", or set "lfs: true" on actions/checkout.'
_ARCHIVES = {b"PK\x03\x04": "a zip archive (PyTorch checkpoints are, too)", b"\x1f\x8b": "gzip-compressed"}


def head_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(1024)


def is_lfs_pointer(head: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)\.github\.com/spec/", head))


def what_it_is(head: bytes) -> str | None:
    """Completes "The file is …" with the fix, where its start gives it away."""
    if not head:
        return "empty. Download or export it again."
    if is_lfs_pointer(head):
        return f"a Git LFS pointer, not the content. {LFS_FIX}"
    if re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--|title|meta|h1)", head, re.IGNORECASE):
        return "a web page or other markup, as a wrong URL or a login gives. Download the raw file."
    for magic, name in _ARCHIVES.items():
        if head.startswith(magic):
            return f"{name}. Unpack or export it."
    return None
