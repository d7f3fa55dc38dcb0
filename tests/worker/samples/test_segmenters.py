"""Masks as models give them and as people save them, held to scikit-learn."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from sklearn.metrics import jaccard_score
from vision import SIDE, compared, picture, reciting

from ovaction.config.values import Preprocess
from ovaction.worker.faults import Fault

COUNT, CLASSES = 12, 5
RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(size=(COUNT, CLASSES, 8, 8)).astype(np.float32) * 3
ENLARGED = ndimage.zoom(LOGITS, (1, 1, 4, 4), order=1, mode="nearest", grid_mode=True)
MASKS = (ENLARGED + RANDOM.normal(size=ENLARGED.shape)).argmax(axis=1).astype(np.uint8)


def judged(root, old, new, masks=MASKS, size=(SIDE, SIDE), **settings):
    files = {f"images/{n}.png": picture(n, *size) for n in range(COUNT)}
    files |= {f"masks/{n}.png": mask for n, mask in enumerate(masks)}
    settings = {"labels": "../masks", "preprocess": Preprocess(mean=0, std=1)} | settings
    models = (None if each is None else reciting({"out": each}) for each in (old, new))
    return compared(root, *models, files, "images/*", **settings)


def with_palette(mask):
    image, file = Image.fromarray(mask), io.BytesIO()
    image.putpalette(RANDOM.integers(0, 256, 768, np.uint8).tobytes())
    image.save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    "outputs", [LOGITS, LOGITS.transpose(0, 2, 3, 1), ENLARGED.argmax(axis=1), ENLARGED.argmax(axis=1)[:, None]]
)
def test_miou_is_that_of_scikit_learn(tmp_path, outputs):
    masks = np.where(np.random.default_rng(1).random(MASKS.shape) < 0.1, 255, MASKS).astype(np.uint8)
    expected = jaccard_score(masks[masks != 255], ENLARGED.argmax(axis=1)[masks != 255], average="macro")
    quality = judged(tmp_path, None, outputs, list(map(with_palette, masks))).quality
    assert (quality.metric, quality.new) == ("miou", pytest.approx(expected, abs=1e-9))


@pytest.mark.parametrize(("gives", "threshold", "white"), [("logits", None, 1), ("shares", 0.8, 255)])
def test_one_score_for_each_pixel_meets_the_threshold(tmp_path, gives, threshold, white):
    shares = 1 / (1 + np.exp(-ENLARGED[:, :1]))
    outputs, masks = shares if gives == "shares" else ENLARGED[:, :1], white * (shares[:, 0] > (threshold or 0.5))
    assert judged(tmp_path, None, outputs, masks, threshold=threshold).quality.new == 1


def test_a_letterbox_is_undone(tmp_path):
    boxed = Preprocess(mean=0, std=1, fit="letterbox")
    masks = ENLARGED.argmax(axis=1)[:, 8:24]
    assert judged(tmp_path, None, LOGITS, masks, (16, SIDE), preprocess=boxed).quality.new == 1


def test_labels_of_whole_tiles_judge_only_their_centres(tmp_path):
    classes = LOGITS.argmax(axis=1)
    logits = np.eye(CLASSES)[classes].transpose(0, 3, 1, 2) + np.array([0.2, 0, 0, 0, 0])[:, None, None]
    assert judged(tmp_path, None, logits, classes.repeat(4, 1).repeat(4, 2)).quality.new == 1


def test_a_lost_class_is_named_and_drawn_with_labels_or_without(tmp_path):
    muted = LOGITS - np.array([0, 0, 0, 30, 0])[:, None, None]
    quality = judged(tmp_path, LOGITS, muted).quality
    agreement = judged(tmp_path, LOGITS, muted, labels=None, task="segment").measured.agreement
    assert quality.worse_classes[0] == agreement.worse_classes[0] == "3" and 0.5 < agreement.share < 0.85
    assert all(
        before.picture != after.picture for before, after in (quality.broken[0].views, agreement.examples[0].views)
    )


def test_a_softmax_that_is_added_is_not_covered(tmp_path):
    assert judged(tmp_path, ENLARGED, ENLARGED * 1.01, max_drop=0.3).quality.outputs
    assert not judged(
        tmp_path, ENLARGED, np.exp(ENLARGED) / np.exp(ENLARGED).sum(1)[:, None], max_drop=0.3
    ).quality.outputs


@pytest.mark.parametrize(
    ("masks", "words"),
    [
        (MASKS + 1, "has the class 5, but the model's are 0 to 4"),
        (MASKS[:, :16], "but its mask has 32x16"),
        (np.stack([MASKS, 0 * MASKS, MASKS], axis=-1), "it has colours"),
    ],
)
def test_masks_that_cannot_be_right_are_told_why(tmp_path, masks, words):
    with pytest.raises(Fault, match=words):
        judged(tmp_path, None, LOGITS, masks)
