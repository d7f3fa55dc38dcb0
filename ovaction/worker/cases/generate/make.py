"""The reference process's job: find valid inputs, run them, and measure the bounds."""

import os
import re
from collections.abc import Sequence

import onnx
from msgspec.structs import replace

from ovaction.protocol import Bounds, GivenSet, MadeData, MadeSet, MakeData
from ovaction.records.checks import GeneratedInputs, Origin
from ovaction.text import one_line
from ovaction.worker.cases.generate import remarks
from ovaction.worker.cases.generate.inputs import Generator
from ovaction.worker.cases.generate.recipes import Recipe, Sizes
from ovaction.worker.cases.generate.search import InputSearch, ValidSet
from ovaction.worker.cases.generate.validity import Validator
from ovaction.worker.context import Context
from ovaction.worker.faults import Fault, fault_from
from ovaction.worker.model.dataflow import known_types
from ovaction.worker.model.graph import fed_inputs, text_of
from ovaction.worker.model.skeleton import read_skeleton
from ovaction.worker.model.values import Value, packed, unpacked
from ovaction.worker.noise.measuring import Measurer
from ovaction.worker.runtimes.reference import REFERENCES

_DRAWS = 3  # a first set that lands on a near tie is drawn again
# ONNX Runtime starts its messages with a file, a C++ function and the condition that failed.
_SOURCE_LOCATION = re.compile(r"/onnxruntime_src/\S+:\d+ .*?\)( const)? (\[with .*?\] )?(.*? was false\. )?")


def make_data(job: MakeData, context: Context) -> MadeData:
    skeleton = read_skeleton(job.path, onnx.ModelProto)
    try:
        made = _make(job, skeleton)
    except Exception as error:
        made = _failure(fault_from(error, "no-reference"), job, skeleton.graph)
    context.spent = not made.repeatable
    return made


def _make(job: MakeData, skeleton: onnx.ModelProto) -> MadeData:
    types, settings = known_types(skeleton), job.settings
    generator, objection = None, None
    try:
        # First, so that a wrong rule is reported even where the reference can't open the model.
        generator = Generator(skeleton.graph, types, settings.inputs, settings.seed) if job.generate else None
    except Fault as fault:
        if fault.reason != "no-inputs" or not job.given:
            raise
    maker = _Maker(job, types)
    try:
        if generator:
            maker.generate(generator)
    except Fault as fault:
        if fault.reason != "no-inputs":
            raise
        objection = fault
    for given in job.given:
        maker.add_given(given)
    if objection and not maker.sets:
        raise objection
    return maker.answer()


def _failure(fault: Fault, job: MakeData, graph: onnx.GraphProto) -> MadeData:
    if fault.reason == "bad-test-data":
        return MadeData(reason="bad-test-data", why=fault.message, message=fault.message)
    said = _said(fault.message, job)
    if fault.reason == "no-inputs":
        rule = remarks.rule_to_fill_in(graph)
        advice = "Ship test data, or put the right shapes and values in this rule:" if rule else "Ship test data."
        return replace(remarks.no_data("no-inputs", f"no valid inputs were found: {said}", advice), rule=rule)
    made = remarks.no_data("no-reference", f"the reference {job.settings.reference} can't run it: {said}")
    return replace(made, repeatable=fault.reason != "out-of-memory")


def _said(message: str, job: MakeData) -> str:
    """Without the model's folder, which means nothing where the result is read."""
    for path in (os.path.realpath(job.path), job.path):
        message = message.replace(os.path.dirname(path) + "/", "")
    return one_line(_SOURCE_LOCATION.sub("", message), 500).rstrip(".")


class _Maker:
    def __init__(self, job: MakeData, types: dict[str, onnx.ValueInfoProto]) -> None:
        self._job = job
        reference = REFERENCES[job.settings.reference](job.path)
        model = reference.read()
        self._inputs, self._outputs = fed_inputs(model.graph), list(model.graph.output)
        for port in (*self._inputs, *self._outputs):
            kind = port.type.tensor_type.elem_type
            if not reference.carries(kind):
                name = onnx.TensorProto.DataType.Name(kind).lower()
                raise Fault("no-reference", f"it has no {name}; try --reference onnx")
        self._reference_name = reference.name
        self._validator = Validator(model, types, reference)
        self._measurer = Measurer(model, types, reference, job.precision)
        self._spares_noise = job.may_spare_noise and self._measurer.is_smooth
        self._bounds = self._measurer.least_bounds if self._spares_noise else self._measurer.bounds
        self.sets: list[MadeSet] = []
        self._made = MadeData()

    def generate(self, generator: Generator) -> None:
        search = InputSearch(generator, self._outputs, self._validator.judge)
        first = self._add_first(search)
        left_out = self._left_out([self.sets[0].bounds])
        # Where ties spoil every draw of the first set, they would spoil the others.
        is_hopeless = len(left_out) == len(self._outputs) and self._tied(left_out)
        for found in () if self._job.first_only or is_hopeless else search.others(first, self._job.settings.corners):
            try:
                self._add_further(found)
            except Exception as error:
                search.drop(found.name, fault_from(error, "no-inputs"))
        names = (one_line(text_of(port.name)) for port in self._inputs)
        generated = GeneratedInputs(
            generator.seed,
            {name: value.shape for name, value in zip(names, first.inputs, strict=True)},
            self._reference_name,
            tuple(made.name for made in self.sets),
            {name: _said(why, self._job) for name, why in search.dropped.items()},
        )
        warnings = (remarks.batch_warning(_said(search.batch_refusal, self._job)),) if search.batch_refusal else ()
        self._made = MadeData(generated, warnings=warnings, repeatable=not search.ran_out_of_memory)

    def _add_first(self, search: InputSearch) -> ValidSet:
        for draw in range(_DRAWS):
            first = search.first(draw)
            bounds = self._bounds(first.inputs, first.outputs)
            if not self._tied(self._left_out([bounds])):
                break
        self.sets.append(self._generated_set(first, bounds))
        return first

    def _add_further(self, found: ValidSet) -> None:
        bounds = self._bounds(found.inputs, found.outputs)
        if len(self._left_out([bounds])) == len(self._outputs):
            raise Fault("nondeterministic", "no output can be compared by value")
        self.sets.append(self._generated_set(found, bounds))

    def _generated_set(self, found: ValidSet, bounds: Bounds) -> MadeSet:
        return self._made_set(found.name, "generated", found.inputs, found.outputs, bounds)

    def add_given(self, given: GivenSet) -> None:
        try:
            if not all(given.inputs):
                raise Fault("no-reference", "an input is no tensor")
            inputs = unpacked(given.inputs)
            # Real inputs are valid by being real. Made-up ones must show it.
            is_made_up = given.origin == "generated"
            outputs = self._validator.judge(inputs, Recipe(Sizes(1))) if is_made_up else self._validator.run(inputs)
            bounds = self._bounds(inputs, outputs)
        except Exception as error:
            fault = fault_from(error, "no-reference")
            refused = self._made.refused | {given.name: _said(fault.message, self._job)}
            repeatable = self._made.repeatable and fault.reason != "out-of-memory"
            self._made = replace(self._made, refused=refused, repeatable=repeatable)
        else:
            self.sets.append(self._made_set(given.name, given.origin, inputs, outputs, bounds))

    def answer(self) -> MadeData:
        made = replace(self._made, sets=tuple(self.sets), spared_noise=self._spares_noise)
        random = self._measurer.random
        bounds = [each.bounds for each in self.sets]
        left_out = self._left_out(bounds) if bounds else []
        why = remarks.why_left_out(left_out, random)
        if bounds and len(left_out) == len(self._outputs):
            if not self._tied(left_out) and random.isdisjoint(port.name for port in left_out):
                raise Fault("no-reference", "its outputs are not tensors")
            clause = f"output can be compared by value: {why}"
            return replace(made, reason="nondeterministic", why=f"no {clause}", message=f"No {clause}.")
        warnings = [f"Not compared by value: {why}."] if left_out else []
        return replace(made, warnings=(*made.warnings, *warnings, *remarks.wide_bound_warnings(bounds)))

    def _left_out(self, bounds_of_sets: Sequence[Bounds]) -> list[onnx.ValueInfoProto]:
        """The outputs that none of the sets can compare."""

        def is_left_out(name: str) -> bool:
            return all(name in bounds and bounds[name] is None for bounds in bounds_of_sets)

        return [port for port in self._outputs if is_left_out(text_of(port.name))]

    def _tied(self, left_out: list[onnx.ValueInfoProto]) -> bool:
        return any(port.name not in self._measurer.random and port.type.HasField("tensor_type") for port in left_out)

    def _made_set(
        self, name: str, origin: Origin, inputs: list[Value], outputs: list[Value], bounds: Bounds
    ) -> MadeSet:
        return MadeSet(name, origin, _packed(inputs, self._inputs), _packed(outputs, self._outputs), bounds)


def _packed(values: list[Value], ports: Sequence[onnx.ValueInfoProto]) -> tuple[bytes, ...]:
    return tuple(packed(value, text_of(port.name)) for value, port in zip(values, ports, strict=True))
