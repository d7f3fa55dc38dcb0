import json
import os
import subprocess
import sys
from pathlib import Path
from typing import get_args

import msgspec
import pytest
from msgspec.structs import replace
from reports.runs import (
    HOSTILE,
    MISS,
    changed,
    changed_run,
    merged_run,
    mismatch,
    mixed_run,
    no_inputs,
    passed,
    run_full_of,
    run_of,
)

from ovaction.errors import ConfigError
from ovaction.records.runs import Run, Shard
from ovaction.records.terms import Reason
from ovaction.reports import outline
from ovaction.reports.console import print_summary
from ovaction.reports.folder import MAX_RESULTS_BYTES, read_results, write_reports
from ovaction.reports.headlines import REASONS

RUNS = {
    "mixed": mixed_run(),
    "changed": replace(changed_run(), models=changed_run().models[:-1]),
    "merged": merged_run(),
    "cancelled": run_of(passed(), complete=False, unfinished=3),
    "validate": run_of(passed(stage="validate", checks=()), mode="validate"),
    "empty shard": run_of(shard=Shard(2, 4)),
    "never": run_of(mismatch(closes_gate=False), fail_on="never"),
    "nothing checked": run_of(no_inputs(cached=True)),
}


@pytest.mark.parametrize("name", RUNS)
def test_every_report_gives_the_same_facts(name, tmp_path, capsys):
    run = RUNS[name]
    write_reports(run, tmp_path / "out")
    print_summary(run, None)
    assert sorted(os.listdir(tmp_path / "out")) == ["junit.xml", "report.html", "results.json", "summary.md"]
    assert read_results(tmp_path / "out") == read_results(tmp_path / "out/results.json") == run
    reports = [(tmp_path / "out" / file).read_text() for file in ("junit.xml", "report.html", "summary.md")]
    for report in [*reports, capsys.readouterr().out]:
        assert outline.headline(run) in report
        assert f"{sum(model.cached for model in run.models)} of {len(run.models)} result" in report
        assert name not in ("mixed", "validate", "nothing checked") or "no value was checked" in report.lower()
        for text in ("gone", "loosened", "matches nothing", "another CPU", "all zeros", "block3/mod", "compile-error"):
            assert name != "mixed" or text in report


def test_results_are_sorted_with_one_model_a_line(tmp_path):
    write_reports(replace(run_of(), models=(passed("b"), passed("a", device="GPU"), passed("a"))), tmp_path)
    lines = [line for line in (tmp_path / "results.json").read_text().splitlines() if line.startswith('    {"id":')]
    models = [json.loads(line.rstrip(",")) for line in lines]
    assert [(model["id"], model["device"]) for model in models] == [("a", "CPU"), ("a", "GPU"), ("b", "CPU")]


def test_an_error_that_overflows_is_still_strict_json_that_reads_back(tmp_path):
    write_reports(run_of(mismatch(checks=(replace(MISS, largest_error=float("inf")),))), tmp_path)
    json.loads((tmp_path / "results.json").read_text(), parse_constant=pytest.fail)
    assert read_results(tmp_path).models[0].checks[0].largest_error == sys.float_info.max


@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_text_reads_back(text, tmp_path):
    write_reports(run_full_of(text), tmp_path)
    assert read_results(tmp_path).notes == (text.encode(errors="backslashreplace").decode(),)


def test_a_failed_write_leaves_no_results_of_an_earlier_run(tmp_path):
    write_reports(run_of(passed()), tmp_path)
    (tmp_path / "summary.md").unlink()
    (tmp_path / "summary.md").mkdir()
    with pytest.raises(IsADirectoryError):
        write_reports(run_of(mismatch()), tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["junit.xml", "report.html", "summary.md"]


def test_results_saved_on_windows_read_the_same(tmp_path):
    write_reports(mixed_run(), tmp_path)
    file = tmp_path / "results.json"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert read_results(file) == mixed_run()


def oversized(path):
    path.touch()
    os.truncate(path, MAX_RESULTS_BYTES + 1)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda path: None, "Can't read"),
        (lambda path: path.write_text('{"format": 1, "models": ['), "damaged"),
        (lambda path: path.write_text('{"format": 1, "conclusion": "<b>"}'), "damaged"),
        (lambda path: path.write_text('{"format": 99}'), "Upgrade"),
        (os.mkfifo, "not a regular file"),
        (oversized, "over the limit"),
    ],
)
def test_unusable_results_are_one_clear_error(make, complaint, tmp_path):
    make(tmp_path / "results.json")
    with pytest.raises(ConfigError, match=complaint):
        read_results(tmp_path)


def test_every_reason_has_its_words():
    assert set(REASONS) == set(get_args(Reason))


def test_reporting_to_a_log_loads_no_heavy_library(tmp_path):
    write_reports(mixed_run(), tmp_path)
    script = """
import sys
from pathlib import Path
from ovaction.reports import console, folder
run = folder.read_results(Path(sys.argv[1]))
with console.show_progress() as progress:
    progress.finished(run.models[0])
folder.write_reports(run, Path(sys.argv[1]))
console.print_summary(run, None)
print(sorted({"rich", "numpy", "onnx", "openvino"} & sys.modules.keys()))
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[]"


def test_results_keep_the_documented_fields_where_they_are_null(tmp_path):
    write_reports(run_of(passed("a"), changed("b", timing=None, difference=None)), tmp_path)
    run = json.loads((tmp_path / "results.json").read_text())
    plain, other = run["models"]
    assert (run["against"], run["parts"], run["weakened"]) == (None, [], [])
    assert (plain["interface"], plain["change"]) == (None, None)
    unmeasured = dict.fromkeys(["drift", "time_ratio", "memory_ratio", "size_ratio"])
    assert other["change"].items() >= ({"token": "0123456789ab", "accepted": False} | unmeasured).items()


def field_names(kind):
    return {name for record in msgspec.json.schema(kind)["$defs"].values() for name in record.get("properties", ())}


def test_the_manual_names_every_field_of_results_json():
    manual = (Path(__file__).parents[2] / "docs/reports.md").read_text()
    assert {name for name in field_names(Run) if f"`{name}`" not in manual} == set()
