"""Weights that differ between two versions, and that no input reaches: putting them back changes no output."""

import dataclasses
import os
import shutil
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx
from msgspec.structs import replace

from ovaction.text import one_line
from ovaction.worker.cases.aimed.weights import Weight, WeightPair
from ovaction.worker.cases.aimed.wiring import Constant, Wiring
from ovaction.worker.faults import Fault
from ovaction.worker.model import operators as ops
from ovaction.worker.model.external_data import External, externals_in
from ovaction.worker.model.graph import subgraphs, text_of
from ovaction.worker.model.staging import place
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.version import Version, version_of

# These may pass on nothing of an operand. So may any operator with a subgraph.
_GATES = ops.COMPARISONS | frozenset(ops.INDEXERS) | ops.names("Where Slice Split Compress Min Max ArgMax ArgMin TopK")
_SURE_TRIALS, _MOST_TRIALS, _BYTES_FOR_TRIALS = 3, 16, 2**26
_STANDS_OUT = 10  # times the typical change
_LISTED = 8


def unreached_weights(
    weights: Sequence[WeightPair], answers_otherwise: Callable[[Version], bool], any_moved: bool
) -> tuple[str, ...]:
    """`answers_otherwise` holds a variant to what the new version answered, and `any_moved` that to the old one."""
    # The two agreed, so no input took a row that only the old table has.
    shortened = [pair for pair in weights if pair.lost_rows]
    differing = [pair for pair in weights if pair.differs and not pair.lost_rows]
    unreached = [*shortened, *_out_of_reach(differing, answers_otherwise, any_moved)]
    return tuple(one_line(text_of(pair.new.name), 200) for pair in unreached[:_LISTED])


def _out_of_reach(
    weights: list[WeightPair], answers_otherwise: Callable[[Version], bool], any_moved: bool
) -> list[WeightPair]:
    differing = sorted(weights, key=lambda pair: -pair.by_row.max())
    if not differing:
        return []
    new = differing[0].new.wiring
    gated = _one_for_each_gate(differing, new)
    tried = _worth_a_trial(differing, gated, any_moved, new.version.size)

    def is_reached(pair: WeightPair) -> bool:
        if pair in tried:
            try:
                return answers_otherwise(_with_values(new, pair.new.constant, pair.undone()))
            except (Fault, OSError):
                return any_moved
        return any_moved or pair not in gated

    return [pair for pair in differing if not is_reached(pair)]


def _worth_a_trial(
    differing: list[WeightPair], gated: list[WeightPair], any_moved: bool, size: int
) -> list[WeightPair]:
    """Each trial compiles the model once more. Where training has moved all weights alike, a large one gets none."""
    typical = statistics.median(pair.by_row.max() for pair in differing)
    is_trained = any_moved and len(differing) > _MOST_TRIALS
    suspects = [
        pair for pair in gated if not is_trained or _branches_of(pair.new) or pair.by_row.max() > _STANDS_OUT * typical
    ]
    affordable = min(_MOST_TRIALS, _BYTES_FOR_TRIALS // max(size, 1))
    likeliest_first = list(dict.fromkeys([*suspects, *gated, *differing]))
    return likeliest_first[: max(affordable, min(len(suspects), _SURE_TRIALS))]


def _one_for_each_gate(differing: Sequence[WeightPair], new: Wiring) -> list[WeightPair]:
    """The first of those that lie behind it. Branches come first, since they hide the most."""
    in_the_open = _ungated(new)
    leaders: dict[object, WeightPair] = {}
    for pair in sorted(differing, key=lambda pair: not _branches_of(pair.new)):
        if pair.new.name not in in_the_open:
            leaders.setdefault(_branches_of(pair.new) or _first_gate(pair.new), pair)
    return list(leaders.values())


def _is_gate(node: onnx.NodeProto, position: int) -> bool:
    return node.op_type in _GATES or (node.op_type == "Clip" and position > 0) or any(True for _ in subgraphs(node))


def _ungated(wiring: Wiring) -> set[str]:
    """The tensors from which a path with no gate leads to an output."""
    reached, pending = set(), [port.name for port in wiring.model.graph.output]
    while pending:
        name = pending.pop()
        node = None if name in reached else wiring.makers.get(name)
        reached.add(name)
        if node:
            pending += (read for position, read in enumerate(node.input) if not _is_gate(node, position))
    return reached


def _branches_of(weight: Weight) -> frozenset[int]:
    graphs = {weight.wiring.graph_of.get(name, 0) for node, _ in weight.uses for name in node.output}
    return frozenset(graphs - {0})


def _first_gate(weight: Weight) -> str:
    names = [weight.name]
    for name in names:
        for node, position in weight.wiring.readers[name]:
            if _is_gate(node, position):
                return str(node.output[:1])
            names += (result for result in node.output if result not in names)
    return weight.name


def _with_values(wiring: Wiring, constant: Constant, values: Value) -> Version:
    """The version with other values in one constant, in a scratch folder."""
    version = wiring.version
    folder = version.context.scratch()
    path = _write_ir(version, constant, values, folder) if version.ir else _write_onnx(wiring, constant, values, folder)
    variant = version_of(replace(version.model, path=str(path)), version.settings, version.hooks, version.context)
    return dataclasses.replace(version, model=variant.model, file=variant.file, path=variant.path)


def _write_onnx(wiring: Wiring, constant: Constant, values: Value, folder: Path) -> Path:
    """The other large weights stay in the files that hold them."""
    path, original = folder / f"{folder.name}.onnx", onnx.TensorProto()
    original.CopyFrom(constant.tensor)
    constant.tensor.CopyFrom(onnx.numpy_helper.from_array(values, constant.tensor.name))
    try:
        path.write_bytes(wiring.model.SerializeToString())
        for external in externals_in(wiring.version.path, wiring.model):
            place(external.path, os.path.join(folder, external.locations[0]))
    finally:
        constant.tensor.CopyFrom(original)
    return path


def _write_ir(version: Version, constant: Constant, values: Value, folder: Path) -> Path:
    external = External(version.path, constant.tensor)
    content = onnx.numpy_helper.from_array(values).raw_data
    path = Path(shutil.copyfile(version.path, folder / "model.xml"))
    with open(shutil.copyfile(external.path, folder / "model.bin"), "r+b") as weights:
        weights.seek(int(external.keys["offset"]))
        weights.write(content)
    return path
