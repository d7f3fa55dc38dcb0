"""Outputs whose integers are labels. 905 for 900 is as wrong as 0 would be, so they are judged by agreement."""

import re
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np
import onnx

from ovaction.records.results import Finding
from ovaction.worker.cases.shared_sets import SharedSet
from ovaction.worker.model.dataflow import downstream
from ovaction.worker.model.graph import text_of, weight_names
from ovaction.worker.model.operators import PASS_THROUGH, names
from ovaction.worker.runtimes.version import Version

if TYPE_CHECKING:
    from ovaction.worker.compare.movements import OutputPair

_LABEL = re.compile(r"label|class|categor|token|ind(ex|ices)|(^|_)ids?$", re.IGNORECASE)
_QUANTITY = re.compile(r"box|coord|point|count|num_|score|len", re.IGNORECASE)
_CHOOSERS = names("ArgMax ArgMin TopK NonMaxSuppression LabelEncoder CategoryMapper")


def label_outputs(version: Version) -> set[int]:
    """The positions of the outputs that hold labels, if they hold whole numbers."""
    graph = version.graph
    chosen = downstream(version.file.proto, _chooses)
    makers, tables = {name: node for node in graph.node for name in node.output}, weight_names(graph)

    def is_label(name: str) -> bool:
        if _QUANTITY.search(text_of(name)):
            return False
        return bool(_LABEL.search(text_of(name))) or name in chosen or _is_looked_up(name, makers, tables)

    integers = [
        position
        for position, port in enumerate(version.interface.outputs)
        if "int" in port.dtype or _is_an_index(graph.output[position].name, makers, tables)
    ]
    return {position for position in integers if is_label(graph.output[position].name)}


def _chooses(node: onnx.NodeProto) -> bool:
    return node.op_type in _CHOOSERS or text_of(node.op_type).endswith("Classifier")


def _is_an_index(name: str, makers: dict[str, onnx.NodeProto], tables: set[str]) -> bool:
    """One that was only cast, moved about or shifted, as where all outputs must be floats."""
    for _ in makers:
        node = makers.get(name)
        if node is None or not node.input:
            break
        is_shift = node.op_type == "Add" and not tables.isdisjoint(node.input[1:])
        if not (is_shift or node.op_type in PASS_THROUGH):
            return node.op_type in ("ArgMax", "ArgMin") or (node.op_type == "TopK" and name != node.output[0])
        name = node.input[0]
    return False


def _is_looked_up(name: str, makers: dict[str, onnx.NodeProto], tables: set[str]) -> bool:
    """As where one numbering of classes is mapped to another."""
    node = makers.get(name)
    sources = {"Gather": node.input[:1], "Where": node.input[1:]}.get(node.op_type, ()) if node else ()
    return not tables.isdisjoint(sources)


class LabelAgreement:
    """Only tells the figure: the share of labels that differ is the output's drift."""

    def __init__(self, old: Version, new: Version) -> None:
        self._agreeing, self._all = Counter[str](), Counter[str]()

    def add(self, case: SharedSet, output: "OutputPair") -> None:
        if output.is_label and np.shape(output.new) == np.shape(output.old):
            self._agreeing[output.name] += int(np.count_nonzero(output.new == output.old))
            self._all[output.name] += np.size(output.old)

    @property
    def findings(self) -> list[Finding]:
        shares = {name: self._agreeing[name] / count for name, count in self._all.items() if count}
        return [Finding("label agreement", name, share, is_share=True) for name, share in shares.items()]
