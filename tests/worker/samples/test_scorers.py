"""The scorer in examples/ gives the figure that its task defines."""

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
