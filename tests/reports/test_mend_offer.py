import json
import re
import shlex
import subprocess

import pytest
from quantized import Network
from zoos import ovaction, write

FLAGS = ("--samples", "rows.csv", "--max-drift", "0.2", "--usage", "none", "--out", "report")
COMMIT = ("git", "-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-m", "Add the model")


@pytest.mark.parametrize("way", ["derived", "git", "diff"])
def test_a_report_on_a_stopped_quantized_copy_offers_a_command_that_names_the_layer(tmp_path, way):
    network, arguments = Network(), ["run", "zoo"]
    source = network.write_onnx(tmp_path / "zoo/model.onnx")
    network.write_samples(tmp_path / "rows.csv", labelled=False)
    if way == "derived":
        network.write_onnx(tmp_path / "zoo/int8.onnx", {"fc3": "wide"})
        write(tmp_path / "ovaction.toml", '[[model]]\nmatch = "int8.onnx"\nderived-from = "model.onnx"\n')
    elif way == "git":
        write(tmp_path / "ovaction.toml", 'against = "git:HEAD"\n')
        for command in (("git", "init"), ("git", "add", "."), COMMIT):
            subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        network.write_onnx(source, {"fc3": "wide"})
    else:
        network.write_ir(tmp_path / "int8.xml", source, {"fc3": "wide"})
        arguments = ["diff", "zoo/model.onnx", "int8.xml"]
    summary = (ovaction(tmp_path, *arguments, *FLAGS).out / "summary.md").read_text()
    assert "first tensor" not in summary
    [offered] = re.findall("ovaction explain --.*", summary)
    explained = ovaction(tmp_path, *shlex.split(offered)[1:])
    assert json.loads((explained.out / "explain.json").read_text())["layers"] == ["fc3"], explained.output
