"""What a model's result depends on. The caches, "unchanged on the other side" and the shards' digest all ask here."""

import os
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from ovaction.config.plan import Settings
from ovaction.models import Model

Role = Literal["graph", "weights", "test data", "sample", "side file", "scorer", "input"]


class File(NamedTuple):
    role: Role
    name: str  # as much of its path as can show in a result, or decide how it is read
    path: str

    @property
    def may_name_data(self) -> bool:
        """Whether it can keep tensors in further files. Only a worker can tell which, so they are in no identity."""
        if self.role == "graph":
            return not self.name.endswith(".xml")
        return self.role in ("test data", "input") and self.name.lower().endswith(".pb")


class Identity(NamedTuple):
    """Two results are the same where the outlines and the settings are equal, and the files hold the same bytes."""

    outline: tuple[object, ...]  # each file's role and name, and what was found out from the layout
    settings: Settings  # with no path in them
    files: tuple[File, ...]

    @property
    def paths(self) -> list[str]:
        return [file.path for file in self.files]


def identity_of(model: Model, settings: Settings) -> Identity:
    given = {name: rule.file for name, rule in sorted(settings.inputs.items()) if rule.file}
    files = (*_files_of(model), *(File("input", name + _suffix(path), path) for name, path in given.items()))
    if given:
        inputs = {name: replace(rule, file=rule.file and _suffix(rule.file)) for name, rule in settings.inputs.items()}
        settings = replace(settings, inputs=inputs)
    return Identity(([file[:2] for file in files], _layout_of(model)), settings, files)


def _files_of(model: Model) -> Iterator[File]:
    yield File("graph", _suffix(model.path), model.path)
    for path in model.weights:
        yield File("weights", "", path)
    for role, path in sorted(model.parts.items()):
        if path != model.path:
            yield File("graph", role + _suffix(path), path)
            yield from (File("weights", role, weights) for weights in Model(role, path).weights)
    for path in model.data.files:
        yield File("test data", path.rpartition("/")[2], path)
    for path in (*model.samples, *model.listed_samples, *model.label_files):
        yield File("sample", model.name_of_sample(path), path)
    for name, path in sorted(model.side_files.items()):
        yield File("side file", name, path)
    if model.scorer:
        yield File("scorer", "", model.scorer)
    if model.original:
        yield from _files_of(model.original)


def _layout_of(model: Model) -> tuple[object, ...]:
    sets = [(each.name, len(each.files)) for each in model.data.sets]
    refusal = model.refusal and model.refusal.reason
    return sets, model.data.problem, len(model.samples), refusal, model.original and _layout_of(model.original)


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()
