"""GitHub runs a pull request's own copy of the workflow, so the base's inputs can't be kept, only pointed to."""

import os
import re
from collections.abc import Iterable, Iterator

from ovaction.github.base import ChangedFile
from ovaction.github.inputs import OPTIONS
from ovaction.records.runs import Weakening

_CHANGED_INPUT = re.compile(rf"(?m)^[+-]\s*({'|'.join(('models', *OPTIONS))})\s*:")
# A changed line that is not blank, a comment or the version of an action.
_EDIT = re.compile(r"(?m)^[+-](?![ \t-]*(uses:|#|\r?$))")


def workflow_change(files: Iterable[ChangedFile]) -> ChangedFile | None:
    """The running workflow, if the change adds or edits it."""
    workflow = os.environ.get("GITHUB_WORKFLOW_REF", "").split("/", 2)[-1].partition("@")[0]
    for file in files:
        if file.filename == workflow and (not file.patch or _EDIT.search(file.patch)):
            return file
    return None


def weakened_workflow(files: Iterable[ChangedFile], on_both_sides: bool) -> Iterator[Weakening]:
    file = workflow_change(files)
    if not file or file.status == "added":
        return
    names = sorted(set(_CHANGED_INPUT.findall(file.patch or "")))
    lines = f"Lines that set {', '.join(names)} have changed" if names else "It has changed"
    used = "this run used the new version"
    if on_both_sides:
        used += " on both sides. A setting in the config would have been compared with the base's"
    yield Weakening("changed workflow", file.filename, f"{lines}, and {used}.")
