from pathlib import Path

import msgspec
import pytest
from config.settings_page import page

from ovaction.config.declaration import declared_in
from ovaction.config.differences import weaker_plan, weaker_run
from ovaction.config.options import Options
from ovaction.config.plan import Settings, plan_for
from ovaction.config.schema import parse_config
from ovaction.config.settings import OVERRIDABLE, ComparisonLimits, Config, Rule, Switches
from ovaction.models import DataSet, Model, ShippedData
from ovaction.sources.fetch.fetching import redact

MODEL = Model("a/m.onnx", "/nowhere/a/m.onnx")
RULE = '[[model]]\nmatch = "a"\n'
# For each setting that has a direction: a strict value, a weaker one, and whether going back is listed too.
WEAKER = {
    "device": ('"CPU"', '"GPU"', True),
    "precision": ('"f32"', '"bf16"', True),
    "properties": ("{}", "{ A = 1 }", True),
    "frontend": ('"convert"', '"ir"', True),
    "timeout": ("5", "6", False),
    "tolerance": ('"default"', '"measured"', False),
    "max-drift": (None, "0.1", False),
    "min-agreement": ("0.9", "0.8", False),
    "task": (None, '"rank"', True),
    "usage": (None, '["cache"]', True),
    "reshape": (None, "true", True),
    "reference": ('"onnx"', '"none"', False),
    "seed": ("0", "1", True),
    "corners": ("true", "false", False),
    "max-slowdown": ("9", "0", False),
    "max-memory-growth": (None, "2", False),
    "zoo-url": (None, '"https://me:secret@example.com"', True),
    "zoo-index": (None, '"i.json"', True),
    "against": ('"base"', None, False),
    "openvino": (None, '"latest"', True),
    "memory-limit": ('"900M"', '"1G"', False),
    "inputs": (None, "{ x = { value = 0 } }", True),
    "samples": ('"*.npz"', None, False),
    "derived-from": ('"n.onnx"', None, False),
    "postprocess": (None, "[{ output = 0, ignore = true }]", False),
}


def options(text):
    return Options(config=parse_config(text.encode(), "c"))


def weakened(before, after, model=MODEL):
    old, new = options(before), options(after)
    of_the_run = list(weaker_run(old, new, redact))
    return of_the_run + list(weaker_plan(plan_for(model, old), plan_for(model, new), of_the_run))


def test_the_manuals_reference_is_current():
    current = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert current == page(), "run: python tests/config/settings_page.py > docs/settings.md"


@pytest.mark.parametrize("owner", [Config, Switches, Rule])
def test_every_key_is_declared(owner):
    inherited = {one.name for one in OVERRIDABLE} | {"match"} if owner is Rule else set()
    assert {one.name for one in declared_in(owner)} | inherited == set(owner.__struct_fields__)


@pytest.mark.parametrize("declared", OVERRIDABLE, ids=lambda declared: declared.key)
def test_a_rule_outranks_the_top_level_and_only_what_shapes_a_result_is_in_the_cache_key(declared):
    value = WEAKER[declared.key][1] if declared.key in WEAKER else "0.5"
    line = f"{declared.key} = {'true' if declared.value_type is bool else value}\n"
    plain, at_top, by_rule = (plan_for(MODEL, options(text)) for text in ("", line, RULE + line))
    assert plain.value_of(declared.name) != by_rule.value_of(declared.name) == at_top.value_of(declared.name)
    same_key = msgspec.msgpack.encode(plain.settings) == msgspec.msgpack.encode(by_rule.settings)
    assert same_key == (declared.name in ComparisonLimits.__struct_fields__)


def test_spelling_out_a_default_leaves_the_cache_key_alone():
    spelt = plan_for(MODEL, options('timeout = 600\ndevice = "CPU"')).settings
    assert msgspec.msgpack.encode(spelt) == msgspec.msgpack.encode(Settings())


@pytest.mark.parametrize("key", WEAKER)
def test_a_weaker_value_is_listed_once_and_a_stricter_one_is_not(key):
    strict, weak, either_way = WEAKER[key]
    start = "" if key in Config.__struct_encode_fields__ else RULE
    before, after = (f"{start}{key} = {value}" if value else "" for value in (strict, weak))
    (found,) = (one for one in weakened(before, after) if one.detail.startswith(f"{key}: "))
    assert found.subject in (key, MODEL.id) and "secret" not in found.detail
    assert any(one.detail.startswith(f"{key}: ") for one in weakened(after, before)) == either_way
    assert weakened(after, after) == []


def test_a_setting_for_generated_inputs_does_not_weaken_a_model_with_test_data():
    shipped = Model("a/m.onnx", "/nowhere/m.onnx", ShippedData((DataSet("set"),)))
    assert weakened("corners = true", 'seed = 1\nreference = "none"', shipped) == []
