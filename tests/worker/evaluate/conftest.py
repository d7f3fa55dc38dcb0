"""Compares two versions in this process, on real OpenVINO and the real reference."""

import pickle

import numpy as np
import openvino as ov
import pytest
from msgspec.structs import replace
from zoos import write, write_set

from ovaction.config.plan import Plan, Settings
from ovaction.models import DataSet, Model, ShippedData
from ovaction.protocol import CompareModels
from ovaction.worker.compare.versions import compare_models
from ovaction.worker.context import Context


@pytest.fixture
def plan(tmp_path_factory):
    def make(proto, samples=(), data=(), **settings):
        folder = tmp_path_factory.mktemp("model")
        path = write(folder / "model.onnx", proto)
        for index, sample in enumerate(samples):
            np.savez(folder / f"{index}.npz", x=sample)
        shipped = ShippedData()
        if data:
            write_set(folder / "test_data_set_0", data[:1], data[1:])
            files = [(str(folder / f"test_data_set_0/{kind}_0.pb"),) for kind in ("input", "output")]
            shipped = ShippedData((DataSet("test_data_set_0", *files),))
        files = tuple(map(str, sorted(folder.glob("*.npz"))))
        return Plan(Model("model.onnx", str(path), shipped, samples=files), Settings(**settings))

    return make


@pytest.fixture
def as_ir(plan):
    def convert(proto, **settings):
        source = plan(proto, **settings)
        path = source.model.path.replace(".onnx", ".xml")
        ov.save_model(ov.Core().read_model(source.model.path), path, compress_to_fp16=False)
        return replace(source, model=Model("model.xml", path))

    return convert


@pytest.fixture
def compared(plan):
    def compare(old, new, hooks=None, **settings):
        old, new = (side if isinstance(side, Plan) else plan(side, **settings) for side in (old, new))
        with Context() as context:
            return compare_models(CompareModels(old, new, hooks and pickle.dumps(hooks)), context)

    return compare


@pytest.fixture
def differ(compared):
    return lambda *versions, **settings: compared(*versions, **settings).difference
