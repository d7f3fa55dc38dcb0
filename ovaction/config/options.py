"""Everything that one run is told: the config, with flags laid over it."""

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from ovaction.config.schema import DEFAULT_CONFIG, Config, check_regex, load_config, to_config
from ovaction.errors import ConfigError
from ovaction.records.runs import Shard
from ovaction.records.terms import Stage

DEFAULT_OUT = Path("ovaction-report")


class Options(msgspec.Struct, frozen=True, kw_only=True):
    config: Config = Config()  # flags already laid over it
    flags: dict[str, Any] = {}  # the config keys that came from flags, spelt as Config's attributes
    config_path: Path | None = None
    out: Path | None = None
    xfail: tuple[str, ...] = ()
    no_xfail: bool = False
    no_cache: bool = False
    no_baseline: bool = False
    shard: Shard | None = None
    until: Stage = "compare"
    command: tuple[str, ...] = ()
    backend: Any = None  # an onnx.backend to test in OpenVINO's place
    backend_name: str | None = None
    postprocess: tuple[tuple[str, Callable[..., Any]], ...] = ()  # a pattern for ids, and a Python function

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

    @property
    def sources(self) -> tuple[str, ...]:
        return self.config.sources or (os.path.abspath(os.path.expanduser(os.environ.get("ONNX_HOME") or "~/.onnx")),)

    @property
    def cache_dir(self) -> Path:
        default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ovaction")
        return (self.path_of("cache_dir") or default).absolute()

    def selects(self, model_id: str) -> bool:
        include, exclude = self.config.include, self.config.exclude
        if include and not any(re.search(pattern, model_id) for pattern in include):
            return False
        return not any(re.search(pattern, model_id) for pattern in exclude)

    def in_shard(self, model_id: str) -> bool:
        if not self.shard:
            return True
        digest = hashlib.sha256(model_id.encode()).digest()
        return int.from_bytes(digest[:8]) % self.shard.count == self.shard.index - 1

    def wants(self, model_id: str) -> bool:
        return self.selects(model_id) and self.in_shard(model_id)


def load_options(config_path: Path | None, flags: dict[str, Any], **more: Any) -> Options:
    """Reads the config (`ovaction.toml` if there is one) and lays the flags that were given over it."""
    if config_path is None and os.path.lexists(DEFAULT_CONFIG):
        config_path = DEFAULT_CONFIG
    given = {key: value for key, value in flags.items() if value not in (None, [], ())}
    config = overlay(load_config(config_path) if config_path else Config(), given)
    return Options(config=config, flags=given, config_path=config_path, **more)


def overlay(config: Config, flags: dict[str, Any]) -> Config:
    """A flag replaces its key, except that exclusions, rules and properties add up."""
    checked = to_config({key.replace("_", "-"): value for key, value in flags.items()}, "Options")
    changes = {key: getattr(checked, key.replace("-", "_")) for key in flags}
    changes["exclude"] = config.exclude + checked.exclude
    changes["model"] = config.model + checked.model
    changes["properties"] = config.properties | checked.properties
    return msgspec.structs.replace(config, **changes)


def parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ConfigError(f'The shard "{text}" is not I/N with I from 1 to N. Write it like 2/4.')
    return Shard(int(match[1]), int(match[2]))
