"""The sets that a model gets, and their bounds. The reference runs in this process, and OpenVINO not at all."""

import hashlib

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper, parser

from ovaction.config.plan import Settings
from ovaction.config.schema import InputRule
from ovaction.protocol import MakeData
from ovaction.worker.cases.client import given_set, inputs_alone, loaded_set_of
from ovaction.worker.cases.generate.make import make_data
from ovaction.worker.context import Context
from ovaction.worker.metrics.elementwise import compare
from ovaction.worker.model.data_sets import LoadedSet
from ovaction.worker.runtimes.reference import OnnxRuntime

FIRST = "first"
ONE = np.float32(1)


def parsed(graph, opset=18, **weights):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> test {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items())
    return model


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def short(name):
    return name.removeprefix("generated inputs").rpartition(" (seed")[0].removeprefix(", ") or FIRST


class Made:
    """The reference's answer, with each set under what it tries."""

    def __init__(self, path, given=(), generate=True, **options):
        self.data = make_data(MakeData(str(path), Settings(**options), "f32", given, generate), Context())
        self.sets = {short(each.name) if each.origin == "generated" else each.name: each for each in self.data.sets}
        self.inputs = {name: loaded_set_of(each).inputs for name, each in self.sets.items()}
        self.outputs = {name: loaded_set_of(each).expected for name, each in self.sets.items()}
        dropped = self.data.generated.dropped if self.data.generated else {}
        self.dropped = {short(name): why for name, why in dropped.items()}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("sets") / "model.onnx"


@pytest.fixture(scope="module")
def made(path):
    def make(model, **options):
        onnx.save(parsed(model) if isinstance(model, str) else model, path)
        return Made(path, **options)

    return make


def encoder(rows=1000):
    ports = "int64[batch,seq] ids, int64[batch,seq] attention_mask, int32[batch] lengths, float[batch,4] state"
    steps = "e = Gather(table, ids) y = Tanh(e) m = Cast<to=1>(attention_mask) n = Cast<to=1>(lengths) s = Neg(state)"
    return parsed(
        f"({ports}) => (float[batch,seq,2] y, float[?,?] m, float[?] n, float[?,4] s) {{ {steps} }}",
        table=noise(rows, 2),
    )


def test_each_set_tries_what_its_name_says(made):
    found = made(encoder())
    assert [each.name for each in found.data.sets[:2]] == [
        "generated inputs (seed 0)",
        "generated inputs, indices from the whole table (seed 0)",
    ]
    ids, mask, lengths, state = ({name: values[at] for name, values in found.inputs.items()} for at in range(4))
    assert (ids[FIRST].max() < 100, ids["indices from the whole table"].max()) == (True, 999)
    assert not state[FIRST].any()
    assert state["varied states and settings"].min() > 0 > state["negative values"].min()
    assert (ids["batch of 3"].shape, ids["other sizes"].shape) == ((3, 32), (1, 21))
    assert mask["padded rows"].sum(axis=1).tolist() == lengths["padded rows"].tolist() == [32, 12, 22]
    assert all(mask[name].all() for name in mask if name != "padded rows")


def test_the_sets_are_the_same_on_every_machine(made):
    inputs = b"".join(tensor for each in made(encoder(), corners=True).data.sets for tensor in each.inputs)
    assert hashlib.sha256(inputs).hexdigest()[:16] == "98f10ed34a3dbdaf"


@settings(max_examples=10, deadline=None)
@given(rows=st.integers(1, 300), seed=st.integers(0, 2**32 - 1))
def test_no_set_indexes_beyond_the_table(made, rows, seed):
    found = made(encoder(rows), seed=seed, corners=True)
    assert found.inputs["negative indices"][0].max() < 0 if rows > 2 else FIRST in found.inputs
    assert all(-rows <= ids.min() <= ids.max() < rows for ids, *_ in found.inputs.values())
    assert set(found.dropped) <= {"NaN", "infinity"}


@pytest.mark.parametrize(
    "port",
    [
        "float[2,8] c",
        "float[2,8] masked_image",
        "float[2,8] mask",
        "float[2] speed",
        "int64[2,8] token_type_ids",
        "int64[2,8] position_ids",
        "int64[1] sr",
        "bool[1] mask",
    ],
)
def test_no_input_is_constant_for_its_name_alone(made, port):
    kind, name = port.split()
    found = made(f"({port}) => ({kind} y) {{ y = Identity({name}) }}")
    assert len({values[0].tobytes() for values in found.inputs.values()}) > 1


def test_the_graph_gives_scales_and_classes(made):
    found = made("(float[1,3,4,4] x, float[4] f) => (float[?,?,?,?] y) { y = Resize(x, , f) }")
    assert {tuple(values[1]) for values in found.inputs.values()} == {(1, 1, 2, 2), (1, 1, 0.5, 0.5)}
    found = made(parsed("(int64[9] i) => (float[9,4] y) { y = OneHot(i, depth, v) }", depth=4, v=np.float32([0, 1])))
    assert found.outputs["indices from the whole table"][0].sum() == 9


@pytest.mark.parametrize(
    ("ports", "step", "shape"),
    [
        ("float[2,3,4] x, int64[2] s) => (float[6,4]", "Reshape(x, s)", [6, 4]),
        ("float[1,1,2,2] x, int64[4] s) => (float[1,1,7,8]", "Resize(x, , , s)", [1, 1, 7, 8]),
    ],
)
def test_a_shape_is_found_behind_a_later_node(made, ports, step, shape):
    first = made(f"({ports} y) {{ r = {step} y = Neg(r) }}")
    assert first.inputs[FIRST][1].tolist() == shape


def test_a_first_set_that_baselines_hold_stays_though_a_later_shape_fits_better(made):
    first = made("(float[1] x, int64[2] s) => (float[5,6] y) { r = Expand(x, s) y = Neg(r) }")
    assert first.inputs[FIRST][1].max() <= 2


def test_a_switch_gets_each_value_unless_a_rule_sets_it(made):
    model = parsed("(bool on, int64 mode) => (bool y) { e = Equal(mode, k) y = Xor(on, e) }", k=-7)
    assert list(made(model).sets) == [FIRST, "on = true", "mode = -7"]
    assert list(made(model, inputs={"on": InputRule(value=False)}).sets) == [FIRST, "mode = -7"]


def test_a_rule_holds_in_every_set(made):
    rules = {"x": InputRule(shape=(2, 5), range=(4, 5))}
    found = made(
        "(float[a,b] x, float[a,c] w) => (float[?,?] y) { y = Concat<axis=1>(x, w) }", inputs=rules, corners=True
    )
    assert len(found.sets) > 4
    assert all(x.shape == (2, 5) and x.min() >= 4 and len(w) == 2 for x, w in found.inputs.values())


def test_a_decoders_mask_covers_its_cache_and_its_new_tokens(made):
    ports = "float[batch,seq] x, float[batch,past_seq] past, float[batch,total] mask"
    found = made(f"({ports}) => (float[?,?] y) {{ c = Concat<axis=1>(past, x) y = Mul(c, mask) }}")
    assert [value.shape[1] for value in found.inputs["one new token"]] == [1, 32, 33]
    assert [value.shape[1] for value in found.inputs["other sizes"]] == [21, 15, 36]


def test_a_batch_that_is_dynamic_only_in_name_draws_a_warning(made):
    found = made(parsed("(float[batch,4,6] x) => (float[batch,24] y) { y = Reshape(x, s) }", s=[1, 24]))
    assert list(found.dropped) == ["batch of 3"]
    assert "batch" in found.data.warnings[0]
    assert "onnxruntime_src" not in found.data.warnings[0]


@pytest.mark.parametrize(
    ("ports", "steps", "dropped", "why"),
    [
        ("float[8] x) => (bool[8]", "t = Tanh(x) s = Sqrt(t) y = Greater(s, x)", "negative values", "Sqrt"),
        ("float[8] x) => (uint8[8]", "t = Tanh(x) u = Add(t, t) y = Cast<to=2>(u)", "negative values", "cast"),
        ("float[8] x) => (float[8]", "t = Relu(x) y = Div(x, t)", "negative values", "Div"),
        ("int32[64] x) => (int32[1]", "y = ReduceProd(x)", "wide integers", "ReduceProd"),
        ("float[8] x) => (uint8[8]", "y, s, z = DynamicQuantizeLinear(x)", "zeros", "DynamicQuantizeLinear"),
        ("float[8] x) => (int64[1]", "y = ArgMax(x)", "NaN", "ArgMax"),
    ],
)
def test_a_set_that_onnx_leaves_undefined_is_dropped(made, ports, steps, dropped, why):
    found = made(f"({ports} y) {{ {steps} }}", corners=True)
    assert why in found.dropped[dropped]
    assert FIRST in found.sets


def test_corners_are_as_wide_as_is_valid(made):
    product = made("(int64[16] a, int64[16] b) => (int64[16] y) { y = Mul(a, b) }", corners=True)
    a, b = product.inputs["wide integers"]
    assert product.outputs["wide integers"][0].tolist() == [i * j for i, j in zip(a.tolist(), b.tolist(), strict=True)]
    assert np.abs(product.outputs["wide integers"][0]).max() > 2**32
    quotient = made("(int32[16] a, int32[16] b) => (int32[16] y) { y = Div(a, b) }", corners=True)
    assert not quotient.inputs["zeros"][0].any()
    assert all(b.all() for _, b in quotient.inputs.values())


def test_given_inputs_get_outputs_and_bounds_even_where_none_can_be_generated(made):
    model = parsed("(float[n,m] x) => (float[n,2] y) { y = MatMul(x, w) }", w=noise(37, 2))
    sets = tuple(
        given_set(LoadedSet(name, [noise(1, size)], []), "sample") for name, size in (("good", 37), ("bad", 5))
    )
    found = made(model, given=sets)
    assert (found.data.reason, list(found.sets), list(found.data.refused)) == (None, ["good"], ["bad"])
    assert np.allclose(found.outputs["good"][0], noise(1, 37) @ noise(37, 2), atol=1e-5)
    assert found.sets["good"].bounds["y"].measured
    assert made(model).data.rule == ('inputs."x" = { shape = [1, 1], range = [0, 1] }',)


def test_without_the_reference_the_inputs_are_the_same(made, path):
    found = made(encoder())
    alone = inputs_alone(onnx.load(path), Settings())
    assert [sample.name for sample in alone] == [each.name for each in found.data.sets]
    assert all(np.array_equal(sample.inputs[0], found.inputs[short(sample.name)][0]) for sample in alone)
    only_one_row = inputs_alone(onnx.load(path), Settings(), lambda inputs: inputs[0].reshape(1, inputs[0].shape[1]))
    assert "batch of 3" not in [short(sample.name) for sample in only_one_row]


@pytest.mark.parametrize("reference", ["onnxruntime", "onnx"])
def test_a_random_output_is_compared_only_where_the_noise_is_off(made, reference):
    steps = "r = RandomNormalLike<seed=1.0>(x) g = Gather(scales, at) n = Mul(r, g) y = Add(x, n)"
    model = parsed(f"(float[8] x, float[2] scales) => (float[8] y) {{ {steps} }}", at=1)
    found = made(model, reference=reference)
    assert found.sets[FIRST].bounds == {"y": None}
    assert found.inputs["no random noise"][1].tolist() == [1, 0]
    assert found.sets["no random noise"].bounds["y"]
    ruled = made(model, reference=reference, inputs={"scales": InputRule(value=[1, 0])}).sets[FIRST]
    assert ruled.bounds["y"]


def test_a_rare_random_event_is_not_taken_for_a_repeat(made):
    steps = "r = RandomUniformLike(x) y = Less(r, rarely)"
    found = made(parsed(f"(float[1] x) => (bool[1] y) {{ {steps} }}", rarely=np.float32(1e-4)))
    assert found.data.reason == "nondeterministic"


def test_a_length_that_is_a_sum_of_whole_numbers_is_no_near_tie(made):
    steps = "e = Exp(x) d = Ceil(e) t = ReduceSum(d) n = Cast<to=7>(t) y = Expand(one, n)"
    first = made(parsed(f"(float[8] x) => (float[?] y) {{ {steps} }}", one=ONE)).sets[FIRST]
    assert first.bounds["y"]


def test_the_optimisers_losses_are_not_noise(made):
    int4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    levels = np.random.default_rng(0).integers(-7, 8, (128, 128)).astype(int4)
    steps = "d = DequantizeLinear<axis=0, block_size=32>(w, s) y = MatMul(x, d)"
    model = parsed(f"(float[4,128] x) => (float[4,128] y) {{ {steps} }}", 21, w=levels, s=np.full((4, 128), ONE / 32))
    found = made(model)
    first, (expected,) = found.sets[FIRST], found.outputs[FIRST]
    assert not compare(expected + ONE / 500, expected, first.bounds["y"], "", "").passed


@pytest.mark.parametrize("as_input", [False, True])
def test_8_bit_products_are_exact_though_they_share_a_zero_point(made, as_input):
    weights = {"v": np.full((64, 8), 127, np.int8), "w": np.full((64, 8), -127, np.int8), "z": np.int8(-3)}
    ports = "uint8[2,64] x" + ", int8[64,8] w" * as_input
    steps = "a = MatMulInteger(x, v, , z) b = MatMulInteger(x, w, , z)"
    stored = {name: value for name, value in weights.items() if not (as_input and name == "w")}
    rules = {"x": InputRule(value=255)} | ({"w": InputRule(value=-127)} if as_input else {})
    found = made(parsed(f"({ports}) => (int32[2,8] a, int32[2,8] b) {{ {steps} }}", **stored), inputs=rules)
    assert [np.unique(value).tolist() for value in found.outputs[FIRST]] == [[255 * 130 * 64], [255 * -124 * 64]]


def test_a_wide_bound_draws_a_warning_and_still_limits_the_whole_output(made):
    steps = "q, s, z = DynamicQuantizeLinear(x) d = DequantizeLinear(q, s, z) y = Sub(d, x)"
    found = made(f"(float[64,64] x) => (float[64,64] y) {{ {steps} }}")
    assert len(found.data.warnings) == 1 and "samples" in found.data.warnings[0]
    assert all(each.bounds["y"].relative_rms for each in found.data.sets)
    assert not made("(float[64] x) => (float[64] y) { y = Tanh(x) }").data.warnings


@pytest.mark.parametrize("reference", ["onnxruntime", "onnx"])
@pytest.mark.parametrize("opset", [7, 21, 23])
def test_noise_is_measured_at_any_opset(made, opset, reference):
    steps = "a = Exp(x) b = Exp(x) y = Sub(a, b)"
    found = made(parsed(f"(float[64] x) => (float[64] y) {{ {steps} }}", opset), reference=reference)
    assert 1e-5 < found.sets[FIRST].bounds["y"].atol < 1e-4


def test_large_weights_stay_in_the_file_even_behind_a_link(tmp_path):
    weights = noise(200, 200)
    (tmp_path / "blobs").mkdir()
    onnx.save(parsed("(float[1,200] x) => (float[1,200] y) { y = MatMul(x, w) }", w=weights), tmp_path / "blobs/a.onnx")
    (tmp_path / "model.onnx").symlink_to("blobs/a.onnx")
    assert OnnxRuntime(str(tmp_path / "model.onnx")).read().ByteSize() < 1000
    found = Made(tmp_path / "model.onnx")
    assert np.allclose(found.outputs[FIRST][0], found.inputs[FIRST][0] @ weights, atol=1e-4)
