"""Turns text into a model's inputs, through its tokenizer.json."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ovaction.records.results import Port
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.faults import bad_data
from ovaction.worker.model.reading import library, reading
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.side_files import SideFiles

TOKENIZER = "tokenizer.json"
ENCODING_KEYS = ("model", "added_tokens", "normalizer", "pre_tokenizer", "post_processor", "truncation", "padding")
MAX_CHARACTERS = 100_000
MAX_TOKENS = 8192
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
            limits = (self._length, cut.get("max_length"), config.get("model_max_length"), positions)
            most = min((limit for limit in limits if isinstance(limit, int) and 0 < limit < 2**31), default=None)
            self._tokenizer = Tokenizer(side_files.paths[TOKENIZER], most, cut.get("direction", "right").lower())
            self._pad_id = padding.get("pad_id") or self._tokenizer.id_of(config.get("pad_token")) or 0
            self._pads_left = padding.get("direction", config.get("padding_side", "")).lower() == "left"

    def __call__(self, sample: Sample) -> list[Value]:
        texts = [sample.fields[column] for column in ("text", "text_pair") if column in sample.fields]
        if not all(isinstance(text, str) for text in texts):
            raise bad_data(f"{sample.name}: its text is not a string. Put it in quotes.", "a text is no string")
        _refuse_over(sample, sum(map(len, texts)), MAX_CHARACTERS, "characters")
        encoding = self._tokenizer.encoding(*texts)
        self._side_files.use(TOKENIZER, ENCODING_KEYS, encoding.ids)
        count = len(encoding.ids)
        _refuse_over(sample, count, MAX_TOKENS, "tokens")
        values = {"ids": encoding.ids, "mask": [1] * count, "types": encoding.type_ids, "positions": range(count)}
        spare = (self._length or count) - count
        sides = (spare, 0) if self._pads_left else (0, spare)
        return [
            np.pad(np.array(values[role], np.int64), sides, constant_values=self._pad_id if role == "ids" else 0)
            for role in self._roles
        ]


def _role_of(port: Port) -> str:
    return next((role for word, role in _ROLES.items() if word in port.name.lower()), "ids")


def _refuse_over(sample: Sample, count: int, limit: int, unit: str) -> None:
    if count > limit:
        message = f"{sample.name} has {count:,} {unit}, over the limit of {limit:,}. Shorten it."
        raise bad_data(message, "a text is too long")
