"""preprocessing.py PYTHON DIR: holds the inputs that we make of samples to those of the models' own libraries.

PYTHON has transformers, timm, ultralytics and scikit-image. It writes each case into DIR: side files, samples, and
what the library makes of them. Exits with 1 if a value differs by more than its case allows.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

ON_THE_HUB = ("microsoft/resnet-50", "google/vit-base-patch16-224")
BY_DEFAULT = ("CLIP", "DeiT", "Beit", "Bit", "ConvNext", "Levit", "MobileNetV2", "MobileViT", "PoolFormer", "Siglip")
OF_TIMM = ("resnet50.a1_in1k", "convnext_base.fb_in22k_ft_in1k_384", "efficientnet_b0.ra_in1k")
TEXTS = ["A plain sentence.", "Ünïcödé, 漢字 and an emoji 🙂", "  spaces\tand [SEP] inside ", "long " * 100]
ROUNDING = 1e-5
ONE_LEVEL = 1 / 255 + ROUNDING  # OpenCV resizes in fixed point


def write_theirs(root):
    import skimage.data
    import soundfile
    import timm
    import transformers
    from huggingface_hub import hf_hub_download
    from ultralytics.data.augment import LetterBox, classify_transforms

    def case(name, samples, make, allowed=ROUNDING, metadata=None):
        folder = root / name.rpartition("/")[2]
        folder.mkdir(exist_ok=True)
        for index, sample in enumerate(samples):
            np.savez(folder / f"{index}.npz", **{key: np.asarray(value) for key, value in make(sample).items()})
        (folder / "case.txt").write_text(json.dumps([list(map(str, samples)), allowed, metadata or {}]))
        return folder

    def pictured(name, make, **more):
        return case(name, photos, lambda path: {"pixel_values": make(Image.open(path).convert("RGB"))}, **more)

    def fetch(name, file, folder):
        (folder / file).write_bytes(Path(hf_hub_download(name, file)).read_bytes())

    def processed(processor):
        return lambda image: processor(image, return_tensors="np")["pixel_values"]

    cat = skimage.data.chelsea()
    photos = [root / name for name in ("wide.jpg", "tall.png", "small.png", "grey.png")]
    for path, pixels in zip(photos, (cat, cat[:, :201], cat[:57, :90], skimage.data.camera()), strict=True):
        Image.fromarray(pixels).save(path)
    for name in ON_THE_HUB:
        folder = pictured(name, processed(transformers.AutoImageProcessor.from_pretrained(name, use_fast=False)))
        fetch(name, "config.json", folder)
        fetch(name, "preprocessor_config.json", folder)
    for name in BY_DEFAULT:
        processor = getattr(transformers, f"{name}ImageProcessor")()
        processor.save_pretrained(pictured(name, processed(processor)))
    for name in OF_TIMM:
        config = timm.get_pretrained_cfg(name).to_dict()
        transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=config))
        folder = pictured(name, lambda image, transform=transform: transform(image)[None])
        (folder / "config.json").write_text(json.dumps({"pretrained_cfg": config}))

    def boxed(image):
        return LetterBox((320, 416))(image=np.asarray(image)).transpose(2, 0, 1)[None] / 255

    yolo = {"stride": "32", "names": "{0: 'cat'}"}
    pictured("yolo-detect", boxed, allowed=ONE_LEVEL, metadata=yolo | {"task": "detect", "imgsz": "[320, 416]"})
    yolo |= {"task": "classify", "imgsz": "[224, 224]"}
    pictured("yolo-classify", lambda image: classify_transforms(224)(image)[None], metadata=yolo)

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    fetch(name, "tokenizer.json", case(name, TEXTS, lambda text: tokenizer(text, return_tensors="np")))

    name, sound = "facebook/wav2vec2-base-960h", root / "sound.wav"
    soundfile.write(sound, np.sin(np.arange(20_000) ** 1.2 / 50) / 3 + 0.05, 16_000)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    folder = case(name, [sound], lambda path: extractor(soundfile.read(path)[0], sampling_rate=16_000))
    fetch(name, "preprocessor_config.json", folder)


def largest_difference(folder, samples, metadata):
    from onnx import helper, save

    from ovaction.config.plan import Settings
    from ovaction.models import Model
    from ovaction.protocol import Hooks
    from ovaction.worker.cases.samples.preparing import Preparer
    from ovaction.worker.cases.samples.sample import Sample
    from ovaction.worker.context import Context
    from ovaction.worker.runtimes.version import version_of

    # With no fixed size, so that the side files alone decide.
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), [None] * value.ndim)
        for name, value in np.load(folder / "0.npz").items()
    ]
    proto = helper.make_model(helper.make_graph([], "inputs", ports, ports))
    helper.set_model_props(proto, metadata)
    save(proto, folder / "model.onnx")
    model = Model("", str(folder / "model.onnx"), side_files={path.name: str(path) for path in folder.glob("*.json")})
    largest = 0
    with Context() as context:
        prepare = Preparer(version_of(model, Settings(), Hooks(), context), None)
        for index, given in enumerate(samples):
            sample = Sample("text", {"text": given}) if given in TEXTS else Sample(given, path=given)
            for ours, theirs in zip(prepare(sample).inputs, np.load(folder / f"{index}.npz").values(), strict=True):
                largest = max(largest, np.abs(ours - theirs).max() if ours.shape == theirs.shape else np.inf)
    return largest


def main(python, root):
    root.mkdir(parents=True, exist_ok=True)
    subprocess.run([python, __file__, root], check=True, env=os.environ | {"YOLO_OFFLINE": "1"})
    failed = False
    for case in sorted(root.glob("*/case.txt")):
        samples, allowed, metadata = json.loads(case.read_text())
        difference = largest_difference(case.parent, samples, metadata)
        failed |= difference > allowed
        print(f"{case.parent.name:40} {difference:.1e} {'differs' if difference > allowed else 'agrees'}")
    return failed


if __name__ == "__main__":
    match sys.argv[1:]:
        case [python, root]:
            sys.exit(int(main(python, Path(root).resolve())))
        case [root] if Path(root).is_dir():
            write_theirs(Path(root))
        case _:
            sys.exit(__doc__)
