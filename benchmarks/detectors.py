"""Two versions of a detector on labelled photos. Exits with 1 if a figure misses its limit.

    detectors.py prepare WORK MODEL PHOTOS [COUNT]   needs ultralytics; MODEL is one of its ONNX exports
    detectors.py time WORK PYTHON                    against Ultralytics' val on both, which PYTHON has installed
    detectors.py paired [COUNT]                      the paired test alone, on as many boxes as COCO's val2017 gives
    detectors.py memory WORK [COUNT]                 on COUNT images and on ten times as many, with a small model

The images are collages of the photos in the folder PHOTOS, as JPEGs of 640x480. They are model-labelled, by the old
version at a larger size. The new version has its weights rounded to float16.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import photos
from measure import OVACTION, measure, models_of
from PIL import Image, ImageOps

COMPARE = ["run", "new", "--against", "old", "--samples", "data/data.yaml"]
MOST_SHARE, MOST_SECONDS, MOST_GROWTH = 0.5, 5, 1.3
SMALL = """
<ir_version: 9, opset_import: ["": 19]>
small (float[1, 3, 64, 64] images) => (float[1, 84, 64] output0) <int64[3] rows = {1, 80, 64}> {
    cells = Conv<strides=[8, 8]>(images, weights, bias)
    flat = Reshape(cells, rows)
    scores = Sigmoid(flat)
    output0 = Concat<axis=1>(boxes, scores)
}
"""


def ultralytics(work):
    """Keeps it from the network, where it would fetch a font and send statistics."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=str(work))
    (work / "Ultralytics").mkdir(exist_ok=True)
    (work / "Ultralytics/Arial.ttf").touch()
    from ultralytics import YOLO

    return YOLO


def collage(random, sources):
    image = Image.new("RGB", (640, 480))
    x, y = random.integers(220, 420), random.integers(180, 300)
    for left, top, right, bottom in ((0, 0, x, y), (x, 0, 640, y), (0, y, x, 480), (x, y, 640, 480)):
        source = sources[random.integers(len(sources))]
        source = ImageOps.mirror(source) if random.random() < 0.5 else source
        size, centre = (right - left, bottom - top), (random.random(), random.random() / 3)
        image.paste(ImageOps.fit(source, size, bleed=random.uniform(0, 0.12), centering=centre), (left, top))
    return image


def write_data(folder, names, count, image_and_labels):
    for kind in ("images", "labels"):
        (folder / kind / "val").mkdir(parents=True)
    for number in range(count):
        image, rows = image_and_labels()
        image.save(folder / f"images/val/{number:05}.jpg", quality=90)
        (folder / f"labels/val/{number:05}.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    (folder / "data.yaml").write_text(f"train: images/val\nval: images/val\nnames: {json.dumps(names)}\n")


def prepare(work, model, folder, count):
    (work / "old").mkdir(parents=True)
    shutil.copy(model, work / "old/model.onnx")
    photos.write_new_version(work)
    detector, random = ultralytics(work)(work / "old/model.onnx"), np.random.default_rng(0)
    sources = [ImageOps.contain(Image.open(path).convert("RGB"), (640, 640)) for path in sorted(folder.iterdir())]

    def labelled():
        image = collage(random, sources)
        boxes = detector.predict(image, imgsz=416)[0].boxes
        return image, [(int(kind), *box) for kind, box in zip(boxes.cls.tolist(), boxes.xywhn.tolist(), strict=True)]

    write_data(work / "data", list(detector.names.values()), count, labelled)


def validate(work, *sides):
    """Prints each one's mAP. For a model that takes any size, val would use 640 and not the export's own."""
    import onnx

    metadata = {entry.key: entry.value for entry in onnx.load(work / "old/model.onnx").metadata_props}
    size = max(json.loads(metadata["imgsz"]))
    for side in sides:
        detector = ultralytics(work)(work / side / "model.onnx")
        options = {"rect": False, "plots": False, "project": work / "runs", "batch": 1, "imgsz": size}
        print(f"mAP {detector.val(data=work / 'data/data.yaml', **options).box.map}")


def time_it(work, python):
    theirs = measure([python, __file__, "validate", work, "old", "new"])
    ours = measure([*OVACTION, *COMPARE], cwd=work)
    quality = models_of(work / "ovaction-report")[0]["quality"]
    figures = [float(line[4:]) for line in theirs.output.splitlines() if line.startswith("mAP ")]
    print(f"{quality['samples']:,} images on two versions: val {theirs.seconds:.1f} s, ovaction {ours.seconds:.1f} s")
    print(f"That is {ours.seconds / theirs.seconds:.2f} of its time, with the models' own tests and the time gate.")
    print(f"mAP: {figures[0]:.4f} and {figures[1]:.4f} by val, {quality['old']:.4f} and {quality['new']:.4f} by ours")
    return ours.seconds > MOST_SHARE * theirs.seconds


def paired(count):
    from ovaction.worker.tasks.detect_matching import matched
    from ovaction.worker.tasks.detect_scoring import BoxScoring, box_tally
    from ovaction.worker.tasks.paired import paired_quality

    random, sides = np.random.default_rng(0), ([], [])
    shares = 1 / np.arange(1, 81) / (1 / np.arange(1, 81)).sum()
    for _ in range(count):
        true, none = random.choice(80, 7, p=shares), np.zeros(7, bool)
        for side in sides:
            kinds, scores = random.choice(80, 150, p=shares), np.sort(random.random(150) ** 12)[::-1]
            finders, ious = np.minimum(random.geometric(0.07, 7) - 1, 149), np.zeros((150, 7))
            kinds[finders], ious[finders, np.arange(7)] = true, random.uniform(0.45, 1, 7)
            side.append(box_tally(matched(scores, kinds, true, ious, none, none), list(map(str, true)), 0.25))
    started = time.perf_counter()
    quality = paired_quality(BoxScoring(), *sides, 0.01)
    seconds = time.perf_counter() - started
    print(f"The paired test of {count:,} images, with 150 boxes each, takes {seconds:.1f} s (mAP {quality.new:.3f}).")
    return seconds > MOST_SECONDS


def write_small(root, count):
    import onnx

    random, model = np.random.default_rng(0), onnx.parser.parse_model(SMALL)
    top, left = np.divmod(np.arange(64), 8)
    boxes = np.stack([8 * left + 4, 8 * top + 4, np.full(64, 8), np.full(64, 8)])[None]
    for name, value in {"weights": random.normal(0, 0.2, (80, 3, 8, 8)), "bias": [-6] * 80, "boxes": boxes}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(value), name))
    names = [f"class {index}" for index in range(80)]
    onnx.helper.set_model_props(model, {"task": "detect", "stride": "32", "imgsz": "[64, 64]", "names": str(names)})
    (root / "old").mkdir(parents=True)
    onnx.save(model, root / "old/model.onnx")
    photos.write_new_version(root)

    def labelled():
        rows = [(random.integers(80), *boxes[0, :, cell] / 64) for cell in random.choice(64, 7, replace=False)]
        return Image.fromarray(random.integers(0, 256, (64, 64, 3), np.uint8)), rows

    write_data(root / "data", names, count, labelled)


def memory(work, fewer):
    """Each answer has the most boxes that one can have, 300."""
    peaks = []
    for count in (fewer, 10 * fewer):
        root = work / f"small-{count}"
        if not root.exists():
            write_small(root, count)
        shutil.rmtree(root / "cache", ignore_errors=True)
        peaks.append(photos.peaks_of_a_run(root, COMPARE))
        photos.check_judged(root, count)
        print(f"{count:,} images: {peaks[-1][0]:.0f} MiB in the largest process, {peaks[-1][1]:.0f} MiB in all")
    growth = max(peaks[1] / peaks[0])
    print(f"Memory grows {growth:.2f} times at most.")
    return growth > MOST_GROWTH


def main(*arguments):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        match arguments:
            case ["prepare", work, model, folder, *count]:
                return prepare(Path(work).resolve(), model, Path(folder), int(*count or [500]))
            case ["validate", work, *sides]:
                return validate(Path(work).resolve(), *sides)
            case ["time", work, python]:
                return int(time_it(Path(work).resolve(), python))
            case ["paired", *count]:
                return int(paired(int(*count or [5000])))
            case ["memory", work, *count]:
                return int(memory(Path(work).resolve(), int(*count or [500])))
    return __doc__


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
