"""Measures models against a source that has answered once, on inputs that were prepared once."""

import dataclasses
import functools
import hashlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from ovaction.gate.verdict import Limits, Ruling, verdict
from ovaction.pool.machine import usable_cores
from ovaction.protocol import Measurements
from ovaction.records.changes import ModelDifference
from ovaction.records.quality import METRICS
from ovaction.worker.cases.sample_sets import has_samples_to_prepare
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.cases.shared_sets import SharedSet, SharedSets
from ovaction.worker.compare.engine import Reply, Side, run_both
from ovaction.worker.compare.samples import SampleSeries
from ovaction.worker.compare.sets import OutputMetrics, SetSeries
from ovaction.worker.compare.summary import output_drift, why_no_inputs
from ovaction.worker.context import Context
from ovaction.worker.drivers.calls import Feed, call_each
from ovaction.worker.faults import Fault, bad_data
from ovaction.worker.metrics.drift import by_position
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version

Case = Any  # a ListedSample or a SharedSet

_MOST_SAMPLES = 1000  # their inputs wait on disk
_AT_A_TIME = 100  # samples; `call_each` would compile the model again for many more


@dataclass(frozen=True)
class LayerTrial:
    """How one model differs from the source on some cases."""

    ruling: Ruling
    drift: float  # the largest, which max-drift limits
    error: float  # the mean of log(1 + drift²): small faults add up in it, and no wild sample outweighs the rest

    def figures(self, metric: str) -> tuple[float, float]:
        """The source's figure and this model's."""
        quality, agreement = self.ruling.quality, self.ruling.agreement
        if quality and quality.old is not None and metric == quality.metric:
            return quality.old, quality.new
        return (1.0, agreement.share) if agreement and metric == "agreement" else (0.0, self.drift)

    def loss(self, metric: str) -> float:
        was, now = self.figures(metric)
        quality = self.ruling.quality
        sign = METRICS[quality.metric].sign if quality and metric == quality.metric else 1 if was else -1
        return max(0.0, sign * (was - now))

    @property
    def flips(self) -> int:
        """How many samples have a worse answer, or without labels another."""
        quality, agreement = self.ruling.quality, self.ruling.agreement
        return (quality.broke or 0) if quality else agreement.differing if agreement else 0

    @property
    def is_sound(self) -> bool:
        """Whether it passes, or would if more samples showed the same. One sample either way is chance."""
        quality, agreement, excused = self.ruling.quality, self.ruling.agreement, set()
        if quality and quality.old is not None:
            drop, is_share = quality.max_drop or 0.0, METRICS[quality.metric].is_share
            allowed = max(drop, 1.01 / quality.samples) if is_share else drop * abs(quality.old)
            excused |= {"unsure"} if self.loss(quality.metric) <= allowed else set()
        if agreement and not agreement.worse_classes and agreement.share >= (agreement.min_agreement or 0.0):
            excused.add("disagrees")
        return all(objection.kind in excused for objection in self.ruling.objections)


class SourceAnswers:
    """Building it runs the source. Each method raises a Fault where the samples can't be used."""

    def __init__(self, source: Version, copy: Version) -> None:
        self._source, self._copy = source, copy
        self._sets = SharedSets(source, copy)
        self._first: _KeptSamples | SetSeries
        if any(map(has_samples_to_prepare, (*copy.data_owners, *source.data_owners))):
            self._first = _KeptSamples(source, copy, _Errors(source, copy))
        else:
            self._first = SetSeries(self._sets, _Errors(source, copy), self._add_sets)
        run_both([self._first], lambda _: self._loaded(source), sides=("old",))
        self.cases: list[Case] = list(self._first.kept)
        for fault in () if self.cases else (*self._first.stopped.values(), *self._first.faults["old"].values()):
            raise fault
        if not self.cases:
            raise bad_data(why_no_inputs(self._first) if isinstance(self._first, SetSeries) else "There is no sample.")
        self.has_samples = all(getattr(case, "origin", "sample") == "sample" for case in self.cases)

    def _add_sets(self, session: Session) -> None:
        self._sets.add_samples()
        if not self._sets.sets:
            self._sets.add_test_data()
            self._sets.add_generated(session)

    def _loaded(self, version: Version) -> Session:
        """With many samples, one on each core is quickest."""
        settings, series = version.settings, self._first
        if isinstance(series, _KeptSamples) and len(series.samples) >= _AT_A_TIME and settings.device == "CPU":
            settings = replace(settings, properties={"NUM_STREAMS": min(usable_cores(), 8)} | settings.properties)
        return dataclasses.replace(version, settings=settings).compiled()

    def halves(self) -> tuple[list[Case], list[Case]]:
        """Two halves with the same mix of labels, in no order. A single case is in both."""
        groups = sorted(_groups_of(self.cases), key=lambda group: getattr(group[0], "label", None) or "")
        first, second = (list(itertools.chain(*_groups_of(itertools.chain(*groups[at::2])))) for at in (0, 1))
        return first, second or first

    def inputs_of(self, case: Case) -> list[Value]:
        inputs: list[Value] = self._first.feeds(case)[0].inputs if isinstance(self._first, _KeptSamples) else case.new
        return inputs

    def trial(self, version: Version, cases: Sequence[Case]) -> LayerTrial:
        # The outputs that its metrics put aside would fill the disk over a whole search.
        with Context(setup=self._copy.context.setup) as own:
            return self._measured(version, cases, _Errors(dataclasses.replace(self._source, context=own), self._copy))

    def _measured(self, version: Version, cases: Sequence[Case], metrics: "_Errors") -> LayerTrial:
        series = self._first
        if isinstance(series, _KeptSamples):
            series.restart(cases, metrics)
        else:
            series = SetSeries(self._sets, metrics, self._add_sets)
            series.answered["old"], series.kept = list(cases), self._first.kept  # type: ignore[assignment]
        run_both([series], lambda _: self._loaded(version), sides=("new",))
        for fault in (*series.stopped.values(), *series.faults["new"].values()):
            raise fault
        scores = series.scores() if isinstance(series, _KeptSamples) else Measurements(ModelDifference())
        outputs = tuple(map(output_drift, by_position(metrics.drift.drifts).values()))
        measured = replace(scores, difference=ModelDifference(outputs), findings=tuple(metrics.parts.findings))
        ruling = verdict(measured, Limits(self._copy.settings.max_drift))
        return LayerTrial(ruling, max(metrics.drifts), float(np.mean(np.log1p(np.square(metrics.drifts)))))


class _Errors(OutputMetrics):
    """Also keeps every drift. An output that has none, as with a NaN, counts as lost."""

    def __init__(self, old: Version, new: Version) -> None:
        super().__init__(old, new)
        self.drifts: list[float] = []

    def add(self, case: SharedSet, new: list[Value], old: list[Value], is_one_of_many: bool = False) -> None:
        super().add(case, new, old, is_one_of_many)
        drifts = (output.distance.drift for output in self.outputs.of(new, old))
        self.drifts += [1.0 if drift is None else min(drift, 1e6) for drift in drifts]


class _KeptSamples(SampleSeries):
    """The new side can answer any of the samples, again and again."""

    def __init__(self, old: Version, new: Version, metrics: OutputMetrics) -> None:
        super().__init__(old, new, metrics)
        self.samples[:] = list(itertools.chain(*_groups_of(self.samples)))[:_MOST_SAMPLES]
        self._prepared: dict[ListedSample, Callable[[], list[Feed]]] = {}

    def restart(self, samples: Sequence[ListedSample], metrics: OutputMetrics) -> None:
        self.samples[:], self._metrics = samples, metrics  # the tasks share that list
        self.answered["new"] = []

    def feeds(self, sample: ListedSample) -> list[Feed]:
        if sample not in self._prepared:
            self._prepared[sample] = self.context.put_aside(self._feeds("new", sample))
        return self._prepared[sample]()

    def replies(self, side: Side, session: Session) -> Iterator[tuple[ListedSample, Reply | Fault]]:
        feeds = self.feeds if side == "new" else functools.partial(self._feeds, side)
        for start in range(0, len(self.samples), _AT_A_TIME):
            for reply in call_each(self._versions[side], session, feeds, self.samples[start : start + _AT_A_TIME]):
                self.context.advance(0, 0)
                yield reply


def _groups_of(cases: Any) -> list[list[Case]]:
    """Shuffled, the same way in each run. Equal samples stay together, and so do the rows that share a text."""
    groups: dict[bytes, list[Case]] = defaultdict(list)
    for case in cases:
        text = case.read().fields.get("text") if isinstance(case, ListedSample) else None
        groups[hashlib.sha256(ascii(text if isinstance(text, str) else case.digest).encode()).digest()].append(case)
    return [groups[key] for key in sorted(groups)]
