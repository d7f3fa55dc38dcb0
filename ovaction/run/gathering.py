"""From sources to the plans of the selected models."""

import os
from dataclasses import dataclass, field

from ovaction.config.options import DEFAULT_OUT, Options
from ovaction.config.plan import Plan, plan_for
from ovaction.errors import SourceError
from ovaction.models import Model
from ovaction.reports.progress import Progress
from ovaction.run.resources import RunResources
from ovaction.text import counted
from ovaction.zoo.discover import discover
from ovaction.zoo.source import Source
from ovaction.zoo.sources import fetch_sources


@dataclass
class Zoo:
    sources: list[Source] = field(default_factory=list)
    found: list[Model] = field(default_factory=list)  # before filters and shards
    unfetched: list[str] = field(default_factory=list)
    plans: list[Plan] = field(default_factory=list)  # the selected models
    working_folder: str = field(default_factory=os.getcwd)  # or its copy, where Git LFS pointers had to be replaced

    @property
    def ids(self) -> list[str]:
        return [model.id for model in self.found] + self.unfetched


def gather(resources: RunResources, progress: Progress) -> Zoo:
    """Fetches the sources, and plans the models that are selected."""
    options = resources.options
    sources = fetch_sources(options, resources.list_external_data, progress.downloading)
    return plan_zoo(sources, discover(sources, ignore=[options.out or DEFAULT_OUT, options.cache_dir]), options)


def plan_zoo(sources: list[Source], found: list[Model], options: Options) -> Zoo:
    plans = [plan_for(model, options) for model in found if options.wants(model.id)]
    zoo = Zoo(sources, found, [model_id for source in sources for model_id in source.unfetched], plans)
    if not zoo.ids:
        places = ", ".join(source.label for source in sources)
        raise SourceError(f"No ONNX model was found in {places}. Name a folder that holds .onnx files.")
    if not any(map(options.selects, zoo.ids)):
        raise SourceError(
            f"No model is selected: the include and exclude patterns leave out all {counted(len(zoo.ids), 'model')}. "
            f'They are regular expressions, searched in ids such as "{zoo.ids[0]}".'
        )
    return zoo
