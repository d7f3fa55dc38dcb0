"""Samples, corners and measured bounds beside shipped data, and what a result records. One zoo serves all."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import openvino as ov
import pytest
from zoos import BAD_DATA, MISMATCH, PASSED, X, add, add_good, graph_model, node, one_op, ovaction, tensor, value, write

from ovaction.config.plan import Settings
from ovaction.worker.runtimes.on_openvino import compile_properties, device_precision

RULES = {
    "sampled*": 'samples = "real/*.npz"',
    "sampled-alone": 'reference = "none"',
    "one-row": "postprocess = [{ output = 0, reshape = [6] }]",
    "corners": "corners = true",
    "measured*": 'tolerance = "measured"',
    "half": 'precision = "f16"',
}
FLAGS = set(Path("/proc/cpuinfo").read_text().split())
WIDE = np.array([2**40, 1])


def saturating_conv():
    weights = np.random.default_rng(0).integers(100, 128, (8, 16, 3, 3), np.int8)
    constants = {"w": weights, "step": np.float32(1 / 255), "u": np.uint8(0), "s": np.int8(0)}
    nodes = [
        node("QuantizeLinear", ["x", "step", "u"], ["q"]),
        node("DequantizeLinear", ["q", "step", "u"], ["a"]),
        node("DequantizeLinear", ["w", "step", "s"], ["b"]),
        node("Conv", ["a", "b"], ["y"]),
    ]
    ports = [value("x", shape=[1, 16, 8, 8])], [value("y", shape=[1, 8, 6, 6])]
    return graph_model(nodes, *ports, [tensor(np.asarray(array), name) for name, array in constants.items()])


def add_samples(folder, **samples):
    (folder / "real").mkdir()
    for name, arrays in samples.items():
        np.savez(folder / f"real/{name}.npz", **arrays)


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    zoo = root / "zoo"
    double = graph_model([node("Add", ["x", "x"], ["y"])], [value("x", WIDE)], [value("y", WIDE)])
    add_samples(add(zoo / "sampled", double, [WIDE % 7], [WIDE % 7 * 2]), wide={"x": WIDE}, small={"x": WIDE % 5})
    add_samples(add(zoo / "sampled-bare", one_op()), cat={"x": X})
    add_samples(add_good(zoo / "sampled-badly"), cat={"z": X})
    add_samples(add_good(zoo / "sampled-alone"), cat={"x": X})
    add(zoo / "corners", one_op("Relu"), [X], [np.maximum(X, 0)])
    with_zero = X - X[0, 0]
    for name, error in {"near": 1e-5, "measured": 1e-5, "far": 0.05, "measured-far": 0.05}.items():
        add(zoo / name, one_op(), [with_zero], [np.float32(error) - with_zero])
    add(zoo / "random", one_op("RandomUniformLike", high=1e-9), [X], [X * 0])
    rows = graph_model([node("Neg", ["x"], ["y"])], [value("x", shape=["batch", 6])], [value("y", shape=["batch", 6])])
    add(zoo / "one-row", rows)
    write(add_good(zoo / "new-spelling") / "data.json", '{"RTOL": 1e-6}')
    write(add(zoo / "new-spelling-near", one_op(), [X], [-X * np.float32(1.0005)]) / "data.json", '{"RTOL": 1e-6}')
    write(add_good(zoo / "new-spelling-broken") / "data.json", '{"RTOL": "small"}')
    add(zoo / "saturating", saturating_conv())
    add_good(zoo / "half")
    add(zoo / "unsupported", graph_model([node("No", ["x"], ["y"], domain="custom")], [value("x", shape=["n", None])]))
    write(root / "ovaction.toml", "".join(f'[[model]]\nmatch = "{k}"\n{v}\n' for k, v in RULES.items()))
    return ovaction(root, "run", "zoo", "--explain-budget", "0")


def checks(model):
    return {c["data_set"]: (c["passed"], c.get("origin", "shipped")) for c in model["checks"]}


def test_samples_are_compared_with_the_reference_beside_shipped_or_generated_sets(done):
    assert checks(done.models["sampled"]) == {
        "test_data_set_0": (True, "shipped"),
        "sample real/small.npz": (True, "sample"),
        "sample real/wide.npz": (False, "sample"),
    }
    bare = checks(done.models["sampled-bare"])
    assert bare["sample real/cat.npz"] == (True, "sample")
    assert bare["generated inputs (seed 0)"] == (True, "generated")


def test_a_sample_that_is_not_compared_is_never_passed_over_in_silence(done):
    assert done.outcomes["sampled-badly"] == BAD_DATA
    assert checks(done.models["sampled-badly"])["test_data_set_0"] == (True, "shipped")
    assert done.models["sampled-alone"]["warnings"] == [
        "sample real/cat.npz was not compared: the reference is turned off."
    ]


def test_corners_run_beside_shipped_data(done):
    found = checks(done.models["corners"])
    assert done.outcomes["corners"] == MISMATCH
    assert found.pop("test_data_set_0") == (True, "shipped")
    assert {origin for _, origin in found.values()} == {"generated"}


def test_a_generated_set_that_does_not_fit_the_postprocess_steps_is_dropped(done):
    assert done.outcomes["one-row"] == PASSED
    generated = done.models["one-row"]["generated"]
    assert "postprocess steps" in generated["dropped"]["generated inputs, batch of 3 (seed 0)"]
    assert [each["data_set"] for each in done.models["one-row"]["checks"] if "usage" not in each] == generated["sets"]


def test_a_failure_that_only_a_newly_read_tolerance_file_causes_is_a_new_check(done):
    found = [checks(done.models[f"new-spelling{kind}"])["test_data_set_0"] for kind in ("", "-near", "-broken")]
    assert found == [(True, "shipped"), (False, "shipped"), (False, "shipped")]


def test_a_miss_within_the_noise_names_the_setting_that_passes_it(done):
    names = ("near", "measured", "far", "measured-far")
    assert [done.outcomes[name] for name in names] == [MISMATCH, PASSED, MISMATCH, MISMATCH]
    assert [name for name in names if 'tolerance = "measured"' in done.models[name]["message"]] == ["near"]
    assert done.models["measured"]["checks"][0]["bound"]["measured"]


def test_a_random_output_with_shipped_data_draws_a_warning_and_is_not_cached(done):
    assert any('random operator shapes "y"' in warning for warning in done.models["random"]["warnings"])
    assert done.models["random"]["checks"][0]["unstable"]
    again = ovaction(done.out.parent, "run", "zoo", "--explain-budget", "0", "--out", "again")
    assert [name for name, model in again.models.items() if not model["cached"]] == ["random"]


def test_products_that_saturate_are_a_mismatch_that_names_the_remedies(done):
    saturates = "avx2" in FLAGS and not FLAGS & {"avx512_vnni", "avx_vnni"}
    assert done.outcomes["saturating"] == (MISMATCH if saturates else PASSED)
    assert ("reduce_range" in done.models["saturating"]["message"]) == saturates


def what_this_cpu_gives_for(precision):
    """From OpenVINO alone. A CPU without f16 falls back to bf16 if it has that, and else to f32."""
    core = ov.Core()
    compiled = core.compile_model(
        core.read_model(one_op().SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": precision}
    )
    return compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()


def test_a_result_has_its_interface_its_real_precision_and_the_digests_of_its_data(done):
    unsupported, half = done.models["unsupported"], done.models["half"]
    assert unsupported["interface"]["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["n", "?"]}]
    assert unsupported["computed_in"] is None
    assert half["computed_in"] == what_this_cpu_gives_for("f16")
    near, far = (done.models[name]["checks"][0] for name in ("near", "far"))
    assert near["inputs"] == far["inputs"] != half["checks"][0]["inputs"]
    assert near["expected"] != far["expected"]


def test_a_device_that_stands_for_others_tells_what_they_compute_in():
    on_cpu = device_precision(Settings(precision="native"))
    assert device_precision(Settings(device="HETERO:CPU", precision="native")) == on_cpu


ON_ONE_CPU = """
import numpy as np
from zoos import *
from ovaction import backend
shape = np.array([3, 3])
ports = [value("x"), value("s", shape)], [value("y", shape=["a", "b"])]
model = graph_model([node("Reshape", ["x", "s"], ["y"])], *ports)
for _ in range(5):
    try:
        backend.run_model(model, [X, shape])
    except backend.BackendError as error:
        print(error.reason, np.array_equal(backend.run_model(one_op(), X)[0], -X))
"""


def test_on_one_cpu_an_error_is_raised_and_the_next_model_is_unharmed():
    command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), sys.executable, "-c", ON_ONE_CPU]
    said = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    assert said.stdout.splitlines() == ["execute-error True"] * 5


def test_both_threads_of_a_core_are_used_unless_the_user_says_otherwise():
    assert compile_properties("CPU", "f32", {})["ENABLE_HYPER_THREADING"] == "YES"
    assert compile_properties("CPU", "f32", {"ENABLE_HYPER_THREADING": False})["ENABLE_HYPER_THREADING"] == "NO"
