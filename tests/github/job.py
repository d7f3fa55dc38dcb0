"""Starts the Action as GitHub's runner does: its folders, its variables, and the defaults of action.yml."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml
from github.fake import BASE, HEAD, MERGE, REPOSITORY, TOKEN, files_of
from github.runs import heading

from ovaction.reports.folder import read_results

PROJECT = Path(__file__).parents[2]
ACTION = yaml.safe_load((PROJECT / "action.yml").read_text())
WORKFLOW = ".github/workflows/models.yml"
MOUNTS = ("workspace", "home", "workflow", "file_commands", "runner_temp")


@dataclass
class Ended:
    code: int
    log: str
    outputs: dict
    summary: str
    workspace: Path

    @property
    def results(self):
        return json.loads((self.workspace / self.outputs["results"]).read_text())

    @property
    def run(self):
        return read_results(self.workspace / self.outputs["results"])

    @property
    def heading(self):
        return heading(self.run)

    @property
    def verdicts(self):
        return {model["id"].removesuffix("/model.onnx"): model["verdict"] for model in self.results["models"]}

    @property
    def commands(self):
        """The lines that the runner would obey."""
        return [line for line in self.log.splitlines() if line.lstrip().startswith("::") or "##[" in line]


class Job:
    def __init__(self, root, github):
        self.root, self.github, self.run_id = root, github, 100
        self.seen_root = root  # where the step finds the folders
        self.workspace = self.checkout = root / "workspace"
        for name in MOUNTS:
            (root / name).mkdir(parents=True)

    def commit_base(self):
        self.github.commits[BASE] = files_of(self.checkout)

    def payload(self, event):
        run = {"id": self.run_id, "event": "pull_request", "head_sha": HEAD, "head_branch": "topic"}
        run |= {"head_repository": self.github.head["repo"], "html_url": f"{self.github.origin}/runs/{self.run_id}"}
        return {
            "push": {"before": BASE, "after": MERGE},
            "merge_group": {"merge_group": {"base_sha": BASE, "head_sha": MERGE}},
            "workflow_run": {"workflow_run": run | {"conclusion": "success", "pull_requests": []}},
        }.get(event) or {"pull_request": self.github.pull_request}

    def variables(self, event="pull_request", payload=None, **inputs):
        """Pushes what is in the workspace, and prepares a step."""
        self.run_id += 1
        self.github.commits[MERGE] = files_of(self.checkout)
        (self.root / "workflow/event.json").write_text(json.dumps(payload or self.payload(event)))
        for name in ("output", "summary"):
            (self.root / "file_commands" / name).write_text("")
        given = {name.replace("_", "-"): value for name, value in inputs.items()}
        assert given.keys() <= ACTION["inputs"].keys()
        defaults = {name: spec.get("default", "") for name, spec in ACTION["inputs"].items()}
        values = {name: value.replace("${{ github.token }}", TOKEN) for name, value in (defaults | given).items()}
        return {f"INPUT_{name.upper()}": value for name, value in values.items()} | {
            "CI": "true",
            "HOME": f"{self.seen_root}/home",
            "RUNNER_TEMP": f"{self.seen_root}/runner_temp",
            "GITHUB_ACTIONS": "true",
            "GITHUB_WORKSPACE": f"{self.seen_root}/workspace",
            "GITHUB_EVENT_NAME": event,
            "GITHUB_EVENT_PATH": f"{self.seen_root}/workflow/event.json",
            "GITHUB_OUTPUT": f"{self.seen_root}/file_commands/output",
            "GITHUB_STEP_SUMMARY": f"{self.seen_root}/file_commands/summary",
            "GITHUB_SERVER_URL": self.github.origin,
            "GITHUB_API_URL": self.github.url,
            "GITHUB_GRAPHQL_URL": self.github.url.removesuffix("/v3") + "/graphql",
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_WORKFLOW_REF": f"{REPOSITORY}/{WORKFLOW}@refs/pull/7/merge",
            "GITHUB_SHA": MERGE,
            "GITHUB_RUN_ID": str(self.run_id),
        }

    def enter(self, monkeypatch, *arguments, **inputs):
        """Makes the test's own process the step."""
        monkeypatch.chdir(self.workspace)
        for name, value in self.variables(*arguments, **inputs).items():
            monkeypatch.setenv(name, value)

    def start(self, variables):
        command = [sys.executable, "-I", "-u", PROJECT / "entrypoint.py"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.workspace, env=os.environ | variables, **pipes)

    def finish(self, process):
        log = process.communicate(timeout=600)[0]
        output, summary = ((self.root / "file_commands" / name).read_text() for name in ("output", "summary"))
        outputs = dict(line.split("=", 1) for line in output.splitlines())
        assert outputs.keys() <= ACTION["outputs"].keys()
        assert "Traceback" not in log, log
        assert TOKEN not in "".join([log, summary, *self.github.bodies])
        return Ended(process.returncode, log, outputs, summary, self.workspace)

    def step(self, *arguments, **inputs):
        return self.finish(self.start(self.variables(*arguments, **inputs)))
