"""A state or a cache that no loop has run is never called the same."""

import numpy as np
import openvino as ov
import pytest
from decoders import blurred, decoder, deploy
from openvino import opset13 as ops
from zoos import write

from ovaction.config.plan import Plan, Settings
from ovaction.gate.verdict import Limits, verdict
from ovaction.models import Model
from ovaction.protocol import Check, CompareModels
from ovaction.worker.check import check
from ovaction.worker.compare.versions import compare_models
from ovaction.worker.context import Context

TABLE = np.random.default_rng(0).standard_normal((40, 8)).astype(np.float32)


def port(name, shape, kind=np.int64):
    parameter = ops.parameter(shape, kind, name=name)
    parameter.output(0).set_names({name})
    return parameter


def saved(folder, output, kept, inputs, **more):
    output.output(0).set_names({"logits"})
    ov.save_model(ov.Model([ops.result(output)], [kept], inputs), folder / "m.xml", compress_to_fp16=False)
    return Model("m.xml", str(folder / "m.xml"), **more)


def mamba(folder, decay, name):
    """Its mask covers only the new tokens, and its decay shapes only the state."""
    ids, mask, places = port("input_ids", [1, -1]), port("attention_mask", [1, -1]), port("cache_position", [-1])
    words = ops.multiply(ops.gather(TABLE, ids, 0), ops.unsqueeze(ops.convert(mask, np.float32), 2))
    state = ops.read_value(ops.constant(np.zeros((1, 1, 8), np.float32)), name)
    sums = ops.add(state, ops.cum_sum(words, np.int64(1)))
    kept = ops.assign(ops.multiply(ops.gather(sums, [-1], 1), np.float32(decay)), name)
    return saved(folder, ops.matmul(sums, TABLE, False, True), kept, [ids, mask, places])


def objections(old, new, **settings):
    with Context() as context:
        measured = compare_models(CompareModels(*(Plan(one, Settings(**settings)) for one in (old, new))), context)
    return {objection.kind for objection in verdict(measured, Limits(0.01)).objections}, measured.difference


@pytest.mark.parametrize("name", ["cache_params.past.ssm.0cache_params.present.ssm.0", "17"])
def test_a_mamba_ir_has_no_false_mismatch_and_its_change_is_not_the_same(tmp_path_factory, name):
    old, new = (mamba(tmp_path_factory.mktemp("mamba"), decay, name) for decay in (1, 0.5))
    with Context() as context:
        result = check(Check(old, Settings()), context).result
    assert (result.status, result.decoding) == ("passed", None)
    assert any("Mamba" in warning for warning in result.warnings)
    kinds, difference = objections(old, new)
    assert "failed" in kinds and "Mamba" in difference.problem
    assert not objections(old, old)[0]


def test_a_changed_cache_behind_an_unknown_input_is_not_compared(tmp_path):
    heads = {"old": lambda head: head, "new": lambda head: blurred(head, 1e-7)}
    folders = [deploy(tmp_path / side, decoder(inputs=["float[1] heat"], head=head)) for side, head in heads.items()]
    kinds, difference = objections(*(Model("m", str(folder / "model.onnx")) for folder in folders), reference="none")
    assert kinds == {"failed"} and '"heat"' in difference.problem


def test_labels_of_first_calls_do_not_cover_what_shapes_only_the_state(tmp_path_factory, tmp_path):
    rows = [",".join(map(str, [at % 4, *np.eye(4)[at % 4] * (1 + at)])) for at in range(40)]
    table = str(write(tmp_path / "val.csv", "\n".join(["label,a,b,c,d", *rows])))

    def recurrent(decay):
        given = port("x", [1, 4], np.float32)
        total = ops.add(ops.read_value(ops.constant(np.zeros((1, 4), np.float32)), "state"), given)
        kept = ops.assign(ops.multiply(total, np.full((1, 4), decay, np.float32)), "state")
        return saved(
            tmp_path_factory.mktemp("ir"), total, kept, [given], samples=(table,), samples_folder=str(tmp_path)
        )

    assert "drift" in objections(recurrent(0.5), recurrent(0.9), labels="label")[0]
    assert objections(recurrent(0.5), recurrent(0.501), labels="label")[0] == set()
