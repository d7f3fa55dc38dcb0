"""Writes `[[model]]` rules as text, ready to paste."""

import re
from collections.abc import Iterable


def rule_text(model_id: str, lines: Iterable[str], device: str | None = None) -> str:
    """A rule for this model alone, with no line feed at its end."""
    head = ["[[model]]", f"match = {toml_match(model_id)}"]
    if device:
        head.append(f"device = {toml_string(device)}")
    return "\n".join([*head, *lines])


def accept_rule(model_id: str, token: str, reason: str, device: str | None = None) -> str:
    return rule_text(model_id, [f"accept = {toml_string(token)}", f"reason = {toml_string(reason)}"], device)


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
