"""Finds the first node whose output is wrong though its inputs are right."""

import functools
from pathlib import Path

import onnx
from msgspec.structs import replace

from ovaction.protocol.explaining import Explain, Explained
from ovaction.protocol.reference import MakeData
from ovaction.records.diagnosis import Diagnosis, DiagnosisKind
from ovaction.text import counted, one_line
from ovaction.worker.comparison import Comparison
from ovaction.worker.context import Context
from ovaction.worker.dataflow import known_types, random_tensors
from ovaction.worker.datasets import Sample, read_sample
from ovaction.worker.explain.cutouts import Cutout, Cutter
from ovaction.worker.explain.hints import hints_for
from ovaction.worker.explain.reproducer import write_reproducer
from ovaction.worker.explain.search import first_failing, smallest_failing
from ovaction.worker.explain.trace import ReferenceTrace, trace_reference
from ovaction.worker.explain.trials import Trials
from ovaction.worker.faults import Fault, native_text
from ovaction.worker.generate.client import ask_reference, sample_from, with_bounds
from ovaction.worker.graph import text_of
from ovaction.worker.staging import loadable_path
from ovaction.worker.validate import validated

# Drift only just crosses a bound that is sized for it. A fault overshoots.
_OVERSHOOT = 10


def explain(job: Explain, context: Context) -> Explained:
    try:
        diagnosis = _Explainer(job, context).diagnosis()
    except Exception as error:
        diagnosis = Diagnosis(f"No node was found, because the search failed: {native_text(error)[:500]}")
    return Explained(replace(diagnosis, message=one_line(diagnosis.message, 2000)))


class _Explainer:
    def __init__(self, job: Explain, context: Context) -> None:
        self._job, self._context = job, context
        file = validated(job.model)
        context.wait_for_memory(file.size * 10)
        self._path, self._graph, types = loadable_path(file, context), file.proto.graph, known_types(file.proto)
        self._precision = "bf16" if job.settings.precision == "native" else job.settings.precision
        self._comparison = Comparison([text_of(port.name) for port in self._graph.output], job.settings)
        self._is_mismatch = job.result.reason == "mismatch"
        failed = [check.output for check in job.result.checks if not check.passed]
        self._outputs = [p.name for p in self._graph.output if p.name in failed] or [p.name for p in self._graph.output]
        self._is_random = not random_tensors(file.proto).isdisjoint(self._outputs)
        self._sample, self._trace = self._find_sample(), ReferenceTrace(problem="there are no inputs to run it on")
        if self._sample:
            self._trace = trace_reference(self._path, file.size, types, self._sample, self._comparison, self._precision)
        self._cutter = Cutter(onnx.load(self._path, format="protobuf", load_external_data=False), types)
        self._cutter.values = self._trace.values
        self._steps = self._cutter.steps(self._outputs)
        self._trials = Trials(job, self._path, self._trace, context.helper("ovaction.worker.runtime"), context)

    def diagnosis(self) -> Diagnosis:
        if self._is_mismatch and not self._trace.values:
            return self._without_node("unknown", f"No node can be named, because {self._trace.problem}.")
        if not self._steps or not self._prefix_fails(len(self._steps)):
            return self._when_nothing_diverges()
        # A prefix keeps every fusion but the last, which exposing all tensors at once would undo.
        count = first_failing(len(self._steps), self._prefix_fails)
        suspect = self._steps[count - 1]
        outputs = self._comparable([name for name in self._cutter.nodes[suspect].output if name])
        if cutout := self._narrowed(suspect, outputs):
            return self._blame(suspect, cutout)
        # The fault shows in another tensor, and only once this node reads it.
        self._prefix_fails(count)
        return self._blame(suspect, self._prefix(count))

    def _find_sample(self) -> Sample | None:
        job = self._job
        if job.model.data.sets:
            named = next((check.data_set for check in job.result.checks if not check.passed), job.result.message)
            sets = job.model.data.sets
            try:
                return read_sample(
                    next((s for s in sets if f"{named}:".startswith(f"{s.name}:")), sets[0]), self._graph
                )
            except Fault:
                return None
        made = ask_reference(MakeData(self._path, job.settings, self._precision), self._context)
        self._comparison.settings = with_bounds(job.settings, made)
        return sample_from(made) if made.generated else None

    def _comparable(self, names: list[str]) -> list[str]:
        if not self._is_mismatch:
            return names
        return [name for name in names if self._cutter.is_array(name) and self._trace.bounds.get(name, True)]

    def _prefix(self, count: int) -> Cutout:
        crossing = self._cutter.crossing(self._steps, count, self._outputs)
        return self._cutter.cut(self._steps[:count], self._comparable(crossing))

    def _prefix_fails(self, count: int) -> bool:
        return self._trials.fails(self._prefix(count))

    def _narrowed(self, suspect: int, outputs: list[str]) -> Cutout | None:
        cutter = self._cutter

        def failing_cutout(chosen: tuple[int, ...]) -> Cutout | None:
            static, dynamic = (cutter.cut(chosen, outputs, dynamic) for dynamic in (False, True))
            # OpenVINO takes other paths for dynamic shapes.
            variants = [static] if static.model.graph.input == dynamic.model.graph.input else [static, dynamic]
            return next(filter(self._trials.fails, variants), None)

        @functools.cache
        def fails(chosen: tuple[int, ...]) -> bool:
            return failing_cutout(chosen) is not None

        for nearest in dict.fromkeys(tuple(cutter.ancestors([suspect], fed_only)) for fed_only in (True, False)):
            if kept := smallest_failing(list(nearest), lambda chosen: fails(tuple(chosen))):
                return failing_cutout(tuple(kept))
        return None

    def _blame(self, suspect: int, cutout: Cutout) -> Diagnosis:
        node, failure = self._cutter.nodes[suspect], self._trials.last_failure or self._job.result
        wrong = [check for check in failure.checks if not check.passed]
        output = one_line(wrong[0].output if wrong else text_of(next(filter(None, node.output), "")), 200)
        name, size = (
            one_line(text_of(node.name), 200) or output,
            sum(n.op_type != "Constant" for n in cutout.model.graph.node),
        )
        slight = wrong and all(c.bound and (c.passing_atol or float("inf")) < _OVERSHOOT * c.bound.atol for c in wrong)
        if size > 1 and slight:
            message = (
                f'No single node is at fault. The error builds up, and passes the reference\'s own noise at "{name}".'
            )
            return self._without_node("drift", message)
        what = f"is wrong though its inputs are right (by {self._trace.name})" if wrong else "fails"
        company = (
            f" It does so only with {counted(size - 1, 'other node')}, which points to a fusion." if size > 1 else ""
        )
        said = failure.message.removeprefix("test_data_set_0: ")
        message = f'The {text_of(node.op_type)} node "{name}" {what}.{company} Cut out: {said}{self._doubt()}'
        if self._job.repro:
            write_reproducer(Path(self._job.repro), cutout, self._trace, self._path, self._job.settings)
        values = [self._trace.values.get(name) for name in cutout.inputs + cutout.outputs]
        hints = tuple(hints_for(values, self._precision, self._is_random)) if wrong else ()
        kind: DiagnosisKind = "fusion" if size > 1 else "node"
        return Diagnosis(
            message, name, one_line(text_of(node.op_type)), output, kind, len(cutout.model.graph.node), hints
        )

    def _when_nothing_diverges(self) -> Diagnosis:
        if not self._is_mismatch:
            return self._without_node("unknown", "The failure doesn't show in a copy of the graph's nodes alone.")
        if self._is_random:
            return self._without_node("none", "No node diverges from the reference before a random operator.")
        if not self._trace.agrees:
            return self._without_node("data", f"OpenVINO agrees with the reference at every node.{self._doubt()}")
        if len(self._steps) == 1:
            # With one node there is nothing to build up, so the user's own tolerance is the measure.
            values, bounds = self._trace.values, self._trace.bounds
            bounds |= {name: self._comparison.bound_for(name, values[name]) for name in self._comparable(self._outputs)}
            if self._prefix_fails(1):
                return self._blame(self._steps[0], self._prefix(1))
        message = "No node is at fault: OpenVINO stays within the reference's own noise."
        return self._without_node("drift", f"{message} For a tolerance that allows it, run: ovaction tune RESULTS")

    def _doubt(self) -> str:
        if self._trace.agrees or not self._is_mismatch:
            return ""
        return (
            f" {self._trace.name} disagrees with the expected outputs too, so suspect the test data or its tolerance."
        )

    def _without_node(self, kind: DiagnosisKind, message: str) -> Diagnosis:
        values = self._sample.inputs + self._sample.expected if self._sample and self._is_mismatch else []
        hints = tuple(hints_for(values, self._precision, self._is_random)) if kind != "data" and values else ()
        return Diagnosis(message, kind=kind, hints=hints)
