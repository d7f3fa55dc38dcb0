"""What a comparison adds for a model that is deployed in batches."""

import functools
from collections.abc import Iterator

from msgspec.structs import replace

from ovaction.gate.verdict import direction_of
from ovaction.protocol import Measurements
from ovaction.records.quality import Quality
from ovaction.records.results import Finding
from ovaction.worker.cases.sample_sets import sample_sets
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.cases.shared_sets import SharedSets
from ovaction.worker.compare.engine import Reply, Series, Side, in_turn
from ovaction.worker.compare.samples import SampleSeries
from ovaction.worker.faults import Fault, unless_faulty
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.usage.batches import SAMPLES_IN_A_BATCH, call_in_batches, depends_on_company, freed_findings
from ovaction.worker.usage.rows import BatchAxes


def _gravity(quality: Quality) -> int:
    return {"unsure": 1, "worse": 2}.get(direction_of(quality) or "", 0)


class FreedBatch(Series[None]):
    """Tries a batch that the change has freed, once the new version is loaded."""

    needs_old = False

    def __init__(self, axes: BatchAxes, sets: SharedSets) -> None:
        super().__init__(sets.context)
        self._axes, self._sets = axes, sets
        self.findings: list[Finding] = []

    def replies(self, side: Side, session: Session) -> list[tuple[None, Reply]]:
        new = self._sets.new
        # A detector finds nothing in noise, and real inputs may all be alike.
        real, made = (read().inputs for read in sample_sets(new).values()), (each.new for each in self._sets.sets)
        for sets in (real, made) if side == "new" else ():
            with unless_faulty():
                self.findings = self.findings or freed_findings(self._axes, new, session, sets)
        return []

    def compare(self, case: None, new: Reply, old: Reply) -> None:
        """It has no cases."""


class BatchedSamples(SampleSeries):
    """The labelled samples once more, with each version in batches whose rows depend on each other."""

    def replies(self, side: Side, session: Session) -> Iterator[tuple[ListedSample, Reply | Fault]]:
        version = self._versions[side]
        if not depends_on_company(version):
            yield from super().replies(side, session)
            return
        for reply in call_in_batches(version, session, in_turn(self.samples, functools.partial(self._feeds, side))):
            self.context.advance(0, 0)
            yield reply

    def or_worse(self, alone: Measurements) -> Measurements:
        """The scores that count. Where those are its own, a finding tells of the others."""
        with unless_faulty():
            batched, single = self.scores().quality, alone.quality
            if batched and single and _gravity(batched) > _gravity(single):
                problem = (
                    f"is scored in batches of up to {SAMPLES_IN_A_BATCH}, whose rows share the scales of its dynamic "
                    'quantization. Quantize statically; or, if it never runs in batches, leave "batch" out of usage'
                )
                metric, outputs = f"{single.metric} of one sample at a time", batched.outputs[:1]
                is_share = 0 <= single.new <= 1 and single.metric != "error"
                findings = tuple(Finding(metric, output, single.new, is_share, problem=problem) for output in outputs)
                return replace(alone, quality=batched, findings=findings)
        return alone
