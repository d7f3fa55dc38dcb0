"""The Action's inputs, and the command line that they stand for."""

import glob
import os
from collections.abc import Mapping
from pathlib import Path

from ovaction.config.options import DEFAULT_OUT
from ovaction.errors import ConfigError

COMMANDS = ("run", "merge", "comment")
COMMENT_MODES = ("auto", "always", "never")
# Each of these is the option of `ovaction run` with the same name.
OPTIONS = (
    "config",
    "device",
    "precision",
    "rtol",
    "atol",
    "include",
    "exclude",
    "baseline",
    "fail-on",
    "jobs",
    "timeout",
    "memory-limit",
    "shard",
    "openvino",
    "reference",
    "frontend",
    "cache-dir",
    "against",
    "no-baseline",
    "corners",
    "tolerance",
    "max-drift",
    "max-slowdown",
    "max-memory-growth",
)
INPUTS = (*OPTIONS, "command", "models", "output-dir", "comment", "comment-key", "github-token", "hf-token")
_REPEATABLE = ("include", "exclude")
_PATHS = ("models", "config", "baseline", "openvino", "output-dir")

Inputs = Mapping[str, str]


def take_inputs() -> dict[str, str]:
    """Removes them from the environment, so that no child process inherits a token. One left out is empty."""
    inputs = {name: os.environ.pop(f"INPUT_{name.upper()}", "").strip() for name in INPUTS}
    # The container's path of the workspace means nothing to someone who repeats the run.
    for name in _PATHS:
        inputs[name] = "\n".join(line.removeprefix(f"{os.getcwd()}/") for line in lines(inputs[name]))
    return inputs


def lines(value: str) -> list[str]:
    return [line.strip() for line in value.split("\n") if line.strip()]


def choice(inputs: Inputs, name: str, choices: tuple[str, ...]) -> str:
    """The first choice is the default."""
    value = inputs[name] or choices[0]
    if value not in choices:
        raise ConfigError(f'The input "{name}" is "{value}". Make it one of: {", ".join(choices)}.')
    return value


def run_arguments(inputs: Inputs) -> list[str]:
    flags = []
    for name in OPTIONS:
        values = lines(inputs[name])
        if len(values) > 1 and name not in _REPEATABLE:
            raise ConfigError(f'The input "{name}" has {len(values)} lines. Give it one value.')
        if name in ("no-baseline", "corners"):
            flags += [f"--{name}"] * (choice(inputs, name, ("false", "true")) == "true")
            continue
        for value in values:
            flags += [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
    sources = lines(inputs["models"])
    if any(source.startswith("-") for source in sources):
        return ["run", *flags, "--", *sources]
    return ["run", *sources, *flags]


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
