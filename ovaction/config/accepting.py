"""Puts `accept` rules into the text of a config, and leaves the rest as the user wrote it."""

import codecs
import re
from collections.abc import Sequence
from typing import Any

import tomlkit
from tomlkit.items import AoT, Array, Comment

from ovaction.config.matching import GlobIndex, has_wildcard
from ovaction.config.rules import Tokens, accept_rule, toml_string
from ovaction.config.schema import parse_config
from ovaction.config.settings import Rule
from ovaction.records.runs import Judged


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
        self._text, self._rules, self._reason = text, rules, reason
        self._document = tomlkit.parse(text)
        self._tables: Any = self._document.get("model")
        self._added: list[str] = []
        self._surplus: list[int] = []
        self._is_edited = False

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
        if isinstance(self._tables, Array):
            for rule in self._added:
                self._tables.append(tomlkit.value("{ " + ", ".join(rule.split("\n")[1:]) + " }"))
            return self._document.as_string()
        text = self._document.as_string() if self._is_edited else self._text
        for rule in self._added:
            text += _gap_after(text) + rule + "\n"
        return text

    def _can_hold(self, position: int, device: str | None, devices: set[str | None]) -> bool:
        rule = self._rules[position]
        serves_device = rule.device in (None, device) or devices == {None, rule.device}
        # The reason of an xfail or a skip must stay.
        return serves_device and not (rule.xfail or rule.skip)

    def _rewrite(self, position: int, token: str) -> None:
        self._is_edited = True
        self._tables[position]["accept"] = tomlkit.value(toml_string(token))
        self._tables[position]["reason"] = tomlkit.value(toml_string(self._reason))

    def _remove(self, position: int) -> None:
        self._is_edited = True
        table = self._tables[position]
        if not self._rules[position].only_accepts:
            del table["accept"]
            return
        # The comments above a rule belong to the table before it.
        comments = [item for _, item in table.value.body if isinstance(item, Comment)]
        if isinstance(self._tables, AoT) and comments:
            if position == 0:
                return
            for comment in comments:
                self._tables[position - 1].add(comment)
        del self._tables[position]


def _gap_after(text: str) -> str:
    """What makes one empty line."""
    if not text.strip():
        return ""
    return "\n" * max(0, 2 - text[len(text.rstrip()) :].count("\n"))
