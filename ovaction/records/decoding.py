"""What came of decoding a language model."""

from msgspec.structs import replace

from ovaction.records.terms import Record


class Continuation(Record, frozen=True):
    """Both versions' greedy text after one prompt. It is model output, and so untrusted."""

    prompt: str
    shared: str  # up to the first token that differs
    old: tuple[str, ...]  # the tokens from there on; both are empty where none differs
    new: tuple[str, ...]


class CacheMismatch(Record, frozen=True):
    """Where decoding through the cache first departs from a full pass over the same tokens."""

    step: int  # 0 is the prompt
    layer: int | None = None  # the first whose cache differs, where that can be seen
    padded: bool = False  # it shows only in a left-padded row of a batch
    error: float | None = None  # of the logits, as a share of their spread; None where they aren't what shows it
    allowed: float = 0.0


class Decoding(Record, frozen=True):
    cache_agrees: bool | None = None  # None: it has no cache
    kl: float | None = None  # the mean, in nats
    same_token: float | None = None  # the share of steps with the same top token
    continuations: tuple[Continuation, ...] = ()
    mismatch: CacheMismatch | None = None

    def with_cache_of(self, own: "Decoding") -> "Decoding":
        """A comparison's figures, with what the model's own test found of its cache."""
        return replace(self, cache_agrees=own.cache_agrees, mismatch=own.mismatch)
