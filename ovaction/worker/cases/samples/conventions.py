"""What the side files of transformers, timm, Ultralytics, model_api and RapidOCR say about preparing an image."""

import re
from dataclasses import dataclass, replace
from typing import Any

from ovaction.config.values import Fit
from ovaction.side_files.summary import METADATA
from ovaction.worker.cases.samples.model_info import ModelInfo
from ovaction.worker.cases.samples.pictures import BILINEAR, Framing, Size, framing_for
from ovaction.worker.faults import bad_data
from ovaction.worker.runtimes.side_files import PREPROCESSOR, SideFiles

_FOLLOWED_STEPS = re.compile(r"do_(resize|center_crop|rescale|normalize|flip_channel.*|convert_.*|reduce_labels)")
_READ_KEYS = re.compile(
    r"do_.*|(max_|pad_|crop_)?size|crop_pct|resample|rescale_factor|image_(mean|std)"
    r"|(image_processor|feature_extractor)_type"
)
_OTHER_STEPS = re.compile(r"do_.*|keep_aspect_ratio|size_divisor|rescale_offset|include_top|image_grid_pinpoints")
# Older files have one number as the size, and only the processor's class tells what it means.
_SQUASHERS = {"vit", "swin", "deit", "beit", "segformer", "siglip", "blip", "dpt"}
_COVERERS = {"clip", "convnext", "bit", "mobilenetv1", "mobilenetv2", "mobilevit", "poolformer", "levit"}
_DETRS = {"detr", "conditionaldetr", "deformabledetr", "rtdetr"}  # they pad only to the largest of a batch
_DETR_LONGEST = 1333
_LINE = (48, 320)  # RapidOCR's height, and its least width
_LONGEST_LINE = 2**14
_FITS: dict[str, Fit] = {"standard": "stretch", "fit_to_window": "corner", "fit_to_window_letterbox": "letterbox"}
_CONVNEXT_SQUASHES_FROM = 384
_LEVIT_CROP = 224 / 256
_FILTERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "box": 4, "hamming": 5}


@dataclass(frozen=True)
class Convention:
    """None is what the file leaves unknown."""

    file: str | None = None
    framing: Framing | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    scale: float = 1 / 255
    order: str = "rgb"
    keys: tuple[str, ...] = ()  # those of the file that were read
    unfollowed: str | None = None  # a step that it asks for, and that we can't take


def convention_of(side_files: SideFiles, height: int | None = None, width: int | None = None) -> Convention:
    """`height` and `width` are those that the model's input fixes."""
    name, config = side_files.preprocessor("image_processor")
    try:
        if name in side_files.paths:
            keys = tuple(filter(_READ_KEYS.fullmatch, config)) if name == PREPROCESSOR else ("image_processor",)
            found = _of_transformers(config, side_files.table("config.json").get("model_type"))
            return replace(found, file=name, keys=keys)
        name = "config.json"
        if "pretrained_cfg" in side_files.table(name):
            return _of_timm(side_files.table(name)["pretrained_cfg"])
        name = side_files.home_of("imgsz")
        if all(side_files.metadata(key) for key in ("imgsz", "stride", "names")):
            return _of_ultralytics(name, side_files)
        name = METADATA
        if "character" in side_files.entries:
            return Convention(name, line_framing(height, width), (0.5,), (0.5,), order="bgr")
        if ModelInfo(side_files)("model_type"):
            return _of_model_api(ModelInfo(side_files), height, width)
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        problem = f"{name} has a missing or wrong value for images ({type(error).__name__}: {error})"
        raise bad_data(f"{problem}. Correct it.", "a side file can't be understood") from None
    return Convention()


def _of_transformers(config: dict[str, Any], model_type: object) -> Convention:
    config = {key: value for key, value in config.items() if value is not None}
    processor = str(config.get("image_processor_type") or config.get("feature_extractor_type") or model_type)
    kind = re.sub(r"ImageProcessor.*|FeatureExtractor|_", "", processor).lower()
    for key, value in config.items():
        if key == "do_pad" and kind in _DETRS:
            continue
        if value and _OTHER_STEPS.fullmatch(key) and not _FOLLOWED_STEPS.fullmatch(key):
            return Convention(unfollowed=key)
    normalises = config.get("do_normalize", kind != "mobilevit")
    flips = config.get("do_flip_channel_order", config.get("do_flip_channels"))
    return Convention(
        framing=_framing_of_transformers(config, kind),
        mean=_numbers(config.get("image_mean")) if normalises else (0.0,),
        std=_numbers(config.get("image_std")) if normalises else (1.0,),
        scale=float(config.get("rescale_factor", 1 / 255)) if config.get("do_rescale", True) else 1.0,
        order="bgr" if flips else "rgb",
    )


def _framing_of_transformers(config: dict[str, Any], kind: str) -> Framing | None:
    resample, size = int(config.get("resample", BILINEAR)), config.get("size")
    if resample not in _FILTERS.values():
        raise ValueError(f"resample is {resample}")
    crop = _size(config["crop_size"]) if "crop_size" in config and config.get("do_center_crop", True) else None
    if not config.get("do_resize", True):
        return Framing(crop=crop)
    if isinstance(size, int) and kind in _DETRS:
        size = {"shortest_edge": size, "longest_edge": config.get("max_size", _DETR_LONGEST)}
    if kind in _DETRS and isinstance(size, dict):
        padded = _size(config["pad_size"]) if config.get("do_pad") and "pad_size" in config else None
        if size.get("max_height"):
            return Framing(_size([size["max_height"], size["max_width"]]), "inside", None, resample, padded=padded)
        if size.get("longest_edge"):
            longest = _size(size["longest_edge"])[0]
            return Framing(_size(size["shortest_edge"]), "cover", None, resample, longest=longest, padded=padded)
    if isinstance(size, int) and kind in _COVERERS:
        size = {"shortest_edge": size}
    if isinstance(size, int) and kind in _SQUASHERS:
        size = [size, size]
    if isinstance(size, list) or (isinstance(size, dict) and "height" in size):
        return Framing(_size(size), "squash", crop, resample)
    if not isinstance(size, dict) or [key for key, value in size.items() if value] != ["shortest_edge"]:
        return None
    edge = size["shortest_edge"]
    if kind == "convnext":
        if edge >= _CONVNEXT_SQUASHES_FROM:
            return Framing(_size(edge), "squash", None, resample)
        return Framing(_size(edge / config.get("crop_pct", 224 / 256)), "cover", _size(edge), resample)
    share = _LEVIT_CROP if kind == "levit" else config.get("crop_pct", 1)
    return Framing(_size(edge / share), "cover", crop, resample)


def _of_timm(config: dict[str, Any]) -> Convention:
    crop, share = _size(config["input_size"][-2:]), config.get("crop_pct") or 0.875
    size, mode = _size([side / share for side in crop]), config.get("crop_mode") or "center"
    if mode not in ("center", "squash"):
        return Convention("config.json", unfollowed=f"crop_mode {mode}")
    keys = ("pretrained_cfg",)
    resample = _FILTERS[config.get("interpolation", "bicubic")]
    framing = Framing(size, "squash" if mode == "squash" else "cover", crop, resample, "torchvision")
    return Convention("config.json", framing, _numbers(config.get("mean")), _numbers(config.get("std")), keys=keys)


def _of_ultralytics(file: str, side_files: SideFiles) -> Convention:
    size = _size(side_files.metadata("imgsz"))
    if side_files.metadata("task") == "classify":
        framing = Framing(size, "cover", size, library="torchvision")
    else:
        framing = framing_for("stretch" if is_ultralytics_detr(side_files) else "letterbox", size)
    return Convention(file, framing, (0.0,), (1.0,), keys=("imgsz", "stride"))


def is_ultralytics_detr(side_files: SideFiles) -> bool:
    """Older exports name no head, but their description has the model's name."""
    said = side_files.metadata("head") or side_files.metadata("description")
    return bool(re.search("rt-?detr", str(said), re.IGNORECASE))


def line_framing(height: int | None, width: int | None, pad: int | None = None) -> Framing:
    """For a line of text. Where the width is free, a long line keeps its proportions."""
    framing = framing_for("line", (height or _LINE[0], width or _LONGEST_LINE), pad)
    return replace(framing, padded=(height or _LINE[0], width or _LINE[1]))


def _of_model_api(info: ModelInfo, height: int | None, width: int | None) -> Convention:
    if info("intensity_mode") not in (None, "none"):
        return Convention(METADATA, unfollowed="intensity_mode")
    is_yolo = str(info("model_type")).upper().startswith("YOLO")
    sides = height or info("orig_height"), width or info("orig_width")
    resize = info("resize_type") or ("fit_to_window_letterbox" if is_yolo else "standard")
    framing = None
    if all(sides) and resize == "crop":
        framing = Framing(_size(sides), "cover", _size(sides), library="opencv")
    elif all(sides):
        pad = info("pad_value")
        framing = framing_for(_FITS[resize], _size(sides), (None if is_yolo else 0) if pad is None else int(pad) % 256)
    # The key says whether to swap. Ultralytics' exports start from BGR, and those of Geti and OTX from RGB.
    swaps = info.is_set("reverse_input_channels")
    order = "bgr" if swaps and not is_yolo else "rgb"
    mean = tuple(map(float, info.words("mean_values"))) or (0.0,)
    std = tuple(map(float, info.words("scale_values"))) or (255.0 if is_yolo else 1.0,)
    return Convention(METADATA, framing, mean, std, 1.0, order, tuple(info.read))


def _size(value: Any) -> Size:
    if isinstance(value, dict):
        value = [value["height"], value["width"]]
    height, width = map(int, value if isinstance(value, list | tuple) else [value, value])
    if not (0 < height <= 2**14 and 0 < width <= 2**14):
        raise ValueError(f"the size {width}x{height}")
    return height, width


def _numbers(value: Any) -> tuple[float, ...] | None:
    if value is None:
        return None
    return tuple(map(float, value if isinstance(value, list) else [value]))
