"""A model's failure, and the error texts of native code and of a user's own Python made readable."""

import contextlib
import errno
import mmap
import os
import re
import threading
from typing import NoReturn

from ovaction.records.terms import Reason
from ovaction.text import one_line
from ovaction.trouble import MEMORY_FIX, memory_limits, shortage_behind

_NOISE = re.compile(
    r"Exception from \S+:\d+:|Check '.{0,400}?' failed at \S+:\d+:|FrontEnd API failed with \w+:"
    r"|\[ONNXRuntimeError\] : \d+ : \w+ :|Non-zero status code returned while running|Status Message:"
    r"|Model wasn't fully converted\.|Failed operations detailed log:|Summary:|-- Conversion is failed for: [^\n]*"
    r"|-- \S+ with a message:|While validating node '.{0,2000}?' with friendly_name '[^\n]*':",
    re.DOTALL,
)
_SPARE_FILES = 4
_SPARE_MEMORY = 16 * 2**20


class Fault(Exception):
    """`cause` is the part that other models with the same fault share."""

    def __init__(self, reason: Reason, message: str, cause: str | None = None, rule: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.rule = rule  # as in Result
        self.reason, self.message = reason, one_line(message, 2000)
        self.cause = one_line(cause or _without_particulars(message), 160)


class Shortage(BaseException):
    """The machine's trouble, which ends the run. Not an Exception, so that no handler blames the model for it."""

    def __init__(self, number: int) -> None:
        super().__init__(os.strerror(number))
        self.number = number


def native_text(error: BaseException) -> str:
    # pybind11 fails to decode a message that quotes a name which isn't UTF-8.
    whole = error.object.decode(errors="replace") if isinstance(error, UnicodeDecodeError) else str(error)
    # A failed check with no message of its own says nothing but its condition.
    text = re.sub(r"Check '(.{0,400}?)' failed at \S+:\d+:?\s*$", r"Check failed: \1", whole[:20_000])
    text = re.sub(r"While validating ONNX node '<Node\((\w+)\): (.{0,1000}?)>':", r'\1 node "\2":', text)
    return " ".join(_NOISE.sub(" ", text).split()).removeprefix("-- ") or whole.strip() or type(error).__name__


def fault_from(error: Exception, reason: Reason) -> Fault:
    """Raises Shortage where the machine is at fault, unless it is memory, of which a model may want too much."""
    if isinstance(error, Fault):
        return error
    text = native_text(error)
    shortage = shortage_behind(error) or _present_shortage()
    if shortage == errno.ENOMEM:
        return Fault("out-of-memory", f"Memory ran out ({one_line(text, 300)}). {MEMORY_FIX}", "out of memory")
    if shortage:
        raise Shortage(shortage) from None
    return Fault(reason, text)


def raise_machine_trouble(error: Exception) -> None:
    """For a handler that is about to blame a file for the error."""
    fault = fault_from(error, "not-onnx")
    if fault.reason == "out-of-memory":
        raise fault from None


def _present_shortage() -> int | None:
    """Native code often says only that a file can't be opened or a kernel can't be made, so this tries for itself."""
    try:
        with contextlib.ExitStack() as spare:
            for _ in range(_SPARE_FILES):
                spare.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        if memory_limits():
            mmap.mmap(-1, _SPARE_MEMORY, flags=mmap.MAP_PRIVATE).close()
        thread = threading.Thread()
        thread.start()
        thread.join()
    except (OSError, MemoryError, RuntimeError) as error:
        return shortage_behind(error)
    return None


def _without_particulars(message: str) -> str:
    text = re.sub(r' node "[^"]*":', ":", message)
    text = re.sub(r"'[^']*'|\"[^\"]*\"|\[[\d?,. ]*\]|(?<![\w-])-?\d+(\.\d+)*\b", "…", text)
    return text.partition(". ")[0].rstrip(".")


def fault_of_foreign_code(error: BaseException, reason: Reason, subject: str) -> Fault:
    """Whatever it is, it must not end the worker, whose death would read as a crash or a lack of memory."""
    if isinstance(error, Shortage):
        raise error
    if isinstance(error, SystemExit):
        return Fault(reason, f"{subject} called sys.exit({'' if error.code is None else repr(error.code)}).")
    if isinstance(error, Exception):
        fault = fault_from(error, reason)
        if fault.reason != reason:
            return fault
    # The text of a Python error, such as a KeyError's, often means nothing without its type.
    return Fault(reason, f"{subject} raised {type(error).__name__}: {native_text(error)}")


def bad_data(message: str, cause: str | None = None) -> Fault:
    return Fault("bad-test-data", message, cause)


def detached(fault: Fault) -> Fault:
    """A copy, since the traceback would keep the compiled model alive. A lack of memory ends the whole job."""
    if fault.reason == "out-of-memory":
        raise fault
    return Fault(fault.reason, fault.message, fault.cause, fault.rule)


class unless_faulty(contextlib.AbstractContextManager[None]):
    """For a step that may well fail: a Fault ends the step alone, but a lack of memory ends the whole job."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, Fault) and error.reason != "out-of-memory"

    def __enter__(self) -> None:
        return None


def throw(fault: Fault) -> NoReturn:
    """Stands in for a reader whose fault is already known."""
    raise fault
