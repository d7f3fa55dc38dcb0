"""What a user's own Python raises: a postprocess function, or another backend."""

from ovaction.records.terms import Reason
from ovaction.worker.faults import Fault, Shortage, fault_from, native_text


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
