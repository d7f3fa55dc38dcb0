"""When an IR is a model."""

import numpy as np
import openvino
import pytest
from sources.pairs import NEG, change
from sources.servers import IR, found, rules
from zoos import X, tensor

from ovaction.errors import SourceError
from ovaction.sources.discover.model_ports import ports_of

IRS = {"ir/net.xml": IR, "ir/net.bin": b"", "pom.xml": b"<project/>", "pom.bin": b"", "a.xml": b'<net version="1.9">'}
ONNX = {"net.onnx": NEG}


@pytest.mark.parametrize("is_on_hub", [False, True])
@pytest.mark.parametrize(
    ("files", "flags", "expected"),
    [
        (IRS | {"graph.pbtxt": b"node {}"}, {}, ["ir/net.xml"]),
        (IRS | ONNX, {}, ["net.onnx"]),
        (IRS | ONNX, {"formats": ["ir"]}, ["ir/net.xml"]),
        (IRS | ONNX, {"formats": ["onnx", "ir"]}, ["ir/net.xml", "net.onnx"]),
        (IRS | {"int8.xml": IR, "int8.bin": b""}, {"model": rules("int8.xml")}, ["int8.xml"]),
    ],
)
def test_an_ir_is_a_model_where_formats_says_so_or_its_source_has_no_other(hub, is_on_hub, files, flags, expected):
    hub.push(files) if is_on_hub else change(files, "zoo")
    models = found("hf://acme/zoo" if is_on_hub else "zoo", **flags)
    assert [name.removeprefix("acme/zoo/") for name in models] == expected


def test_weights_that_are_named_as_a_model_lead_to_their_ir():
    change(IRS | {"pom.bin": NEG}, "zoo")
    with pytest.raises(SourceError, match=r"net\.xml"):
        found("zoo/ir/net.bin")
    assert list(found("zoo/pom.bin")) == ["zoo/pom.bin"]


def test_an_ir_that_lost_its_weights_or_its_content_is_still_a_model():
    change({"a.xml": IR, "b.xml": "", "b.bin": "", "c.xml": ""}, "zoo")
    assert list(found("zoo")) == ["a.xml", "b.xml"]


@pytest.mark.parametrize("source", ["zoo", "zoo/net.xml"])
def test_an_ir_has_the_test_data_beside_it_and_the_ports_of_its_onnx_model(source):
    change({"net.onnx": NEG, "zoo/test_data_set_0/input_0.pb": tensor(X), "zoo/test_data_set_0/output_0.pb": tensor(X)})
    openvino.save_model(openvino.Core().read_model("net.onnx"), "zoo/net.xml")
    np.savez("zoo/io.npz", x=X, y=-X)
    (model,) = found(source).values()
    assert [data_set.name for data_set in model.data.sets] == ["io.npz", "test_data_set_0"]
    assert ports_of(model.path) == ports_of("net.onnx")
