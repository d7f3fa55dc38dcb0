"""Writes `[[model]]` rules as text, ready to paste."""

import re
from collections.abc import Iterable

from ovaction.records.runs import Judged

# By a model's id and a token, the device that its rule names.
Tokens = dict[str, dict[str, str | None]]


def rule_text(model_id: str, lines: Iterable[str], device: str | None = None) -> str:
    """A rule for this model alone, with no line feed at its end."""
    head = ["[[model]]", f"match = {toml_match(model_id)}"]
    if device:
        head.append(f"device = {toml_string(device)}")
    return "\n".join([*head, *lines])


def accept_rule(model_id: str, token: str, reason: str, device: str | None = None) -> str:
    return rule_text(model_id, [f"accept = {toml_string(token)}", f"reason = {toml_string(reason)}"], device)


def tokens_to_accept(models: Iterable[Judged]) -> Tokens:
    """A rule names a device only where the devices of a merge need several."""
    devices: dict[str, dict[str, set[str]]] = {}
    for model in models:
        if model.change and model.verdict == "changed":
            devices.setdefault(model.id, {}).setdefault(model.change.token, set()).add(model.device)
    return {model_id: _with_devices(by_token) for model_id, by_token in devices.items()}


def _with_devices(by_token: dict[str, set[str]]) -> dict[str, str | None]:
    several = len(by_token) > 1
    return {token: min(devices) if several and len(devices) == 1 else None for token, devices in by_token.items()}


def exact_match(model_id: str) -> str:
    """The pattern for this id alone. With no "/", it would match that name in any folder."""
    start = "" if "/" in model_id else "./"
    return start + re.sub(r"([*?\[\]\\])", r"\\\1", model_id)


def toml_match(model_id: str) -> str:
    return toml_string(exact_match(model_id))


def toml_string(text: str) -> str:
    """A basic string that is harmless in a CI log too."""
    return '"' + re.sub(r'["\\]|#(?=#)|[^ -~]', lambda found: _escaped(found[0]), text) + '"'


def _escaped(character: str) -> str:
    if character.isalpha():
        return character
    if character in '"\\':
        return "\\" + character
    code = ord(character)
    return f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}"
