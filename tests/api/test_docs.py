import re
import shlex
from pathlib import Path

import pytest

import ovaction
from ovaction import backend

PAGE = (Path(__file__).parents[2] / "docs/python.md").read_text()
EXAMPLES = re.findall(r"^```(\w*)\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(("language", "code"), EXAMPLES, ids=[f"{e[0]}-{n}" for n, e in enumerate(EXAMPLES, 1)])
def test_example_runs_as_it_is_written(language, code, models, python, tmp_path):
    if language == "python":
        (tmp_path / "example.py").write_text(code)
        exit_code, output = python("example.py")
    else:
        exit_code, output = python("-m", *shlex.split(code))
    assert exit_code == 0, output
    if "unittest.main" in code:
        ran, skipped = map(int, re.search(r"Ran (\d+) tests.*OK \(skipped=(\d+)", output, re.DOTALL).groups())
        assert ran != skipped


def test_every_public_name_is_on_the_page():
    assert EXAMPLES
    assert [name for name in (*ovaction.__all__, *backend.__all__) if name not in PAGE] == []
