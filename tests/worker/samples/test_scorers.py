"""The scorers in examples/ give the figures that their tasks define."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from labelled import parsed, sampled, table, version

SCORERS = Path(__file__).parents[3] / "examples" / "scorers"


def test_the_detectors_scorer_undoes_the_letterbox_and_counts_each_object_once(tmp_path):
    # Centre, size and two classes' scores. An image of 320x160 is doubled, and has a margin of 160 above.
    boxes = [[120, 240, 200, 80, 0.9, 0], [122, 240, 200, 80, 0.8, 0], [500, 400, 40, 40, 0, 0.7], [9, 9, 9, 9, 0.1, 0]]
    detector = parsed(
        "(float[1,3,640,640] images) => (float[1,6,4] output0)",
        "least = ReduceMin<keepdims=0>(images) output0 = Add(boxes, least)",
        {"imgsz": "[640, 640]", "stride": "32", "names": "{0: 'cat', 1: 'dog'}", "task": "detect"},
        boxes=np.transpose(boxes)[None],
    )
    cat, dog = [10, 20, 100, 40], [240, 110, 20, 20]
    truths = [([cat, dog], [0, 1]), ([cat], [0]), ([cat, dog], [1, 0]), ([], [])]
    rows = [{"file_name": "listed/a.png", "objects": {"bbox": bbox, "categories": kinds}} for bbox, kinds in truths]
    files = {
        "val/metadata.jsonl": "\n".join(map(json.dumps, rows)),
        "val/listed/a.png": np.zeros((160, 320, 3)),
        "score.py": (SCORERS / "detector.py").read_text(),
    }
    quality = sampled(None, version(tmp_path, detector, files, labels="objects")).quality
    assert quality.new == pytest.approx((1 + 2 / 3 + 0 + 0) / 4)


def test_the_speech_scorer_decodes_frames_with_each_versions_vocabulary(tmp_path):
    vocabulary = {"<pad>": 0, "|": 1, "A": 2, "B": 3}
    recogniser = parsed(
        "(float[1,n] x) => (float[1,frames,4] logits)",
        "shape = Constant<value_ints=[1, -1, 4]>() logits = Reshape(x, shape)",
    )

    def side(name, vocabulary):
        said = ["Abb, a.", "abb b", "abb a ab b"]
        files = {
            "val/metadata.csv": table("file_name,transcription", [("listed/a.wav", f'"{text}"') for text in said]),
            "vocab.json": vocabulary,
            "preprocessor_config.json": {"sampling_rate": 8000},
            "score.py": (SCORERS / "speech.py").read_text(),
        }
        (tmp_path / name / "val/listed").mkdir(parents=True)
        soundfile.write(tmp_path / name / "val/listed/a.wav", np.eye(4)[[2, 2, 3, 0, 3, 1, 2]].ravel() / 2, 8000)
        return version(tmp_path / name, recogniser, files, labels="transcription")

    quality = sampled(side("old", vocabulary), side("new", vocabulary | {"A": 3, "B": 2})).quality
    assert (quality.old, quality.new) == pytest.approx(((1 + 1 / 2 + 2 / 4) / 3, (0 + 1 / 2 + 1 / 4) / 3))
    assert quality.side_files == ("preprocessor_config.json", "vocab.json")
