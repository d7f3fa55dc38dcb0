"""From sources to the plans of the selected models, each derived one with its source."""

import os
import posixpath
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from ovaction.config.options import Options
from ovaction.config.plan import Plan, plan_for
from ovaction.containment import stays_within
from ovaction.errors import ConfigError, SourceError, did_you_mean
from ovaction.models import Model
from ovaction.reports.progress import Progress
from ovaction.run.resources import RunResources
from ovaction.sources import layout
from ovaction.sources.discover.finding import Found, find_models
from ovaction.sources.discover.inferred import Inference, with_inferred
from ovaction.sources.fetch.fetching import fetch_sources
from ovaction.sources.source import Source
from ovaction.text import counted, printable


@dataclass
class Zoo:
    sources: list[Source] = field(default_factory=list)
    found: list[Model] = field(default_factory=list)  # before filters and shards
    unfetched: list[str] = field(default_factory=list)
    plans: list[Plan] = field(default_factory=list)  # the selected models
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    options: Options | None = None  # those that the plans were made from
    working_folder: str = field(default_factory=os.getcwd)  # or its copy, where Git LFS pointers had to be replaced

    @property
    def ids(self) -> list[str]:
        return [model.id for model in self.found] + self.unfetched


def gather(resources: RunResources, progress: Progress) -> Zoo:
    """Fetches the sources, and plans the models that are selected."""
    options = resources.options
    sources = fetch_sources(options, resources.list_external_data, progress.downloading)
    zoo = plan_zoo(sources, find_models(sources, options), options)
    inference = Inference(options.disk)
    zoo.plans = [with_inferred_files(plan, inference.side_files_of(plan.model)) for plan in zoo.plans]
    return zoo


def with_inferred_files(plan: Plan, names: Collection[str]) -> Plan:
    """Makes side files of these of the model's other files, and drops the rest, which no worker needs."""
    return replace(plan, model=with_inferred(plan.model, names)) if plan.model.other_files else plan


def plan_zoo(sources: list[Source], found: Found, options: Options) -> Zoo:
    plans = [plan_for(model, options) for model in found.models if options.wants(model.id)]
    plans = with_sources(plans, found.models, options)
    unfetched = [model_id for source in sources for model_id in source.unfetched]
    zoo = Zoo(sources, found.models, unfetched, plans, found.notes, found.warnings, options)
    if not zoo.ids:
        places = ", ".join(source.label for source in sources)
        advice = " ".join(["Name a folder that holds .onnx files, or an IR's .xml and .bin.", *found.notes])
        raise SourceError(f"No ONNX model or IR was found in {places}. {advice}")
    if not any(map(options.selects, zoo.ids)):
        raise SourceError(
            f"No model is selected: the include and exclude patterns leave out all {counted(len(zoo.ids), 'model')}. "
            f'They are regular expressions, searched in ids such as "{zoo.ids[0]}".'
        )
    for plan in plans:
        if plan.problem and not (plan.skip or plan.model.refusal or options.until == "validate"):
            raise ConfigError(printable(f'For "{plan.model.id}", {plan.problem}'))
    return zoo


def with_sources(plans: Sequence[Plan], found: Sequence[Model], options: Options) -> list[Plan]:
    """`found` has the models that filters and shards leave out too, since any of them can be a source."""
    if not any(plan.derived_from for plan in plans):
        return list(plans)
    by_path = {os.path.normpath(model.path): model for model in found}
    return [_with_source(plan, by_path, options) if plan.derived_from and not plan.skip else plan for plan in plans]


def _with_source(plan: Plan, by_path: dict[str, Model], options: Options) -> Plan:
    chain = [plan]
    while chain[-1].derived_from:
        source = plan_for(_source_of(chain[-1], by_path, options), options)
        is_circle = any(os.path.normpath(link.model.path) == os.path.normpath(source.model.path) for link in chain)
        chain.append(source)
        if is_circle:
            circle = " from ".join(f'"{link.model.id}"' for link in chain)
            fix = "Narrow their `match`, so that none of them covers the original model."
            raise ConfigError(printable(f"The derived-from rules go in a circle: {circle}. {fix}"))
    source, settings = chain[1], plan.settings
    if plan.model.is_ir:
        # An IR runs on its source's inputs, and gives its source's outputs.
        inputs = source.settings.inputs | settings.inputs
        settings = replace(settings, inputs=inputs, postprocess=settings.postprocess or source.settings.postprocess)
    return replace(plan, model=replace(plan.model, original=source.model), settings=settings)


def _source_of(plan: Plan, by_path: dict[str, Model], options: Options) -> Model:
    model, named = plan.model, plan.derived_from or ""
    folder = os.path.dirname(model.path)
    path = os.path.normpath(os.path.join(folder, named))

    def refusal(problem: str) -> ConfigError:
        return ConfigError(printable(f'"{model.id}" has derived-from = "{named}", which {problem}'))

    if not layout.may_be_model(path):
        raise refusal("is not an ONNX model. Name the .onnx file that it was made from.")
    known = by_path.get(path)
    if known and not known.refusal:
        return known
    options.disk.reach(path)
    if not stays_within(path, [os.path.realpath(folder), *model.roots]):
        raise refusal("is outside the zoo. Add its folder as a source, or move it in.")
    if known or not os.path.isfile(path):
        nearest = did_you_mean(named, [os.path.relpath(other, folder) for other in by_path if other != model.path])
        raise refusal(f"isn't there. The path starts from the model's folder.{nearest}")
    # The derived model was named as a file, so nothing looked beside it.
    source_id = posixpath.normpath(posixpath.join(posixpath.dirname(model.id), named))
    home, name = os.path.split(path)
    place = Source(named, home, only=(name,), downloaded=model.downloaded, fixed_id=source_id)
    return find_models([place], options, more_roots=model.roots).models[0]
