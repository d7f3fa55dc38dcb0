"""All that the workers know of the release that wrote baselines of format 1.

Such a baseline holds one status for each model. A check that this release would not have made, or would have passed,
must not close the gate against it. Only the outputs can tell that, so it can't be settled as the baseline is read.
"""

import sys
from collections import Counter
from typing import TYPE_CHECKING

import onnx
from msgspec.structs import replace

from ovaction.config.plan import Settings
from ovaction.protocol import Bounds
from ovaction.records.checks import OutputCheck
from ovaction.worker.cases.datasets import LoadedSet, Value
from ovaction.worker.evaluate.comparison import OutputRules
from ovaction.worker.formats.graph import text_of, with_nested

if TYPE_CHECKING:
    from ovaction.worker.bounds.measuring import Measurer
    from ovaction.worker.bounds.noise import Noise


def dated(
    checks: list[OutputCheck], rules: OutputRules, former: OutputRules, got: list[Value], values: LoadedSet
) -> list[OutputCheck]:
    """Gives each check its `since`. `former` is how that release compared the set."""
    if all(check.passed for check in checks) and former.compared_names() == rules.compared_names():
        return checks
    passed_then = {check.output: check.passed for check in former.checks(got, values)}

    def is_new(check: OutputCheck) -> bool:
        return check.output not in passed_then or (passed_then[check.output] and not check.passed)

    return [replace(check, since=2 if is_new(check) else 1) for check in checks]


def former_settings(settings: Settings) -> Settings | None:
    """For shipped data, where a tolerance comes from a file that the release didn't read."""
    # What it allowed is unknown, so only a fault that no tolerance mends is surely an old one.
    return replace(settings, atol=sys.float_info.max, recorded={}) if settings.since > 1 else None


def former_bounds(measurer: "Measurer", inputs: list[Value], noises: "list[Noise]") -> Bounds:
    """What it held the first generated set to, as near as can be told. Adds to the noises.

    It took the optimiser's losses for noise, limited the whole output only where noise is coarse, and compared
    neither what depends on a random operator or on a sum of whole numbers that it took for a near tie, nor a
    model whose 8-bit weights share a tensor.
    """
    from ovaction.worker.bounds.noise import is_coarse
    from ovaction.worker.runtimes.reference import OnnxRuntime, unless_refused

    model, reference = measurer.model, measurer.reference
    nodes, names = list(with_nested(model.graph.node)), [port.name for port in model.graph.output]
    if isinstance(reference, OnnxRuntime):
        if _share_signed_weights(nodes, model.graph):
            return dict.fromkeys(map(text_of, names))
        if any(node.op_type == "DequantizeLinear" for node in nodes):
            with unless_refused():
                for noise, value in zip(noises, reference.open_optimised(model)(inputs), strict=True):
                    noise.add(value)
    bounds = measurer.bounds_from(noises)
    uncompared = measurer.random | measurer.sensitivity.after_exact_selection(model)
    for name, noise in zip(names, noises, strict=True):
        bound = bounds.get(text_of(name))
        if name in uncompared:
            bounds[text_of(name)] = None
        elif bound and (bound.outliers or not is_coarse(noise, measurer.grade, measurer.exposure(name))):
            bounds[text_of(name)] = replace(bound, relative_rms=None)
    return bounds


def _share_signed_weights(nodes: list[onnx.NodeProto], graph: onnx.GraphProto) -> bool:
    from ovaction.worker.runtimes.exact import INTEGER_PRODUCTS

    signed = {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.INT8}
    readers = Counter[str]()
    for node in nodes:
        for pair in INTEGER_PRODUCTS.get(node.op_type, {}).items() if node.op_type != "ConvInteger" else ():
            readers.update(name for position, name in enumerate(node.input) if position in pair and name in signed)
    return any(count > 1 for count in readers.values())
