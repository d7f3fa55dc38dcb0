"""The Action's inputs, and the options that they stand for."""

import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from ovaction.config.command import repeat_command
from ovaction.config.declaration import Declared
from ovaction.config.options import DEFAULT_OUT, Options, load_options
from ovaction.config.settings import flags_of
from ovaction.errors import ConfigError
from ovaction.github.runner import workspace_path
from ovaction.sources.fetch.fetching import redact
from ovaction.text import printable

COMMANDS = ("run", "merge", "comment")
COMMENT_MODES = ("auto", "always", "never")
OPTIONS = ("config", *(declared.key for declared in flags_of("run")))
INPUTS = (*OPTIONS, "command", "models", "output-dir", "comment", "comment-key", "github-token", "hf-token")
_PATHS = ("models", "config", "baseline", "against", "openvino", "zoo-index", "samples", "output-dir")

Inputs = Mapping[str, str]


def take_inputs() -> dict[str, str]:
    """Removes them from the environment, so that no child process inherits a token. One left out is empty."""
    inputs = {name: os.environ.pop(f"INPUT_{name.upper()}", "").strip() for name in INPUTS}
    for name in _PATHS:
        inputs[name] = "\n".join(map(workspace_path, lines(inputs[name])))
    return inputs


def lines(value: str) -> list[str]:
    return [line.strip() for line in value.split("\n") if line.strip()]


def choice(inputs: Inputs, name: str, choices: tuple[str, ...]) -> str:
    """The first choice is the default."""
    value = inputs[name] or choices[0]
    if value not in choices:
        raise ConfigError(f'The input "{name}" is "{value}". Make it one of: {", ".join(choices)}.')
    return value


def options_from_inputs(inputs: Inputs) -> Options:
    """Their `command` repeats the run on another machine."""
    settings = {declared.name: _value(inputs, declared) for declared in flags_of("run")}
    config = _one_line(inputs, "config")
    config_path = Path(config) if config else None
    options = load_options(config_path, settings | {"sources": lines(inputs["models"])})
    return msgspec.structs.replace(options, command=tuple(printable(redact(word)) for word in repeat_command(options)))


def _value(inputs: Inputs, declared: Declared) -> Any:
    name = declared.key
    if declared.is_list:
        return lines(inputs[name])
    text = _one_line(inputs, name)
    if not text:
        return None
    if declared.value_type is bool:
        return choice({name: text.lower()}, name, ("true", "false")) == "true"
    if declared.choices:
        return choice({name: text}, name, declared.choices)
    try:
        return declared.value_type(text)
    except ValueError:
        wanted = "a whole number" if declared.value_type is int else "a number"
        raise ConfigError(f'The input "{name}" is "{text}". Make it {wanted}.') from None


def _one_line(inputs: Inputs, name: str) -> str:
    values = lines(inputs[name])
    if len(values) > 1:
        raise ConfigError(f'The input "{name}" has {len(values)} lines. Give it one value.')
    return "".join(values)


def output_folder(inputs: Inputs) -> Path:
    folder = Path(inputs["output-dir"] or DEFAULT_OUT)
    if "\n" in str(folder) or not Path(os.path.realpath(folder)).is_relative_to(Path.cwd()):
        raise ConfigError(
            f"The output folder {folder} leads out of the workspace, where later steps can't find it. "
            'Set "output-dir" to one relative path that is not a link.'
        )
    return Path(os.path.relpath(os.path.realpath(folder)))


def result_folders(inputs: Inputs) -> list[Path]:
    """The output folders that `models` names. No shell stands before us to expand `shards/*`."""
    folders = []
    for line in lines(inputs["models"]):
        folders += [line] if os.path.lexists(line) else sorted(glob.glob(line)) or [line]
    return list(map(Path, folders))
