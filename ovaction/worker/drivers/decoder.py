"""A decoder's loop: tokens go in, logits come out, and the cache is carried from call to call."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ovaction.worker.drivers.decoder_ports import Decoder, operators_in
from ovaction.worker.drivers.encoder import Encoded, SeededSource, Source, encoded_by, noise_for
from ovaction.worker.drivers.logits import Logits, apart
from ovaction.worker.drivers.token_rules import TokenRules
from ovaction.worker.faults import Fault
from ovaction.worker.noise.noise import GRADES, grade_of
from ovaction.worker.runtimes.sessions import Session

# Tokens in one call. The logits of more would outweigh a small model.
_CHUNK = 32
# Two routes that are this near differ by no more than the order of their sums.
EXACT = GRADES["f32"].rtol
_ROUNDS_TO_8_BITS = {
    *("QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "QAttention", "Round"),
    *("FakeQuantize", "FakeConvert"),
}
_ROUNDING_PROPERTIES = ("CACHE_PRECISION", "DYNAMIC_QUANTIZATION", "EXECUTION_MODE")
# What the encoder made of the noise, and of the latest other source. Several checks drive one session.
_encoded_for: WeakKeyDictionary[Session, dict[Source, Encoded]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Passage:
    """A case for a decoder."""

    name: str
    tokens: tuple[int, ...]
    data_set: str = ""  # where it is one of several
    prompt: int | None = None  # how many go in at once, with the rest one by one; None: all go in chunks
    padding: int = 0  # on the left of its row, which then has another beside it
    first_position: int = 0
    only_in_chunks: bool = False  # even for a model that must take one token at a time
    source: Source | None = None  # what an encoder is given, if not the driver's usual noise


class Loaded:
    """The session of a decoder, with those of its other parts, which are compiled when they are first needed."""

    def __init__(self, decoder: Decoder, session: Session) -> None:
        self.precision, self.run, self.new_request = session.precision, session.run, session.new_request
        self._decoder = decoder

    @functools.cached_property
    def others(self) -> dict[str, Session]:
        return {role: part.compiled() for role, part in self._decoder.parts.items() if role != "decoder"}


class TokenRun:
    """Some rows of tokens on their way through a decoder, from an empty cache."""

    def __init__(
        self,
        decoder: Decoder,
        loaded: Loaded,
        encoded: Encoded,
        paddings: Sequence[int] = (0,),
        first_position: int = 0,
    ) -> None:
        self._decoder, self._request, self._loaded = decoder, loaded.new_request(), loaded
        self._encoded = {name: np.repeat(value, len(paddings), axis=0) for name, value in encoded.items()}
        self._paddings, self._first_position = np.array(paddings)[:, None], first_position
        self._fed = np.zeros((len(paddings), 0), np.int64)
        types = list(decoder.inputs.values())
        self.cache: list[Any] = [
            None if port.input is None else np.zeros(port.empty_shape(len(paddings)), types[port.input])
            for port in decoder.cache
        ]
        self.other_outputs: dict[str, Any] = {}

    def feed(self, rows: Sequence[Sequence[int]]) -> Logits:
        """The first row's logits for each of these tokens, or for the last alone if the model gives no more."""
        if self._fed.size and self._decoder.later:
            self._decoder, self._request = self._decoder.later, self._loaded.others["decoder_with_past"].new_request()
        decoder, count = self._decoder, len(rows[0])
        past = self._fed.shape[1] if decoder.has_cache else 0
        self._fed = np.concatenate([self._fed, np.array(rows, np.int64)], axis=1)
        outputs = self._request(self._inputs(past))
        self.cache = [
            kept if port.output is None or (past and port.is_cross_attention) else outputs[port.output]
            for port, kept in zip(decoder.cache, self.cache, strict=True)
        ]
        self.other_outputs = {name: outputs[position] for name, position in decoder.other_outputs.items()}
        logits = outputs[decoder.logits]
        shape = np.shape(logits)
        if len(shape) != 3 or shape[0] != len(rows) or shape[1] not in (1, self._fed.shape[1] - past) or not shape[2]:
            raise Fault("execute-error", f"The logits have the shape {list(shape)}, which is not a row for each token.")
        return np.asarray(logits[0, -count:], np.float32)

    def _inputs(self, past: int) -> list[Any]:
        tokens = self._fed[:, past:]
        places = np.arange(self._fed.shape[1])
        positions = places - self._paddings
        values = {
            "input_ids": tokens,
            "attention_mask": positions >= 0,
            "decoder_attention_mask": positions >= 0,
            "position_ids": np.maximum(positions[:, past:], 0) + self._first_position,
            "token_type_ids": np.zeros_like(tokens),
            "cache_position": places[past:],
            "use_cache_branch": [past > 0],
            "beam_idx": np.arange(len(tokens)),
            "num_logits_to_keep": tokens.shape[1],
            "logits_to_keep": tokens.shape[1],
            **self._encoded,
        }
        inputs = [np.asarray(values.get(name, 0), dtype) for name, dtype in self._decoder.inputs.items()]
        for port, tensor in zip(self._decoder.cache, self.cache, strict=True):
            if port.input is not None:
                inputs[port.input] = tensor
        return inputs


class Driver:
    """A decoder that is loaded. Each call raises a Fault."""

    def __init__(self, decoder: Decoder, session: Session, noise: SeededSource | None = None) -> None:
        """`noise` is what its encoder is given where a passage has no source."""
        self.decoder, self.noise = decoder, noise or noise_for(decoder)
        self.loaded = session if isinstance(session, Loaded) else Loaded(decoder, session)
        self._encoded = _encoded_for.setdefault(session, {})

    def on(self, session: Session) -> "Driver":
        """For a session that stands in for its own."""
        _encoded_for[session] = self._encoded
        return Driver(self.decoder, session, self.noise)

    def start(self, paddings: Sequence[int] = (0,), first_position: int = 0, source: Source | None = None) -> TokenRun:
        source = source or self.noise
        if source not in self._encoded:
            for known in self._encoded.keys() - {self.noise}:
                del self._encoded[known]
            self._encoded[source] = self.encode(source)
        return TokenRun(self.decoder, self.loaded, self._encoded[source], paddings, first_position)

    def encode(self, source: Source | None = None) -> Encoded:
        """Runs the encoder, where there is one."""
        if self.decoder.encoder is None:
            return {}
        inputs = (source or self.noise)(self.decoder)
        return encoded_by(self.decoder.encoder, inputs, self.loaded.others["encoder"].run(inputs))

    @functools.cached_property
    def vocabulary(self) -> int:
        return len(self.start().feed([[0, 0]])[-1])

    def seeded(self, count: int, seed: int = 0) -> tuple[int, ...]:
        # NumPy promises a stable stream only for the raw bits.
        return tuple((np.random.PCG64(seed).random_raw(count) % np.uint64(self.vocabulary)).tolist())

    @functools.cached_property
    def rounding(self) -> float:
        """How far apart its precision alone can put two routes to the same logits, as `apart` measures it."""
        version = self.decoder.version
        grade = grade_of(self.loaded.precision, version.computed_types)
        # Left to itself, a device quantizes the activations and the cache, whatever it says that it computes in.
        is_free = version.settings.precision == "native"
        is_told = any(word in name for name in version.settings.properties for word in _ROUNDING_PROPERTIES)
        graphs = [version, *([self.decoder.later.version] if self.decoder.later else [])]
        if is_free or is_told or any(operators_in(graph) & _ROUNDS_TO_8_BITS for graph in graphs):
            grade = GRADES["bf16"]
        return EXACT if grade.name == "f32" else grade.margin * grade.rtol

    def logits(self, passage: Passage) -> Iterator[Logits]:
        """The row that follows each token, through the cache."""
        if max(passage.tokens) >= self.vocabulary:
            raise Fault("execute-error", f"The model has {self.vocabulary:,} tokens, and not {max(passage.tokens):,}.")
        ours = (0,) * passage.padding + passage.tokens
        rows = [ours, self.seeded(len(ours), seed=1)] if passage.padding else [ours]
        run = self.start((passage.padding, 0)[: len(rows)], passage.first_position, passage.source)
        start = 0
        for count, end in self._calls(passage):
            yield from run.feed([row[start : passage.padding + end] for row in rows])[-count:]
            start = passage.padding + end

    def greedy(self, prompt: Sequence[int], count: int, run: TokenRun | None = None) -> tuple[int, ...]:
        """An encoder-decoder follows its generation config, and stops after its end token."""
        run, tokens, made = run or self.start(), list(prompt), []
        for position in range(len(prompt), len(prompt) + count):
            tokens = [self._rules.choice(run.feed([tokens])[-1], position)]
            made += tokens
            if self.decoder.encoder and tokens[0] in self.decoder.end_tokens:
                break
        return tuple(made)

    @functools.cached_property
    def _rules(self) -> TokenRules:
        return TokenRules(self.decoder.generation if self.decoder.encoder else {})

    @property
    def takes_chunks(self) -> bool:
        """Several tokens at once, after a past."""
        return self._most_tokens[1] > 1

    def _calls(self, passage: Passage) -> list[tuple[int, int]]:
        """How many tokens each call takes, and where it ends."""
        length, (in_prompt, later) = len(passage.tokens), self._most_tokens
        later = in_prompt if passage.only_in_chunks else later
        if self.decoder.has_cache:
            # However short the passage, a part of it goes through the cache.
            first, step = passage.prompt or (length + 1) // 2, 1 if passage.prompt else later
        else:
            first, step = length, in_prompt
        ends = [*range(min(first, in_prompt), length, step), length]
        return [(end - start, end) for start, end in zip([0, *ends], ends, strict=False)]

    @functools.cached_property
    def _most_tokens(self) -> tuple[int, int]:
        """In the first call, and in later ones. Some exports give only the last logits, or take one token at a time."""
        tokens = self.seeded(4)
        whole = self.start().feed([tokens])
        if len(whole) == 1:
            return 1, 1
        if not self.decoder.has_cache:
            return 2**31, 2**31
        chunked, stepped = (self._error_through_cache(tokens, count, whole[2]) for count in (2, 1))
        return _CHUNK, 1 if chunked > max(self.rounding, 3 * stepped) else _CHUNK

    def _error_through_cache(self, tokens: Sequence[int], count: int, third: Logits) -> float:
        run = self.start()
        try:
            run.feed([tokens[:2]])
            return apart(run.feed([tokens[2 : 2 + count]])[0], third)
        except Fault as fault:
            if fault.reason == "out-of-memory":
                raise
            return float("inf")
