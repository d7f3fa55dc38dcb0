"""Decodes an image, and brings it to the size that a model takes."""

import base64
import io
import math
import warnings
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ovaction.config.values import Fit
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.faults import bad_data
from ovaction.worker.model.reading import library, reading
from ovaction.worker.model.values import Value

MAX_PIXELS = 64_000_000
BILINEAR = 2  # as pillow and transformers number it
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")  # pillow hands some others to outside programs
_FIX = "Save it again as JPEG or PNG."
_LETTERBOX_GREY = 114
_THUMBNAIL = 96
_ORIENTATION, _ON_ITS_SIDE = 0x0112, (5, 6, 7, 8)  # in EXIF

Size = tuple[int, int]  # height and width


@dataclass(frozen=True)
class Framing:
    """Resizes, and then keeps the centre. With neither, an image stays as it is."""

    size: Size | None = None
    # All but the first keep the proportions. A line has the height of `size`, and at most its width.
    fit: Literal["squash", "cover", "inside", "line"] = "squash"
    crop: Size | None = None  # pads where the image is smaller
    resample: int = BILINEAR
    library: Literal["transformers", "torchvision", "opencv"] = "transformers"  # they round and filter differently
    grey: bool = False
    longest: int | None = None  # the most that a side may have where the image covers `size`
    padded: Size | None = None  # the least size, reached by padding on the right and below
    pad: int | None = None  # the padding's grey; else black around a crop, and 0 after normalising for `padded`

    @property
    def result(self) -> Size | None:
        """None where it depends on the image."""
        return self.crop or (self.size if self.fit == "squash" or self.size == self.padded else None)


def framing_for(fit: Fit, size: Size, pad: int | None = None) -> Framing:
    """As pipelines that are built on OpenCV do it."""
    grey = _LETTERBOX_GREY if pad is None else pad
    return {
        "stretch": Framing(size, library="opencv"),
        "letterbox": Framing(size, "inside", size, library="opencv", pad=grey),
        "corner": Framing(size, "inside", library="opencv", padded=size, pad=grey),
        "line": Framing(size, "line", library="opencv", padded=size, pad=pad),
    }[fit]


class Placement(NamedTuple):
    """Where an image lies in the model's input."""

    frame: Size
    start: Size  # of its top left corner, which a crop puts outside
    size: Size


def placement_of(own: Size, framing: Framing) -> Placement:
    size = _resized_size(own, framing.size, framing) if framing.size else own
    if framing.crop:
        return Placement(framing.crop, _start(size, framing.crop, framing), size)
    least = framing.padded or size
    return Placement((max(size[0], least[0]), max(size[1], least[1])), (0, 0), size)


def opened_picture(sample: Sample) -> Any:
    """Only its header is read."""
    pillow, path = library("PIL.Image", "An image"), str(sample.path)
    pillow.MAX_IMAGE_PIXELS = None  # ours is lower, and has a better message
    warnings.filterwarnings("ignore", module="PIL")
    with reading(sample.name, path, "an image", _FIX):
        image = pillow.open(path, formats=_FORMATS)
    if image.height * image.width > MAX_PIXELS:
        image.close()
        raise _too_large(sample, image.height, image.width, "has")
    return image


def upright_size(sample: Sample) -> Size:
    with opened_picture(sample) as image, reading(sample.name, str(sample.path), "an image", _FIX):
        is_turned = image.getexif().get(_ORIENTATION) in _ON_ITS_SIDE and image.format != "TIFF"
        return (image.width, image.height) if is_turned else (image.height, image.width)


def decoded(sample: Sample) -> Any:
    """Upright, in RGB of 8 bits. Transparency is dropped, as the models' own libraries do."""
    with opened_picture(sample) as image, reading(sample.name, str(sample.path), "an image", _FIX):
        library("PIL.ImageOps", "An image").exif_transpose(image, in_place=True)
        if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
            raise ValueError("its pixels have 32 bits, whose range is unknown")
        if image.mode.startswith("I"):
            # pillow would clip 16 bits at 255.
            return _picture_of((np.asarray(image) >> 8).astype(np.uint8)).convert("RGB")
        return image if image.mode == "RGB" else image.convert("RGB")


def framed(image: Any, framing: Framing, sample: Sample) -> Value:
    """Height by width by channels, in uint8."""
    if framing.grey:
        image = image.convert("L")
    if framing.size:
        height, width = _resized_size((image.height, image.width), framing.size, framing)
        if height * width > MAX_PIXELS:
            raise _too_large(sample, height, width, "would be resized to")
        if framing.library == "opencv" and image.size != (width, height):
            image = _interpolated(image, height, width)
        else:
            image = image.resize((width, height), framing.resample)
    if framing.crop:
        image = _centre(image, framing.crop, framing)
    return np.atleast_3d(np.asarray(image))


def thumbnail(sample: Sample) -> str:
    """A small JPEG, in base64."""
    image = decoded(sample)
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    return as_jpeg(image)


def as_jpeg(image: Any) -> str:
    """In base64, without its metadata."""
    file = io.BytesIO()
    image.info.clear()
    image.save(file, "JPEG", quality=80)
    return base64.b64encode(file.getvalue()).decode()


def _resized_size(own: Size, wanted: Size, framing: Framing) -> Size:
    if framing.fit == "squash":
        return wanted
    if framing.fit == "line":
        return wanted[0], min(wanted[1], math.ceil(wanted[0] * own[1] / own[0]))
    if framing.longest and max(own) * min(wanted) > framing.longest * min(own):
        height, width = (max(1, round(framing.longest * side / max(own))) for side in own)
        return height, width
    pick, whole = (max, int) if framing.fit == "cover" else (min, round)
    axis = pick((0, 1), key=lambda axis: wanted[axis] / own[axis])
    height, width = (max(1, whole(wanted[axis] * side / own[axis])) for side in own)
    return height, width


def _start(size: Size, crop: Size, framing: Framing) -> Size:
    def start(own: int, wanted: int) -> int:
        spare = (own - wanted) / 2
        return {"transformers": (own - wanted) // 2, "torchvision": round(spare), "opencv": int(spare)}[framing.library]

    return -start(size[0], crop[0]), -start(size[1], crop[1])


def _centre(image: Any, size: Size, framing: Framing) -> Any:
    frame = library("PIL.Image", "An image").new(image.mode, size[::-1], (framing.pad or 0,) * len(image.mode))
    frame.paste(image, _start((image.height, image.width), size, framing)[::-1])
    return frame


def _interpolated(image: Any, height: int, width: int) -> Any:
    """OpenCV's linear resizing, which unlike pillow's doesn't blur an image that it shrinks."""
    # numpy gathers whole pixels quickest as one number each.
    mode, channels = ("RGBX", 4) if image.mode == "RGB" else ("L", 1)
    pixels = np.frombuffer(image.tobytes("raw", mode), f"u{channels}").reshape(image.height, image.width)
    (rows, down), (columns, across) = _neighbours(image.height, height), _neighbours(image.width, width)

    lines = [pixels.take(at, 0) for at in rows]
    corners = ([line.take(at, 1).view(np.uint8).astype(np.float32) for line in lines] for at in columns)
    left, right = (_between(upper, lower, down[:, None]) for upper, lower in corners)
    mixed = _between(left, right, across.repeat(channels))
    packed = np.rint(mixed, out=mixed).astype(np.uint8)
    return library("PIL.Image", "An image").frombytes(image.mode, (width, height), packed, "raw", mode)


def _neighbours(own: int, wanted: int) -> tuple[tuple[Value, Value], Value]:
    """The two pixels that each new one lies between, and its share of the way from the first."""
    places = np.clip((np.arange(wanted) + 0.5) * own / wanted - 0.5, 0, own - 1)
    before = places.astype(int)
    return (before, np.minimum(before + 1, own - 1)), (places - before).astype(np.float32)


def _between(near: Value, far: Value, share: Value) -> Value:
    """Overwrites both."""
    far -= near
    far *= share
    return np.add(near, far, out=near)


def _picture_of(pixels: Value) -> Any:
    return library("PIL.Image", "An image").fromarray(pixels)


def _too_large(sample: Sample, height: int, width: int, verb: str) -> Exception:
    message = f"{sample.name} {verb} {width:,}x{height:,} pixels, over the limit of {MAX_PIXELS:,}. Shrink or crop it."
    return bad_data(message, "an image is too large")
