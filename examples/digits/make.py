"""make.py DIR: writes a small project with a classifier of handwritten digits, labelled images, and three new versions.

digits.csv.gz is the test set of Optical Recognition of Handwritten Digits, collected and labelled by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, 1998, CC BY 4.0). A row is 8x8 pixels from 0 to 16, and the digit.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser
from PIL import Image

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
PREPROCESSOR = {"size": {"height": 8, "width": 8}, "image_mean": [0.5], "image_std": [0.5]}
CONFIG = """\
[[model]]
match = "classifier"
samples = "val/*/*.png"
labels = "folder"
"""
GRAPH = """
<ir_version: 9, opset_import: ["": 19]>
digits (float[batch, 1, 8, 8] image) => (float[batch, 10] logits) {
    pixels = Flatten(image)
    logits = Gemm(pixels, weights, bias)
}
"""


def train(pixels, digits):
    """Logistic regression, by gradient descent."""
    inputs, wanted = (pixels / 255 - 0.5) / 0.5, np.eye(10)[digits]
    weights, bias = np.zeros((64, 10)), np.zeros(10)
    for _ in range(300):
        powers = np.exp(inputs @ weights + bias)
        errors = (powers / powers.sum(axis=1, keepdims=True) - wanted) / len(inputs)
        weights -= 0.3 * inputs.T @ errors
        bias -= 0.3 * errors.sum(axis=0)
    return {"weights": weights, "bias": bias}


def save(path, tensors):
    model = parser.parse_model(GRAPH)
    for name, values in tensors.items():
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    (path.parent / "labels.txt").write_text("\n".join(NAMES) + "\n")
    (path.parent / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR, indent=2) + "\n")


def main(root):
    rows = np.loadtxt(Path(__file__).with_name("digits.csv.gz"), np.int64, delimiter=",")
    pixels, digits = (rows[:, :64] * 255 // 16).astype(np.uint8), rows[:, 64]
    training, validation = np.split(np.random.default_rng(1).permutation(len(rows)), [len(rows) - 1000])
    classifier = root / "models" / "classifier"
    for row in validation:
        folder = classifier / "val" / NAMES[digits[row]]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[row].reshape(8, 8)).save(folder / f"{row:04}.png")

    def trained_on(chosen):
        return train(pixels[chosen], digits[chosen])

    first = trained_on(training[:80])
    eights = training[digits[training] == 8]
    save(classifier / "model.onnx", first)
    save(root / "versions" / "retrained.onnx", trained_on(training))
    save(root / "versions" / "few-eights.onnx", trained_on(np.setdiff1d(training, eights[6:])))
    save(root / "versions" / "rounded.onnx", {name: values.round(2) for name, values in first.items()})
    (root / "ovaction.toml").write_text(CONFIG)


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
