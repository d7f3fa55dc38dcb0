"""The figures of text, search and spans equal those of each field's own library, and keep the promised error rates."""

import random

import jiwer
import numpy as np
import pytest
import pytrec_eval
from seqeval.metrics import f1_score
from tallies import judged

from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.tasks import neighbours
from ovaction.worker.tasks.paired import whole_figure
from ovaction.worker.tasks.rank import Reranking
from ovaction.worker.tasks.tag import Tagging, span_tally, spans_of
from ovaction.worker.tasks.transcribe import Transcription, spoken_words

WORDS = [f"{first}{second}" for first in "bcdfghjklm" for second in "aeiou"]


class Given(Transcription):
    def answer(self, sample, outputs):
        raise NotImplementedError


@pytest.mark.parametrize(("of_speech", "library"), [(True, jiwer.wer), (False, jiwer.cer)])
def test_error_rates_equal_jiwers(of_speech, library):
    chance, task = random.Random(0), Given(None, of_speech)
    for _ in range(20):
        labels, texts = (
            [" ".join(chance.choices(WORDS[:5], k=chance.randint(k, 9))) for _ in range(9)] for k in (1, 0)
        )
        assert whole_figure(task, list(map(task.tally_of, labels, texts))) == pytest.approx(library(labels, texts))


def test_speech_is_compared_without_case_and_punctuation_in_any_script():
    assert spoken_words("'Well,' it\u2019s CAFE\u0301-time! नमस्ते 你好。") == [
        "well",
        "it's",
        "café",
        "time",
        "नमस्ते",
        "你",
        "好",
    ]


@pytest.mark.parametrize("clips", [40, 200])
def test_equal_recognisers_are_seldom_worse_and_twice_the_allowed_loss_seldom_passes(clips):
    chance, task = random.Random(clips), Given(None, of_speech=True)
    task.resamples = 400

    def direction(loss_of_words=0.0, loss_of_clips=0.0):
        labels = [chance.choices(WORDS, k=chance.randint(3, 15)) for _ in range(clips)]
        hardness = [[chance.random() * 2 * chance.random() for _ in label] for label in labels]

        def heard(label, hard, loss):
            pairs = zip(label, hard, strict=True)
            return [word if chance.gauss(one, 0.05) < 1.2 and chance.random() >= loss else "x" for word, one in pairs]

        def side(of_words, of_clips):
            losses = (1 if chance.random() < of_clips else of_words for _ in labels)
            texts = map(heard, labels, hardness, losses)
            return [task.tally_of(" ".join(label), " ".join(text)) for label, text in zip(labels, texts, strict=True)]

        return judged(task, side(0, 0), side(loss_of_words, loss_of_clips)).direction

    assert sum(direction() == "worse" for _ in range(40)) <= 4
    assert sum(direction(loss_of_words=0.022) in ("better", "no-worse") for _ in range(20)) <= 1
    assert sum(direction(loss_of_clips=0.022) in ("better", "no-worse") for _ in range(20)) <= 1


def ndcg(scores, gains):
    query = ListedSample("query", b"", None, None)
    return Reranking(None).ndcg_tally(query, [query] * len(scores), np.array(scores, float), np.array(gains, float))


def test_ndcg_equals_trec_evals():
    chance = np.random.default_rng(0)
    for count in chance.integers(1, 40, 100):
        scores, gains = chance.random(count), np.r_[1, chance.integers(0, 4, count - 1)]
        truth, run = ({"q": {str(at): one for at, one in enumerate(side.tolist())}} for side in (gains, scores))
        theirs = pytrec_eval.RelevanceEvaluator(truth, {"ndcg_cut.10"}).evaluate(run)["q"]["ndcg_cut_10"]
        assert ndcg(scores, gains).value == pytest.approx(theirs)


def test_a_tie_never_counts_in_a_models_favour():
    assert ndcg([1, 1, 1], [1, 0, 0]).value == ndcg([1, 1, 1], [0, 0, 1]).value == 0.5
    assert ndcg([1] * 11, [1] + [0] * 10).value == 0
    assert not neighbours.finds(np.array([0.5, 0.5, 0.1]), np.array([True, False, False]))


def test_the_f1_of_spans_equals_seqevals():
    chance, tags = random.Random(0), ["O"] * 4 + [f"{place}-{kind}" for place in "BIES" for kind in ("PER", "ORG")]
    for _ in range(30):
        right = [chance.choices(tags, k=chance.randint(1, 12)) for _ in range(10)]
        given = [[chance.choice(tags) if chance.random() < 0.2 else tag for tag in row] for row in right]
        tallies = list(map(span_tally, map(spans_of, right), map(spans_of, given)))
        assert Tagging.figure(None, tallies)(np.ones((1, 10)))[0] == pytest.approx(f1_score(right, given))


def test_shards_hold_each_group_once_and_stay_small():
    groups = [[index] * (1 + index % 3) for index in range(50_000)]
    shards = neighbours.shards_of(groups)
    assert sorted(group for shard in shards for group in shard) == groups
    assert max(sum(map(len, shard)) for shard in shards) < 1.05 * neighbours.MOST_IN_A_SHARD


@pytest.mark.parametrize(
    ("cone", "noise", "scale", "can_stay"), [(0, 0.1, 1, 1), (0, 1, 1, 0), (9, 1, 1, 0), (0, 0, 2, 0)]
)
def test_a_move_is_held_against_how_far_the_vectors_are_apart(cone, noise, scale, can_stay):
    old, error = np.random.default_rng(0).normal(size=(2, 50, 64))
    assert (
        neighbours.move_between(zip(old + cone, scale * (old + cone + noise * error), strict=True)).can_stay == can_stay
    )
