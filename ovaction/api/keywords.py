"""From a `Runner`'s arguments to the `Options` that the command line would make."""

import decimal
import enum
import inspect
import numbers
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ovaction.config.options import Options, load_options
from ovaction.config.settings import RUN_SETTINGS
from ovaction.errors import ConfigError, MissingSourceError, did_you_mean
from ovaction.run.resources import RunResources
from ovaction.sources.discover.finding import find_models
from ovaction.sources.fetch.fetching import fetch_sources, is_local, split_name
from ovaction.text import one_line

StrPath = str | os.PathLike[str]

OPENVINO_ONLY = ("precision", "properties", "frontend", "openvino")
_KNOWN = {declared.name for declared in RUN_SETTINGS} - {"sources"}
_LISTS = {declared.name for declared in RUN_SETTINGS if declared.is_list} - {"model"}


def texts(given: StrPath | re.Pattern[str] | Iterable[StrPath] | None) -> list[str]:
    """One or several, as a list."""
    if isinstance(given, re.Pattern):
        letters = "".join(letter for letter in "aimsx" if given.flags & getattr(re, letter.upper()))
        return [f"(?{letters}){given.pattern}" if letters else given.pattern]
    if isinstance(given, str | bytes | os.PathLike):
        return [str(os.fsdecode(given))]
    if given is not None and not isinstance(given, Iterable):
        raise ConfigError(f"{given!r} was given where text or a path belongs, or a list of them.")
    return [] if given is None else [text for one in given for text in texts(one)]


def options_from(sources: Sequence[str], config: StrPath | None, keywords: dict[str, Any]) -> Options:
    unknown = sorted(keywords.keys() - _KNOWN)
    if unknown:
        nearest = did_you_mean(unknown[0], [*_KNOWN, "kind", "config", "backend"])
        raise ConfigError(f'Runner has no setting "{unknown[0]}".{nearest}')
    if config is not None and not os.path.exists(config):
        raise MissingSourceError(f"The config {os.fspath(config)} isn't there. Check the path.")
    settings = {key: texts(value) if key in _LISTS else _plain(key, value) for key, value in keywords.items()}
    if keywords.get("usage") is not None and not settings["usage"]:
        settings["usage"] = ["none"]  # an empty list would count as not given
    options = load_options(None if config is None else Path(config), settings | {"sources": list(sources)})
    start = options.folder_of("sources")
    for location in (split_name(source, start)[1] for source in options.sources):
        path = start / os.path.expanduser(location)
        if is_local(location) and not os.path.exists(path):
            raise MissingSourceError(f"The source {path.absolute()} isn't there. Name a folder of ONNX models.")
    return options


def _plain(keyword: str, value: Any) -> Any:
    """What TOML would hold in place of a path, or of NumPy's numbers and arrays."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, enum.Enum):
        return _plain(keyword, value.value)
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, numbers.Real | decimal.Decimal):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {_plain(keyword, key): _plain(keyword, item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(keyword, item) for item in value]
    raise ConfigError(f"{keyword} can't take a {type(value).__name__}. Give it what the config would hold.")


def outside_of(kinds: Sequence[str]) -> str:
    """Matches the ids of every other kind. As an exclusion it narrows `include`, which a further inclusion can't."""
    return f"^(?!(?:{'|'.join(map(re.escape, kinds))})/)"


def check_kinds(kinds: Sequence[str], options: Options) -> None:
    """A mistyped kind beside a right one would otherwise pass with its models untested."""
    with RunResources(options) as resources:
        sources = fetch_sources(options, resources.list_external_data, lambda *_: None)
    ids = [model.id for model in find_models(sources, options).models]
    ids += [model_id for source in sources for model_id in source.unfetched]
    present = sorted({model_id.partition("/")[0] for model_id in ids if "/" in model_id})
    for kind in kinds:
        if not any(model_id.startswith(f"{kind}/") for model_id in ids):
            choice = did_you_mean(kind, present) or f" It has: {one_line(', '.join(present), 300) or 'none'}."
            raise MissingSourceError(f'The zoo has no top-level folder "{kind}" with a model in it.{choice}')


def backend_name(backend: Any) -> str:
    named = getattr(backend, "__name__", None)
    return one_line(named or (type(backend).__name__ if " at 0x" in repr(backend) else repr(backend)), 200)


def check_backend(backend: Any, options: Options) -> None:
    name, device = backend_name(backend), options.config.device
    if not callable(getattr(backend, "prepare", None)):
        raise ConfigError(f"The backend {name} has no prepare(). Give the module, class or object of an onnx.backend.")
    if isinstance(backend, type) and inspect.isfunction(inspect.getattr_static(backend, "prepare")):
        raise ConfigError(f"The backend {name} is a class that needs an instance. Write backend={name}().")
    given = [key for key in OPENVINO_ONLY if key in options.flags]
    if given:
        raise ConfigError(f'"{given[0]}" is a setting of OpenVINO, which the backend {name} replaces. Remove one.')
    if hasattr(backend, "supports_device") and not backend.supports_device(device):
        raise ConfigError(f'The backend {name} doesn\'t support the device "{device}". Name another with device=.')
