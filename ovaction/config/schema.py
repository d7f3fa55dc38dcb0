"""Reads `ovaction.toml`, and says in plain words what is wrong with one."""

import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from ovaction.config.declaration import declared_in
from ovaction.config.settings import Config, Rule
from ovaction.config.values import Frontend, InputRule, PostprocessStep, Preprocess, Properties, parse_size
from ovaction.errors import ConfigError, did_you_mean

__all__ = ["Config", "Frontend", "InputRule", "PostprocessStep", "Properties", "Rule", "parse_size"]

DEFAULT_CONFIG = Path("ovaction.toml")
MAX_CONFIG_BYTES = 4 * 2**20


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Config)}


def load_config(path: Path) -> Config:
    return parse_config(read_config(path), str(path))


def read_config(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Can't read the config {path}: {error.strerror}. Check the path.") from None


def parse_config(content: bytes, name: str) -> Config:
    if len(content) > MAX_CONFIG_BYTES:
        raise ConfigError(f"{name} is over {MAX_CONFIG_BYTES // 2**20} MiB, the limit for a config. Use globs.")
    try:
        table = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{name} is not valid TOML: {error}.") from None
    return to_config(table, name)


def to_config(table: dict[str, Any], name: str) -> Config:
    """Checks the keys and values of a config; `name` says in an error where they came from."""
    try:
        return msgspec.convert(table, Config)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{name}: {_in_plain_words(str(error))}") from None


def _in_plain_words(error: str) -> str:
    """msgspec tells where and how a value is wrong only in its message."""
    problem, _, path = error.partition(" - at `$.")
    path = path.rstrip("`")
    place = re.sub(r"^model\[(\d+)\]\.?", lambda m: f"[[model]] rule {int(m[1]) + 1} ", path).strip()
    where = f" in {place}" if place else ""
    owner = _table_at(path)
    unknown = re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL)
    if unknown:
        return _unknown_key(unknown[1], owner, where)
    key = re.sub(r"\[\d+\]$", "", path).rpartition(".")[2]
    if problem.startswith("Invalid enum value"):
        choices = next(
            declared.choices for declared in (*declared_in(Config), *declared_in(Rule)) if declared.key == key
        )
        return f"{problem.removeprefix('Invalid enum value ')}{where} is not one of: {', '.join(choices)}."
    if key == "model" and problem.startswith("Expected `array`"):
        return "a rule starts with [[model]], in double brackets."
    return f"{problem.replace(' | null', '')}{where}."


def _table_at(path: str) -> type[msgspec.Struct]:
    if "postprocess" in path:
        return PostprocessStep
    if "preprocess" in path:
        return Preprocess
    if "inputs" in path:
        return InputRule
    return Rule if path.startswith("model[") else Config


def _unknown_key(key: str, owner: type[msgspec.Struct], where: str) -> str:
    if owner is Rule and key in Config.__struct_encode_fields__:
        return f'"{key}"{where} is a top-level key. Move it above the first [[model]].'
    if owner is Config and key in Rule.__struct_encode_fields__:
        return f'"{key}" belongs in a rule. Put it below [[model]], with a "match" that names the models.'
    return f'unknown key "{key}"{where}.{did_you_mean(key, owner.__struct_encode_fields__) or " Remove it."}'
