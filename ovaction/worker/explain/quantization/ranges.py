"""Holds the range of each quantizer to the values that real inputs give it in float."""

from collections.abc import Iterable

import numpy as np

from ovaction.text import one_line
from ovaction.worker.explain.quantization.graphs import EditableGraph
from ovaction.worker.explain.quantization.layers import QuantizedLayers
from ovaction.worker.model.values import Value

# A tensor that its quantizer moves by this share of its norm is clipped, or gets only a few of the levels.
_GROSS = 0.2
_MANY = 0.2  # of the quantizers


def calibration_hint(graph: EditableGraph, layers: QuantizedLayers, inputs: Iterable[list[Value]]) -> str | None:
    """None unless a range clips, or many miss their values. A few inputs can't show that one alone is too wide."""
    by_output = {graph.nodes[edge.node].input[edge.port]: edge for edge in layers.bypasses}
    tensors = [name for output, edge in by_output.items() for name in (output, layers.bypasses[edge].tensor)]
    errors, reaches = np.zeros((2, len(by_output), 2))
    for values in graph.values(tensors, layers.feeds(layers.names), inputs) if tensors else ():
        for row, (output, edge) in enumerate(by_output.items()):
            bypass = layers.bypasses[edge]
            exact, rounded = np.clip(values[bypass.tensor], *bypass.bounds), values[output]
            errors[row] += np.square(rounded - exact).sum(), np.square(exact).sum()
            reaches[row] = np.maximum(reaches[row], [np.abs(each).max(initial=0) for each in (rounded, exact)])
    is_gross = errors[:, 0] > _GROSS**2 * errors[:, 1]
    is_clipped = is_gross & (reaches[:, 0] > 0) & (reaches[:, 0] < (1 - _GROSS) * reaches[:, 1])
    if not is_clipped.any() and is_gross.sum() <= _MANY * len(by_output):
        return None
    first = int(np.argmax(is_clipped if is_clipped.any() else is_gross))
    layer, (kept, real) = layers.owners.get(list(by_output.values())[first], ""), reaches[first]
    fault = f"ends at {kept:.3g}" if is_clipped.any() else "is far too wide"
    return (
        f"The ranges suggest a bad calibration: {is_gross.sum()} of {len(by_output)} miss the values of these inputs. "
        f'That of "{one_line(layer, 200)}" {fault}, where the values reach {real:.3g}. Calibrate on real inputs, '
        "prepared as when deployed."
    )
