"""Turns an image into a model's input, by its shape, its side files and the rule `preprocess`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ovaction.config.values import Preprocess
from ovaction.records.results import Port
from ovaction.worker.cases.samples.conventions import Convention, convention_of, line_framing
from ovaction.worker.cases.samples.model_info import ModelInfo
from ovaction.worker.cases.samples.pictures import Framing, Size, framing_for
from ovaction.worker.faults import Fault, bad_data
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.side_files import SideFiles

_CHANNELS = (1, 3)
_MASK, _TARGET_SIZES = "pixel_mask", "orig_target_sizes"  # DETRs take these beside the image


class ImageInputs:
    """Takes the pixels that `framing` leaves of an image."""

    def __init__(self, ports: Sequence[Port], side_files: SideFiles, rule: Preprocess | None) -> None:
        self._ports, images = ports, image_ports(ports)
        if len(images) != 1 or len(images[0].shape or "NCHW") not in (2, 3, 4):
            names = ", ".join(port.name for port in ports)
            message = f"An image can't fill the model's inputs ({names}). Make them in a scorer's prepare."
            raise bad_data(message, "the model takes no image")
        port, rule = images[0], rule or Preprocess()
        self._layout = _layout_of(port.shape)
        sizes = dict(zip(self._layout, port.shape or (), strict=False))
        height, width = (size if isinstance(size, int) else None for size in (sizes.get("H"), sizes.get("W")))
        fixed = (height, width) if height and width else None
        # A model that takes bytes normalises them itself, and if it takes any size it resizes them too.
        takes_bytes = port.dtype == "uint8"
        known = Convention(framing=Framing()) if takes_bytes and not fixed else convention_of(side_files, height, width)
        framing = _framing(known, rule, fixed, is_flat="F" in sizes)
        if rule.fit == "line" and not rule.size:
            framing = line_framing(height, width)
        if framing and rule.pad is not None:
            framing = replace(framing, pad=rule.pad)
        mean, std = (0, 1) if takes_bytes else (_either(rule.mean, known.mean), _either(rule.std, known.std))
        if framing is None or mean is None or std is None:
            raise _unknown(known, {"size": framing, "mean": mean, "std": std}, rule, is_grey=sizes.get("C", 1) == 1)

        if fixed and framing.result != fixed:
            fix = f"Make its size, or its crop, {list(fixed)}."
            raise bad_data(f"The rule preprocess gives images of another size than the model takes. {fix}")

        self.framing = replace(framing, grey="C" not in self._layout or sizes.get("C") == 1)
        self._scale = 1 if takes_bytes else _either(rule.scale, known.scale)
        self._mean, self._std = (_for_channels(values, self.framing.grey) for values in (mean, std))
        if not self._std.all():
            raise bad_data("The std for images is 0, and values are divided by it. For no change, use 1.")
        self._takes_bytes, self._flips = takes_bytes, (rule.order or known.order) == "bgr"
        self.inner_framing = self.framing  # by the time that the network itself gets an image
        if takes_bytes and not fixed and ModelInfo(side_files).is_set("embedded_processing"):
            self.inner_framing = convention_of(side_files).framing or self.framing
        # Labels can cover only a file that had its whole say.
        if known.file and rule == Preprocess() and framing == known.framing and not takes_bytes:
            side_files.use(known.file, known.keys)

    def __call__(self, pixels: Value) -> list[Value]:
        planes = pixels.transpose(2, 0, 1)[:: -1 if self._flips else 1]
        least, pad = self.framing.padded or (0, 0), self.framing.pad
        margins = [(0, max(0, wanted - own)) for wanted, own in zip(least, pixels.shape, strict=False)]
        if pad is None:
            planes = _padded(self._normalised(planes), margins, 0)
        else:
            planes = self._normalised(_padded(planes, margins, pad))
        return [self._value_for(port, planes, pixels.shape[:2]) for port in self._ports]

    def _normalised(self, planes: Value) -> Value:
        if self._takes_bytes:
            return planes
        planes = np.multiply(planes, self._scale, dtype=np.float32, order="C")
        planes -= self._mean
        planes /= self._std
        return planes

    def _value_for(self, port: Port, planes: Value, unpadded: Size) -> Value:
        frame = planes.shape[1:]
        if port.name == _TARGET_SIZES:
            return np.array(frame[::-1])  # so its boxes are in the input's pixels, as other detectors' are
        if port.name == _MASK:
            # Some exports fix a small size for it, and enlarge it themselves.
            declared = zip((port.shape or frame)[-2:], frame, strict=True)
            rows, columns = (size if isinstance(size, int) else own for size, own in declared)
            is_high = np.arange(rows) / rows < unpadded[0] / frame[0]
            is_wide = np.arange(columns) / columns < unpadded[1] / frame[1]
            return np.outer(is_high, is_wide).astype(np.uint8)
        if "C" not in self._layout:
            return planes[0]
        return planes.transpose(1, 2, 0) if self._layout.endswith("C") else planes


def image_ports(ports: Sequence[Port]) -> list[Port]:
    return [port for port in ports if port.name not in (_MASK, _TARGET_SIZES)]


def fixed_size(ports: Sequence[Port]) -> Size | None:
    """Of the image that these inputs take."""
    shape = next((port.shape for port in image_ports(ports)), None)
    sizes = dict(zip(_layout_of(shape), shape, strict=False)) if shape else {}
    height, width = sizes.get("H"), sizes.get("W")
    return (height, width) if isinstance(height, int) and isinstance(width, int) else None


def _padded(planes: Value, margins: list[tuple[int, int]], value: int) -> Value:
    return np.pad(planes, [(0, 0), *margins], constant_values=value) if np.any(margins) else planes


def _layout_of(shape: tuple[int | str, ...] | None) -> str:
    """F is all pixels of a grey image in a row."""
    if shape is None:
        return "NCHW"
    if len(shape) == 2:
        return "NF"
    is_last = shape[-1] in _CHANNELS or "chan" in str(shape[-1]).lower()
    if len(shape) == 4:
        return "NHWC" if is_last and shape[1] not in _CHANNELS else "NCHW"
    if shape[0] == 3:
        return "CHW"
    return "HWC" if is_last else "NHW"


def _framing(known: Convention, rule: Preprocess, fixed: Size | None, is_flat: bool) -> Framing | None:
    framing = known.framing
    size = _pair(rule.size) if rule.size else fixed or (framing and framing.result)
    if rule.fit and not rule.crop:
        return framing_for(rule.fit, size) if size else None
    if framing and (rule.size or rule.crop):
        framing = replace(framing, padded=None, longest=None)
    if rule.size:
        # As in torchvision, one number before a crop is the shorter side.
        covers = isinstance(rule.size, int) and rule.crop
        framing = replace(framing or Framing(), size=_pair(rule.size), fit="cover" if covers else "squash", crop=None)
    if rule.crop:
        framing = replace(framing or Framing(), crop=_pair(rule.crop))
    if rule.size or rule.crop or (known.unfollowed and not framing):
        return framing
    if fixed and not (framing and framing.result == fixed):
        return _scaled_to(framing or Framing(), fixed)
    return framing or (Framing() if is_flat else None)


def _scaled_to(framing: Framing, size: Size) -> Framing:
    """Keeps the same share of the image."""
    if framing.padded:
        return replace(framing, size=size, fit="inside", padded=size)
    if not (framing.size and framing.crop):
        return replace(framing, size=size, fit="squash", crop=None)
    height, width = (own * new // old for own, new, old in zip(framing.size, size, framing.crop, strict=True))
    return replace(framing, size=(height, width), crop=size)


def _pair(size: int | tuple[int, ...]) -> Size:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _either(given: Any, known: Any) -> Any:
    return known if given is None else given


def _for_channels(values: float | tuple[float, ...], is_grey: bool) -> Value:
    array = np.array(values, np.float32).reshape(-1, 1, 1)
    if len(set(array.flat)) == 1:
        return array[:1]
    if is_grey or len(array) != 3:
        channels = "one channel" if is_grey else "three channels"
        raise bad_data(f"The model takes images of {channels}, but a mean or std is {values}. Give one for each.")
    return array


def _unknown(known: Convention, found: dict[str, object], rule: Preprocess, is_grey: bool) -> Fault:
    """The rule has words where the values belong, so that none is pasted without thought."""
    missing = [key for key, value in found.items() if value is None]
    channels = "GREY" if is_grey and "size" not in missing else "[R, G, B]"
    blanks = {"size": "[HEIGHT, WIDTH]", "mean": channels, "std": channels}
    given = {key: getattr(rule, key) for key in rule.__struct_fields__ if getattr(rule, key) is not None}
    values = {key: _as_toml(value) for key, value in given.items()} | {key: blanks[key] for key in missing}
    if known.unfollowed:
        why = f"{known.file} asks for {known.unfollowed}, which only a scorer's prepare can do."
    else:
        why = f"{known.file} doesn't say it." if known.file else "It has no preprocessor_config.json."
    message = (
        f"How the model takes images is unknown: the {' and '.join(missing)}. {why} "
        "A value is (pixel * scale - mean) / std, and scale is 1/255 unless you set it. Fill in this rule:"
    )
    line = f"preprocess = {{ {', '.join(f'{key} = {value}' for key, value in values.items())} }}"
    return Fault("bad-test-data", message, "how it takes images is unknown", rule=(line,))


def _as_toml(value: object) -> str:
    return f'"{value}"' if isinstance(value, str) else str(list(value) if isinstance(value, tuple) else value)
