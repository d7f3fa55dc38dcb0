"""A model as it was and as it is: what differs in the graph, and in the outputs for the same inputs."""

import contextlib
import dataclasses
import os

from msgspec.structs import replace

from ovaction.config.plan import Plan
from ovaction.protocol import ComparedModels, CompareModels
from ovaction.records.changes import LostSets, ModelDifference, OutputDrift
from ovaction.records.decoding import Decoding
from ovaction.records.quality import Quality
from ovaction.records.results import Finding, Interface
from ovaction.text import counted, one_line
from ovaction.worker.cases.sample_sets import has_samples_to_prepare
from ovaction.worker.compare.aiming import AimedStudy
from ovaction.worker.compare.aiming_decoders import DecoderAim
from ovaction.worker.compare.decoders import DecoderStudy
from ovaction.worker.compare.drifts import lost_sets, notes_on, output_drift, passes, why_no_inputs, with_aimed
from ovaction.worker.compare.movements import Movement, by_position, compared_outputs
from ovaction.worker.compare.pair import Pair
from ovaction.worker.compare.rounding import excuse_rounding
from ovaction.worker.compare.silence import SILENT, silence_in
from ovaction.worker.context import Context
from ovaction.worker.drivers.recognise import recognise
from ovaction.worker.faults import Fault, detached, fault_from
from ovaction.worker.metrics.output_rules import label_of
from ovaction.worker.model.outline import Outline, graph_difference, outline_of
from ovaction.worker.runtimes.sessions import hooks_from
from ovaction.worker.runtimes.version import (
    MEMORY_FACTOR,
    Version,
    comparable_interfaces,
    version_of,
    with_same_names,
    with_state_in_play,
)

# A quantized model's bound can be wider than damage moves it, so it excuses only this much drift.
_MOST_EXCUSED = 0.05
_MOST_EXCUSED_FOR_OTHER_WEIGHTS = 0.01


def compare_models(job: CompareModels, context: Context) -> ComparedModels:
    comparison = _Comparison(job, context)
    try:
        comparison.run()
    except Exception as error:
        fault = fault_from(error, "execute-error")
        if fault.reason == "out-of-memory" or not isinstance(error, Fault):
            context.spent, context.repeatable = True, False
        comparison.record(problem=f"{comparison.if_it_fails}: {fault.message}")
    difference = comparison.difference
    if difference.problem:
        difference = replace(difference, problem=_without_folders(difference.problem, job))
    quality = comparison.quality
    if quality and quality.direction:
        quality = replace(quality, compared_with="other-side")
    return ComparedModels(
        difference, context.repeatable, quality, comparison.decoding, comparison.findings, comparison.interfaces
    )


class _Comparison:
    def __init__(self, job: CompareModels, context: Context) -> None:
        self._job, self._context = job, context
        self._hooks = hooks_from(job.hooks)
        self._outlines: tuple[Outline, Outline] | None = None
        self.difference = ModelDifference()
        self._notes: list[str] = []
        self.findings: tuple[Finding, ...] = ()
        self.quality: Quality | None = None
        self.decoding: Decoding | None = None
        self.interfaces: tuple[Interface, Interface] | None = None
        self.if_it_fails = ""  # opens the sentence about a fault in the present step

    def record(self, **facts: object) -> None:
        self.difference = replace(self.difference, **facts)

    def run(self) -> None:
        old = self._version(self._job.old, "The old model can't be read")
        old = dataclasses.replace(old, openvino=self._job.old_openvino)
        new = self._version(self._job.new, "The new model can't be read")
        if old.ir or new.ir:
            old, new = with_state_in_play(*with_same_names(old, new))
            self.interfaces = comparable_interfaces(old, new)
        self.record(sizes=(old.size, new.size), on_reference=self._job.on_reference)
        self.if_it_fails = "The two models can't be compared"
        pairs, is_identical = compared_outputs(old, new), self._compare_graphs(old, new)
        if is_identical:
            names = (label_of(new.output_names[position]) for position in pairs.values())
            self.record(identical=True, outputs=tuple(OutputDrift(name, 0.0, same=True) for name in names))
        if is_identical and not (old.model.samples or new.model.samples):
            return
        self._context.wait_for_memory(max(old.file.size, new.file.size) * MEMORY_FACTOR)
        if self._compare_as_decoders(old, new):
            return
        if is_identical:
            self._compare_samples(old, new)
        elif not pairs:
            self.record(problem="The two models have no output in common that isn't ignored.")
        else:
            self._compare_outputs(old, new)

    def _compare_as_decoders(self, old: Version, new: Version) -> bool:
        """False where either is none, or the old one can't be decoded."""
        before = recognise(old)
        after = before and recognise(new)
        if not (before and after):
            return False
        study = DecoderStudy(before, after, self._context)
        aim = DecoderAim(before, after) if self._has_other_graph() else None
        study.aimed_tokens = aim.tokens if aim else ()
        if self._has_same_weights():
            study.most_excused = _MOST_EXCUSED
        try:
            study.ask_old(old.compiled())
        except Fault as fault:
            self._notes.append(one_line(f"The old model can't be decoded. {detached(fault).message}", 500))
            return False
        self.if_it_fails = "The new model can't be decoded"
        study.ask_new(new.compiled())
        self.quality, self.decoding = study.quality, study.decoding
        self.record(outputs=study.outputs, set_count=study.set_count, notes=tuple(study.notes))
        self.record(identical=self.difference.identical and all(output.same for output in study.outputs))
        self._record_lost(study.lost)
        if aim and self._would_pass():
            self.record(unreached_weights=aim.unreached(any_moved=any(output.drift for output in study.outputs)))
        return True

    def _compare_samples(self, old: Version, new: Version) -> None:
        """The model is the same, but each side may prepare its samples, or read its answers, in its own way."""
        if not (has_samples_to_prepare(old) or has_samples_to_prepare(new)):
            return
        pair, session = Pair(old, new, self._context), new.compiled()
        pair.sets.precision = session.precision
        pair.add_samples()
        pair.ask_old(session)
        pair.ask_new(session)
        self._judge(pair)
        same = self.difference.outputs
        self._record_outputs(pair)
        if not any(movement.moved for movement in pair.movements.all):
            self.record(outputs=same)
        self.record(identical=self.difference.outputs == same)

    def _version(self, plan: Plan, if_it_fails: str) -> Version:
        self.if_it_fails = if_it_fails
        version = version_of(plan.model, plan.settings, self._hooks, self._context)
        return dataclasses.replace(version, on_reference=self._job.on_reference)

    def _compare_graphs(self, old: Version, new: Version) -> bool:
        """Whether the two must give the same outputs."""
        before, after = self._outlines = outline_of(old.path), outline_of(new.path)
        self.record(graph=graph_difference(before, after))
        compiled_as = [(v.openvino, v.settings.device, v.settings.precision, v.settings.properties) for v in (old, new)]
        return before.digest == after.digest and compiled_as[0] == compiled_as[1]

    def _has_same_weights(self) -> bool:
        """Under any names."""
        if not self._outlines:
            return False
        before, after = (set(outline.weights.values()) for outline in self._outlines)
        return before == after

    def _compare_outputs(self, old: Version, new: Version) -> None:
        pair = Pair(old, new, self._context)
        aimed = AimedStudy(pair) if self._has_other_graph() else None
        self._ask_old(pair, aimed)
        if not (pair.truth or pair.samples):
            self.record(problem=why_no_inputs(pair))
            return
        self.if_it_fails = "The new model doesn't run"
        self._ask_new(pair, aimed)
        self.if_it_fails = "The outputs can't be compared"
        self._judge(pair)
        self._record_outputs(pair)
        if not pair.movements.all and not self.difference.problem:
            self.record(problem=why_no_inputs(pair))
        moved = [movement for movement in pair.movements.all if movement.moved]
        self._admit_blind_spots(pair)
        if aimed:
            moved += self._add_aimed(aimed)
        if not self._would_pass():
            self._trace(pair, moved)

    def _record_outputs(self, pair: Pair) -> None:
        self.findings, self.quality = pair.findings, pair.quality
        outputs = tuple(map(output_drift, by_position(pair.movements.all).values()))
        real = {movement.shared.name for movement in pair.movements.all if movement.shared.origin == "sample"}
        self.record(
            outputs=outputs,
            set_count=pair.case_count,
            notes=(*self._notes, *notes_on(pair)),
            on_samples=bool(real) and all(output.same or output.data_set in real for output in outputs),
        )
        if pair.samples_fault:
            self.record(problem=f"The samples can't be used: {pair.samples_fault.message}")
        self._record_lost(lost_sets(pair))

    def _record_lost(self, lost: LostSets | None) -> None:
        if lost and not self.difference.lost:
            facts = f"The new model fails on {counted(lost.count, 'set')} of inputs that the old one runs."
            lost = replace(lost, error=_without_folders(lost.error, self._job))
            self.record(lost=lost, problem=f"{facts} {lost.first}: {lost.error}")

    def _has_other_graph(self) -> bool:
        return bool(self._outlines and self._outlines[0].digest != self._outlines[1].digest)

    def _ask_old(self, pair: Pair, aimed: AimedStudy | None) -> None:
        """Its session is released on return, before the new model is loaded."""
        self.if_it_fails = "The old model doesn't run"
        session = pair.old.compiled()
        pair.sets.precision = session.precision
        pair.add_samples()
        pair.sets.add_test_data()
        pair.sets.add_generated(session)
        pair.ask_old(session)
        if aimed:
            aimed.ask_old(session)

    def _ask_new(self, pair: Pair, aimed: AimedStudy | None) -> None:
        session = pair.new.compiled()
        pair.ask_new(session)
        if aimed:
            aimed.ask_new(session)

    def _add_aimed(self, aimed: AimedStudy) -> list[Movement]:
        """Gives the movements that only aimed sets show."""
        max_drift, usual = self._max_drift, self.difference.outputs
        # An output that is changed anyway keeps its figure, and so does one whose change the samples have scored.
        still_open = {
            each.output for each in usual if each.same or (passes(each, max_drift) and not self._is_scored(each))
        }
        movements = aimed.movements(still_open)
        by_name = {of_one[0].output: of_one for of_one in by_position(movements).values()}
        outputs = tuple(with_aimed(each, by_name.get(each.output, ()), max_drift) for each in usual)
        self.record(outputs=outputs, set_count=self.difference.set_count + aimed.set_count)
        self.record(on_samples=self.difference.on_samples and outputs == usual)
        self._record_lost(lost_sets(aimed.pair))
        if self._would_pass():
            self.record(unreached_weights=aimed.unreached())
        return movements

    @property
    def _max_drift(self) -> float:
        return self._job.new.settings.max_drift or 0.0

    def _is_scored(self, output: OutputDrift) -> bool:
        return bool(self.quality and output.output in self.quality.outputs and not output.only_aimed)

    def _would_pass(self) -> bool:
        """Only then are weights worth trying for reach, and only otherwise is the graph worth tracing."""
        is_vouched_for = bool(self.quality and self.quality.passes)
        outputs = self.difference.outputs
        return all(passes(each, self._max_drift) or (is_vouched_for and self._is_scored(each)) for each in outputs)

    def _judge(self, pair: Pair) -> None:
        """Measures no further bound for an output that has already moved beyond one."""
        measurer = pair.movements
        differing = [movement for movement in measurer.all if not movement.same]
        measured = [movement for movement in differing if movement.shared.bounds is not None]
        unmeasured = [movement for movement in differing if movement.shared.bounds is None]
        measurer.hold_to_bounds(measured)
        moved = {movement.position for movement in measured if movement.moved}
        measurer.hold_to_bounds([movement for movement in unmeasured if movement.position not in moved])
        excuse_rounding(pair)
        most = _MOST_EXCUSED if self._has_same_weights() else _MOST_EXCUSED_FOR_OTHER_WEIGHTS
        for movement in differing:
            allowed = movement.bound.relative_rms if movement.bound else None
            if min(allowed or 0.0, movement.distance.drift or 0.0) > most:
                movement.same = False

    def _admit_blind_spots(self, pair: Pair) -> None:
        """Equal outputs prove nothing where the inputs couldn't have shown a difference."""
        silence, notes = silence_in(pair.old, pair.movements.all), self.difference.notes
        if silence is None:
            return
        hides_a_weight = self._outlines and silence.hides_a_weight(*self._outlines, pair.outputs.positions)
        if not (silence.is_total or hides_a_weight):
            self.record(notes=(*notes, silence.sentence))
            return
        outputs = dict(zip(pair.outputs.positions, self.difference.outputs, strict=True))
        outputs |= {position: OutputDrift(name, problem=SILENT) for position, name in silence.outputs.items()}
        self.record(outputs=tuple(outputs.values()))

    def _trace(self, pair: Pair, moved: list[Movement]) -> None:
        """Only where the model is changed anyway, so that a crash in a traced copy can't cost a pass."""
        old, new = pair.old, pair.new
        is_remote = old.openvino is not None or old.on_reference
        if not moved or not self.difference.graph or self._hooks.backend or is_remote:
            return
        worst = max(moved, key=lambda movement: movement.severity)
        drift = worst.distance.drift
        if drift is not None and drift <= self._max_drift:
            return
        from ovaction.worker.compare.trace import with_trace

        # The outputs are compared, so a traced copy that fails costs only this detail.
        with contextlib.suppress(Exception):
            output = pair.outputs.positions[worst.position]
            self.record(graph=with_trace(self.difference.graph, old, new, worst.shared, output, drift))


def _without_folders(text: str, job: CompareModels) -> str:
    """Results travel to comments and to other checkouts, where these paths mean nothing."""
    for plan in (job.old, job.new):
        text = text.replace(os.path.realpath(os.path.dirname(plan.model.path)) + "/", "")
    return one_line(text, 2000)
