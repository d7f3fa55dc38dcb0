"""Labelled samples cover only the keys that were read, and the entries that they used."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ovaction.records.changes import FileUse
from ovaction.side_files.differences import side_file_changes
from ovaction.side_files.meaning import meaning_of, meaning_of_metadata
from ovaction.side_files.summary import METADATA, summary_of


def read(name, content):
    if name == METADATA:
        return meaning_of_metadata(content)
    return meaning_of(name, (content if isinstance(content, str) else json.dumps(content)).encode())


def uncovered(name, old, new, use):
    changes = side_file_changes({name: read(name, old)}, {name: read(name, new)}, {name: use})
    assert changes
    return [one.what for one in changes if not one.harmless]


def config(names, **more):
    return {"id2label": dict(enumerate(names)), "label2id": {name: n for n, name in enumerate(names)}} | more


def tokenizer(tokens="abcd", merges=("a b",), added=()):
    vocab = {token: number for number, token in enumerate(tokens)}
    added = [{"id": 4 + number, "content": token} for number, token in enumerate(added)]
    return {"model": {"vocab": vocab, "merges": merges}, "added_tokens": added}


FIRST_TWO = FileUse(None, (0, 1))
LABELS = FileUse(("id2label",), (0, 1))
CACHE = "runtime_options/KV_CACHE_PRECISION"


@pytest.mark.parametrize(
    ("name", "old", "new", "use", "is_covered"),
    [
        ("labels.txt", "a\nb\nc", "b\na\nc", FIRST_TWO, True),
        ("labels.txt", "a\nb\nc", "c\nb\na", FIRST_TWO, False),
        ("labels.txt", "a\nb", "a\nb\nc", FIRST_TWO, False),
        ("labels.txt", "a\nb\nc", "\0", FIRST_TWO, False),
        ("config.json", config("abc"), config("bac"), LABELS, True),
        ("config.json", config("abc"), config("acb"), LABELS, False),
        ("config.json", config("abc"), config("abc") | {"label2id": config("bac")["label2id"]}, LABELS, False),
        ("config.json", config("ab", threshold=0.5), config("ba", threshold=0.9), LABELS, False),
        ("config.json", config("abc"), {}, LABELS, False),
        ("config.json", {"mean": [1, 2, 3]}, {"mean": [1, 2, 4]}, FileUse(("mean",), ()), True),
        ("tokenizer.json", tokenizer(), tokenizer("bacd"), FIRST_TWO, True),
        ("tokenizer.json", tokenizer(), tokenizer("abdc"), FIRST_TWO, False),
        ("tokenizer.json", tokenizer(), tokenizer(merges=["b a"]), FIRST_TWO, False),
        ("tokenizer.json", tokenizer(), tokenizer(merges=["b a"]), FileUse(), True),
        ("tokenizer.json", tokenizer(added="x"), tokenizer(added="y"), FIRST_TWO, False),
        ("tokenizer.json", tokenizer(), tokenizer(added="y"), FileUse(None, (0,)), False),
        ("tokenizer.json", tokenizer(added="x"), tokenizer(added="y"), FileUse(None, (4,)), True),
        ("vocab.json", {"a": 0, "b": 0, "c": 5}, {"a": 0, "b": 0, "c": 6}, FIRST_TWO, False),
        (METADATA, {"names": "{0: 'a', 1: 'b', 2: 'c'}"}, {"names": "{0: 'a', 1: 'b', 2: 'd'}"}, FIRST_TWO, False),
        (METADATA, {"character": "a\nb\nc"}, {"character": "b\na\nc"}, FIRST_TWO, True),
        (METADATA, {"character": "a\nb\nc"}, {"character": "a\nc\nb"}, FIRST_TWO, False),
        (METADATA, {"model_info/labels": "a b c"}, {"model_info/labels": "a c b"}, FIRST_TWO, False),
        (METADATA, {}, {CACHE: "u8"}, FileUse(("names",)), False),
        (METADATA, {}, {CACHE: "u8"}, FileUse((CACHE,)), True),
    ],
)
def test_a_difference_is_harmless_only_within_what_was_used(name, old, new, use, is_covered):
    assert (uncovered(name, old, new, use) == []) == is_covered


def test_what_is_not_covered_is_named():
    old, new = config("abcd", threshold=0.5), config("abdc", threshold=0.9)
    assert uncovered("config.json", old, new, LABELS) == [
        "classes 2 and 3 swapped; no sample uses classes 2, 3",
        "threshold: was 0.5, is 0.9",
    ]


def test_an_abridged_file_is_covered_only_as_a_whole():
    before, after = ({"labels.txt": summary_of([first, *map(str, range(2000))])} for first in "ab")
    for use, is_covered in ((FIRST_TWO, False), (FileUse(("0",)), False), (FileUse(), True)):
        assert [one.harmless for one in side_file_changes(before, after, {"labels.txt": use})] == [is_covered]


names = st.lists(st.sampled_from("abcd"), max_size=5)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(names, names, st.sets(st.integers(0, 4)))
def test_a_list_is_covered_exactly_where_every_entry_that_differs_was_used(old, new, used):
    changes = side_file_changes({"labels.txt": old}, {"labels.txt": new}, {"labels.txt": FileUse(None, tuple(used))})
    differing = {position for position in range(5) if old[position : position + 1] != new[position : position + 1]}
    assert all(one.harmless for one in changes) == (differing <= used)
