"""Embedders, rerankers, readers, taggers and models of several labels, from their files to the verdict."""

import dataclasses
import json

import numpy as np
import pytest
import soundfile
from labelled import parsed, sampled, table, version
from msgspec.structs import replace
from sklearn.metrics import accuracy_score, ndcg_score
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from ovaction.worker.cases.samples.few import few_samples
from ovaction.worker.faults import Fault
from ovaction.worker.tasks import neighbours
from ovaction.worker.tasks.language import has_own_labels

RANDOM = np.random.default_rng(0)
VOCABULARY = {word: at for at, word in enumerate(["?", "[CLS]", "[SEP]", "##s", *(f"w{n}" for n in range(60))])}
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
    "model": {
        "type": "WordPiece",
        "unk_token": "?",
        "vocab": VOCABULARY,
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    },
}
VECTORS = RANDOM.normal(size=(64, 16)) * np.r_[0.1, 0.1, 0.1, np.ones(61)][:, None]
PAIRS = [{"text": f"w{n} w{(n + 7) % 60}", "text_pair": f"w{n} w{(n + 20) % 60} w{n}"} for n in range(60)]


def lines(rows):
    return "\n".join(map(json.dumps, rows))


def lookup(weights, output, length="n"):
    signature = f"(int64[1,{length}] input_ids) => (float[1,{length},{weights.shape[1]}] {output})"
    return parsed(signature, f"{output} = Gather(table, input_ids)", table=weights)


def gaps_of(judged):
    return " ".join(gap.what for gap in judged.gaps)


@pytest.fixture
def side(tmp_path):
    """Makes a version in a new folder, with the side files of its modules too."""

    def make(model, files, **settings):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        made = version(folder, model, files, **settings)
        modules = {name: str(folder / name) for name in files if name[0].isdigit()}
        return dataclasses.replace(made, model=replace(made.model, side_files=made.model.side_files | modules))

    return make


@pytest.fixture
def embedder(side):
    def make(vectors=VECTORS, files=None, length="n", **settings):
        usual = {
            "tokenizer.json": TOKENIZER,
            "val/pairs.jsonl": lines(PAIRS),
            "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
        }
        return side(lookup(vectors, "last_hidden_state", length), usual | (files or {}), **settings)

    return make


def ndcg_of(vector_of, prompts=("", "")):
    def embedded(column, prompt):
        texts = ([1, *map(VOCABULARY.get, (prompt + pair[column]).split()), 2] for pair in PAIRS)
        vectors = np.array([vector_of(VECTORS[ids]) for ids in texts])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return pytest.approx(
        ndcg_score(np.eye(60), embedded("text", prompts[0]) @ embedded("text_pair", prompts[1]).T, k=10)
    )


@pytest.mark.parametrize("length", ["n", 12])
def test_pairs_are_an_embedders_labels_and_padding_is_not_pooled(embedder, length):
    assert has_own_labels(embedder()) and not has_own_labels(embedder(min_agreement=0.9))
    quality = sampled(None, embedder(length=length)).quality
    assert (quality.task, quality.metric, quality.new) == ("embed", "ndcg", ndcg_of(lambda tokens: tokens.mean(0)))


def test_pooling_prompts_and_dense_modules_are_as_the_files_say(embedder):
    weight = np.random.default_rng(1).normal(size=(8, 16)).astype("<f4")
    header = json.dumps({"linear.weight": {"dtype": "F32", "shape": [8, 16], "data_offsets": [0, 512]}}).encode()
    modules = [
        {"type": f"st.{kind}", "path": f"{at}_{kind}"} for at, kind in enumerate(["Transformer", "Pooling", "Dense"])
    ]
    files = {
        "modules.json": json.dumps(modules),
        "1_Pooling/config.json": {"pooling_mode": "max", "include_prompt": False},
        "2_Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
        "2_Dense/model.safetensors": len(header).to_bytes(8, "little") + header + weight.tobytes(),
        "config_sentence_transformers.json": {"prompts": {"query": "w1 ", "passage": "w2 "}},
    }
    prompts = ("w1 ", "w2 ")
    assert sampled(None, embedder(files=files)).quality.new == ndcg_of(
        lambda one: np.tanh(weight @ one[2:].max(0)), prompts
    )
    prompted = embedder(files={name: files[name] for name in files if name.startswith("config")})
    assert sampled(None, prompted).quality.new == ndcg_of(lambda tokens: tokens.mean(0), prompts)
    with pytest.raises(Fault, match=r"2_Dense/model.safetensors can't be read as a dense layer"):
        sampled(None, embedder(files=files | {"2_Dense/model.safetensors": b"\1" * 20}))


@pytest.mark.parametrize(
    ("vectors", "words"),
    [
        (VECTORS[:, ::-1], "must be made again"),
        (VECTORS * 3, "lengths differ by a factor of 3"),
        (np.c_[VECTORS, 0 * VECTORS], "had 16 values, and have 32"),
    ],
)
def test_an_embedder_that_is_as_good_in_another_space_is_not_covered(embedder, vectors, words):
    quality = sampled(embedder(), embedder(vectors)).quality
    assert quality.new == pytest.approx(quality.old) and words in gaps_of(quality)
    agreement = sampled(embedder(), embedder(vectors, min_agreement=0.9)).measured.agreement
    assert agreement.share == 1 and words in gaps_of(agreement) and words in agreement.in_words


def test_a_rounded_embedder_agrees_and_a_collapsed_one_does_not(embedder):
    rounded = sampled(embedder(), embedder(VECTORS.round(2), min_agreement=0.9)).measured.agreement
    assert rounded.in_words == "cosine 0.999: stored vectors can stay; the same best match for 60 of 60 queries"
    assert (rounded.outputs, rounded.gaps) == (("last_hidden_state",), ())
    collapsed = sampled(embedder(), embedder(VECTORS * 0 + 1)).quality
    assert (collapsed.new, collapsed.direction) == (0, "worse")
    assert ("right", collapsed.broken[0].label) in collapsed.broken[0].views[0].pieces


def test_tokens_whose_pooling_no_file_states_are_covered_only_if_each_usual_way_stays(embedder):
    def gaps(files):
        other_first_token = np.where(np.arange(64)[:, None] == 1, -VECTORS, VECTORS)
        sides = embedder(files=files), embedder(other_first_token, files, min_agreement=0.9)
        return gaps_of(sampled(*sides).measured.agreement)

    assert not gaps({}) and 'no file says how output "last_hidden_state" is used' in gaps({"1_Pooling/config.json": {}})


def test_the_nearest_neighbours_accuracy_equals_scikit_learns_and_shards_judge_each_sample(side, monkeypatch):
    labels = np.arange(90) % 3
    rows = np.random.default_rng(2).normal(size=(90, 4)) + labels[:, None]
    model = parsed("(float[1,4] x) => (float[1,4] embedding)", "embedding = Identity(x)")
    made = side(model, {"val/rows.npz": {"x": rows.astype("f"), "y": labels}}, labels="y")
    theirs = cross_val_score(KNeighborsClassifier(1, metric="cosine"), rows, labels, cv=LeaveOneOut()).mean()
    assert sampled(None, made).quality.new == pytest.approx(theirs)
    monkeypatch.setattr(neighbours, "MOST_IN_A_SHARD", 40)
    assert sampled(None, made).quality.samples == 90


@pytest.fixture
def reranker(side):
    """Its score is the sum of its tokens' weights, so passage n scores n - 5."""

    def make(last="Identity(sum)", **settings):
        body = "each = Gather(table, input_ids) axes = Constant<value_ints=[1]>() sum = ReduceSum(each, axes)"
        body += f" logits = {last}"
        weights = np.r_[np.zeros(4), np.arange(10) - 5, np.linspace(0, 1, 50)]
        model = parsed("(int64[1,n] input_ids) => (float[1,1] logits)", body, table=weights, two=2, tenth=0.1)
        rows = [
            {"text": f"w{query}", "text_pair": f"w{n}", "y": int(n == 9)} for query in range(10, 40) for n in (9, 8, 1)
        ]
        return side(model, {"tokenizer.json": TOKENIZER, "val/rows.jsonl": lines(rows)}, **settings)

    return make


def test_a_reranker_whose_scores_are_capped_is_worse_and_disagrees(reranker):
    quality = sampled(reranker(labels="y"), reranker("Min(sum, two)", labels="y")).quality
    assert (quality.task, quality.samples, quality.old, quality.direction) == ("rank", 30, 1, "worse")
    assert quality.broken[0].views[1].pieces == (("wrong", "w8"), ("right", "w9"), ("wrong", "w1"))
    assert (
        sampled(reranker(), reranker("Min(sum, two)")).measured.agreement.in_words
        == "the same order for 0 of 30 queries"
    )


@pytest.mark.parametrize(
    ("last", "words"),
    [("Mul(sum, tenth)", "0 of its scores reach"), ("Sigmoid(sum)", "lay between"), ("Add(sum, tenth)", "")],
)
def test_a_reranker_that_keeps_its_order_must_keep_its_scores_too(reranker, last, words):
    agreement = sampled(reranker(), reranker(last, min_agreement=0.8)).measured.agreement
    assert agreement.share == 1 and words in gaps_of(agreement) and bool(words) == bool(agreement.gaps)


def test_a_recogniser_decodes_with_each_versions_vocabulary(side, tmp_path):
    model = parsed(
        "(float[1,n] x) => (float[1,t,4] logits)", "to = Constant<value_ints=[1,-1,4]>() logits = Reshape(x, to)"
    )
    soundfile.write(tmp_path / "a.wav", np.eye(4)[[2, 2, 3, 0, 3, 1, 2]].ravel() / 2, 8000)

    def made(a, b):
        files = {
            "val/metadata.csv": table("file_name,transcription", [("listed/a.wav", '"Abb, a."')]),
            "val/listed/a.wav": (tmp_path / "a.wav").read_bytes(),
            "vocab.json": {"<pad>": 0, "|": 1, "A": a, "B": b},
            "config.json": {"architectures": ["Wav2Vec2ForCTC"]},
            "preprocessor_config.json": {"sampling_rate": 8000},
        }
        return side(model, files)

    quality = sampled(made(2, 3), made(3, 2)).quality
    assert (quality.metric, quality.old, quality.new, quality.broken[0].new) == ("wer", 0, 1, "BAA B")


@pytest.fixture
def reader(side):
    """A picture's rows are its frames, and its columns the blank and the alphabet."""

    def make(gain=20, bias=(0,) * 6, alphabet="012.x", **settings):
        body = "s = Constant<value_ints=[1,8,6]>() r = Reshape(x,s) a = Mul(r,gain) b = Add(a,bias) y = Softmax(b)"
        model = parsed(
            "(float[1,1,8,6] x) => (float[1,8,6] y)", body, {"character": "\n".join(alphabet)}, gain=gain, bias=bias
        )
        texts = [f"0{a}{b}.0" for a in "012" for b in "012"]
        frames = ([1, 0, int(text[1]) + 1, 0, int(text[2]) + 1, 4, 1, 1] for text in texts)
        files = {f"val/listed/{at}.png": 255 * np.eye(6)[tops] for at, tops in enumerate(frames)}
        files["val/metadata.csv"] = table(
            "file_name,text", [(f"listed/{at}.png", text) for at, text in enumerate(texts)]
        )
        return side(model, files, **settings)

    return make


def test_a_readers_label_stays_as_written_and_its_edits_are_marked(reader):
    result = sampled(reader(), reader(alphabet="072.x"))
    assert (result.quality.old, result.quality.worse_classes) == (0, ("1",))
    assert result.quality.broken[0].views[1].pieces == (
        ("right", "0"),
        ("missing", "11"),
        ("wrong", "77"),
        ("right", ".0"),
    )
    assert result.measured.used["metadata_props"].entries == (0, 1, 2, 3)
    hidden = sampled(reader(), reader(alphabet="072.x", hide_samples=True)).quality.broken[0]
    assert (hidden.label, hidden.new, hidden.views) == ("", "hidden", None)
    with pytest.raises(Fault, match="needs 3 scores for each frame, but the model gives 6"):
        sampled(None, reader(alphabet="01"))


@pytest.mark.parametrize(
    ("damage", "words"),
    [({"gain": 0.3}, "0 of its scores reach 0.5"), ({"bias": [0] * 5 + [-9]}, 'the scores of "x" moved')],
)
def test_a_reader_that_reads_the_same_is_not_covered_where_its_scores_moved(reader, damage, words):
    agreement = sampled(reader(), reader(**damage, min_agreement=0.5)).measured.agreement
    assert agreement.in_words == "reads 9 of 9 lines the same" and words in gaps_of(agreement)


@pytest.fixture
def tagger(side):
    """Words below w20 start a person, those below w40 go on with one, and ##s would be a place."""

    def make(bias=(0, 0, 0, 0), tags=(1, 2, 0, 3), **settings):
        scores = 9 * np.eye(4)[np.repeat([0, 3, 1, 2, 0, 3], [3, 1, 20, 20, 10, 10])] + bias
        rows = [{"tokens": [f"w{n}s", f"w{n + 20}", "w40", "w50"], "ner_tags": tags} for n in range(20)]
        config = {
            "architectures": ["BertForTokenClassification"],
            "id2label": dict(enumerate(["O", "B-PER", "I-PER", "B-LOC"])),
        }
        files = {"tokenizer.json": TOKENIZER, "config.json": config, "val/rows.jsonl": lines(rows)}
        return side(lookup(scores, "logits"), files, **settings)

    return make


def test_a_tagger_is_judged_by_the_spans_of_its_words_first_tokens(tagger):
    assert few_samples(tagger())[0].inputs[0].tolist() == [[1, 4, 3, 24, 44, 54, 2]]
    quality = sampled(tagger(), tagger((0, 0, 0, -20))).quality
    assert (quality.old, quality.new, quality.worse_classes) == (1, pytest.approx(2 / 3), ("LOC",))
    assert quality.broken[0].views[1].pieces == (("right", "w0s w20 (PER)"), ("missing", "w50 (LOC)"))
    agreement = sampled(tagger(), tagger((0, 0, 0, -20), min_agreement=0.9)).measured.agreement
    assert agreement.in_words == "lost 20 of 40 spans, and found 0 new ones"


@pytest.mark.parametrize(("tags", "words"), [(["O"], "4 words, and 1 tag"), (["B-CITY"] * 4, "spans of CITY")])
def test_tags_that_fit_no_word_or_class_are_refused(tagger, tags, words):
    with pytest.raises(Fault, match=words):
        sampled(None, tagger(tags=tags))


@pytest.mark.parametrize("spelling", ["marks", "names", "cells"])
def test_several_labels_are_right_only_together(side, spelling):
    chance, names = np.random.default_rng(3), np.array(["cat", "dog", "fox"])
    marks = chance.random((200, 3)) < 0.5
    logits = 6 * marks - 3 + 1.5 * chance.normal(size=marks.shape)
    spell = {
        "marks": lambda row: (1 * row).tolist(),
        "names": lambda row: names[row].tolist(),
        "cells": lambda row: ";".join(names[row]) or "[]",
    }
    rows = lines({"x": x.tolist(), "y": spell[spelling](row)} for x, row in zip(logits, marks, strict=True))
    config = {"id2label": dict(enumerate(names))} | (
        {"problem_type": "multi_label_classification"} if spelling == "cells" else {}
    )

    def made(gain, **settings):
        model = parsed("(float[1,3] x) => (float[1,3] logits)", "logits = Mul(x, gain)", gain=gain)
        return side(model, {"val/rows.jsonl": rows, "config.json": config}, labels="y", **settings)

    quality = sampled(made(1), made([1, 1, 0])).quality
    assert (quality.old, quality.worse_classes) == (pytest.approx(accuracy_score(marks, logits > 0)), ("fox",))
    assert "of its scores reach" in gaps_of(sampled(made(1), made(0.05)).measured.quality)
    assert sampled(None, made(1, threshold=0.9)).quality.new == pytest.approx(accuracy_score(marks, logits > np.log(9)))


def test_answers_of_another_task_are_not_compared(side):
    rows = lines({"x": [n % 2, 1 - n % 2], "y": 1 - n % 2, "n": n} for n in range(20))

    def made(config):
        return side(
            parsed("(float[1,2] x) => (float[1,2] y)"), {"val/a.jsonl": rows, "config.json": config}, labels="y"
        )

    quality = sampled(made({}), made({"problem_type": "multi_label_classification"})).quality
    assert (quality.old, quality.new) == (None, 1)
