import re

import yaml
from github.job import ACTION, PROJECT
from hypothesis import given
from hypothesis import strategies as st

from ovaction.cli import parse_run
from ovaction.github import inputs
from ovaction.github.runner import annotate

EMPTY = dict.fromkeys(inputs.INPUTS, "")


def test_action_yml_the_code_and_the_manual_agree_on_the_inputs_and_outputs():
    assert set(ACTION["inputs"]) == set(inputs.INPUTS)
    manual = (PROJECT / "docs/action.md").read_text()
    for name, spec in (ACTION["inputs"] | ACTION["outputs"]).items():
        assert spec["description"]
        assert f"`{name}`" in manual


def test_the_examples_use_only_inputs_that_exist():
    jobs = (yaml.safe_load(path.read_text())["jobs"] for path in (PROJECT / "examples/workflows").glob("*.yml"))
    steps = [step for workflow in jobs for job in workflow.values() for step in job["steps"]]
    used = {name for step in steps if "ov-onnx-zoo" in step.get("uses", "") for name in step["with"]}
    assert {"models", "shard"} <= used <= set(inputs.INPUTS)


def test_inputs_that_are_left_out_override_nothing_in_the_config():
    defaults = {name: spec.get("default", "") for name, spec in ACTION["inputs"].items()}
    assert inputs.run_arguments(defaults) == ["run"]


def test_every_input_reaches_its_option(tmp_path):
    (tmp_path / "zoo.toml").write_text("seed = 3")
    texts = {"device": "AUTO", "precision": "bf16", "baseline": "b.json", "fail-on": "never", "memory-limit": "1G"}
    texts |= {"openvino": "2025.4.1", "reference": "none", "frontend": "decode", "cache-dir": "c"}
    numbers = {"rtol": "0.5", "atol": "1e-2", "jobs": "3", "timeout": "9"}
    others = {"config": str(tmp_path / "zoo.toml"), "shard": "2/3", "include": "a\r\n\r\n b ", "exclude": "c"}
    assert set(texts | numbers | others) == set(inputs.OPTIONS)
    options = parse_run(inputs.run_arguments(EMPTY | texts | numbers | others))
    config = options.config
    assert {name: getattr(config, name.replace("-", "_")) for name in texts} == texts
    assert [getattr(config, name) for name in numbers] == list(map(float, numbers.values()))
    assert (config.seed, options.shard.index, config.include, config.exclude) == (3, 2, ("a", "b"), ("c",))


# argparse itself drops a value that is just "--".
WORDS = st.lists(st.text("-a@=' ", max_size=6).map(str.strip).filter(lambda word: word not in ("", "--")), max_size=3)


@given(WORDS, WORDS)
def test_values_that_look_like_options_stay_values(models, patterns):
    given = {"models": "\n".join(models), "exclude": "\n".join(patterns)}
    config = parse_run(inputs.run_arguments(EMPTY | given)).config
    assert (config.sources, config.exclude) == (tuple(models), tuple(patterns))


def test_an_annotation_is_one_line_whose_text_cant_end_its_properties(capsys):
    annotate("error", "50%\n::warning::x\r##[error]" + "y" * 5000, file="a,line=1::b\nc", title=None)
    [line] = capsys.readouterr().out.splitlines()
    file, message = re.fullmatch("::error file=([^:,]*)::(.*)", line).groups()
    assert file == "a%2Cline=1%3A%3Ab%0Ac"
    assert message.startswith("50%25%0A")
    assert "##[" not in message
    assert len(message) < 4200
