"""A model's figure on its labelled samples, where there is no other version to compare it with."""

from collections.abc import Callable

from msgspec.structs import replace

from ovaction.records.checks import OutputCheck
from ovaction.records.quality import METRICS, Quality
from ovaction.records.results import GUESSING, Result
from ovaction.worker.cases.sample_sets import has_samples_to_prepare
from ovaction.worker.checks.failures import failed
from ovaction.worker.compare.engine import run_both
from ovaction.worker.compare.samples import SampleSeries
from ovaction.worker.faults import Fault
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version
from ovaction.worker.tasks.language import has_own_labels
from ovaction.worker.tasks.scoring import beats_guessing

_FEWEST = 8  # samples that can show a model to be guessing


def with_quality(result: Result, version: Version, session: Session) -> Result:
    if not has_samples_to_prepare(version) or (result.failed and result.stage != "compare"):
        return result
    if version.model.parts and not version.model.scorer:
        return result  # the labels are for what its decoder writes
    return with_figure(result, version, session, lambda: SampleSeries(None, version))


def with_figure(result: Result, version: Version, session: Session, make_series: Callable[[], SampleSeries]) -> Result:
    if not (version.settings.labels or version.model.scorer or has_own_labels(version)):
        return result
    version.context.enter("execute", so_far=result)
    try:
        series = make_series()
        run_both([series], lambda _: session, sides=("new",))
        quality = series.scores().quality
    except Fault as fault:
        return failed(result, fault)
    result = replace(result, quality=quality, warnings=(*result.warnings, *series.notes))
    task = series.answers["new"].task if quality else None
    if not (quality and task) or quality.samples < _FEWEST or _is_above_guessing(quality):
        return result
    metric = METRICS[quality.metric]
    figures = f"{metric.title} is {metric.spelt(quality.new)}, and guessing gives {metric.spelt(quality.guessing or 0)}"
    # The inputs of a sample that was checked before let a baseline see that only this check is new.
    inputs = next((check.inputs for check in result.checks if check.origin == "sample"), "")
    check = OutputCheck("the labelled samples", min(task.outputs, default=""), "", (), False, origin="sample")
    check = replace(check, problem=f"does no better than guessing: {figures}", fault="norm", inputs=inputs)
    guessing = Fault("mismatch", f"It {check.problem}. {task.why_guessing}", GUESSING)
    return failed(replace(result, checks=(*result.checks, check)), guessing)


def _is_above_guessing(quality: Quality) -> bool:
    """No model beats guessing on one class, or on the few samples that were labelled because versions differ."""
    is_one_class = quality.metric == "accuracy" and quality.guessing == 1
    return is_one_class or bool(quality.unlabelled) or beats_guessing(quality, quality.new, doubt=0)
