"""Says where a failure comes from, and writes its reproducer."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from msgspec.structs import replace

from ovaction.protocol import Explain, Explained, Hooks
from ovaction.records.checks import OutputCheck
from ovaction.records.results import Diagnosis, DiagnosisKind
from ovaction.records.terms import Usage
from ovaction.text import abridged, counted, first_few, one_line
from ovaction.worker.cases.client import inputs_alone
from ovaction.worker.cases.generate.recipes import BATCH
from ovaction.worker.checks.deployment import WAYS
from ovaction.worker.checks.only_nan import ONLY_NAN
from ovaction.worker.context import Context
from ovaction.worker.explain.bodies import CONTROL_FLOW
from ovaction.worker.explain.cutouts import Cutter, working_nodes
from ovaction.worker.explain.nodes import NodeSearch, Suspect
from ovaction.worker.explain.reproducer import write_reproducer, write_script, write_whole
from ovaction.worker.explain.shrinking import Shrinker
from ovaction.worker.explain.subject import Subject, failure_to_explain
from ovaction.worker.explain.trials import Trials
from ovaction.worker.faults import Fault, native_text
from ovaction.worker.metrics.output_rules import label_of
from ovaction.worker.model.dataflow import downstream
from ovaction.worker.model.graph import text_of, with_nested
from ovaction.worker.model.values import Value, is_float, widened
from ovaction.worker.runtimes.on_openvino import OpenVino
from ovaction.worker.runtimes.version import version_of


def hints_for(values: Iterable[Value], precision: str, is_random: bool, model: onnx.ModelProto) -> Iterator[str]:
    arrays = [value for value in values if isinstance(value, np.ndarray) and value.size]
    if is_random:
        yield "The output depends on a random operator, so no runtime can match stored values. Ignore it, or xfail it."
    integers = [array for array in arrays if array.dtype.name in ("int64", "uint64", "uint32")]
    if any(np.abs(widened(array)).max() >= 2**31 for array in integers):
        yield "Integers here exceed 32 bits, where OpenVINO's CPU plugin wraps them."
    if any(array.dtype == np.float64 for array in arrays):
        yield "OpenVINO's CPU plugin computes float64 as float32."
    if any(is_float(array) and not np.isfinite(widened(array)).all() for array in arrays):
        has_relu = any(node.op_type == "Relu" for node in with_nested(model.graph.node))
        example = ": Relu turns NaN into 0" if has_relu else ""
        yield f"There is a NaN or an infinity here, which OpenVINO doesn't always keep{example}."
    if precision in ("bf16", "f16"):
        yield f"The device computes in {precision}, which keeps 2 or 3 digits. Try --precision f32."


# Drift only just crosses a bound that is sized for it. A fault overshoots.
_OVERSHOOT = 10
_LAYERS = " If it is quantized, this names the layers that do the damage: ovaction explain COPY --against SOURCE"


def explain(job: Explain, context: Context) -> Explained:
    try:
        diagnosis = _without_a_search(job, context) or _Explainer(job, context).diagnosis()
    except Exception as error:
        diagnosis = Diagnosis(f"No node was found, because the search failed: {abridged(native_text(error), 500)}")
    if job.repro and diagnosis.node is None and (job.good_openvino is not None or _shows_in_the_whole(job, diagnosis)):
        with contextlib.suppress(Fault):
            write_whole(Path(job.repro), job, context)
    return Explained(replace(diagnosis, message=abridged(diagnosis.message, 3000)))


def _shows_in_the_whole(job: Explain, diagnosis: Diagnosis) -> bool:
    """Whether the whole model is a reproducer, where no part of it is."""
    check = failure_to_explain(job.result)
    is_mismatch = job.result.reason == "mismatch" and job.result.cause != ONLY_NAN
    return is_mismatch and check is not None and diagnosis.kind == "unknown"


def _of_a_way_of_running(job: Explain, usage: Usage) -> Diagnosis:
    if usage == "defaults":
        return Diagnosis("No node is at fault: OpenVINO's own quantization is too coarse for this model's values.")
    if usage == "cache":
        return Diagnosis("No node can be named: the fault shows only when the whole model comes from the cache.")
    if any(BATCH in check.data_set and check.passed and not check.usage for check in job.result.checks):
        return Diagnosis(
            "OpenVINO is not at fault: in a batch it agrees with the reference. The graph itself mixes rows or leaves "
            "some out, as one does that was traced with a single row."
        )
    return Diagnosis("No node was looked for. The graph may mix rows or leave some out, if it was traced with one row.")


def _without_a_search(job: Explain, context: Context) -> Diagnosis | None:
    result, source = job.result, job.model.original
    check = failure_to_explain(result)
    if not result.failed:
        return Diagnosis("Nothing diverges." if result.stage == "compare" else "No value was compared.", kind="none")
    if check and check.usage and (check.usage != "cache" or job.model.is_ir):
        return _of_a_way_of_running(job, check.usage)
    if result.cause == ONLY_NAN:
        return _where_nan_starts(job, context)
    if check and check.only_reused:
        return Diagnosis(
            f"No node was looked for: {check.data_set} passes on a new infer request, and fails only on one that has "
            "served other inputs. OpenVINO keeps something from one inference to the next."
        )
    # Only a copy that passes its own test can be searched for the damage of its quantization.
    layers = _LAYERS if source and check is None else ""
    if job.model.is_ir:
        advice = f' To see if a fresh conversion fails too, run "{source.id}" with --frontend ir.' if source else ""
        return Diagnosis(f"No node was looked for: an IR has no ONNX nodes for the reference to run.{advice}{layers}")
    further_tests = [f'is compared with its source, "{source.id}"'] if source else []
    further_tests += ["is saved as an IR"] if job.settings.frontend == "ir" else []
    if further_tests and result.checks and check is None:
        when = " or ".join(further_tests)
        message = f"No node is at fault: the model fails no check of its own, but only when it {when}."
        return Diagnosis(message + layers, kind="drift")
    return None


def _where_nan_starts(job: Explain, context: Context) -> Diagnosis:
    """OpenVINO can show each tensor, even of an IR."""
    version = version_of(job.model, job.settings, Hooks(), context)
    session = version.compiled()
    assert isinstance(session, OpenVino)
    # Any inputs will do that it runs on.
    sets = inputs_alone(version.file.proto, version.settings, lambda inputs: len(session.run(inputs)))
    found = session.first_with_nan(sets[0].inputs)
    if found is None:
        return Diagnosis("No node gives NaN once each tensor is an output, which points to a fusion.")
    op_type, name = (one_line(part, 200) for part in found)
    return Diagnosis(f'The first NaN comes from the {op_type} node "{name}".', name, op_type, kind="node")


class _Explainer:
    def __init__(self, job: Explain, context: Context) -> None:
        self._job, self._subject = job, Subject(job, context)
        self._trace, self._is_mismatch = self._subject.trace, job.result.reason == "mismatch"
        self._check = failure_to_explain(job.result)
        self._usage = self._check.usage if self._check else None
        self._trials = Trials(job, self._subject.path, context)
        cutter = Cutter(self._subject.model, self._subject.types, self._trace)
        self._search = NodeSearch(cutter, self._subject.outputs, self._trials, self._subject.tracer)

    def diagnosis(self) -> Diagnosis:
        if self._usage and not self._trace.values:
            return _of_a_way_of_running(self._job, self._usage)
        if self._is_mismatch and not self._trace.values:
            return self._without_node("unknown", f"No node can be named, because {self._trace.problem}.")
        suspect = self._search.suspect() or self._only_node()
        if self._usage:
            return self._blame(suspect) if suspect else _of_a_way_of_running(self._job, self._usage)
        if suspect is None:
            return self._when_nothing_diverges()
        wrong = [check for check in suspect.failure.result.checks if check.compared and not check.passed]
        if wrong and all(map(_is_slight, wrong)) and working_nodes(suspect.failure.cutout.model.graph.node) > 1:
            where = f'passes the reference\'s own noise at "{_name_of(suspect.node)}"'
            return self._without_node("drift", f"No single node is at fault. The error builds up, and {where}.")
        return self._blame(suspect)

    def _only_node(self) -> Suspect | None:
        """With one node there is nothing to build up, so the user's own tolerance is the measure."""
        subject, trace = self._subject, self._trace
        if not (self._is_mismatch and len(self._search.steps) == 1 and trace.agrees and subject.failing_set):
            return None
        for name in self._search.comparable(subject.outputs):
            if bound := subject.failing_set.comparison.bound_for(name, trace.values[name]):
                trace.bounds[name] = bound
        return self._search.suspect()

    def _blame(self, suspect: Suspect) -> Diagnosis:
        job, subject, node, failure = self._job, self._subject, suspect.node, suspect.failure
        others = working_nodes(failure.cutout.model.graph.node) - 1
        if job.repro:
            failure = Shrinker(failure, self._trials, subject.tracer, subject.path).smallest()
            write_reproducer(Path(job.repro), failure.cutout, subject.path)
            write_script(Path(job.repro), [failure.cutout], self._trials.settings)
        wrong = [check.output for check in failure.result.checks if check.compared and not check.passed]
        op_type = one_line(text_of(node.op_type), 200)
        place = "".join(f' in the {text_of(outer.op_type)} "{_name_of(outer)}"' for outer in suspect.inside)
        what = f"is wrong though its inputs are right (by {self._trace.name})" if wrong else "fails"
        if self._usage:
            what = f"{'is wrong' if wrong else 'fails'} {WAYS[self._usage]}, and right when it is compiled"
        sentences = [f'The {op_type} node "{_name_of(node)}"{place} {what}.']
        if others:
            sentences.append(f"It does so only with {counted(others, 'other node')}, which points to a fusion.")
        if node.op_type in CONTROL_FLOW:
            sentences.append("None of the nodes inside it was seen to fail on its own.")
        sentences += [] if self._usage else [failure.result.message, self._doubt(suspect)]
        cutout = failure.cutout
        values = [cutout.trace.values.get(name) for name in cutout.inputs + cutout.outputs]
        return Diagnosis(
            " ".join(filter(None, sentences)),
            node=_name_of(node),
            op_type=op_type,
            output=wrong[0] if wrong else _first_output(cutout.model.graph.node[-1]),
            kind="fusion" if others else "node",
            reproducer_nodes=len(cutout.model.graph.node),
            hints=tuple(hints_for(values, subject.precision, subject.is_random, cutout.model)) if wrong else (),
        )

    def _when_nothing_diverges(self) -> Diagnosis:
        if self._trials.failed_on_good:
            return self._without_node("unknown", "No node can be named, because the model fails on both releases.")
        if self._is_mismatch and self._subject.is_random:
            return self._without_node("none", "No node diverges from the reference before a random operator.")
        if self._is_mismatch and not self._trace.agrees:
            return self._without_node("data", f"OpenVINO agrees with the reference at every node. {self._doubt()}")
        if not self._is_mismatch:
            return self._without_node("unknown", "The failure doesn't show in a copy of the graph's nodes alone.")
        if self._check and self._check.passing_atol is None and self._check.fault in ("shape", "type", "nan"):
            return Diagnosis(
                f"No node can be named: the failure doesn't show on {self._check.data_set} alone. OpenVINO may keep "
                "something from the sets that ran before, even on a new infer request."
            )
        message = "No node is at fault: OpenVINO stays within the reference's own noise."
        return self._without_node("drift", f"{message} For a tolerance that allows it, run: ovaction tune RESULTS")

    def _doubt(self, suspect: Suspect | None = None) -> str:
        if self._trace.agrees or not self._is_mismatch:
            return ""
        disputed = self._subject.disputed
        disagrees = f"{self._trace.name} disagrees with the expected outputs too"
        if suspect:
            # The outermost node is the one whose outputs the model's graph knows.
            outputs = (suspect.inside[-1] if suspect.inside else suspect.node).output
            reached = {label_of(text_of(name)) for name in downstream(self._subject.model, lambda _: False, outputs)}
            others = [f'"{name}"' for name in disputed if name not in reached]
            opening = f"Another output, {first_few(others, 3)}, doesn't depend on that node" if others else "Besides"
            disagrees = f"{opening}{': there' if others else ','} {disagrees}"
        if self._job.model_changed:
            return f"{disagrees}. The model changed and its test data didn't, so it now computes something else."
        return f"{disagrees}, so suspect the test data or its tolerance."

    def _without_node(self, kind: DiagnosisKind, message: str) -> Diagnosis:
        subject, sample = self._subject, self._subject.sample
        if kind == "data" or not (sample and self._is_mismatch):
            return Diagnosis(message, kind=kind)
        hints = hints_for(sample.inputs + sample.expected, subject.precision, subject.is_random, subject.model)
        return Diagnosis(message, kind=kind, hints=tuple(hints))


def _is_slight(check: OutputCheck) -> bool:
    if check.fault == "norm":
        return True
    if check.bound is None or check.passing_atol is None:
        return False
    return check.passing_atol < _OVERSHOOT * check.bound.atol


def _name_of(node: onnx.NodeProto) -> str:
    return one_line(text_of(node.name), 200) or _first_output(node)


def _first_output(node: onnx.NodeProto) -> str:
    return one_line(text_of(next(filter(None, node.output), "")), 200)
