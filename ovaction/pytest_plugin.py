"""`pytest --model-zoo DIR`. Every pytest session loads this module, so the rest waits for that option."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("model-zoo", "testing ONNX models on OpenVINO").addoption
    add("--model-zoo", action="append", metavar="SOURCE", help="test the models in this folder or source; repeatable")
    add("--model-zoo-device", metavar="NAME", help="any OpenVINO device (CPU)")
    add("--model-zoo-against", metavar="SIDE", help="compare with git:REVISION, openvino:RELEASE or any source")
    add("--model-zoo-config", metavar="FILE", help="the config (ovaction.toml, if it is there)")
    add("--model-zoo-no-xfail", action="store_true", help="ignore the config's xfails")
    add("--model-zoo-no-cache", action="store_true", help="run every model again")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("model_zoo"):
        from ovaction.api.pytest_items import ZooPlugin

        config.addinivalue_line("markers", "model_zoo: a test of a model from --model-zoo")
        config.pluginmanager.register(ZooPlugin(), "ovaction-model-zoo")
