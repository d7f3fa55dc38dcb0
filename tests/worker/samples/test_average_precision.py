"""mAP is that of pycocotools, and its paired test keeps its promises."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ovaction.gate.verdict import direction_of
from ovaction.worker.tasks.detect_matching import matched
from ovaction.worker.tasks.detect_precision import mean_average_precision
from ovaction.worker.tasks.detect_scoring import BoxScoring, box_tally
from ovaction.worker.tasks.layouts.boxes import overlaps, unsuppressed
from ovaction.worker.tasks.paired import paired_quality


def boxes(random, count):
    starts = random.integers(0, 30, (count, 2))
    return np.hstack([starts, starts + random.integers(8, 30, (count, 2))]).astype(float)


def image(random):
    """Whole pixels and coarse scores make ties, and some images have more than COCO's 100 boxes of a class."""
    true = boxes(random, random.integers(0, 8))
    kinds, crowds = random.integers(0, 3, len(true)), random.random(len(true)) < 0.15
    echoes, strays = random.choice(len(true), 2 * len(true)), random.choice([0, 4, 450], p=[0.2, 0.7, 0.1])
    found = np.vstack([true[echoes] + random.integers(-2, 3, (len(echoes), 4)), boxes(random, strays)])
    scores = (random.random(len(found)) + 0.2 * (np.arange(len(found)) < len(echoes))).round(2)
    order = np.argsort(-scores, kind="stable")
    return true, kinds, crowds, found[order], np.r_[kinds[echoes], random.integers(0, 4, strays)][order], scores[order]


def by_pycocotools(images):
    def entry(number, box, kind, **more):
        return {"image_id": number, "category_id": int(kind), "bbox": [*box[:2], *box[2:] - box[:2]], "area": 1, **more}

    truth, answers = [], []
    for number, (true, kinds, crowds, found, classes, scores) in enumerate(images):
        truth += [entry(number, *each, iscrowd=crowd) for *each, crowd in zip(true, kinds, crowds, strict=True)]
        answers += [entry(number, *each, score=score) for *each, score in zip(found, classes, scores, strict=True)]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": number} for number in range(len(images))],
        "categories": [{"id": kind} for kind in range(4)],
        "annotations": [each | {"id": number} for number, each in enumerate(truth, 1)],
    }
    coco.createIndex()
    evaluation = COCOeval(coco, coco.loadRes(answers), "bbox")
    evaluation.params.areaRng, evaluation.params.maxDets = [[0, 1e9]], [100]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"]
    return precision[precision >= 0].mean()


def figure_of(images):
    matches = [
        matched(scores, classes, kinds, overlaps(found, true, crowds), crowds, crowds)
        for true, kinds, crowds, found, classes, scores in images
    ]
    return mean_average_precision([lambda each=each: each for each in matches])


@pytest.mark.parametrize(("seed", "count"), list(enumerate([15, 15, 15, 15, 15, 140])))
def test_map_is_that_of_pycocotools(seed, count):
    random = np.random.default_rng(seed)
    images = [image(random) for _ in range(count)]
    assert figure_of(images)(np.ones((1, count)))[0] == pytest.approx(by_pycocotools(images), abs=1e-12)


def test_weights_move_map_as_repeating_the_images_does():
    random = np.random.default_rng(0)
    images, weights = [image(random) for _ in range(60)], random.poisson(1, (20, 60))
    exact = [figure_of([images[n] for n in np.repeat(range(60), row)])(np.ones((1, row.sum())))[0] for row in weights]
    replicates = figure_of(images)(weights.astype(float))
    assert np.corrcoef(exact, replicates)[0, 1] > 0.85 and 0.85 < replicates.std() / np.std(exact) < 1.2


@pytest.mark.parametrize("count", [0, 40, 700])
def test_suppression_is_the_plain_greedy_one(count):
    random, kept = np.random.default_rng(count), []
    corners, classes = boxes(random, count), random.integers(0, 3, count)
    for index in range(count):
        if not ((overlaps(corners[[index]], corners[kept])[0] > 0.5) & (classes[kept] == classes[index])).any():
            kept.append(index)
    assert unsuppressed(corners, classes, 0.5).tolist() == kept[:300]


def simulated(random, images, missed):
    """Two detectors that find the same boxes hard. The second also overlooks the share `missed` of them."""
    sides, none = ([], []), np.zeros(4, bool)
    for _ in range(images):
        kinds, ease = random.integers(0, 2, 4), random.normal(size=4) + random.normal()
        fits, strays = random.uniform(0.55, 1, 4), random.normal(-2, 1, 4)
        for side, share in zip(sides, (0, missed), strict=True):
            scores = 1 / (1 + np.exp(-np.r_[ease + 1, strays] - 0.3 * random.normal(size=8)))
            ious = np.vstack(
                [np.diag((fits + 0.01 * random.normal(size=4)) * (random.random(4) >= share)), np.zeros((4, 4))]
            )
            order = np.argsort(-scores)
            matches = matched(scores[order], np.r_[kinds, kinds][order], kinds, ious[order], none, none)
            side.append(box_tally(matches, list(map(str, kinds)), 0.25))
    return paired_quality(BoxScoring(), *sides, 0.03)


def test_equal_detectors_are_seldom_worse_and_twice_the_allowed_loss_seldom_passes():
    random = np.random.default_rng(0)
    equal, lossy = ([simulated(random, 100, missed) for _ in range(60)] for missed in (0, 0.077))
    assert np.mean([each.old - each.new for each in lossy]) == pytest.approx(0.06, abs=0.008)
    assert sum(direction_of(each) == "worse" for each in equal) <= 4
    assert sum(direction_of(each) in ("better", "no-worse") for each in equal) >= 45
    assert sum(direction_of(each) in ("better", "no-worse") for each in lossy) <= 3
