"""The commands and rules that reports offer, ready to paste."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Literal

from ovaction.config.rules import accept_rule
from ovaction.records.runs import Judged, Run
from ovaction.records.terms import Record

REASON_TO_FILL_IN = "Why this change is intended"
ACCEPT_COMMAND = f'ovaction accept ovaction-report --reason "{REASON_TO_FILL_IN}"'
# What `explain` leaves out of the run's command, and whether each takes a value.
NOT_FOR_EXPLAIN = {
    "--against": True,
    "--baseline": True,
    "--exclude": True,
    "--explain-budget": True,
    "--fail-on": True,
    "--include": True,
    "--max-memory-growth": True,
    "--max-slowdown": True,
    "--no-baseline": False,
    "--no-cache": False,
    "--no-xfail": False,
    "--out": True,
    "--shard": True,
    "--xfail": True,
}


class Block(Record, frozen=True):
    """Text to be pasted as it is."""

    language: Literal["sh", "toml"]
    text: str


def repeat_commands(run: Run) -> list[str]:
    """One for each part of a merge."""
    commands = [part.command for part in run.parts] or [run.command]
    return [command_line(command) for command in commands if _arguments(command)]


def command_line(command: Sequence[str]) -> str:
    """On one line. Whatever a results file says, it starts with `ovaction`."""
    return " ".join(["ovaction", *map(_quoted, _arguments(command))])


def explain_command(run: Run, model: Judged) -> str:
    """For a mismatch that has no diagnosis; else empty. It has the run's sources and settings."""
    if model.reason != "mismatch" or model.diagnosis or run.backend:
        return ""
    on_device = [part for part in run.parts if part.device == model.device]
    at_precision = [part for part in on_device if part.precision == model.precision]
    part = next(iter(at_precision or on_device), run)
    if part.command:
        arguments = list(_for_explain(_arguments(part.command)[1:]))
    else:
        arguments = [*part.selection.sources, "--device", model.device, "--precision", model.precision or "f32"]
    exactly = "^" + re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", model.id) + "$"
    return command_line(["explain", "--include", exactly, *arguments])


def accept_rules(run: Run, models: Sequence[Judged]) -> list[str]:
    """For those of `models` that wait to be accepted. Results that one rule covers share it."""
    several_devices = len(run.environment.devices) > 1
    rules = [
        accept_rule(model.id, model.change.token, REASON_TO_FILL_IN, model.device if several_devices else None)
        for model in models
        if model.verdict == "changed" and model.change
    ]
    return list(dict.fromkeys(rules))


def _arguments(command: Sequence[str]) -> Sequence[str]:
    return command[1:] if command and command[0] == "ovaction" else command


def _for_explain(arguments: Sequence[str]) -> Iterator[str]:
    words = iter(arguments)
    for word in words:
        flag, equals, _ = word.partition("=")
        if flag not in NOT_FOR_EXPLAIN:
            yield word
        elif NOT_FOR_EXPLAIN[flag] and not equals:
            next(words, None)


def _quoted(argument: str) -> str:
    if argument.isprintable() and "##" not in argument:
        return shlex.quote(argument)
    # Bash's $'...' keeps line breaks and a log's command markers out of the text, and still means the same.
    return "$'" + "".join(map(_escaped, os.fsencode(argument))) + "'"


def _escaped(byte: int) -> str:
    is_plain = 32 <= byte < 127 and byte not in b"'\\#"
    return chr(byte) if is_plain else f"\\x{byte:02x}"
