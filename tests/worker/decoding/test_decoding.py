import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
from decoders import (
    POSITIONS,
    WIDTH,
    WORDS,
    as_text,
    blurred,
    decoder,
    deploy,
    exact_logits,
    merged,
    renamed,
    sampled_tokens,
    softmax,
    tokenizer,
)
from msgspec.structs import replace
from zoos import write

from ovaction.config.plan import Plan, Settings
from ovaction.gate.verdict import Limits, verdict
from ovaction.models import Model
from ovaction.protocol import ChooseInputs, Hooks, LoadModel, TakeTurn
from ovaction.records.results import Result
from ovaction.worker import timing
from ovaction.worker.checks.decoder import with_cache_check
from ovaction.worker.compare.decoders import PassageSeries
from ovaction.worker.compare.engine import run_both
from ovaction.worker.context import Context
from ovaction.worker.drivers.logits import divergence, step_of
from ovaction.worker.drivers.recognise import recognise
from ovaction.worker.runtimes.version import version_of

TOKENS = list(sampled_tokens())
TEXT = as_text(TOKENS)
OPEN_SIZES = {"sizes": ("heads", "size")}


@pytest.fixture
def version(tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())

    def made(proto, config=None, words=range(WORDS), text=None, **settings):
        folder = deploy(next(folders), proto, config, words)
        side_files = {path.name: str(path) for path in folder.glob("*.json")}
        samples = (str(write(folder / "text.txt", text)),) if text else ()
        model = Model("m", str(folder / "model.onnx"), samples=samples, side_files=side_files)
        return version_of(model, Settings(**settings), Hooks(), context)

    with Context() as context:
        yield made


def own_test(version):
    return with_cache_check(Result("passed", "compare"), version, version.compiled(), version.context)


def compared(old, new, aimed_tokens=()):
    series = PassageSeries(recognise(old), recognise(new), aimed_tokens)
    run_both([series], lambda side: (old if side == "old" else new).compiled())
    measured = series.measurements()
    return replace(measured, quality=verdict(measured, Limits()).quality)


@pytest.mark.parametrize(
    ("export", "checks"),
    [
        ({}, 2),
        ({"positions": False, "ids": "int32"}, 1),
        ({"cache": "float16"}, 2),
        ({"quantized": True}, 2),
        ({"last_only": True} | OPEN_SIZES, 2),
    ],
)
def test_a_sound_export_agrees_with_itself(version, export, checks):
    result = own_test(version(decoder(**export), {"num_attention_heads": 1, "hidden_size": WIDTH}, words=None))
    assert (result.status, result.decoding.cache_agrees, result.warnings) == ("passed", True, ())
    assert [check.passed for check in result.checks] == [True] * checks


@pytest.mark.parametrize(
    ("export", "step", "layer", "padded"),
    [
        ({"damage": "swapped"}, 1, 1, False),
        ({"damage": "swapped", "quantized": True}, 1, 1, False),
        ({"damage": "forgotten"}, 2, 1, False),
        ({"damage": "positions-restart"}, 1, 0, False),
        ({"damage": "bidirectional"}, 1, 1, False),
        ({"damage": "padding-seen"}, 0, None, True),
    ],
)
def test_a_damaged_cache_fails_with_its_first_step_and_layer(version, export, step, layer, padded):
    result = own_test(version(decoder(**export), words=None))
    found = result.decoding.mismatch
    assert (result.status, result.reason, result.decoding.cache_agrees) == ("failed", "cache-mismatch", False)
    assert (found.step, found.layer, found.padded) == (step, layer, padded)


def test_the_cache_shows_damage_that_the_noise_of_quantization_hides_in_the_logits(version):
    def faint(weight):
        return weight / 20

    result = own_test(version(decoder(damage="swapped", quantized=True, to_k1=faint, to_v1=faint)))
    found = result.decoding.mismatch
    assert (result.reason, found.layer, found.error) == ("cache-mismatch", 1, None)


def test_with_no_cache_only_causality_or_the_config_tells_a_decoder(version):
    causal, masked = decoder(cache=None), decoder(cache=None, damage="bidirectional")
    assert recognise(version(causal))
    assert recognise(version(decoder(cache=None, quantized=True)))
    assert not recognise(version(masked))
    assert not recognise(version(decoder(cache=None, head=lambda head: head[:, :9])))
    assert not recognise(version(causal, {"architectures": ["GPT2ForTokenClassification"]}))
    result = own_test(version(causal, {"architectures": ["GPT2LMHeadModel"]}))
    assert (result.decoding.cache_agrees, result.checks) == (None, ())
    assert own_test(version(masked)) == Result("passed", "compare")


@pytest.mark.parametrize(
    ("proto", "word"),
    [
        (decoder(inputs=["float[batch,heard,4] encoder_hidden_states"]), "encoder-decoder"),
        (decoder(inputs=["float[1] temperature"]), "temperature"),
        (decoder(**OPEN_SIZES), "config.json"),
        (renamed(decoder(), {"present.1.key": "other"}), "past_key_values.1.key"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_look_alike_is_tested_as_before_with_a_note(version, proto, word):
    result = own_test(version(proto))
    assert (result.status, result.decoding, result.checks) == ("passed", None, ())
    assert [word in warning for warning in result.warnings] == [True]


@pytest.mark.parametrize("proto", [decoder(), decoder(cache=None), decoder(last_only=True), merged()], ids=range(4))
def test_perplexity_is_that_of_the_exact_model_however_it_must_be_fed(version, proto):
    chances = [softmax(exact_logits(tokens))[range(len(tokens) - 1), tokens[1:]] for tokens in TOKENS]
    result = own_test(version(proto, text=TEXT))
    assert (result.status, result.quality.metric, result.quality.samples) == ("passed", "perplexity", len(TOKENS))
    assert result.quality.new == pytest.approx(math.exp(-np.log(chances).mean()), rel=1e-4)


def test_a_text_longer_than_the_positions_is_cut_into_windows_that_leave_no_token_out(version):
    tokens = [token for row in TOKENS for token in row]
    windows = [tokens[start : start + POSITIONS] for start in range(0, len(tokens) - 1, POSITIONS - 1)]
    chances = np.concatenate([softmax(exact_logits(row))[range(len(row) - 1), row[1:]] for row in windows])
    quality = own_test(version(decoder(), text=as_text([tokens]))).quality
    assert len(chances) == len(tokens) - 1
    assert quality.new == pytest.approx(math.exp(-np.log(chances).mean()), rel=1e-4)


def test_text_without_a_tokenizer_is_bad_data_that_names_the_file(version):
    result = own_test(version(decoder(), words=None, text=TEXT))
    assert (result.reason, "tokenizer.json" in result.message) == ("bad-test-data", True)


def test_another_export_of_the_same_model_is_the_same(version):
    found = compared(version(decoder()), version(decoder(cache=None, ids="int32")))
    assert [(output.output, output.same) for output in found.difference.outputs] == [("logits", True)]
    assert (found.decoding.same_token, found.quality, found.difference.lost) == (1, None, None)
    assert found.decoding.kl < 1e-8
    assert [(each.old, each.new) for each in found.decoding.continuations] == [((), ())] * 4


def test_a_broken_cache_shows_in_the_tokens_with_no_text_and_no_tokenizer(version):
    found = compared(version(decoder(), words=None), version(decoder(damage="swapped"), words=None))
    assert (found.difference.outputs[0].same, found.decoding.kl > 0.1, found.decoding.same_token < 0.9) == (
        False,
        True,
        True,
    )
    differing = [each for each in found.decoding.continuations if each.old]
    assert differing and all(each.old[0] != each.new[0] and each.shared for each in differing)


def test_a_new_version_that_fails_through_its_cache_loses_sets(version):
    lost = compared(version(decoder()), version(decoder(damage="forgotten"))).difference.lost
    assert (lost.first, lost.count >= 4) == ("prompt 1", True)


@pytest.mark.parametrize(
    "change",
    [{"window": 60}, {"places": lambda table: table[:70]}, {"damage": "padding-seen"}, {"damage": "one-at-a-time"}],
)
def test_text_covers_no_change_that_it_does_not_reach(version, change):
    found = compared(version(decoder(), text=TEXT), version(decoder(**change), text=TEXT))
    logits = found.difference.outputs[0]
    assert (logits.same, logits.only_aimed) == (False, True)
    assert (found.quality.direction, found.quality.outputs) == ("no-worse", ())


def test_a_change_to_the_logit_of_one_rare_token_or_to_another_output_is_seen(version):
    def one_column(head):
        return np.where(np.arange(WORDS) == 123, head * 1.05, head)

    old = version(decoder(hidden=True))
    found = compared(old, version(decoder(hidden=True, head=one_column))).difference.outputs
    assert [(output.output, output.same) for output in found] == [("logits", False), ("hidden", True)]


def test_text_gives_the_direction_and_the_mean_divergence(version):
    sound, worse = version(decoder(), text=TEXT), version(decoder(head=blurred), hide_samples=True, max_drop=5.0)
    found = compared(sound, worse)
    quality = found.quality
    assert (quality.direction, quality.max_drop, quality.samples) == ("worse", 0.01, len(TOKENS))
    assert (quality.outputs, quality.side_files, found.difference.outputs[0].data_set) == (("logits",), (), "the text")
    assert quality.broken and all(sample.text is None for sample in quality.broken)
    assert not any(each.prompt in TEXT for each in found.decoding.continuations)
    back = compared(version(decoder(head=blurred)), sound)
    assert (back.quality.direction, back.quality.new) == ("better", pytest.approx(quality.old))
    assert all(each.prompt in TEXT for each in back.decoding.continuations)


def test_texts_that_come_with_a_change_do_not_outvote_the_others(version):
    junk = np.random.default_rng(0).integers(WORDS, size=(30, 16))
    flattened = version(decoder(head=lambda head: head / 4), text=as_text(junk))
    assert compared(version(decoder(), text=TEXT), flattened).quality.direction == "worse"


def test_two_tokenizers_are_compared_by_the_byte_each_on_its_own_tokens(version):
    reversed_model = decoder(words=lambda table: table[::-1], head=lambda head: head[:, ::-1])
    old, backwards = version(decoder(), text=TEXT), range(WORDS)[::-1]
    found = compared(old, version(reversed_model, words=backwards))
    assert (found.quality.new, found.quality.side_files) == (pytest.approx(found.quality.old), ("tokenizer.json",))
    assert found.quality.old < own_test(old).quality.new ** 0.5
    assert [each.new for each in found.decoding.continuations] == [()] * 4
    assert compared(old, version(decoder(), words=backwards)).quality.direction == "worse"


def test_a_tokenizer_that_loses_the_words_is_not_better_for_leaving_less_to_predict(version):
    flat = decoder(head=lambda head: head / 100)
    new = version(flat)
    dropping = json.loads(tokenizer()) | {
        "normalizer": {"type": "Replace", "pattern": {"String": " w1"}, "content": ""}
    }
    write(Path(new.model.side_files["tokenizer.json"]), json.dumps(dropping))
    found = compared(version(flat, text=TEXT), new)
    assert (found.quality.new < found.quality.old, found.quality.direction, len(found.difference.notes)) == (
        True,
        "unsure",
        1,
    )


@pytest.mark.parametrize("noise", [0.003, 0.1, 1.0])
def test_the_few_logits_that_are_kept_give_nearly_the_divergence_of_all(noise):
    random = np.random.default_rng(0)
    old = random.standard_normal((60, 20_000)).astype(np.float32) * 3
    new = old + random.standard_normal(old.shape).astype(np.float32) * noise
    before, after = softmax(old.astype(float)), softmax(new.astype(float))
    kept = [step_of(row, index, None) for index, row in enumerate(old)]
    estimate = [divergence(step, step_of(row, 0, None, step)) for step, row in zip(kept, new, strict=True)]
    assert np.mean(estimate) == pytest.approx((before * np.log(before / after)).sum(axis=1).mean(), rel=0.05)


def test_tokens_that_are_aimed_at_show_a_row_that_no_other_reaches(version):
    def one_row(table):
        return np.where(np.arange(len(table))[:, None] == 4321, -table, table)

    words = np.random.default_rng(0).standard_normal((5000, WIDTH)).astype(np.float32)
    old, new = (version(decoder(words=table, head=words.T / 2), words=None) for table in (words, one_row(words)))
    assert compared(old, new).difference.outputs[0].same
    logits = compared(old, new, aimed_tokens=[4321]).difference.outputs[0]
    assert (logits.same, logits.only_aimed) == (False, True)


def test_a_turn_of_timing_gives_the_first_token_and_the_later_ones_apart(version, tmp_path):
    made, file = version(decoder()), str(tmp_path / "inputs")
    plan = Plan(made.model, made.settings)
    jobs = ChooseInputs(plan, plan, file, file), LoadModel(made.model, made.settings, file), TakeTurn(2)
    answers = [timing.answer(job, made.context) for job in jobs]
    assert [(answer.problem, bool(answer.first_token)) for answer in answers] == [(None, False)] * 2 + [(None, True)]
