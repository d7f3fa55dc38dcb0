"""What a decoder's own test adds to the usual one: its cache is checked, and its perplexity reported."""

from msgspec.structs import replace

from ovaction.records.decoding import CacheMismatch, Decoding
from ovaction.records.results import Result
from ovaction.worker.cases.samples.catalog import texts_of
from ovaction.worker.checks.cache_check import CacheCheck
from ovaction.worker.checks.labelled import with_figure
from ovaction.worker.compare.written import written_samples
from ovaction.worker.context import Context, Stopwatch
from ovaction.worker.drivers.decoder import Driver
from ovaction.worker.drivers.decoder_ports import Unrecognised
from ovaction.worker.drivers.recognise import decoder_or_none
from ovaction.worker.faults import Fault
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version
from ovaction.worker.tasks.perplexity import Text, Texts, perplexity_of


def with_cache_check(result: Result, version: Version, session: Session, context: Context) -> Result:
    """`result` is that of the usual test. Of any model but a decoder or its like, it is left as it is."""
    try:
        decoder = decoder_or_none(version, session)
    except Unrecognised as why:
        return _undecoded(result, str(why))
    if decoder is None:
        return result
    context.enter("execute", so_far=result)
    driver = Driver(decoder, session)
    try:
        result = _timed(result, driver)
        check = CacheCheck(driver) if decoder.has_cache else None
    except Fault as fault:
        if fault.reason == "out-of-memory":
            raise
        return _undecoded(result, f"it fails on a prompt. {fault.message.rstrip('.')}")
    result = _with_checks(result, check) if check else replace(result, decoding=Decoding())
    if (version.settings.labels and not decoder.encoder) or version.model.scorer:
        warning = "A language model is judged by its texts, so its scorer and any other labels are not used."
        result = replace(result, warnings=(*result.warnings, warning))
    if version.settings.compared_later or version.model.original:
        return result
    try:
        samples = written_samples(None, decoder)
        if samples and not samples.are_texts:
            is_scored = version.settings.labels and not (result.failed and result.stage != "compare")
            return with_figure(result, version, driver.loaded, lambda: samples) if is_scored else result
        given = samples.texts if samples else [] if decoder.encoder else list(map(Text, texts_of(version.model)))
        texts = Texts(decoder, given) if given else None
        return replace(result, quality=perplexity_of(driver, texts, context)) if texts and texts.texts else result
    except Fault as fault:
        if fault.reason == "out-of-memory":
            raise
        return _failed(result, fault)


def _undecoded(result: Result, why: str) -> Result:
    warning = f"It looks like a language model, but was only tested as single calls, since {why}."
    return replace(result, warnings=(*result.warnings, warning))


def _timed(result: Result, driver: Driver) -> Result:
    """The time gate takes only a model that ran, and a decoder may have no usual set to run on."""
    prompt = driver.seeded(8)
    stopwatch = Stopwatch(driver.decoder.version.settings.device)
    driver.start().feed([prompt])
    return replace(result, inference_seconds=result.inference_seconds or round(stopwatch.seconds, 6))


def _with_checks(result: Result, check: CacheCheck) -> Result:
    check.run()
    check = check.confirmed()
    decoding = Decoding(cache_agrees=check.mismatch is None, mismatch=check.mismatch)
    result = replace(result, checks=(*result.checks, *check.checks), decoding=decoding)
    if check.mismatch is None:
        return result
    message = _describe(check.mismatch, check.fault)
    return _failed(result, Fault("cache-mismatch", message, "its cache disagrees with its full pass"))


def _failed(result: Result, fault: Fault) -> Result:
    """An earlier failure stays the reason, since a baseline may know it."""
    if result.failed:
        return replace(result, warnings=(*result.warnings, fault.message))
    result = replace(result, status="failed", stage="compare" if fault.reason == "cache-mismatch" else "execute")
    return replace(result, reason=fault.reason, message=fault.message, cause=fault.cause, rule=fault.rule)


def _describe(mismatch: CacheMismatch, fault: Fault | None) -> str:
    where = f"At step {mismatch.step} through its cache" if mismatch.step else "On the prompt"
    if mismatch.padded:
        where += " of a left-padded row in a batch"
    if fault:
        what = f"it fails, though a full pass over the same tokens runs: {fault.message.rstrip('.')}"
    elif mismatch.error is None:
        what = "it departs from a full pass over the same tokens"
    else:
        what = (
            f"its logits differ from those of a full pass over the same tokens by {mismatch.error:.2g} of their "
            f"spread, where rounding explains {mismatch.allowed:g}"
        )
    layer = "" if mismatch.layer is None else f" The cache first differs in layer {mismatch.layer}."
    suspect = "the attention mask and position_ids" if mismatch.padded else "the past keys and values, and positions"
    return f"{where}, {what}.{layer} Check how the export treats {suspect}."
