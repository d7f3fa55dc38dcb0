"""Tells the machine's trouble from a model's faults."""

import errno
import os
import re
import resource

from ovaction.errors import NoVerdictError

MEMORY_FIX = "Raise --memory-limit if one is set, or use a machine with more memory."
# How OpenVINO, ONNX Runtime, protobuf, the loader and Python say it.
_NO_MEMORY = re.compile(
    r"bad_alloc|bad allocation|Failed to allocate|annot allocate memory|MemoryError|[Oo]ut of memory|can't alloc"
    r"|Arena alloc failed|failed to map segment|cannot map zero-fill pages"
    # A full GPU or NPU.
    r"|CL_OUT_OF_(RESOURCES|HOST_MEMORY)|CL_MEM_OBJECT_ALLOCATION_FAILURE|ZE_RESULT_ERROR_OUT_OF_(DEVICE|HOST)_MEMORY"
    r"|\[GPU\] (Exceeded max size of memory|out of GPU resources)"
)
_NO_THREAD = re.compile(r"pthread_create (has )?failed|can't start new thread|Resource temporarily unavailable")
# OpenVINO's words for a file that it can't write. They hide the errno.
_NOT_WRITTEN = re.compile(r"iostream error|Can't open (xml|bin) file")
_QUOTED = re.compile(r"(?<!\w)'[^'\n]*'|\"[^\"\n]*\"")
_DISK_FIX = "Make room, or choose another folder with --cache-dir."
_FILES_FIX = "Raise the limit on open files (ulimit -n), or lower --jobs."
_FIXES = {
    errno.ENOSPC: _DISK_FIX,
    errno.EDQUOT: _DISK_FIX,
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f).",
    errno.EIO: "Check that the disk is sound and has room, or choose another folder with --cache-dir.",
    errno.ESTALE: "Check the network file system.",
    errno.EMFILE: _FILES_FIX,
    errno.ENFILE: _FILES_FIX,
    errno.EAGAIN: "Raise the limit on processes and threads (ulimit -u, or the container's), or lower --jobs.",
    errno.ENOMEM: MEMORY_FIX,
}


class MachineError(NoVerdictError):
    """The machine lacks what any model might need, so no model can be judged."""

    def __init__(self, shortage: int, doing: str) -> None:
        super().__init__(shortage, doing)
        self.shortage, self.doing = shortage, doing

    def __str__(self) -> str:
        fix = _FIXES.get(self.shortage, "Give --cache-dir a folder that can be written.")
        return f"The machine failed while {self.doing}: {os.strerror(self.shortage)}. {fix}"


def memory_limits() -> list[int]:
    """What `ulimit -d` and `ulimit -v` allow this process, where they are set."""
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    return [limit for limit in limits if limit != resource.RLIM_INFINITY]


def shortage_named_in(text: str, memory_is_limited: bool = False) -> int | None:
    """The errno of the trouble that a library's message names. What it quotes, such as a node's name, doesn't count."""
    said = _QUOTED.sub("", text)
    if _NO_MEMORY.search(said):
        return errno.ENOMEM
    if _NO_THREAD.search(said):
        # A thread's stack counts against a limit on memory.
        return errno.ENOMEM if memory_is_limited or memory_limits() else errno.EAGAIN
    if _NOT_WRITTEN.search(said):
        return errno.EIO
    return next((number for number in _FIXES if os.strerror(number) in said), None)


def shortage_behind(error: BaseException) -> int | None:
    """The errno of the machine's trouble, if that is what the error or one of its causes is."""
    if isinstance(error, MachineError):
        return error.shortage
    if isinstance(error, MemoryError):
        return errno.ENOMEM
    if isinstance(error, OSError) and error.errno:
        return error.errno if error.errno in _FIXES else None
    named = shortage_named_in(str(error)[:20_000])
    return shortage_behind(error.__cause__) if error.__cause__ and not named else named


def stop_for_trouble(error: BaseException, doing: str) -> None:
    """Raises MachineError, unless the error has another cause, such as a missing file."""
    if shortage := shortage_behind(error):
        raise MachineError(shortage, doing) from None
