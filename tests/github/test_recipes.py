"""The example workflows for models that git doesn't hold, followed on a pull request's merge commit."""

import os
import shutil
import subprocess

import pytest
import yaml
from github.job import PROJECT
from sources.pairs import ABS, COS, GIT, NEG, change, commit, git

MAKEFILE = """.PHONY: models
models:
\tmkdir -p models
\tfor name in $$(ls plans); do cp plans/$$name models/$$name.onnx; done
"""


def shell(folder, script):
    quiet = {"DVC_NO_ANALYTICS": "1", "DVC_SITE_CACHE_DIR": str(folder.parent / "dvc-site")}
    subprocess.run(["bash", "-ec", script], cwd=folder, env=os.environ | GIT | quiet, check=True)


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def commit_plans(origin, models):
    plans = {f"plans/{name}": content for name, content in models.items()}
    commit(plans | {"Makefile": MAKEFILE, ".gitignore": "models"}, origin)


def commit_pointers(origin, models):
    files = {f"models/{name}.onnx": content for name, content in models.items()}
    if not (origin / ".dvc").exists():
        shell(origin, "dvc init -q; dvc config core.check_update false")
        shell(origin, f"dvc remote add -d store {origin.parent / 'store'}")
    change(files, origin)
    shell(origin, f"dvc add -q {' '.join(files)}; dvc push -q")
    commit({}, origin)


@pytest.mark.parametrize(
    ("recipe", "commit_models"),
    [
        pytest.param("built-in-ci.yml", commit_plans, marks=needs("make")),
        pytest.param("dvc.yml", commit_pointers, marks=needs("dvc")),
    ],
)
def test_a_recipe_blames_a_pull_request_for_its_own_change_alone(job, monkeypatch, recipe, commit_models):
    origin = job.root / "origin"
    git("init", "-qb", "main", origin)
    commit_models(origin, {"ours": NEG, "theirs": NEG})
    git("-C", origin, "checkout", "-qb", "topic")
    commit_models(origin, {"ours": ABS})
    git("-C", origin, "checkout", "-q", "main")
    commit_models(origin, {"theirs": COS})
    git("-C", origin, "merge", "-q", "--no-edit", "topic")
    for module in ("fake", "job"):
        monkeypatch.setattr(f"github.{module}.MERGE", git("-C", origin, "rev-parse", "HEAD"))

    workflow = yaml.safe_load((PROJECT / "examples/workflows" / recipe).read_text())
    checkout, *_, preparing, action = workflow["jobs"]["models"]["steps"]
    git("clone", "-q", "--depth", checkout["with"]["fetch-depth"], origin.as_uri(), job.workspace)
    shell(job.workspace, preparing["run"])
    ended = job.step(**action["with"])
    assert ended.code == 1, ended.log
    assert ended.verdicts == {"ours.onnx": "changed", "theirs.onnx": "ok"}
