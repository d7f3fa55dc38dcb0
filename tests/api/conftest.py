import os
import subprocess
import sys

import numpy as np
import pytest
from zoos import X, add, add_good, add_unsupported, add_wrong, one_op


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def models(tmp_path):
    """The zoo that docs/python.md describes."""
    zoo = tmp_path / "models"
    add_good(zoo / "vision/good")
    add_wrong(zoo / "vision/drifts")
    add(zoo / "vision/boxes", one_op("Relu"), [X], [np.array(X[X > 0])])
    add_unsupported(zoo / "text/custom-op")
    return zoo


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter in the test's folder, and gives its exit code and output."""

    def run(*arguments, env=None):
        environment = {name: text for name, text in os.environ.items() if not name.startswith("PYTEST_")}
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=environment | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        return done.returncode, done.stdout

    return run
