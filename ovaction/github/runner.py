"""What a step tells the runner: outputs, the job summary and annotations."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from ovaction.records.runs import Run
from ovaction.reports.evidence import details
from ovaction.reports.headlines import headline_of, severity
from ovaction.text import log_safe, one_line, shorten

MAX_SUMMARY_BYTES = 2**20
MAX_ANNOTATIONS = 10  # the runner drops the rest of a level
MAX_ANNOTATION_CHARACTERS = 4096


def annotate(level: Literal["error", "warning", "notice"], message: str, **properties: str | None) -> None:
    def escape(text: str) -> str:
        return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")

    def escape_property(text: str) -> str:
        return escape(text).replace(":", "%3A").replace(",", "%2C")

    listed = ",".join(f"{name}={escape_property(log_safe(text))}" for name, text in properties.items() if text)
    text = escape(shorten(log_safe(message), MAX_ANNOTATION_CHARACTERS))
    print(f"::{level}{' ' if listed else ''}{listed}::{text}", flush=True)


def annotate_models(run: Run, checkout: Path) -> None:
    """Marks the files of the models that close the gate, worst first."""
    closing = sorted((model for model in run.models if model.closes_gate), key=severity)
    shown = closing if len(closing) <= MAX_ANNOTATIONS else closing[: MAX_ANNOTATIONS - 1]
    for model in shown:
        file = path_below(checkout, model.file) if model.file else None
        annotate("error", details(model), file=file, title=one_line(f"{headline_of(model).label}: {model.id}", 250))
    if len(shown) < len(closing):
        annotate("error", f"{len(closing) - len(shown):,} more models close the gate. See the job summary.")


def set_outputs(outputs: Mapping[str, object]) -> None:
    _append("GITHUB_OUTPUT", "".join(f"{name}={one_line(str(value))}\n" for name, value in outputs.items()))


def add_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", markdown)


def _append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        try:
            with open(path, "a", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            annotate("warning", f"Can't write to {variable} ({path}): {error.strerror}.")


def workspace_path(line: str) -> str:
    """A line of an input, with a path in the workspace made relative so that it means the same on any machine.

    The runner translates a host's path for the container only at the very start of an input.
    """
    folders = {f"{os.getcwd()}/": ""}
    if above := os.environ.get("RUNNER_WORKSPACE"):  # the host's path, since it isn't mounted
        name = os.environ.get("GITHUB_REPOSITORY", "").rpartition("/")[2]
        folders[f"{above}/{name}/"] = ""
        if temp := os.environ.get("RUNNER_TEMP"):
            folders[f"{os.path.dirname(above)}/_temp/"] = f"{temp}/"
    named = re.match(r"([\w.-]+=|openvino:)(?=/)", line)
    prefix = named[0] if named else ""
    path = line.removeprefix(prefix)
    for folder, translated in folders.items():
        if f"{path}/".startswith(folder):
            return prefix + (translated + path[len(folder) :] or ".")
    return line


def path_below(folder: Path, path: str | Path) -> str | None:
    """The path from `folder`, with its links unresolved; None where it lies elsewhere."""
    below = os.path.relpath(path, folder)
    return None if below.partition("/")[0] == ".." else below
