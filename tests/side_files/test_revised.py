"""Added files that outrank others, a template's blanks, and what each export writes anew."""

import json

import pytest

from ovaction.side_files.differences import side_file_changes
from ovaction.side_files.meaning import summaries_of
from ovaction.side_files.revised import as_first_stored

TEMPLATE = "chat_template.jinja"
IN_CONFIG = {"tokenizer_config.json": {"chat_template": "User: \n{{ text }}"}}
MEAN = {"preprocessor_config.json": {"image_mean": 0.5}}


def tokenizer_ir(number, operator="BPETokenizer"):
    """So long that a summary abridges it."""
    port = f'<port names="Result_{number},ids"/>'
    layers = f'<layer name="Const_{number}" type="{operator}"><output>{port}</output></layer>' * 200
    facts = f'<rt_info><info name="OpenVINO Runtime" value="2026.{number}"/></rt_info>'
    return {"openvino_tokenizer.xml": f"<net><layers>{layers}</layers>{facts}</net>"}


@pytest.fixture
def summaries(tmp_path):
    def of(files):
        for name, content in files.items():
            (tmp_path / name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return summaries_of({name: str(tmp_path / name) for name in files}, {})

    return of


@pytest.mark.parametrize(
    ("old", "edits", "is_change"),
    [
        (MEAN, {"processor_config.json": {"image_processor": {"image_mean": 0.4}}}, True),
        (MEAN, {"processor_config.json": {"image_processor": {"image_mean": 0.5}}}, False),
        (MEAN, {"processor_config.json": {"processor_class": "CLIPProcessor"}}, False),
        (IN_CONFIG, {TEMPLATE: "User:\n{{ text }}"}, True),
        (IN_CONFIG, {TEMPLATE: "User: \r\n{{ text }}\r\n"}, False),
        (IN_CONFIG, {"chat_template.json": {"chat_template": "other"}}, True),
        ({TEMPLATE: "a"}, IN_CONFIG, False),
        ({"config.json": {"eos_token_id": 1}}, {"generation_config.json": {"eos_token_id": 2}}, True),
        ({"config.json": {"eos_token_id": 1, "n": 1}}, {"generation_config.json": {"eos_token_id": 1}}, False),
        ({"vocab.txt": "a\nb"}, {"tokenizer.json": {"model": {"vocab": {"a": 1, "b": 0}}}}, True),
        ({"vocab.txt": "a\nb"}, {"tokenizer.json": {"model": {"vocab": {"a": 0, "b": 1}}}}, False),
        ({TEMPLATE: "User: \n{{ text }}"}, {TEMPLATE: "User:\n{{ text }}"}, True),
        ({TEMPLATE: "{{ text }}\n"}, {TEMPLATE: "{{ text }}\n\n"}, True),
        ({TEMPLATE: "a\nb"}, {TEMPLATE: "a\r\nb\r\n"}, False),
        ({"config.json": {"__version__": {"pytorch": "2.1"}}}, {"config.json": {"__version__": {"a": "2.9"}}}, False),
        (tokenizer_ir(1), tokenizer_ir(575), False),
        (tokenizer_ir(1), tokenizer_ir(575, "WordpieceTokenizer"), True),
    ],
)
def test_what_counts_as_a_change(summaries, old, edits, is_change):
    changes = side_file_changes(summaries(old), summaries(old | edits))
    assert any(not one.harmless for one in changes) == is_change


def test_an_earlier_baseline_still_fits_the_same_files(summaries):
    now = summaries(tokenizer_ir(1) | {TEMPLATE: "a \nb\n\n"})
    stored = as_first_stored(now, ())
    assert (stored[TEMPLATE], len(stored), side_file_changes(stored, now)) == (["a", "b"], 2, [])
