"""quantized_models.py DIR [NAME ...]: writes photos, and classifiers in float and in int8, each into DIR/NAME.

It needs the environment of export_models.py, with timm and scikit-learn. What exists is kept.

The photos are crops of scikit-image's and scikit-learn's sample photos, in a folder for each class. They are
model-labelled: a crop has the class that the float MobileNetV3 gives to most crops of its photo.
"""

import json
import os
import shutil
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PREPROCESSING = {"size": {"height": 224, "width": 224}, "resample": 3, "image_mean": MEAN, "image_std": STD}
PHOTOS = ("astronaut", "chelsea", "coffee", "rocket", "retina", "hubble_deep_field", "coins", "camera", "brick", "page")
CROPS_EACH, CALIBRATION = 24, 100


def crops(seed, each):
    """Gives the crops of each photo."""
    from skimage import data
    from sklearn.datasets import load_sample_images

    random = np.random.default_rng(seed)
    for pixels in (
        *(getattr(data, name)() for name in PHOTOS),
        data.stereo_motorcycle()[0],
        *load_sample_images().images,
    ):
        photo, found = Image.fromarray(pixels).convert("RGB"), []
        for _ in range(each):
            side = int(min(photo.size) * random.uniform(0.6, 1))
            left, top = (int(random.integers(0, length - side + 1)) for length in photo.size)
            crop = photo.crop((left, top, left + side, top + side)).resize((224, 224), Image.Resampling.BICUBIC)
            found.append(crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else crop)
        yield found


def prepared(image):
    return ((np.asarray(image, np.float32) / 255 - MEAN) / STD).astype(np.float32).transpose(2, 0, 1)[None].copy()


def calibration():
    return [prepared(crop) for found in crops(1, 8) for crop in found][:CALIBRATION]


def exported(name, root, out):
    import timm
    import torch

    model, example = timm.create_model(name, pretrained=True).eval(), torch.zeros(1, 3, 224, 224)
    torch.onnx.export(
        model, example, out / "model.onnx", input_names=["pixel_values"], output_names=["logits"], dynamo=False
    )
    (out / "preprocessor_config.json").write_text(json.dumps(PREPROCESSING))


def photos(root, out):
    import openvino as ov

    model = ov.compile_model(made(root, "mobilenetv3-float") / "model.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for number, found in enumerate(crops(0, CROPS_EACH)):
        [(label, _)] = Counter(int(model(prepared(crop))[0].argmax()) for crop in found).most_common(1)
        (out / str(label)).mkdir(exist_ok=True)
        for count, crop in enumerate(found):
            crop.save(out / str(label) / f"{number:02}-{count:02}.png")


def by_nncf(source, root, out, gain=1.0, **options):
    """With a gain other than 1, the calibration has seen wrongly scaled pixels."""
    import nncf
    import openvino as ov

    samples = nncf.Dataset([pixels * np.float32(gain) for pixels in calibration()])
    model = nncf.quantize(
        ov.Core().read_model(made(root, source) / "model.onnx"), samples, subset_size=CALIBRATION, **options
    )
    ov.save_model(model, out / "model.xml", compress_to_fp16=False)
    shutil.copy(root / source / "preprocessor_config.json", out)


def by_onnx_runtime(source, root, out, **options):
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    feeds = iter([{"pixel_values": pixels} for pixels in calibration()])

    class Reader(CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    quantize_static(made(root, source) / "model.onnx", out / "model.onnx", Reader(), **options)
    shutil.copy(root / source / "preprocessor_config.json", out)


MAKERS = {
    "mobilenetv3-float": partial(exported, "mobilenetv3_small_100.lamb_in1k"),
    "photos": photos,
    "mobilenetv3-nncf": partial(by_nncf, "mobilenetv3-float"),
    "mobilenetv3-ort": partial(by_onnx_runtime, "mobilenetv3-float", per_channel=True, reduce_range=True),
    "resnet18-float": partial(exported, "resnet18.a1_in1k"),
    "resnet18-int8": partial(by_nncf, "resnet18-float"),
    "resnet18-int8-badly-calibrated": partial(by_nncf, "resnet18-float", gain=0.2),
}


def made(root, name, maker=None):
    folder = root / name
    if not folder.exists():
        # Renamed when complete, so that an interrupted one isn't kept.
        out = root / f".{name}.partial"
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir(parents=True)
        (maker or MAKERS[name])(root, out)
        out.rename(folder)
    return folder


if __name__ == "__main__":
    os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")
    match sys.argv[1:]:
        case [root, *names] if not root.startswith("-") and set(names) <= set(MAKERS):
            for name in names or MAKERS:
                print(made(Path(root), name), flush=True)
        case _:
            sys.exit(f"{__doc__}\nNames: {', '.join(MAKERS)}")
