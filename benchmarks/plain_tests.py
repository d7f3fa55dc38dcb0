"""The tests of plain.py under pytest, for the zoo that $ZOO names."""

import os

import plain
import pytest

each_model = pytest.mark.parametrize("path", plain.models_in(os.environ["ZOO"]), ids=str)


@each_model
def test_import(path):
    assert plain.import_model(path).outputs


@each_model
def test_execution(path):
    try:
        model = plain.import_model(path)
    except Exception:
        pytest.skip("the import test fails")
    plain.execute(path, model)
