"""The execution test: runs each set of inputs, and compares every output."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ovaction.records.checks import CheckFault, OutputCheck
from ovaction.records.results import Result
from ovaction.records.terms import Stage
from ovaction.worker.checks.outcome import SetOutcome, result_of
from ovaction.worker.checks.own_sets import InputSet
from ovaction.worker.context import Stopwatch
from ovaction.worker.faults import Fault, detached
from ovaction.worker.metrics.output_rules import label_of
from ovaction.worker.model.data_sets import LoadedSet
from ovaction.worker.model.values import Value, fingerprint
from ovaction.worker.runtimes.sessions import Session

Request = Callable[[list[Value]], list[Value]]
# Told before each step: its stage, and the checks that would stand if the process died in it.
Announce = Callable[[Stage, tuple[OutputCheck, ...] | None], None]
_DIED = "the run ended in this set"
_DOUBTFUL_SECONDS = (0.0015, 0.005)
_FURTHER_RUNS = 6


@dataclass
class _Case:
    """A set while it is run. Its oracle is the outputs that came with it: shipped, or the reference's."""

    given: InputSet
    inputs_digest: str = ""  # once they are read
    got: list[Value] | None = None
    outcome: SetOutcome | None = None

    @property
    def name(self) -> str:
        return self.given.name

    @functools.cached_property
    def values(self) -> LoadedSet:
        values = self.given.read()
        self.inputs_digest = fingerprint(values.inputs)
        return values


class Execution:
    """Takes the sets in turn. One that can't be read or run doesn't stop the others.

    With `reuse`, one infer request serves them all, as in a server, and the first runs again at the end.
    """

    def __init__(self, session: Session, announce: Announce = lambda *_: None, reuse: bool = False) -> None:
        self._session, self._announce, self._reuse = session, announce, reuse
        self._request: Request | None = None  # one that has run before
        self._first: _Case | None = None
        self._outcomes: dict[str, SetOutcome] = {}
        self._seconds: dict[str, float] = {}

    def run(self, sets: Sequence[InputSet]) -> Result:
        # Real inputs come first: OpenVINO may keep kernels that suit only its first call, such as one frame of sound.
        for given in sorted(sets, key=lambda given: given.origin == "generated"):
            self._serve(given)
        if self._first and self._request:
            self._repeat(self._first, self._request)
        # Only the first set has had a warm run.
        seconds = next(iter(self._seconds.values()), None)
        outcomes = {given.name: self._outcomes[given.name] for given in sets}
        return replace(result_of(outcomes), inference_seconds=seconds)

    def _compare(self, case: _Case, got: list[Value]) -> None:
        # A repeated set most often gives the same bits, and a digest costs less than a comparison.
        if case.got is None or fingerprint(got) != fingerprint(case.got):
            self._announce("compare", None)
            case.got, case.outcome = got, SetOutcome(_checks(case, got), case.values.warnings)

    def _serve(self, given: InputSet) -> None:
        used, case = self._request, _Case(given)
        request = used or self._session.new_request()
        outcome = self._outcome(case, request, _died(given))
        if self._reuse and not self._outcomes:
            self._first = case
        # After an error, the request's state is in doubt.
        self._request = request if self._reuse and not outcome.fault else None
        if used and outcome.failed:
            outcome = self._outcome(_Case(given), self._session.new_request(), _died(given)).with_reused(outcome)
        self._outcomes[given.name] = outcome

    def _repeat(self, first: _Case, request: Request) -> None:
        fresh = self._outcomes[first.name]
        if not any(check.passed for check in fresh.checks):
            return
        again = self._outcome(first, request, fresh.with_reused(_died(first.given)))
        self._outcomes[first.name] = fresh.with_reused(again)
        if not again.failed:
            self._time_again(first, request)

    def _time_again(self, case: _Case, request: Request) -> None:
        """A busy machine makes a tiny model look slow enough to be worth timing."""
        least, most = _DOUBTFUL_SECONDS
        with contextlib.suppress(Fault):
            for _ in range(_FURTHER_RUNS):
                if least < self._seconds[case.name] < most:
                    self._answer(request, case)

    def _outcome(self, case: _Case, request: Request, if_it_dies: SetOutcome) -> SetOutcome:
        outcomes = self._outcomes | {case.name: if_it_dies}
        self._announce("execute", tuple(check for outcome in outcomes.values() for check in outcome.checks))
        try:
            self._compare(case, self._answer(request, case))
        except Fault as fault:
            return _stopped_by(detached(fault), case)
        assert case.outcome
        return case.outcome

    def _answer(self, request: Request, case: _Case) -> list[Value]:
        inputs, stopwatch = case.values.inputs, Stopwatch(case.given.comparison.settings.device)
        try:
            got = request(inputs)
        except Fault as fault:
            raise Fault(fault.reason, f"{case.name}: {fault.message}", fault.cause) from None
        self._seconds[case.name] = min(stopwatch.seconds, self._seconds.get(case.name, float("inf")))
        return got


def _checks(case: _Case, got: list[Value]) -> list[OutputCheck]:
    given = case.given
    found = given.comparison.checks(got, case.values, shipped=given.origin == "shipped")
    return [replace(check, origin=given.origin, inputs=case.inputs_digest) for check in found]


def _stopped_by(fault: Fault, case: _Case) -> SetOutcome:
    kind: CheckFault = "bad-data" if fault.reason == "bad-test-data" else "error"
    return SetOutcome(_not_compared(case.given, kind, fault.cause, case.inputs_digest), fault=fault)


def _died(given: InputSet) -> SetOutcome:
    return SetOutcome(_not_compared(given, "error", _DIED))


def _not_compared(given: InputSet, fault: CheckFault, why: str, inputs: str = "") -> list[OutputCheck]:
    problem = f"was not compared ({why})"
    check = OutputCheck(given.name, "", "", (), False, problem=problem, fault=fault, inputs=inputs)
    check = replace(check, origin=given.origin)
    # A set that only had to run fails too. So does a model with no outputs.
    names = given.comparison.compared_names() or given.comparison.names or [""]
    return [replace(check, output=label_of(name)) for name in names]
