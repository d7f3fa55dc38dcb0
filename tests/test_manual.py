"""The examples and links of the README and the manual. tests/api/test_docs.py runs those of docs/python.md."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
import pytest
import yaml

from ovaction.cli.arguments import build_parser
from ovaction.config.schema import parse_config
from ovaction.gate.entries import Entry
from ovaction.github.inputs import INPUTS
from ovaction.records.terms import Reason, Verdict

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", PROJECT / "CONTRIBUTING.md", *sorted(PROJECT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
RUN = ("ovaction ", "python examples/", "python why/", "ovc ", "git ", "cd ", "cp ", "mv ", "sed ", "echo ")
# These need a network, a remote or a device.
ONLY_PARSED = re.compile(r"://|--openvino|openvino:|--good|git:origin|--device|dvc ")
# What an output that the manual shows says, whatever its wording.
FACT = re.compile(r'"[^"]+"|\d[\d,.]*\d%?|\d|Gate \w+|[Bb]etter|[Ww]orse')
OVC = "import sys; sys.modules['openvino_telemetry'] = None; from openvino.tools.ovc.main import main; sys.exit(main())"


def blocks(page, language):
    return [code for kind, code in BLOCK.findall(page.read_text()) if kind == language]


def examples(language):
    return [pytest.param(code, id=page.stem) for page in PAGES for code in blocks(page, language)]


def commands(code):
    steps = (step for line in code.splitlines() for step in line.split(" && "))
    return [step for step in steps if step.startswith(RUN)]


class Reader:
    """Types commands, in a folder that has the examples."""

    def __init__(self, folder):
        self.folder, self.output = folder, ""
        shutil.copytree(PROJECT / "examples", folder / "examples")
        shutil.copytree(PROJECT / "examples/zoo", folder / "models")
        (folder / "docs").mkdir()

    def type(self, command):
        if command.startswith("cd "):
            self.folder /= command.removeprefix("cd ")
            return
        identity = {f"GIT_{role}_{key}": "reader" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | identity | {"PATH": path, "GIT_CONFIG_GLOBAL": os.devnull}
        typed = re.sub("^ovc", f'python -c "{OVC}"', command)
        done = subprocess.run(typed, shell=True, cwd=self.folder, env=environment, capture_output=True, text=True)
        self.output = done.stdout + done.stderr
        assert done.returncode == int("# exit code 1" in command), f"{command}\n{self.output}"
        assert "Traceback" not in done.stderr


@pytest.mark.parametrize("page", [p for p in PAGES if any(map(commands, blocks(p, "sh")))], ids=lambda page: page.stem)
def test_a_pages_commands_end_and_answer_as_it_says(page, tmp_path):
    reader = Reader(tmp_path / "clone")
    for language, code in BLOCK.findall(page.read_text()):
        if language == "text":
            assert set(FACT.findall(code)) <= set(FACT.findall(reader.output)), reader.output
        for command in commands(code) if language == "sh" else ():
            if not ONLY_PARSED.search(code):
                reader.type(command)
            elif command.startswith("ovaction "):
                assert build_parser().parse_args(shlex.split(command, comments=True)[1:]).command


def test_the_readmes_diff_gives_the_result_of_the_tutorial():
    (shown,) = blocks(PROJECT / "README.md", "console")
    (result,) = re.findall(r"Better:.*", shown)
    assert result in (PROJECT / "docs/tutorial.md").read_text()


def test_the_scorer_example_gives_top_5_accuracy():
    (code,) = blocks(PROJECT / "docs/samples.md", "python")
    scorer = {}
    exec(code, scorer)
    outputs = {"logits": np.arange(10.0)[None]}
    assert [scorer["score"](outputs, {"label": label}) for label in ("4", "5")] == [0, 1]


@pytest.mark.parametrize("code", examples("toml"))
def test_a_config_example_is_valid(code):
    assert parse_config(code.encode(), "ovaction.toml") != parse_config(b"", "ovaction.toml")


def test_the_baseline_example_is_an_entry():
    (entry,) = blocks(PROJECT / "docs/gate.md", "json")
    assert msgspec.json.decode(entry, type=Entry).reason == "mismatch"


@pytest.mark.parametrize("code", examples("yaml"))
def test_a_workflow_example_uses_only_inputs_that_exist(code):
    example = yaml.safe_load(code)
    steps = example if isinstance(example, list) else example["jobs"]["models"]["steps"]
    (step,) = (step for step in steps if "ov-onnx-zoo" in step["uses"])
    assert set(step["with"]) <= set(INPUTS)


def test_the_readmes_workflow_is_the_linted_one():
    (shown,) = blocks(PROJECT / "README.md", "yaml")
    assert yaml.safe_load(shown) == yaml.safe_load((PROJECT / "examples/workflows/minimal.yml").read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", target.read_text()), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_troubleshooting_has_every_reason_and_verdict():
    headings = re.findall(r"^### (.*)", (PROJECT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    assert set(headings) == {*get_args(Reason), *get_args(Verdict)} - {"ok"}


def test_the_architecture_names_every_package_and_top_level_module():
    named = re.findall(r"`([\w/]+)`", (PROJECT / "docs/architecture.md").read_text())
    paths = [path for path in (PROJECT / "ovaction").iterdir() if path.suffix == ".py" or any(path.glob("*.py"))]
    assert {f"{path.name}/" if path.is_dir() else path.stem for path in paths} - set(named) == {"__init__"}


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(PROJECT)})" not in PAGES[0].read_text()] == []
