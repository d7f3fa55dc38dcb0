"""The execution test: runs each set of inputs, and compares every output."""

import contextlib
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from ovaction.records.checks import CheckFault, OutputCheck
from ovaction.records.results import Result
from ovaction.records.terms import Stage
from ovaction.worker.cases.datasets import LoadedSet, Value
from ovaction.worker.cases.fingerprint import fingerprint
from ovaction.worker.cases.own_sets import InputSet
from ovaction.worker.evaluate.comparison import label_of
from ovaction.worker.evaluate.outcome import SetOutcome, result_of
from ovaction.worker.faults import Fault
from ovaction.worker.runtimes.sessions import Session

Request = Callable[[list[Value]], list[Value]]
# Told before each step: its stage, and the checks that would stand if the process died in it.
Announce = Callable[[Stage, tuple[OutputCheck, ...] | None], None]
_DIED = "the run ended in this set"
_DOUBTFUL_SECONDS = (0.0015, 0.005)
_FURTHER_RUNS = 6


class Execution:
    """Takes the sets in turn. One that can't be read or run doesn't stop the others.

    With `reuse`, one infer request serves them all, as in a server, and the first runs again at the end.
    """

    def __init__(self, session: Session, announce: Announce = lambda *_: None, reuse: bool = False) -> None:
        self._session, self._announce, self._reuse = session, announce, reuse
        self._request: Request | None = None  # one that has run before
        self._first: tuple[LoadedSet, list[Value]] | None = None  # the first set, and what it gave
        self._outcomes: dict[str, SetOutcome] = {}
        self._seconds: dict[str, float] = {}

    def run(self, sets: Sequence[InputSet]) -> Result:
        for given in sets:
            self._serve(given)
        if sets and self._request:
            self._repeat(sets[0], self._request)
        # Only the first set has had a warm run.
        seconds = next(iter(self._seconds.values()), None)
        return replace(result_of(self._outcomes), inference_seconds=seconds and round(seconds, 6))

    def _serve(self, given: InputSet) -> None:
        used = self._request
        request = used or self._session.new_request()
        outcome = self._outcome(given, request)
        # After an error, the request's state is in doubt.
        self._request = request if self._reuse and not outcome.fault else None
        if used and outcome.failed:
            outcome = self._outcome(given, self._session.new_request()).with_reused(outcome)
        self._outcomes[given.name] = outcome

    def _repeat(self, first: InputSet, request: Request) -> None:
        fresh = self._outcomes[first.name]
        if not self._first or not any(check.passed for check in fresh.checks):
            return
        sample, earlier = self._first
        self._announce_with(first, fresh.with_reused(SetOutcome(_not_compared(first, "error", _DIED))))
        try:
            got = self._outputs(request, sample)
            # Most often they are the same bits, and a digest costs less than a comparison.
            again = fresh if fingerprint(got) == fingerprint(earlier) else self._compared(first, got, sample)
        except Fault as fault:
            again = _stopped_by(fault, first, fresh.checks[0].inputs)
        self._outcomes[first.name] = fresh.with_reused(again)
        if not again.failed:
            self._time_again(sample, request)

    def _time_again(self, sample: LoadedSet, request: Request) -> None:
        """A busy machine makes a tiny model look slow enough to be worth timing."""
        least, most = _DOUBTFUL_SECONDS
        with contextlib.suppress(Fault):
            for _ in range(_FURTHER_RUNS):
                if least < self._seconds[sample.name] < most:
                    self._outputs(request, sample)

    def _outcome(self, given: InputSet, request: Request) -> SetOutcome:
        self._announce_with(given, SetOutcome(_not_compared(given, "error", _DIED)))
        sample = None
        try:
            sample = given.read()
            got = self._outputs(request, sample)
            if self._reuse and not self._outcomes:
                self._first = sample, got
            return self._compared(given, got, sample)
        except Fault as fault:
            return _stopped_by(fault, given, fingerprint(sample.inputs) if sample else "")

    def _compared(self, given: InputSet, got: list[Value], sample: LoadedSet) -> SetOutcome:
        self._announce("compare", None)
        inputs = fingerprint(sample.inputs)
        checks = [replace(check, origin=given.origin, inputs=inputs) for check in _checks(given, got, sample)]
        return SetOutcome(checks, sample.warnings)

    def _announce_with(self, given: InputSet, if_it_dies: SetOutcome) -> None:
        outcomes = self._outcomes | {given.name: if_it_dies}
        self._announce("execute", tuple(check for outcome in outcomes.values() for check in outcome.checks))

    def _outputs(self, request: Request, sample: LoadedSet) -> list[Value]:
        wall, cpu = time.perf_counter(), time.process_time()
        try:
            got = request(sample.inputs)
        except Fault as fault:
            raise Fault(fault.reason, f"{sample.name}: {fault.message}", fault.cause) from None
        # A busy machine inflates the one, and several threads the other.
        seconds = min(time.perf_counter() - wall, time.process_time() - cpu)
        self._seconds[sample.name] = min(seconds, self._seconds.get(sample.name, seconds))
        return got


def _checks(given: InputSet, got: list[Value], sample: LoadedSet) -> list[OutputCheck]:
    checks = given.comparison.checks(got, sample, shipped=given.origin == "shipped")
    former = given.format_1
    if given.since > 1 or former is None:
        return [replace(check, since=given.since) for check in checks]
    if all(check.passed for check in checks) and former.compared_names() == given.comparison.compared_names():
        return checks
    passed_then = {check.output: check.passed for check in former.checks(got, sample)}
    return [replace(check, since=_since(check, passed_then.get(check.output))) for check in checks]


def _since(check: OutputCheck, passed_then: bool | None) -> int:
    is_new = passed_then is None or (passed_then and not check.passed)
    return 2 if is_new else 1


def _stopped_by(fault: Fault, given: InputSet, inputs: str) -> SetOutcome:
    if fault.reason == "out-of-memory":
        raise fault
    kind: CheckFault = "bad-data" if fault.reason == "bad-test-data" else "error"
    return SetOutcome(_not_compared(given, kind, fault.cause, inputs), fault=fault)


def _not_compared(given: InputSet, fault: CheckFault, why: str, inputs: str = "") -> list[OutputCheck]:
    problem = f"was not compared ({why})"
    check = OutputCheck(given.name, "", "", (), False, problem=problem, fault=fault, inputs=inputs)
    check = replace(check, origin=given.origin, since=given.since)
    # A set that only had to run fails too. So does a model with no outputs.
    names = given.comparison.compared_names() or given.comparison.names or [""]
    return [replace(check, output=label_of(name)) for name in names]
