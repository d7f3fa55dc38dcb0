"""The commands and rules that reports offer, ready to paste."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Literal

from ovaction.config.options import DEFAULT_OUT
from ovaction.config.rules import accept_rule, tokens_to_accept
from ovaction.config.schema import DEFAULT_CONFIG
from ovaction.config.settings import flags_of
from ovaction.records.checks import leading_failure
from ovaction.records.runs import Judged, Run
from ovaction.records.terms import Record

# Both `ovaction accept` and the config refuse an empty reason, so what is offered can't be pasted without one.
REASON_TO_FILL_IN = ""
_TAKES_VALUE = {"--config", "--out", *(flag.option for flag in flags_of("run") if flag.value_type is not bool)}
_OF_RUN_ONLY = {flag.option for flag in flags_of("run")} - {flag.option for flag in flags_of("explain")}
NOT_FOR_EXPLAIN = _OF_RUN_ONLY | {"--include", "--exclude", "--out"}


class Block(Record, frozen=True):
    """Text to be pasted as it is."""

    language: Literal["sh", "toml", "text"]
    text: str


class Acceptance(Record, frozen=True):
    """Two ways to accept some changes."""

    command: str
    rules: list[str]
    config: str  # the file that the rules belong in


def repeat_commands(run: Run) -> list[str]:
    """One for each part of a merge."""
    commands = [part.command for part in run.parts] or [run.command]
    return [command_line(command) for command in commands if _arguments(command)]


def command_line(command: Sequence[str]) -> str:
    """On one line. Whatever a results file says, it starts with `ovaction`."""
    return " ".join(["ovaction", *map(_quoted, _arguments(command))])


def explain_command(run: Run, model: Judged) -> str:
    """For a mismatch with no diagnosis, or a stopped quantized copy; else empty. It has the run's settings."""
    has_a_node = model.reason == "mismatch" and not (model.diagnosis or model.misses_by_its_answers)
    if run.backend or not (has_a_node or _misses_its_source(model) or was_quantized(model)):
        return ""
    on_device = [part for part in run.parts if part.device == model.device]
    at_precision = [part for part in on_device if part.precision == model.precision]
    part = next(iter(at_precision or on_device), run)
    pieces, against = list(_pieces(_arguments(part.command)[1:])), []
    if was_quantized(model):
        old = next((piece for piece in pieces if not piece[0].startswith("-")), None) if run.diff else None
        against = ["--against", *old[1]] if old else dict(pieces).get("--against", ["--against"])
        pieces = [piece for piece in pieces if piece is not old]
    if part.command and (against or not run.diff):
        arguments = [word for flag, words in pieces if flag not in NOT_FOR_EXPLAIN for word in words]
    else:
        arguments = [*part.selection.sources, "--device", model.device, "--precision", model.precision or "f32"]
    leading = leading_failure(model.checks)
    if leading and leading.usage and not any(word.startswith("--usage") for word in arguments):
        arguments += ["--usage", leading.usage]
    exactly = "^" + re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", model.id) + "$"
    return command_line(["explain", *against, "--include", exactly, *arguments])


def explain_purpose(model: Judged) -> str:
    """The words that lead up to `explain_command`."""
    is_copy = _misses_its_source(model) or was_quantized(model)
    return "To find the layers that quantization damaged, and mend it:" if is_copy else "To find the node at fault:"


def _misses_its_source(model: Judged) -> bool:
    failing = {check.origin for check in model.checks if not check.passed}
    return model.quantized_copy and model.reason == "mismatch" and failing == {"source"}


def was_quantized(model: Judged) -> bool:
    """Whether a change that quantizes the model is stopped for its answers."""
    change = model.change
    is_copy = change and change.difference and change.difference.quantized_copy and model.verdict == "changed"
    return bool(change and is_copy and {"quality", "outputs"} & set(change.concerns))


def acceptance(run: Run, models: Sequence[Judged]) -> Acceptance | None:
    rules = [rule for own in accept_rules(models).values() for rule in own]
    if not rules:
        return None
    given = {flag: words[-1].removeprefix(f"{flag}=") for flag, words in _pieces(run.command)}
    command = ["accept", given.get("--out", str(DEFAULT_OUT)), "--reason", REASON_TO_FILL_IN]
    if "--config" in given:
        command += ["--config", given["--config"]]
    return Acceptance(command_line(command), rules, given.get("--config", str(DEFAULT_CONFIG)))


def accept_rules(models: Sequence[Judged]) -> dict[str, list[str]]:
    """By id, the rules that `ovaction accept` would write."""
    return {
        model_id: [accept_rule(model_id, token, REASON_TO_FILL_IN, device) for token, device in tokens.items()]
        for model_id, tokens in tokens_to_accept(models).items()
    }


def _arguments(command: Sequence[str]) -> Sequence[str]:
    return command[1:] if command and command[0] == "ovaction" else command


def _pieces(arguments: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each flag of `run` with its value, and each other word alone."""
    words = iter(arguments)
    for word in words:
        flag, equals, _ = word.partition("=")
        value_follows = flag in _TAKES_VALUE and not equals
        yield flag, [word, next(words, "")] if value_follows else [word]


def _quoted(argument: str) -> str:
    if argument.isprintable() and "##" not in argument:
        return shlex.quote(argument)
    # Bash's $'...' keeps line breaks and a log's command markers out of the text, and still means the same.
    return "$'" + "".join(map(_escaped, os.fsencode(argument))) + "'"


def _escaped(byte: int) -> str:
    is_plain = 32 <= byte < 127 and byte not in b"'\\#"
    return chr(byte) if is_plain else f"\\x{byte:02x}"
