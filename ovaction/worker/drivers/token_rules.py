"""The tokens that a generation config forces or bans, as transformers applies them in greedy decoding."""

from typing import Any

import numpy as np

from ovaction.worker.drivers.decoder_ports import tokens_in
from ovaction.worker.drivers.logits import Logits
from ovaction.worker.faults import Fault, bad_data


class TokenRules:
    def __init__(self, config: dict[str, Any]) -> None:
        self._allowed = _forced_tokens(config)  # by position, where the start token has 0
        self._banned = tokens_in(config.get("suppress_tokens"))
        self._banned_at_first = tokens_in(config.get("begin_suppress_tokens"))
        self._first_free = max(self._allowed, default=0) + 1

    def choice(self, logits: Logits, position: int) -> int:
        if np.isnan(logits).any():
            raise Fault("execute-error", "The logits hold a NaN or an infinity.")
        if allowed := self._allowed.get(position):
            if max(allowed) >= len(logits):
                raise bad_data(f"Its generation config asks for the token {max(allowed):,}, which the model lacks.")
            return max(allowed, key=logits.__getitem__)
        banned = self._banned + (self._banned_at_first if position == self._first_free else ())
        logits = logits.copy()
        logits[[token for token in banned if token < len(logits)]] = -np.inf
        return int(logits.argmax())


def _forced_tokens(config: dict[str, Any]) -> dict[int, tuple[int, ...]]:
    """Whisper starts with its language, which it detects unless it is told, then its task, and no timestamps."""
    pairs = config.get("forced_decoder_ids")
    pairs = [pair for pair in pairs if isinstance(pair, list) and len(pair) == 2] if isinstance(pairs, list) else []
    forced = {1: tokens_in(config.get("forced_bos_token_id"))}
    forced |= {position: tokens_in(token) for position, token in pairs if type(position) is int}
    languages, tasks = (config.get(key) for key in ("lang_to_id", "task_to_id"))
    if isinstance(languages, dict) and isinstance(tasks, dict):
        code = str(config.get("language")).strip("<|>")
        told = tokens_in(languages.get(f"<|{code}|>"))
        forced[1] = told or forced[1] or tokens_in(list(languages.values()))
        forced[2] = tokens_in(tasks.get(str(config.get("task")))) or forced.get(2) or tokens_in(tasks.get("transcribe"))
    forced = {position: tokens for position, tokens in forced.items() if tokens}
    last = tokens_in(config.get("no_timestamps_token_id"))
    return forced | ({max(forced, default=0) + 1: last} if last and last not in forced.values() else {})
