"""The commands that open no model: `baseline`, `merge` and `tune` work on results, and `schema` on nothing."""

import json
from collections.abc import Sequence
from pathlib import Path

from ovaction.config.options import Options
from ovaction.config.schema import json_schema
from ovaction.config.tuning import tuned_rules
from ovaction.errors import ConfigError
from ovaction.files import write_atomically
from ovaction.gate.baseline import baseline_from
from ovaction.reports.folder import read_results
from ovaction.run.merging import merge_folders
from ovaction.run.pipeline import exit_code_of
from ovaction.run.publishing import publish
from ovaction.stored import encode_baseline
from ovaction.text import counted, log_safe


def baseline_command(results: Path, to: Path) -> int:
    accepted = baseline_from(read_results(results))
    if to.exists() and to.samefile(results / "results.json" if results.is_dir() else results):
        raise ConfigError(f"{to} is the results file itself. Give --to another name, such as baseline.json.")
    try:
        write_atomically(to.resolve(), encode_baseline(accepted))
    except OSError as error:
        raise ConfigError(f"The baseline can't be written to {to}: {error.strerror}. Name another file.") from None
    failures = sum(entry.status not in ("passed", "skipped") for entry in accepted.models)
    print(log_safe(f"Wrote {to}: {counted(len(accepted.models), 'model')}, {counted(failures, 'known failure')}."))
    return 0


def merge_command(folders: Sequence[Path], options: Options) -> int:
    merged = merge_folders(folders)
    publish(merged, options)
    return exit_code_of(merged)


def tune_command(results: Path, everything: bool, options: Options) -> int:
    print(tuned_rules(read_results(results), everything, options))
    return 0


def schema_command() -> int:
    print(json.dumps(json_schema(), indent=2))
    return 0
