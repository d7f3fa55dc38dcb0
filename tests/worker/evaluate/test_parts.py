"""Damage that one norm hides: small parts of an output, and labels."""

import numpy as np
import pytest
from small_models import noise, only, parsed
from zoos import add, ovaction, write

F = np.float32
BOXES = [640] * 4


def detector(scales, end="y = Identity(b)", shape="n,50,{}", rounding=1):
    steps = f"m = MatMul(x, w) s = Sigmoid(m) b = Mul(s, k) {end}"
    ports = f"(float[n,50,8] x) => (float[{shape.format(len(scales))}] y)"
    return parsed(steps, ports, w=noise(8, len(scales)) * F(rounding), k=F(scales))


def channels_first(scales):
    return detector(scales, "y = Transpose<perm=[0,2,1]>(b)", "n,{},50")


def faint(scales):
    """As YOLO's scores are nearly all close to 0."""
    steps = "m = MatMul(w, x) h = Add(m, b) s = Sigmoid(h) y = Mul(s, k)"
    weights = {"w": noise(84, 8) / 2, "b": F([0] * 4 + [-6] * 80)[:, None], "k": F(scales)[:, None]}
    return parsed(steps, "(float[1,8,500] x) => (float[1,84,500] y)", **weights)


def laid_out(shape, after, score):
    ports = f"(float[{shape}] x) => (float[{shape}] y)"
    return parsed("s = Sigmoid(x) y = Mul(s, k)", ports, k=F([*BOXES, score]).reshape(5, *[1] * after))


def with_classes(first):
    classes = "a = ArgMax<axis=-1>(m) i = Add(a, first) c = Cast<to=1>(i)"
    steps = f"m = MatMul(x, w) b = Mul(m, k) {classes} y = Concat<axis=-1>(b, c)"
    return parsed(steps, "(float[n,50,8] x) => (float[n,50,5] y)", w=noise(8, 4), k=F(300), first=first)


def one_row(scales):
    return parsed("m = MatMul(x, w) y = Mul(m, k)", "(float[1,8] x) => (float[1,3] y)", w=noise(8, 3), k=F(scales))


@pytest.mark.parametrize(
    ("old", "new", "part", "value"),
    [
        (detector([*BOXES, 1]), detector([*BOXES, 0]), "column 4", 1),
        (detector([*BOXES, 1]), detector([*BOXES, 0.95]), "column 4", 0.05),
        (detector([1e6, 1e6, 1]), detector([1e6, 1e6, 0.5]), "column 2", 0.5),
        (detector([*BOXES, 0.002]), detector([*BOXES, 0]), "column 4", 1),
        (detector(BOXES + [1] * 81), detector([*BOXES, 0] + [1] * 80), "column 4", 1),
        (channels_first(BOXES + [1] * 80), channels_first(BOXES + [0.5] * 80), "channels 4 to 83", 0.5),
        (faint(BOXES + [1] * 80), faint([*BOXES, 0] + [1] * 79), "channel 4", 1),
        (laid_out("5,100", 1, 1), laid_out("5,100", 1, 0), "channel 4", 1),
        (laid_out("1,3,5,20,20", 2, 1), laid_out("1,3,5,20,20", 2, 0), "channel 4", 1),
        (one_row([1000, 1000, 1]), one_row([1000, 1000, 0.5]), "column 2", 0.5),
        (with_classes(1), with_classes(2), "column 4", None),
        (detector([*BOXES, 0]), detector([*BOXES, 1]), "column 4", None),
        (channels_first([0, *BOXES]), channels_first([0.01, *BOXES]), "channel 0", None),
    ],
)
def test_a_part_with_its_own_scale_is_judged_by_itself(compared, old, new, part, value):
    found = compared(old, new, max_drift=0.01)
    assert only(found.difference).drift < 0.01
    finding = found.findings[0]
    assert finding.output == "y" and finding.part.endswith(part) and finding.problem
    assert value is None or finding.value == pytest.approx(value, rel=1e-3)


def probabilities(end, bias):
    return parsed(f"m = MatMul(x, w) h = Add(m, b) {end}", b=F([bias] * 4 + [4] * 4))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (detector([*BOXES, 1]), detector([*BOXES, 1], rounding=1.002)),
        (detector([*BOXES, 1]), detector([*BOXES, 0.995])),
        (detector([*BOXES, 1e-9]), detector([*BOXES, 0])),
        (detector([*BOXES, 0]), detector([*BOXES, 1e-9])),
        (probabilities("y = Softmax(h)", -12), probabilities("y = Softmax(h)", -13)),
        (probabilities("y = Sigmoid(h)", -14), probabilities("y = Sigmoid(h)", -15)),
    ],
)
def test_rounding_and_near_zero_probabilities_are_no_damage(compared, old, new):
    assert not compared(old, new, max_drift=0.01).findings


def classifier(first=900, rows="n,20", weights=None):
    steps = "m = MatMul(x, w) a = ArgMax<axis=-1, keepdims=0>(m) y = Add(a, first)"
    weights = noise(8, 5) if weights is None else weights
    return parsed(steps, f"(float[{rows},8] x) => (int64[{rows}] y)", w=weights, first=first)


@pytest.mark.parametrize("rows", ["n,20", "1"])
def test_labels_are_judged_by_agreement(compared, rows):
    found = compared(classifier(900, rows), classifier(905, rows), max_drift=0.01)
    assert only(found.difference).drift == 1
    assert [(finding.value, finding.is_share) for finding in found.findings] == [(0, True)]


def test_labels_that_are_cast_to_floats_are_labels_too(differ):
    steps = "a = ArgMax<axis=-1, keepdims=0>(x) c = Cast<to=1>(a) y = Add(c, first)"
    old, new = (parsed(steps, "(float[n,8] x) => (float[n] y)", first=F(first)) for first in (900, 905))
    assert only(differ(old, new, max_drift=0.01)).drift == 1


def near_tie(seed):
    weights = noise(8, 5)
    weights[:, 1] = weights[:, 0] * (1 + noise(8, seed=seed) / 3000)
    return classifier(weights=weights)


def test_labels_that_flip_at_near_ties_pass_only_where_drift_is_allowed(differ):
    assert only(differ(near_tie(0), near_tie(1))).drift > 0.01
    assert only(differ(near_tie(0), near_tie(1), max_drift=0.01)).drift <= 0.01


def test_a_copy_is_held_to_its_source_by_parts_and_labels(tmp_path):
    sources = {"scores": detector([*BOXES, 1]), "labels": classifier(), "sound": detector([*BOXES, 1])}
    copies = {
        "scores": detector([*BOXES, 0]),
        "labels": classifier(905),
        "sound": detector([*BOXES, 1], rounding=1.001),
    }
    sources["tied"], copies["tied"] = near_tie(0), near_tie(1)
    rules = ""
    for name in sources:
        add(tmp_path / "zoo" / f"{name}-source", sources[name])
        add(tmp_path / "zoo" / name, copies[name])
        rules += f'[[model]]\nmatch = "{name}"\nderived-from = "../{name}-source/model.onnx"\n'
    write(tmp_path / "ovaction.toml", rules)
    models = ovaction(tmp_path, "run", "zoo", "--explain-budget", "0").models
    reasons = {name: models[name]["reason"] for name in copies}
    assert reasons == {"scores": "mismatch", "labels": "mismatch", "sound": None, "tied": None}
    assert [finding["part"] for finding in models["scores"]["findings"]] == ["column 4"]
