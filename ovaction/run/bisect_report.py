"""What a bisection found: as `bisect.json`, and as a report for OpenVINO's tracker."""

import hashlib
import platform
import re
from collections.abc import Mapping, Sequence

from ovaction.pool.machine import cpu_name
from ovaction.records.changes import OutputDrift
from ovaction.records.results import Diagnosis
from ovaction.records.terms import Record
from ovaction.reports.quoting import code, prose
from ovaction.run.bisect import BisectedModel, Observation, Release, State
from ovaction.text import log_safe

REGRESSIONS = "regressions"


class Bisected(Record, frozen=True):
    """The releases are None for a model that didn't get worse."""

    id: str
    last_good: str | None = None
    first_bad: str | None = None
    releases: dict[str, State] = {}  # those that were tried
    message: str = ""  # what is wrong on the first bad release
    notes: tuple[str, ...] = ()
    folder: str | None = None  # of its report and reproducer, from the output folder


class BisectFile(Record, frozen=True, kw_only=True):
    format: int = 1
    good: str
    bad: str
    notes: tuple[str, ...]
    models: tuple[Bisected, ...]


def bisected(regression: BisectedModel, releases: Sequence[Release]) -> Bisected:
    history, model_id = regression.history, regression.plan.model.id
    notes = []
    if history.between:
        untold = ", ".join(str(releases[position]) for position in history.between)
        notes.append(f"It couldn't be judged on {untold}, so it may have got worse there already.")
    if history.later_turns:
        turns = ", and ".join(f"{state} again on {releases[position]}" for position, state in history.later_turns)
        notes.append(f"It is {turns}, so more than one change may be at fault.")
    return Bisected(
        model_id,
        last_good=str(releases[history.last_good]),
        first_bad=str(releases[history.first_bad]),
        releases={str(releases[position]): state for position, state in sorted(history.states.items())},
        message=_what_is_wrong(regression.observations[history.first_bad], releases[0], releases[history.first_bad]),
        notes=tuple(notes),
        folder=f"{REGRESSIONS}/{_folder_name(model_id)}",
    )


def _what_is_wrong(observation: Observation, good: Release, bad: Release) -> str:
    timing, difference = observation.timing, observation.difference
    if difference:
        moved = [_how_it_moved(output, good) for output in difference.outputs if not output.same]
        return " ".join([*moved[:3], difference.problem or ""]).strip()
    if timing is None:
        return f"{observation.note} On {bad}: {observation.tested.result.message}"
    sentences = []
    if timing.slower and timing.time:
        ratio = timing.time
        sentences.append(
            f"An inference takes {ratio.value:.2f} times as long as on {good} ({ratio.low:.2f} to {ratio.high:.2f})."
        )
    if timing.larger:
        sentences.append(f"Its peak memory is {timing.memory_ratio:.2f} times that on {good}.")
    return " ".join(sentences)


def _how_it_moved(output: OutputDrift, good: Release) -> str:
    how = output.problem or f"drifts by {output.drift or 0:.3g} of its norm"
    return f'Against {good}, the output "{output.output}" {how}.'


def _folder_name(model_id: str) -> str:
    """Readable, harmless as a path, and different for each id."""
    words = re.findall(r"[A-Za-z0-9_]+", model_id.removesuffix("/model.onnx").removesuffix(".onnx"))
    digest = hashlib.sha256(model_id.encode()).hexdigest()[:8]
    return "-".join([*words, digest])[-100:].lstrip("-")


def tracker_report(found: Bisected, regression: BisectedModel, diagnosis: Diagnosis, printed: Mapping[str, str]) -> str:
    """`printed` has what the reproducer gave on each release, if there is one."""
    settings = regression.plan.settings
    subject = code(diagnosis.op_type or found.id)
    node = f"{code(diagnosis.node)} ({subject})" if diagnosis.node else "none was singled out"
    tried = ", ".join(f"{release} {state}" for release, state in found.releases.items())
    lines = [
        f"# Regression in OpenVINO {found.first_bad}: {subject}",
        "",
        f"- Last good release: {found.last_good}",
        f"- First bad release: {found.first_bad}",
        f"- Releases tried: {tried}",
        f"- Model: {code(found.id)}",
        f"- Node: {node}",
        f"- Device: {code(settings.device)}, at {settings.precision}",
        f"- Machine: {code(cpu_name())}, Linux on {platform.machine()}, Python {platform.python_version()}",
        "",
        "## What happens",
    ]
    paragraphs = [found.message, *found.notes]
    if diagnosis.node is None and regression.observations[regression.history.first_bad].tested.result.failed:
        paragraphs.append(diagnosis.message)
    for paragraph in paragraphs:
        lines += ["", prose(paragraph, 2000)]
    if printed:
        lines += ["", "## To reproduce it", "", "The folder `repro` needs only OpenVINO and NumPy."]
    for release, output in printed.items():
        lines += ["", _console_block(f"$ pip install openvino=={release}\n$ python repro/repro.py\n{output}")]
    return "\n".join(lines) + "\n"


def _console_block(text: str) -> str:
    text = re.sub("`{3,}", "``", log_safe(text))
    return f"```console\n{text}\n```"
