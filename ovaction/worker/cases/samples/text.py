"""Turns text into a model's inputs, through its tokenizer.json."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ovaction.records.results import Port
from ovaction.side_files.syntax import literal_of
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.faults import bad_data
from ovaction.worker.model.reading import library, reading
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.side_files import SideFiles

TOKENIZER = "tokenizer.json"
ENCODING_KEYS = ("model", "added_tokens", "normalizer", "pre_tokenizer", "post_processor", "truncation", "padding")
_SENTENCE_CONFIG = "sentence_bert_config.json"
MAX_CHARACTERS = 100_000
MAX_TOKENS = 8192
_WORD = re.compile(r"\w+|[^\w\s]")
_ROLES = {"mask": "mask", "type": "types", "segment": "types", "position": "positions"}  # by a word of the name


class Tokenizer:
    """Never pads, and cuts only at `most` tokens. Each call raises a Fault."""

    def __init__(self, path: str, most: int | None = None, cut_from: str = "right") -> None:
        tokenizers = library("tokenizers", "Text")
        self._path = path
        with self._reading():
            tokenizer = tokenizers.Tokenizer.from_file(path)
            if hasattr(tokenizer, "compile"):
                tokenizer.padding = None
                tokenizer.truncation = tokenizers.Truncation(most, direction=cut_from) if most else None
                tokenizer = tokenizer.compile()
            else:  # before tokenizers 1.0, which transformers 4 still asks for
                tokenizer.no_padding()
                tokenizer.enable_truncation(most or 2**31, direction=cut_from)
        self._tokenizer = tokenizer

    def encoding(self, *texts: str, special: bool = True) -> Any:
        """Of one text, or of a pair."""
        with self._reading():
            return self._tokenizer.encode_batch([texts if texts[1:] else texts[0]], add_special_tokens=special)[0]

    def encode(self, text: str, special: bool = True) -> list[int]:
        return list(self.encoding(text, special=special).ids)

    def decode(self, ids: Sequence[int], special: bool = True) -> str:
        with self._reading():
            return str(self._tokenizer.decode(list(ids), skip_special_tokens=not special))

    def id_of(self, token: object) -> int | None:
        return self._tokenizer.token_to_id(token) if isinstance(token, str) else None

    def _reading(self) -> Any:
        return reading(TOKENIZER, self._path, "a tokenizer", "Export it again.")


class TextInputs:
    def __init__(self, ports: Sequence[Port], side_files: SideFiles) -> None:
        self._roles = [_role_of(port) for port in ports]
        if self._roles.count("ids") != 1:
            names = ", ".join(port.name for port in ports)
            raise bad_data(f"Text can't fill the inputs {names}. Make them in a scorer's prepare.")
        if TOKENIZER not in side_files.paths:
            fix = "Put it beside the model (a fast tokenizer's save_pretrained writes it), or use a scorer's prepare."
            raise bad_data(f"The samples are text, but the model has no {TOKENIZER}. {fix}", "no tokenizer")
        own, config = side_files.table(TOKENIZER), side_files.table("tokenizer_config.json")
        self._side_files = side_files
        length = (ports[self._roles.index("ids")].shape or ("?",))[-1]
        self._length = length if isinstance(length, int) else None
        with reading(TOKENIZER, side_files.paths[TOKENIZER], "a tokenizer", "Export it again."):
            cut, padding = own.get("truncation") or {}, own.get("padding") or {}
            positions = side_files.table("config.json").get("max_position_embeddings")
            # sentence-transformers sets the tokenizer's own length aside.
            sentences = side_files.table(_SENTENCE_CONFIG)
            self._own_limit, self._lowers = sentences.get("max_seq_length"), bool(sentences.get("do_lower_case"))
            limits = (self._length, self._own_limit or cut.get("max_length"), config.get("model_max_length"), positions)
            most = min((limit for limit in limits if isinstance(limit, int) and 0 < limit < 2**31), default=None)
            self._tokenizer = Tokenizer(side_files.paths[TOKENIZER], most, cut.get("direction", "right").lower())
            self._pad_id = padding.get("pad_id") or self._tokenizer.id_of(config.get("pad_token")) or 0
            self._pads_left = padding.get("direction", config.get("padding_side", "")).lower() == "left"

    def __call__(self, sample: Sample) -> list[Value]:
        encoding = self._encoding(sample)
        count = len(encoding.ids)
        values = {"ids": encoding.ids, "mask": [1] * count, "types": encoding.type_ids, "positions": range(count)}
        spare = (self._length or count) - count
        sides = (spare, 0) if self._pads_left else (0, spare)
        return [
            np.pad(np.array(values[role], np.int64), sides, constant_values=self._pad_id if role == "ids" else 0)
            for role in self._roles
        ]

    def _encoding(self, sample: Sample) -> Any:
        texts = [sample.fields[column] for column in ("text", "text_pair") if column in sample.fields]
        texts = texts or [" ".join(words_of(sample))]
        if not all(isinstance(text, str) for text in texts):
            raise bad_data(f"{sample.name}: its text is not a string. Put it in quotes.", "a text is no string")
        _refuse_over(sample, sum(map(len, texts)), MAX_CHARACTERS, "characters")
        encoding = self._tokenizer.encoding(*(map(str.lower, texts) if self._lowers else texts))
        self._side_files.use(TOKENIZER, ENCODING_KEYS, encoding.ids)
        if len(encoding.ids) == self._own_limit:
            self._side_files.use(_SENTENCE_CONFIG, ("max_seq_length",))
        _refuse_over(sample, len(encoding.ids), MAX_TOKENS, "tokens")
        return encoding

    def unpadded(self, sample: Sample) -> slice:
        """Where the sample's tokens lie in the input."""
        if self._length is None:
            return slice(None)
        count = len(self._encoding(sample).ids)
        return slice(-count, None) if self._pads_left else slice(count)

    def start_after(self, prompt: str) -> int:
        """The position of the first token that follows this start of a text."""
        return self._frame[0] + len(self._tokenizer.encode(prompt, special=False))

    def word_starts(self, words: Sequence[str]) -> list[int | None]:
        """Where each word's first token is, if spaces join the words. None where it has none, or is cut off."""
        encode, (position, trailing) = self._tokenizer.encode, self._frame
        end = len(encode(" ".join(words))) - trailing
        # A tokenizer may spell a word otherwise after a space.
        filler, starts = len(encode("a", special=False)), list[int | None]()
        for index, word in enumerate(words):
            count = len(encode(f"a {word}", special=False)) - filler if index else len(encode(word, special=False))
            starts.append(position if count > 0 and position < end else None)
            position += count
        return starts

    @functools.cached_property
    def _frame(self) -> tuple[int, int]:
        """How many special tokens come before a text, and after it."""
        own, whole = self._tokenizer.encode("a", special=False), self._tokenizer.encode("a")
        before = next((at for at in range(len(whole)) if whole[at : at + len(own)] == own), 0)
        return before, len(whole) - len(own) - before


def has_text(sample: Sample, side_files: SideFiles) -> bool:
    """Whole, or as words under tokens."""
    words = sample.fields.get("tokens") if TOKENIZER in side_files.paths else None
    has_words = isinstance(words, list | str) and any(isinstance(word, str) for word in as_list(words))
    return has_words or isinstance(sample.fields.get("text"), str)


def words_of(sample: Sample) -> list[str]:
    """A text whose words have labels is split at its spaces, and another at its punctuation too."""
    if "tokens" in sample.fields:
        return [str(word) for word in as_list(sample.fields["tokens"])]
    text = sample.fields.get("text")
    if not isinstance(text, str):
        raise bad_data(f"{sample.name} needs its words under tokens, or a text under text.", "a row lacks a text")
    return _WORD.findall(text) if sample.label is None else text.split()


def as_list(cell: Any) -> list[Any]:
    """A .csv spells a list as JSON or Python do, or with spaces."""
    parsed = literal_of(cell) if isinstance(cell, str) else cell
    return parsed if isinstance(parsed, list) else str(cell).split()


def _role_of(port: Port) -> str:
    return next((role for word, role in _ROLES.items() if word in port.name.lower()), "ids")


def _refuse_over(sample: Sample, count: int, limit: int, unit: str) -> None:
    if count > limit:
        message = f"{sample.name} has {count:,} {unit}, over the limit of {limit:,}. Shorten it."
        raise bad_data(message, "a text is too long")
