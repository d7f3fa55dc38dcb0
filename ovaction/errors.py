"""The ways in which a command ends without a verdict, and their exit codes."""

import difflib
from collections.abc import Iterable

GATE_PASSED = 0
GATE_FAILED = 1
NO_VERDICT = 2


class NoVerdictError(Exception):
    """Nothing could be judged. The message names the cause and the fix, and is shown without a traceback."""


class ConfigError(NoVerdictError):
    """A flag, config, baseline or results file can't be used."""


class SourceError(NoVerdictError):
    """A source can't be had, or holds no model."""


class MissingSourceError(SourceError, FileNotFoundError):
    """A local source isn't there."""


class RuntimeUnavailableError(NoVerdictError):
    """OpenVINO, its ONNX frontend or the device can't be used."""


class Cancelled(BaseException):
    """SIGINT or SIGTERM arrived. Not an Exception, so that no error handler swallows it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_code = 128 + signal_number


def did_you_mean(wrong: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, with a space in front; empty if none is near."""
    nearest = difflib.get_close_matches(wrong, list(known), n=1, cutoff=0.5)
    return f' Did you mean "{nearest[0]}"?' if nearest else ""
