"""Asks whether a cut-out fails as the model did, by the same check as any model, in another process."""

import os
import shutil

from msgspec.structs import replace

from ovaction.models import Model
from ovaction.pool.scheduler import Pool
from ovaction.protocol.checking import Check, Checked
from ovaction.protocol.explaining import Explain
from ovaction.records.results import Result
from ovaction.records.terms import STAGES
from ovaction.worker.context import Context
from ovaction.worker.explain.cutouts import Cutout
from ovaction.worker.explain.reproducer import write_zoo
from ovaction.worker.explain.trace import ReferenceTrace
from ovaction.zoo.layout import find_data


class Trials:
    def __init__(self, job: Explain, source: str, trace: ReferenceTrace, pool: Pool, context: Context) -> None:
        self._job, self._source, self._trace, self._pool = job, source, trace, pool
        self._folder = context.scratch()
        self._settings = replace(
            job.settings, rtol=None, atol=None, postprocess=(), inputs={}, reference="none", problem=None
        )
        self.last_failure: Result | None = None

    def fails(self, cutout: Cutout) -> bool:
        if not cutout.outputs:
            return False
        folder, original = str(self._folder), self._job.result
        shutil.rmtree(self._folder / "test_data_set_0", ignore_errors=True)
        write_zoo(self._folder, cutout, self._trace, self._source)
        model = Model("cutout", f"{folder}/model.onnx", find_data(folder, os.listdir(folder), os.listdir))
        recorded = {name: self._trace.bounds[name] for name in cutout.outputs if name in self._trace.bounds}
        job = Check(
            model, replace(self._settings, recorded=recorded), "import" if original.stage == "import" else "compare"
        )
        ending = self._pool.call(job, job.settings.timeout)
        result = ending.answer.result if isinstance(ending.answer, Checked) else ending.death
        if not result or not _same_fault(result, original):
            return False
        self.last_failure = result
        return True


def _same_fault(result: Result, original: Result) -> bool:
    """Any other failure is the cut's doing."""
    if (original.reason, result.reason) == ("execute-error", "mismatch"):
        return True  # a wrong shape or index upstream is what makes a later node raise
    return result.reason == original.reason and STAGES.index(result.stage) <= STAGES.index(original.stage)
