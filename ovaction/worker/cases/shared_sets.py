"""The sets of inputs that both models take."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from msgspec.structs import replace

from ovaction.config.plan import Settings
from ovaction.config.schema import InputRule
from ovaction.ports import counterparts
from ovaction.protocol import Bounds, GivenSet, MadeSet, MakeData
from ovaction.records.checks import Origin
from ovaction.worker.cases.client import SETS_AT_A_TIME, ask_reference, batches, given_set, inputs_alone, loaded_set_of
from ovaction.worker.cases.sample_sets import sample_sets
from ovaction.worker.faults import Fault
from ovaction.worker.model.data_sets import LoadedSet, read_set
from ovaction.worker.model.graph import fed_inputs, text_of
from ovaction.worker.model.values import Value, converted, fingerprint, fits, packed, unpacked
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version


@dataclass(eq=False)
class SharedSet:
    name: str
    origin: Origin
    digest: str
    read_inputs: Callable[[], tuple[list[Value], list[Value]]]  # as the old and the new model take them
    # What the reference says of the old model, if it has been asked and could run the set.
    bounds: Bounds | None = None
    read_expected: Callable[[], list[Value]] = list

    @property
    def old(self) -> list[Value]:
        return self.read_inputs()[0]

    @property
    def new(self) -> list[Value]:
        return self.read_inputs()[1]

    @property
    def expected(self) -> list[Value]:
        return self.read_expected()


class SharedSets:
    """Bounds are measured on the old model under its own settings, so that no change can widen them."""

    def __init__(self, old: Version, new: Version) -> None:
        self.old, self.new, self.context = old, new, old.context
        self.precision = "f32"  # what the device computes in, which the bounds are measured for
        self.is_smooth = False  # the old model, if the reference has said so and has spared its bounds
        self.sets: list[SharedSet] = []
        self._by_digest: dict[str, SharedSet] = {}
        self.untaken: list[str] = []  # the sets that only one of the two takes
        self.unreadable: list[Fault] = []  # of samples
        self.undefined: set[str] = set()  # the sets that the reference refused
        self._obstacle = ""  # why none could be generated
        self._old_samples: list[LoadedSet] = []
        self._asked: set[str] = set()  # the sets that the reference was given

    @property
    def why_none(self) -> str:
        """A clause, for where there is no set."""
        return self._obstacle.rstrip(".") or "no valid inputs were found"

    def add_samples(self) -> None:
        for owner in (*self.new.data_owners, *self.old.data_owners):
            for read in sample_sets(owner).values():
                try:
                    sample = read()
                except Fault as fault:
                    self.unreadable.append(fault)
                    continue
                self.add(sample, "sample", owner)
                if owner is self.old and not owner.model.data.sets and len(self._old_samples) < SETS_AT_A_TIME:
                    self._old_samples.append(sample)

    def add_test_data(self) -> None:
        for owner in (*self.new.data_owners, *self.old.data_owners):
            for data_set in owner.model.data.sets:
                # The model's own tests report a set that can't be read.
                with contextlib.suppress(Fault):
                    self.add(read_set(data_set, owner.graph), "shipped", owner)

    def add_generated(self, session: Session | None) -> None:
        """`session` has the old model. Where there is no reference, it decides which inputs are valid."""
        # An IR's source names its sizes, and has a reference.
        old, new = self.old.source or self.old, self.new
        made = self._generate(old, old.settings, session)
        untaken = [sample for sample in made if translated(sample.inputs, old, new) is None]
        narrowed = self._with_fixed_sizes(untaken[0].inputs) if untaken else old.settings
        if narrowed != old.settings:
            self._generate(old, narrowed, session, ", at the fixed sizes")
        if not any(shared.origin == "generated" for shared in self.sets) and not new.source:
            self._generate(new, new.settings, None)

    def measure(self, sets: Iterable[SharedSet]) -> None:
        unmeasured = {shared.name: shared for shared in sets if shared.bounds is None}
        unasked = [shared for shared in unmeasured.values() if shared.name not in self._asked]
        self._asked.update(unmeasured)
        for made in self.measured(unasked, self.precision):
            self._learn(unmeasured[made.name], made)

    def measured(self, sets: list[SharedSet], precision: str) -> Iterator[MadeSet]:
        """Those that the reference runs."""
        for batch in batches(sets):
            given = tuple(GivenSet(shared.name, shared.origin, tuple(map(packed, shared.old))) for shared in batch)
            job = MakeData(self.old.path, self.old.settings, precision, given, generate=False)
            made = ask_reference(job, self.context)
            self.undefined.update(made.refused)
            yield from made.sets

    def _learn(self, shared: SharedSet, made: MadeSet, spared_noise: bool = False) -> None:
        shared.read_expected = self.context.put_aside(unpacked(made.outputs))
        shared.bounds = None if spared_noise else made.bounds
        self.is_smooth |= spared_noise

    def _generate(
        self, owner: Version, settings: Settings, session: Session | None, suffix: str = ""
    ) -> list[LoadedSet]:
        # With its samples, this is what the old model's own test asked, so the answer is in the cache.
        own = self._old_samples if owner is self.old and not suffix else []
        given = tuple(given_set(sample, "sample") for sample in own)
        made = ask_reference(MakeData(owner.path, settings, self.precision, given, may_spare_noise=True), self.context)
        samples = []
        for made_set in made.sets:
            sample = loaded_set_of(made_set)
            shared = self.add(sample, made_set.origin, owner, suffix)
            if shared and owner is self.old:
                self._learn(shared, made_set, made.spared_noise)
            if made_set.origin == "generated":
                samples.append(sample)
        if made.reason == "no-reference":
            try:
                run = session.run if session and owner is self.old else None
                samples = inputs_alone(owner.file.proto, settings, run)
            except Fault as fault:
                self._obstacle = self._obstacle or fault.message
            for sample in samples:
                self.add(sample, "generated", owner, suffix)
        elif not samples:
            self._obstacle = self._obstacle or made.why or made.message
        return samples

    def _with_fixed_sizes(self, example: list[Value]) -> Settings:
        """The old model's settings, with a rule for each input of which the new model has fixed a size."""
        old, new = self.old.source or self.old, self.new
        rules = dict(old.settings.inputs)
        names = [text_of(port.name) for port in fed_inputs(old.graph)]
        for index, position in counterparts(old.interface.inputs, new.interface.inputs).items():
            declared, tried = new.interface.inputs[position].shape, example[index].shape
            if declared is None or len(declared) != len(tried):
                continue
            shape = tuple(size if isinstance(size, int) else used for size, used in zip(declared, tried, strict=True))
            if shape != tried:
                rules[names[index]] = replace(rules.get(names[index], InputRule()), shape=shape)
        return replace(old.settings, inputs=rules)

    def add(self, sample: LoadedSet, origin: Origin, owner: Version, suffix: str = "") -> SharedSet | None:
        """None where only one model takes it."""
        old, new = (translated(sample.inputs, owner, target) for target in (self.old, self.new))
        name = sample.name + suffix
        if old is None or new is None:
            self.untaken.append(name)
            return None
        digest = fingerprint(new if len(new) > len(old) else old)
        if digest in self._by_digest:
            return self._by_digest[digest]
        while any(known.name == name for known in self.sets):
            name += " (the other side's)"
        shared = self._by_digest[digest] = SharedSet(name, origin, digest, self.context.put_aside((old, new)))
        self.sets.append(shared)
        return shared


def translated(values: Sequence[Value], origin: Version, target: Version) -> list[Value] | None:
    """None where the target doesn't take them, or needs more."""
    sources = counterparts(target.interface.inputs, origin.interface.inputs)
    if len(sources) < len(target.interface.inputs):
        return None
    taken = []
    for index, (port, declared) in enumerate(zip(target.interface.inputs, fed_inputs(target.graph), strict=True)):
        value = values[sources[index]]
        kind = declared.type.tensor_type.elem_type
        if kind and isinstance(value, np.ndarray):
            value = converted(value, onnx.helper.tensor_dtype_to_np_dtype(kind))
            if value is None or not (port.shape is None or fits(value.shape, port.shape)):
                return None
        taken.append(value)
    return taken
