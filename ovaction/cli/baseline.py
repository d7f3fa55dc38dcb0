"""`ovaction baseline`: writes the baseline from a run's results."""

from pathlib import Path

from ovaction.errors import ConfigError
from ovaction.files import write_atomically
from ovaction.gate.baseline import baseline_from
from ovaction.reports.folder import read_results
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
