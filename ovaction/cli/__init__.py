"""The command line: its grammar, and a file for each command."""

from ovaction.cli.dispatch import main, parse_run

__all__ = ["main", "parse_run"]
