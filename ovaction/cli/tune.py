"""`ovaction tune`: prints the rules that would pass a run."""

from pathlib import Path

from ovaction.config.options import Options
from ovaction.config.tuning import tuned_rules
from ovaction.reports.folder import read_results


def tune_command(results: Path, everything: bool, options: Options) -> int:
    print(tuned_rules(read_results(results), everything, options))
    return 0
