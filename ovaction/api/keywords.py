"""From a `Runner`'s arguments to the `Options` that the command line would make."""

import inspect
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ovaction.config.options import Options, load_options, parse_shard
from ovaction.config.schema import Config
from ovaction.errors import ConfigError, MissingSourceError, did_you_mean
from ovaction.run.resources import RunResources
from ovaction.text import one_line
from ovaction.zoo.discover import discover
from ovaction.zoo.sources import fetch_sources, is_local, split_name

StrPath = str | os.PathLike[str]

OPENVINO_ONLY = ("precision", "properties", "frontend", "openvino")
_LISTS = ("include", "exclude", "presets", "xfail")
_KNOWN = {*Config.__struct_fields__, "xfail", "no_xfail", "no_cache", "no_baseline", "shard"} - {"sources"}


def texts(given: StrPath | re.Pattern[str] | Iterable[StrPath] | None) -> list[str]:
    """One or several, as a list."""
    if isinstance(given, re.Pattern):
        letters = "".join(letter for letter in "aimsx" if given.flags & getattr(re, letter.upper()))
        return [f"(?{letters}){given.pattern}" if letters else given.pattern]
    if isinstance(given, str | bytes | os.PathLike):
        return [os.fsdecode(given)]
    if given is not None and not isinstance(given, Iterable):
        raise ConfigError(f"{given!r} was given where text or a path belongs, or a list of them.")
    return [] if given is None else [text for one in given for text in texts(one)]


def options_from(sources: Sequence[str], config: StrPath | None, keywords: dict[str, Any]) -> Options:
    if unknown := sorted(keywords.keys() - _KNOWN):
        nearest = did_you_mean(unknown[0], [*_KNOWN, "kind", "config", "backend"])
        raise ConfigError(f'Runner has no setting "{unknown[0]}".{nearest}')
    if config is not None and not os.path.exists(config):
        raise MissingSourceError(f"The config {os.fspath(config)} isn't there. Check the path.")
    flags = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in keywords.items()}
    flags |= {key: texts(keywords.get(key)) for key in _LISTS}
    shard = flags.pop("shard", None)
    more = {
        "xfail": tuple(flags.pop("xfail")),
        "no_xfail": bool(flags.pop("no_xfail", False)),
        "no_cache": bool(flags.pop("no_cache", False)),
        "no_baseline": bool(flags.pop("no_baseline", False)),
        "shard": None if shard is None else parse_shard(str(shard)),
    }
    options = load_options(None if config is None else Path(config), flags | {"sources": list(sources)}, **more)
    start = options.folder_of("sources")
    for location in (split_name(source, start)[1] for source in options.sources):
        if is_local(location) and not os.path.exists(path := start / os.path.expanduser(location)):
            raise MissingSourceError(f"The source {path.absolute()} isn't there. Name a folder of ONNX models.")
    return options


def outside_of(kinds: Sequence[str]) -> str:
    """Matches the ids of every other kind. As an exclusion it narrows `include`, which a further inclusion can't."""
    return f"^(?!(?:{'|'.join(map(re.escape, kinds))})/)"


def check_kinds(kinds: Sequence[str], options: Options) -> None:
    """A mistyped kind beside a right one would otherwise pass with its models untested."""
    with RunResources(options) as resources:
        sources = fetch_sources(options, resources.list_external_data, lambda *_: None)
    ids = [model.id for model in discover(sources, ignore=[options.cache_dir])]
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
    if given := [key for key in OPENVINO_ONLY if key in options.flags]:
        raise ConfigError(f'"{given[0]}" is a setting of OpenVINO, which the backend {name} replaces. Remove one.')
    if hasattr(backend, "supports_device") and not backend.supports_device(device):
        raise ConfigError(f'The backend {name} doesn\'t support the device "{device}". Name another with device=.')
