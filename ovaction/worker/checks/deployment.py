"""The checks of a model against itself: loaded from the compile cache, in a batch, and with OpenVINO's defaults."""

import functools
import itertools
import json
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ovaction.config.schema import Properties
from ovaction.pool.machine import free_memory, usable_cores
from ovaction.records.checks import Bound, Origin, OutputCheck
from ovaction.records.results import Result
from ovaction.records.terms import Usage
from ovaction.text import abridged, one_line, round_up
from ovaction.trouble import memory_limits
from ovaction.worker.cases.generate.remarks import batch_warning
from ovaction.worker.checks.advice import new_memory_filled
from ovaction.worker.checks.own_sets import InputSet
from ovaction.worker.context import memory
from ovaction.worker.faults import Fault, detached, unless_faulty
from ovaction.worker.metrics.output_rules import label_of
from ovaction.worker.model.values import Value, dtype_name, fingerprint
from ovaction.worker.runtimes.version import MEMORY_FACTOR, Version
from ovaction.worker.usage.defaults import DEFAULTS, REMEDIES, defaults_may_differ
from ovaction.worker.usage.rows import ROWS, BatchAxes, Row, batch_axes, batch_trial, shares_scales
from ovaction.worker.usage.trials import Calls, Departure, Trial, Yardstick, in_turn

if TYPE_CHECKING:
    from ovaction.worker.runtimes.on_openvino import OpenVino

WAYS: dict[Usage, str] = {
    "cache": "when it is loaded from the compile cache",
    "batch": "in a batch",
    "defaults": "with OpenVINO's defaults",
}
_CACHE_ADVICE = (
    "That is a fault of OpenVINO, since a fresh compile is the measure. Deploy it without CACHE_DIR, or on another "
    "release."
)
_MOST_SETS = 8
_SECOND_SESSION = 2  # for each byte of weights: a copy of them, and the device's layout
# Sound models that were measured lose a few percent to an 8-bit cache or 8-bit activations.
_LOSS = 0.25


@dataclass(frozen=True)
class TriedSet:
    """The set that a way of running is tried on."""

    name: str
    origin: Origin
    digest: str
    trial: Trial


@dataclass
class Findings:
    checks: list[OutputCheck] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    trials: dict[str, Trial] = field(default_factory=dict)  # by the checks' set

    def added_to(self, result: Result) -> Result:
        """The stage stays, since it says how far the model's values were checked. An earlier failure stays too."""
        faults = list(self.faults)
        if faults and not result.failed:
            first = faults.pop(0)
            result = replace(result, status="failed", reason=first.reason, message=first.message)
            result = replace(result, cause=first.cause, rule=first.rule)
        said = [" ".join([fault.message, *fault.rule]) for fault in faults]
        new = [warning for warning in self.warnings if not any(warning[:60] in known for known in result.warnings)]
        return replace(result, checks=(*result.checks, *self.checks), warnings=(*result.warnings, *said, *new))


class Deployment:
    """By the time of `check`, `session` has the model compiled, and has written it to any `session.cache_folder`."""

    def __init__(self, version: Version, session: "OpenVino", usages: Sequence[Usage]) -> None:
        self._version, self._session, self._usages = version, session, usages
        self._tries_defaults = "defaults" in usages and defaults_may_differ(version)
        self._ahead: dict[Usage, Future[OpenVino]] = {}
        self._found = Findings()

    def compile_ahead(self) -> None:
        """A compile keeps one core busy, so that for the defaults can run beside the model's first."""
        if self._tries_defaults and usable_cores() > 1 and _room() > MEMORY_FACTOR * self._version.size:
            session = self._session.with_properties(DEFAULTS)
            session.model = session.model.clone()  # each compile may reshape its own
            self._ahead["defaults"] = self._thread.submit(self._compiled, session)

    def load_ahead(self) -> None:
        """Then the same thread can load it from the cache, beside the search for inputs, which isn't timed."""
        model, folder = self._version.model, self._session.cache_folder
        if self._ahead and folder and not (model.samples or model.data.present):
            self._ahead["cache"] = self._thread.submit(self._second_session, {"CACHE_DIR": folder})

    @functools.cached_property
    def _thread(self) -> ThreadPoolExecutor:
        return self._version.context.enter_context(ThreadPoolExecutor(1))

    def _session_for(self, usage: Usage, properties: Properties) -> "OpenVino":
        return self._ahead.pop(usage).result() if usage in self._ahead else self._second_session(properties)

    def check(self, sets: Sequence[InputSet], so_far: Result) -> Findings:
        """Memory that is enough to run a model may be too little for a second session, which is no fault of its."""
        self._sets, self._so_far = sets, so_far
        context = self._version.context
        for usage in self._usages:
            context.advance(0, 0)
            try:
                self._run(usage)
            except Fault as fault:
                if fault.reason != "out-of-memory":
                    raise
                context.spent, context.repeatable = True, False
                self._found.warnings.append(f"Memory is too short to check it {WAYS[usage]}.")
            context.enter("execute", so_far=self._found.added_to(self._so_far))
        return self._found

    def _run(self, usage: Usage) -> None:
        if usage == "cache" and self._session.cache_folder and self._subject:
            self._from_cache(self._subject)
        if usage == "defaults" and self._tries_defaults and self._subject:
            self._with_defaults(self._subject)
        axes = batch_axes(self._version) if usage == "batch" else None
        if axes:
            # A detector finds nothing in noise, and real inputs may all be alike.
            for is_generated in (False, True):
                self._in_a_batch(axes, [each for each in self._sets if (each.origin == "generated") == is_generated])

    def _second_session(self, properties: Properties) -> "OpenVino":
        """Raises a Fault before the system would kill the process for it."""
        if _room() < _SECOND_SESSION * self._version.size:
            raise Fault("out-of-memory", "There is no room for a second session.")
        return self._compiled(self._session.with_properties(properties))

    def _compiled(self, session: "OpenVino") -> "OpenVino":
        session.compile()
        if self._version.uses_strings:
            self._version.context.hold(session)  # releasing it may end the process
        return session

    def _from_cache(self, subject: TriedSet) -> None:
        def answers() -> Calls | None:
            loaded = self._session_for("cache", {"CACHE_DIR": self._session.cache_folder or ""})
            if not loaded.came_from_cache:
                self._found.warnings.append("OpenVINO can't load it from its compile cache, so that wasn't checked.")
                return None
            # Memory that it fails to set may otherwise still hold the right answer.
            with new_memory_filled():
                return in_turn(loaded, subject.trial.calls)

        if said := self._hold("cache", subject, answers):
            self._fail("cache", f"{said} {_CACHE_ADVICE}")

    def _in_a_batch(self, axes: BatchAxes, sets: Sequence[InputSet]) -> None:
        inputs = [(each, values) for each in sets[:_MOST_SETS] if (values := _inputs_of(each)) is not None]
        rows = axes.batch_of(values for _, values in inputs)
        if not rows:
            return
        first = fingerprint(rows[0])
        given, values = next(pair for pair in inputs if first in map(fingerprint, axes.split(pair[1])[:ROWS]))
        is_shared = shares_scales(self._version)
        if is_shared or not axes.name:
            self._warn_of_company(axes, rows, is_shared)
        tried = self._batch(axes, rows[:1] * ROWS if is_shared else rows) if axes.name else None
        if tried is None:
            return
        trial, got = tried
        trial.bounds = given.comparison.settings.recorded
        if said := self._hold("batch", TriedSet(given.name, given.origin, fingerprint(values), trial), lambda: got):
            rule = f'Each of the {ROWS} rows along "{one_line(axes.name, 100)}" must give what it gives alone.'
            self._fail("batch", f"{said} {rule} Export it with a batch that is really dynamic, or with a fixed one.")

    def _batch(self, axes: BatchAxes, rows: Sequence[Row]) -> tuple[Trial, Calls] | None:
        with unless_faulty():
            alone = list(map(self._session.run, rows))
            try:
                return batch_trial(axes, rows, self._session, alone)
            except Fault as fault:
                self._found.warnings += [batch_warning(detached(fault).message)] if axes.name else []
        return None

    def _warn_of_company(self, axes: BatchAxes, rows: Sequence[Row], is_shared: bool) -> None:
        """The rows may depend on each other for a good reason."""
        tried = self._batch(axes, rows)
        departures = self._yardstick.departures(*tried) if tried else []
        for departure in itertools.islice((each for each in departures if not each.passes), 1):
            reason = "It quantizes by the range of the whole batch" if is_shared else "If its first axis is a batch"
            output = label_of(self._version.output_names[departure.position])
            said = f'{reason}, {"so " * is_shared}a row\'s answer depends on the other rows: "{output}"'
            if not any(warning.startswith(reason) for warning in self._found.warnings):
                self._found.warnings.append(f"{said} {departure.in_words} in a batch of {ROWS}.")

    def _with_defaults(self, subject: TriedSet) -> None:
        def answers(remedy: Properties) -> Calls:
            return in_turn(self._session_for("defaults", DEFAULTS | remedy), subject.trial.calls)

        def is_mended_by(remedy: Properties) -> bool:
            with unless_faulty():
                return all(each.passes for each in self._yardstick.departures(subject.trial, answers(remedy), _LOSS))
            return False

        said = self._hold("defaults", subject, functools.partial(answers, {}), _LOSS)
        if not said:
            return
        remedy = next(filter(is_mended_by, REMEDIES), {"EXECUTION_MODE_HINT": "ACCURACY"})
        named = " and ".join(f"{name}={value}" for name, value in remedy.items())
        rule = tuple(f"properties.{name} = {json.dumps(value)}" for name, value in remedy.items())
        why = "OpenVINO then quantizes a cache or activations, by itself or as the IR's runtime_options ask."
        self._fail("defaults", f"{said} {why} {named} mends it. Deploy it with that, and say so in this rule:", rule)

    def _hold(self, usage: Usage, subject: TriedSet, answers: Callable[[], Calls | None], loss: float = 0.0) -> str:
        """Adds the checks, and says in a sentence what the first that fails found."""
        names, way = list(map(label_of, self._version.output_names)), WAYS[usage]
        name = name_of_check(subject.name, usage)
        blank = OutputCheck(name, "", "", (), False, origin=subject.origin, inputs=subject.digest, usage=usage)

        def unanswered(why: str) -> list[OutputCheck]:
            problem = f"can't be computed {way} ({why})"
            return [replace(blank, output=output, problem=problem, fault="error") for output in names]

        known = self._found.added_to(self._so_far)
        if_it_dies = (*known.checks, *unanswered("the run ended"))
        self._version.context.enter("execute", so_far=replace(known, checks=if_it_dies))
        try:
            got = answers()
            departures = self._yardstick.departures(subject.trial, got, loss) if got else []
            checks = [_check(replace(blank, output=names[each.position]), each, subject.trial) for each in departures]
        except Fault as fault:
            checks = unanswered(abridged(detached(fault).message, 500).rstrip("."))
        # The model's own test reports an output that differs from one plain run to the next.
        unstable = {check.output for check in self._so_far.checks if check.unstable}
        checks = [check for check in checks if check.output not in unstable]
        self._found.checks += checks
        self._found.trials[name] = subject.trial
        return next((f'{subject.name}: the output "{c.output}" {c.problem}.' for c in checks if not c.passed), "")

    def _fail(self, usage: Usage, message: str, rule: tuple[str, ...] = ()) -> None:
        self._found.faults.append(Fault("mismatch", message, f"other answers {WAYS[usage]}", rule))

    @functools.cached_property
    def _yardstick(self) -> Yardstick:
        return Yardstick(self._version, self._session.precision)

    @functools.cached_property
    def _subject(self) -> TriedSet | None:
        """A decoder's loop, or else the first set that runs, with real inputs before generated ones."""
        if "logits" in self._version.output_names:
            from ovaction.worker.usage.decoding import decoding_trial

            if decoded := decoding_trial(self._version, self._session):
                return TriedSet("decoded tokens", "generated", fingerprint(decoded.calls[0]), decoded)
        for given in sorted(self._sets, key=lambda each: each.origin == "generated")[:_MOST_SETS]:
            # What shapes only a state shows from the second call on.
            for count in (2, 1) if self._version.is_stateful else (1,):
                with unless_faulty():
                    calls, plainly = [given.read().inputs] * count, functools.partial(in_turn, self._session)
                    trial = Trial(calls, plainly(calls), plainly, given.comparison.settings.recorded)
                    return TriedSet(given.name, given.origin, fingerprint(calls[0]), trial)
        return None


def _room() -> int:
    return min([free_memory(), *(limit - memory("VmData") for limit in memory_limits())])


def name_of_check(set_name: str, usage: Usage) -> str:
    return f"{set_name}, {WAYS[usage].removeprefix('when it is ')}"


def _check(blank: OutputCheck, departure: Departure, trial: Trial) -> OutputCheck:
    assert blank.usage
    expected = trial.expected[-1][departure.position]
    limit = round_up(min(departure.limit, 1e300))
    bound = Bound(0.0, 0.0, "measured: the noise of the model's own answers", relative_rms=limit, measured=True)
    check = replace(blank, dtype=dtype_name(expected), shape=expected.shape, bound=bound, passed=departure.passes)
    check = replace(check, drift=departure.error if math.isfinite(departure.error) else None)
    if departure.passes:
        return check
    # What a cache loses is often memory that was never set.
    problem = f"{departure.in_words} {WAYS[blank.usage]}"
    return replace(check, problem=problem, fault=departure.fault, unstable=blank.usage == "cache")


def _inputs_of(given: InputSet) -> list[Value] | None:
    with unless_faulty():
        return given.read().inputs
    return None
