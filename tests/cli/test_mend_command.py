import json

import pytest
from quantized import Network
from zoos import ovaction

FLAGS = ("--samples", "rows.csv", "--max-drift", "0.2", "--out", "why")


@pytest.fixture
def network(tmp_path):
    network = Network(samples=40)
    network.write_onnx(tmp_path / "zoo/model.onnx")
    network.write_samples(tmp_path / "rows.csv", labelled=False)
    return network


def explained(tmp_path, *arguments):
    done = ovaction(tmp_path, "explain", *arguments)
    assert done.code == 0, done.output
    found = json.loads((done.out / "explain.json").read_text())
    return found["kind"], found["layers"], sorted(path.name for path in (done.out / "mended").iterdir())


def test_a_copy_is_mended_against_the_source_that_the_flag_names(tmp_path, network):
    network.write_ir(tmp_path / "int8/model.xml", tmp_path / "zoo/model.onnx", {"fc3": "wide"})
    found = explained(tmp_path, "int8/model.xml", "--against", "zoo/model.onnx", *FLAGS)
    assert found == ("quantization", ["fc3"], ["model.bin", "model.xml"])
    again = ovaction(tmp_path, "explain", "why/mended/model.xml", "--against", "zoo/model.onnx", *FLAGS)
    assert again.code == 2 and (tmp_path / "why/mended/model.xml").exists()
