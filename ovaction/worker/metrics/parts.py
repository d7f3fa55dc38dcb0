"""The metric of parts: columns of an output that died, or that drift on a scale which the whole norm hides."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ovaction.records.results import Finding
from ovaction.text import percent, quoted_names
from ovaction.worker.metrics.outputs import OutputPair
from ovaction.worker.model.dataflow import has_few_bits
from ovaction.worker.model.meanings import OutputMeaning
from ovaction.worker.model.values import Value, dtype_name
from ovaction.worker.runtimes.version import Version

PART_DRIFT = "drift of a part"
_WIDEST = 2**16  # columns
_FEW = 32  # A fixed axis of up to this size holds fields, wherever it lies.
_ENOUGH_ROWS = 8
_NEGLIGIBLE = 1e-4  # float16 loses its digits below this
_DEAD = 1e-6  # of a column's old peak
_UNLIKELY = 0.05  # a probability
_ROUNDING = 2**-8
_UNEVEN = 4  # a harmless change moves some columns this many times as far as the whole
_CHANCE = 0.01  # that some column looks small only for lack of rows
_GROSS = 0.25  # the least drift that counts in a column which is too faint or too rare to be measured well
_MOST_FINDINGS = 4  # for one output


class Parts:
    def __init__(self, old: Version, new: Version) -> None:
        self._old, self._new = old, new
        self._columns: dict[tuple[int, str], dict[int, _Columns | None]] = {}  # by output, then by axis
        self.classes_along: Callable[[str, int], Mapping[int, str]] = lambda output, size: {}  # as a task has it

    def add(self, output: OutputPair) -> None:
        new, old = output.new, output.old
        if output.is_label or not (_are_numbers(new) and _are_numbers(old) and new.shape == old.shape and old.size):
            return
        by_axis = self._columns.setdefault((output.position, output.name), {})
        for axis in range(-old.ndim, 0):
            size = old.shape[axis]
            if axis not in by_axis:
                by_axis[axis] = _Columns(size) if self._has_columns(output, axis) else None
            columns = by_axis[axis]
            if columns and columns.size == size:
                columns.add(np.moveaxis(new, axis, -1).reshape(-1, size), np.moveaxis(old, axis, -1).reshape(-1, size))
            else:
                by_axis[axis] = None  # it is a batch or a length

    def _has_columns(self, output: OutputPair, axis: int) -> bool:
        """Fields lie along the last axis, the first after the batch, or a fixed one that is short or comes first."""
        rank, declared = output.old.ndim, self._old.interface.outputs[output.position].shape
        dim = declared[axis] if declared and len(declared) == rank else "?"
        input_dims = {each for port in self._old.interface.inputs for each in port.shape or () if isinstance(each, str)}
        is_likely = axis in (-1, 1 - rank) or (isinstance(dim, int) and (dim <= _FEW or axis == -rank))
        return is_likely and 1 < output.old.shape[axis] <= _WIDEST and dim not in input_dims - {"?"}

    @property
    def findings(self) -> list[Finding]:
        found: list[Finding] = []
        for (position, name), by_axis in self._columns.items():
            moved = {axis: columns for axis, columns in by_axis.items() if columns and columns.error.any()}
            meaning = self._old.meanings[position]
            of_output = [one for axis in moved for one in self._findings_in(moved[axis], name, axis, meaning)]
            found += sorted(of_output, key=lambda one: (not one.is_fatal, -(one.value or 0)))[:_MOST_FINDINGS]
        return found

    def _findings_in(self, columns: "_Columns", output: str, axis: int, meaning: OutputMeaning) -> Iterator[Finding]:
        max_drift = self._new.settings.max_drift or 0.0
        is_coarse = has_few_bits(self._old.file.proto) or has_few_bits(self._new.file.proto)

        def finding(part: Any, drift: float | None, problem: str, is_fatal: bool = False) -> Finding:
            name = _as_classes(part, self.classes_along(output, columns.size)) or _in_words(part, axis)
            return Finding(PART_DRIFT, output, drift, drift is not None, name, "", problem, is_fatal)

        # Features come and go with any training, and no caller counts on one.
        dead = columns.dead(is_coarse) if meaning.kind != "features" else np.zeros(0, int)
        if dead.size:
            is_zero = (columns.new_peak[dead] <= _DEAD * columns.peak[dead]).all()
            problem = "is now always 0" if is_zero else "no longer depends on the inputs"
            yield finding(dead, columns.drift(dead), problem, is_fatal=True)
        # Probabilities share one scale, however near to zero some classes are.
        if meaning.is_probability or columns.sums_to_one:
            return
        drifting = np.setdiff1d(columns.drifting(max_drift), dead)
        if drifting.size:
            drift = max(columns.drift(column) for column in drifting)
            yield finding(drifting, drift, f"drifts by {percent(drift)} on its own scale")
        woken = columns.woken()
        if woken.size and not is_coarse and max_drift < 1 and meaning.kind != "features":
            yield finding(woken, None, "was always 0, and now holds values")
        for column in columns.relabelled():
            share = float(columns.unequal[column] / columns.rows)
            if share > max_drift:
                name, problem = _in_words([column], axis), f"has other labels in {share:.0%} of the rows"
                yield Finding("label agreement", output, 1 - share, is_share=True, part=name, problem=problem)


class _Columns:
    """Sums over all rows of all cases, for each index along one axis. They are the old version's, unless named new."""

    def __init__(self, size: int) -> None:
        self.size, self.rows = size, 0
        self.total, self.squares, self.error, self.live, self.new_live, self.unequal = np.zeros((6, size))
        self.lowest, self.new_lowest = np.full((2, size), np.inf)
        self.highest, self.new_highest = np.full((2, size), -np.inf)
        self.is_whole, self.sums_to_one = np.ones(size, bool), True

    def add(self, new: Value, old: Value) -> None:
        step = 1 + 2**20 // self.size
        kind = np.float32 if new.dtype == old.dtype == np.float32 else np.float64
        for start in range(0, len(old), step):
            with np.errstate(all="ignore"):
                self._add(*(side[start : start + step].astype(kind, copy=False) for side in (new, old)))

    def _add(self, new: Any, old: Any) -> None:
        is_finite = np.isfinite(new) & np.isfinite(old)
        if not is_finite.all():
            new, old = np.where(is_finite, new, 0), np.where(is_finite, old, 0)
        wide = old.astype(np.float64, copy=False)
        error = new - wide
        self.rows += len(old)
        self.total += wide.sum(axis=0)
        self.squares += np.einsum("ij,ij->j", wide, wide)
        self.error += np.einsum("ij,ij->j", error, error)
        self.live += (np.abs(old) > _NEGLIGIBLE).sum(axis=0, dtype=np.int32)
        self.new_live += (np.abs(new) > _NEGLIGIBLE).sum(axis=0, dtype=np.int32)
        self.lowest, self.highest = np.minimum(self.lowest, old.min(axis=0)), np.maximum(self.highest, old.max(axis=0))
        self.new_lowest = np.minimum(self.new_lowest, new.min(axis=0))
        self.new_highest = np.maximum(self.new_highest, new.max(axis=0))
        if self.is_whole.any():
            self.is_whole &= ((old == np.floor(old)) & (new == np.floor(new))).all(axis=0)
            self.unequal += np.count_nonzero(error, axis=0)
        self.sums_to_one = self.sums_to_one and bool(old.min() >= 0 and np.allclose(wide.sum(axis=1), 1, atol=0.01))

    @property
    def peak(self) -> Any:
        return np.maximum(-self.lowest, self.highest)

    @property
    def new_peak(self) -> Any:
        return np.maximum(-self.new_lowest, self.new_highest)

    def drift(self, part: Any) -> float:
        squares = self.squares[part].sum()
        return float(np.sqrt(self.error[part].sum() / squares)) if 0 < squares < np.inf else 0.0

    def dead(self, is_coarse: bool) -> Any:
        """The columns that held values, and are now always 0 or always the same."""
        is_zero = self.new_peak <= _DEAD * self.peak
        is_flat = (self.new_lowest == self.new_highest) & (self.highest - self.lowest > _UNLIKELY * self.peak)
        # A quantizer may rightly round a faint column to 0, or clip one.
        is_telling = self.highest - self.lowest > (_GROSS * self.peak.max() if is_coarse else -1)
        return np.flatnonzero((is_zero | is_flat) & is_telling & (self.live >= _ENOUGH_ROWS))

    def drifting(self, max_drift: float) -> Any:
        """The columns that move further, on their own scale, than a harmless change of this size would move them."""
        with np.errstate(all="ignore"):
            variations = np.maximum(self.squares - self.total**2 / self.rows, 0)
            # A logit may happen to lie near zero, but it varies as much as the others do, and errs as much.
            scales = np.maximum(self.squares, variations * min(self.squares.sum() / variations.sum(), _FEW))
            drifts = np.sqrt(self.error / scales)
            # Few rows, or a few large values among them, say little of a column's scale.
            doubt = (self.size / _CHANCE) ** (self.peak**2 / self.squares)
        allowed = max(max_drift, _ROUNDING, _UNEVEN * self.drift(slice(None)))
        is_unlikely = (self.lowest >= 0) & (self.total < _UNLIKELY * self.rows)
        is_rare = self.live < min(self.live.max(), max(_ENOUGH_ROWS, self.live.max() / 2))
        least = np.where(is_unlikely | is_rare, max(allowed, _GROSS), allowed)
        errs_alone = self.error > _UNEVEN * np.median(self.error[self.squares >= np.median(self.squares)])
        is_visible = self.peak > _NEGLIGIBLE * min(1, self.peak.max())
        return np.flatnonzero(is_visible & (drifts > least * np.where(errs_alone, 1, doubt)))

    def woken(self) -> Any:
        """The columns that were always 0, and now mostly hold a value."""
        return np.flatnonzero((self.new_live > max(_ENOUGH_ROWS, self.rows / 2)) & (self.peak == 0))

    def relabelled(self) -> Any:
        """Whole numbers beside fractions are labels, as a detector's classes. Near ties flip only a few."""
        is_mixed = self.size <= _FEW and self.is_whole.sum() == 1 and self.rows >= _ENOUGH_ROWS
        return np.flatnonzero(self.is_whole & (self.unequal > self.live / 2) & (self.live > 0) & is_mixed)


def _are_numbers(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "bc" and dtype_name(value) != "string"


def _as_classes(columns: Any, names: Mapping[int, str]) -> str:
    """Empty unless each column is a class's."""
    if not all(column in names for column in columns):
        return ""
    listed = quoted_names(names[column] for column in columns)
    return f"class {listed}" if len(columns) == 1 else f"the part with classes {listed}"


def _in_words(columns: Any, axis: int) -> str:
    runs = [[each for _, each in run] for _, run in itertools.groupby(enumerate(columns), lambda at: at[1] - at[0])]
    spans = [str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs]
    listed = ", ".join(spans[:3]) + (" and more" if spans[3:] else "")
    kind = "column" if axis == -1 else "channel"
    return f"{kind} {listed}" if len(columns) == 1 else f"the part with {kind}s {listed}"
