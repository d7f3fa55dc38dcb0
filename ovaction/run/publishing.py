"""Writes a run's reports, and prints its summary."""

import contextlib
import os
from pathlib import Path

from msgspec.structs import replace

from ovaction.config.options import DEFAULT_OUT, Options
from ovaction.errors import ConfigError
from ovaction.records.runs import Run
from ovaction.reports.console import print_summary
from ovaction.reports.folder import JUNIT, REPORT, RESULTS, SUMMARY, write_reports


def require_writable(out: Path) -> None:
    if not _is_writable(out):
        raise ConfigError(f"The output folder {out} can't be written. Name another with --out.")


def remove_reports(out: Path) -> None:
    """Before a run. Should it end with no verdict, another run's reports must not pass for its own."""
    for name in (RESULTS, JUNIT, SUMMARY, REPORT):
        # A folder that can't be changed gets its own message when the reports are due.
        with contextlib.suppress(OSError):
            (out / name).unlink()


def publish(run: Run, options: Options) -> None:
    out = options.out or DEFAULT_OUT
    if options.out is None and not _is_writable(out):
        note = f"No reports were written, because {out} can't be. Name another folder with --out."
        print_summary(replace(run, notes=(*run.notes, note)), None)
        return
    try:
        write_to(out, run)
    except ConfigError:
        print_summary(run, None)
        raise
    print_summary(run, out)


def write_to(out: Path, run: Run) -> None:
    try:
        write_reports(run, out)
    except OSError as error:
        raise ConfigError(f"The reports can't be written to {out}: {error.strerror}. Name another --out.") from None


def _is_writable(folder: Path) -> bool:
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
