import json
import tomllib
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovaction.config.matching import matcher
from ovaction.config.options import Options, overlay
from ovaction.config.plan import plan_for, unmatched_rules
from ovaction.config.rules import toml_match
from ovaction.config.schema import MAX_CONFIG_BYTES, json_schema, parse_config, parse_size
from ovaction.errors import ConfigError
from ovaction.models import DataSet, Model, ShippedData
from ovaction.records.runs import Shard

FULL = """
sources = ["models"]
rtol = 1e-2
memory-limit = "2G"

[[model]]
match = "vision/**"
atol = 1
xfail = "execute"
reason = "drifts, größer"
properties = { NUM_STREAMS = 1 }
inputs.x = { shape = [1, 3], range = [0, 9] }
postprocess = [{ output = 2, drop = -1 }, { output = "boxes", add-axis = 0 }]
"""


def options(text="", flags=None, **more):
    return Options(config=overlay(parse_config(text.encode(), "c"), flags or {}), flags=flags or {}, **more)


def plan(text, model_id="a/b/model.onnx", flags=None, **more):
    return plan_for(Model(model_id, "/nowhere/model.onnx"), options(text, flags, **more))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("rtoll = 1", 'unknown key "rtoll". Did you mean "rtol"?'),
        ("fail_on = 'never'", 'Did you mean "fail-on"?'),
        ("[[model]]\nmatch='a'\n[[model]]\nmatch='b'\nxfial='import'", 'in [[model]] rule 2. Did you mean "xfail"?'),
        ("[[model]]\nmatch='a'\njobs=2", "is a top-level key"),
        ("[[model]]\nmatch='a'\ninputs.x.shap=[1]", 'Did you mean "shape"?'),
        ("[model]\nmatch='a'", "double brackets"),
        ("[[model]]\natol=1", "match"),
        ("[[model]]\nmatch='a'\nxfail='yes'", "not one of: import, execute"),
        ("precision = 'fp32'", "not one of: f32, bf16, f16, native"),
        ("rtol = -1", "rtol"),
        ("atol = nan", "atol"),
        ("atol = inf", "atol"),
        ("rtol = '1e-3'", "Expected `float`"),
        ("jobs = 0", "jobs"),
        ("memory-limit = 'lots'", "like 512M"),
        ("include = ['*.onnx']", "not a regular expression"),
        ("properties.INFERENCE_PRECISION_HINT = 'f16'", 'use the key "precision"'),
        ("samples = '*.npz'", "belongs in a rule"),
        ("[[model]]\nmatch='a'\naccept='1f'", 'needs a "reason"'),
        ("[[model]]\nmatch='a'\nfrontend='x'", "not one of: convert, decode, ir"),
        ("presets = ['zoo']", "not one of: onnx-model-zoo"),
        ("[[model]]\nmatch='a'\npostprocess=[{output=0}]", "exactly one of"),
        ("rtol = ", "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * (MAX_CONFIG_BYTES + 1), "the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_config_names_the_cause(text, said):
    with pytest.raises(ConfigError) as error:
        parse_config(text.encode(), "ovaction.toml")
    assert said in str(error.value)
    assert "ovaction.toml" in str(error.value)


def test_a_config_saved_on_windows_reads_the_same():
    assert parse_config(FULL.replace("\n", "\r\n").encode("utf-8-sig"), "c") == parse_config(FULL.encode(), "c")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused_with_the_fix(encoding):
    with pytest.raises(ConfigError, match="Save it as UTF-8"):
        parse_config(FULL.encode(encoding), "c")


@given(st.one_of(st.binary(), st.text().map(lambda text: FULL.encode() + text.encode())))
def test_any_bytes_give_a_config_or_a_clear_error(content):
    try:
        assert parse_config(content, "c").timeout > 0
    except ConfigError as error:
        assert str(error).startswith("c")


def test_the_published_schema_is_current_and_agrees_with_the_reader():
    schema = json.loads((Path(__file__).parents[2] / "docs/ovaction.schema.json").read_text())
    assert schema == json.loads(json.dumps(json_schema())), "run: ovaction schema > docs/ovaction.schema.json"
    jsonschema.validate(tomllib.loads(FULL), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"rtoll": 1}, schema)


@pytest.mark.parametrize(("text", "size"), [("2G", 2**31), ("1.5 GiB", 3 * 2**29), ("512mb", 2**29), ("100", 100)])
def test_sizes_are_powers_of_1024(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("pattern", "model_id", "matches"),
    [
        ("bidaf", "text/bidaf/model.onnx", True),
        ("bidaf", "text/bidaf-9/model.onnx", False),
        ("*.onnx", "a/b/c.onnx", True),
        ("vision/**/candy-9/*", "vision/style/candy-9/model.onnx", True),
        ("vision/**/candy-9/*", "other/vision/candy-9/model.onnx", False),
        ("vision/style", "vision/style/candy-9/model.onnx", True),
        ("./net.onnx", "sub/net.onnx", False),
        ("net.onnx", "../models/net.onnx", True),
    ],
)
def test_a_rule_matches_a_path_or_any_one_name(pattern, model_id, matches):
    assert bool(matcher(pattern)(model_id)) == matches


@given(st.lists(st.text("ab*?[]\\\"'#!{}é-^ \n", min_size=1), min_size=1, max_size=3).map("/".join))
def test_a_printed_rule_matches_its_model_and_no_other(model_id):
    matches = matcher(tomllib.loads(f"match = {toml_match(model_id)}")["match"])
    assert matches(model_id)
    assert not matches(f"x{model_id}")
    assert not matches(f"x/{model_id}")


def test_settings_apply_from_the_weakest_layer_to_the_strongest(tmp_path):
    (tmp_path / "data.json").write_text('{"atol": 3}')
    data = ShippedData((DataSet("set"),), (str(tmp_path / "data.json"),))
    rules = "[[model]]\nmatch='a'\natol=4\n[[model]]\nmatch='b'\natol=5\n"
    layers = [
        ("", {}, ShippedData(), 1e-7, "the default"),
        ("atol=1", {}, ShippedData(), 1, "the config"),
        ("atol=1", {"atol": 2}, ShippedData(), 2, "--atol"),
        ("atol=1", {"atol": 2}, data, 3, "data.json"),
        (f"atol=1\n{rules}", {"atol": 2}, data, 5, 'the rule "b"'),
    ]
    for text, flags, shipped, atol, source in layers:
        bound = plan_for(Model("a/b/m.onnx", "/m.onnx", shipped), options(text, flags)).settings.bound
        assert (bound.rtol, bound.atol) == (1e-3, atol)
        assert bound.source.endswith(source)


def test_a_rule_for_another_device_does_not_apply():
    rule = "[[model]]\nmatch='a'\ndevice='GPU'\nxfail='import'"
    assert plan(rule).xfail is None
    assert plan(rule, flags={"device": "GPU"}).xfail.test == "import"


def test_no_xfail_turns_off_rules_and_flags():
    assert plan("", xfail=("a/b",)).xfail
    assert plan("[[model]]\nmatch='a'\nxfail='import'", xfail=("a/b",), no_xfail=True).xfail is None


def test_a_rule_that_matches_nothing_draws_a_warning():
    (warning,) = unmatched_rules(options("[[model]]\nmatch='a'\n[[model]]\nmatch='typo'"), ["a/m.onnx"])
    assert '"typo"' in warning


@given(st.text(), st.integers(1, 9))
def test_every_id_is_in_exactly_one_shard(model_id, count):
    assert sum(Options(shard=Shard(index, count)).in_shard(model_id) for index in range(1, count + 1)) == 1
