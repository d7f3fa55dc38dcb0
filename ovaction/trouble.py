"""Tells the machine's trouble from a model's faults."""

import errno
import os
import re

from ovaction.errors import NoVerdictError

MEMORY_FIX = "Raise --memory-limit if one is set, or use a machine with more memory."
# How OpenVINO, ONNX Runtime, protobuf, the loader and Python say it. A thread's stack is memory too.
_OUT_OF_MEMORY = re.compile(
    r"bad_alloc|bad allocation|Failed to allocate|Cannot allocate memory|MemoryError|[Oo]ut of memory|can't alloc"
    r"|Arena alloc failed|failed to map segment|cannot map zero-fill pages|cannot allocate memory for thread-local"
    r"|pthread_create has failed|can't start new thread"
)
_DISK_FIX = "Make room, or choose another folder with --cache-dir."
_FILES_FIX = "Raise the limit on open files (ulimit -n), or lower --jobs."
_FIXES = {
    errno.ENOSPC: _DISK_FIX,
    errno.EDQUOT: _DISK_FIX,
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f).",
    errno.EIO: "Check the disk.",
    errno.ESTALE: "Check the network file system.",
    errno.EMFILE: _FILES_FIX,
    errno.ENFILE: _FILES_FIX,
    errno.EAGAIN: "Raise the limit on processes and threads (ulimit -u, or the container's), or lower --jobs.",
    errno.ENOMEM: MEMORY_FIX,
}
_QUOTED = re.compile(r"""(?<!\w)'[^'\n]*'|"[^"\n]*\"""")


class MachineError(NoVerdictError):
    """The machine lacks what any model might need, so no model can be judged."""


def is_out_of_memory(text: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(_QUOTED.sub("", text)))


def trouble_named_in(text: str) -> int | None:
    """The errno whose words a native library's message holds. What it quotes, such as a node's name, doesn't count."""
    unquoted = _QUOTED.sub("", text)
    return next((number for number in _FIXES if os.strerror(number) in unquoted), None)


def is_trouble(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _FIXES


def describe_trouble(number: int, doing: str) -> str:
    return f"The machine gave out while {doing}: {os.strerror(number)}. {_FIXES[number]}"


def stop_for_trouble(error: OSError, doing: str) -> None:
    """Raises MachineError, unless the error is about one file, such as a missing one."""
    if error.errno in _FIXES:
        raise MachineError(describe_trouble(error.errno, doing)) from None
