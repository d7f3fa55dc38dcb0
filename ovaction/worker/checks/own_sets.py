"""The sets of inputs that a model is tested on, and what each is held to."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from ovaction.config.plan import beyond_tolerances
from ovaction.models import DataSet
from ovaction.protocol import Bounds, GivenSet, MadeData, MadeSet, MakeData
from ovaction.records.checks import Origin, OutputCheck
from ovaction.worker.cases.client import ask_reference, batches, given_set, loaded_set_of, settings_for
from ovaction.worker.cases.sample_sets import sample_sets
from ovaction.worker.faults import Fault, bad_data, throw
from ovaction.worker.metrics.output_rules import OutputRules
from ovaction.worker.model.data_sets import LoadedSet, read_set
from ovaction.worker.model.values import fingerprint
from ovaction.worker.noise.noise import GRADES
from ovaction.worker.runtimes.version import Version


@dataclass(frozen=True)
class InputSet:
    """A set that is yet to be read."""

    name: str
    read: Callable[[], LoadedSet]  # raises a Fault
    comparison: OutputRules
    origin: Origin = "shipped"


@dataclass
class ModelSets:
    sets: list[InputSet]  # shipped, generated, then samples
    made: MadeData = field(default_factory=MadeData)  # the reference's answer, where it was asked
    warnings: list[str] = field(default_factory=list)

    def need_noise(self, checks: Sequence[OutputCheck]) -> bool:
        """Whether its measure was spared, and OpenVINO doesn't lie so near the reference that it has no say."""
        near = GRADES["f32"].share
        return self.made.spared_noise and any(not c.passed or c.largest_error > near * c.magnitude for c in checks)

    def drop(self, given: InputSet, why: str) -> None:
        self.sets.remove(given)
        generated = self.made.generated
        if generated and given.name in generated.sets:
            names = tuple(name for name in generated.sets if name != given.name)
            generated = replace(generated, sets=names, dropped=generated.dropped | {given.name: why})
            self.made = replace(self.made, generated=generated)
        else:
            self.warnings.append(f"{given.name} was not compared: {why}.")


class SetFinder:
    def __init__(self, version: Version, precision: str) -> None:
        """`precision` is what the device computes in."""
        self.version, self.model, self.context, self.precision = version, version.model, version.context, precision
        self.comparison = OutputRules(version.output_names, version.settings, version.hooks.postprocess)

    def find(self, may_spare_noise: bool = False) -> ModelSets:
        """Asks the reference only if a set needs it."""
        found = self._all_sets(may_spare_noise)
        for given in found.sets[1:]:
            why = given.comparison.refusal(given.read) if self._is_generated(given) else None
            if why:
                found.drop(given, why)
        return found

    def _is_generated(self, given: InputSet) -> bool:
        recorded = self.comparison.settings.recorded_sets.get(given.name)
        return (recorded.origin if recorded else given.origin) == "generated"

    def _all_sets(self, may_spare_noise: bool) -> ModelSets:
        settings = self.comparison.settings
        shipped = [self._shipped(data_set) for data_set in self.model.data.sets]
        unreadable: list[InputSet] = []
        wanted: Iterator[GivenSet] = self._samples(unreadable)
        if settings.tolerance == "measured" and self.takes_measured_bounds:
            wanted = itertools.chain(wanted, _given(shipped))
        found, from_reference = ModelSets(shipped), []
        generate = settings.corners or not shipped
        for number, given in enumerate(batches(wanted, at_least_one=generate)):
            made = self._ask(given, generate and not number, may_spare_noise)
            from_reference += [self._from_reference(one) for one in made.sets if one.origin != "shipped"]
            found.sets = _with_measured_bounds(found.sets, made)
            found.warnings += [*made.warnings, *_not_served(given, made)]
            if not number:
                found.made = replace(made, sets=())
        if shipped and settings.corners and not found.made.generated:
            why = found.made.why.rstrip(".") or "no valid inputs were found"
            found.warnings.append(f"No corners were tried: {why}.")
        found.sets = [*found.sets, *from_reference, *unreadable]
        return found

    @property
    def takes_measured_bounds(self) -> bool:
        """Whether `tolerance = "measured"` has a say in the bounds of the shipped data."""
        return not self.comparison.settings.sets_tolerance and not self.comparison.settings.from_reference

    def measured(self, shipped: list[InputSet]) -> list[InputSet]:
        """These sets as `tolerance = "measured"` would hold them."""
        return _with_measured_bounds(shipped, self._ask(list(_given(shipped)), generate=False))

    def _ask(self, given: list[GivenSet], generate: bool, may_spare_noise: bool = False) -> MadeData:
        job = MakeData(self.version.path, self.comparison.settings, self.precision, tuple(given), generate)
        if not self.model.data.sets:
            # Every step asks this first, so that one answer in the cache serves them all.
            made = ask_reference(replace(job, may_spare_noise=True), self.context)
            if may_spare_noise or not made.spared_noise:
                return made
        return ask_reference(job, self.context)

    def _shipped(self, data_set: DataSet) -> InputSet:
        settings = self.comparison.settings
        bounds = settings.recorded
        recorded = settings.recorded_sets.get(data_set.name)
        if recorded:
            bounds = bounds if recorded.outputs is None else recorded.outputs
        comparison = self.comparison.under(replace(settings, recorded=as_chosen(bounds)))
        if settings.problem:
            refuse = partial(throw, bad_data(settings.problem))
            return InputSet(data_set.name, refuse, comparison, "shipped")
        read = partial(read_set, data_set, self.version.graph)
        return InputSet(data_set.name, read, comparison, "shipped")

    def _samples(self, unreadable: list[InputSet]) -> Iterator[GivenSet]:
        """Those to compare with the reference. Any that can't be read goes into `unreadable`."""
        known = self.comparison.settings.recorded_sets
        recorded = {known[data_set.name].inputs for data_set in self.model.data.sets if data_set.name in known}
        for name, read in sample_sets(self.version).items():
            try:
                sample = read()
            except Fault:
                unreadable.append(InputSet(name, read, self.comparison, "sample"))
                continue
            if fingerprint(sample.inputs) not in recorded:
                yield given_set(sample, "sample")

    def _from_reference(self, made: MadeSet) -> InputSet:
        settings = self.comparison.settings
        if settings.recorded != beyond_tolerances(settings.recorded):
            # A recording's bounds are in force, so rtol and atol only sum them up, for ONNX's own tools.
            settings = replace(settings, rtol=None, atol=None)
        comparison = self.comparison.under(settings_for(settings, made.bounds))
        return InputSet(made.name, self.context.put_aside(loaded_set_of(made)), comparison, made.origin)


def _not_served(given: list[GivenSet], made: MadeData) -> Iterator[str]:
    served = {found.name for found in made.sets}
    for wanted in given:
        if wanted.name not in served:
            loss = "was not compared" if wanted.origin == "sample" else "keeps the default tolerance"
            why = made.refused.get(wanted.name) or made.why
            yield f"{wanted.name} {loss}: {why.rstrip('.')}."


def as_chosen(bounds: Bounds) -> Bounds:
    """Once a bound is in a file, someone answers for it, and the gate must list it if it is loosened."""
    return {name: bound and replace(bound, measured=False) for name, bound in bounds.items()}


def _given(shipped: list[InputSet]) -> Iterator[GivenSet]:
    for input_set in shipped:
        with contextlib.suppress(Fault):  # the execution test reports it
            yield given_set(input_set.read(), "shipped")


def _with_measured_bounds(shipped: list[InputSet], made: MadeData) -> list[InputSet]:
    bounds = {found.name: found.bounds for found in made.sets if found.origin == "shipped"}
    return [_held_to(bounds[given.name], given) if given.name in bounds else given for given in shipped]


def _held_to(bounds: Bounds, shipped: InputSet) -> InputSet:
    # Shipped data is compared even where the reference can't repeat itself.
    measured: Bounds = {name: bound for name, bound in bounds.items() if bound}
    comparison = shipped.comparison.under(replace(shipped.comparison.settings, recorded=measured))
    return dataclasses.replace(shipped, comparison=comparison)
