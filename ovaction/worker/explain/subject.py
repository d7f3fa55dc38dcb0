"""The model that is being explained, and the inputs on which it failed."""

import functools

import onnx

from ovaction.protocol.explaining import Explain
from ovaction.records.checks import OutputCheck, leading_failure
from ovaction.records.results import Result
from ovaction.worker.comparison import Comparison, label_of
from ovaction.worker.context import Context
from ovaction.worker.dataflow import known_types, random_tensors
from ovaction.worker.datasets import Sample, Value
from ovaction.worker.explain.trace import ReferenceTrace, Tracer
from ovaction.worker.faults import Fault
from ovaction.worker.graph import fed_inputs, text_of
from ovaction.worker.input_sets import InputSet, SetFinder
from ovaction.worker.runtime import device_precision
from ovaction.worker.staging import loadable_path
from ovaction.worker.validate import validated

# For each byte of weights: the model, its cut-outs, and the reference's sessions with every tensor.
_MEMORY_FACTOR = 10


def failure_to_explain(result: Result) -> OutputCheck | None:
    """A fault of OpenVINO comes before a difference from the model's source."""
    return leading_failure(check for check in result.checks if check.origin != "source")


class Subject:
    def __init__(self, job: Explain, context: Context) -> None:
        self._job = job
        file = validated(job.model)
        context.wait_for_memory(file.size * _MEMORY_FACTOR)
        self.path, self.types = loadable_path(file, context), known_types(file.proto)
        self.model = onnx.load(self.path, format="protobuf", load_external_data=False)
        self.precision = job.result.computed_in or device_precision(job.settings)
        self.tracer = Tracer(self.path, file.size, job.settings.reference, self.precision)
        comparison = Comparison([text_of(port.name) for port in file.proto.graph.output], job.settings)
        self.sets = SetFinder(job.model, file.proto.graph, self.path, comparison, self.precision, context).find().sets
        self._check = failure_to_explain(job.result)
        named = [given for given in self.sets if self._check and given.name == self._check.data_set]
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

    def _failed_outputs(self) -> list[str]:
        failed = {
            check.output
            for check in self._job.result.checks
            if self._check and check.data_set == self._check.data_set and not check.passed
        }
        names = [port.name for port in self.model.graph.output]
        return [name for name in names if label_of(text_of(name)) in failed] or names

    def inputs_of(self, sample: Sample) -> dict[str, Value]:
        return {port.name: value for port, value in zip(fed_inputs(self.model.graph), sample.inputs, strict=True)}


def read_or_none(given: InputSet) -> Sample | None:
    try:
        return given.read()
    except Fault:
        return None
