"""Two versions of a classifier on labelled photos. Exits with 1 if a figure misses its limit.

    photos.py time MODEL [COUNT]   against a plain script; MODEL is a ResNet's folder of export_models.py
    photos.py memory [COUNT]       on COUNT photos and on ten times as many, with a small model

The photos are JPEGs of 500x375, as ImageNet's typically are. The new version has its weights rounded to float16.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import OVACTION, measure, models_of
from PIL import Image

COMPARE = ["run", "new", "--against", "old", "--samples", "photos/*/*.jpg", "--labels", "folder"]
MOST_GROWTH = 1.2
SMALL = """
<ir_version: 9, opset_import: ["": 19]>
small (float[n, 3, 64, 64] x) => (float[n, 1000] logits) {
    pooled = AveragePool<kernel_shape=[8, 8], strides=[8, 8]>(x)
    flat = Flatten(pooled)
    logits = MatMul(flat, weights)
}
"""


def plain(root):
    """What one would write for a ResNet. Prints the old version's answers."""
    import openvino as ov

    mean, std = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    for side in ("old", "new"):
        model = ov.compile_model(root / side / "model.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        for path in sorted(root.glob("photos/*/*.jpg")):
            image = Image.open(path).convert("RGB").resize((341, 256), Image.Resampling.BICUBIC)
            pixels = (np.asarray(image, np.float32)[16:240, 58:282] / 255 - mean) / std
            answer = model(pixels.transpose(2, 0, 1)[None])[0].argmax()
            if side == "old":
                print(answer)


def write_photos(root, count):
    random = np.random.default_rng(0)
    (root / "photos/0").mkdir(parents=True)
    grain = random.integers(-12, 12, (375, 500, 3), np.int16)
    for number in range(count):
        shapes = Image.fromarray(random.integers(12, 244, (6, 8, 3), np.uint8)).resize((500, 375), 0)
        Image.fromarray((shapes + grain).astype(np.uint8)).save(root / f"photos/0/{number:06}.jpg", quality=90)


def write_new_version(root, scale=1):
    import onnx

    shutil.copytree(root / "old", root / "new", dirs_exist_ok=True)
    model = onnx.load(root / "old/model.onnx")
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            rounded = (onnx.numpy_helper.to_array(tensor) * scale).astype(np.float16)
            tensor.raw_data = rounded.astype(np.float32).tobytes()
    onnx.save(model, root / "new/model.onnx")


def check_judged(root, count):
    [model] = models_of(root / "ovaction-report")
    assert model["quality"]["samples"] == count and model["quality"]["direction"], model


def time_it(root, source, count):
    shutil.copytree(source, root / "old")
    write_new_version(root)
    write_photos(root, count)
    script = measure([sys.executable, __file__, "plain", root])
    for path, answer in zip(sorted(root.glob("photos/0/*.jpg")), script.output.split(), strict=True):
        os.renames(path, root / "photos" / answer / path.name)
    first = measure([*OVACTION, *COMPARE], cwd=root)
    check_judged(root, count)
    print(f"{count:,} photos on two versions: a plain script {script.seconds:.1f} s, ovaction {first.seconds:.1f} s")
    write_new_version(root, scale=1.0001)
    ratios = np.array([first.seconds, measure([*OVACTION, *COMPARE], cwd=root).seconds]) / script.seconds
    check_judged(root, count)
    print(f"That is {ratios[0]:.2f} of its time with the models' own tests, and {ratios[1]:.2f} on the next push.")
    return any(ratios > (0.8, 0.5))


def peaks_of_a_run(root, arguments=COMPARE):
    """In MiB: of the largest process, and of all together."""
    import psutil

    environment = os.environ | {"XDG_CACHE_HOME": str(root / "cache")}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    run, largest, together = psutil.Popen([*OVACTION, *arguments], cwd=root, env=environment, **quiet), 0, 0
    while run.poll() is None:
        with contextlib.suppress(psutil.Error):
            sizes = [each.memory_info().rss for each in (run, *run.children(recursive=True))]
            largest, together = max(largest, *sizes), max(together, sum(sizes))
        time.sleep(0.05)
    return np.array([largest, together]) / 2**20


def memory(folder, fewer):
    import onnx

    model = onnx.parser.parse_model(SMALL)
    weights = np.random.default_rng(0).normal(size=(192, 1000)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    peaks = []
    for count in (fewer, 10 * fewer):
        root = folder / str(count)
        (root / "old").mkdir(parents=True)
        onnx.save(model, root / "old/model.onnx")
        (root / "old/preprocessor_config.json").write_text(json.dumps({"image_mean": 0.5, "image_std": 0.5}))
        write_new_version(root)
        write_photos(root, count)
        peaks.append(peaks_of_a_run(root))
        check_judged(root, count)
        print(f"{count:,} photos: {peaks[-1][0]:.0f} MiB in the largest process, {peaks[-1][1]:.0f} MiB in all")
    growth = max(peaks[1] / peaks[0])
    print(f"Memory grows {growth:.2f} times at most.")
    return growth > MOST_GROWTH


def main(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        match arguments:
            case ["plain", root]:
                return plain(Path(root))
            case ["time", source, *count]:
                return int(time_it(Path(folder), source, int(*count or [1000])))
            case ["memory", *count]:
                return int(memory(Path(folder), int(*count or [1000])))
    return __doc__


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
