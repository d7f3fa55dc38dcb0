import json
import shutil
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from zoos import add_good, add_unsupported, add_wrong, ovaction, write

from ovaction.errors import ConfigError
from ovaction.gate.baseline import Baseline
from ovaction.gate.entries import Entry
from ovaction.records.runs import FORMAT
from ovaction.stored import encode_baseline, parse_baseline

ENTRY = Entry("a/model.onnx", "CPU", "f32", "failed", "compare", "mismatch")
STORED = encode_baseline(Baseline(1, "2026.5.1", "Some CPU", (ENTRY,)))


def test_the_gate_stops_what_got_worse_and_nothing_else(tmp_path):
    zoo = tmp_path / "zoo"
    for name in ("steady", "breaks", "leaves", "filtered"):
        add_good(zoo / name)
    for name in ("known", "mended"):
        add_wrong(zoo / name)
    run = ("run", "zoo", "--explain-budget", "0")
    assert ovaction(tmp_path, *run).code == 1
    assert ovaction(tmp_path, "baseline", "ovaction-report/results.json", "--to", "base.json").code == 0
    lines = [line for line in (tmp_path / "base.json").read_text().splitlines() if '"id"' in line]
    assert len(lines) == 6
    assert lines == sorted(lines)
    run += ("--baseline", "base.json")
    assert ovaction(tmp_path, *run).code == 0
    assert ovaction(tmp_path, *run, "--fail-on", "failure").code == 1

    add_wrong(zoo / "breaks")
    add_good(zoo / "mended")
    add_unsupported(zoo / "new")
    shutil.rmtree(zoo / "leaves")
    write(
        tmp_path / "base.json", json.dumps(json.loads((tmp_path / "base.json").read_text()) | {"openvino": "2025.4.1"})
    )
    done = ovaction(tmp_path, *run, "--exclude", "filtered")
    assert done.code == 1
    assert done.verdicts == {
        "steady": "ok",
        "breaks": "regressed",
        "known": "known",
        "mended": "fixed",
        "new": "failing",
    }
    assert [gone["id"] for gone in done.results["removed"]] == ["leaves/model.onnx"]
    assert "2025.4.1" in done.results["notes"][0]
    assert ovaction(tmp_path, *run, "--fail-on", "never").code == 0


@given(st.lists(st.text().map(lambda id: unicodedata.normalize("NFC", id)), unique=True))
def test_any_id_survives_and_takes_one_line(ids):
    baseline = Baseline(
        FORMAT, None, "cpu", tuple(Entry(id, "CPU", "f32", "passed", "compare", digest="d") for id in ids)
    )
    assert parse_baseline(encode_baseline(baseline), "b") == baseline
    assert encode_baseline(baseline).count(b"\n") == 7 + max(len(ids), 1)


def test_a_baseline_saved_on_windows_reads_the_same():
    assert parse_baseline(b"\xef\xbb\xbf" + STORED.replace(b"\n", b"\r\n"), "b") == parse_baseline(STORED, "b")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "ovaction baseline"),
        (STORED[:-10], "ovaction baseline"),
        (STORED.replace(b"failed", b"faild"), "faild"),
        (STORED.replace(b'"format": 1', b'"format": 99'), "Upgrade ovaction"),
        (STORED.replace(b"[\n", b"[\n<<<<<<< HEAD\n"), "merge conflict"),
        (STORED.decode().encode("utf-16"), "UTF-8"),
        (encode_baseline(Baseline(1, None, "", (ENTRY, Entry(*ENTRY.key, "passed", "compare")))), "twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_newer_baseline_names_the_fix(content, said):
    with pytest.raises(ConfigError, match=said):
        parse_baseline(content, "base.json")
