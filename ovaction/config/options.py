"""Everything that one run is told: the config, with flags laid over it."""

import functools
import hashlib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from ovaction.config.matching import GlobIndex, found_in
from ovaction.config.schema import DEFAULT_CONFIG, load_config, to_config
from ovaction.config.settings import PER_MODEL, Config, Rule, Switches
from ovaction.config.values import check_regex
from ovaction.errors import ConfigError
from ovaction.records.runs import Shard
from ovaction.records.terms import Stage

DEFAULT_OUT = Path("ovaction-report")


class Disk:
    """Where one side's files are. Those of a commit are laid out and fetched only once they are asked for."""

    def path_for(self, path: str) -> str:
        """Of this side's version of an absolute path in the working folder."""
        return path

    def reach(self, path: str) -> None:
        """Makes the path appear if it exists, and a folder's entries with it."""

    def fill(self, path: str) -> None:
        """Gives a file that has appeared its content."""


class Options(Switches, frozen=True, kw_only=True, dict=True):
    config: Config = Config()  # flags already laid over it
    flags: dict[str, Any] = {}  # the config keys that came from flags, spelt as Config's attributes
    config_path: Path | None = None
    out: Path | None = None
    until: Stage = "compare"
    command: tuple[str, ...] = ()
    diff: bool = False
    backend: Any = None  # an onnx.backend to test in OpenVINO's place
    backend_name: str | None = None
    postprocess: tuple[tuple[str, Callable[..., Any]], ...] = ()  # a pattern for ids, and a Python function
    disk: Disk = Disk()

    def __post_init__(self) -> None:
        try:
            for pattern in self.xfail:
                check_regex(pattern)
        except ValueError as error:
            raise ConfigError(f"xfail: {error}.") from None

    @property
    def config_folder(self) -> Path:
        return self.config_path.parent if self.config_path else Path()

    def folder_of(self, key: str) -> Path:
        """Where a relative path under this config key starts."""
        return Path() if key in self.flags else self.config_folder

    def path_of(self, key: str) -> Path | None:
        value: str | None = getattr(self.config, key)
        return self.folder_of(key) / os.path.expanduser(value) if value else None

    def file_from_config(self, path: str) -> str:
        """This side's version of a file that a rule names."""
        placed = self.disk.path_for(os.path.abspath(self.config_folder / path))
        self.disk.reach(placed)
        return placed

    @property
    def sources(self) -> tuple[str, ...]:
        return self.config.sources or (os.path.abspath(os.path.expanduser(os.environ.get("ONNX_HOME") or "~/.onnx")),)

    @property
    def cache_dir(self) -> Path:
        default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ovaction")
        return (self.path_of("cache_dir") or default).absolute()

    @functools.cached_property
    def rule_index(self) -> GlobIndex:
        return GlobIndex([rule.match for rule in self.config.model])

    @functools.cached_property
    def per_model(self) -> dict[str, Any]:
        """The top level's values of the keys that a rule may set too."""
        return {one.name: getattr(self.config, one.name) for one in PER_MODEL}

    @functools.cached_property
    def has_scorer(self) -> bool:
        return any(rule.scorer for rule in self.config.model)

    def rules_for(self, model_id: str) -> list[Rule]:
        """Those that apply to this model on the run's device, in order."""
        matching = (self.config.model[position] for position in self.rule_index.matching(model_id))
        return [rule for rule in matching if rule.device in (None, self.config.device)]

    def selects(self, model_id: str) -> bool:
        if self.config.include and not found_in(self.config.include, model_id):
            return False
        return not found_in(self.config.exclude, model_id)

    def in_shard(self, model_id: str) -> bool:
        if not self.shard:
            return True
        digest = hashlib.sha256(model_id.encode()).digest()
        return int.from_bytes(digest[:8]) % self.shard.count == self.shard.index - 1

    def wants(self, model_id: str) -> bool:
        return self.selects(model_id) and self.in_shard(model_id)


def load_options(config_path: Path | None, settings: Mapping[str, Any], **more: Any) -> Options:
    """Reads the config (`ovaction.toml` if there is one), and lays the settings that were given over it."""
    if config_path is None and os.path.lexists(DEFAULT_CONFIG):
        config_path = DEFAULT_CONFIG
    flags = {name: value for name, value in settings.items() if value not in (None, [], ())}
    if flags.get("against") == "":
        flags["against"] = None  # sets the config's aside
    switches = {name: flags.pop(name) for name in Switches.__struct_fields__ if name in flags}
    config = overlay(load_config(config_path) if config_path else Config(), flags)
    return Options(config=config, flags=flags, config_path=config_path, **_checked(switches), **more)


def overlay(config: Config, flags: dict[str, Any]) -> Config:
    """A flag replaces its key, except that exclusions, rules and properties add up."""
    checked = to_config({key.replace("_", "-"): value for key, value in flags.items()}, "Options")
    changes = {key: getattr(checked, key.replace("-", "_")) for key in flags}
    changes["exclude"] = config.exclude + checked.exclude
    changes["model"] = config.model + checked.model
    changes["properties"] = config.properties | checked.properties
    return msgspec.structs.replace(config, **changes)


def _checked(switches: dict[str, Any]) -> dict[str, Any]:
    if "shard" in switches:
        switches = switches | {"shard": parse_shard(str(switches["shard"]))}
    try:
        return msgspec.structs.asdict(msgspec.convert(switches, Switches, strict=False))
    except msgspec.ValidationError as error:
        raise ConfigError(f"Options: {error}.") from None


def parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ConfigError(f'The shard "{text}" is not I/N with I from 1 to N. Write it like 2/4.')
    return Shard(int(match[1]), int(match[2]))
