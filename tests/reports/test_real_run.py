import re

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
