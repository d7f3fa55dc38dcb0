"""Compares two versions of a model that answers each case in one call."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from ovaction.gate.verdict import Limits, is_allowed, is_within, verdict
from ovaction.protocol import Measurements
from ovaction.records.changes import GraphDifference, LostSets, ModelDifference, OutputDrift
from ovaction.records.results import Finding
from ovaction.worker.cases.sample_sets import has_samples_to_prepare
from ovaction.worker.cases.shared_sets import SharedSets
from ovaction.worker.compare.aimed import AimedSeries
from ovaction.worker.compare.engine import Loader, Series, run_both
from ovaction.worker.compare.in_batches import BatchedSamples, FreedBatch
from ovaction.worker.compare.noise import capped, with_pooled_labels, without_rounding
from ovaction.worker.compare.samples import SampleSeries
from ovaction.worker.compare.sets import OutputMetrics, SetSeries, SourceSetSeries
from ovaction.worker.compare.silence import SILENT, silence_in
from ovaction.worker.compare.summary import lost_sets, notes_on, output_drift, why_no_inputs, with_aimed, with_lost
from ovaction.worker.compare.twins import without_twins_noise
from ovaction.worker.faults import Fault, detached
from ovaction.worker.metrics.drift import CaseDrift, by_position, worst_of
from ovaction.worker.model.dataflow import has_quantizer_pairs, is_quantized
from ovaction.worker.model.outline import Outline, does_the_same_work, graph_difference
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version
from ovaction.worker.usage.batches import depends_on_company, freed_axes

_SHARP = 0.002  # the limit on a whole output in which the reference shows next to no noise


@dataclass(frozen=True)
class Method:
    """What a comparison needs to know of why it is made."""

    add_sets: Callable[[SharedSets, Session], None] = lambda *_: None  # beside the samples
    outlines: tuple[Outline, Outline] | None = None  # of two versions; a copy is no change of its source's graph
    of_a_source: bool = False  # the reference may answer in the old version's place

    @property
    def has_other_graph(self) -> bool:
        return self.outlines is not None and self.outlines[0].digest != self.outlines[1].digest

    @functools.cached_property
    def has_same_work(self) -> bool:
        return self.outlines is not None and does_the_same_work(*self.outlines)

    @property
    def most_excused(self) -> float:
        """The drift that rounding may excuse. A source's own noise passes in its copy, however large it is."""
        if self.outlines is None:
            return math.inf
        before, after = (set(outline.weights.values()) for outline in self.outlines)
        return 0.05 if before == after else 0.01


class CallComparison:
    """Makes the whole comparison as it is built. `measurements` has the result, and the rest the evidence for it."""

    def __init__(self, old: Version, new: Version, method: Method, load: Loader) -> None:
        self._old, self._new, self._method = old, new, method
        self._limits = Limits(new.settings.max_drift)
        self._is_quantized_copy = is_quantized(new.file.proto) and not is_quantized(old.file.proto)
        self.metrics, self.sets = OutputMetrics(old, new), SharedSets(old, new)
        self.samples: SampleSeries | None = None  # those that each version prepares for itself
        self.samples_fault: Fault | None = None  # why they can't be used; the sets are compared all the same
        self._add_samples()
        self.usual = (SourceSetSeries if method.of_a_source else SetSeries)(self.sets, self.metrics, self._add_sets)
        self._aimed = AimedSeries(self.usual) if method.has_other_graph else None
        freed = freed_axes(old, new)
        self._freed = FreedBatch(freed, self.sets) if freed else None
        is_labelled = self.samples and any(sample.has_label for sample in self.samples.samples)
        self._batched = BatchedSamples(old, new) if is_labelled and depends_on_company(new) else None
        self._run(load)
        self._scores = self._scored()
        if self._batched:
            self._scores = self._batched.or_worse(self._scores)
        self.drifts = self._without_noise()
        self.measurements = self._measurements()

    def _add_samples(self) -> None:
        if not any(map(has_samples_to_prepare, (*self._new.data_owners, *self._old.data_owners))):
            self.sets.add_samples()
            return
        try:
            self.samples = SampleSeries(self._old, self._new, self.metrics)
            self.metrics.parts.classes_along = self.samples.classes_along
        except Fault as fault:
            self.samples_fault = detached(fault)

    def _add_sets(self, session: Session) -> None:
        self._method.add_sets(self.sets, session)

    def _run(self, load: Loader) -> None:
        # Samples come first: OpenVINO may keep kernels that suit only its first call, such as a single frame of sound.
        all_series: list[Series[Any]] = [each for each in (self.samples, self.usual, self._aimed) if each]
        all_series += [each for each in (self._freed, self._batched) if each]
        run_both(all_series, load)
        if self.usual.stopped:
            raise next(iter(self.usual.stopped.values()))

    def _scored(self) -> Measurements:
        """What the samples show of the answers."""
        try:
            return self.samples.scores() if self.samples else Measurements(ModelDifference())
        except Fault as fault:
            self.samples, self.samples_fault = None, detached(fault)
            return Measurements(ModelDifference())

    def _without_noise(self) -> list[CaseDrift]:
        drifts = with_pooled_labels(self.metrics.drift, self.sets)
        in_parts, most_excused = {each.output for each in self.metrics.parts.findings}, self._method.most_excused
        if self._method.outlines:
            drifts = without_rounding(drifts, self.sets, lambda _: True, most_excused, in_parts)
            return capped(without_twins_noise(drifts, self.sets), most_excused)
        # A copy's checks need a bound only where it can change their result.
        ruling = verdict(self._scores, self._limits)
        covered = () if {each.kind for each in ruling.objections} & {"unsure", "disagrees"} else ruling.covered

        def matters(drift: CaseDrift) -> bool:
            is_allowed = is_within(drift.distance.drift, self._limits) and drift.output not in in_parts
            return not is_allowed and drift.output not in covered

        return without_rounding(drifts, self.sets, matters, most_excused, in_parts)

    def _measurements(self) -> Measurements:
        measured = replace(self._scores, difference=self._difference(), findings=self._findings())
        moved = [drift for drift in self.drifts if drift.moved]
        if self._aimed and self.drifts:
            still_open = self._still_open(measured)
            aimed = self._aimed.drifts(self.drifts, still_open)
            measured = replace(measured, difference=self._with_aimed(measured.difference, self._aimed, aimed))
            if not any(finding.problem for finding in measured.findings):
                measured = replace(measured, findings=(*measured.findings, *self._aimed.findings(still_open)))
            moved += aimed
        # Each of these compiles a model again, and can only add to one kind of verdict.
        objections = {objection.kind for objection in verdict(measured, self._limits).objections}
        if self._aimed and self.drifts and objections <= {"lost", "part"}:
            unreached = self._aimed.unreached(self.drifts)
            return replace(measured, difference=replace(measured.difference, unreached_weights=unreached))
        if self._method.outlines and moved and objections:
            graph = self._traced(graph_difference(*self._method.outlines), worst_of(moved))
            return replace(measured, difference=replace(measured.difference, graph=graph))
        return measured

    def _difference(self) -> ModelDifference:
        top1 = self.metrics.drift.top1
        outputs = {at: output_drift(drifts, top1.get(at)) for at, drifts in by_position(self.drifts).items()}
        real = {drift.case.name for drift in self.drifts if drift.case.origin == "sample"}
        difference = ModelDifference(
            outputs=tuple(outputs.values()),
            set_count=self.usual.compared + (self.samples.compared if self.samples else 0),
            notes=notes_on(self.usual, self.samples, self.drifts),
            same_work=self._method.has_same_work,
            quantized_copy=self._is_quantized_copy and has_quantizer_pairs(self._new.file.proto),
            on_samples=bool(real) and all(output.same or output.data_set in real for output in outputs.values()),
        )
        if self.samples_fault:
            difference = replace(difference, problem=f"The samples can't be used: {self.samples_fault.message}")
        difference = with_lost(difference, self._lost())
        if not (self.drifts or difference.problem):
            return replace(difference, problem=why_no_inputs(self.usual))
        return self._with_blind_spots(difference, outputs)

    def _lost(self) -> LostSets | None:
        lost = lost_sets(self.sets, self.usual.faults["new"])
        samples = self.samples.lost if self.samples else {}
        if not samples:
            return lost
        name, fault = next(iter(samples.items()))
        return LostSets(len(samples) + (lost.count if lost else 0), name, {}, fault.message)

    def _with_blind_spots(self, difference: ModelDifference, outputs: dict[int, OutputDrift]) -> ModelDifference:
        """Equal outputs prove nothing where the inputs couldn't have shown a difference."""
        outlines = self._method.outlines
        silence = silence_in(self._old, self.drifts) if self._method.has_other_graph or self.usual.compared else None
        if not (silence and outlines):
            return difference
        if not (silence.is_total or silence.hides_a_weight(*outlines, self.metrics.outputs.positions)):
            return replace(difference, notes=(*difference.notes, silence.sentence))
        silent = {position: OutputDrift(name, problem=SILENT) for position, name in silence.outputs.items()}
        return replace(difference, outputs=tuple((outputs | silent).values()))

    def _findings(self) -> tuple[Finding, ...]:
        """An output that only rounding or chance moves has none."""
        moved = {drift.output for drift in self.drifts if drift.moved or _may_hide_parts(drift)}
        findings = (*self.metrics.drift.findings, *self.metrics.parts.findings)
        in_a_batch = [*self._scores.findings, *(self._freed.findings if self._freed else ())]
        return *in_a_batch, *(finding for finding in findings if finding.output in moved)

    def _still_open(self, measured: Measurements) -> set[str]:
        """An output that the usual sets move beyond its limit keeps that figure, stopped or covered."""
        return {each.output for each in measured.difference.outputs if is_allowed(each, self._limits)}

    def _with_aimed(self, usual: ModelDifference, series: AimedSeries, drifts: Sequence[CaseDrift]) -> ModelDifference:
        by_name = {of_output[0].output: of_output for of_output in by_position(drifts).values()}
        outputs = tuple(with_aimed(each, by_name.get(each.output, ()), self._limits) for each in usual.outputs)
        difference = replace(usual, outputs=outputs, on_samples=usual.on_samples and outputs == usual.outputs)
        difference = replace(difference, set_count=usual.set_count + series.set_count)
        return with_lost(difference, lost_sets(series.sets, series.lost))

    def _traced(self, graph: GraphDifference, worst: CaseDrift) -> GraphDifference:
        """Only where the model is stopped anyway, so that a crash in a traced copy can't cost a pass."""
        old, new, drift = self._old, self._new, worst.distance.drift
        is_elsewhere = old.openvino is not None or old.on_reference or old.hooks.backend
        # In a quantized copy, the very first tensor moves.
        if is_elsewhere or self._is_quantized_copy or is_within(drift, self._limits):
            return graph
        from ovaction.worker.compare.trace import with_trace, without_a_trace

        differs_in_weights_alone = self._method.has_same_work and old.compiled_as == new.compiled_as
        if differs_in_weights_alone and (known := without_a_trace(graph, old, new)):
            return known
        # The outputs are compared, so a traced copy that fails costs only this detail.
        with contextlib.suppress(Exception):
            return with_trace(graph, old, new, worst.case, self.metrics.outputs.positions[worst.position], drift)
        return graph


def _may_hide_parts(drift: CaseDrift) -> bool:
    """A bound's floor follows the output's typical value, which a whole part may lie below."""
    bound = drift.bound
    return bound is not None and not bound.outliers and (bound.relative_rms or 1.0) < _SHARP
