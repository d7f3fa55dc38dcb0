"""The command line that stands for some options."""

from typing import Any

from ovaction.config.declaration import Declared, in_words
from ovaction.config.options import Options
from ovaction.config.schema import DEFAULT_CONFIG
from ovaction.config.settings import Switches, flags_of
from ovaction.records.runs import Shard


def repeat_command(options: Options) -> list[str]:
    """Repeats the run on another machine, so it names no cache. Credentials are still in it."""
    switches = {name: getattr(options, name) for name in Switches.__struct_fields__}
    given = options.flags | {name: value for name, value in switches.items() if value}
    flags = _flag("--config", str(options.config_path)) if options.config_path not in (None, DEFAULT_CONFIG) else []
    for declared in flags_of("run"):
        if declared.name in given and declared.name != "cache_dir":
            flags += _flags(declared, given[declared.name])
    sources = given.get("sources", ())
    if any(source.startswith("-") for source in sources):
        return ["ovaction", "run", *flags, "--", *sources]
    return ["ovaction", "run", *sources, *flags]


def _flags(declared: Declared, value: Any) -> list[str]:
    if declared.value_type is bool:
        return [declared.option if value else f"--no-{declared.key}"]
    if isinstance(value, Shard):
        return [declared.option, f"{value.index}/{value.count}"]
    values = value if declared.is_list else [value]
    return [word for one in values for word in _flag(declared.option, "" if one is None else in_words(one))]


def _flag(option: str, text: str) -> list[str]:
    return [f"{option}={text}"] if text.startswith("-") else [option, text]
