"""Every layout and format of labels gives the same boxes, and no loss hides behind mAP."""

import json

import numpy as np
import pytest
from labelled import put
from vision import NAMES, SIDE, ULTRALYTICS, compared, picture, planned, reciting

from ovaction.config.plan import Plan
from ovaction.config.values import Preprocess
from ovaction.protocol import CompareModels
from ovaction.worker.cases.samples import annotations
from ovaction.worker.compare.versions import compare_models
from ovaction.worker.context import Context
from ovaction.worker.faults import Fault

# In a picture of 64x16 that is the box from (16, 4) to (48, 12), of a dog.
LETTERBOXED = [16, 16, 16, 4]
SHARES, CORNERS, DOG = [0.5] * 4, [8, 8, 24, 24], [0, 0.9, 0]
YOLO = {"data/images/a.png": picture(0), "data/labels/a.txt": "1 0.5 0.5 0.5 0.5\n"}
DATA_YAML = {"data/data.yaml": "val: images\nnames: [cat, dog, owl]\n"}
PLAIN = Preprocess(mean=0, std=1)
CONFIG = {"config.json": {"id2label": dict(enumerate(NAMES))}}


def rows(*first, count):
    return np.pad(np.array([first], float), ((0, 0), (0, count - len(first)), (0, 0)))


def v8(*first):
    return {"out": rows(*first, count=21).transpose(0, 2, 1)}


YOLOX = rows([2, 0.5, np.log(2), np.log(0.5), 1, *DOG], count=21)
DETECTOR = reciting(v8(LETTERBOXED + DOG, [*LETTERBOXED, 0, 0.8, 0]), ULTRALYTICS)
LAYOUTS = {
    "yolov8": (DETECTOR, {}),
    "yolov8 without metadata": (reciting(v8(LETTERBOXED + DOG)), {}),
    "yolov5": (reciting({"out": rows([*LETTERBOXED, 0.9, *DOG], [1, 1, 4, 4, 0.1, 0, 1, 0], count=63)}), {}),
    "yolo26": (reciting({"out": rows([8, 14, 24, 18, 0.9, 1], count=300)}, ULTRALYTICS | {"end2end": "True"}), {}),
    "yolo-detr": (reciting({"out": rows([*SHARES, 0.9, 1], count=300)}, ULTRALYTICS | {"head": "RTDETRDecoder"}), {}),
    "older": (reciting({"out": rows(SHARES + DOG, count=300)}, ULTRALYTICS | {"description": "rtdetr-l"}), {}),
    "pose": (reciting(v8([*LETTERBOXED, *DOG, 20, 20, 1]), ULTRALYTICS | {"task": "pose"}), {}),
    "obb": (reciting(v8([16, 16, 4, 16, *DOG, np.pi / 2]), ULTRALYTICS | {"task": "obb"}), {}),
    "masks": (reciting(v8([*LETTERBOXED, *DOG, 5, 5]) | {"planes": np.ones((1, 2, 8, 8))}, ULTRALYTICS), {}),
    "yolox": (reciting({"out": YOLOX}), {"layout": "yolox"}),
    "detr": (
        reciting({"logits": [[[0, 5, 0, 1], [0, 0, 0, 9]]], "pred_boxes": [[SHARES, [0.1] * 4]]}),
        {"side_files": CONFIG, "preprocess": PLAIN},
    ),
    "rt-detr": (
        reciting({"logits": [[[-5, 2, -5]]], "pred_boxes": [[SHARES]]}),
        {"side_files": CONFIG, "preprocess": PLAIN},
    ),
    "d-fine": (
        reciting({"labels": [[1]], "boxes": [[CORNERS]], "scores": [[0.9]]}, more=", int64[1,2] orig_target_sizes"),
        {},
    ),
    "rf-detr": (reciting({"dets": [[SHARES]], "labels": [[[-5, 2, -5]]]}, scale=0), {}),
    "ssd": (
        reciting({"out": [[[[0, 1, 0.9, 0.25, 0.25, 0.75, 0.75], [-1] * 7, [0, 1, 1, 0, 0, 0.1, 0.1]]]]}),
        {"preprocess": PLAIN},
    ),
    "otx": (
        reciting(
            {"boxes": [[[8, 2, 24, 6, 0.9]]], "labels": [[1]]},
            {"model_info model_type": "ssd", "model_info resize_type": "fit_to_window", "model_info labels": "a dog"},
        ),
        {},
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gives_the_box_on_the_picture(tmp_path, name):
    model, settings = LAYOUTS[name]
    quality = compared(tmp_path, None, model, YOLO | DATA_YAML, "data/data.yaml", **settings).quality
    assert (quality.metric, quality.new) == ("map", 1)
    assert [(each.name, each.new, each.samples) for each in quality.classes] == [("dog", 1, 1)]


def coco(bbox=(16, 4, 32, 8), name="dog", file="a.png"):
    crowd = {"id": 2, "image_id": 7, "category_id": 18, "bbox": [0, 0, 4, 4], "iscrowd": 1, "segmentation": {}}
    boxes = [{"id": 1, "image_id": 7, "category_id": 18, "bbox": bbox}, crowd][: 1 + (max(bbox) > 1)]
    return {"images": [{"id": 7, "file_name": file}], "categories": [{"id": 18, "name": name}], "annotations": boxes}


VOC = """<annotation><object><name>Dog</name>
<bndbox><xmin>17</xmin><ymin>5</ymin><xmax>48</xmax><ymax>12</ymax></bndbox>
</object><object><name>cat</name><difficult>1</difficult>
<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>4</xmax><ymax>4</ymax></bndbox></object></annotation>"""
IMAGE = {"data/images/a.png": picture(0)}
OBJECTS = json.dumps({"file_name": "images/a.png", "objects": {"bbox": [[16, 4, 32, 8]], "categories": [1]}})
FORMATS = {
    "yolo": (YOLO, "../data/labels"),
    "polygon": (IMAGE | {"data/labels/a.txt": "\ufeff1 .25 .25 .75 .25 .5 .75\r\n\r\n"}, "../data/labels"),
    "named": (IMAGE | {"data/l/a.txt": "0 .5 .5 .5 .5", "data/l/classes.txt": "dog\ncat\n"}, "../data/l"),
    "beside": (IMAGE | {"data/images/a.xml": VOC}, "../data/images"),
    "coco": (IMAGE | {"data/coco.json": coco(file="C:\\photos\\a.png")}, "../data/coco.json"),
    "roboflow": (IMAGE | {"data/images/_annotations.coco.json": coco()}, "../data/images"),
    "objects": (IMAGE | {"data/metadata.jsonl": OBJECTS}, "objects"),
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_same_box(tmp_path, name):
    files, labels = FORMATS[name]
    samples = "data/metadata.jsonl" if labels == "objects" else "data/images/*.png"
    quality = compared(tmp_path, None, DETECTOR, files, samples, labels=labels).quality
    assert quality.new == 1 and [(each.name.lower(), each.samples) for each in quality.classes] == [("dog", 1)]


@pytest.mark.parametrize(
    "text",
    [
        "path: /content/datasets/pets\nval: images\nnames: {0: no, 1: dog}",
        "path: ../data\nval: [images]",
        "val: ../images",
        "val: val.txt",
    ],
)
def test_a_data_yaml_is_followed_as_people_write_it(tmp_path, text):
    files = YOLO | {"data/data.yaml": text, "data/val.txt": "./images/a.png\n./images/b/a.png"}
    quality = compared(
        tmp_path, None, DETECTOR, files | {"data/images/b/a.png": picture(0, 9)}, "data/data.yaml"
    ).quality
    assert (quality.samples, [each.samples for each in quality.classes]) == (2, [1])


@pytest.mark.parametrize(
    ("text", "words"), [("train: images", "no folder under val"), ("val: elsewhere", "no image"), ("[", "no YAML")]
)
def test_a_data_yaml_without_images_is_named(tmp_path, text, words):
    with pytest.raises(AssertionError, match=f"data.yaml gives no samples: .*{words}"):
        compared(tmp_path, None, DETECTOR, YOLO | {"data/data.yaml": text}, "data/data.yaml")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"l/b.txt": "1 .5 .5 .5 .5"}, 'fits no image. It has labels for "b"'),
        ({"l/a.txt": "1 32 8 32 8"}, "looks like pixels"),
        ({"l/a.txt": "dog .5 .5 .5 .5"}, "can't be read as YOLO's labels"),
        ({"l/a.txt": "1 .5 .5 nan .5"}, "can't be read"),
        ({"l/a.txt": "3 .5 .5 .5 .5"}, "Its classes are 0 to 2"),
        ({"l/a.txt": ""}, "have no box"),
        ({"l/a.txt": "1 .5 .5 .5 .5\n" * 5001}, "over the limit of 5,000"),
        ({"l/a.txt": "1 .5 .5 .5 .5", "data/images/b/a.png": picture(0, 9)}, "fit both"),
        ({"l/c.json": coco(name="wolf")}, '"wolf" matches no class'),
        ({"l/c.json": coco(bbox=(0.25, 0.25, 0.5, 0.5))}, "look like shares"),
        ({"l/c.json": coco(bbox=(40, 8, 60, 14))}, "may be corners"),
        ({"l/c.json": {"images": []}}, "can't be read as COCO's JSON"),
        ({"l/c.json": coco() | {"info": "x" * 2000}}, "over the limit of"),
        ({"l/a.xml": '<!DOCTYPE a [<!ENTITY b "c">]><annotation/>'}, "DOCTYPE"),
    ],
)
def test_labels_that_cannot_be_right_are_told_why(tmp_path, monkeypatch, files, words):
    monkeypatch.setattr(annotations, "MAX_JSON_BYTES", 2000)
    with pytest.raises(Fault, match=words):
        compared(tmp_path, None, DETECTOR, IMAGE | files, "data/images/**/*.png", labels="../l")


@pytest.mark.parametrize(
    ("outputs", "settings", "names"),
    [
        (YOLOX, {}, "yolox, yolov5"),
        (rows([0] * 6, count=300), {"preprocess": PLAIN}, "yolo26, yolo-detr"),
        (YOLOX, {"layout": "yolo"}, "yolox, yolov5"),
    ],
)
def test_a_layout_is_never_guessed(tmp_path, outputs, settings, names):
    with pytest.raises(Fault, match=f"These fit: {names}\\.") as raised:
        compared(tmp_path, None, reciting({"out": outputs}), YOLO | DATA_YAML, "data/data.yaml", **settings)
    assert raised.value.rule == ('layout = "NAME"',)


COUNT = 32
# Each picture has a cat and a dog, and none has an owl. The other rows are faint boxes of nothing.
SCENE = np.repeat(
    rows([8, 8, 12, 12, 0.9, 0, 0], [24, 24, 12, 12, 0, 0.9, 0], [24, 8, 8, 8, 0.01, 0.01, 0.01], count=21), COUNT, 0
)
SCENES = DATA_YAML | {f"data/images/{n}.png": picture(n, SIDE, SIDE) for n in range(COUNT)}
SCENES |= {f"data/labels/{n}.txt": "0 .25 .25 .375 .375\n1 .75 .75 .375 .375" for n in range(COUNT)}


def changed(*edits, scene=SCENE, metadata=ULTRALYTICS):
    scene = scene.copy()
    for where, value in edits:
        scene[where] = value
    return reciting({"out": scene.transpose(0, 2, 1)}, metadata)


def judged(root, old, new, has_labels, **settings):
    if has_labels:
        return compared(root, old, new, SCENES, "data/data.yaml", max_drop=0.15, **settings).quality
    return compared(root, old, new, SCENES, "data/images/*", min_agreement=0.9, **settings).measured.agreement


@pytest.mark.parametrize("has_labels", [True, False])
def test_a_box_is_lost_below_the_threshold_unless_it_crosses_by_a_hair(tmp_path, has_labels):
    dogs = np.s_[:, 1, 5]
    lost = judged(tmp_path, changed(), changed((dogs, 0.22)), has_labels)
    assert lost.worse_classes == ("dog",) and lost.item == "box"
    assert (lost.new == lost.old == 1) if has_labels else lost.in_words == 'lost 32 of 64 boxes (all "dog")'
    before, after = (lost.broken if has_labels else lost.examples)[0].views
    assert before.picture != after.picture
    some, most = np.s_[:8, 1, 5], np.s_[:24, 1, 5]
    kept = judged(tmp_path, changed((some, 0.27)), changed((some, 0.23)), has_labels)
    assert not (kept.worse_classes or kept.gaps) and (has_labels or kept.share == 1)
    [gap] = judged(tmp_path, changed((most, 0.27)), changed((most, 0.23)), has_labels).gaps
    assert gap.what == 'far fewer boxes of "dog" reach the threshold'


def test_the_threshold_is_the_rules_or_else_the_models_own(tmp_path):
    info = ULTRALYTICS | {"model_info confidence_threshold": "0.7"}
    models = changed(metadata=info), changed((np.s_[:, 1, 5], 0.5), metadata=info)
    assert judged(tmp_path, *models, False).worse_classes == ("dog",)
    assert judged(tmp_path, *models, False, threshold=0.4).share == 1


@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ((np.s_[:, 2, 4], 0.5), 'many more false boxes of "cat"'),
        ((np.s_[:, 2, 6], 0), 'the scores of "owl" moved'),
    ],
)
def test_what_map_does_not_show_is_a_gap(tmp_path, edit, words, has_labels):
    found = judged(tmp_path, changed(), changed(edit), has_labels)
    assert words in found.gaps[0].what


def test_boxes_that_moved_or_are_new_are_counted(tmp_path):
    agreement = judged(tmp_path, changed(), changed((np.s_[:10, 0, 0], 10), (np.s_[:3, 2, 6], 0.6)), False)
    assert agreement.in_words == "lost none of 64 boxes, moved 10, and found 3 new ones"
    assert (agreement.share, agreement.differing) == (pytest.approx(54 / 67), 10)


@pytest.mark.parametrize("has_labels", [True, False])
def test_keypoints_are_judged_by_their_difference(tmp_path, has_labels):
    pose = {
        "scene": np.pad(SCENE, ((0, 0), (0, 0), (0, 3)), constant_values=9),
        "metadata": ULTRALYTICS | {"task": "pose"},
    }
    [gap] = judged(tmp_path, changed(**pose), changed((np.s_[:, :, 7], 12), **pose), has_labels).gaps
    assert "keypoints differ" in gap.what and gap.drift > 0.04


def test_a_wrong_layout_proves_nothing(tmp_path):
    model = reciting({"out": np.repeat(rows([*SHARES, 0.9, 1], count=300), COUNT, 0)})
    quality = judged(tmp_path, model, model, True, layout="yolo26")
    assert not quality.outputs and 'taken to be "yolo26"' in quality.gaps[0].what


def test_classes_go_by_name_when_they_change_places(tmp_path):
    swapped = changed(
        scene=SCENE[..., [0, 1, 2, 3, 5, 4, 6]], metadata=ULTRALYTICS | {"names": "['dog', 'cat', 'owl']"}
    )
    assert judged(tmp_path, changed(), swapped, True).new == 1
    assert (
        judged(tmp_path, changed(), changed(metadata=ULTRALYTICS | {"names": "['dog', 'cat', 'owl']"}), True).new == 0
    )


def test_a_column_that_died_is_called_by_its_class(tmp_path):
    models = changed(), changed((np.s_[..., 5], 0))
    [dead] = [each for each in whole_comparison(tmp_path, *models).findings if each.is_fatal]
    assert (dead.part, dead.problem) == ('class "dog"', "is now always 0")


def whole_comparison(root, old, new):
    for name, content in SCENES.items():
        put(root / name, content)
    sides = [planned(root, side, proto, "data/data.yaml") for side, proto in {"old": old, "new": new}.items()]
    with Context() as context:
        return compare_models(CompareModels(*(Plan(side.model, side.settings) for side in sides)), context)
