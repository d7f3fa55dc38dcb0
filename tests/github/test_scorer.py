"""A scorer is a change's own code, so it meets no secret."""

import json

import numpy as np
import pytest
from github.fake import TOKEN
from sources.pairs import ABS, NEG, change, commit, git, pair, rule
from zoos import X

from ovaction.errors import ConfigError

SCORED = rule("a", 'samples = "*.npz"', 'scorer = "score.py"')
SCORER = """\
import json, os, pathlib

def score(outputs, sample):
    pathlib.Path({seen!r}).write_text(json.dumps(dict(os.environ)))
    return 1.0
"""


@pytest.mark.parametrize("event", ["pull_request_target", "workflow_run"])
@pytest.mark.parametrize(("before", "after"), [(SCORED, ""), ("", SCORED)], ids=["theirs", "ours"])
def test_either_sides_scorer_is_refused_where_the_job_has_secrets(tmp_path, monkeypatch, event, before, after):
    monkeypatch.chdir(tmp_path)
    git("init", "-q")
    commit({"models/a/model.onnx": NEG, "score.py": "", "ovaction.toml": before})
    change({"models/a/model.onnx": ABS, "ovaction.toml": after})
    monkeypatch.setenv("GITHUB_EVENT_NAME", event)
    with pytest.raises(ConfigError, match=f"scorer.*{event}.*on pull_request"):
        pair("models")


def test_a_scorer_sees_no_token(job):
    seen = job.root / "seen.json"
    files = {"models/a/model.onnx": NEG, "score.py": SCORER.format(seen=str(seen)), "ovaction.toml": SCORED}
    change(files, job.workspace)
    np.savez(job.workspace / "models/a/one.npz", x=X)
    secrets = {"GITHUB_TOKEN": TOKEN, "ACTIONS_RUNTIME_TOKEN": "hidden", "AWS_SECRET_ACCESS_KEY": "hidden"}
    variables = job.variables("push", models="models", hf_token="hf_hidden") | secrets | {"HARMLESS": "shown"}
    ended = job.finish(job.start(variables))
    assert (ended.code, json.loads(seen.read_text())["HARMLESS"]) == (0, "shown"), ended.log
    assert TOKEN not in seen.read_text()
    assert "hidden" not in seen.read_text()
