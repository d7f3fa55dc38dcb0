"""The command line: its grammar, and a file for each command."""

from ovaction.cli.dispatch import main

__all__ = ["main"]
