"""Follows docs/tutorial.md, as its reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/tutorial.md"
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def test_each_command_ends_and_answers_as_the_tutorial_says(tmp_path):
    identity = {f"GIT_{role}_{key}": "reader" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | identity | {"PATH": path, "GIT_CONFIG_GLOBAL": os.devnull}
    folder = tmp_path / "repository"
    folder.mkdir()
    output = ""
    for language, code in BLOCK.findall(PAGE.read_text()):
        if language == "python":
            (folder / "train.py").write_text(code)
        elif language == "text":
            assert [line for line in code.splitlines() if line not in output] == [], output
        else:
            for command in code.splitlines():
                done = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
                output = done.stdout + done.stderr
                assert done.returncode == int("# exit code 1" in command), f"{command}\n{output}"
    assert "Retrained the head" in (folder / "ovaction.toml").read_text()
