"""The examples and links of the README and the manual. tests/api/test_docs.py runs those of docs/python.md."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
import yaml

from ovaction.cli.arguments import build_parser
from ovaction.config.schema import parse_config
from ovaction.gate.entries import Entry
from ovaction.github.inputs import INPUTS

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
NEEDS_NETWORK = re.compile(r"://|--openvino")


def blocks(page, language):
    return [code for kind, code in BLOCK.findall(page.read_text()) if kind == language]


def examples(language):
    return [pytest.param(code, id=page.stem) for page in PAGES for code in blocks(page, language)]


def commands(code):
    steps = (step for line in code.splitlines() for step in line.split(" && "))
    return [step for step in steps if step.startswith(("ovaction ", "python why/"))]


@pytest.mark.parametrize("page", [p for p in PAGES if any(map(commands, blocks(p, "sh")))], ids=lambda page: page.stem)
def test_a_pages_commands_run_in_their_order(page, tmp_path):
    shutil.copytree(PROJECT / "examples", tmp_path / "examples")
    shutil.copytree(PROJECT / "examples/zoo", tmp_path / "models")
    (tmp_path / "docs").mkdir()
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def shell(command):
        return subprocess.run(command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)

    if "ovaction tune" in page.read_text():
        assert shell("ovaction run examples/faulty").returncode == 1
    for code in blocks(page, "sh"):
        for command in commands(code):
            if NEEDS_NETWORK.search(code):
                assert build_parser().parse_args(shlex.split(command, comments=True)[1:]).command
                continue
            done = shell(command)
            # A reproducer fails: that is its job.
            assert done.returncode == int("repro.py" in command), f"{command}\n{done.stdout}{done.stderr}"
            assert "Traceback" not in done.stderr


@pytest.mark.parametrize("code", examples("toml"))
def test_a_config_example_is_valid(code):
    assert parse_config(code.encode(), "ovaction.toml").model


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


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
