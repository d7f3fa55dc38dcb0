"""A file beside a model is a side file by what it is, and any other that changed is named."""

import json

import numpy as np
import pytest
from sources.pairs import ABS, COS, EXTERNAL, NEG, change, commit, pair, planned, rule
from sources.servers import IR
from zoos import one_op

MODEL = one_op("Neg", like=np.zeros((1, 3), np.float32)).SerializeToString()
ZOO = {"zoo/a/net.onnx": MODEL, "zoo/b/model.onnx": ABS}
MODULES = {"zoo/a/modules.json": '[{"path": "2_Dense"}]'}


@pytest.mark.parametrize(
    ("more", "path", "old", "new", "name"),
    [
        ({}, "a/net_label.csv", "\ufeffa\r\nb", "\ufeffb\r\na", "model_label.csv"),
        ({}, "a/net.yaml", "mean: 1", "mean: 2", "model.yaml"),
        ({}, "a/config.pbtxt", "max_batch_size: 1", "max_batch_size: 2", "config.pbtxt"),
        ({}, "a/categories.txt", "a\nb\nc\n", "b\na\nc\n", "categories.txt"),
        ({}, "a/categories.txt", "a\nb\nc\n", "b\nc\n", "categories.txt"),
        ({}, "a/birds.csv", "id,name\n0,a\n1,b\n2,c", "id,name\n0,b\n1,a\n2,c", "birds.csv"),
        ({}, "a/map.json", '{"a": 0, "b": 1, "c": 2}', '{"a": 1, "b": 0, "c": 2}', "map.json"),
        ({}, "a/data.yaml", "names: [a, b, c]", "names: [b, a, c]", "data.yaml"),
        ({}, "labels.txt", "a\nb\nc", "b\na\nc", "../labels.txt"),
        ({"zoo/a/config.json": '{"stats": "./mean.npy"}'}, "a/mean.npy", b"\0a", b"\0b", "mean.npy"),
        ({"zoo/a/config.pbtxt": 'output { label_filename: "x.dat" }'}, "a/x.dat", "a", "b", "x.dat"),
        (MODULES, "a/2_Dense/model.safetensors", b"\0a", b"\0b", "2_Dense/model.safetensors"),
    ],
)
def test_a_side_file_is_known_by_what_it_is(more, path, old, new, name):
    commit(ZOO | more | {f"zoo/{path}": old})
    assert name in planned("zoo")["a/net.onnx"].model.side_files
    assert pair("zoo").differ == set()
    change({f"zoo/{path}": new})
    paired = pair("zoo")
    (ours,) = (plan for plan in paired.zoo.plans if plan.model.id == "a/net.onnx")
    assert name in ours.model.side_files.keys() & paired.other.plans["a/net.onnx"].model.side_files.keys()
    assert "a/net.onnx" in paired.differ


@pytest.mark.parametrize("name", ["thresholds.json", "voices.bin", "net_metrics.json", "val.csv"])
@pytest.mark.parametrize("content", ["1\n2\n3\n4\n5\n6", None])
def test_any_other_data_file_that_changed_is_named_though_no_model_runs(name, content):
    commit(ZOO | {f"zoo/a/{name}": "1", "zoo/a/other.onnx": NEG})
    change({f"zoo/a/{name}": content})
    paired = pair("zoo")
    assert (paired.new, [f": a/{name}." in alert for alert in paired.other.alerts]) == ({}, [True])


def test_prose_code_weights_samples_and_new_files_are_not_named():
    names = ["README.md", "LICENSE", "requirements.txt", "export.py", "best.pt", "val.csv", "w.bin"]
    external = {"zoo/a/big.onnx": EXTERNAL.replace(b"weights/w.bin", b"././././w.bin")}
    commit(ZOO | external | {f"zoo/a/{name}": "x\n1" for name in names})
    commit({"ovaction.toml": rule("net.onnx", 'samples = "val.csv"')})
    change({f"zoo/a/{name}": "x\n1\n2" for name in [*names, "openvino_config.json"]})
    paired = pair("zoo")
    assert (paired.differ, paired.other.alerts) == ({"a/net.onnx", "a/big.onnx"}, [])


def test_a_file_that_a_rule_names_keeps_its_name():
    change(ZOO | {"zoo/a/net_label.csv": "a"})
    plans = planned("zoo", model=[{"match": "net.onnx", "side-files": ["*.csv"]}])
    assert list(plans["a/net.onnx"].model.side_files) == ["net_label.csv"]


def test_inferred_side_files_come_from_the_hub_too(hub):
    files = {"onnx/net.onnx": MODEL, "modules.json": b"[]", "2_Dense/model.safetensors": b"\0", "val.csv": b"a\nb\nc"}
    hub.push(files | {"birds.json": json.dumps(list("abc")).encode(), "model.safetensors": b"\0"})
    (plan,) = planned("hf://acme/zoo").values()
    assert set(plan.model.side_files) == {"modules.json", "2_Dense/model.safetensors", "birds.json"}
    assert len(hub.asked_for) == 4


def parts(plans):
    names = {
        name: {role: path.rpartition("/")[2] for role, path in plan.model.parts.items()} for name, plan in plans.items()
    }
    return {name.rpartition("/")[2]: found for name, found in names.items()}


STEMS = ["encoder_model", "decoder_model", "decoder_with_past_model", "decoder_model_merged"]
PLAIN = dict(
    zip(["encoder", "decoder", "decoder_with_past", "decoder_merged"], (f"{s}.onnx" for s in STEMS), strict=True)
)
INT8 = {"decoder": "decoder_model_int8.onnx", "decoder_merged": "decoder_model_merged_int8.onnx"}


def test_the_parts_of_one_suffix_belong_together_and_a_missing_one_is_the_plain():
    stateful = {"encoder": "openvino_encoder_model.xml", "decoder": "openvino_decoder_model.xml"}
    change(dict.fromkeys([*PLAIN.values(), *INT8.values()], NEG) | dict.fromkeys(stateful.values(), IR), "zoo")
    expected = dict.fromkeys(PLAIN.values(), PLAIN) | dict.fromkeys(INT8.values(), PLAIN | INT8)
    assert parts(planned("zoo", formats=["onnx", "ir"])) == expected | dict.fromkeys(stateful.values(), stateful)
    change({"gpt/decoder_model.onnx": NEG, "gpt/decoder_with_past_model.onnx": NEG})
    assert not any(parts(planned("gpt")).values())


def test_a_change_to_one_part_is_a_change_to_all_and_a_shard_has_them_all(hub):
    files = dict.fromkeys([*PLAIN.values(), *INT8.values()], NEG)
    commit(files, ".")
    change({"decoder_model.onnx": COS})
    assert pair(".").differ == set(PLAIN.values())
    assert pair(".", include=["^encoder"]).old["encoder_model.onnx"]["decoder_model.onnx"] == NEG
    hub.push(files)
    assert parts(planned("hf://acme/zoo/decoder_model_int8.onnx")) == {INT8["decoder"]: PLAIN | INT8}
    assert hub.asked_for == set((PLAIN | INT8).values())
