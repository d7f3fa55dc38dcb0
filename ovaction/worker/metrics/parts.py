"""Parts of an output that have a scale of their own, as a detector's scores beside its boxes. One norm hides them."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ovaction.records.results import Finding
from ovaction.worker.metrics.outputs import OutputPair
from ovaction.worker.model.dataflow import has_few_bits
from ovaction.worker.model.values import Value, dtype_name
from ovaction.worker.runtimes.version import Version

_WIDEST = 4096  # columns
_FEW = 32  # Up to so many columns each mean something of their own. More are told apart only by a gap in scale.
_APART = 8  # how many times smaller a part is
_FAR_APART = 300
_ENOUGH_ROWS = 8
_NEGLIGIBLE = 1e-4  # float16 loses its digits below this
_UNLIKELY = 0.05  # a probability
_ROUNDING = 2**-8
_GROSS = 0.25  # the least drift that counts in a part which is too faint or too rare to be measured well
_MOST_FINDINGS = 4  # for one output


class Parts:
    def __init__(self, old: Version, new: Version) -> None:
        self._old, self._new = old, new
        self._columns: dict[tuple[int, str], dict[int, _Columns | None]] = {}  # by output, then by axis

    def add(self, output: OutputPair) -> None:
        new, old = output.new, output.old
        if output.is_label or not (_are_numbers(new) and _are_numbers(old) and new.shape == old.shape and old.size):
            return
        by_axis = self._columns.setdefault((output.position, output.name), {})
        for axis in range(-old.ndim, 0):
            size = old.shape[axis]
            if axis not in by_axis:
                by_axis[axis] = _Columns(size, old.ndim) if self._has_columns(output, axis) else None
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
            of_output = [
                finding
                for axis, columns in by_axis.items()
                if columns and columns.error.any()
                for finding in self._findings_in(columns, name, axis)
            ]
            if of_output and not self._old.meanings[position].is_probability:
                found += sorted(of_output, key=lambda finding: -(finding.value or 0))[:_MOST_FINDINGS]
        return found

    def _findings_in(self, columns: "_Columns", output: str, axis: int) -> Iterator[Finding]:
        max_drift = self._new.settings.max_drift or 0.0
        # With few bits, some parts always drift more than the whole.
        is_coarse = has_few_bits(self._old.file.proto) or has_few_bits(self._new.file.proto)
        allowed = max(max_drift, _ROUNDING, columns.drift(np.arange(columns.size)) * (3 if is_coarse else 1))
        zeros_count = not is_coarse and max_drift < 1  # a quantizer may rightly round a faint column to 0
        for part in columns.parts():
            least = max(allowed, _GROSS) if columns.is_faint(part) else allowed
            if columns.drift(part) > least and not columns.may_be_chance(part):
                culprits = columns.culprits(part)
                drift, name = columns.drift(culprits), _in_words(culprits, axis, columns.rank)
                problem = (
                    "is now always 0"
                    if columns.is_zeroed(culprits)
                    else f"drifts by {100 * drift:.3g}% on its own scale"
                )
                yield Finding("drift of a part", output, drift, is_share=True, part=name, problem=problem)
            # Sound columns dilute a lost one.
            elif zeros_count and (lost := columns.lost(part)).size:
                name = _in_words(lost, axis, columns.rank)
                yield Finding("drift of a part", output, 1.0, is_share=True, part=name, problem="is now always 0")
        if zeros_count and (woken := columns.woken()).size:
            name = _in_words(woken, axis, columns.rank)
            yield Finding("drift of a part", output, None, part=name, problem="was always 0, and now holds values")
        for column in columns.relabelled():
            share = float(columns.unequal[column] / columns.rows)
            if share > max_drift:
                name, problem = _in_words([column], axis, columns.rank), f"has other labels in {share:.0%} of the rows"
                yield Finding("label agreement", output, 1 - share, is_share=True, part=name, problem=problem)


class _Columns:
    """Sums over all rows of all cases, for each index along one axis."""

    def __init__(self, size: int, rank: int) -> None:
        self.size, self.rank, self.rows = size, rank, 0
        self.total, self.squares, self.error, self.nonzero, self.unequal = np.zeros((5, size))
        self.lowest, self.highest, self.new_peak = np.full(size, np.inf), np.full(size, -np.inf), np.zeros(size)
        self.new_live = np.zeros(size)
        self.is_whole, self.sums_to_one = np.ones(size, bool), True

    def add(self, new: Value, old: Value) -> None:
        step = 1 + 2**20 // self.size
        for start in range(0, len(old), step):
            with np.errstate(all="ignore"):
                self._add(new[start : start + step].astype(np.float64), old[start : start + step].astype(np.float64))

    def _add(self, new: Any, old: Any) -> None:
        is_finite = np.isfinite(new) & np.isfinite(old)
        new, old = np.where(is_finite, new, 0), np.where(is_finite, old, 0)
        self.rows += len(old)
        self.total += old.sum(axis=0)
        self.squares += np.square(old).sum(axis=0)
        self.error += np.square(new - old).sum(axis=0)
        self.nonzero += np.count_nonzero(old, axis=0)
        if self.size <= _FEW:  # among many columns, one that wakes may be a feature that was dead
            self.new_live += np.count_nonzero(np.abs(new) > _NEGLIGIBLE, axis=0)
        self.unequal += np.count_nonzero(new != old, axis=0)
        self.lowest, self.highest = np.minimum(self.lowest, old.min(axis=0)), np.maximum(self.highest, old.max(axis=0))
        self.new_peak = np.maximum(self.new_peak, np.abs(new).max(axis=0))
        if self.is_whole.any():
            self.is_whole &= ((old == np.floor(old)) & (new == np.floor(new))).all(axis=0)
        self.sums_to_one &= bool(old.min() >= 0 and np.allclose(old.sum(axis=1), 1, atol=0.01))

    def drift(self, part: Any) -> float:
        squares = self.squares[part].sum()
        return float(np.sqrt(self.error[part].sum() / squares)) if 0 < squares < np.inf else 0.0

    def parts(self) -> list[Any]:
        """Those that are small beside the largest column, and not by chance."""
        scales = np.sqrt(self.squares / self.rows)
        spreads = np.sqrt(np.maximum(scales**2 - (self.total / self.rows) ** 2, 0))
        peaks, order = np.maximum(-self.lowest, self.highest), np.argsort(-scales)
        if self.size <= _FEW:
            groups = [order[at : at + 1] for at in range(1, self.size)]
        else:
            gaps = np.flatnonzero(scales[order[:-1]] > _APART * scales[order[1:]]) + 1
            groups = np.split(order, gaps)[1:]

        def has_own_scale(part: Any) -> bool:
            scale, top = scales[part].max(), order[0]
            # A logit may happen to lie near zero, but it varies as much as the others do.
            varies_less = spreads[part].max() * _APART / 2 < spreads[top]
            is_small = scale * _FAR_APART < scales[top] or (scale * _APART < scales[top] and varies_less)
            return bool(is_small and peaks[part].max() > _NEGLIGIBLE * min(1, peaks[top]))

        return [] if self.sums_to_one else [np.sort(part) for part in groups if has_own_scale(part)]

    def lost(self, part: Any) -> Any:
        """Its columns that mostly held a value, and are now always 0."""
        peaks = np.maximum(-self.lowest[part], self.highest[part])
        were_live = self._are_most_rows(self.nonzero[part]) & (peaks > _NEGLIGIBLE)
        return part[were_live & (self.new_peak[part] == 0)]

    def woken(self) -> Any:
        """Columns that were always 0, and now mostly hold a value."""
        return np.flatnonzero(self._are_most_rows(self.new_live) & (self.nonzero == 0))

    def _are_most_rows(self, counts: Any) -> Any:
        return counts > max(_ENOUGH_ROWS, self.rows / 2)

    def is_faint(self, part: Any) -> bool:
        is_unlikely = self.lowest[part].min() >= 0 and self.total[part].mean() < _UNLIKELY * self.rows
        is_rare = self.nonzero[part].mean() < max(_ENOUGH_ROWS, self.nonzero.max() / 2)
        return bool(is_unlikely or is_rare or self._is_a_few_of_many(part))

    def _is_a_few_of_many(self, part: Any) -> bool:
        return self.size > _FEW and len(part) < self.size / 10

    def may_be_chance(self, part: Any) -> bool:
        """In a few rows, or among many columns, some happen to be near zero. Those err as the others do."""
        shares_the_noise = self.error[part].mean() < 2 * np.delete(self.error, part).max()
        return bool(
            (self.rows < _ENOUGH_ROWS or self._is_a_few_of_many(part)) and shares_the_noise and not self.is_zeroed(part)
        )

    def culprits(self, part: Any) -> Any:
        """The columns that drift about as much as the part does, or more."""
        return part[self.error[part] > (self.drift(part) / 2) ** 2 * self.squares[part]]

    def is_zeroed(self, part: Any) -> bool:
        return not self.new_peak[part].any()

    def relabelled(self) -> Any:
        """Whole numbers beside fractions are labels, as a detector's classes. Near ties flip only a few."""
        is_mixed = self.size <= _FEW and self.is_whole.sum() == 1 and self.rows >= _ENOUGH_ROWS
        return np.flatnonzero(self.is_whole & (self.unequal > self.nonzero / 2) & (self.nonzero > 0) & is_mixed)


def _are_numbers(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "bc" and dtype_name(value) != "string"


def _in_words(columns: Any, axis: int, rank: int) -> str:
    runs = [[each for _, each in run] for _, run in itertools.groupby(enumerate(columns), lambda at: at[1] - at[0])]
    spans = [str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs]
    listed = ", ".join(spans[:3]) + (" and more" if spans[3:] else "")
    kind = "column" if axis == -1 else "channel"
    return f"{kind} {listed}" if len(columns) == 1 else f"the part with {kind}s {listed}"
