"""What counts as a change of a side file, and how it is told."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ovaction.side_files.differences import MOST_FOR_A_FILE, differences, side_file_changes
from ovaction.side_files.meaning import meaning_of, summaries_of
from ovaction.side_files.summary import KIND, MAX_SUMMARY_CHARACTERS, summary_of

VOCABULARY = {f"w{number}": number for number in range(2000)}


def read(name, content):
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    return meaning_of(name, text if isinstance(text, bytes) else text.encode())


def tokenizer(vocab=VOCABULARY, merges=("a b", "b c"), **more):
    return {"version": "1.0", "truncation": None, "model": {"vocab": vocab, "merges": merges}} | more


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("config.json", '{"a": 1, "b": [2]}', '\ufeff{\r\n "b": [2.0],\r\n "a": 1e0, "c": null\r\n}\r\n'),
        ("config.json", {"a": 1}, '{"a": 1}'.encode("utf-16")),
        ("config.json", {"transformers_version": "4.1", "torch_dtype": "float32"}, {"dtype": "float16"}),
        ("config.json", {"text": {"_name_or_path": "/a"}, "date": "2025-01-01"}, {"text": {}, "date": "2026-02-02"}),
        ("config.json", {"id2label": {"1": "dog", "0": "cat"}}, {"id2label": ["cat", "dog"]}),
        ("preprocessor_config.json", {"rescale_factor": 1 / 255}, {"rescale_factor": 0.003921568859368563}),
        ("tokenizer_config.json", {"model_max_length": 1e30}, {"model_max_length": int(1e30)}),
        ("tokenizer.json", tokenizer(), tokenizer(merges=[["a", "b"], ["b", "c"]])),
        ("tokenizer.json", {"model": {"type": "BPE"}}, {"model": {"type": "BPE", "byte_fallback": False}}),
        ("special_tokens_map.json", {"unk_token": "?"}, {"unk_token": {"content": "?", "lstrip": False}}),
        ("labels.txt", "cat\ndog", "\ufeffcat \r\ndog\r\n\r\n"),
        ("merges.txt", "#version: 0.2\na b\n", "#version: 0.2 - Trained by someone\na b\n"),
        ("metadata.yaml", "date: 2025-01-01\nnames: [a, b]", "# New\nversion: 8.3.1\nnames:\n  0: a\n  1: 'b'"),
        ("config.pbtxt", 'name: "m" input [{dims: [1, 3]}]', "# New\ninput {\n dims: 1\n dims: 3\n}\nname: 'm'"),
        (
            "openvino_tokenizer.xml",
            '<net><layer name="Const_1" id="0"/><rt_info><Runtime_version value="2025.4"/></rt_info></net>',
            '<net>\n<layer id="0" name="Const_7"/><rt_info><Runtime_version value="2026.1"/></rt_info></net>',
        ),
    ],
)
def test_another_spelling_has_the_same_meaning(name, old, new):
    assert read(name, old) == read(name, new)
    assert KIND not in read(name, old)


CHANGES = [
    ("preprocessor_config.json", {"image_mean": [0.485] * 3}, {"image_mean": [0.5] * 3}),
    ("preprocessor_config.json", {"size": {"height": 224}, "crop": True}, {"size": {"height": 256}, "flip": True}),
    ("labels.txt", "cat\ndog\nfox", "dog\ncat\nfox"),
    ("labels.txt", "cat\ndog\nfox", "fox\ncat\ndog"),
    ("labels.txt", "cat\ndog\nfox", "cat\nfox"),
    ("labels.txt", "cat\ndog", "cat\nwolf"),
    ("dict.txt", "a\n \n", "a\n"),
    ("vocab.json", {"date": 0, "version": 1}, {"date": 1, "version": 0}),
    ("config.json", *({"id2label": list(ids), "label2id": ids} for ids in ({"a": 0, "b": 1}, {"b": 0, "a": 1}))),
    ("tokenizer.json", tokenizer(), tokenizer(VOCABULARY | {f"n{number}": 2000 + number for number in range(12)})),
    ("tokenizer.json", tokenizer(), tokenizer(VOCABULARY | {"w5": 9, "w9": 5})),
    ("tokenizer.json", tokenizer(), tokenizer(truncation={"max_length": 8, "stride": 0})),
    ("tokenizer.json", tokenizer(), tokenizer(merges=["a b"])),
    ("special_tokens_map.json", {"mask_token": "?"}, {"mask_token": {"content": "?", "lstrip": True}}),
    ("config.pbtxt", "input [{dims: [3, 224]}, {dims: 1}]", "input [{dims: [3, 256]}, {dims: 1}]"),
    ("config.json", {"a": 1}, '{"a": 1'),
    ("spiece.model", b"\x0a\xff\x00", b"\x0a\xfe\x00"),
]  # fmt: skip
TOLD = """
image_mean: was 0.485, is 0.5
size.height: was 224, is 256 | crop: removed, was true | flip: added, is true
classes 0 and 1 swapped
3 classes reordered
1 class removed: "dog" | 1 class renumbered
class 1: was "dog", is "wolf"
1 token removed: " "
tokens 0 and 1 swapped
classes 0 and 1 swapped
12 tokens added
tokens 5 and 9 swapped
now cuts at 8 tokens
1 merge removed: "b c"
mask_token: was "?", is {"content": "?", "lstrip": true}
input.0.dims: was [3, 224], is [3, 256]
was {"a": 1}, is unreadable as JSON
the content differs
"""


def test_each_change_is_told_in_the_users_words():
    told = [" | ".join(differences(name, read(name, old), read(name, new))) for name, old, new in CHANGES]
    assert told == TOLD.strip().splitlines()


def test_a_summary_is_short_and_hides_no_change():
    for name, old, new in CHANGES:
        summaries = [summary_of(read(name, content)) for content in (old, new)]
        assert differences(name, *summaries)
        assert len(json.dumps(summaries[0])) < 500


def test_only_an_added_file_or_an_added_key_of_the_metadata_is_harmless():
    before = summaries_of({}, {"names": "{0: 'cat'}", "date": "2025"}) | {"gone.txt": ["a"]}
    after = summaries_of({}, {"names": '["cat"]', "tool": "slim", "onnx.infer": "quant"}) | {"new.txt": ["a"]}
    changes = [(one.file, one.harmless) for one in side_file_changes(before, after)]
    assert changes == [("gone.txt", False), ("metadata_props", True), ("new.txt", True)]
    assert not any(one.harmless for one in side_file_changes(before, {}))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", "[" * 100_000),
        ("config.json", "[" * 100 + "]" * 100),
        ("config.pbtxt", "a {" * 100_000),
        ("config.yaml", "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))),
        ("config.yaml", "a: &a [*a]"),
        ("config.yaml", "a: 1\n" * 300_000),
        ("tokenizer.xml", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'),
    ],
    ids=lambda value: value[:12],
)
def test_a_file_past_a_limit_means_its_bytes(name, content):
    assert KIND in read(name, content)
    assert differences(name, read(name, content), read(name, content + " "))


words = st.sampled_from(
    ["a", "b", "0", "1", "vocab", "merges", "added_tokens", "id", "truncation", "eos_token", "#digest"]
)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | words
trees = st.recursive(scalars, lambda parts: st.lists(parts, max_size=4) | st.dictionaries(words, parts, max_size=4))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(trees, trees)
def test_a_difference_is_told_exactly_where_the_meanings_differ(old, new):
    before, after = read("a.json", json.dumps(old)), read("a.json", json.dumps(new))
    told = differences("a.json", before, after)
    assert bool(told) == (before != after)
    assert len(told) <= MOST_FOR_A_FILE
    assert len(json.dumps(summary_of(after), allow_nan=False, separators=",:")) <= MAX_SUMMARY_CHARACTERS


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.dictionaries(words, st.lists(st.integers() | st.booleans() | words, max_size=3), max_size=4))
def test_json_and_yaml_of_one_content_mean_the_same(content):
    assert read("a.yaml", yaml.safe_dump(content)) == read("a.json", content)
