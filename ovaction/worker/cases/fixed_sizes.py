"""Fixes a model's dynamic sizes, as its users do with `reshape`, and as an NPU needs."""

import dataclasses
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from ovaction.config.schema import InputRule
from ovaction.records.results import Interface
from ovaction.worker.cases.client import inputs_alone
from ovaction.worker.cases.sample_sets import sample_sets
from ovaction.worker.faults import unless_faulty
from ovaction.worker.model.data_sets import LoadedSet, read_set
from ovaction.worker.model.graph import fed_inputs, text_of
from ovaction.worker.model.values import Value, fits
from ovaction.worker.runtimes.version import Version

Reader = Callable[[], LoadedSet]
Shapes = dict[str, tuple[int, ...]]


def with_fixed_sizes(version: Version) -> Version:
    """Where its settings ask for that: its inputs declare the sizes, a rule has each, and its test data fits them."""
    settings, ports = version.settings, fed_inputs(version.graph)
    if not settings.fixes_sizes or version.hooks.backend is not None:
        return version
    names = [text_of(port.name) for port in ports]
    ruled = {name: rule.shape for name, rule in settings.inputs.items() if rule.shape is not None}
    shapes = _of_first_set(version, names, ruled) | ruled
    inputs = list(version.interface.inputs)
    fitting = [
        at for at, name in enumerate(names) if name in shapes and fits(shapes[name], inputs[at].shape or shapes[name])
    ]
    sets = [
        each
        for each in version.model.data.sets
        if _agrees(_shapes(partial(read_set, each, version.graph), names), shapes)
    ]
    rules = dict(settings.inputs)
    for at in fitting:
        shape, declared = shapes[names[at]], ports[at].type.tensor_type.shape
        rules[names[at]] = replace(rules.get(names[at], InputRule()), shape=shape)
        inputs[at] = replace(inputs[at], shape=shape)
        del declared.dim[:]
        for size in shape:
            declared.dim.add(dim_value=size)
    model = replace(version.model, data=replace(version.model.data, sets=tuple(sets)))
    interface = Interface(tuple(inputs), version.interface.outputs)
    return dataclasses.replace(version, model=model, settings=replace(settings, inputs=rules), interface=interface)


def _of_first_set(version: Version, names: list[str], ruled: Shapes) -> Shapes:
    """Of test data or a sample that has the rules' sizes, or else of generated inputs."""
    shipped: list[Reader] = [partial(read_set, each, version.graph) for each in version.model.data.sets]
    for read in (*shipped, *sample_sets(version).values()):
        shapes = _shapes(read, names)
        if shapes and _agrees(shapes, ruled):
            return shapes
    from ovaction.worker.runtimes.on_openvino import OpenVino

    session = dataclasses.replace(version, settings=replace(version.settings, reshape=False)).imported()
    assert isinstance(session, OpenVino)

    def reshape(inputs: list[Value]) -> None:
        session.reshape({name: value.shape for name, value in zip(names, inputs, strict=True)})

    return _shapes(lambda: inputs_alone(version.file.proto, version.settings, reshape)[0], names)


def _shapes(read: Reader, names: list[str]) -> Shapes:
    """Empty for a set that can't be read, which the model's own test reports."""
    with unless_faulty():
        return {name: value.shape for name, value in zip(names, read().inputs, strict=True) if hasattr(value, "shape")}
    return {}


def _agrees(shapes: Shapes, wanted: Shapes) -> bool:
    return all(wanted.get(name, shape) == shape for name, shape in shapes.items())
