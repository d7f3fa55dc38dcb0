"""The test of a model that has no test data, and that no reference can run: it must run."""

from msgspec.structs import replace

from ovaction.records.checks import GeneratedInputs
from ovaction.records.results import Result
from ovaction.text import abridged
from ovaction.worker.cases.client import inputs_alone
from ovaction.worker.cases.generate.remarks import rule_to_fill_in
from ovaction.worker.cases.sample_sets import sample_sets
from ovaction.worker.checks.own_sets import InputSet
from ovaction.worker.context import Stopwatch
from ovaction.worker.faults import Fault
from ovaction.worker.metrics.output_rules import OutputRules
from ovaction.worker.model.data_sets import LoadedSet
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version

_NO_VALUE_CHECKED = (
    "It runs, but nothing says what it should give: it has no test data, and no reference runs an IR. To check its "
    "values, ship test data, name its ONNX source with derived-from, or compare it with another version with against."
)
_RAN = Result("passed", "execute", "no-reference", _NO_VALUE_CHECKED)


def only_run(version: Version, session: Session) -> tuple[Result, list[InputSet]]:
    """A sample must run. Generated inputs that don't may be invalid, which nothing else can tell."""
    seconds, rules = seconds_on_samples(version, session), OutputRules(version.output_names, version.settings)
    ran = [InputSet(name, read, rules, "sample") for name, read in sample_sets(version).items()]
    try:
        sets = inputs_alone(version.file.proto, version.settings, session.run)
    except Fault as fault:
        if fault.reason != "no-inputs":
            raise
        return replace(_RAN, inference_seconds=seconds) if ran else _without_inputs(version, fault), ran
    ran += [InputSet(each.name, version.context.put_aside(each), rules, "generated") for each in sets]
    shapes = {port.name: value.shape for port, value in zip(version.interface.inputs, sets[0].inputs, strict=True)}
    generated = GeneratedInputs(version.settings.seed, shapes, "none", tuple(each.name for each in sets))
    return replace(_RAN, generated=generated, inference_seconds=seconds or _seconds_for(sets[0], version, session)), ran


def seconds_on_samples(version: Version, session: Session) -> float | None:
    """The quickest run of those that its own test takes."""
    return min((_seconds_for(read(), version, session) for read in sample_sets(version).values()), default=None)


def _seconds_for(sample: LoadedSet, version: Version, session: Session) -> float:
    stopwatch = Stopwatch(version.settings.device)
    try:
        session.run(sample.inputs)
    except Fault as fault:
        raise Fault(fault.reason, f"{sample.name}: {fault.message}", fault.cause) from None
    return stopwatch.seconds


def _without_inputs(version: Version, fault: Fault) -> Result:
    rule = rule_to_fill_in(version.graph)
    advice = "Ship test data, or put the right shapes and values in this rule:" if rule else "Ship test data."
    said = abridged(fault.message, 500).rstrip(".")
    message = f"The model has no test data, and runs on none of the inputs that were tried: {said}. {advice}"
    return Result("passed", "compile", "no-inputs", message, rule=rule)
