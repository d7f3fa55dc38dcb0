import re

import msgspec
import pytest
import yaml
from github.job import ACTION, PROJECT
from hypothesis import given
from hypothesis import strategies as st

from ovaction.cli.arguments import parse
from ovaction.cli.dispatch import options_of
from ovaction.config.options import Options
from ovaction.config.settings import flags_of
from ovaction.errors import ConfigError
from ovaction.github import inputs
from ovaction.github.runner import annotate

EMPTY = dict.fromkeys(inputs.INPUTS, "")


def test_action_yml_the_code_and_the_manual_agree_on_the_inputs_and_outputs():
    assert set(ACTION["inputs"]) == set(inputs.INPUTS)
    manual = (PROJECT / "docs/action.md").read_text() + (PROJECT / "docs/settings.md").read_text()
    for name, spec in (ACTION["inputs"] | ACTION["outputs"]).items():
        assert spec["description"]
        assert f"`{name}`" in manual


def test_action_yml_describes_each_setting_as_it_is_declared():
    for declared in flags_of("run"):
        choices = f" One of: {', '.join(declared.choices)}." if declared.choices else ""
        lines = " One a line." if declared.is_list else ""
        description = f"{declared.help}{choices}{lines} Default: {declared.default_in_words}."
        assert {declared.key: ACTION["inputs"].get(declared.key)} == {declared.key: {"description": description}}


def test_the_examples_use_only_inputs_that_exist():
    jobs = (yaml.safe_load(path.read_text())["jobs"] for path in (PROJECT / "examples/workflows").glob("*.yml"))
    steps = [step for workflow in jobs for job in workflow.values() for step in job["steps"]]
    used = {name for step in steps if "ov-onnx-zoo" in step.get("uses", "") for name in step["with"]}
    assert {"models", "shard"} <= used <= set(inputs.INPUTS)


def test_inputs_that_are_left_out_override_nothing_in_the_config():
    defaults = {name: spec.get("default", "") for name, spec in ACTION["inputs"].items()}
    assert inputs.options_from_inputs(defaults) == Options(command=("ovaction", "run"))


def repeated(options):
    argv = list(options.command[1:])
    return options_of(parse(argv), argv)


def test_every_input_reaches_its_option_and_the_command_repeats_it(tmp_path):
    (tmp_path / "zoo.toml").write_text("corners = true\nproperties.NUM_STREAMS = 1")
    texts = {"device": "AUTO", "precision": "bf16", "baseline": "b.json", "fail-on": "never", "memory-limit": "1G"}
    texts |= {"openvino": "2025.4.1", "reference": "none", "frontend": "ir", "cache-dir": "c", "against": "git:main"}
    texts |= {"tolerance": "measured", "zoo-url": "u", "zoo-index": "i", "max-unpacked-size": "1M"}
    texts |= {"result-cache-size": "2M"}
    numbers = {"rtol": ".5", "atol": "1e-2", "jobs": "3", "timeout": "9", "seed": "4", "max-drift": "0.123456789"}
    numbers |= {"max-slowdown": "0", "max-memory-growth": "2", "explain-budget": "0", "max-archive-members": "7"}
    numbers |= {"max-drop": "0.02", "min-agreement": "0.9"}
    others = {"config": str(tmp_path / "zoo.toml"), "shard": "2/3", "include": "a\r\n\r\n b ", "exclude": "c"}
    others |= {"presets": "onnx-model-zoo", "xfail": "d", "corners": "False", "formats": "ir"}
    others |= {"samples": "val/*/*.jpg", "labels": "folder", "task": "rank", "usage": "cache"}
    others |= dict.fromkeys(("reshape", "no-xfail", "no-baseline", "no-cache", "hide-samples"), "true")
    options = inputs.options_from_inputs(EMPTY | texts | numbers | others)
    config = options.config
    assert {name: getattr(config, name.replace("-", "_")) for name in texts} == texts
    assert [getattr(config, name.replace("-", "_")) for name in numbers] == list(map(float, numbers.values()))
    assert (options.shard.index, config.include, config.exclude, options.xfail) == (2, ("a", "b"), ("c",), ("d",))
    assert (config.properties, config.presets, config.corners) == ({"NUM_STREAMS": 1}, ("onnx-model-zoo",), False)
    assert (options.no_xfail, options.no_baseline, options.no_cache) == (True, True, True)
    assert (config.formats, config.hide_samples) == (("ir",), True)
    assert (options.samples, options.labels) == ("val/*/*.jpg", "folder")
    assert set(texts | numbers | others) == set(inputs.OPTIONS)
    again = repeated(options)
    assert again.config == msgspec.structs.replace(config, cache_dir=None)
    assert msgspec.structs.replace(again, config=config, flags=options.flags) == options


def test_the_command_holds_no_credentials():
    options = inputs.options_from_inputs(EMPTY | {"models": "https://me:secret@example.com/m.onnx?token=secret"})
    assert "secret" in options.sources[0]
    assert "secret" not in " ".join(options.command)


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [("jobs", "2.5", "a whole number"), ("rtol", "1,5", "a number"), ("no-baseline", "yes", "true, false")],
)
def test_a_bad_input_is_named_with_what_it_takes(name, value, said):
    with pytest.raises(ConfigError, match=f"{name}.*{value}.*{said}"):
        inputs.options_from_inputs(EMPTY | {name: value})


# argparse itself drops a value that is just "--".
WORDS = st.lists(st.text("-a@=' ", max_size=6).map(str.strip).filter(lambda word: word not in ("", "--")), max_size=3)


@given(WORDS, WORDS)
def test_values_that_look_like_options_stay_values(models, patterns):
    given = {"models": "\n".join(models), "exclude": "\n".join(patterns)}
    config = repeated(inputs.options_from_inputs(EMPTY | given)).config
    assert (config.sources, config.exclude) == (tuple(models), tuple(patterns))


def test_an_annotation_is_one_line_whose_text_cant_end_its_properties(capsys):
    annotate("error", "50%\n::warning::x\r##[error]" + "y" * 5000, file="a,line=1::b\nc", title=None)
    [line] = capsys.readouterr().out.splitlines()
    file, message = re.fullmatch("::error file=([^:,]*)::(.*)", line).groups()
    assert file == "a%2Cline=1%3A%3Ab%0Ac"
    assert message.startswith("50%25%0A")
    assert "##[" not in message
    assert len(message) < 4200
