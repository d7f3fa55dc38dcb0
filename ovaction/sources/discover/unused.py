"""Words for what a source holds that looks like a model or test data, and that no test uses."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field

from ovaction.config.rules import toml_match, toml_string
from ovaction.text import counted, one_line

_MOST_NAMED = 5


@dataclass
class Unused:
    """Each by the id that its path would give."""

    data: list[str] = field(default_factory=list)
    dead_links: list[str] = field(default_factory=list)
    linked_side_files: list[str] = field(default_factory=list)
    irs: dict[str, str] = field(default_factory=dict)  # with the likely name of each one's source

    def add(self, other: "Unused") -> None:
        self.data += other.data
        self.dead_links += other.dead_links
        self.linked_side_files += other.linked_side_files
        self.irs |= other.irs

    def add_ir(self, ir: str, onnx_beside: Sequence[str] = ()) -> None:
        self.irs[ir] = _likely_source(ir, onnx_beside)

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if self.data:
            fix = "Test data lies beside its model, or in NAME.test_data beside NAME.onnx. Move, rename or remove it."
            warnings.append(f"No model uses the test data in {_listed(self.data)}. {fix}")
        if self.dead_links:
            fix = "Whatever it led to is not tested. Mend or remove it."
            warnings.append(f"A link's target is missing: {_listed(self.dead_links)}. {fix}")
        if self.linked_side_files:
            subject = f"Not read: a side file that is a link out of every source, of {_listed(self.linked_side_files)}."
            warnings.append(f"{subject} Add the folder that it leads to as a source, or copy it in.")
        return warnings

    @property
    def notes(self) -> list[str]:
        if not self.irs:
            return []
        first = min(self.irs)
        subject = f"Not tested: {counted(len(self.irs), 'OpenVINO IR file')} ({_listed(list(self.irs))})."
        return [f"{subject} {_how_to_test(first, self.irs[first])}"]


def _likely_source(ir: str, onnx_beside: Sequence[str]) -> str:
    same_stem = f"{posixpath.splitext(posixpath.basename(ir))[0]}.onnx"
    return min(onnx_beside, key=len) if onnx_beside and same_stem not in onnx_beside else same_stem


def _how_to_test(model_id: str, source: str) -> str:
    rule = f"a [[model]] rule with match = {toml_match(model_id)} and derived-from = {toml_string(source)}"
    return f'To test IRs too, set formats = ["onnx", "ir"]. To hold one to its ONNX model, add {rule}.'


def _listed(ids: list[str]) -> str:
    distinct = sorted(set(ids))
    shown = ", ".join(one_line(name, 200) for name in distinct[:_MOST_NAMED])
    more = len(distinct) - _MOST_NAMED
    return f"{shown} and {more:,} more" if more > 0 else shown
