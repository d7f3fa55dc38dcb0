import itertools
import json
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
from encoder_decoders import BANDS, PREPROCESSORS, RATE, export, samples, sentences, spelt, tones
from zoos import write

from ovaction.config.plan import Plan, Settings
from ovaction.gate.verdict import Limits, verdict
from ovaction.models import Model
from ovaction.protocol import CompareModels, Hooks
from ovaction.records.results import Result
from ovaction.sources.discover.side_files import SideFileFinder
from ovaction.worker.cases.samples.audio import LogMel
from ovaction.worker.checks.decoder import with_cache_check
from ovaction.worker.compare.versions import compare_models
from ovaction.worker.context import Context
from ovaction.worker.drivers.token_rules import TokenRules
from ovaction.worker.runtimes.version import version_of

LEADS = {"onnx": "decoder_model.onnx", "merged": "decoder_model_merged.onnx", "ir": "openvino_decoder_model.xml"}


@pytest.fixture
def model(tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())

    def made(kind, layout="onnx", table=None, part=None, **changes):
        path = str(export(next(folders), kind, layout, **changes) / (part or LEADS[layout]))
        beside = SideFileFinder(os.listdir, lambda _: False)
        given = {"samples": (str(table),), "listed_samples": tuple(map(str, table.parent.iterdir()))} if table else {}
        return Model("m", path, side_files=beside.of(path), parts=beside.parts_of(path), **given)

    return made


def own_test(model, **settings):
    with Context() as context:
        version = version_of(model, Settings(**settings), Hooks(), context)
        return with_cache_check(Result("passed", "compare"), version, version.compiled(), context)


def compared(old, new, on_reference=False, **settings):
    job = CompareModels(Plan(old, Settings(**settings)), Plan(new, Settings(**settings)), on_reference=on_reference)
    with Context() as context:
        measured = compare_models(job, context)
    ruling = verdict(measured, Limits())
    return measured, ruling, {objection.kind for objection in ruling.objections}


@pytest.mark.parametrize(
    ("layout", "kind", "metric"), [("merged", "sound", "wer"), ("ir", "picture", "cer"), ("onnx", "text", "perplexity")]
)
def test_a_sound_export_agrees_with_itself_and_with_its_labels(model, tmp_path, layout, kind, metric):
    result = own_test(model(kind, layout, samples(tmp_path / "data", kind)), labels="right")
    assert (result.status, result.decoding.cache_agrees, result.warnings) == ("passed", True, ())
    assert (result.quality.metric, result.quality.samples) == (metric, 12)
    assert result.quality.new == pytest.approx(1 if kind == "text" else 0, abs=0.02 * (kind == "text"))


@pytest.mark.parametrize(
    ("layout", "damage"),
    [("ir", "swapped"), ("onnx", "restarts"), ("onnx", "cross-swapped"), ("merged", "swapped")],
)
def test_a_damaged_cache_disagrees_with_a_full_pass(model, layout, damage):
    assert own_test(model("sound", layout, damage=damage)).reason == "cache-mismatch"


def test_an_onnx_export_and_its_stateful_ir_are_the_same_in_tokens(model):
    kind = "sound"
    measured, _, kinds = compared(model(kind), model(kind, "ir"))
    assert (kinds, measured.decoding.same_token) == (set(), 1)
    assert "drift" in compared(model(kind), model(kind, "ir", damage="swapped"))[2]


@pytest.mark.parametrize("part", ["decoder_with_past_model.onnx", "encoder_model.onnx"])
def test_a_change_to_the_encoder_alone_shows_from_any_part(model, tmp_path, part):
    table = samples(tmp_path / "data", "sound")
    old, new = (model("sound", table=table, part=part, confuses=confuses) for confuses in ({}, {3: 4, 5: 6}))
    measured, ruling, _ = compared(old, new, labels="right")
    assert (ruling.quality.direction, ruling.quality.old) == ("worse", 0)
    assert ruling.quality.new == np.isin(sentences(12), (3, 5)).mean()
    assert ruling.quality.broken[0].old == ruling.quality.broken[0].label != ruling.quality.broken[0].new
    assert (measured.difference.parts, measured.difference.notes) == (("encoder",), ())


def test_the_reference_can_hold_all_parts_at_once(model):
    assert compared(model("text"), model("text", damage="swapped"), on_reference=True)[2] == {"drift"}


def test_labels_do_not_cover_a_word_of_the_source_that_no_sample_has(model, tmp_path):
    table = samples(tmp_path / "data", "text")
    old, new = model("text", table=table), model("text", table=table, confuses={10: 4})
    _, ruling, kinds = compared(old, new, labels="right")
    assert ruling.quality.passes and kinds & {"drift", "unreached"}


@pytest.mark.parametrize("kind", ["sound", "text"])
def test_without_labels_it_is_agreement_with_both_texts(model, tmp_path, kind):
    table = samples(tmp_path / "data", kind)
    measured, ruling, _ = compared(model(kind, table=table), model(kind, table=table, confuses={3: 4}))
    differing = [words for words in sentences(12) if 3 in words]
    assert (ruling.quality, ruling.agreement.differing) == (None, len(differing))
    shown = [(one.shared + "".join(one.old), one.shared + "".join(one.new)) for one in measured.decoding.continuations]
    shown += [(example.old, example.new) for example in ruling.agreement.examples]
    text = spelt(differing[0])
    assert (text, text.replace("w3", "w4")) in [tuple(one.removesuffix(" w0") for one in pair) for pair in shown]


def test_a_model_that_never_ends_is_cut_off_and_wrong(model, tmp_path):
    table = samples(tmp_path / "data", "sound", 8)
    _, ruling, kinds = compared(
        model("sound", table=table), model("sound", table=table, damage="endless"), labels="right"
    )
    assert (ruling.quality.new, kinds >= {"worse", "died"}) == (1, True)
    assert "never ends" in ruling.quality.broken[0].new


def test_a_clip_that_is_longer_than_the_model_hears_is_named_and_refused(model, tmp_path):
    table = samples(tmp_path / "data", "sound", 5)
    soundfile.write(table.with_name("4.wav"), np.zeros(4 * RATE + 1), RATE)
    result = own_test(model("sound", table=table), labels="right")
    assert result.reason == "bad-test-data" and "4.wav) lasts 4.1 s" in result.message
    measured, _, kinds = compared(model("sound", table=table), model("sound", "ir", table))
    assert kinds == {"failed"} and "4.wav" in measured.difference.problem


def test_a_changed_model_whose_part_cannot_be_read_is_not_compared(model):
    old, new = model("sound"), model("sound")
    write(Path(new.parts["decoder_with_past"]), "no model")
    assert compared(old, new)[2] == {"failed"}
    assert "decoder_with_past can't be read" in own_test(new).warnings[0]


def test_the_features_are_those_of_transformers():
    """Its WhisperFeatureExtractor, 4.57, gives these values for this wave."""
    features = LogMel(PREPROCESSORS["sound"] | {"chunk_length": 30}, RATE)(tones([2, 7]).astype(np.float32))
    assert features.shape == (BANDS, 3000)
    expected = [1.41349, 0.85435, 1.3398, 0.30192, 0.2991, -0.58651]
    assert features[[20, 0, 60, 79, 40, 5], [10, 0, 35, 25, 50, 2999]] == pytest.approx(expected, abs=1e-4)


def test_whisper_detects_its_language_and_then_keeps_to_its_prompt_and_its_bans():
    config = {"lang_to_id": {"<|en|>": 5, "<|de|>": 6}, "task_to_id": {"transcribe": 7, "translate": 8}}
    config |= {"no_timestamps_token_id": 9, "suppress_tokens": [0], "begin_suppress_tokens": [1]}
    logits = np.array([9, 8, 7, 0, 0, 1, 2, 0, 3, 0], np.float32)
    assert [TokenRules(config).choice(logits, at) for at in range(1, 6)] == [6, 7, 9, 2, 1]
    told = TokenRules(config | {"language": "en", "task": "translate"})
    assert [told.choice(logits, at) for at in (1, 2)] == [5, 8]
    english = TokenRules(json.loads('{"forced_decoder_ids": [[1, 9]], "no_timestamps_token_id": 9}'))
    assert [english.choice(logits, at) for at in (1, 2)] == [9, 0]
