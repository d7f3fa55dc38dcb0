"""Changes of only what is deployed with a model, judged by a baseline and by the other side."""

import json

import onnx
import pytest
from zoos import add_good, one_op, ovaction, write

VOCABULARY = {f"w{number}": number for number in range(2000)}
CHANGES = {
    "swapped": ("labels.txt", "cat\ndog\n", "dog\ncat\n"),
    "resaved": ("config.json", '{"a": 1, "transformers_version": "4"}', '\ufeff{\r\n"a": 1.0}'),
    "dropped": ("preprocessor_config.json", '{"size": 224}', None),
    "added": ("labels.txt", None, "cat\n"),
    "grown": ("vocab.json", json.dumps(VOCABULARY), json.dumps(VOCABULARY | {"new": 2000})),
}
METADATA = {"nameless": ({"names": "{0: 'cat'}"}, {}), "redated": ({"date": "2025-01-01"}, {"date": "2026-02-02"})}
CHANGED = {"swapped", "dropped", "grown", "nameless"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("side-files")
    for position, side in enumerate(("old", "new")):
        for name, (file, *contents) in CHANGES.items():
            folder = add_good(home / side / name)
            if contents[position]:
                write(folder / file, contents[position])
        for name, properties in METADATA.items():
            model = one_op()
            onnx.helper.set_model_props(model, properties[position])
            write(add_good(home / side / name) / "model.onnx", model)
    ovaction(home, "run", "old", "--out", "first")
    assert ovaction(home, "baseline", "first", "--to", "base.json").code == 0
    return home


@pytest.fixture(scope="module", params=[("--baseline", "base.json"), ("--against", "old")], ids=lambda flags: flags[0])
def done(home, request):
    return ovaction(home, "run", "new", *request.param, "--out", request.param[0].strip("-"))


def test_a_model_is_changed_where_a_side_file_means_something_else(done):
    assert done.verdicts == {name: "changed" if name in CHANGED else "ok" for name in CHANGES | METADATA}
    assert {done.models[name]["change"]["concerns"][0] for name in CHANGED} == {"side-files"}
    assert [(one["file"], one["harmless"]) for one in done.models["added"]["change"]["side_files"]] == [
        ("labels.txt", True)
    ]


def test_only_the_other_side_can_tell_which_token_is_new(done):
    (difference,) = done.models["grown"]["change"]["side_files"]
    assert ('"new"' in difference["what"]) == bool(done.results["against"])


def test_one_token_accepts_it_against_both(home, done):
    tokens = {name: done.models[name]["change"]["token"] for name in CHANGED}
    rules = (f'[[model]]\nmatch = "{name}"\naccept = "{token}"\nreason = "Meant"\n' for name, token in tokens.items())
    config = write(home / "accepting.toml", "".join(rules))
    flags = ("--against", "old") if done.results["baseline"] else ("--baseline", "base.json")
    assert ovaction(home, "run", "new", *flags, "--config", config, "--out", "accepted").code == 0


def test_a_baseline_that_knows_no_side_files_says_so_and_closes_no_gate(home):
    stored = json.loads((home / "base.json").read_text())
    models = [{key: value for key, value in entry.items() if key != "side_files"} for entry in stored["models"]]
    write(home / "two.json", json.dumps(stored | {"format": 2, "models": models}))
    done = ovaction(home, "run", "new", "--baseline", "two.json", "--out", "two")
    assert (done.code, [model["change"] for model in done.models.values() if model["change"]]) == (0, [])
    assert "format 2" in done.results["notes"][0]
