import itertools

import pytest

from ovaction.config.plan import Xfail
from ovaction.gate.baseline import History
from ovaction.gate.compare import compare
from ovaction.gate.entries import Entry
from ovaction.gate.judge import judge

HAPPENED = {
    "pass": ("passed", "compare", None),
    "early": ("passed", "compile", "no-inputs"),
    "mismatch": ("failed", "compare", "mismatch"),
    "execute": ("failed", "execute", "execute-error"),
    "import": ("failed", "import", "unsupported-op"),
    "escape": ("failed", "validate", "external-data-escapes"),
    "crash": ("crashed", "execute", "crash"),
    "hang": ("timed_out", "execute", "timeout"),
    "skip": ("skipped", "validate", None),
}
# A row for what happens now, a column for what the baseline holds.
TABLE = """
          none     pass       early      mismatch   execute    import     escape   crash      hang       skip
pass      ok       ok         ok         fixed      fixed      fixed      fixed    fixed      fixed      ok
early     ok       regressed  ok         regressed  regressed  fixed      fixed    regressed  regressed  ok
mismatch  failing  regressed  regressed  known      known      known      known    known      known      failing
execute   failing  regressed  regressed  regressed  known      known      known    known      known      failing
import    failing  regressed  regressed  regressed  regressed  known      known    regressed  regressed  failing
escape    failing  regressed  regressed  regressed  regressed  regressed  known    regressed  regressed  failing
crash     failing  regressed  regressed  regressed  regressed  regressed  regressed known     regressed  failing
hang      failing  regressed  regressed  regressed  regressed  regressed  regressed regressed known      failing
skip      ok       ok         ok         ok         ok         ok         ok       ok         ok         ok
"""
COLUMNS, *ROWS = (line.split() for line in TABLE.strip().splitlines())
CELLS = {(row[0], column): verdict for row in ROWS for column, verdict in zip(COLUMNS, row[1:], strict=True)}


def judged(now, before="none", xfail=None, **more):
    after = Entry("m", "CPU", "f32", *HAPPENED[now])
    entries = {} if before == "none" else {after.key: Entry(*after.key, *HAPPENED[before])}
    earlier = History(entries, "Before").before(after)
    comparison = compare(earlier, after) if earlier and now != "skip" else None
    return judge(after, earlier, comparison, xfail and Xfail(xfail, "why"), **more)


def test_the_whole_table_without_an_xfail():
    assert {cell: judged(*cell).verdict for cell in CELLS} == CELLS


@pytest.mark.parametrize("xfail", ["import", "execute"])
def test_the_whole_table_with_an_xfail(xfail):
    covered = {"mismatch", "execute", "crash", "hang", *(["import"] if xfail == "import" else [])}
    for (now, before), plain in CELLS.items():
        if now in covered or (now, plain) == ("early", "regressed"):
            expected = "known"
        elif now == "pass" or (now, xfail) == ("early", "import"):
            expected = "fixed"
        else:
            expected = plain
        assert judged(now, before, xfail).verdict == expected, (now, before)


def test_the_gate_closes_as_fail_on_says():
    for (now, before), xfail in itertools.product(CELLS, [None, "import", "execute"]):
        judgement = judged(now, before, xfail)
        bad = judgement.verdict in ("failing", "regressed")
        assert judgement.closes_gate("regression") == bad
        assert judgement.closes_gate("failure") == (bad or (judgement.verdict == "known" and not judgement.xfail))
        assert not judgement.closes_gate("never")
    assert judged("import", "import", "execute").closes_gate("failure")
    assert not judged("import", "import", "import").closes_gate("failure")


def test_a_known_failure_with_a_changed_reason_is_noted():
    assert "unsupported-op" in judged("mismatch", "import").note
    assert judged("mismatch", "mismatch").note == ""


def test_a_flaky_pass_is_neither_ok_nor_fixed():
    assert {judged("pass", before, flaky=True).verdict for before in ("none", "pass", "mismatch")} == {"flaky"}
