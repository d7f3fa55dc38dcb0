"""Aims a comparison of decoders at their change: which tokens to feed, and which weights none of them reaches."""

from collections.abc import Callable

from ovaction.worker.cases.aimed.targets import origin_of, thresholds_of
from ovaction.worker.cases.aimed.weights import WeightPair, paired_weights
from ovaction.worker.cases.aimed.wiring import Wiring
from ovaction.worker.compare.reach import unreached_weights
from ovaction.worker.runtimes.version import Version

_MOST_TOKENS = 16  # of each kind; more would dilute the one that matters


class DecoderAim:
    """At one part of each version: a decoder, or an encoder."""

    def __init__(self, old: Version, new: Version) -> None:
        self._old, self._new = Wiring(old), Wiring(new)
        was, now = (one.output_names.index("logits") if "logits" in one.output_names else 0 for one in (old, new))
        self._weights = paired_weights(self._old, self._new, {was: now})
        self._tables = [pair for pair in self._weights if self._is_token_table(pair) and pair.differs]
        special = _compared_tokens(self._old) ^ _compared_tokens(self._new)
        rows = [int(row) for pair in self._tables for row in pair.worst_rows(_MOST_TOKENS, only_the_worst=True)]
        self.tokens = [*sorted(special)[:_MOST_TOKENS], *rows]

    def _is_token_table(self, pair: WeightPair) -> bool:
        return any(_holds_tokens(lookup.input[1], self._new) for lookup in pair.new.lookups)

    def unreached(self, answers_otherwise: Callable[[Version], bool], any_moved: bool) -> tuple[str, ...]:
        # A table's worst rows were fed.
        weights = [pair for pair in self._weights if not (any_moved and pair in self._tables)]
        return unreached_weights(weights, answers_otherwise, any_moved)


def _holds_tokens(name: str, wiring: Wiring) -> bool:
    origin = origin_of(name, wiring)
    return origin is not None and wiring.inputs[origin.input] == "input_ids"


def _compared_tokens(wiring: Wiring) -> set[int]:
    """With those on either side, where they are compared by order."""
    tests = [
        each for each in thresholds_of(wiring) if each.input is not None and wiring.inputs[each.input] == "input_ids"
    ]
    return {int(each.value) + step for each in tests for step in ((0,) if each.is_equality else (-1, 0, 1))}
