"""Passages for two versions of a decoder that reach what a few sentences don't."""

import dataclasses
from collections.abc import Iterator, Sequence

from ovaction.worker.drivers.decoder import Driver, Passage
from ovaction.worker.drivers.decoder_ports import Decoder
from ovaction.worker.drivers.encoder import noise_for, takes_text

_AIMED = "the tokens whose rows differ"
_LONGEST_PROBE = 1024
_SHORTEST_LONG_PROBE = 128
_SHORT_PROBE = 16
_LONG_SOURCE = 256
_SPARE_BYTES = 48 * 2**20


def probes(driver: Driver, new: Decoder, aimed_tokens: Sequence[int]) -> Iterator[Passage]:
    """`driver` has the old version."""
    old = driver.decoder
    longest = old.longest or _LONGEST_PROBE
    length = min(longest, _LONGEST_PROBE, _affordable_tokens((old, new), driver.vocabulary))
    yield Passage(f"{length:,} random tokens", driver.seeded(length, seed=3))
    short = driver.seeded(min(_SHORT_PROBE, longest // 2 + 1), seed=2)
    if longest > length and old.takes_positions and new.takes_positions:
        yield Passage(f"the positions up to {longest:,}", short, first_position=longest - len(short))
    if old.masks_left_padding and new.masks_left_padding and old.takes_positions == new.takes_positions:
        yield Passage("a left-padded row in a batch", short, padding=3)
    if old.has_cache and driver.takes_chunks:
        yield Passage("several tokens after a past", short, only_in_chunks=True)
    if old.encoder:
        # What it writes for a source may end before a step has read what an earlier one cached.
        yield Passage("tokens fed one by one", short, prompt=2)
    aimed = [token for token in aimed_tokens if 0 <= token < driver.vocabulary]
    for start in range(0, len(aimed), len(short)):
        tokens = (short[0], *aimed[start : start + len(short)])
        source = dataclasses.replace(driver.noise, tokens=tokens) if takes_text(old) else None
        yield Passage(f"{_AIMED}, from {aimed[start]}", tokens, _AIMED, source=source)
    if takes_text(old):
        yield Passage("a long source", short, source=noise_for(old, new, tokens=min(longest, _LONG_SOURCE)))
        yield Passage("a padded source", short, source=dataclasses.replace(driver.noise, padding=4))


def _affordable_tokens(decoders: Sequence[Decoder], vocabulary: int) -> int:
    """How many add at most about a quarter to the memory that the larger model needs anyway."""
    spare = 0.25 * max(decoder.version.size for decoder in decoders) + _SPARE_BYTES
    # A cache is held about six times, on its way in and out. With none, all logits come at once, thrice.
    costs = [6 * decoder.cache_per_token if decoder.has_cache else 3 * 4 * vocabulary for decoder in decoders]
    return max(_SHORTEST_LONG_PROBE, int(spare / max(1, *costs)))
