"""`ovaction run`, `validate` and `diff`."""

from ovaction.config.options import Options
from ovaction.reports.console import print_diff, show_progress
from ovaction.reports.to_label import TO_LABEL
from ovaction.run.pipeline import gate_from, run_zoo
from ovaction.run.publishing import publish, require_writable, write_to


def run_command(options: Options) -> int:
    gate = gate_from(options)
    if options.out:
        require_writable(options.out)
    with show_progress() as progress:
        outcome = run_zoo(options, gate, progress)
    publish(outcome.run, options)
    return outcome.exit_code


def diff_command(options: Options) -> int:
    if options.out:
        require_writable(options.out)
    with show_progress(leaves_no_trace=True) as progress:
        outcome = run_zoo(options, gate_from(options), progress)
    print_diff(outcome.run)
    if options.out is None and any(model.agreement and model.agreement.to_label for model in outcome.run.models):
        print(f"To get {TO_LABEL}, add --out.")
    if options.out:
        write_to(options.out, outcome.run)
    return outcome.exit_code
