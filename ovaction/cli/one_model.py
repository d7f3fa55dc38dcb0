"""Picks the one model that a command line means, under the id that `run` gives it, so that its rules apply."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ovaction.config.options import Options
from ovaction.config.plan import Plan
from ovaction.config.schema import load_config
from ovaction.errors import SourceError
from ovaction.reports.progress import Progress
from ovaction.run.gathering import plan_zoo
from ovaction.run.resources import RunResources
from ovaction.sources import layout
from ovaction.sources.discover.finding import find_models
from ovaction.sources.fetch.fetching import fetch_sources, is_local, split_name
from ovaction.text import one_line


def one_model(resources: RunResources, options: Options | None = None) -> Plan:
    options = options or resources.options
    named = options.flags.get("sources", ())
    if len(named) != 1 or "include" in options.flags or not os.path.exists(named[0]) or layout.is_archive(named[0]):
        return _only_plan(options, resources)
    is_file = os.path.isfile(named[0])
    as_given = None if is_file else _only_plan(options, resources)
    path = Path(as_given.model.path if as_given else os.path.abspath(named[0]))
    own_root = Path.cwd() if is_file else Path(os.path.abspath(named[0]))
    source = _configured_source(path, options) or _source_that_rules_imply(path, own_root, options)
    if source is None:
        return as_given or _only_plan(_selecting(options, options.config.sources, ()), resources)
    prefix, root = source
    spec = f"{prefix.removesuffix('/')}={root}" if prefix else str(root)
    model_id = layout.as_id(prefix + os.path.relpath(path, root))
    return _only_plan(_selecting(options, (spec,), (f"^{re.escape(model_id)}$",)), resources)


def _selecting(options: Options, sources: tuple[str, ...], include: tuple[str, ...]) -> Options:
    """The config's filters don't hide a model that the user has named."""
    return replace(options, config=replace(options.config, sources=sources, include=include, exclude=()))


def _configured_source(path: Path, options: Options) -> tuple[str, Path] | None:
    """The id prefix and the folder of the config's source that holds this file."""
    specs = load_config(options.config_path).sources if options.config_path else ()
    for spec in specs:
        prefix, location = split_name(spec, options.config_folder)
        root = Path(os.path.abspath(options.config_folder / os.path.expanduser(location)))
        if is_local(location) and root in path.parents:
            return prefix, root
    return None


def _source_that_rules_imply(path: Path, own_root: Path, options: Options) -> tuple[str, Path] | None:
    """A run may have named any folder above the file. The rules were written for the ids of that run."""

    def matching_rules(root: Path) -> int:
        return len(options.rules_for(layout.as_id(os.path.relpath(path, root))))

    best = max(path.parents, key=matching_rules)
    return ("", best) if matching_rules(best) > matching_rules(own_root) else None


def _only_plan(options: Options, resources: RunResources) -> Plan:
    sources = fetch_sources(options, resources.list_external_data, Progress().downloading)
    found = find_models(sources, options)
    # An id as it was printed means that model alone, whatever it would match as a pattern.
    exact = [model.id for model in found.models if {model.id, one_line(model.id)} & set(options.config.include)]
    if exact:
        options = _selecting(options, options.config.sources, tuple(f"^{re.escape(name)}$" for name in exact))
    return only_one(plan_zoo(sources, found, options).plans)


def only_one(plans: Sequence[Plan]) -> Plan:
    if len(plans) != 1:
        some = "".join(f"\n  {one_line(plan.model.id)}" for plan in plans[:5])
        raise SourceError(
            f"explain takes one model, not {len(plans)}. Name its file, or give its id to --include:{some}"
        )
    return plans[0]
