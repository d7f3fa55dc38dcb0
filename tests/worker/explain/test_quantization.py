import numpy as np
import onnx
import openvino as ov
import pytest
from labelled import parsed, put
from onnxruntime import quantization
from quantized import NAMES, Network
from zoos import write

from ovaction.config.plan import Plan, Settings
from ovaction.models import Model
from ovaction.protocol import MendCopy
from ovaction.worker.context import Context
from ovaction.worker.explain.quantization.mending import mend


def mended(source, copy, samples=(), budget=600, **settings):
    original = Model("source", str(source), samples=tuple(map(str, samples)))
    settings = Settings(**{"max_drift": 0.1} | settings)
    plans = (
        Plan(original, settings),
        Plan(Model("copy", str(copy), samples=original.samples, original=original), settings),
    )
    with Context() as context:
        return mend(MendCopy(*plans, str(copy.parent / "mended"), budget), context).mending


def drift_of(path, network):
    model = ov.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    scores = np.concatenate([model(row[None])[0] for row in network.rows])
    return np.linalg.norm(scores - network.scores) / np.linalg.norm(network.scores)


@pytest.fixture
def files(tmp_path):
    def make(faults, suffix="onnx", seed=0, labelled=False, **how):
        network = Network(seed)
        source, copy = network.write_onnx(tmp_path / "source.onnx"), tmp_path / f"copy.{suffix}"
        network.write_onnx(copy, faults) if suffix == "onnx" else network.write_ir(copy, source, faults, **how)
        return source, copy, [network.write_samples(tmp_path / "rows.csv", labelled)]

    return make


@pytest.mark.parametrize("suffix", ["onnx", "xml"])
def test_it_names_exactly_the_planted_layers_and_mends_them(files, tmp_path, suffix):
    seed, faults = 2, {"fc2": "wide", "fc4": "weights", "fc6": "clipped"}
    found = mended(*files(faults, suffix, seed), max_drift=0.2)
    assert (found.kind, set(found.layers), found.quantized_layers) == ("quantization", set(faults), len(NAMES)), found
    assert found.passes and found.ignored_scope
    assert 0 < drift_of(tmp_path / f"mended/model.{suffix}", Network(seed)) < 0.05


def test_labels_give_the_figure_on_the_half_that_the_search_did_not_see(files):
    found = mended(*files({"fc7": "wide"}, labelled=True), labels="label", max_drop=0.05)
    assert (found.layers, found.metric, found.figures["source"]) == (("fc7",), "accuracy", 1), found
    assert found.figures["copy"] < 0.7 and found.figures["mended"] >= 0.95
    assert "on 20 samples that the search didn't see" in found.message


def test_without_labels_agreement_gives_the_figure(files):
    found = mended(*files({"fc7": "wide"}), min_agreement=0.8, max_drift=0.001)
    assert (found.layers, found.metric, found.passes) == (("fc7",), "agreement", True), found


def test_weights_that_smoothing_has_rescaled_are_put_back_rescaled(files):
    found = mended(*files({"fc4": "wide"}, "xml", smooth=True), max_drift=0.2)
    assert (found.layers, found.passes) == (("fc4",), True), found


def test_with_no_samples_it_says_so_and_goes_by_drift(files):
    found = mended(*files({"fc7": "weights"})[:2], max_drift=0.3)
    assert (found.layers[0], found.metric) == ("fc7", "drift"), found
    assert "--samples" in found.hints[0]


def test_a_copy_within_its_limits_needs_no_mending(files, tmp_path):
    assert mended(*files({}), max_drift=0.2).kind == "none"
    assert not (tmp_path / "mended").exists()


def test_where_all_ranges_are_wrong_no_layer_is_named_but_the_calibration(files):
    found = mended(*files(dict.fromkeys(NAMES, "clipped")))
    assert (found.kind, found.layers) == ("quantization", ()), found
    assert found.message.startswith("No small set") and "bad calibration: 8 of 8" in found.hints[0]


def test_a_search_without_time_names_the_budget(files):
    found = mended(*files({"fc0": "clipped"}), budget=0)
    assert not found.layers and "--explain-budget" in found.message


def test_a_copy_of_another_source_is_not_mended_with_its_weights(files, tmp_path):
    _, copy, samples = files({})
    found = mended(Network(seed=5).write_onnx(tmp_path / "other.onnx"), copy, samples)
    assert not found.layers, found


def test_other_kinds_of_copy_get_a_message_that_says_so(files, tmp_path):
    source, copy, samples = files({})
    quantization.quantize_dynamic(source, tmp_path / "dynamic.onnx")
    assert "quantized in another way" in mended(source, tmp_path / "dynamic.onnx", samples).message
    assert "No layer of the copy has a quantizer" in mended(source, source, samples).message
    assert "source is quantized itself" in mended(copy, source, samples).message


@pytest.mark.parametrize("activation", ["Relu(b)", "Clip(b, low, high)"])
def test_the_list_mends_a_copy_that_onnx_runtime_makes_again(tmp_path, activation):
    """It drops the activation, and leaves a tensor in float only where its maker is excluded too."""
    random = np.random.default_rng(0)
    steps = f"a = Conv(x, w0) b = Conv(a, w1, bias) c = {activation} d = Conv(c, w2) e = Conv(d, w3) y = Flatten(e)"
    weights = {f"w{number}": random.normal(0, 0.3, (8, 8, 1, 1)) for number in range(4)}
    model = parsed("(float[1, 8, 2, 2] x) => (float[1, 32] y)", steps, bias=np.ones(8), low=0, high=2, **weights)
    for node in model.graph.node:
        node.name = f"to_{node.output[0]}"
    source, inputs = write(tmp_path / "source.onnx", model), random.normal(size=(12, 1, 8, 2, 2)).astype(np.float32)
    samples = [put(tmp_path / f"{number}.npz", {"x": x}) for number, x in enumerate(inputs)]

    def quantized(path, excluded=()):
        feeds = iter([{"x": x} for x in inputs])
        reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})
        quantization.quantize_static(source, path, reader(), reduce_range=True, nodes_to_exclude=list(excluded))
        copy = onnx.load(path)
        for tensor in (tensor for tensor in copy.graph.initializer if tensor.name == "c_scale"):
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.array(1, np.float32), "c_scale"))
        return write(path, copy)

    found = mended(source, quantized(tmp_path / "copy.onnx"), samples)
    assert (found.layers, found.passes) == (("to_d",), True), found
    assert "1 neighbour" in found.message
    again = quantized(tmp_path / "again.onnx", found.nodes_to_exclude)
    ours, theirs = (ov.compile_model(path, "CPU")(inputs[0])[0] for path in (tmp_path / "mended/model.onnx", again))
    assert ours == pytest.approx(theirs, abs=1e-5)
    assert mended(source, again, samples).kind == "none"


def test_products_that_saturate_are_named_exactly_where_they_do(tmp_path):
    """Large inputs times 8-bit weights overflow 16 bits, but only on a CPU without VNNI."""
    levels = np.random.default_rng(0).integers(100, 128, (16, 8, 1, 1))
    ports = "(float[1, 8, 4, 4] x) => (float[1, 16, 4, 4] y)"
    source = parsed(ports, "y = Conv(x, w)", w=levels / 127)
    steps = "q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) v = DequantizeLinear(levels, t) y = Conv(d, v)"
    copy = parsed(ports, steps, s=1 / 255, t=1 / 127)
    copy.graph.initializer.append(onnx.numpy_helper.from_array(levels.astype(np.int8), "levels"))
    inputs = np.random.default_rng(1).uniform(0.8, 1, (4, 1, 8, 4, 4)).astype(np.float32)
    samples = [put(tmp_path / f"{number}.npz", {"x": x}) for number, x in enumerate(inputs)]
    found = mended(write(tmp_path / "source.onnx", source), write(tmp_path / "copy.onnx", copy), samples)
    exact = inputs[0, 0, :, 0, 0] @ levels[0, :, 0, 0] / 127
    saturates = ov.compile_model(tmp_path / "copy.onnx", "CPU")(inputs[0])[0][0, 0, 0, 0] < 0.9 * exact
    assert ["saturate" in hint for hint in found.hints] == [True] * int(saturates), found
    assert found.layers == ("y",) * int(saturates)
