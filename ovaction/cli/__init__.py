"""The command line: its grammar, and its commands."""

from ovaction.cli.dispatch import main

__all__ = ["main"]
