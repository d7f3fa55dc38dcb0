"""A model's failure, and native error texts made readable."""

import re

from ovaction.pool.worker import MEMORY_FIX, OUT_OF_MEMORY
from ovaction.records.terms import Reason
from ovaction.text import one_line

_NOISE = re.compile(
    r"Exception from \S+:\d+:|Check '.{0,400}?' failed at \S+:\d+:|FrontEnd API failed with \w+:"
    r"|\[ONNXRuntimeError\] : \d+ : \w+ :|Non-zero status code returned while running|Status Message:"
    r"|Model wasn't fully converted\.|Failed operations detailed log:|Summary:|-- Conversion is failed for: [^\n]*"
    r"|-- \S+ with a message:|While validating node '.{0,2000}?' with friendly_name '[^\n]*':",
    re.DOTALL,
)


class Fault(Exception):
    """`cause` is the part that other models with the same fault share."""

    def __init__(self, reason: Reason, message: str, cause: str | None = None) -> None:
        super().__init__(message)
        self.reason, self.message = reason, one_line(message, 2000)
        self.cause = one_line(cause or _without_particulars(message), 160)


def native_text(error: BaseException) -> str:
    # pybind11 fails to decode a message that quotes a name which isn't UTF-8.
    whole = error.object.decode(errors="replace") if isinstance(error, UnicodeDecodeError) else str(error)
    # A failed check with no message of its own says nothing but its condition.
    text = re.sub(r"Check '(.{0,400}?)' failed at \S+:\d+:?\s*$", r"Check failed: \1", whole[:20_000])
    text = re.sub(r"While validating ONNX node '<Node\((\w+)\): (.{0,1000}?)>':", r'\1 node "\2":', text)
    return " ".join(_NOISE.sub(" ", text).split()).removeprefix("-- ") or whole.strip() or type(error).__name__


def fault_from(error: Exception, reason: Reason) -> Fault:
    if isinstance(error, Fault):
        return error
    text = native_text(error)
    if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(text):
        return Fault("out-of-memory", f"Memory ran out ({one_line(text, 300)}). {MEMORY_FIX}", "out of memory")
    return Fault(reason, text)


def _without_particulars(message: str) -> str:
    text = re.sub(r' node "[^"]*":', ":", message)
    text = re.sub(r"'[^']*'|\"[^\"]*\"|\[[\d?,. ]*\]|(?<![\w-])-?\d+(\.\d+)*\b", "…", text)
    return text.partition(". ")[0].rstrip(".")
