"""Gives each derived model its source."""

import os
import posixpath
from collections.abc import Sequence

from msgspec.structs import replace

from ovaction.config.options import Options
from ovaction.config.plan import Plan, plan_for
from ovaction.containment import stays_within
from ovaction.errors import ConfigError, did_you_mean
from ovaction.models import Model
from ovaction.text import printable
from ovaction.zoo import layout
from ovaction.zoo.discover import find_models
from ovaction.zoo.source import Source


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
    return replace(plan, model=replace(plan.model, source=source.model), settings=settings)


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
    if not stays_within(path, [os.path.realpath(folder), *model.roots]):
        raise refusal("is outside the zoo. Add its folder as a source, or move it in.")
    if known or not os.path.isfile(path):
        nearest = did_you_mean(named, [os.path.relpath(other, folder) for other in by_path if other != model.path])
        raise refusal(f"isn't there. The path starts from the model's folder.{nearest}")
    # The derived model was named as a file, so nothing looked beside it.
    source_id = posixpath.normpath(posixpath.join(posixpath.dirname(model.id), named))
    home, name = os.path.split(path)
    place = Source(named, home, only=(name,), downloaded=model.downloaded, fixed_id=source_id)
    return replace(find_models([place], options).models[0], roots=model.roots)
