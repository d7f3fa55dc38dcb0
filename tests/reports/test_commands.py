import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from reports.runs import NODE, changed, merged_run, mismatch, run_of

from ovaction.cli.arguments import build_parser
from ovaction.reports.commands import acceptance, explain_command


def flags_of(command):
    [commands] = [action for action in build_parser()._actions if action.dest == "command"]
    return {flag: action.nargs != 0 for action in commands.choices[command]._actions for flag in action.option_strings}


def test_the_explain_command_leaves_out_each_flag_that_only_run_has():
    of_run, of_explain = flags_of("run"), flags_of("explain")
    command = [word for flag, takes_value in of_run.items() for word in (flag, "value")[: 1 + takes_value]]
    words = shlex.split(explain_command(run_of(command=("run", *command)), mismatch()))
    kept = {word for word in words if word.startswith("-")}
    assert kept == (of_run.keys() & of_explain.keys()) - {"--exclude", "--out", "--against", "--explain-budget"}
    assert words.count("value") == sum(of_run[flag] for flag in kept - {"--include"})


def test_the_explain_command_keeps_the_settings_of_the_part_that_ran_the_model():
    command = ("run", "zoo", "--no-xfail", "--seed", "3", "--against=git:main", "--include", "w", "--rtol=0")
    assert (
        explain_command(run_of(command=command), mismatch())
        == "ovaction explain --include '^wrong$' zoo --seed 3 --rtol=0"
    )
    assert explain_command(run_of(command=command), mismatch(diagnosis=NODE)) == ""
    assert explain_command(merged_run(), merged_run().models[0]).endswith("zoo --precision bf16")


@given(st.text("a.+*?|^$\\()[]{}- '", min_size=1))
def test_the_explain_command_picks_exactly_its_model(name):
    pattern = shlex.split(explain_command(run_of(), mismatch(name)))[3]
    assert [other for other in (name, name + "a", "a" + name, "b" * len(name)) if re.search(pattern, other)] == [name]


@pytest.mark.parametrize(
    ("flags", "folder"), [((), "ovaction-report"), (("--out", "my out"), "my out"), (("--out=there",), "there")]
)
def test_the_accept_command_names_the_folder_that_the_run_wrote(flags, folder):
    offered = acceptance(run_of(command=("run", *flags, "zoo")), [changed()])
    assert shlex.split(offered.command) == ["ovaction", "accept", folder, "--reason", ""]
