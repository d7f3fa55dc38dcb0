"""Many rows go in batches and are compared together, which must find what one row at a time finds."""

import numpy as np
import pytest
from labelled import parsed, table, version

from ovaction.config.plan import Plan
from ovaction.protocol import CompareModels
from ovaction.worker.compare import samples
from ovaction.worker.compare.versions import compare_models
from ovaction.worker.context import Context
from ovaction.worker.metrics.distance import distance, furthest_rows
from ovaction.worker.usage import batches

RANDOM = np.random.default_rng(0)
W = RANDOM.normal(size=(4, 3))
X = RANDOM.normal(size=(1100, 4)).round(4)
X[777] = 9
Y = (X @ W).argmax(axis=1)
NEAR = W + 0.05 * RANDOM.normal(size=W.shape)
BATCH, ONE = "(float[n,4] x) => (float[n,3] logits)", "(float[1,4] x) => (float[1,3] logits)"
PLAIN = "logits = MatMul(x, w)"
LABEL = "(float[n,4] x) => (int64[n] label)", "z = MatMul(x, w) label = ArgMax<axis=1, keepdims=0>(z)"
# The least of the whole batch counts, so a row that gives NaN alone gives none in company.
RARE_NAN = "z = MatMul(x, w) m = ReduceMin(x) r = Sub(top, m) s = Sqrt(r) o = Div(s, s) logits = Mul(z, o)"
MIXED = "z = MatMul(x, w) m = ReduceMean(z) logits = Add(z, m)"
CHANGES = {
    "retrained": ((BATCH, PLAIN), (BATCH, PLAIN)),
    "a fixed batch": ((ONE, PLAIN), (ONE, PLAIN)),
    "labels": (LABEL, LABEL),
    "one row gives NaN": ((BATCH, PLAIN), (BATCH, RARE_NAN)),
    "rows depend on each other": ((BATCH, MIXED), (BATCH, MIXED)),
}


def as_table(rows):
    return {"val/rows.csv": table("a,b,c,d,label", [[*row, label] for row, label in zip(rows, Y, strict=True)])}


def measured(folder, models, files):
    sides = zip(("old", "new"), models, (W, NEAR), strict=True)
    versions = [version(folder / side, parsed(*text, w=w, top=8), files, labels="label") for side, text, w in sides]
    with Context() as context:
        return compare_models(CompareModels(*(Plan(one.model, one.settings) for one in versions)), context)


@pytest.mark.parametrize(
    ("change", "files"),
    [*((change, as_table(X)) for change in CHANGES), ("retrained", {"val/rows.npz": {"x": X, "label": Y}})],
)
def test_rows_together_measure_what_they_do_singly(change, files, tmp_path, monkeypatch):
    together = measured(tmp_path / "together", CHANGES[change], files)
    monkeypatch.setattr(batches, "_MANY", 10**9)
    monkeypatch.setattr(samples, "_COMPARED_AT_ONCE", 0)
    singly = measured(tmp_path / "singly", CHANGES[change], files)

    assert together.quality == singly.quality and together.quality.broke
    [ours], [theirs] = together.difference.outputs, singly.difference.outputs
    assert (ours.data_set, ours.problem) == (theirs.data_set, theirs.problem)
    assert ours.top1_agreement == theirs.top1_agreement
    assert (ours.drift or 0) == pytest.approx(theirs.drift or 0, rel=1e-3)
    assert ours.new_nan == (change == "one row gives NaN")
    assert [(each.metric, each.part) for each in together.findings] == [(e.metric, e.part) for e in singly.findings]


def test_a_late_row_that_holds_no_number_is_named(tmp_path):
    rows = X.astype(object)
    rows[1050, 2] = "1.2.3"
    problem = measured(tmp_path, CHANGES["retrained"], as_table(rows)).difference.problem
    assert 'line 1052 has "1.2.3" under "c"' in problem


@pytest.mark.parametrize("seed", range(20))
def test_the_furthest_row_is_the_one_with_the_greatest_distance(seed):
    random = np.random.default_rng(seed)
    old = random.normal(size=(30, 3)) * random.choice([1e-3, 1, 1e3], (30, 1))
    new = old + random.normal(size=old.shape) * (random.random((30, 1)) < 0.3)
    old[random.integers(30)] *= seed % 3 != 0
    new[random.integers(30), 0] *= np.nan if seed % 4 == 0 else 1
    found = [distance(ours, theirs) for ours, theirs in zip(new, old, strict=True)]
    ranks = [(each.new_nan, each.drift is None, each.drift or 0) for each in found]
    assert ranks[furthest_rows(new, old, False, 1)[0]] == max(ranks)
