"""Scores an Ultralytics detector, whose output is [1, 4 + classes, boxes], by the F1 of each image.

    [[model]]
    match = "detector"
    samples = "val/metadata.jsonl"
    labels = "objects"
    scorer = "detector.py"

A row is {"file_name": "1.jpg", "objects": {"bbox": [[left, top, width, height]], "categories": [0]}}, in pixels.
"""

import numpy as np
from PIL import Image, ImageOps

SIDE = 640  # of the model's input
CONFIDENCE = 0.25
SAME_OBJECT = 0.5  # the overlap from which two boxes are one


def score(outputs, sample):
    found = detections(outputs["output0"][0].T, sample["path"])
    right = list(zip(sample["label"]["bbox"], sample["label"]["categories"], strict=True))
    if not found and not right:
        return 1.0
    missed = list(right)
    for box, category in found:
        matches = [each for each in missed if each[1] == category and overlap(each[0], box) >= SAME_OBJECT]
        if matches:
            missed.remove(matches[0])
    return 2 * (len(right) - len(missed)) / (len(found) + len(right))


def detections(rows, path):
    """The most confident box of each object, in the image's own pixels."""
    with Image.open(path) as image:
        size = np.array(ImageOps.exif_transpose(image).size)
    # The model saw the image scaled to fit, in the middle of a grey square.
    scale = SIDE / size.max()
    margin = (SIDE - size * scale) / 2
    confident = rows[rows[:, 4:].max(axis=1) >= CONFIDENCE]
    kept = []
    for row in sorted(confident, key=lambda row: -row[4:].max()):
        centre, extent, category = row[:2], row[2:4], row[4:].argmax()
        box = [*(centre - extent / 2 - margin) / scale, *extent / scale]
        if all(category != kind or overlap(box, other) < SAME_OBJECT for other, kind in kept):
            kept.append((box, category))
    return kept


def overlap(first, second):
    """Intersection over union."""
    first, second = np.array(first), np.array(second)
    start = np.maximum(first[:2], second[:2])
    end = np.minimum(first[:2] + first[2:], second[:2] + second[2:])
    shared = np.clip(end - start, 0, None).prod()
    return shared / (first[2:].prod() + second[2:].prod() - shared)
