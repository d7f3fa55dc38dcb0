"""Asks whether a cut-out fails as the model did, by the same check as any model, in another process."""

import hashlib
import shutil
from dataclasses import dataclass

from msgspec.structs import replace

from ovaction.models import DataSet, Model, ShippedData
from ovaction.pool.scheduler import Pool
from ovaction.protocol import Check, Checked, Explain
from ovaction.records.results import Result
from ovaction.records.terms import STAGES, Stage
from ovaction.worker.context import Context
from ovaction.worker.explain.cutouts import Cutout
from ovaction.worker.explain.reproducer import write_zoo
from ovaction.worker.explain.subject import ReferenceTrace, failure_to_explain
from ovaction.worker.model.values import fingerprint

_RUNTIME = "ovaction.worker.runtimes.on_openvino"


@dataclass(frozen=True)
class Failure:
    cutout: Cutout
    result: Result


class Trials:
    def __init__(self, job: Explain, source: str, context: Context) -> None:
        self._original, self._source, self._folder = job.result, source, context.scratch()
        check = failure_to_explain(job.result)
        self.settings = replace(
            job.settings,
            usage=("cache",) if check and check.usage == "cache" else (),
            rtol=None,
            atol=None,
            postprocess=(),
            inputs={},
            reference="none",
            tolerance="default",
            corners=False,
            frontend="convert" if job.settings.frontend == "ir" else job.settings.frontend,
            problem=None,
        )
        self.runs = job.result.stage not in ("import", "compile")  # the failure needs inputs to show
        self.compares_values = job.result.reason == "mismatch"
        self._pool = context.helper(_RUNTIME)
        self._good_pool = None if job.good_openvino is None else context.helper(_RUNTIME, job.good_openvino)
        self.failed_on_good = False  # some cut-out showed the failure on the good release too
        self._known: dict[bytes, Result | None] = {}

    @property
    def count(self) -> int:
        return len(self._known)

    def failure_of(self, cutout: Cutout) -> Failure | None:
        if not cutout.outputs or (self.compares_values and not cutout.has_values):
            return None
        tried = cutout if self.runs else Cutout(cutout.model, ReferenceTrace())
        key = _digest(tried)
        if key not in self._known:
            self._known[key] = self._try(tried)
        result = self._known[key]
        return Failure(cutout, result) if result else None

    def _try(self, cutout: Cutout) -> Result | None:
        job = self._job_for(cutout)
        result = _result_of(job, self._pool)
        if not _same_fault(result, self._original):
            return None
        if self._good_pool and _fails_as_early(_result_of(job, self._good_pool), result):
            self.failed_on_good = True
            return None
        return result

    def _job_for(self, cutout: Cutout) -> Check:
        data_folder = self._folder / "test_data_set_0"
        shutil.rmtree(data_folder, ignore_errors=True)
        write_zoo(self._folder, cutout, self._source)
        inputs, outputs = (
            tuple(str(data_folder / f"{kind}_{index}.pb") for index in range(len(names)))
            for kind, names in (("input", cutout.inputs), ("output", cutout.outputs))
        )
        # A message starts with its set's name.
        data = ShippedData((DataSet("Cut out", inputs, outputs),) if cutout.has_values else ())
        settings = replace(self.settings, recorded=cutout.bounds)
        until: Stage = "import" if self._original.stage == "import" else "compare"
        return Check(Model("cutout", str(self._folder / "model.onnx"), data), settings, until)


def _digest(cutout: Cutout) -> bytes:
    digest = hashlib.sha256(cutout.model.SerializeToString())
    digest.update(ascii(cutout.bounds).encode())
    if cutout.has_values:
        digest.update(fingerprint([cutout.trace.values[name] for name in cutout.inputs]).encode())
    return digest.digest()


def _result_of(job: Check, pool: Pool) -> Result:
    ending = pool.call(job, job.settings.timeout)
    result = ending.answer.result if isinstance(ending.answer, Checked) else ending.death
    assert result, "a job ends with its answer or with a death"
    return result


def _same_fault(result: Result, original: Result) -> bool:
    """Any other failure is the cut's doing."""
    ours, theirs = failure_to_explain(result), failure_to_explain(original)
    if theirs and theirs.usage:
        return bool(ours and ours.usage) and result.status == original.status
    if (original.reason, result.reason) == ("execute-error", "mismatch"):
        return True  # a wrong shape or index upstream is what makes a later node raise
    if original.reason == "compile-error" and result.cause != original.cause:
        return False
    return result.reason == original.reason and _fails_as_early(result, original)


def _fails_as_early(result: Result, other: Result) -> bool:
    return result.failed and STAGES.index(result.stage) <= STAGES.index(other.stage)
