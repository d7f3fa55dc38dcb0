import json
import re
import shlex

from lxml import etree
from zoos import add_good, add_unsupported, add_wrong, ovaction

from ovaction.reports import outline
from ovaction.reports.folder import read_results


def test_the_reports_of_a_real_run_agree_and_a_cached_log_lists_no_pass(tmp_path):
    add_good(tmp_path / "zoo/good")
    add_wrong(tmp_path / "zoo/##[error] <b> @all")
    add_unsupported(tmp_path / "zoo/unheard")
    first, again = (ovaction(tmp_path, "run", "zoo") for _ in range(2))
    assert "passed    good/model.onnx" in first.output
    assert "good/model.onnx" not in again.output
    assert not re.search(r"##\[", first.output + again.output)

    run = read_results(again.out)
    assert outline.headline(run) == "Gate failed: 2 failing, out of 3 models"
    assert [(entry.op_type, entry.unblocks) for entry in run.coverage.unsupported] == [("Unheard", 1)]
    assert "Abs" in run.coverage.untested
    junit = etree.parse(again.out / "junit.xml").getroot()
    assert (junit.get("tests"), junit.get("failures")) == ("6", "2")
    for report in [again.output, *((again.out / name).read_text() for name in ("summary.md", "junit.xml"))]:
        assert outline.headline(run) in report
        assert "3 of 3 results reused" in report
        assert "rtol=0.001" in report


def test_the_commands_that_a_red_merge_offers_repeat_it_and_explain_its_mismatch(tmp_path):
    add_good(tmp_path / "zoo/good")
    add_wrong(tmp_path / "zoo/wrong (1)")
    ovaction(tmp_path, "run", "zoo", "--exclude", "wrong", "--out", "parts/1")
    ovaction(
        tmp_path, "run", "zoo", "--precision", "bf16", "--rtol", "0.01", "--explain-budget", "0", "--out", "parts/2"
    )
    merged = ovaction(tmp_path, "merge", "parts", "--out", "merged")
    assert merged.code == 1

    offered = re.findall(r"(?m)^ *ovaction (.*)", (merged.out / "summary.md").read_text())
    explain, *repeats = map(shlex.split, offered)
    assert sorted(ovaction(tmp_path, *command).code for command in repeats) == [0, 1]
    explained = ovaction(tmp_path, *explain)
    assert "wrong (1)/model.onnx: failed at compare" in explained.output
    assert json.loads((explained.out / "explain.json").read_text())["kind"] == "data"
