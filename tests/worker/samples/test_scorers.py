"""A scorer gives the figure that it defines."""

from pathlib import Path

import numpy as np
import pytest
from labelled import parsed, sampled, version

SCORER = Path(__file__).parents[3] / "examples/scorers/enlarger.py"


def test_the_enlargers_scorer_gives_psnr_and_finds_a_damaged_model_worse(tmp_path):
    def side(name, shift):
        body = 'large = Resize<mode="nearest">(x, , scales) y = Add(large, shift)'
        model = parsed("(float[1,3,h,w] x) => (float[1,3,H,W] y)", body, scales=[1, 1, 2, 2], shift=shift)
        pictures = {f"val/{grey}.png": np.full((9, 6, 3), grey) for grey in range(12)}
        return version(tmp_path / name, model, pictures | {"score.py": SCORER.read_text()})

    quality = sampled(side("old", 0.01), side("new", 0.1)).quality
    assert (quality.old, quality.new, quality.direction) == (pytest.approx(40, 0.01), pytest.approx(20, 0.01), "worse")


def test_a_scorer_that_changes_a_sample_in_place_changes_it_for_no_other_step(tmp_path):
    scorer = """
def prepare(sample):
    row = sample["x"]
    row += 1
    return row[None]

def score(outputs, sample):
    return outputs[0].sum() - sample["x"].sum()
"""
    files = {"val/rows.npz": {"x": np.arange(60, dtype=np.float32).reshape(20, 3)}, "score.py": scorer}
    model = parsed("(float[1,3] x) => (float[1,3] y)", "y = Identity(x)")
    quality = sampled(*(version(tmp_path / side, model, files) for side in ("old", "new"))).quality
    assert (quality.samples, quality.old, quality.new) == (20, 3, 3)
