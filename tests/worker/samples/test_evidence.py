"""A passing figure excuses only what it measured, and labels turn no harmless change red."""

import csv
import json

import numpy as np
import onnx
import pytest
from labelled import parsed, put, table, version
from zoos import ovaction, write

from ovaction.config.plan import Plan
from ovaction.config.values import InputRule
from ovaction.gate.verdict import Limits, verdict
from ovaction.protocol import CompareModels
from ovaction.worker.compare.versions import compare_models
from ovaction.worker.context import Context

RANDOM = np.random.default_rng(0)
CENTRES = np.linalg.qr(RANDOM.normal(size=(8, 8)))[0][:, :6]
W = CENTRES * 6
Y = np.repeat(np.arange(6), 60)
X = CENTRES.T[Y] * RANDOM.uniform(0.6, 1.2, (360, 1)) + 0.08 * RANDOM.normal(size=(360, 8))
HEADER = ",".join(f"f{column}" for column in range(8))


def rows(x=X, **columns):
    cells = [[*row.round(5), *more] for row, *more in zip(x, *columns.values(), strict=True)]
    return {"val/rows.csv": table(",".join([HEADER, *columns]), cells)}


def classifier(w=W, end="probabilities = Softmax(z)", b=0, **more):
    ports = f"(float[n,8] x) => (float[n,{w.shape[1]}] probabilities)"
    return parsed(ports, f"z = Gemm(x, w, b) {end}", w=w, b=np.zeros(w.shape[1]) + b, **more)


@pytest.fixture
def ruling(tmp_path):
    def judge(old, new, files, new_files=None, **settings):
        sides = {"old": (old, files), "new": (new, new_files or files)}
        versions = [
            version(tmp_path / side, *content, **{"labels": "label"} | settings) for side, content in sides.items()
        ]
        with Context() as context:
            measured = compare_models(CompareModels(*(Plan(one.model, one.settings) for one in versions)), context)
        assert not measured.difference.problem
        return verdict(measured, Limits(settings.get("max_drift")))

    return judge


def kinds(ruling):
    return {objection.kind for objection in ruling.objections}


SOFT = "p = Softmax(z)"
SPOILT_SCORES = {
    "collapsed": classifier(W / 4),
    "capped": classifier(end=f"{SOFT} probabilities = Min(p, cap)", cap=0.8),
    "hardened": classifier(end="probabilities = Hardmax(z)"),
    "inverted": classifier(
        end="t = Hardmax(z) m = Mul(t, z) d = Sub(cap, m) s = Mul(t, d) probabilities = Softmax(s)", cap=11
    ),
}


@pytest.mark.parametrize("labels", ["label", None])
@pytest.mark.parametrize("name", SPOILT_SCORES)
def test_scores_that_are_spoilt_are_a_change_though_the_top_class_stays(ruling, name, labels):
    files = rows(label=Y) if labels else rows()
    found = ruling(classifier(), SPOILT_SCORES[name], files, labels=labels, min_agreement=None if labels else 0.97)
    answers = found.quality or found.agreement
    assert (answers.passes, len(answers.gaps), "drift" in kinds(found)) == (True, 1, True)


def test_a_retrained_model_passes_with_classes_that_have_no_sample_unless_those_stand_out(ruling):
    files, retrained = rows(X[Y < 5], label=Y[Y < 5]), W + 0.1 * np.random.default_rng(1).normal(size=W.shape)
    assert kinds(ruling(classifier(), classifier(retrained), files)) == set()
    found = ruling(classifier(), classifier(retrained * [1, 1, 1, 1, 1, -1]), files)
    assert (kinds(found), '"5"' in found.quality.gaps[0].what) == ({"drift"}, True)


def test_a_class_that_died_stops_a_change_whatever_max_drift_says(ruling):
    found = ruling(classifier(), classifier(b=[0, 0, 0, 0, 0, -90]), rows(X[Y < 5], label=Y[Y < 5]), max_drift=5)
    assert kinds(found) == {"died"}


def test_a_group_is_guarded_as_a_class_is(ruling):
    """The one row in 90 of the north has a feature of its own, which the new version weighs wrongly."""
    x, y = np.tile(X, (3, 1)) + RANDOM.normal(size=(1080, 8)) / 999, np.tile(Y, 3)
    own = np.linalg.svd(CENTRES.T)[2][-1]
    is_north = np.arange(1080) % 180 == 70
    x = x - np.outer(x @ own, own) + np.outer(is_north, own)
    files = rows(x, label=y, Region=np.where(is_north, "north", "south"))
    new = classifier(W + np.outer(own, [30, 0, 0, 0, 0, 0]))
    assert ruling(classifier(), new, files, group_by="region", max_drop=0.02).quality.worse_classes == ("north",)


def test_few_samples_turn_no_change_red_that_is_within_max_drift(ruling):
    files = rows(X[::6], label=Y[::6])
    assert kinds(ruling(classifier(), classifier(W * 1.002), files)) == {"unsure"}
    assert kinds(ruling(classifier(), classifier(W * 1.002), files, max_drift=0.05)) == set()


def test_copies_count_once_and_near_copies_do_not_outvote_the_other_sides_samples(ruling):
    x, y = X[::9], Y[::9]
    margins = np.sort((x @ W)[y == 0][:, 0] - (x @ W)[y == 0][:, 1:].max(axis=1))
    new = classifier(b=[-margins[1:3].mean(), 0, 0, 0, 0, 0])
    padded = rows(np.vstack([x, x, x[-1] + RANDOM.normal(size=(900, 8)) / 999]), label=[*y, *y, *[y[-1]] * 900])
    quality = ruling(classifier(), new, rows(x, label=y), padded).quality
    assert (quality.direction, quality.samples, quality.broke) == ("unsure", 40, 2)


def test_a_new_nan_stops_a_better_model(ruling):
    root = "f = MatMul(x, e) s = Sqrt(f) t = Mul(s, zero) u = Add(z, t) probabilities = Softmax(u)"
    x = X.copy()
    x[:, 7] = np.where(np.arange(360) == 99, -0.01, np.abs(x[:, 7]))
    new = classifier(end=root, e=np.eye(8)[:, 7:], zero=0)
    found = ruling(classifier(b=[5, 0, 0, 0, 0, 0]), new, rows(x, label=Y))
    assert (found.quality.direction, "nan" in kinds(found)) == ("better", True)


def test_one_score_with_no_threshold_is_judged_by_its_ranking(ruling):
    def detector(w):
        return parsed("(float[n,8] x) => (float[n,1] pred_score)", "pred_score = MatMul(x, w)", w=w[:, None])

    files = rows(label=np.array(["good", "scratch", "good", "dent", "good", "good"])[Y])
    found = ruling(detector(W[:, 1] + W[:, 3]), detector(W[:, 1]), files).quality
    assert (found.metric, found.old, found.direction) == ("auroc", 1, "worse")


def test_an_anomaly_detector_is_judged_at_the_threshold_in_its_metadata(ruling):
    def detector(threshold):
        w = (W[:, 1] + W[:, 3])[:, None]
        model = parsed("(float[n,8] x) => (float[n,1] pred_score)", "pred_score = MatMul(x, w)", w=w)
        onnx.helper.set_model_props(model, {"model_info image_threshold": threshold})
        return model

    found = ruling(detector("2.5"), detector("9"), rows(label=np.isin(Y, (1, 3)).astype(int))).quality
    assert (found.metric, found.old, found.direction) == ("accuracy", pytest.approx(1, abs=0.01), "worse")


def test_columns_in_any_case_empty_cells_and_rules_for_other_inputs(ruling):
    def model(gain):
        steps = "m = IsNaN(Age) a = Where(m, fill, Age) s = Sub(a, least) score = Mul(s, gain)"
        return parsed("(float[n] Age, float least) => (float[n] score)", steps, fill=50, gain=gain)

    files = {"val/a.csv": table("AGE,Label", [*((age, int(age > 40)) for age in range(1, 90)), ("", 1)])}
    quality = ruling(model(1), model(1.001), files, inputs={"least": InputRule(value=40.5)}).quality
    assert (quality.samples, quality.new) == (90, 1)


@pytest.mark.parametrize("seed", range(3))
def test_labels_on_the_disagreements_give_the_direction_that_all_labels_give(ruling, seed):
    noise = np.random.default_rng(seed).normal(size=(2, *W.shape))
    old, new = W + noise[0] * 2, W + noise[1] * [0.5, 2, 3][seed]
    differs = (X @ old).argmax(axis=1) != (X @ new).argmax(axis=1)
    whole, partial = (
        ruling(classifier(old), classifier(new), rows(label=y)).quality for y in (Y, np.where(differs, Y, ""))
    )
    assert (partial.direction, partial.low, partial.unlabelled) == (whole.direction, whole.low, 360 - differs.sum())


def test_the_samples_to_label_are_written_and_can_be_given_back(tmp_path):
    names = ["=cat()", *"bcdef"]
    for side, bias in (("old", 5), ("new", 0)):
        write(tmp_path / side / "model.onnx", classifier(b=[bias, 0, 0, 0, 0, 0]))
        put(tmp_path / side / "labels.txt", "\n".join(names))
    put(tmp_path / "val.csv", rows()["val/rows.csv"])
    command = ("run", "new", "--against", "old", "--samples", "val.csv", "--max-slowdown", "0", "--usage", "none")
    done = ovaction(tmp_path, *command)
    agreement, path = done.models["model.onnx"]["agreement"], tmp_path / "ovaction-report/to-label.csv"
    listed = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    assert (done.code, len(listed), listed[0]["old"]) == (1, agreement["differing"], "'=cat()")
    assert f"Label these {len(listed)} of 360 samples" in (done.out / "summary.md").read_text()

    labels = [(row["file_name"], names[Y[int(row["file_name"].split()[-1]) - 2]]) for row in listed]
    path.write_text(table("file_name,label", labels[1:]))
    done = ovaction(tmp_path, *command, "--labels", path)
    quality = done.models["model.onnx"]["quality"]
    assert (done.code, quality["direction"], quality["broke"]) == (0, "better", 1), json.dumps(quality["gaps"])
    assert len(path.read_text().splitlines()) == 1 + len(listed)


def test_classes_that_change_places_with_their_weights_keep_the_order_of_their_scores(ruling):
    def files(order):
        return rows(label=np.array(list("abcdef"))[Y]) | {"labels.txt": "\n".join("abcdef"[index] for index in order)}

    order = [3, 5, 0, 1, 4, 2]
    found = ruling(classifier(), classifier(W[:, order]), files(range(6)), files(order))
    assert (found.quality.direction, found.quality.gaps, found.objections) == ("no-worse", (), ())
