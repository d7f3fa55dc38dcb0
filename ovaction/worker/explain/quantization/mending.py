"""The job that names the layers which quantization damaged, and writes the copy with those in float."""

import dataclasses
import functools
import math
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from ovaction.config.plan import Plan
from ovaction.protocol import Advanced, Hooks, MendCopy, Mended
from ovaction.records.quality import METRICS, Metric
from ovaction.records.results import Mending
from ovaction.text import counted, one_line, size_in_words
from ovaction.worker.context import Context, Stopwatch
from ovaction.worker.explain.quantization.graphs import editable
from ovaction.worker.explain.quantization.layers import QuantizedLayers
from ovaction.worker.explain.quantization.ranges import calibration_hint
from ovaction.worker.explain.quantization.search import Damage, OutOfTime, culprits
from ovaction.worker.explain.quantization.trials import Case, LayerTrial, SourceAnswers
from ovaction.worker.explain.quantization.weights import WAYS
from ovaction.worker.faults import bad_data, fault_from
from ovaction.worker.model.dataflow import has_quantizer_pairs, is_quantized
from ovaction.worker.model.onnx_file import MAX_MODEL_BYTES
from ovaction.worker.runtimes.version import Version, version_of, with_same_names

_FOR_RANKING, _FOR_RANGES = 64, 4  # cases
_FEWEST_FLIPS = 5  # a figure that rests on fewer is too coarse to steer by
_HELPS = 0.5  # the share of the loss that a remedy must win back
_ROUNDING = 1e-3  # a drift
_TIMED_TURNS, _TIMED_SECONDS = 200, 0.5
_METRICS: dict[str, Metric] = {
    **{str(name): metric for name, metric in METRICS.items()},
    "agreement": Metric("agreement with the source", 1, is_share=True),
    "drift": Metric("largest drift", -1),
}
_WITH_NEIGHBOURS = " The weights of {} are in float too, since ONNX Runtime can't leave a layer out without them."
_KINDS = "Layers can be named in ONNX with QuantizeLinear and DequantizeLinear pairs, and in NNCF's IRs."


def mend(job: MendCopy, context: Context) -> Mended:
    try:
        source, copy = (_version_of(plan, context) for plan in (job.source, job.copy))
        mending = _Mender(job, *with_same_names(source, copy)).mending()
    except Exception as error:
        mending = Mending(f"No layer was named. {fault_from(error, 'execute-error').message}")
    return Mended(replace(mending, message=one_line(mending.message, 2000)))


def _version_of(plan: Plan, context: Context) -> Version:
    # No trial needs pictures of its samples, and a copy with fewer bits isn't meant to follow its source into corners.
    version = version_of(plan.model, replace(plan.settings, hide_samples=True, corners=False), Hooks(), context)
    if not version.ir and version.size > MAX_MODEL_BYTES:
        raise bad_data(f"An ONNX model of over {size_in_words(MAX_MODEL_BYTES)} can't be edited. Convert it to an IR.")
    return version


class _Mender:
    def __init__(self, job: MendCopy, source: Version, copy: Version) -> None:
        self._job, self._copy, self._context = job, copy, copy.context
        self._graph = editable(copy)
        self._layers = QuantizedLayers(editable(source), self._graph)
        _require_quantizers(source, copy, self._layers)
        self._answers, self._scratch, self._trials = SourceAnswers(source, copy), copy.context.scratch(), 0
        self._whole = self._trial(copy, self._answers.cases)
        self._metric = _metric_of(self._whole)
        self._steers_by = self._metric if self._whole.flips >= _FEWEST_FLIPS else "drift"
        self._deadline = time.monotonic() + job.budget

    def mending(self) -> Mending:
        count = len(self._layers.names)
        if not self._whole.ruling.objections:
            facts = f"Its largest drift is {self._whole.drift:.3g}, and max-drift is {self._copy.settings.max_drift}."
            return Mending(f"Nothing needs mending: the copy is within its limits. {facts}", kind="none")
        searched, held_out = self._answers.halves()
        before = [self._trial(self._copy, half) for half in (searched, held_out)]
        if before[0].is_sound:
            searched, held_out, before = held_out, searched, before[::-1]
        if before[0].is_sound:
            return self._without_layers("Nothing was found to mend: the loss is too small to show in so few samples.")
        few = searched[:_FOR_RANKING]
        self._restore_weights(few, before[0])
        exactly = functools.cache(functools.partial(self._damage, searched, before[0]))
        roughly = functools.partial(self._damage, few, before[0])
        chosen, is_complete = culprits(self._layers.names, roughly, exactly)
        mending = self._verified(chosen, held_out, before[1], is_complete) if chosen else None
        if mending is None:
            finding = f"No small set of its {count} layers wins back half of the loss."
            mending = self._without_layers(finding if is_complete else "No layer was named yet.")
        ending = "" if is_complete else f" The search ended with its {self._job.budget:g} s; raise --explain-budget."
        hints = tuple(self._hints(searched, before[0]))
        return replace(mending, message=mending.message + ending, hints=hints, trials=self._trials)

    def _trial(self, version: Version, cases: Sequence[Case]) -> LayerTrial:
        self._trials += 1
        self._context.send(Advanced(self._trials, len(self._layers.names)))
        return self._answers.trial(version, cases)

    def _with_in_float(self, layers: Collection[str]) -> Version:
        return self._graph.saved(self._layers.feeds(layers), self._scratch)

    def _damage(self, cases: Sequence[Case], of_copy: LayerTrial, in_float: frozenset[str]) -> Damage:
        if not in_float:
            return self._left_of(of_copy, of_copy)
        if time.monotonic() > self._deadline:
            raise OutOfTime
        return self._left_of(of_copy, self._trial(self._with_in_float(in_float), cases))

    def _left_of(self, of_copy: LayerTrial, trial: LayerTrial) -> Damage:
        of_figure = of_outputs = trial.error / (of_copy.error or 1.0)
        if self._steers_by != "drift" and (loss := of_copy.loss(self._steers_by)):
            # Any rounding may tip one close call.
            of_figure = trial.loss(self._steers_by) / loss if trial.flips > 1 else 0.0
        return Damage(of_figure, of_outputs, trial.is_sound)

    def _won(self, of_copy: LayerTrial, trial: LayerTrial) -> float:
        """The share of the copy's loss that is gone in this trial."""
        left = self._left_of(of_copy, trial).of_figure
        return 1 - (math.sqrt(left) if self._steers_by == "drift" else left)

    def _restore_weights(self, cases: Sequence[Case], of_copy: LayerTrial) -> None:
        """With every layer in float the copy must be its source again, or else quantization is not what differs."""
        trials = {}
        for way in WAYS:
            self._layers.restoring = way
            trials[way] = self._trial(self._with_in_float(self._layers.names), cases)
            if trials[way].drift < _ROUNDING:
                break
        self._layers.restoring = min(trials, key=lambda way: trials[way].error)
        best = trials[self._layers.restoring]
        if best.error > _HELPS**2 * of_copy.error:
            facts = f"With all its quantized layers in float, the copy still drifts by {best.drift:.3g} from the source"
            raise bad_data(f"{facts}, so more than quantization differs. Is it made from this source? {_KINDS}")

    def _verified(
        self, chosen: list[str], held_out: Sequence[Case], of_copy: LayerTrial, is_final: bool
    ) -> Mending | None:
        """None where the layers that the whole search has found don't help on the other cases."""
        layers, metric, folder = self._layers, _METRICS[self._metric], Path(self._job.folder)
        folder.mkdir(parents=True)
        # The figure should be the one that quantizing again gives.
        is_of_onnx_runtime = self._copy.file.proto.producer_name == "onnx.quantize"
        mended = self._graph.saved((layers.feeds_as_excluded if is_of_onnx_runtime else layers.feeds)(chosen), folder)
        neighbours = len(layers.neighbours(chosen)) if is_of_onnx_runtime else 0
        trial = self._trial(mended, held_out)
        if is_final and not trial.is_sound and self._won(of_copy, trial) < _HELPS:
            return None
        whole = self._trial(mended, self._answers.cases)
        (of_source, was), now = of_copy.figures(self._metric), trial.figures(self._metric)[1]
        ratio = self._time_ratio(mended, held_out[0])
        these = "this 1" if len(chosen) == 1 else f"these {len(chosen)}"
        verb = "returns" if trial.loss(self._metric) < of_copy.loss(self._metric) else "goes"
        source = f" (the source has {metric.spelt(of_source)})" if self._metric in METRICS else ""
        unit = "sample" if self._answers.has_samples else "input set"
        unseen = "the search didn't see" if len(held_out) < len(self._answers.cases) else "the search used too"
        return Mending(
            f"Leave {these} of {counted(len(layers.names), 'layer')} in float: {metric.title} {verb} from "
            f"{metric.spelt(was)} to {metric.spelt(now)}{source}, at {ratio:.1f} times the copy's time. That is on "
            f"{counted(len(held_out), unit)} that {unseen}. On all {len(self._answers.cases):,}, "
            f"{_standing_of(whole)}.{_WITH_NEIGHBOURS.format(counted(neighbours, 'neighbour')) * bool(neighbours)}",
            kind="quantization",
            layers=tuple(chosen),
            ignored_scope=tuple(layers.ignored_scope(chosen)),
            nodes_to_exclude=tuple(layers.nodes_to_exclude(chosen)),
            quantized_layers=len(layers.names),
            metric=self._metric,
            figures={"source": of_source, "copy": was, "mended": now},
            passes=not whole.ruling.objections,
            time_ratio=round(ratio, 2),
        )

    def _without_layers(self, finding: str) -> Mending:
        metric, (of_source, of_copy) = _METRICS[self._metric], self._whole.figures(self._metric)
        source = f", and the source has {metric.spelt(of_source)}" if self._metric in METRICS else ""
        return Mending(
            f"{finding} The copy's {metric.title} is {metric.spelt(of_copy)}{source}.",
            kind="quantization",
            quantized_layers=len(self._layers.names),
            metric=self._metric,
            figures={"source": of_source, "copy": of_copy},
            trials=self._trials,
        )

    def _time_ratio(self, mended: Version, case: Case) -> float:
        """The quickest of many turns, since a busy machine only ever adds time."""
        requests = [version.compiled().new_request() for version in (mended, self._copy)]
        inputs, quickest, end = self._answers.inputs_of(case), [float("inf")] * 2, time.monotonic() + _TIMED_SECONDS
        for turn in range(_TIMED_TURNS):
            stopwatch = Stopwatch()
            requests[turn % 2](inputs)
            quickest[turn % 2] = min(quickest[turn % 2], max(stopwatch.seconds, 1e-6))
            if turn > 8 and time.monotonic() > end:
                break
        return quickest[0] / quickest[1]

    def _hints(self, cases: Sequence[Case], of_copy: LayerTrial) -> Iterator[str]:
        copy, answers = self._copy, self._answers
        if not answers.has_samples:
            yield "No real samples were run, and even a sound copy drifts on other inputs. Name some with --samples."
        elif hint := calibration_hint(self._graph, self._layers, map(answers.inputs_of, cases[:_FOR_RANGES])):
            yield hint
        if copy.settings.device == "CPU" and self._layers.bypasses:
            settings = replace(copy.settings, properties=copy.settings.properties | {"LP_TRANSFORMS_MODE": False})
            won = self._won(of_copy, self._trial(dataclasses.replace(copy, settings=settings), cases))
            if won >= _HELPS:
                yield (
                    f"Without OpenVINO's 8-bit kernels, {won:.0%} of the loss is gone. Their products saturate on a "
                    "CPU without VNNI: quantize with 7-bit weights (reduce_range, or NNCF's overflow_fix)."
                )


def _require_quantizers(source: Version, copy: Version, layers: QuantizedLayers) -> None:
    if is_quantized(source.file.proto):
        raise bad_data("The source is quantized itself. Name the model in float that the copy was made from.")
    if is_quantized(copy.file.proto) and not has_quantizer_pairs(copy.file.proto):
        raise bad_data(f"The copy is quantized in another way. {_KINDS}")
    if layers.bypasses and not layers.names:
        raise bad_data("None of the copy's nodes is named as one of the source's. Name the file that was quantized.")
    if not layers.names:
        raise bad_data(f"No layer of the copy has a quantizer. {_KINDS}")


def _metric_of(trial: LayerTrial) -> str:
    """The first that shows a loss: the task's figure, agreement, or drift."""
    quality = trial.ruling.quality
    if quality and quality.old is not None and trial.loss(quality.metric):
        return quality.metric
    return "agreement" if trial.ruling.agreement and trial.loss("agreement") else "drift"


def _standing_of(trial: LayerTrial) -> str:
    """A clause on whether the mended copy would pass the gate."""
    kinds = {objection.kind for objection in trial.ruling.objections}
    if not kinds:
        return "the mended copy is within its limits"
    if kinds == {"unsure"} or trial.is_sound:
        return "no loss shows in the mended copy, but it takes more samples to pass"
    if kinds & {"worse", "disagrees"}:
        return f"the mended copy still misses {'max-drop' if 'worse' in kinds else 'min-agreement'}"
    return f"the mended copy is still stopped for its outputs, which drift by up to {trial.drift:.3g}"
