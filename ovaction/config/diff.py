"""The options of a diff: those of a run against the old side, without what only a gate needs."""

import os
from pathlib import Path

from msgspec.structs import replace

from ovaction.config.options import Options
from ovaction.config.settings import Config
from ovaction.errors import ConfigError

_NO_CONFIG = Path(os.devnull)
_VERDICT_KEYS = dict.fromkeys(("accept", "xfail", "skip"))


def config_for_diff(named: Path | None, old: str) -> Path | None:
    """A config that merely lies there is about other models. A commit is read with its own, so then ours counts."""
    return named or (None if _as_side(old).startswith("git:") else _NO_CONFIG)


def for_diff(options: Options, old: str) -> Options:
    """Of a config, only how to run and compare a model is kept."""
    if not (old and all(options.config.sources)):
        raise ConfigError("One side of the diff is empty. Name a model, a folder or another source for each.")
    flags = options.flags | {"against": _as_side(old)}
    config = replace(
        options.config,
        against=flags["against"],
        include=tuple(flags.get("include", ())),
        exclude=tuple(flags.get("exclude", ())),
        model=tuple(replace(rule, **_VERDICT_KEYS) for rule in options.config.model if not rule.only_accepts),
        baseline=None,
        fail_on=Config().fail_on,
        explain_budget=flags.get("explain_budget", 0.0),
    )
    config_path = None if options.config_path == _NO_CONFIG else options.config_path
    return replace(options, config=config, flags=flags, config_path=config_path, diff=True)


def _as_side(old: str) -> str:
    """A file or folder is never one of the names that `against` reserves."""
    is_reserved = old == "base" or (old.startswith(("git:", "openvino:")) and os.path.lexists(old))
    return f"./{old}" if is_reserved else old
