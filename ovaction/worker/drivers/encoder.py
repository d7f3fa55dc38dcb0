"""What the encoder of an encoder-decoder is given, and what its decoder takes from it."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from ovaction.config.schema import InputRule
from ovaction.records.results import Port
from ovaction.worker.drivers.decoder_ports import Decoder, config_of, size_in, table_of
from ovaction.worker.faults import Fault
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.side_files import PREPROCESSOR
from ovaction.worker.runtimes.version import Version

Source = Callable[[Decoder], list[Value]]  # gives the inputs of one version's encoder, for one row
Encoded = dict[str, Any]  # by the name of the decoder's input
Shape = tuple[int, ...]

_TOKENS = 12
_OPEN_SIZES = {"input_values": 16_000, "pixel_values": 224}
_OPEN_SIZE = 32
_MOST_VALUES = 2**26


@dataclass(frozen=True)
class SeededSource:
    """A source that is the same for both versions: these tokens, and seeded numbers for any other input."""

    tokens: tuple[int, ...] = ()
    shapes: tuple[tuple[str, Shape], ...] = ()
    padding: int = 0  # how many of the last tokens are masked

    def __call__(self, decoder: Decoder) -> list[Value]:
        assert decoder.encoder
        return [np.asarray(self._values(port), port.dtype) for port in decoder.encoder.interface.inputs]

    def _values(self, port: Port) -> Any:
        shapes = dict(self.shapes)
        if "input_ids" not in shapes and "mask" in port.name:
            shape = next(iter(shapes.values()))
            return np.ones((1, max(shape[1:], default=1)))
        if port.name in ("input_ids", "attention_mask"):
            length = shapes["input_ids"][-1] or len(self.tokens)
            mask = np.arange(length) < min(length, len(self.tokens)) - self.padding
            return [np.resize(self.tokens, length) if port.name == "input_ids" else mask]
        shape = shapes.get(port.name, ())
        if "float" not in port.dtype or not 0 < math.prod(shape) <= _MOST_VALUES:
            raise Fault("no-inputs", f'It is not known what to feed the input "{port.name}" of its encoder.')
        return (np.random.PCG64(4).random_raw(math.prod(shape)) / 2**63 - 1).reshape(shape)


def takes_text(decoder: Decoder) -> bool:
    return decoder.encoder is not None and any(port.name == "input_ids" for port in decoder.encoder.interface.inputs)


def noise_for(*versions: Decoder, tokens: int = _TOKENS) -> SeededSource:
    """A size that one version leaves open is that of the other, or of the side files."""
    encoders = [version.encoder for version in versions if version.encoder]
    if not encoders:
        return SeededSource()
    names = [port.name for port in encoders[0].interface.inputs if "mask" not in port.name]
    nested = [config_of(encoder).get("encoder") for encoder in encoders]
    sizes = [size_in(config, "vocab_size") for config in nested if isinstance(config, dict)]
    vocabulary = min(filter(None, [*sizes, *(version.vocabulary for version in versions)]), default=_TOKENS)
    ids = np.random.PCG64(5).random_raw(tokens) % np.uint64(vocabulary)
    return SeededSource(tuple(ids.tolist()), tuple((name, _shape_of(name, encoders)) for name in names))


def _shape_of(name: str, encoders: list[Version]) -> Shape:
    """A row of tokens of any length has the length 0."""
    shapes = [port.shape or () for encoder in encoders for port in encoder.interface.inputs if port.name == name]
    shapes += [shape for encoder in encoders if (shape := _shape_by_side_files(encoder, name))]
    rank = max(map(len, shapes)) or 2
    otherwise = 0 if name == "input_ids" else _OPEN_SIZES.get(name, _OPEN_SIZE)
    by_axis = [[shape[axis] for shape in shapes if len(shape) == rank] for axis in range(1, rank)]
    return 1, *(next((size for size in sizes if isinstance(size, int)), otherwise) for sizes in by_axis)


def _shape_by_side_files(encoder: Version, name: str) -> tuple[int | str, ...]:
    """Of the inputs that transformers names. Empty for any other."""
    table, nested = table_of(encoder, PREPROCESSOR), config_of(encoder)
    if name == "input_features" and "nb_max_frames" in table:
        return 1, size_in(table, "feature_size") or "?", size_in(table, "nb_max_frames") or "?"
    config = nested["encoder"] if isinstance(nested.get("encoder"), dict) else nested
    side = size_in(config, "image_size") or "?"
    return (1, size_in(config, "num_channels") or 3, side, side) if name == "pixel_values" else ()


def with_known_sizes(part: Version) -> Version:
    """Gives generated inputs the sizes that its ports leave open and its side files don't."""
    rules, ports = {}, {port.name: port.shape or ("?",) for port in part.interface.inputs}
    for name, declared in ports.items():
        known = _shape_by_side_files(part, name)
        if known and "?" not in known and not all(isinstance(size, int) for size in declared[1:] or "?"):
            rules[name] = InputRule(shape=_shape_of(name, [part]))
    hidden, width = ports.get("encoder_hidden_states"), size_in(config_of(part), "d_model")
    if hidden and width and not isinstance(hidden[-1], int) and "encoder" not in config_of(part):
        shapes = {"encoder_hidden_states": (1, _OPEN_SIZE, width), "encoder_attention_mask": (1, _OPEN_SIZE)}
        rules |= {name: InputRule(shape=shape) for name, shape in shapes.items() if name in ports}
    return dataclasses.replace(part, settings=replace(part.settings, inputs=rules | part.settings.inputs))


def encoded_by(encoder: Version, inputs: list[Value], outputs: list[Value]) -> Encoded:
    names = encoder.output_names
    hidden = outputs[names.index("last_hidden_state") if "last_hidden_state" in names else 0]
    if np.ndim(hidden) != 3:
        raise Fault("execute-error", f"Its encoder gives the shape {list(np.shape(hidden))}, and no row of states.")
    masks = (value for port, value in zip(encoder.interface.inputs, inputs, strict=True) if "mask" in port.name)
    mask = next((mask for mask in masks if mask.shape == hidden.shape[:2]), np.ones(hidden.shape[:2], np.int64))
    return {"encoder_hidden_states": hidden[:1], "encoder_attention_mask": mask[:1]}
