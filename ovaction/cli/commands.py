"""What the short commands do."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ovaction.config.options import DEFAULT_OUT, Options
from ovaction.config.schema import json_schema, parse_size
from ovaction.config.tuning import tuned_rules
from ovaction.errors import ConfigError
from ovaction.files import write_atomically
from ovaction.gate.baseline import baseline_from, encode_baseline
from ovaction.gate.merge import merge_folders
from ovaction.records import Run
from ovaction.reports.console import print_summary, show_progress
from ovaction.reports.folder import read_results, write_reports
from ovaction.run.pipeline import exit_code_of, gate_from, run_zoo
from ovaction.text import counted, log_safe


def run(options: Options) -> int:
    gate = gate_from(options)
    if options.out:
        require_writable(options.out)
    with show_progress() as progress:
        outcome = run_zoo(options, gate, progress)
    publish(outcome.run, options)
    return outcome.exit_code


def require_writable(out: Path) -> None:
    if not _is_writable(out):
        raise ConfigError(f"The output folder {out} can't be written. Name another with --out.")


def publish(run: Run, options: Options) -> None:
    out = options.out or DEFAULT_OUT
    if options.out is None and not _is_writable(out):
        note = f"No reports were written, because {out} can't be. Name another folder with --out."
        print_summary(replace(run, notes=(*run.notes, note)), None)
        return
    try:
        write_reports(run, out)
    except OSError as error:
        print_summary(run, None)
        raise ConfigError(f"The reports can't be written to {out}: {error.strerror}. Name another --out.") from None
    print_summary(run, out)


def _is_writable(folder: Path) -> bool:
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def baseline(results: Path, to: Path) -> int:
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


def merge(folders: Sequence[Path], options: Options) -> int:
    merged = merge_folders(folders)
    publish(merged, options)
    return exit_code_of(merged)


def tune(results: Path, everything: bool) -> int:
    print(tuned_rules(read_results(results), everything))
    return 0


def cache(options: Options, prune: bool, max_size: str | None, older_than: float | None) -> int:
    from ovaction.cli.cache import cache_command

    try:
        most_bytes = None if max_size is None else parse_size(max_size)
    except ValueError as error:
        raise ConfigError(f"--max-size: {error}.") from None
    return cache_command(options.cache_dir, prune, most_bytes, older_than)


def schema() -> int:
    print(json.dumps(json_schema(), indent=2))
    return 0
