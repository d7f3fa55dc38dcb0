"""IRs by themselves and beside other models, in this process and on real OpenVINO."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import openvino as ov
import openvino.opset13 as ops
import pytest
from zoos import write, write_set

from ovaction.config.plan import Plan, Settings
from ovaction.gate.interface import interface_differences
from ovaction.models import DataSet, Model, ShippedData
from ovaction.protocol import Check, CompareModels, Explain
from ovaction.worker.check import check
from ovaction.worker.compare.versions import compare_models
from ovaction.worker.context import Context
from ovaction.worker.explain.diagnose import explain
from ovaction.worker.faults import Fault
from ovaction.worker.model.ir_file import read_ir
from ovaction.worker.model.outline import graph_difference, outline_of
from ovaction.worker.runtimes.on_openvino import converted_by_ovc

W, V = np.random.default_rng(0).normal(size=(2, 8, 8)).astype(np.float32)
RETRAINED = V * np.random.default_rng(1).normal(1, 0.01, V.shape).astype(np.float32)
TWO_LAYERS = "h = MatMul(x, w) t = Tanh(h) y = MatMul(t, v)"


@pytest.fixture
def source(tmp_path_factory):
    def make(steps=TWO_LAYERS, ports="(float[n,8] x) => (float[n,8] y)", **weights):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 17]> g {ports} {{ {steps} }}')
        for name, values in ({"w": W, "v": V} | weights).items():
            if re.search(rf"\b{name}\b", steps):
                model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
        return Model("model.onnx", str(write(tmp_path_factory.mktemp("onnx") / "model.onnx", model)))

    return make


@pytest.fixture
def ir(tmp_path_factory):
    def make(model, fp16=False, sets=()):
        folder = tmp_path_factory.mktemp("ir")
        ov.save_model(converted_by_ovc(model.path) if isinstance(model, Model) else model, folder / "m.xml", fp16)
        shipped = []
        for number, (given, expected) in enumerate(sets):
            name = f"test_data_set_{number}"
            write_set(folder / name, [given], [expected])
            shipped.append(DataSet(name, *((str(folder / name / f"{kind}_0.pb"),) for kind in ("input", "output"))))
        return Model("m.xml", str(folder / "m.xml"), ShippedData(tuple(shipped)))

    return make


def alone(model, **settings):
    with Context() as context:
        return check(Check(model, Settings(**settings)), context).result


def compared(old, new, old_openvino=None):
    job = CompareModels(Plan(old, Settings()), Plan(new, Settings()), old_openvino=old_openvino)
    with Context() as context:
        found = compare_models(job, context)
    assert found.difference.problem is None
    return found


def is_same(found):
    difference = found.difference
    return all(output.same for output in difference.outputs) and not (difference.unreached_weights or found.findings)


def either(one, other):
    return f"y = If(c) <then_branch = a() => (p) {{ p = {one} }}, else_branch = b() => (q) {{ q = {other} }}>"


def recurrent(decay):
    """Its decay shapes only the state."""
    x = ops.parameter([1, 8], np.float32, name="x")
    state = ops.read_value(ops.constant(np.zeros((1, 8), np.float32)), "state")
    total = ops.add(state, x)
    kept = ops.assign(ops.multiply(total, np.full((1, 8), decay, np.float32)), "state")
    return ov.Model([ops.result(total)], [kept], [x])


def test_by_itself_it_runs_and_says_that_no_value_was_checked(source, ir):
    table = np.arange(40, dtype=np.float32).reshape(5, 8)
    result = alone(ir(source("y = Gather(table, ids)", "(int64[n,m] ids) => (float[n,m,8] y)", table=table), True))
    assert (result.status, result.stage, result.reason) == ("passed", "execute", "no-reference")
    assert [check.usage for check in result.checks] == ["cache"]
    assert "derived-from" in result.message and result.inference_seconds is not None
    assert result.generated.shapes == {"ids": (1, 32)} and len(result.generated.sets) > 2
    assert result.interface.outputs[0].shape == ("?", "?", 8) and not result.operators


@pytest.mark.parametrize(
    ("steps", "ending"),
    [
        ("s = Constant<value_ints=[7, 11]>() y = Reshape(x, s)", ("compile", "no-inputs")),
        ("a = Abs(x) n = Neg(a) y = Sqrt(n)", ("execute", "mismatch")),
    ],
)
def test_one_that_nothing_runs_on_is_given_a_rule_to_fill_in(source, ir, steps, ending):
    result = alone(ir(source(steps, "(float[n,m] x) => (float[a,b] y)")))
    assert (result.stage, result.reason) == ending and result.rule


def test_test_data_is_held_to_a_fresh_state(ir):
    sets = [(W[:1], W[:1]), (V[:1], V[:1])]
    right = alone(ir(recurrent(0.5), sets=sets))
    assert (right.status, right.stage, len(right.checks)) == ("passed", "compare", 2)
    assert alone(ir(recurrent(0.5), sets=[(W[:1], V[:1])])).reason == "mismatch"


def test_beam_idx_picks_a_row_that_the_state_has(ir):
    x, beam = ops.parameter([-1, 8], np.float32, name="x"), ops.parameter([-1], np.int32, name="beam_idx")
    state = ops.read_value(ops.multiply(x, np.float32(0)), "state")
    total = ops.add(ops.gather(state, beam, 0), x)
    result = alone(ir(ov.Model([ops.result(total)], [ops.assign(total, "state")], [x, beam])))
    assert result.generated.shapes == {"x": (1, 8), "beam_idx": (1,)}
    assert any("batch of 3" in name for name in result.generated.sets)


def test_a_weight_that_shapes_only_the_state_is_a_change(ir):
    difference = compared(ir(recurrent(0.5)), ir(recurrent(0.9))).difference
    assert difference.graph.changed_weight_count == 1
    assert difference.drift == pytest.approx(0.4 / 1.5, rel=1e-3)


def test_a_second_conversion_is_identical(source, ir):
    assert compared(ir(source(), True), ir(source(), True)).difference.identical


@pytest.mark.parametrize(("old", "new"), [("onnx", "fp16"), ("fp16", "onnx"), ("fp32", "fp16"), ("fp32", "onnx")])
def test_a_conversion_passes_and_retrained_weights_do_not(source, ir, old, new):
    forms = {"onnx": lambda model: model, "fp32": ir, "fp16": lambda model: ir(model, True)}
    before = forms[old](source())
    converted = compared(before, forms[new](source()))
    assert is_same(converted) and not interface_differences(*converted.interfaces)
    if "onnx" in (old, new):
        assert not converted.difference.graph.operators and not converted.difference.graph.changed_weights
    retrained = compared(before, forms[new](source(v=RETRAINED)))
    assert not is_same(retrained) and retrained.difference.graph.first_moved == "y"


def test_weights_in_16_bits_on_both_sides_widen_no_bound(source, ir):
    found = compared(ir(source(), True), ir(source(v=V * np.float32(1.002)), True))
    assert not is_same(found) and found.difference.graph.changed_weights == ("input 1 of y",)


def test_steps_that_rounding_flips_in_a_quantized_model_are_no_change(ir):
    weights = np.random.default_rng(2).normal(size=(4096, 64)).astype(np.float32)

    def quantized(gain):
        x, limits = ops.parameter([1, 4096], np.float32, name="x"), np.float32([-1, 1, -1, 1])
        bent = ops.tanh(ops.multiply(x, np.float32(gain)))
        steps = ops.fake_quantize(bent, *map(ops.constant, limits), 256)
        return ir(ov.Model([ops.matmul(steps, weights, False, False)], [x]))

    nudged = compared(quantized(1.5), quantized(1.5001))
    assert is_same(nudged) and nudged.difference.drift > 2e-4
    assert not is_same(compared(quantized(1.5), quantized(1.53)))


def test_operators_have_the_names_that_the_ir_gives_them(source, ir):
    graph = compared(ir(source()), ir(source(TWO_LAYERS.replace("Tanh", "Relu")))).difference.graph
    assert graph.operators == {"ReLU": (0, 1), "Tanh": (1, 0)} and not graph.changed_weight_count


def test_inputs_are_aimed_at_a_limit_that_moved(source, ir):
    def clamped(limit):
        x = ops.parameter([1, 8], np.float32, name="x")
        return ir(ov.Model([ops.clamp(x, -limit, limit)], [x]))

    (output,) = compared(clamped(50.0), clamped(60.0)).difference.outputs
    assert not output.same and output.only_aimed


def test_a_change_inside_a_branch_is_seen(source, ir):
    def branching(weights):
        steps = either("MatMul(x, w)", "Neg(x)")
        return ir(source(steps, "(bool c, float[n,8] x) => (float[n,8] y)", w=weights))

    assert not is_same(compared(branching(W), branching(V)))


def test_what_conversion_does_to_ports_is_no_difference(source, ir):
    steps = "kept = Dropout(x) y = Relu(kept)"
    original = source(steps, "(float[2] unused, float[n,8] x) => (float[1,m] y)")
    model = converted_by_ovc(original.path)
    model.remove_parameter(model.get_parameters()[0])
    for old, new in [(original, ir(model)), (ir(model), original)]:
        found = compared(old, new)
        assert is_same(found) and not interface_differences(*found.interfaces)
    model.reshape([1, 8])
    model.output().set_names({"scores"})
    changes = interface_differences(*compared(original, ir(model)).interfaces)
    assert {(change.side, change.kind) for change in changes if change.breaks} == {
        ("input", "axis"),
        ("output", "renamed"),
    }


def test_ports_that_were_given_no_names_are_known_by_their_place(ir):
    def unnamed(weights):
        x = ops.parameter([1, 8], np.float32)
        return ir(ov.Model([ops.matmul(x, weights, False, False)], [x]))

    found = compared(unnamed(W), unnamed(V))
    assert not interface_differences(*found.interfaces) and not is_same(found)


def test_another_release_is_the_oracle_and_gives_the_reproducer_its_values(source, ir, tmp_path):
    model = ir(source(), True)
    found = compared(model, model, old_openvino=())
    assert is_same(found) and found.difference.set_count and not found.difference.identical
    with Context() as context:
        explain(Explain(model, Settings(), alone(model), str(tmp_path), good_openvino=()), context)
    assert json.loads((tmp_path / "case.json").read_text())["sets"]
    write(tmp_path / "model.bin", bytes(len((tmp_path / "model.bin").read_bytes())))
    ran = subprocess.run([sys.executable, tmp_path / "repro.py"], capture_output=True, text=True)
    assert ran.returncode == 1 and "RMS" in ran.stdout


def test_rt_info_is_metadata_but_for_how_the_file_was_made(source, ir):
    original = source()
    proto = onnx.load(original.path)
    onnx.helper.set_model_props(proto, {"names": "cat dog"})
    onnx.save(proto, original.path)
    model = converted_by_ovc(original.path)
    model.set_rt_info("YOLO", ["model_info", "model type"])
    model.set_rt_info("2.0", ["nncf", "version"])
    found = {entry.key: entry.value for entry in read_ir(ir(model).path).proto.metadata_props}
    assert found == {"names": "cat dog", "model_info/model type": "YOLO"}


def test_any_edit_of_an_attribute_is_read_or_refused(source, ir):
    steps = "i = Constant<value_int=1>() g = Gather<axis=1>(x, i) r = Relu(g) " + either("Neg(r)", "Abs(r)")
    path = ir(source(steps, "(bool c, float[n,8] x) => (float[n] y)"), True).path
    text, random = Path(path).read_text(), np.random.default_rng(0)
    values = list(re.finditer(r'(?<==")[^"]*|(?<=<dim>)[^<]*', text))
    others = ["", "-1", "9" * 30, "1,", "?", "nan", *sorted({value[0] for value in values})]
    reasons = set()
    for value in random.choice(np.array(values, object), 400):
        write(Path(path), text[: value.start()] + random.choice(others) + text[value.end() :])
        try:
            graph_difference(*[outline_of(path)] * 2)
        except Fault as fault:
            reasons.add(fault.reason)
    assert reasons <= {"not-onnx", "external-data-corrupt"} and reasons
