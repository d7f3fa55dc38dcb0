"""GitHub runs a pull request's own copy of the workflow, so the base's inputs can't be kept, only pointed to."""

import os
import re
from collections.abc import Iterable, Iterator

from ovaction.github.base import ChangedFile, find_checkout
from ovaction.github.inputs import OPTIONS
from ovaction.records.runs import Weakening

_CHANGED_INPUT = re.compile(rf"(?m)^[+-]\s*({'|'.join(('models', *OPTIONS))})\s*:")
# A changed line that is not blank, a comment or the version of an action.
_EDIT = re.compile(r"(?m)^[+-](?![ \t-]*(uses:|#|\r?$))")
_LOCAL_USE = re.compile(r"""\buses:\s*["']?(\./[^\s"'#,}]*)""")


def weakened_workflow(files: Iterable[ChangedFile], on_both_sides: bool) -> Iterator[Weakening]:
    """Any edit of the running workflow, and an edit of our inputs in a workflow or action that it calls."""
    running = os.environ.get("GITHUB_WORKFLOW_REF", "").split("/", 2)[-1].partition("@")[0]
    called = _called_by(running)
    used = "this run used the new version"
    if on_both_sides:
        used += " on both sides. A setting in the config would have been compared with the base's"
    for file in files:
        if file.status == "added" or file.filename not in called:
            continue
        names = sorted(set(_CHANGED_INPUT.findall(file.patch or "")))
        if names or not file.patch or (file.filename == running and _EDIT.search(file.patch)):
            lines = f"Lines that set {', '.join(names)} have changed" if names else "It has changed"
            yield Weakening("changed workflow", file.filename, f"{lines}, and {used}.")


def _called_by(workflow: str) -> set[str]:
    """Itself, and the files of this repository that it uses, however indirectly."""
    checkout, found, pending = find_checkout(), set[str](), [workflow]
    while pending:
        path = os.path.normpath(pending.pop())
        if path not in found and (checkout / path).is_file():
            for used in _LOCAL_USE.findall((checkout / path).read_text(errors="replace")):
                pending += [used, f"{used}/action.yml", f"{used}/action.yaml"]
        found.add(path)
    return found
