"""Decides how often a model is tried, so that it is blamed only for its own faults."""

from collections.abc import Callable, Generator

from msgspec.structs import replace

from ovaction.pool.scheduler import Attempt, Isolation
from ovaction.pool.worker import Ending
from ovaction.protocol import Check, Checked
from ovaction.records.results import Result
from ovaction.records.terms import STAGES

# A process each costs about as much as a small model. It is worth that until a zoo fails wholesale.
_OWN_PROCESSES = 20
_FATAL = ("crash", "timeout", "out-of-memory")


class Confirmer:
    def __init__(self) -> None:
        self._confirmations = 0

    def examine(
        self,
        job: Check,
        closes_gate: Callable[[Result], bool],
        on_start: Callable[[], None],
        on_advance: Callable[[int, int], None] = lambda done, total: None,
    ) -> Generator[Attempt, Ending, Checked]:
        def attempt(isolation: Isolation) -> Attempt:
            asked = replace(job, in_turn=isolation != "shared")
            return Attempt(asked, job.settings.timeout, isolation, on_start, on_advance)

        ending = yield attempt("shared")
        first = _checked(ending)
        if first.result.reason == "out-of-memory" and ending.had_company:
            # Other models may have taken the memory, so this try says nothing about the model.
            first = _checked((yield attempt("alone")))
            return _confirmed(first) if first.result.failed else first
        if first.result.reason != "crash" and not closes_gate(first.result):
            return first
        if not first.result.failed:
            # A pass that closes the gate stopped early. Trying again may get further.
            first = _checked((yield attempt(self._isolation_for(first.result))))
            if not first.result.failed:
                return _confirmed(first)
        second = _checked((yield attempt(self._isolation_for(first.result))))
        if second.result.reason == "crash" and first.result.reason != "crash":
            second = _checked((yield attempt("own")))
        if second.result.failed:
            return _confirmed(second)
        third = _checked((yield attempt("alone" if first.result.reason == "timeout" else "own")))
        if third.result.failed:
            return _doubted(third, "It passed one of three tries.", confirmed=True)
        if min(STAGES.index(retry.result.stage) for retry in (second, third)) < STAGES.index(first.result.stage):
            return _doubted(first, "A further try stopped before this stage.")
        warning = f"The first try failed, and two more in fresh processes passed. It said: {first.result.message}"
        return _doubted(third, warning, flaky=True)

    def _isolation_for(self, result: Result) -> Isolation:
        if result.reason in _FATAL:
            return "own" if result.reason == "crash" else "alone"
        self._confirmations += 1
        return "own" if self._confirmations <= _OWN_PROCESSES else "confirming"


def _checked(ending: Ending) -> Checked:
    if not isinstance(ending.answer, Checked):
        assert ending.death, "a job ends with its answer or with a death"
        return Checked(ending.death, ending.named, repeatable=False)
    if ending.death:
        warning = f"The process died after the result was known, as the model was released: {ending.how}."
        return _doubted(ending.answer, warning)
    return ending.answer


def _confirmed(checked: Checked) -> Checked:
    return replace(checked, result=replace(checked.result, confirmed=True))


def _doubted(checked: Checked, warning: str, **changes: bool) -> Checked:
    result = replace(checked.result, warnings=(*checked.result.warnings, warning), **changes)
    return replace(checked, result=result, repeatable=False)
