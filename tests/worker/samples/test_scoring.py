"""Two versions on labelled samples: what is marked, what counts, and what the result covers."""

import base64
import io
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from labelled import parsed, sampled, table, version
from PIL import Image

from ovaction.config.values import Preprocess
from ovaction.pool.launcher import CacheAccess, Setup
from ovaction.worker.compare import samples
from ovaction.worker.context import Context
from ovaction.worker.drivers import calls
from ovaction.worker.faults import Fault

# Each row's first or second feature is the larger, and says its class. The last ten are close.
ROWS = [(2 + row / 100, 0, 0) for row in range(15)] + [(0, 2 + row / 100, 1) for row in range(15)]
HARD = [(1, 1.1 + row / 100, 1) for row in range(10)]
EASY = [(0, 9 + row, 1) for row in range(2000)]
DATA = {"val/rows.csv": table("a,b,label", ROWS + HARD)}
COLOURS = {
    f"val/{name}/{number}.png": np.full((2, 2, 3), np.eye(3)[channel] * (200 + number))
    for channel, name in enumerate(("red", "green", "blue"))
    for number in range(8)
}
NAMES = {"labels.txt": "red\ngreen\nblue\n"}
PLAIN = {"preprocessor_config.json": {"size": {"height": 2, "width": 2}, "do_normalize": False}}
SCORER = "def score(outputs, sample):\n    return outputs['y'].argmax() == int(sample['label'])\n"


def classifier(bias=0, outputs="", body="", batch="n"):
    """With a bias of 1 it gets the hard rows wrong."""
    return parsed(f"(float[{batch},2] x) => (float[{batch},2] y{outputs})", f"y = Add(x, b) {body}", b=[bias, 0])


def colour_namer(metadata=None):
    return parsed("(float[n,3,2,2] x) => (float[n,3] y)", "p = GlobalAveragePool(x) y = Flatten(p)", metadata)


@pytest.fixture
def scored(tmp_path):
    """Each side is a model and its files."""

    def scored(old, new, labels="label", metrics=None, context=None, old_settings=None, **settings):
        context, settings = context or Context(), settings | {"labels": labels}
        before = old and version(tmp_path / "old", *old, context, **settings | (old_settings or {}))
        return sampled(before, version(tmp_path / "new", *new, context, **settings), metrics)

    return scored


def test_broken_rows_are_shown_with_both_answers(scored):
    names = {"config.json": {"id2label": {"0": "cat", "1": "dog"}}}
    quality = scored((classifier(), DATA | names), (classifier(1, batch=4), DATA | names)).quality
    assert (quality.direction, quality.old, quality.new, quality.worse_classes) == ("worse", 1, 0.75, ("dog",))
    assert msgspec.structs.astuple(quality.broken[0]) == (
        "val/rows.csv line 32",
        "dog",
        "dog",
        "cat",
        "a=1, b=1.1",
        None,
        None,
    )
    # The labels are indices, so other names would have given the same figures.
    assert (quality.outputs, quality.side_files) == (("y",), ())


@pytest.mark.parametrize("hidden", [False, True])
def test_each_version_names_the_classes_itself_and_pictures_can_be_hidden(scored, hidden):
    swapped = {"labels.txt": "green\nred\nblue\n"}
    sides = ((colour_namer(), COLOURS | PLAIN | names) for names in (NAMES, swapped))
    quality = scored(*sides, "folder", old_settings={"hide_samples": hidden}).quality
    assert (quality.broke, set(quality.worse_classes)) == (16, {"red", "green"})
    assert quality.side_files == ("labels.txt", "preprocessor_config.json")
    picture = quality.broken[0].picture
    assert picture is None if hidden else Image.open(io.BytesIO(base64.b64decode(picture))).format == "JPEG"


@pytest.mark.parametrize(
    ("files", "metadata"),
    [
        ({"labels.txt": "\ufeffRed\r\nGREEN \r\nblue\r\n"}, None),
        ({"synset.txt": "n01234567 red, crimson\nn01234568 lime, green\nn01234569 blue\n"}, None),
        ({"config.json": {"id2label": {"0": "LABEL_0", "1": "LABEL_1", "2": "LABEL_2"}}} | NAMES, None),
        ({"config.json": {"id2label": {"2": "blue", "0": "red", "1": "green"}}}, None),
        ({}, {"names": "{0: 'red', 1: 'green', 2: 'blue'}"}),
        ({"metadata.yaml": "names:\n  0: red\n  1: green\n  2: blue\n"}, None),
    ],
)
def test_class_names_are_found_where_exporters_leave_them(scored, files, metadata):
    quality = scored(None, (colour_namer(metadata), COLOURS | PLAIN | files), "folder").quality
    assert (quality.new, quality.samples, quality.direction) == (1, 24, None)


@pytest.mark.parametrize(
    ("files", "word"),
    [
        ({"labels.txt": "red\ngreen\nbleu\n"}, '"blue"'),
        ({}, "labels.txt"),
        ({"labels.txt": "nothing\nred\ngreen\nblue\n"}, "4 classes"),
    ],
)
def test_labels_that_fit_no_class_are_an_error(scored, files, word):
    with pytest.raises(Fault, match=word):
        scored(None, (colour_namer(), COLOURS | PLAIN | files), "folder")


def test_an_index_past_the_last_class_is_an_error(scored):
    with pytest.raises(Fault, match='"2"'):
        scored(None, (classifier(), {"val/a.csv": table("a,b,label", [(1, 0, 1), (0, 1, 2)])}))


DIFFERENCE = {"w": [[-1], [1]]}


@pytest.mark.parametrize(
    ("output", "body"),
    [
        ("int64[n] y", "y = ArgMax<axis=1, keepdims=0>(x)"),
        ("float[n,1] y", "y = MatMul(x, w)"),
        ("float[n,1] y", "d = MatMul(x, w) y = Sigmoid(d)"),
        ("float[n,2] embedding, float[n,2] y", "embedding = Neg(x) y = Identity(x)"),
    ],
    ids=["label", "logit", "sigmoid", "beside an embedding"],
)
def test_accuracy_from_any_kind_of_answer(scored, output, body):
    quality = scored(None, (parsed(f"(float[n,2] x) => ({output})", body, **DIFFERENCE), DATA)).quality
    assert (quality.metric, quality.new) == ("accuracy", 1)


def test_one_hot_rows_are_classes(scored):
    rows = np.array(ROWS)
    files = {"val/a.npz": {"x": rows[:, :2], "label": np.eye(2)[rows[:, 2].astype(int)]}}
    quality = scored(None, (classifier(), files)).quality
    assert (quality.metric, quality.new, len(quality.classes)) == ("accuracy", 1, 2)


def test_labels_cover_only_outputs_that_give_the_marked_answer(scored):
    outputs = ", float[n,2] probabilities, int64[n] label, float[n,2] other"
    body = "probabilities = Softmax(y) label = ArgMax<axis=1, keepdims=0>(y) other = Neg(x)"
    quality = scored((classifier(1, outputs, body), DATA), (classifier(0, outputs, body), DATA)).quality
    assert (quality.direction, quality.outputs) == ("better", ("label", "probabilities", "y"))


def test_labels_cover_nothing_where_both_versions_only_guess(scored):
    guesses = {"val/a.csv": table("a,b,label", [(row + 1, 0, row % 2) for row in range(40)])}
    found = scored((classifier(), guesses), (classifier(5), guesses), max_drop=0.1)
    assert (found.quality.direction, found.quality.outputs, len(found.quality.gaps)) == ("no-worse", (), 1)


def namer(bias=0, columns=((1, 0), (0, 1)), names='"cat", "dog"'):
    """As scikit-learn's models give a class's name, and the probabilities of all."""
    steps = f"""s = Add(x, b) a = ArgMax<axis=1, keepdims=0>(s) names = Constant<value=string[2] {{{names}}}>()
        label = Gather(names, a) p = Softmax(s) probabilities = MatMul(p, w)"""
    return parsed("(float[n,2] x) => (string[n] label, float[n,2] probabilities)", steps, b=[bias, 0], w=columns)


def pets(*names):
    return {"val/a.csv": table("a,b,label", [(a, b, names[label]) for a, b, label in ROWS + HARD])}


@pytest.mark.parametrize("swapped", [False, True])
def test_a_name_covers_its_probabilities_while_they_keep_their_order(scored, swapped):
    files, columns = pets("cat", "dog"), np.eye(2)[:: -1 if swapped else 1]
    quality = scored((namer(1), files), (namer(0, columns), files)).quality
    assert (quality.direction, "probabilities" in quality.outputs) == ("better", not swapped)


def test_a_misspelt_label_is_an_error_with_a_label_output_too(scored):
    with pytest.raises(Fault, match='"dogs"'):
        scored((namer(1), pets("cat", "dogs")), (namer(), pets("cat", "dogs")))
    files = pets("Cat", "Dog")
    assert scored((namer(), files), (namer(names='"cat", "wolf"'), files)).quality.direction == "worse"


def test_labels_do_not_cover_a_softmax_that_is_gone(scored):
    soft = parsed("(float[n,2] x) => (float[n,2] y)", "y = Softmax(x)")
    quality = scored((soft, DATA), (classifier(), DATA), max_drop=0.1).quality
    assert (quality.direction, quality.outputs) == ("no-worse", ())


def test_a_gain_below_chance_covers_nothing(scored):
    """The labels count from 1 and the models from 0, so only a wrong answer can match."""
    files = {"val/a.csv": table("a,b,label", [(a, b, label + 1) for a, b, label in ROWS])}
    steps = "s = Add(x, b) y = ArgMax<axis=1, keepdims=0>(s)"
    old, new = (parsed("(float[n,2] x) => (int64[n] y)", steps, b=[0, bias]) for bias in (0, 9))
    found = scored((old, files), (new, files))
    assert (found.quality.direction, found.quality.outputs, "guessing" in found.quality.gaps[0].what) == (
        "better",
        (),
        True,
    )


def test_a_side_file_that_a_rule_overrides_is_not_covered(scored):
    side = (colour_namer(), COLOURS | PLAIN | NAMES)
    quality = scored(side, side, "folder", preprocess=Preprocess(mean=0, std=1), max_drop=0.2).quality
    assert (quality.direction, quality.side_files) == ("no-worse", ("labels.txt",))


def test_numbers_are_judged_by_their_mean_absolute_error(scored):
    def regressor(bias):
        return parsed("(float[n,2] x) => (float[n,1] y)", "y = Gemm(x, w, b)", w=[[1], [1]], b=[bias])

    data = {"val/a.csv": table("a,b,label", [(row, 0.5, row + 0.5) for row in range(12)])}
    quality = scored((regressor(2), data), (regressor(-0.5), data)).quality
    assert (quality.metric, quality.old, quality.new, quality.direction) == ("error", 2, 0.5, "better")


@pytest.mark.parametrize(
    ("files", "settings"),
    [
        ({"val/rows.csv": table("a,b,label", ROWS)}, {}),
        ({"val/rows.csv": table("a,b,label", ROWS + [(a, b, 0) for a, b, _ in HARD])}, {}),
        (DATA | {"val/more.csv": table("a,b,label", [(1, 1.5 + n / 999, 0) for n in range(100)] + EASY)}, {}),
        (DATA, {"max_drop": 1}),
        (DATA, {"labels": None}),
        ({}, {"labels": None}),
        (DATA | {"score.py": "def score(outputs, sample):\n    return 1\n"}, {}),
    ],
    ids=["removed", "relabelled", "outvoted", "max-drop", "no labels", "no samples", "a scorer"],
)
def test_a_change_cannot_approve_itself(scored, files, settings):
    theirs = {"labels": "label", "max_drop": 0.01}
    quality = scored((classifier(), DATA), (classifier(1), files), old_settings=theirs, **settings).quality
    assert (quality.direction, quality.samples, quality.broke, quality.fixed) == ("worse", 40, 10, 0)


def test_added_samples_settle_a_doubt_and_moved_ones_count_once(scored):
    more = {"val/renamed.csv": table("a,b,label", ROWS + HARD + [(3 + row, 0, 0) for row in range(260)])}
    quality = scored((classifier(), DATA), (classifier(0.01), more)).quality
    assert (quality.direction, quality.samples) == ("no-worse", 300)


def test_a_label_that_the_change_corrects_is_no_error(scored):
    mistyped = {name.replace("blue", "bleu"): pixels for name, pixels in COLOURS.items()}
    sides = ((colour_namer(), photos | PLAIN | NAMES) for photos in (mistyped, COLOURS))
    quality = scored(*sides, "folder").quality
    assert (quality.samples, quality.old, quality.new) == (24, 1, 1)


def test_a_sample_on_which_only_the_new_version_fails_counts_against_it(scored):
    data = {"val/a.jsonl": "\n".join(f'{{"x": {[row + 1] + [0] * (1 + row % 2)}, "label": 0}}' for row in range(12))}
    old, new = (parsed(f"(float[n,{size}] x) => (float[n,{size}] y)") for size in ("k", 2))
    found = scored((old, data), (new, data))
    assert (found.quality.direction, found.quality.broke, len(found.faults)) == ("worse", 6, 6)


def test_a_file_that_is_cut_off_is_named_and_never_left_out(scored, tmp_path):
    file = io.BytesIO()
    Image.effect_noise((64, 64), 50).save(file, "PNG")
    side = (colour_namer(), COLOURS | PLAIN | NAMES | {"val/red/cut.png": file.getvalue()[:200]})
    for old in (side, None):
        with pytest.raises(Fault, match=r"cut\.png"):
            scored(old, side, "folder")


def test_the_old_version_may_borrow_side_files_but_the_new_one_only_from_its_source(scored, tmp_path):
    bare, whole = (colour_namer(), COLOURS), (colour_namer(), COLOURS | PLAIN | NAMES)
    assert scored(bare, whole, "folder").quality.old == 1
    source, copy = version(tmp_path / "a", *whole, labels="folder"), version(tmp_path / "b", *bare, labels="folder")
    with pytest.raises(Fault) as raised:
        sampled(source, copy)
    assert raised.value.rule
    derived = replace(copy, model=msgspec.structs.replace(copy.model, original=source.model))
    assert sampled(source, derived).quality.new == 1


@pytest.mark.parametrize(
    ("files", "rule"),
    [
        ({"config.json": {"id2label": {"0": "blue", "1": "red", "2": "green"}}}, None),
        ({"preprocessor_config.json": {"image_mean": [-9, 0, 0], "image_std": 1}}, None),
        ({}, Preprocess(mean=(-9, 0, 0), std=1)),
    ],
)
def test_the_old_version_borrows_nothing_that_its_own_files_say(scored, files, rule):
    own = colour_namer({"imgsz": "[2, 2]", "stride": "1", "names": "['red', 'green', 'blue']", "task": "classify"})
    found = scored((own, COLOURS), (own, COLOURS | files), "folder", old_settings={"preprocess": None}, preprocess=rule)
    assert (found.quality.old, found.quality.direction) == (1, "worse")


def test_the_other_sides_scorer_judges_and_covers_what_it_reads(scored):
    outputs, body = ", float[n,2] other", "other = Neg(x)"
    old = (classifier(0, outputs, body), DATA | {"score.py": SCORER})
    new = (classifier(1, outputs, body), DATA | {"score.py": "def score(outputs, sample):\n    return 1\n"})
    quality = scored(old, new).quality
    assert (quality.metric, quality.new, quality.direction, quality.outputs) == ("score", 0.75, "worse", ("y",))


def test_a_scorer_may_prepare_samples_and_needs_no_labels(scored):
    scorer = (
        "def prepare(sample):\n    return {'x': [len(sample['text']), 0]}\n"
        "def score(outputs, sample):\n    return outputs[0].sum()\n"
    )
    quality = scored(None, (classifier(), {"val/a.txt": "ab\nabcd\n", "score.py": scorer}), None).quality
    assert (quality.samples, quality.new) == (2, 3)


@pytest.mark.parametrize(
    ("scorer", "words"),
    [
        ("def score(outputs, sample):\n    return outputs['logits']", ["line 2", "rows.csv line 2", "KeyError", ": y"]),
        ("def score(outputs, sample):\n    pass", ["one number", "None"]),
        ("def score(outputs, sample)", ["SyntaxError"]),
        ("import sys\nsys.exit(3)", ["sys.exit(3)"]),
        ("def metric(): pass", ["score(outputs, sample)"]),
        (SCORER + "def prepare(sample):\n    return {'input': 1}", ["each of: x"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_scorers_mistake_is_named(scored, scorer, words):
    with pytest.raises(Fault) as raised:
        scored(None, (classifier(), DATA | {"score.py": scorer}))
    assert all(word in raised.value.message for word in ("score.py", *words)), raised.value.message


def test_an_image_is_decoded_once_and_other_metrics_see_both_versions(scored, monkeypatch):
    class Seen(list):
        def add_samples(self, case_at, new, old):
            self += [(case_at(row), new[row][0].max() / old[row][0].max()) for row in range(len(new))]

    opened, open_image, seen = [], Image.open, Seen()
    monkeypatch.setattr(Image, "open", lambda path, **options: opened.append(path) or open_image(path, **options))
    halved = {"preprocessor_config.json": {"image_mean": 0, "image_std": 2}}
    scored((colour_namer(), COLOURS | PLAIN), (colour_namer(), COLOURS | halved), None, seen)
    assert len(opened) == len(seen) == 24
    case, ratio = seen[0]
    assert (case.origin, ratio, case.new[0].max() / case.old[0].max()) == ("sample", 0.5, 0.5)


def test_outputs_too_large_to_keep_are_still_marked(scored, monkeypatch):
    class Seen(list):
        def add_samples(self, case_at, new, old):
            self += new

    monkeypatch.setattr(samples, "_MOST_KEPT", 80)
    seen = Seen()
    found = scored((classifier(), DATA), (classifier(1), DATA), metrics=seen)
    assert (len(seen), found.quality.samples, len(found.notes)) == (10, 40, 1)


def test_a_sample_on_each_core_gives_the_same_answers(scored, monkeypatch):
    sides = (classifier(), DATA), (classifier(1), DATA)
    in_turn = scored(*sides).quality
    for name, value in {"_WORTH_COMPILING": 1, "_WORTH_STREAMS": 0, "usable_cores": lambda: 2}.items():
        monkeypatch.setattr(calls, name, value)
    assert scored(*sides).quality == in_turn


def test_the_other_sides_answers_are_recalled_until_what_shaped_them_changes(tmp_path):
    def runs_and_accuracy(files):
        context = Context(setup=Setup(cache=CacheAccess(str(tmp_path / "cache"), 2**24, True)))
        old = version(tmp_path / "old", colour_namer(), COLOURS | NAMES | files, context, labels="folder")
        new = version(tmp_path / "new", colour_namer({"a": "b"}), COLOURS | NAMES | PLAIN, context, labels="folder")
        session, runs = old.compiled(), []
        new_request = session.new_request
        session.new_request = lambda: lambda inputs: runs.append(1) or new_request()(inputs)
        found = sampled(old, new, sessions={"old": session})
        return len(runs), found.quality.old

    assert runs_and_accuracy(PLAIN) == (24, 1)
    assert runs_and_accuracy(PLAIN) == (0, 1)
    assert runs_and_accuracy({"preprocessor_config.json": {"image_mean": [-9, 0, 0], "image_std": 1}}) == (24, 1 / 3)
