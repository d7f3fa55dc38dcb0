"""Puts `accept` rules into the text of a config, and leaves the rest as the user wrote it."""

import codecs
import contextlib
import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import tomlkit

from ovaction.config.matching import GlobIndex, has_wildcard
from ovaction.config.rules import Tokens, accept_rule, toml_string
from ovaction.config.schema import parse_config
from ovaction.config.settings import Rule
from ovaction.records.runs import Judged

_HEADER = re.compile(r"""^[ \t]*\[\[[ \t]*["']?model["']?[ \t]*\]\]""", re.MULTILINE)
# Strings are matched too, since a "#" in one starts no comment.
_STRING_OR_COMMENT = re.compile(
    r"""(?s)"{3}(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|(?P<comment>#[^\r\n]*)"""
)


def with_acceptances(content: bytes, name: str, wanted: Tokens, reason: str, models: Sequence[Judged]) -> bytes:
    """`models` are all of the run's, which tell whose an existing rule is, and whether it is still needed."""
    rules = parse_config(content, name).model
    text = content.decode("utf-8-sig")
    edit = _Edit(text, rules, reason)
    own_rules = _own_rules(rules, models)
    entries: dict[str, list[Judged]] = {}
    for model in models:
        entries.setdefault(model.id, []).append(model)
    for model_id, tokens in wanted.items():
        edit.accept(model_id, tokens, entries[model_id], own_rules.get(model_id, []))
    edited = edit.finished()
    if "\r\n" in text and not re.search(r"(?<!\r)\n", text):
        edited = re.sub(r"\r?\n", "\r\n", edited)
    mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
    return mark + edited.encode()


def _own_rules(rules: Sequence[Rule], models: Sequence[Judged]) -> dict[str, list[int]]:
    """The positions of the `accept` rules that name one model alone. A glob may serve models outside this run."""
    index = GlobIndex([rule.match for rule in rules])
    named: dict[int, list[str]] = {}
    for model_id in {model.id for model in models}:
        for position in index.matching(model_id):
            named.setdefault(position, []).append(model_id)
    own: dict[str, list[int]] = {}
    for position, ids in sorted(named.items()):
        if rules[position].accept and len(ids) == 1 and not has_wildcard(rules[position].match):
            own.setdefault(ids[0], []).append(position)
    return own


class _Edit:
    def __init__(self, text: str, rules: Sequence[Rule], reason: str) -> None:
        self._rules, self._reason = rules, reason
        self._parts = _split_at_rules(text)
        self._is_inline = len(self._parts) == 1 and "model" in tomllib.loads(text)
        self._added: list[str] = []
        self._surplus: list[int] = []

    def accept(self, model_id: str, tokens: dict[str, str | None], entries: list[Judged], own: list[int]) -> None:
        needed = {entry.change.token for entry in entries if entry.change}
        devices = {None, *(entry.device for entry in entries)}
        applying = [position for position in own if self._rules[position].device in devices]
        outdated = [position for position in applying if self._rules[position].accept not in needed]
        for token, device in tokens.items():
            present = [position for position in applying if self._rules[position].accept == token]
            reusable = [position for position in (*present, *outdated) if self._can_hold(position, device, devices)]
            if reusable:
                self._rewrite(reusable[0], token)
                outdated = [position for position in outdated if position != reusable[0]]
            else:
                self._added.append(accept_rule(model_id, token, self._reason, device))
        self._surplus += outdated

    def finished(self) -> str:
        for position in sorted(self._surplus, reverse=True):
            self._remove(position)
        if self._is_inline:
            document: Any = tomlkit.parse(self._parts[0])
            for rule in self._added:
                keys = rule.split("\n")[1:]
                document["model"].append(tomlkit.value(f"{{ {', '.join(keys)} }}"))
            return tomlkit.dumps(document)
        text = "".join(self._parts)
        for rule in self._added:
            text += _gap_after(text) + rule + "\n"
        return text

    def _can_hold(self, position: int, device: str | None, devices: set[str | None]) -> bool:
        rule = self._rules[position]
        serves_device = rule.device in (None, device) or devices == {None, rule.device}
        # In a rule that sets anything else, the reason is for that too.
        return serves_device and rule.only_accepts

    def _rewrite(self, position: int, token: str) -> None:
        part, document, index = self._open(position)
        document["model"][index]["accept"] = tomlkit.value(toml_string(token))
        document["model"][index]["reason"] = tomlkit.value(toml_string(self._reason))
        self._parts[part] = tomlkit.dumps(document)

    def _remove(self, position: int) -> None:
        part, document, index = self._open(position)
        if not self._rules[position].only_accepts:
            del document["model"][index]["accept"]
        elif self._is_inline:
            del document["model"][index]
        else:
            del document["model"]
        rest = tomlkit.dumps(document)
        lost = _comments_in(self._parts[part]) - _comments_in(rest)
        self._parts[part] = "".join(f"{comment}\n" for comment in lost.elements()) + rest

    def _open(self, position: int) -> tuple[int, Any, int]:
        """The part that holds a rule, that part as a document, and the rule's place in it."""
        part, index = (0, position) if self._is_inline else (position + 1, 0)
        return part, tomlkit.parse(self._parts[part]), index


def _comments_in(text: str) -> Counter[str]:
    return Counter(found["comment"] for found in _STRING_OR_COMMENT.finditer(text) if found["comment"])


def _split_at_rules(text: str) -> list[str]:
    """What stands before the first `[[model]]`, then a part for each.

    Given the whole, tomlkit would move together the rules that another table stands between.
    """
    parts, start = [], 0
    for header in _HEADER.finditer(text):
        # Where the text before it is incomplete, it stands in a string.
        with contextlib.suppress(tomllib.TOMLDecodeError):
            tomllib.loads(text[start : header.start()])
            parts.append(text[start : header.start()])
            start = header.start()
    return [*parts, text[start:]]


def _gap_after(text: str) -> str:
    """What makes one empty line."""
    if not text.strip():
        return ""
    return "\n" * max(0, 2 - text[len(text.rstrip()) :].count("\n"))
