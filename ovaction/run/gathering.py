"""From sources to the plans of the selected models."""

import os
from dataclasses import dataclass, field

from ovaction.config.options import Options
from ovaction.config.plan import Plan, plan_for
from ovaction.errors import SourceError
from ovaction.models import Model
from ovaction.reports.progress import Progress
from ovaction.run.derived import with_sources
from ovaction.run.resources import RunResources
from ovaction.text import counted
from ovaction.zoo.discover import Found, find_models
from ovaction.zoo.source import Source
from ovaction.zoo.sources import fetch_sources


@dataclass
class Zoo:
    sources: list[Source] = field(default_factory=list)
    found: list[Model] = field(default_factory=list)  # before filters and shards
    unfetched: list[str] = field(default_factory=list)
    plans: list[Plan] = field(default_factory=list)  # the selected models
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    working_folder: str = field(default_factory=os.getcwd)  # or its copy, where Git LFS pointers had to be replaced

    @property
    def ids(self) -> list[str]:
        return [model.id for model in self.found] + self.unfetched


def gather(resources: RunResources, progress: Progress) -> Zoo:
    """Fetches the sources, and plans the models that are selected."""
    options = resources.options
    sources = fetch_sources(options, resources.list_external_data, progress.downloading)
    return plan_zoo(sources, find_models(sources, options), options)


def plan_zoo(sources: list[Source], found: Found, options: Options) -> Zoo:
    plans = [plan_for(model, options) for model in found.models if options.wants(model.id)]
    plans = with_sources(plans, found.models, options)
    unfetched = [model_id for source in sources for model_id in source.unfetched]
    zoo = Zoo(sources, found.models, unfetched, plans, found.notes, found.warnings)
    if not zoo.ids:
        places = ", ".join(source.label for source in sources)
        advice = " ".join(["Name a folder that holds .onnx files.", *found.notes])
        raise SourceError(f"No ONNX model was found in {places}. {advice}")
    if not any(map(options.selects, zoo.ids)):
        raise SourceError(
            f"No model is selected: the include and exclude patterns leave out all {counted(len(zoo.ids), 'model')}. "
            f'They are regular expressions, searched in ids such as "{zoo.ids[0]}".'
        )
    return zoo
