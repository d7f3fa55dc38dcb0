"""What a decoder's ports are for, by the names that exporters give them, and its sizes."""

import functools
import math
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import onnx

from ovaction.records.results import Port
from ovaction.worker.faults import Fault
from ovaction.worker.model.graph import fed_inputs, with_nested
from ovaction.worker.runtimes.side_files import SideFiles
from ovaction.worker.runtimes.version import Version

_KNOWN_INPUTS = {
    *("input_ids", "attention_mask", "position_ids", "token_type_ids", "cache_position"),
    *("use_cache_branch", "beam_idx", "num_logits_to_keep", "logits_to_keep"),
    *("encoder_hidden_states", "encoder_attention_mask", "decoder_attention_mask"),
}
_CACHE_NAME = re.compile(r"(?:past|present)(?:_key_values?)?[._]?(.*)", re.DOTALL)
_LENGTH_NAME = re.compile("seq|past|len", re.IGNORECASE)
_ATTENDS = {"Softmax", "ScaledDotProductAttention"}
_LARGEST_SIZE = 2**24
_FEWEST_POSITIONS = 16  # a smaller table is one of token types, or the like


class Unrecognised(Exception):
    """Says why, in a clause."""


@dataclass(frozen=True)
class CachePort:
    slot: str  # what the names of its input and its output share, such as "0.decoder.key"
    input: int | None  # positions in the interface; a graph for the prompt has no input
    output: int | None  # and a graph for the later steps gives no cross-attention
    shape: tuple[int, ...]  # while it is empty, for one row
    batch_axis: int
    layer: int | None

    @property
    def is_cross_attention(self) -> bool:
        """It is made once, from the encoder's output."""
        return "encoder" in self.slot

    def empty_shape(self, rows: int) -> tuple[int, ...]:
        return tuple(size * rows if axis == self.batch_axis else size for axis, size in enumerate(self.shape))


@dataclass(frozen=True)
class Decoder:
    version: Version
    inputs: dict[str, Any]  # the type of each, in the order of the interface
    logits: int  # its position among the outputs
    cache: tuple[CachePort, ...]
    config: dict[str, Any]
    encoder: Version | None = None
    later: "Decoder | None" = None  # the graph that takes all tokens after the prompt, with the same cache

    @property
    def parts(self) -> dict[str, Version]:
        """Those that run, by role."""
        parts = {"encoder": self.encoder, "decoder": self.version}
        parts["decoder_with_past"] = self.later.version if self.later else None
        return {role: part for role, part in parts.items() if part}

    def with_part(self, role: str, variant: Version) -> "Decoder":
        """`variant` has the same ports as the part that it replaces."""
        if role == "decoder_with_past" and self.later:
            return replace(self, later=replace(self.later, version=variant))
        return replace(self, encoder=variant) if role == "encoder" else replace(self, version=variant)

    @property
    def has_cache(self) -> bool:
        return self.version.is_stateful or bool(self.cache)

    @property
    def cache_per_token(self) -> int:
        """In bytes, of the cache that goes through its ports."""
        types = list(self.inputs.values())
        growing = [(port.shape, port.input) for port in self.cache if not port.is_cross_attention]
        own = sum(math.prod(filter(None, shape)) * int(types[at].itemsize) for shape, at in growing if at is not None)
        return self.later.cache_per_token if self.later else own

    @property
    def takes_batches(self) -> bool:
        shape = port_named(self.version.interface.inputs, "input_ids").shape
        return not (shape and isinstance(shape[0], int))

    @property
    def masks_left_padding(self) -> bool:
        """GroupQueryAttention knows only each row's length, and so takes its padding to be on the right."""
        has_mask = "attention_mask" in self.inputs
        return has_mask and self.takes_batches and "GroupQueryAttention" not in operators_in(self.version)

    @property
    def takes_positions(self) -> bool:
        return "position_ids" in self.inputs

    @functools.cached_property
    def longest(self) -> int | None:
        """How many positions it has: by its config, or else by the smallest table beside that of its tokens."""
        keys = ("max_position_embeddings", "n_positions", "context_length", "max_seq_len", "seq_length", "n_ctx")
        others = {self.vocabulary, size_in(self.config, "relative_attention_num_buckets")}
        rows = sorted({rows for rows in table_rows(self.version) if rows >= _FEWEST_POSITIONS} - others)
        return size_in(self.config, "max_target_positions", *keys) or (rows[0] if rows and self.vocabulary else None)

    @property
    def vocabulary(self) -> int | None:
        """Where it is declared."""
        shape = self.version.interface.outputs[self.logits].shape
        return shape[-1] if shape and isinstance(shape[-1], int) else size_in(self.config, "vocab_size")

    @functools.cached_property
    def generation(self) -> dict[str, Any]:
        """How it is to be decoded. Older models say so in their config.json."""
        return self.config | table_of(self.version, "generation_config.json")

    @functools.cached_property
    def end_tokens(self) -> tuple[int, ...]:
        return tokens_in(self.generation.get("eos_token_id"))

    @functools.cached_property
    def start_tokens(self) -> tuple[int, ...]:
        """What an encoder-decoder's output begins with."""
        given = tokens_in([self.generation.get(key) for key in ("decoder_start_token_id", "bos_token_id")])
        return (*given, 0)[:1] if self.encoder else ()

    @functools.cached_property
    def other_outputs(self) -> dict[str, int]:
        """Those that are neither the logits nor the cache, with their positions."""
        ports = enumerate(self.version.interface.outputs)
        return {port.name: at for at, port in ports if at != self.logits and not is_cache(port)}


def tokens_in(given: object) -> tuple[int, ...]:
    """Of a config's entry, which is one token or a list."""
    entries = given if isinstance(given, list) else [given]
    return tuple(token for token in entries if type(token) is int and token >= 0)


def decoder_by_ports(version: Version, config: dict[str, Any], encoder: Version | None = None) -> Decoder:
    """Raises Unrecognised. The ports alone don't tell a decoder with no cache from an encoder."""
    inputs, outputs = version.interface.inputs, version.interface.outputs
    tokens, logits = port_named(inputs, "input_ids"), port_named(outputs, "logits")
    for port in inputs:
        if "encoder" in port.name and not encoder:
            raise Unrecognised("it is a part of an encoder-decoder, and no encoder_model lies beside it")
        if port.name not in _KNOWN_INPUTS and not is_cache(port):
            raise Unrecognised(f'it is not known what to feed its input "{port.name}"')
    if len(tokens.shape or ()) != 2 or (logits.shape is not None and len(logits.shape) != 3):
        raise Unrecognised('"input_ids" and "logits" are not rows of tokens')
    is_step = version.model.role == "decoder_with_past" and tokens.shape and tokens.shape[1] == 1
    if tokens.shape and isinstance(tokens.shape[1], int) and not is_step:
        raise Unrecognised('"input_ids" has a fixed length')
    if _has_recurrent_state(version):
        raise Unrecognised("it keeps a recurrent state, as Mamba does, whose way of stepping is not known")
    cache = tuple(_cache_port(version, at, config) for at, port in enumerate(inputs) if is_cache(port))
    if cache and not any(0 in port.shape for port in cache):
        raise Unrecognised("its cache has a fixed length")
    kinds = [value.type.tensor_type.elem_type for value in fed_inputs(version.graph)]
    if not all(kinds):
        raise Unrecognised("one of its inputs is no tensor")
    types = {port.name: onnx.helper.tensor_dtype_to_np_dtype(kind) for port, kind in zip(inputs, kinds, strict=True)}
    return Decoder(version, types, outputs.index(logits), cache, config, encoder)


def joined(first: Decoder, later: Decoder) -> Decoder:
    """One decoder, of a graph for the prompt and a graph for the tokens after it. Raises Unrecognised."""
    given = _cache_outputs(first.version)
    for port in later.cache:
        if port.slot not in given:
            raise Unrecognised(f'its decoder gives no "{port.slot}" for the cache of its decoder_with_past')
    cache = tuple(replace(port, input=None, output=given[port.slot]) for port in later.cache)
    return replace(first, cache=cache, later=later)


def _slot_of(port: Port) -> str:
    return _CACHE_NAME.sub(r"\1", port.name, count=1)


def _cache_outputs(version: Version) -> dict[str, int]:
    """The position of each slot that just one output fills."""
    slots = {at: _slot_of(port) for at, port in enumerate(version.interface.outputs) if is_cache(port)}
    counts = Counter(slots.values())
    return {slot: at for at, slot in slots.items() if counts[slot] == 1}


def _has_recurrent_state(version: Version) -> bool:
    """Such a model tells a prompt by the length of `cache_position`, and may take a mask of only the new tokens."""
    reads = (node for node in version.graph.node if node.op_type == "ReadValue")
    states = b" ".join(attribute.s for node in reads for attribute in node.attribute)
    takes_places = any(port.name == "cache_position" for port in version.interface.inputs)
    return b".ssm." in states or (takes_places and bool(states) and operators_in(version).isdisjoint(_ATTENDS))


def port_named(ports: tuple[Port, ...], name: str) -> Port:
    for port in ports:
        if port.name == name:
            return port
    raise Unrecognised(f'it has no port "{name}"')


def is_cache(port: Port) -> bool:
    return bool(_CACHE_NAME.fullmatch(port.name))


def operators_in(version: Version) -> set[str]:
    return {node.op_type for node in with_nested(version.graph.node)}


def table_rows(version: Version) -> set[int]:
    """The number of rows of each matrix that it looks up in."""
    gathered = {node.input[0] for node in with_nested(version.graph.node) if node.op_type == "Gather" and node.input}
    return {table.dims[0] for table in version.graph.initializer if table.name in gathered and len(table.dims) == 2}


def _cache_port(version: Version, position: int, config: dict[str, Any]) -> CachePort:
    past = version.interface.inputs[position]
    slot = _slot_of(past)
    present = _cache_outputs(version).get(slot)
    if present is None and not ("encoder" in slot and version.model.role == "decoder_with_past"):
        raise Unrecognised(f'no one output renews its input "{past.name}"')
    layer = re.search(r"\d{1,6}", slot)
    shape, batch_axis = _empty_shape(past, config)
    return CachePort(slot, position, present, shape, batch_axis, int(layer[0]) if layer else None)


def _empty_shape(past: Port, config: dict[str, Any]) -> tuple[tuple[int, ...], int]:
    """With its batch axis. A dimension whose name says nothing is known by its place in the usual layout."""
    declared = past.shape or ("?",) * 4
    layouts = {3: ("batch", "length", "size"), 4: ("batch", "heads", "length", "size")}
    layout = layouts.get(len(declared), ("pair", *layouts[4]))
    if len(layout) != len(declared):
        raise Unrecognised(f'its input "{past.name}" is not shaped like a cache')
    query_heads = size_in(config, "num_attention_heads", "decoder_attention_heads", "n_head", "num_heads")
    heads = size_in(config, "num_key_value_heads", "num_kv_heads") or query_heads
    width = size_in(config, "hidden_size", "n_embd", "d_model")
    head_size = size_in(config, "head_dim", "head_size", "d_kv") or (width and query_heads and width // query_heads)
    usual = {"pair": 2, "batch": 1, "heads": heads, "length": 0, "size": head_size}
    shape = []
    for size, meaning in zip(declared, layout, strict=True):
        if isinstance(size, int):
            found: int | None = size
        elif meaning == "batch":
            found = heads if "head" in size else 1  # Bloom folds its heads into the batch
        else:
            found = 0 if _LENGTH_NAME.search(size) else usual[meaning]
        if found is None:
            raise Unrecognised(f'neither its input "{past.name}" nor a config.json gives the size of its cache')
        shape.append(found)
    return tuple(shape), layout.index("batch")


def config_of(version: Version) -> dict[str, Any]:
    """The model's config.json, filled up from onnxruntime-genai's. Empty where neither can be read."""
    genai = _table(table_of(version, "genai_config.json"), "model")
    config = table_of(version, "config.json")
    return genai | _table(genai, "decoder") | config | _table(config, "text_config") | _of_the_decoder(config)


def _of_the_decoder(config: dict[str, Any]) -> dict[str, Any]:
    """As TrOCR nests it. It leaves null what the whole model's config sets."""
    return {key: value for key, value in _table(config, "decoder").items() if value is not None}


def table_of(version: Version, name: str) -> dict[str, Any]:
    try:
        return SideFiles(version).table(name)
    except Fault:
        return {}


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    table = parent.get(key)
    return table if isinstance(table, dict) else {}


def size_in(config: dict[str, Any], *keys: str) -> int | None:
    """Each family of models has its own key for one size."""
    sizes = (config.get(key) for key in keys)
    return next((size for size in sizes if type(size) is int and 0 < size <= _LARGEST_SIZE), None)
