"""The part of `ovaction explain` that names the layers which quantization damaged in a copy."""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from ovaction.cli.one_model import one_model, only_one
from ovaction.config.plan import DEFAULT_DRIFT_FROM_SOURCE, Plan
from ovaction.errors import ConfigError, NoVerdictError, SourceError
from ovaction.pool.scheduler import Attempt, Task
from ovaction.pool.worker import Ending
from ovaction.protocol import MendCopy, Mended
from ovaction.records.results import Mending
from ovaction.reports.console import show_progress
from ovaction.reports.progress import Progress
from ovaction.run.pairing import gather_both
from ovaction.run.resources import RunResources
from ovaction.text import one_line

_MODEL_FILES = {"model.onnx", "model.xml", "model.bin"}
_SECONDS_BETWEEN_LINES = 5
_TIMEOUTS = 4  # for reading both models; each trial starts the clock anew


def source_and_copy(resources: RunResources, against: str) -> tuple[Plan, Plan]:
    """`against` is the source's file or folder, any other side that `run` takes, or empty for the config's."""
    options = resources.options
    if not (against or options.config.against):
        raise ConfigError("--against names no source, and neither does the config. Name the model in float.")
    if os.path.isfile(against) or (os.path.isdir(against) and "include" not in options.flags):
        flags = {name: value for name, value in options.flags.items() if name != "include"} | {"sources": [against]}
        theirs = replace(options, config=replace(options.config, sources=(against,), include=()), flags=flags)
        source, copy = one_model(resources, theirs), one_model(resources)
    else:
        if against:
            ours = replace(options, config=replace(options.config, against=against))
            resources.options = replace(ours, flags=options.flags | {"against": against})
        zoo, other = gather_both(resources, Progress())
        copy = only_one(zoo.plans)
        if copy.model.id not in other.plans:
            raise SourceError(f'{other.label} has no other version of "{one_line(copy.model.id)}". Name its source.')
        source = other.plans[copy.model.id]
    max_drift = DEFAULT_DRIFT_FROM_SOURCE if copy.settings.max_drift is None else copy.settings.max_drift
    copy = replace(copy, model=replace(copy.model, original=source.model))
    copy = replace(copy, settings=replace(copy.settings, max_drift=max_drift))
    resources.prepare([source, copy])
    return source, copy


def mend(resources: RunResources, source: Plan, copy: Plan, out: Path, budget: float) -> tuple[Mending, list[str]]:
    """Gives the answer, and lines that list the layers and say what was written."""
    folder, fresh = out / "mended", out / ".mended"
    is_read = any(folder.resolve() in Path(plan.model.path).resolve().parents for plan in (source, copy))
    if is_read or (folder.exists() and not (folder.is_dir() and set(os.listdir(folder)) <= _MODEL_FILES)):
        raise ConfigError(f"{folder} holds files that must be kept, so it won't be replaced. Name another --out.")
    shutil.rmtree(fresh, ignore_errors=True)
    job, endings = MendCopy(source, copy, str(fresh.absolute()), budget), list[Ending]()

    def task(progress: Progress) -> Task:
        endings.append((yield Attempt(job, _TIMEOUTS * copy.settings.timeout, on_advance=_telling(progress, budget))))

    with show_progress() as progress:
        resources.pool.run([task(progress)])
    answer, death = endings[0].answer, endings[0].death
    if not isinstance(answer, Mended):
        raise NoVerdictError(f"The search for the layers gave out. {death and death.message}")
    shutil.rmtree(folder, ignore_errors=True)
    if not answer.mending.layers:
        shutil.rmtree(fresh, ignore_errors=True)
        return answer.mending, []
    fresh.rename(folder)
    return answer.mending, [
        "The layers, worst first:",
        *(f"  {one_line(layer)}" for layer in answer.mending.layers),
        f"The mended copy is {folder / ('model.xml' if copy.model.is_ir else 'model.onnx')}. To quantize again, take "
        "ignored_scope (NNCF) or nodes_to_exclude (ONNX Runtime) from explain.json.",
    ]


def _telling(progress: Progress, budget: float) -> Callable[[int, int], None]:
    started, last = time.monotonic(), -float("inf")

    def tell(trial: int, layers: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            progress.announce(f"Searching {layers:,} layers: trial {trial:,}, {last - started:.0f} of {budget:g} s")

    return tell
