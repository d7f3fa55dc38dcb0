"""The scorers in examples/ give the figures that their tasks define."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from labelled import parsed, sampled, table, version

SCORERS = Path(__file__).parents[3] / "examples" / "scorers"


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
