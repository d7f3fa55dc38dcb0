"""The model that is being explained, the inputs on which it failed, and the reference's value of every tensor."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import onnx

from ovaction.protocol import Explain, Hooks
from ovaction.records.checks import Bound, OutputCheck, leading_failure
from ovaction.records.results import Result
from ovaction.text import abridged
from ovaction.worker.cases.fixed_sizes import with_fixed_sizes
from ovaction.worker.checks.deployment import name_of_check
from ovaction.worker.checks.own_sets import InputSet, SetFinder
from ovaction.worker.context import Context
from ovaction.worker.faults import Fault, native_text
from ovaction.worker.metrics.output_rules import label_of
from ovaction.worker.model.data_sets import LoadedSet
from ovaction.worker.model.dataflow import known_types, random_tensors
from ovaction.worker.model.graph import fed_inputs, text_of
from ovaction.worker.model.values import Value
from ovaction.worker.noise.measuring import Measurer
from ovaction.worker.runtimes.on_openvino import device_precision
from ovaction.worker.runtimes.reference import REFERENCES
from ovaction.worker.runtimes.version import version_of

# The evaluator is Python. Above this size it is asked only if the user chose it.
_SMALL_MODEL = 8 * 2**20

Types = dict[str, onnx.ValueInfoProto]


@dataclass
class ReferenceTrace:
    name: str = ""  # of the reference
    values: dict[str, Value] = field(default_factory=dict)
    bounds: dict[str, Bound | None] = field(default_factory=dict)
    agrees: bool = True  # with the expected outputs
    problem: str = "there are no inputs to run it on"  # why there are no values


class Tracer:
    """Traces a model and its parts, whose external data lies beside `path`."""

    def __init__(self, path: str, size: int, chosen: str, precision: str) -> None:
        self._path, self._precision = path, precision
        others = ["onnxruntime", "onnx"] if size < _SMALL_MODEL else ["onnxruntime"]
        self._references = [] if chosen == "none" else list(dict.fromkeys([chosen, *others]))

    def trace(
        self,
        model: onnx.ModelProto,
        types: Types,
        given: dict[str, Value],
        agrees: Callable[[list[Value]], bool] = lambda outputs: True,
    ) -> ReferenceTrace:
        """By the chosen reference; or by the other one, if only that runs the model or agrees with the data."""
        names = [port.name for port in fed_inputs(model.graph)]
        if not self._references:
            return ReferenceTrace(problem="the reference is turned off")
        if not given.keys() >= set(names):
            return ReferenceTrace()
        inputs, exposed = [given[name] for name in names], _with_every_tensor(model)
        runs, problems = {}, []
        for name in self._references:
            try:
                outputs = self._run(name, exposed, types, inputs)
                runs[name] = outputs, agrees(outputs[: len(model.graph.output)])
            except Exception as error:
                problems.append(f"{name} can't run it ({abridged(native_text(error), 400).rstrip('.')})")
                continue
            if runs[name][1]:
                break
        if not runs:
            return ReferenceTrace(problem=problems[0])
        best = max(runs, key=lambda name: runs[name][1])
        # Parts of the model must be held against the reference that the whole was.
        self._references = [best]
        (outputs, agreed), reference = runs[best], REFERENCES[best](self._path)
        names += [port.name for port in exposed.graph.output]
        bounds = Measurer(exposed, types, reference, self._precision).bounds(inputs, outputs)
        return ReferenceTrace(reference.name, dict(zip(names, inputs + outputs, strict=True)), bounds, agreed)

    def _run(self, name: str, model: onnx.ModelProto, types: Types, inputs: list[Value]) -> list[Value]:
        reference = REFERENCES[name](self._path)
        if not all(reference.carries(value.type.tensor_type.elem_type) for value in types.values()):
            raise TypeError("it lacks one of the model's types")
        return reference.open(model)(inputs)


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def _with_every_tensor(model: onnx.ModelProto) -> onnx.ModelProto:
    exposed, declared = copy_of(model), {port.name for port in model.graph.output}
    inner = [name for node in model.graph.node if node.op_type != "Constant" for name in node.output]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner if name and name not in declared)
    return exposed


# For each byte of weights: the model, its cut-outs, and the reference's sessions with every tensor.
_MEMORY_FACTOR = 10


def failure_to_explain(result: Result) -> OutputCheck | None:
    """A fault of OpenVINO comes before a difference from the model's source."""
    return leading_failure([check for check in result.checks if check.origin != "source"])


class Subject:
    def __init__(self, job: Explain, context: Context) -> None:
        self._job = job
        version = with_fixed_sizes(version_of(job.model, job.settings, Hooks(), context))
        file = version.file
        context.wait_for_memory(file.size * _MEMORY_FACTOR)
        self.path, self.types = version.path, known_types(file.proto)
        self.model = file.proto if version.ir else onnx.load(self.path, format="protobuf", load_external_data=False)
        self.precision = job.result.computed_in or device_precision(job.settings)
        self.tracer = Tracer(self.path, file.size, job.settings.reference, self.precision)
        self.sets = SetFinder(version, self.precision).find().sets
        self._check = failure_to_explain(job.result)
        named = [given for given in self.sets if self._check and _is_of(self._check, given)]
        # A failure that needs no inputs is reproduced with the first set.
        self.failing_set = next(iter(named if self._check else self.sets), None)
        self.sample = read_or_none(self.failing_set) if self.failing_set else None
        self.outputs = self._failed_outputs()
        self.is_random = not random_tensors(file.proto).isdisjoint(self.outputs)

    @functools.cached_property
    def trace(self) -> ReferenceTrace:
        if not (self.failing_set and self.sample):
            return ReferenceTrace()
        comparison, sample = self.failing_set.comparison, self.sample

        def agrees(outputs: list[Value]) -> bool:
            return not sample.expected or all(check.passed for check in comparison.checks(outputs, sample))

        return self.tracer.trace(self.model, self.types, self.inputs_of(sample), agrees)

    @property
    def disputed(self) -> list[str]:
        """The outputs on which the reference disagrees with what is expected."""
        assert self.failing_set and self.sample
        outputs = [self.trace.values[port.name] for port in self.model.graph.output]
        return [check.output for check in self.failing_set.comparison.checks(outputs, self.sample) if not check.passed]

    def _failed_outputs(self) -> list[str]:
        failed = {
            check.output
            for check in self._job.result.checks
            if self._check and check.data_set == self._check.data_set and not check.passed
        }
        names = [port.name for port in self.model.graph.output]
        return [name for name in names if label_of(text_of(name)) in failed] or names

    def inputs_of(self, sample: LoadedSet) -> dict[str, Value]:
        return {port.name: value for port, value in zip(fed_inputs(self.model.graph), sample.inputs, strict=True)}


def _is_of(check: OutputCheck, given: InputSet) -> bool:
    return check.data_set == (name_of_check(given.name, check.usage) if check.usage else given.name)


def read_or_none(given: InputSet) -> LoadedSet | None:
    try:
        return given.read()
    except Fault:
        return None
