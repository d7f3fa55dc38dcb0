"""The output folder: writing its files, and reading a run back from it."""

import os
from pathlib import Path

import msgspec

from ovaction.errors import ConfigError
from ovaction.files import read_limited, write_atomically
from ovaction.records.runs import Run
from ovaction.reports.html import render_html
from ovaction.reports.junit import render_junit
from ovaction.reports.markdown import render_markdown
from ovaction.reports.results import render_results
from ovaction.reports.to_label import write_to_label
from ovaction.stored import parse_results, results_as_stored

RESULTS = "results.json"
JUNIT = "junit.xml"
SUMMARY = "summary.md"
REPORT = "report.html"
MAX_RESULTS_BYTES = 256 * 2**20
MAX_SUMMARY_BYTES = 1_000_000  # so that it can be appended to a GitHub job summary, which holds 1 MiB
_FIX = "Give the output folder of `ovaction run`, or the results.json in it."


def write_reports(run: Run, out: Path) -> None:
    """Raises OSError. A folder that holds a results.json holds the other reports of the same run."""
    models = sorted(run.models, key=lambda model: (model.id, model.device, model.precision))
    run = msgspec.structs.replace(run, models=tuple(models))
    (out / RESULTS).unlink(missing_ok=True)
    write_atomically(out / JUNIT, render_junit(run))
    write_atomically(out / SUMMARY, render_markdown(run, MAX_SUMMARY_BYTES).encode())
    write_atomically(out / REPORT, render_html(run))
    write_to_label(run, out)
    write_atomically(out / RESULTS, render_results(results_as_stored(run)))


def read_results(path: Path) -> Run:
    """Reads a results.json, or the one in a folder. Raises ConfigError."""
    file = path / RESULTS if os.path.isdir(path) else path
    # A pipe or a device in a downloaded artifact would block for ever.
    if os.path.exists(file) and not os.path.isfile(file):
        raise ConfigError(f"{file} is not a regular file. {_FIX}")
    return parse_results(read_limited(file, MAX_RESULTS_BYTES, _FIX), str(file), _FIX)
