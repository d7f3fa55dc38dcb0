"""`ovaction.toml`: its types, and reading it."""

import math
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from ovaction.errors import ConfigError, did_you_mean
from ovaction.records.terms import FailOn, Precision

DEFAULT_CONFIG = Path("ovaction.toml")
MAX_CONFIG_BYTES = 4 * 2**20

Tolerance = Annotated[float, Meta(ge=0, le=1e300)]
Seconds = Annotated[float, Meta(gt=0, le=1e6)]
Seed = Annotated[int, Meta(ge=0, lt=2**32)]
Size = Annotated[str, Meta(description='Bytes, with K, M, G or T for powers of 1024: "2G"')]
Text = Annotated[str, Meta(min_length=1)]
ReferenceName = Literal["onnxruntime", "onnx", "none"]
Frontend = Literal["convert", "decode", "ir"]
Ratio = Annotated[float, Meta(ge=0, le=1e6)]
Properties = dict[str, str | int | float | bool]


def parse_size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([KMGT])i?)?B?", text.strip(), re.IGNORECASE | re.ASCII)
    if not match:
        raise ValueError(f'"{text}" is not a size; write it like 512M or 2G')
    return int(float(match[1]) * 1024 ** " KMGT".index((match[2] or " ").upper()))


def _check_properties(properties: Properties) -> None:
    if str(properties.get("INFERENCE_NUM_THREADS")) == "1":
        raise ValueError("with INFERENCE_NUM_THREADS = 1, OpenVINO swallows run-time errors; remove it or use 2")
    if "INFERENCE_PRECISION_HINT" in properties:
        raise ValueError('use the key "precision" in place of INFERENCE_PRECISION_HINT, so that reports name it')


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab", omit_defaults=True):
    pass


class InputRule(Table, frozen=True):
    """How to generate one input of a model that has no test data."""

    shape: tuple[Annotated[int, Meta(ge=0, lt=2**31)], ...] | None = None
    range: Annotated[tuple[float, float] | None, Meta(description="The lowest and the highest value")] = None
    value: Annotated[bool | int | float | str | list[Any] | None, Meta(description="One for all, or a list")] = None
    file: Annotated[Text | None, Meta(description="A .npy or .pb file, from the config's folder")] = None

    def __post_init__(self) -> None:
        if sum(choice is not None for choice in (self.range, self.value, self.file)) > 1:
            raise ValueError("give only one of range, value and file")
        if self.range and not (all(map(math.isfinite, self.range)) and self.range[0] <= self.range[1]):
            raise ValueError("a range is [lowest, highest], both finite")


class PostprocessStep(Table, frozen=True):
    """One change to an output before it is compared."""

    output: Annotated[str | int, Meta(description="The output's name, or its position from 0")]
    drop: Annotated[float | None, Meta(description="Remove this padding value; the result is flat")] = None
    reshape: Annotated[
        tuple[Annotated[int, Meta(ge=-1)], ...] | None,
        Meta(description="-1 is inferred; 0 is the size that this axis had before any step"),
    ] = None
    add_axis: int | None = None
    sort_rows: Annotated[bool, Meta(description="Sort the rows of the expected output too")] = False
    ignore: bool = False

    def __post_init__(self) -> None:
        given = [self.drop is not None, self.reshape is not None, self.add_axis is not None]
        if sum([*given, self.sort_rows, self.ignore]) != 1:
            raise ValueError("a step takes exactly one of drop, reshape, add-axis, sort-rows and ignore")


class Rule(Table, frozen=True):
    """Settings for the models that `match` names."""

    match: Annotated[Text, Meta(description='A glob on the model id; with no "/", on any one folder or file name')]
    device: Annotated[Text | None, Meta(description="Apply the rule on this device only")] = None
    rtol: Tolerance | None = None
    atol: Tolerance | None = None
    xfail: Literal["import", "execute"] | None = None
    skip: bool | None = None
    reason: Annotated[str | None, Meta(description="Why the model is expected to fail, or is skipped")] = None
    timeout: Seconds | None = None
    precision: Precision | None = None
    properties: Properties = {}
    reference: ReferenceName | None = None
    seed: Seed | None = None
    inputs: dict[str, InputRule] = {}
    postprocess: tuple[PostprocessStep, ...] | None = None
    frontend: Frontend | None = None
    corners: bool | None = None
    tolerance: Literal["default", "measured"] | None = None
    max_drift: Tolerance | None = None
    max_slowdown: Ratio | None = None
    max_memory_growth: Ratio | None = None
    accept: Text | None = None
    samples: Text | None = None
    derived_from: Text | None = None

    def __post_init__(self) -> None:
        if self.accept and not (self.reason or "").strip():
            raise ValueError('"accept" needs a "reason", which tells the reviewer why the change is meant')
        _check_properties(self.properties)


class Config(Table, frozen=True):
    """The settings of ovaction. Paths start from the config's folder."""

    sources: tuple[Text, ...] = ()
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    device: Text = "CPU"
    precision: Precision = "f32"
    properties: Annotated[Properties, Meta(description="OpenVINO properties for compiling")] = {}
    rtol: Annotated[Tolerance | None, Meta(description="1e-3 for shipped test data, else measured")] = None
    atol: Annotated[Tolerance | None, Meta(description="1e-7 for shipped test data, else measured")] = None
    presets: tuple[Literal["onnx-model-zoo"], ...] = ()
    baseline: Text | None = None
    against: Text | None = None
    fail_on: FailOn = "regression"
    jobs: Annotated[int, Meta(ge=1, le=1024)] | None = None
    timeout: Annotated[Seconds, Meta(description="Seconds for one model")] = 600.0
    memory_limit: Size | None = None
    openvino: Annotated[Text | None, Meta(description="A release, or the path of a wheel")] = None
    frontend: Frontend = "convert"
    reference: ReferenceName = "onnxruntime"
    seed: Seed = 0
    corners: bool = False
    tolerance: Literal["default", "measured"] = "default"
    max_drift: Tolerance | None = None
    max_slowdown: Ratio = 1.25
    max_memory_growth: Ratio = 1.5
    explain_budget: Annotated[float, Meta(ge=0, le=1e6, description="Seconds for finding faulty nodes")] = 60.0
    cache_dir: Text | None = None
    result_cache_size: Size = "256M"
    max_unpacked_size: Size = "100G"
    max_archive_members: Annotated[int, Meta(ge=1)] = 500_000
    zoo_url: Annotated[Text | None, Meta(description="Where zoo:// models are downloaded from")] = None
    zoo_index: Annotated[Text | None, Meta(description="The URL or path of the ONNX Model Zoo's index")] = None
    model: tuple[Rule, ...] = ()

    def __post_init__(self) -> None:
        _check_properties(self.properties)
        for size in (self.memory_limit, self.result_cache_size, self.max_unpacked_size):
            if size is not None:
                parse_size(size)
        for pattern in (*self.include, *self.exclude):
            check_regex(pattern)


def check_regex(pattern: str) -> None:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f'"{pattern}" is not a regular expression ({error}); for a glob\'s *, write .*') from None


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Config)}


def load_config(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            return parse_config(file.read(MAX_CONFIG_BYTES + 1), str(path))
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
    problem, _, path = error.partition(" - at `$.")
    path = path.rstrip("`")
    place = re.sub(r"^model\[(\d+)\]\.?", lambda m: f"[[model]] rule {int(m[1]) + 1} ", path).strip()
    where = f" in {place}" if place else ""
    owner = (
        PostprocessStep if "postprocess" in path else InputRule if "inputs" in path else Rule if "[" in path else Config
    )
    fields = {field.encode_name: field.type for field in msgspec.structs.fields(owner)}
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        if owner is Rule and unknown[1] in Config.__struct_encode_fields__:
            return f'"{unknown[1]}"{where} is a top-level key. Move it above the first [[model]].'
        return f'unknown key "{unknown[1]}"{where}.{did_you_mean(unknown[1], fields) or " Remove it."}'
    key = re.sub(r"\[\d+\]$", "", path).rpartition(".")[2]
    if problem.startswith("Invalid enum value"):
        choices = re.findall(r"'([\w-]+)'", str(fields.get(key) or Config.__annotations__.get(key)))
        return f"{problem.removeprefix('Invalid enum value ')}{where} is not one of: {', '.join(choices)}."
    if key == "model" and problem.startswith("Expected `array`"):
        return "a rule starts with [[model]], in double brackets."
    return f"{problem.replace(' | null', '')}{where}."
