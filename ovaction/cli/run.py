"""`ovaction run` and `ovaction validate`."""

from ovaction.config.options import Options
from ovaction.reports.console import show_progress
from ovaction.run.pipeline import gate_from, run_zoo
from ovaction.run.publishing import publish, require_writable


def run_command(options: Options) -> int:
    gate = gate_from(options)
    if options.out:
        require_writable(options.out)
    with show_progress() as progress:
        outcome = run_zoo(options, gate, progress)
    publish(outcome.run, options)
    return outcome.exit_code
